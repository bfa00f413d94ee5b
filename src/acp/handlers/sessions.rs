//! The methods that create, open, describe and close sessions.

use std::{collections::BTreeMap, path::PathBuf, sync::atomic::Ordering::Relaxed};

use agent_client_protocol_schema::v1 as acp;
use futures_util::future::try_join;
use onbook_protocol::{ClientTool, ErrorCode, Metadata, ModelSettings, PluginUpdates, Seq};
use serde::Deserialize;
use serde_json::json;

use super::folders::NamedFolders;
use crate::{
    access::{Page, PageRequest, SessionChoices},
    acp::{
        client::Client,
        convert::{McpServersParam, options},
        notifications,
        rpc::{Params, Reply, RpcResult},
        wire::{
            DescribeResult, MessagesResult, NamedMode, RequestMeta, SessionPageParams,
            SetSettingsParams, SetToolsParams, SubscribeParams, SubscribeResult, response_meta,
        },
    },
    api::{ForkOptions, Session, SessionOptions},
};

#[derive(Deserialize)]
struct NewSessionParams {
    #[serde(rename = "_meta")]
    meta: Option<RequestMeta<NewSessionMeta>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewSessionMeta {
    profile: Option<String>,
    mode: Option<String>,
    plugin_updates: Option<PluginUpdates>,
    metadata: Option<Metadata>,
    settings: Option<ModelSettings>,
    tools: Option<Vec<ClientTool>>,
    user: Option<String>,
    context: Option<BTreeMap<String, Option<String>>>,
}

pub async fn create(client: &Client, params: &Params) -> RpcResult {
    let NewSessionParams { meta } = params.parse()?;
    let NamedFolders { cwd, further } = NamedFolders::parse(client, params)?;
    // Checked first, so that a refused request leaves no session behind.
    McpServersParam::parse(params)?;

    let meta = meta.and_then(|meta| meta.onbook).unwrap_or_default();
    let NewSessionMeta { profile, mode, plugin_updates, metadata, settings, tools, user, context } =
        meta;
    if tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
        // The client learns of their calls from events.
        client.wants_events.store(true, Relaxed);
    }
    let choices = SessionChoices {
        cwd,
        user,
        profile,
        mode,
        metadata,
        settings,
        tools,
        context,
        ..Default::default()
    };
    let mut options =
        further.into_iter().fold(client.access.session_options(choices)?, SessionOptions::folder);
    if let Some(choice) = plugin_updates {
        client.access.check_plugin_updates(choice)?;
        options = options.plugin_updates(choice);
    }
    let session = client.access.tenant.sessions().create(options).await?;
    open(client, &session, params, None, OpenKind::New).await
}

pub async fn fork(client: &Client, session: &Session, params: &Params) -> RpcResult {
    // Checked first, so that a refused request leaves no fork behind.
    McpServersParam::parse(params)?;
    let NamedFolders { cwd, further } = NamedFolders::parse(client, params)?;
    // A client that may name no path can still fork a session where it is.
    let cwd = cwd.filter(|_| client.access.check_paths_allowed().is_ok());
    let options =
        ForkOptions { cwd, folders: Some(further), owner: Some(client.access.new_owner(None)?) };
    open(client, &session.fork_with(options).await?, params, None, OpenKind::New).await
}

/// Opens an existing session, and replays its events since the cursor `replay_after`.
pub async fn reopen(
    client: &Client,
    session: &Session,
    params: &Params,
    replay_after: Option<Seq>,
) -> RpcResult {
    // Checked first, so that a refused request has no other effect.
    McpServersParam::parse(params)?;
    let folders = NamedFolders::parse(client, params)?.prepare(client, session).await?;
    open(client, session, params, folders, OpenKind::Existing { replay_after }).await
}

#[derive(Clone, Copy)]
enum OpenKind {
    New,
    Existing { replay_after: Option<Seq> },
}

