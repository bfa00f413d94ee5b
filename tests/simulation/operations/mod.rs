//! What hosts and users do in a random scenario. Scripts use the same clients.

pub mod changes;
mod choices;
mod client;
pub mod inputs;
mod session;
mod session_client;
mod tenant;

use futures_util::future::LocalBoxFuture;
use onbook::{Result, SessionId};

pub use self::{
    client::Client,
    session_client::{SessionClient, user_message_number},
};
use crate::{
    random::{one_in, pick},
    world::TenantName,
};

pub struct Operation {
    /// How often it is chosen, relative to the others.
    pub weight: usize,
    name: &'static str,
    action: Action,
}

enum Action {
    OnTenant(for<'a> fn(&'a Client) -> LocalBoxFuture<'a, Result<()>>),
    OnSession(for<'a> fn(&'a SessionClient) -> LocalBoxFuture<'a, Result<()>>),
}

macro_rules! action {
    (tenant::$name:ident) => {
        Action::OnTenant(|client| Box::pin(tenant::$name(client)))
    };
    (inputs::$name:ident) => {
        Action::OnTenant(|client| Box::pin(inputs::$name(client)))
    };
    (session::$name:ident) => {
        Action::OnSession(|client| Box::pin(session::$name(client)))
    };
}

macro_rules! operations {
    ($($weight:literal $module:ident::$name:ident,)*) => {
        pub const OPERATIONS: &[Operation] = &[$(Operation {
            weight: $weight,
            name: stringify!($name),
            action: action!($module::$name),
        }),*];
    };
}

operations! {
    10 tenant::install,
    3 tenant::enable,
    3 tenant::disable,
    2 tenant::remove,
    2 tenant::switch_server,
    3 tenant::reload_plugins,
    3 tenant::edit_files,
    4 tenant::edit_and_reload,
    5 tenant::apply_list,
    2 tenant::apply_if_unchanged,
    3 tenant::plan_and_apply,
    4 tenant::roll_back,
    4 tenant::try_and_roll_back,
    2 tenant::rewind_store,
    2 tenant::change_host_state,
    2 tenant::jump_clock,
    3 tenant::create,
    5 tenant::restore,
    1 tenant::restart,
    1 tenant::deploy,
    1 tenant::crash,
    1 tenant::catalog_outage,
    8 inputs::answer,
    2 inputs::answer_any,
    6 inputs::change_and_answer,
    3 inputs::cancel_turn,
    20 session::prompt,
    8 session::prompt_and_leave,
    6 session::prompt_with_key,
    3 session::resume_turn,
    1 session::set_client_tools,
    2 session::many_prompts,
    2 session::cancel,
    3 session::steer,
    3 session::synthetic,
    6 session::set_mode,
    4 session::set_plugin_updates,
    3 session::set_profile,
    2 session::reload,
    4 session::compact,
    6 session::revert,
    1 session::clear_revert,
    2 session::commit_revert,
    1 session::fork,
    2 session::start_agent,
    2 session::fork_agent,
    1 session::end_agent,
    5 session::unload,
}

impl Operation {
    /// Runs the operation for a random tenant and session. The client checks any error.
    pub async fn perform(&self) {
        let tenant = choices::any_tenant();
        let session = choices::any_session(tenant);
        let Some(client) = choose_client(tenant, session.as_ref()) else { return };
        let _ = match (&self.action, session) {
            (Action::OnTenant(action), _) => client.call(self.name, action(&client)).await,
            (Action::OnSession(action), Some(id)) => {
                client.call_session(self.name, &id, async |session| action(session).await).await
            }
            (Action::OnSession(_), None) => client.call("create", tenant::create(&client)).await,
        };
    }
}

/// A host mostly goes to the process that has the session.
fn choose_client(tenant: TenantName, session: Option<&SessionId>) -> Option<Client> {
    let clients = Client::all(tenant);
    match session.and_then(Client::owner) {
        Some(owner) if !one_in(8) => Some(owner),
        _ if clients.is_empty() => None,
        _ => Some(pick(&clients)),
    }
}
