//! The requests that one node makes of another for itself, as opposed to forwarding a client's.
//!
//! All of them are safe to repeat. Their names on the wire must not change, or the old and new nodes
//! of a rolling upgrade would not understand each other.

use onbook_protocol::{Error, ErrorCode, Generation, Seq, SessionId};
use serde::{Deserialize, Serialize};

use crate::{
    acp::{
        client::Client,
        convert::McpServersParam,
        rpc::{Params, Reply, RpcResult},
    },
    api::{Session, SessionStatus},
};

/// A request about one session. On the wire, the params are the session's id and this.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PeerRequest {
    /// Asks whether the node has the session in memory, after loading it if `load` is set.
    Find {
        #[serde(rename = "wake")]
        load: bool,
    },
    /// Asks for the status that `session/list` shows.
    #[serde(rename = "pulse")]
    Status,
    /// Gives the node what the client had on the session's previous node: its MCP servers and, if
    /// `subscribe` is set, its subscription from the cursor `after`.
    Join {
        #[serde(rename = "follow")]
        subscribe: bool,
        after: Option<Seq>,
        servers: Option<McpServersParam>,
    },
    /// Removes the client's subscription and MCP servers from a node that the session has left.
    Leave { has_servers: bool },
}

/// The result of a [`PeerRequest`].
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerStatus {
    pub is_live: bool,
    pub is_running: bool,
    pub last_seq: Seq,
    /// Only [`PeerRequest::Status`] sets this.
    pub generation: Option<Generation>,
}

impl PeerRequest {
    /// Only another node can call this method.
    pub const METHOD: &str = "_onbook/node/request";

    /// Handles a request that another node has sent.
    pub async fn handle(client: &Client, params: Params) -> RpcResult {
        let (id, request): (SessionId, Self) = params.parse()?;
        Reply::json(request.run(client, &client.session(id.as_str())?).await?)
    }

    /// Runs the request on this node.
    pub(super) async fn run(self, client: &Client, session: &Session) -> RpcResult<OwnerStatus> {
        match self {
            Self::Find { load } => find(client, session, load).await,
            Self::Status => {
                let status = client.access.tenant.sessions().live_status(session.id()).await;
                Ok(OwnerStatus {
                    is_live: status.is_some(),
                    is_running: status.is_some_and(|status| status.is_running),
                    last_seq: 0,
                    generation: status.map(|status| status.generation),
                })
            }
            Self::Join { subscribe, after, servers } => {
                // If someone has opened the session here with other servers since, theirs win.
                if let Some(servers) = servers
                    && !session.has_mcp_servers()
                {
                    servers.apply(session, client);
                }
                if !subscribe {
                    return Ok(OwnerStatus::default());
                }
                Ok(client.subscribe(session, after).await?.into())
            }
            Self::Leave { has_servers } => {
                leave(session, has_servers);
                Ok(OwnerStatus::default())
            }
        }
    }
}

impl From<SessionStatus> for OwnerStatus {
    fn from(SessionStatus { is_running, last_seq, .. }: SessionStatus) -> Self {
        Self { is_live: true, is_running, last_seq, generation: None }
    }
}

async fn find(client: &Client, session: &Session, load: bool) -> RpcResult<OwnerStatus> {
    let status = session.state_if_live().await?.map(OwnerStatus::from).unwrap_or_default();
    // A draining node starts no turns, so it releases an idle session for another node to take.
    // Any turns that it has queued go with it.
    if !status.is_running && client.access.tenant.is_draining() {
        session.hand_over().await;
        return Err(Error::new(ErrorCode::ShutDown, "the node is shutting down").into());
    }
    if load { Ok(session.load().await?.into()) } else { Ok(status) }
}

pub fn leave(session: &Session, has_servers: bool) {
    session.unsubscribe_if_unloaded();
    if has_servers && !session.is_live() {
        session.set_mcp_servers([]);
    }
}
