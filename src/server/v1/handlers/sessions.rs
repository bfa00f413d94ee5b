//! `/sessions`, without their turns.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use axum::response::Response;
use onbook_protocol::{
    ClientTool, ConversationItem, Error, ErrorCode, Metadata, ModeId, ModelSettings, Profile,
    Result, Reverted, SessionId, SessionSummary, StopReason,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    access::{
        AliasTarget, ClientAccess, Page, PageRequest, SessionChoices, SessionFilter, stage_revert,
    },
    api::{ForkOptions, Session},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        events::{MoveWatch, SessionEvents, StreamEvent},
        input::{Body, Query},
        openapi::Operation,
        output::{Json, RouteOutput},
        sse::{self, EncodedEvents},
        types::EmptyResponse,
    },
};

const LAST_EVENT_ID: &str = "Last-Event-ID";

/// A conversation.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Session")]
pub struct SessionView {
    /// Its unique id.
    id: SessionId,
    /// The id that its creator has chosen.
    alias: Option<String>,
    user: Option<String>,
    title: Option<String>,
    profile: String,
    mode: ModeId,
    model: String,
    /// Null if it has no folder.
    cwd: Option<PathBuf>,
    /// The settings chosen for it, without those of its profile and its model.
    settings: ModelSettings,
    metadata: Metadata,
    /// The host's named texts. Neither a list nor the `user` role gets them.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<BTreeMap<String, String>>,
    created: String,
    /// When it was last prompted or changed.
    updated: String,
}

/// The choices for a new session.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// An alias, by which the session's user can refer to it. An admin that names a `user` needs the unique id.
    id: Option<String>,
    /// Who owns it. Only an admin can name another user.
    user: Option<String>,
    title: Option<String>,
    profile: Option<String>,
    mode: Option<String>,
    model: Option<String>,
    /// An absolute path on the server. Without one, the session has no folder.
    cwd: Option<PathBuf>,
    /// Named texts that the model is reminded of. Only an admin can set them.
    context: Option<BTreeMap<String, Option<String>>>,
    metadata: Option<Metadata>,
    /// Tools that the client runs.
    tools: Option<Vec<ClientTool>>,
    settings: Option<ModelSettings>,
}

/// Changes to a session. What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionChanges {
    title: Option<String>,
    profile: Option<String>,
    mode: Option<String>,
    model: Option<String>,
    /// Other names stay as they are, and null removes one.
    context: Option<BTreeMap<String, Option<String>>>,
    /// Replaces the client tools. The `user` role leaves those that an admin has declared.
    tools: Option<Vec<ClientTool>>,
    /// Replaces the settings. The `user` role can only lower the cap and the step limit.
    settings: Option<ModelSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionsQuery {
    /// Lists only this user's.
    user: Option<String>,
    /// Text that the title must contain.
    search: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// By default 100, and at most 1,000.
    limit: Option<usize>,
}

/// Where to revert to.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Revert")]
pub struct RevertRequest {
    /// The first message to go, which must be a user's.
    message_id: String,
    /// Whether to restore the files that were changed since. By default, yes.
    files: Option<bool>,
}

/// The choices for a copy of a session.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Fork")]
pub struct ForkRequest {
    /// Where the copy works. By default, where the session does.
    cwd: Option<PathBuf>,
}

pub struct EventStream(Response);

impl SessionView {
    fn new(access: &ClientAccess, session: SessionSummary) -> Self {
        let models = access.tenant.models();
        // If the tenant no longer has the session's model, the session uses the default one.
        let model = session.model.filter(|name| models.contains(name));
        Self {
            id: session.id,
            alias: session.alias,
            user: session.user,
            title: session.title,
            profile: session.profile.unwrap_or_else(|| Profile::DEFAULT.to_owned()),
            mode: session.mode,
            model: model.or(models.into_iter().next()).unwrap_or_default(),
            cwd: Some(session.cwd).filter(|cwd| !cwd.as_os_str().is_empty()),
            settings: session.settings,
            metadata: session.metadata,
            context: None,
            created: session.created.to_string(),
            updated: session.updated.to_string(),
        }
    }

    async fn read(access: &ClientAccess, session: &Session) -> Result<Self> {
        let context = if access.is_user() { None } else { Some(session.context().await?) };
        Ok(Self { context, ..Self::new(access, session.summary().await?) })
    }
}

impl RouteOutput for EventStream {
    fn into_response(self) -> Response {
        self.0
    }

    fn describe(operation: &mut Operation<'_>) {
        let meaning = "The id of the last event that arrived, or 0 for the whole history.";
        operation.header(LAST_EVENT_ID, meaning);
        operation.events::<StreamEvent>();
    }
}

