//! The methods that find, open and close sessions.

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed};

use agent_client_protocol_schema::v1 as acp;
use futures_util::future::try_join;
use onbook_actors::{Attached, NewSession, ports::ListQuery};
use onbook_protocol::{
    Error, ErrorCode, Metadata, Moment, PluginUpdates, Seq, SessionSummary,
    methods::{Subscribe, Subscribed},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    folders,
    states::{self, State},
};
use crate::{
    Session,
    acp::{
        client::Client,
        convert::{Servers, options},
        rpc::{Params, Refusal, Reply, done, reply},
        updates,
    },
};

const PAGE: usize = 100;

#[derive(Deserialize)]
struct Create {
    cwd: PathBuf,
    #[serde(rename = "_meta")]
    meta: Option<Meta<Choices>>,
}

#[derive(Deserialize)]
struct Meta<T> {
    onbook: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Choices {
    profile: Option<String>,
    mode: Option<String>,
    plugin_updates: Option<PluginUpdates>,
    metadata: Option<Metadata>,
}

pub async fn create(client: &Client, params: &Params) -> Result<Reply, Refusal> {
    let (Create { cwd, meta }, _) = (params.parse()?, Servers::named(params)?);
    client.may_name_paths()?;
    let folders = folders::named(client, params)?;
    let Choices { profile, mode, plugin_updates, metadata } =
        meta.and_then(|meta| meta.onbook).unwrap_or_default();
    let (user, metadata) = (client.identity.name().map(Into::into), metadata.unwrap_or_default());
    let options = NewSession {
        cwd,
        folders,
        profile,
        mode,
        plugin_updates,
        user,
        metadata,
        ..Default::default()
    };
    open(client, &Session(client.tenant.0.create(options).await?), params, None, true).await
}

pub async fn fork(client: &Client, session: &Session, params: &Params) -> Result<Reply, Refusal> {
    // Checked first, so that a refusal leaves no fork behind.
    Servers::named(params)?;
    folders::check(client, session, params).await?;
    open(client, &session.fork().await?, params, None, true).await
}

pub async fn reopen(
    client: &Client,
    session: &Session,
    params: &Params,
    after: Option<Seq>,
) -> Result<Reply, Refusal> {
    open(client, session, params, after, false).await
}

/// What every method that opens a session does, and its answer. The session keeps the working
/// directory that it was created with, whatever the client sends.
async fn open(
    client: &Client,
    session: &Session,
    params: &Params,
    after: Option<Seq>,
    is_new: bool,
) -> Result<Reply, Refusal> {
    let (folders, servers) = (folders::named(client, params)?, Servers::named(params)?);
    let has_servers = !servers.is_empty();
    // Before the first wait, so that a prompt on the next line has them.
    let warnings = servers.give_to(session, &client.identity);
    let following = try_join(session.set_folders(folders), client.follow(session, after)).await;
    if following.is_err() && has_servers {
        session.set_mcp_servers([]);
    }
    let ((), Attached { summary, last_seq, .. }) = following?;
    let (modes, config) =
        (options::modes(&client.tenant, &summary), options::config(&client.tenant, &summary));
    let meta = meta(json!({ "lastSeq": last_seq }));
    // ACP allows no field beyond its own, and only a new session's answer has an id.
    let described = if is_new {
        let id = summary.id.to_string();
        reply(acp::NewSessionResponse::new(id).modes(modes).config_options(config).meta(meta))
    } else {
        reply(acp::LoadSessionResponse::new().modes(modes).config_options(config).meta(meta))
    };
    Ok(Reply { sequel: updates::greet(client, summary.id, last_seq, warnings), ..described? })
}

pub async fn subscribe(
    client: &Client,
    session: &Session,
    request: Subscribe,
) -> Result<Reply, Refusal> {
    client.takes_events.store(true, Relaxed);
    let Attached { last_seq, is_running, is_reset, .. } =
        client.follow(session, request.after_seq).await?;
    reply(Subscribed { last_seq, running: is_running, reload: is_reset })
}

pub async fn close(client: &Client, session: &Session) -> Result<Reply, Refusal> {
    session.set_mcp_servers([]);
    session.unload().await;
    done(client.tenant.0.find(session.id()).await?)
}

/// ACP asks that deleting what does not exist succeed.
pub async fn delete(client: &Client, session: &Session) -> Result<Reply, Refusal> {
    match session.delete().await {
        Err(error) if error.code() != ErrorCode::SessionNotFound => return Err(error.into()),
        _ => client.forget(session.id()),
    }
    done(())
}

#[derive(Deserialize)]
pub struct List {
    cwd: Option<PathBuf>,
    cursor: Option<String>,
    #[serde(rename = "_meta")]
    meta: Option<Meta<Filter>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    search: Option<String>,
}

pub async fn list(client: &Client, request: List) -> Result<Reply, Refusal> {
    let position = |cursor: String| {
        let parsed = cursor.split_once('.').map(|(ms, id)| (ms.parse().ok(), id.parse().ok()));
        let found = parsed.and_then(|(ms, id)| ms.zip(id));
        found.ok_or_else(|| Error::invalid("the cursor is not one that session/list gave"))
    };
    let Filter { search } = request.meta.and_then(|meta| meta.onbook).unwrap_or_default();
    let (after, cwd) = (request.cursor.map(position).transpose()?, request.cwd);
    let user = client.identity.confined_to().map(Into::into);
    let mut page =
        client.tenant.0.list(ListQuery { after, limit: PAGE + 1, user, cwd, search }).await?;
    let has_more = page.len() > PAGE;
    page.truncate(PAGE);
    let last = page.last().filter(|_| has_more);
    let cursor = last.map(|last| format!("{}.{}", last.updated.unix_ms(), last.id));
    let ids: Vec<_> = page.iter().map(|session| session.id.clone()).collect();
    let sessions = page.into_iter().zip(states::of(client, &ids).await?).map(listed).collect();
    reply(acp::ListSessionsResponse::new(sessions).next_cursor(cursor))
}

fn listed((session, state): (SessionSummary, State)) -> acp::SessionInfo {
    let SessionSummary { mode, user, metadata, .. } = &session;
    let (state, generation) = (state.name(), state.generation());
    let meta = meta(json!({
        "mode": mode, "user": user, "metadata": metadata, "state": state, "generation": generation,
    }));
    acp::SessionInfo::new(session.id.to_string(), session.cwd)
        .additional_directories(session.folders)
        .title(session.title)
        .updated_at(Moment::to_string(&session.updated))
        .meta(meta)
}

fn meta(onbook: serde_json::Value) -> Metadata {
    Metadata::from_iter([("onbook".to_owned(), onbook)])
}
