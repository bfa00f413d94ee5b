//! Runs each method on this node, through the embedding API. By now, the dispatcher has checked
//! that the client may call the method and use its session.

mod folders;
mod initialize;
mod inputs;
mod list;
mod sessions;
mod stats;
mod turns;

use agent_client_protocol_schema::v1::{
    SessionConfigOptionValue, SetSessionConfigOptionRequest, SetSessionConfigOptionResponse,
    SetSessionModeRequest,
};
use futures_util::FutureExt;
use onbook_protocol::Error;

use super::{
    client::Client,
    convert::options,
    methods::Method,
    relay::Relay,
    request::AcpRequest,
    rpc::{Reply, RpcError, RpcResult},
    wire,
};
use crate::{
    access::{DEFAULT_PAGE_SIZE, stage_revert},
    api::Session,
};

pub async fn handle(client: &Client, relay: Option<&Relay<'_>>, request: &AcpRequest) -> RpcResult {
    let large_response_permit = if request.method.has_large_response() {
        client.reserve_large_response().await
    } else {
        None
    };
    // Many prompts are open at once, for a long time. The other futures are boxed, so that they do
    // not add to the size of each.
    let reply = match &request.session {
        Some(session) if request.method == Method::Prompt => {
            turns::prompt(client, session, request).await
        }
        Some(session) => handle_session_method(client, session, request).boxed().await,
        None => handle_tenant_method(client, relay, request).boxed().await,
    };
    Ok(Reply { large_response_permit, ..reply? })
}

async fn handle_tenant_method(
    client: &Client,
    relay: Option<&Relay<'_>>,
    request: &AcpRequest,
) -> RpcResult {
    let params = &request.params;
    let plugins = client.access.plugins();
    let plugin_id = || params.parse::<wire::PluginParams>().map(|params| params.id);
    match request.method {
        Method::Initialize => initialize::initialize(client, relay, params.parse()?).await,
        Method::Authenticate => Reply::empty(),
        Method::NewSession => sessions::create(client, params).await,
        Method::ListSessions => list::list_sessions(client, relay, params.parse()?).await,
        Method::InstallPlugin => {
            client.access.check_paths_allowed()?;
            Reply::json(plugins.install(params.parse::<wire::InstallParams>()?.source).await?)
        }
        Method::EnablePlugin => Reply::json(plugins.enable(plugin_id()?).await?),
        Method::DisablePlugin => Reply::json(plugins.disable(plugin_id()?).await?),
        Method::RemovePlugin => Reply::json(plugins.remove(plugin_id()?).await?),
        Method::ReloadPlugins => match params.parse::<wire::ReloadParams>()?.replace_files {
            Some(true) => Reply::json(plugins.reload_replacing_files().await?),
            _ => Reply::json(plugins.reload().await?),
        },
        Method::RepairPlugins => Reply::json(plugins.repair().await?),
        Method::SetMcp => {
            let wire::SetMcpParams { id, server, enabled } = params.parse()?;
            Reply::json(plugins.set_mcp(id, &server, enabled).await?)
        }
        Method::PlanChanges => Reply::json(client.access.plan(params.parse()?).await?),
        Method::ApplyChanges => Reply::json(client.access.apply(params.parse()?).await?),
        Method::RollBack => Reply::json(client.access.roll_back(params.parse()?).await?),
        Method::Exposure => Reply::json(client.access.exposure(params.parse()?).await?),
        Method::CompareGenerations => Reply::json(client.access.compare(params.parse()?).await?),
        Method::ListMarketplace => Reply::json(client.access.marketplace(params.parse()?).await?),
        Method::ShowPlugin => Reply::json(client.access.plugin_content(&plugin_id()?).await?),
        Method::ListPlugins => Reply::json(client.access.list_plugins().await?),
        Method::PluginHistory => {
            let wire::PluginHistoryParams { before, limit } = params.parse()?;
            let changes = plugins.history(before, limit.unwrap_or(DEFAULT_PAGE_SIZE)).await?;
            Reply::json(wire::PluginHistoryResult { changes })
        }
        Method::ListInputs => inputs::list(client, params.parse()?).await,
        Method::AnswerInput => inputs::answer(client, params.parse()?).await,
        Method::EraseUser => Reply::json(
            client.access.tenant.erase_user(&params.parse::<wire::EraseUserParams>()?.user).await?,
        ),
        Method::Stats => stats::stats(client),
        Method::Usage => {
            Reply::json(wire::UsageResult { totals: client.access.usage(params.parse()?).await? })
        }
        other => Err(RpcError::method_not_found(other.name())),
    }
}