/// Gives a session the client's MCP servers and any further `folders`, subscribes the client, and builds
/// the response.
async fn open(
    client: &Client,
    session: &Session,
    params: &Params,
    folders: Option<Vec<PathBuf>>,
    kind: OpenKind,
) -> RpcResult {
    let servers = McpServersParam::parse(params)?;
    let has_servers = !servers.is_empty();
    let warnings = servers.apply(session, client);
    let replay_after = match kind {
        OpenKind::New => None,
        OpenKind::Existing { replay_after } => replay_after,
    };
    let set_folders = async {
        match folders {
            Some(folders) => session.set_folders(folders).await,
            None => Ok(()),
        }
    };
    let opened = try_join(set_folders, client.subscribe(session, replay_after));
    let state = match opened.await {
        Ok(((), state)) => state,
        Err(error) => {
            if has_servers {
                session.set_mcp_servers([]);
            }
            return Err(error.into());
        }
    };

    let modes = options::modes(&client.access.tenant, &state.summary);
    let config = options::config(client, &state.summary);
    let meta = response_meta(json!({ "lastSeq": state.last_seq }));
    // ACP allows no extra fields, and only the response for a new session has an id.
    let mut reply = match kind {
        OpenKind::New => {
            let response = acp::NewSessionResponse::new(session.id().to_string());
            Reply::json(response.modes(modes).config_options(config).meta(meta))?
        }
        OpenKind::Existing { .. } => {
            let response = acp::LoadSessionResponse::new();
            Reply::json(response.modes(modes).config_options(config).meta(meta))?
        }
    };
    reply.notifications = notifications::after_open(client, session.id(), state.last_seq, warnings);
    Ok(reply)
}

pub async fn subscribe(client: &Client, session: &Session, params: SubscribeParams) -> RpcResult {
    client.wants_events.store(true, Relaxed);
    let state = client.subscribe(session, params.after_seq).await?;
    Reply::json(SubscribeResult {
        last_seq: state.last_seq,
        running: state.is_running,
        reload: state.is_reset,
    })
}

pub async fn describe(client: &Client, session: &Session) -> RpcResult {
    let (summary, staged_revert) = session.summary_and_staged_revert().await?;
    let context = if client.access.is_user() { None } else { Some(session.context().await?) };
    let modes = client.access.tenant.modes().into_iter();
    Reply::json(DescribeResult {
        title: summary.title,
        cwd: summary.cwd,
        additional_directories: summary.folders,
        mode: summary.mode,
        modes: modes.map(|mode| NamedMode { id: mode.id, name: mode.name }).collect(),
        staged_revert,
        settings: summary.settings,
        context,
    })
}

pub async fn set_settings(
    client: &Client,
    session: &Session,
    params: SetSettingsParams,
) -> RpcResult {
    client.subscribe_and(session, client.access.set_settings(session, params.settings)).await?;
    Reply::empty()
}

pub async fn set_tools(client: &Client, session: &Session, params: SetToolsParams) -> RpcResult {
    client.wants_events.store(true, Relaxed);
    let declare = session.declare_tools(params.tools, client.access.tool_declarer());
    client.subscribe_and(session, declare).await?;
    Reply::empty()
}

pub async fn messages(client: &Client, session: &Session, params: SessionPageParams) -> RpcResult {
    let page = PageRequest { cursor: params.cursor, limit: params.limit };
    let Page { items, next } = client.access.list_messages(session, page).await?;
    Reply::json(MessagesResult { items, next })
}

pub async fn close(client: &Client, session: &Session) -> RpcResult {
    session.set_mcp_servers([]);
    session.unload().await;
    client.access.tenant.sessions().check_exists(session.id()).await?;
    Reply::empty()
}

/// ACP requires that deleting a missing session succeeds.
pub async fn delete(client: &Client, session: &Session) -> RpcResult {
    if let Err(error) = session.delete().await
        && error.code() != ErrorCode::SessionNotFound
    {
        return Err(error.into());
    }
    client.access.forget_authorization(session.id());
    Reply::empty()
}