pub async fn create(
    call: Arc<ApiRequest>,
    Body(new): Body<NewSession>,
) -> ApiResult<Json<SessionView>> {
    let access = call.access()?;
    let NewSession {
        id,
        user,
        title,
        profile,
        mode,
        model,
        cwd,
        context,
        metadata,
        tools,
        settings,
    } = new;
    let owner = user.clone();
    let choices = SessionChoices {
        cwd,
        user,
        title,
        profile,
        mode,
        model,
        metadata,
        settings,
        tools,
        context,
    };
    let mut options = access.session_options(choices)?;
    if let Some(alias) = id {
        let AliasTarget::Free(unique) = access.look_up_for(owner.as_deref(), &alias).await? else {
            let message = format!("there is a session {} already", Error::quote(&alias));
            return Err(Error::new(ErrorCode::SessionExists, message).into());
        };
        options = options.alias(alias, unique);
    }
    let session = access.tenant.sessions().create(options).await?;
    Ok(Json(SessionView::read(access, &session).await?))
}

pub async fn list(
    call: Arc<ApiRequest>,
    Query(query): Query<SessionsQuery>,
) -> ApiResult<Json<Page<SessionView>>> {
    let access = call.access()?;
    let SessionsQuery { user, search, cursor, limit } = query;
    let filter = SessionFilter { user, cwd: None, search };
    let page = access.list_sessions(filter, PageRequest { cursor, limit }).await?;
    Ok(Json(page.map(|session| SessionView::new(access, session))))
}

pub async fn get(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<SessionView>> {
    Ok(Json(SessionView::read(call.access()?, &call.session().await?).await?))
}

/// What the client's role forbids is refused before anything changes.
pub async fn update(
    call: Arc<ApiRequest>,
    Body(changes): Body<SessionChanges>,
) -> ApiResult<Json<SessionView>> {
    let access = call.access()?;
    let session = call.owned_session().await?;
    let SessionChanges { title, profile, mode, model, context, tools, settings } = changes;
    if context.is_some() {
        access.check_admin("setting context")?;
    }
    if let Some(profile) = &profile {
        access.check_profile(profile)?;
    }
    if let Some(tools) = tools {
        session.declare_tools(tools, access.tool_declarer()).await?;
    }
    if let Some(context) = context {
        session.change_context(context).await?;
    }
    if let Some(profile) = profile {
        session.set_profile(&profile).await?;
    }
    if let Some(model) = model {
        session.set_model(&model).await?;
    }
    if let Some(settings) = settings {
        access.set_settings(&session, settings).await?;
    }
    if let Some(mode) = mode {
        session.set_mode(mode).await?;
    }
    if let Some(title) = title {
        session.set_title(&title).await?;
    }
    Ok(Json(SessionView::read(access, &session).await?))
}

pub async fn delete(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<EmptyResponse>> {
    let session = call.session().await?;
    call.check_not_elsewhere(&session).await?;
    session.delete().await?;
    Ok(Json(EmptyResponse {}))
}

pub async fn messages(
    call: Arc<ApiRequest>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<ConversationItem>>> {
    Ok(Json(call.access()?.list_messages(&call.session().await?, page).await?))
}

pub async fn events(call: Arc<ApiRequest>, (): ()) -> ApiResult<EventStream> {
    let after = call.header(LAST_EVENT_ID)?.filter(|id| !id.is_empty()).map(str::parse).transpose();
    let after = after.map_err(|_| Error::invalid("Last-Event-ID is not the id of an event"))?;
    let session = call.owned_session().await?;
    let moves = MoveWatch::start(&call, session.id());
    let (updates, status) = session.subscribe_with_status(after).await?;
    let mut first = EncodedEvents::default();
    let subscribed = StreamEvent::Subscribed { running: status.is_running };
    first.push_with_id(after.unwrap_or(status.last_seq), &subscribed);
    let replay_end = after.map(|_| status.last_seq);
    let keep_alive = call.state.heartbeat_interval();
    Ok(EventStream(sse::respond(
        first,
        SessionEvents { call, session, updates, moves, replay_end },
        keep_alive,
    )))
}

pub async fn compact(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<EmptyResponse>> {
    let compaction = call.owned_session().await?.queue_compaction().await?;
    if compaction.finish().await?.stop == StopReason::Cancelled {
        return Err(Error::new(ErrorCode::Cancelled, "the compaction was cancelled").into());
    }
    Ok(Json(EmptyResponse {}))
}

pub async fn revert(
    call: Arc<ApiRequest>,
    Body(revert): Body<RevertRequest>,
) -> ApiResult<Json<Reverted>> {
    Ok(Json(stage_revert(&call.owned_session().await?, &revert.message_id, revert.files).await?))
}

pub async fn fork(
    call: Arc<ApiRequest>,
    Body(ForkRequest { cwd }): Body<ForkRequest>,
) -> ApiResult<Json<SessionView>> {
    let access = call.access()?;
    let session = call.session().await?;
    if cwd.is_some() {
        access.check_paths_allowed()?;
    }
    let options =
        ForkOptions { cwd, folders: Some(Vec::new()), owner: Some(access.new_owner(None)?) };
    Ok(Json(SessionView::read(access, &session.fork_with(options).await?).await?))
}