async fn handle_session_method(
    client: &Client,
    session: &Session,
    request: &AcpRequest,
) -> RpcResult {
    let params = &request.params;
    match request.method {
        Method::Load => sessions::reopen(client, session, params, Some(0)).await,
        Method::Resume => sessions::reopen(client, session, params, None).await,
        Method::Fork => sessions::fork(client, session, params).await,
        Method::Subscribe => sessions::subscribe(client, session, params.parse()?).await,
        Method::Close => sessions::close(client, session).await,
        Method::Delete => sessions::delete(client, session).await,
        Method::Describe => sessions::describe(client, session).await,
        Method::Steer => turns::steer(client, session, params.parse()?).await,
        Method::Synthetic => turns::synthetic(client, session, params.parse()?).await,
        Method::Compact => turns::compact(client, session, request).await,
        Method::Cancel => {
            session.cancel().await;
            Reply::empty()
        }
        Method::ListTurns => turns::list(client, session, params.parse()?).await,
        Method::ResumeTurn => turns::resume(client, session, params.parse()?).await,
        Method::CancelTurn => {
            session.cancel_turn(params.parse::<wire::TurnParams>()?.turn_id.parse()?).await?;
            Reply::empty()
        }
        Method::Messages => sessions::messages(client, session, params.parse()?).await,
        Method::SetContext => {
            let changes = params.parse::<wire::SetContextParams>()?.context;
            client.subscribe_and(session, session.change_context(changes)).await?;
            Reply::empty()
        }
        Method::SetTitle => {
            let title = params.parse::<wire::SetTitleParams>()?.title;
            client.subscribe_and(session, session.set_title(&title)).await?;
            Reply::empty()
        }
        Method::SetTools => sessions::set_tools(client, session, params.parse()?).await,
        Method::SetMode => {
            let mode = params.parse::<SetSessionModeRequest>()?.mode_id;
            client.subscribe_and(session, session.set_mode(&mode.0)).await?;
            Reply::empty()
        }
        Method::SetOption => set_option(client, session, params.parse()?).await,
        Method::SetSettings => sessions::set_settings(client, session, params.parse()?).await,
        Method::Reload => {
            client.subscribe_and(session, session.reload()).await?;
            Reply::empty()
        }
        Method::Transcript if client.access.is_user() => {
            Reply::json(wire::TranscriptResult { messages: session.transcript_for_user().await? })
        }
        Method::Transcript => {
            Reply::json(wire::TranscriptResult { messages: session.transcript().await? })
        }
        Method::Inspect => Reply::json(session.inspect().await?),
        Method::ListRequests => {
            let wire::ListRequestsParams { before, limit, .. } = params.parse()?;
            let requests = session.requests(before, limit.unwrap_or(DEFAULT_PAGE_SIZE)).await?;
            Reply::json(wire::ListRequestsResult { requests })
        }
        Method::GetRequest => {
            Reply::json(session.request(params.parse::<wire::GetRequestParams>()?.id).await?)
        }
        Method::Revert => {
            let wire::RevertParams { message_id, files, .. } = params.parse()?;
            Reply::json(stage_revert(session, &message_id, files).await?)
        }
        Method::ClearRevert => {
            session.clear_revert().await?;
            Reply::empty()
        }
        Method::CommitRevert => {
            session.commit_revert().await?;
            Reply::empty()
        }
        other => Err(RpcError::method_not_found(other.name())),
    }
}

async fn set_option(
    client: &Client,
    session: &Session,
    request: SetSessionConfigOptionRequest,
) -> RpcResult {
    let SessionConfigOptionValue::ValueId { value } = &request.value else {
        return Err(Error::invalid("the value must be one of the option's choices").into());
    };
    client
        .subscribe_and(session, options::set(client, session, &request.config_id.0, &value.0))
        .await?;
    let summary = session.summary().await?;
    Reply::json(SetSessionConfigOptionResponse::new(options::config(client, &summary)))
}
