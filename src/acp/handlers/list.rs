//! `session/list`: one page of sessions, with the state of each on whichever node it is.

use std::{collections::BTreeMap, path::PathBuf};

use agent_client_protocol_schema::v1 as acp;
use futures_util::future::join_all;
use onbook_protocol::{Result, SessionId, SessionSummary};
use serde::Deserialize;
use serde_json::json;

use crate::{
    access::{Page, PageRequest, SessionFilter},
    acp::{
        client::Client,
        relay::Relay,
        rpc::{Reply, RpcResult},
        wire::{RequestMeta, response_meta},
    },
    api::LiveStatus,
};

#[derive(Deserialize)]
pub struct ListSessionsParams {
    cwd: Option<PathBuf>,
    cursor: Option<String>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMeta<ListSessionsMeta>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListSessionsMeta {
    search: Option<String>,
}

#[derive(Clone, Copy)]
enum ListedState {
    /// The session is in the memory of this node or of another.
    Live(LiveStatus),
    /// Another node owns the session, and has not given its status.
    Elsewhere,
    /// The session is only in the store.
    Dormant,
}

pub async fn list_sessions(
    client: &Client,
    relay: Option<&Relay<'_>>,
    params: ListSessionsParams,
) -> RpcResult {
    let search = params.meta.and_then(|meta| meta.onbook?.search);
    let filter = SessionFilter { user: None, cwd: params.cwd, search };
    let Page { items: page, next: next_cursor } = client
        .access
        .list_sessions(filter, PageRequest { cursor: params.cursor, limit: None })
        .await?;
    let ids: Vec<_> = page.iter().map(|session| session.id.clone()).collect();
    let states = session_states(client, relay, &ids).await?;
    let sessions =
        page.into_iter().zip(states).map(|(session, state)| session_info(session, state));
    Reply::json(acp::ListSessionsResponse::new(sessions.collect()).next_cursor(next_cursor))
}

/// The state of each of `ids`, in order. This loads no session.
async fn session_states(
    client: &Client,
    relay: Option<&Relay<'_>>,
    ids: &[SessionId],
) -> Result<Vec<ListedState>> {
    let mut other_owners = BTreeMap::new();
    if let Some(cluster) = client.access.tenant.cluster() {
        other_owners.extend(cluster.other_owners(client.access.tenant.id(), ids).await?);
    }
    let states = ids.iter().map(|id| session_state(client, relay, id, other_owners.get(id)));
    Ok(join_all(states).await)
}

/// `other_owner` is `Some` if another node owns the session, and holds its address if it has one.
async fn session_state(
    client: &Client,
    relay: Option<&Relay<'_>>,
    id: &SessionId,
    other_owner: Option<&Option<String>>,
) -> ListedState {
    match (other_owner, relay) {
        (None, _) => {
            let status = client.access.tenant.sessions().live_status(id).await;
            status.map_or(ListedState::Dormant, ListedState::Live)
        }
        (Some(Some(address)), Some(relay)) => {
            let status = relay.remote_status(id, address).await;
            status.map_or(ListedState::Elsewhere, ListedState::Live)
        }
        (Some(_), _) => ListedState::Elsewhere,
    }
}

fn session_info(session: SessionSummary, state: ListedState) -> acp::SessionInfo {
    let (state, generation) = match state {
        ListedState::Live(status) if status.is_running => ("running", Some(status.generation)),
        ListedState::Live(status) => ("idle", Some(status.generation)),
        ListedState::Elsewhere => ("elsewhere", None),
        ListedState::Dormant => ("dormant", None),
    };
    let meta = response_meta(json!({
        "mode": session.mode,
        "user": session.user,
        "metadata": session.metadata,
        "state": state,
        "generation": generation,
    }));
    acp::SessionInfo::new(session.id.to_string(), session.cwd)
        .additional_directories(session.folders)
        .title(session.title)
        .updated_at(session.updated.to_string())
        .meta(meta)
}
