//! The table of every route, and who may use it. A route that is not here cannot be reached.

use std::sync::{Arc, LazyLock};

use axum::{http::Method, response::Response};
use futures_util::future::BoxFuture;
use onbook_protocol::UserRole;

use super::{
    call::{ApiRequest, RouteRequirements},
    error::ApiResult,
    handlers::{inputs, plugins, sessions, tenant, tenants, tokens, turns},
    input::RouteInput,
    openapi::Operation,
    output::RouteOutput,
    web::{ag_ui, ai_sdk},
};

pub const PREFIX: &str = "/v1";

type Handler =
    Box<dyn Fn(Arc<ApiRequest>) -> BoxFuture<'static, ApiResult<Response>> + Send + Sync>;

pub struct Route {
    /// Generated clients name their functions after it, so it must not change.
    pub name: &'static str,
    pub summary: &'static str,
    pub method: Method,
    /// What follows [`PREFIX`].
    pub path: &'static str,
    /// The lowest role that may use it.
    pub role: UserRole,
    /// Whether it waits for a turn, or streams.
    pub waits: bool,
    pub describe: fn(&mut Operation<'_>),
    handler: Handler,
}

/// Defines [`ROUTES`]. A row has the summary, the name, the method and path, the lowest role, and the
/// handler, whose types say what the route takes and gives.
macro_rules! routes {
    ($(#[doc = $summary:literal] $name:ident: $method:ident $path:literal, $role:ident, $handler:path $(, $waits:ident)?;)*) => {
        pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| vec![$({
            let (handler, describe) = adapt($handler);
            Route {
                name: stringify!($name),
                summary: $summary,
                method: Method::$method,
                path: $path,
                role: UserRole::$role,
                waits: routes!(@is $($waits)?),
                describe,
                handler,
            }
        }),*]);
    };
    (@is waits) => { true };
    (@is) => { false };
}

routes! {
    /// Creates a session.
    createSession: POST "/sessions", User, sessions::create;
    /// Lists sessions, the most recently used first.
    listSessions: GET "/sessions", User, sessions::list;
    /// Describes a session.
    getSession: GET "/sessions/{id}", User, sessions::get;
    /// Changes a session's title and settings.
    updateSession: PATCH "/sessions/{id}", User, sessions::update;
    /// Cancels a session's turns and deletes it.
    deleteSession: DELETE "/sessions/{id}", User, sessions::delete;
    /// Lists the whole conversation, newest first.
    listMessages: GET "/sessions/{id}/messages", User, sessions::messages;
    /// Streams a session's events, whoever causes them.
    streamEvents: GET "/sessions/{id}/events", User, sessions::events, waits;
    /// Replaces older history with a summary.
    compactSession: POST "/sessions/{id}/compact", User, sessions::compact, waits;
    /// Stages a revert to just before a user's message. The next turn commits it.
    revertSession: POST "/sessions/{id}/revert", User, sessions::revert;
    /// Copies a session.
    forkSession: POST "/sessions/{id}/fork", User, sessions::fork;

    /// Starts a turn, and answers once it has ended or waits for an input.
    createTurn: POST "/sessions/{id}/turns", User, turns::create, waits;
    /// Lists a session's turns, newest first.
    listTurns: GET "/sessions/{id}/turns", User, turns::list;
    /// Describes a turn.
    getTurn: GET "/sessions/{id}/turns/{turn}", User, turns::get;
    /// Cancels a turn. One that has ended stays as it is.
    cancelTurn: POST "/sessions/{id}/turns/{turn}/cancel", User, turns::cancel;
    /// Goes on with an interrupted turn, or follows one that has not ended.
    resumeTurn: POST "/sessions/{id}/turns/{turn}/resume", User, turns::resume, waits;

    /// Lists the open inputs.
    listInputs: GET "/inputs", User, inputs::list;
    /// Answers an input. The first answer counts.
    answerInput: POST "/inputs/{id}", User, inputs::answer;

    /// Lists the tenant's plugins.
    listPlugins: GET "/plugins", User, plugins::list;
    /// Lists the changes to the plugins, newest first.
    listPluginChanges: GET "/plugins/history", Admin, plugins::history;
    /// Shows what a list of changes would do to the live sessions, and commits nothing.
    planPluginChanges: POST "/plugins/plan", Admin, plugins::plan;
    /// Commits a list of changes as one generation, and waits for the live sessions.
    applyPluginChanges: POST "/plugins/apply", Admin, plugins::apply;
    /// Commits an earlier generation's plugins and tenant files again.
    rollBackPlugins: POST "/plugins/rollback", Admin, plugins::roll_back;
    /// Lists the sessions, requests and tool calls that were made under a generation.
    listExposure: GET "/plugins/exposure", Admin, plugins::exposure;
    /// Shows how two kept generations differ.
    compareGenerations: GET "/plugins/compare", Admin, plugins::compare;
    /// Lists the plugins in a marketplace.
    listMarketplace: POST "/plugins/marketplace", Admin, plugins::marketplace;

    /// Adds up model requests, tokens and cost.
    getUsage: GET "/usage", User, tenant::usage;
    /// Deletes a user's sessions, tokens and folder.
    eraseUser: DELETE "/users/{name}", Admin, tenant::erase_user;

    /// Lists the tenant's tokens, oldest first.
    listTokens: GET "/tokens", Admin, tokens::list;
    /// Creates a token. Its secret cannot be read again.
    createToken: POST "/tokens", Admin, tokens::create;
    /// Revokes a token, and ends the streams and sockets that use it.
    revokeToken: DELETE "/tokens/{id}", Admin, tokens::revoke;

    /// Lists the tenants.
    listTenants: GET "/tenants", Operator, tenants::list;
    /// Gives a tenant's stored settings.
    getTenant: GET "/tenants/{id}", Operator, tenants::get;
    /// Creates a tenant, or replaces its stored settings.
    putTenant: PUT "/tenants/{id}", Operator, tenants::put;
    /// Deletes a tenant with all its data.
    deleteTenant: DELETE "/tenants/{id}", Operator, tenants::delete;

    /// Takes a request of the AI SDK's chat, and answers with a UI message stream.
    postAiSdkChat: POST "/ui/ai-sdk", User, ai_sdk::post, waits;
    /// Streams a chat's unfinished answer from its start.
    resumeAiSdkChat: GET "/ui/ai-sdk/{id}/stream", User, ai_sdk::resume, waits;
    /// Lists a chat's messages as the AI SDK has them, oldest first.
    listAiSdkMessages: GET "/ui/ai-sdk/{id}/messages", User, ai_sdk::messages;
    /// Takes an AG-UI run, and answers with its events.
    postAgUiRun: POST "/ui/ag-ui", User, ag_ui::post, waits;
}

impl Route {
    pub fn requirements(&self) -> RouteRequirements {
        RouteRequirements { role: self.role, waits: self.waits }
    }

    pub async fn run(&self, call: Arc<ApiRequest>) -> ApiResult<Response> {
        (self.handler)(call).await
    }
}

/// Wraps a handler with the parsing of its input, and returns the function that describes it too.
fn adapt<I, O, F>(
    handler: impl Fn(Arc<ApiRequest>, I) -> F + Copy + Send + Sync + 'static,
) -> (Handler, fn(&mut Operation<'_>))
where
    I: RouteInput + Send,
    O: RouteOutput,
    F: Future<Output = ApiResult<O>> + Send,
{
    let run: Handler = Box::new(move |call| {
        Box::pin(async move {
            let input = I::parse(&call)?;
            Ok(handler(call, input).await?.into_response())
        })
    });
    (run, |operation| {
        I::describe(operation);
        O::describe(operation);
    })
}
