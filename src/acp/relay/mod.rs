//! Serves a client's sessions that live on other nodes.
//!
//! The client's node speaks to each owner as that client, over a WebSocket of that client's own.
//! The owner therefore orders, paces and bounds what it sends exactly as it does for anybody else.

mod errands;
mod nodes;
mod peer;
mod search;
mod trails;
mod warrant;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use agent_client_protocol_schema::v1::InitializeRequest;
use onbook_actors::LiveStatus;
use onbook_protocol::{Identity, Seq, SessionId, methods::Method};
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::tungstenite::Utf8Bytes;

use self::trails::Trails;
pub use self::{
    errands::Errand,
    nodes::Nodes,
    peer::Peer,
    search::Need,
    warrant::{WARRANT, Warrant},
};
use super::{
    client::Client,
    request::Request,
    rpc::{Refusal, Reply},
};
use crate::Session;

/// The owners' messages that may wait for the client. Past these, the owners wait.
const UNREAD: usize = 16;
/// How long a node that is silent may hold up a listing.
const PULSE_PATIENCE: Duration = Duration::from_secs(1);

/// What a connection has to do with other nodes.
pub enum Part {
    Alone,
    /// It is a client's, on a node that has others.
    Front(Box<Relay>),
    /// It is another node's, on behalf of a client. Its requests go no further.
    Owner,
}

pub struct Relay {
    nodes: Arc<Nodes>,
    identity: Identity,
    /// What the client has said of itself, which every owner is told.
    introduction: Mutex<Option<Box<RawValue>>>,
    peers: Mutex<BTreeMap<String, Arc<Peer>>>,
    pub trails: Trails,
    mouth: mpsc::Sender<Word>,
    ear: Mutex<mpsc::Receiver<Word>>,
}

/// Where a session's requests are served.
#[derive(Clone, PartialEq)]
pub enum Place {
    Here,
    There(Arc<Peer>),
}

/// What a connection hears from its relay, in order.
pub enum Word {
    Frame(Arc<Peer>, Utf8Bytes),
    /// The connection to a node has ended, for this reason.
    Lost(Arc<Peer>, String),
    /// The client may have missed updates since this cursor.
    Gap(SessionId, Seq),
}

impl Part {
    pub fn front(nodes: &Arc<Nodes>, identity: &Identity) -> Self {
        let (mouth, ear) = mpsc::channel(UNREAD);
        Self::Front(Box::new(Relay {
            nodes: nodes.clone(),
            identity: identity.clone(),
            introduction: Mutex::default(),
            peers: Mutex::default(),
            trails: Trails::new(nodes, identity.tenant()),
            mouth,
            ear: ear.into(),
        }))
    }
}

impl Relay {
    pub async fn next_word(&self) -> Option<Word> {
        poll_fn(|cx| self.ear.lock().poll_recv(cx)).await
    }

    /// Passes the client's capabilities on to its owners, now and later.
    pub fn introduce(&self, request: &InitializeRequest) {
        let Ok(introduction) = to_raw_value(request) else { return };
        self.peers.lock().values().for_each(|peer| peer.introduce(&introduction));
        *self.introduction.lock() = Some(introduction);
    }

    /// Does what a request asks. It is on its way after the first poll. `here` serves it on this node.
    pub async fn perform<F: Future<Output = Result<Reply, Refusal>>>(
        &self,
        client: &Client,
        place: Place,
        request: &Request,
        here: impl FnOnce() -> F,
    ) -> Result<Reply, Refusal> {
        use Method::{Close, Delete, Fork, Load, New, Resume, Subscribe};

        let (method, session) = (request.method, request.session.as_ref());
        if let Some(session) = session.filter(|_| follows(method)) {
            self.trails.start(session.id(), &place);
        }
        client.takes_events.fetch_or(method == Subscribe, Relaxed);
        let reply = match (&place, session) {
            (Place::There(peer), Some(session)) => peer.forward(session.id(), request).await,
            _ => here().await,
        };
        match (method, session, &reply) {
            (_, Some(session), Err(refusal)) if refusal.is_not_found() => {
                self.abandon(client, session);
            }
            (New | Fork | Load | Resume | Subscribe, _, Ok(reply)) => {
                self.trails.opened(request, reply, &place);
            }
            (Close | Delete, Some(session), Ok(_)) => self.abandon(client, session),
            _ => {}
        }
        reply
    }

    /// What the node at `address` says of one of its sessions, if it does so soon.
    pub async fn pulse(
        &self,
        client: &Client,
        id: &SessionId,
        address: &str,
    ) -> Option<LiveStatus> {
        let (session, place) =
            (client.session(id.as_str()).ok()?, Place::There(self.peer(address)));
        let asking = timeout(PULSE_PATIENCE, place.run(client, &session, Errand::Pulse));
        let found = asking.await.ok()?.ok()?;
        Some(LiveStatus { is_running: found.is_running, generation: found.generation? })
    }

    /// Fails what a node has not answered, and looks for the sessions that it had.
    pub fn lose(&self, peer: Arc<Peer>) {
        self.peers.lock().remove(&peer.address);
        peer.fail_all();
        self.trails.stir_all_at(&Place::There(peer));
    }

    /// The client follows a session no more.
    fn abandon(&self, client: &Client, session: &Session) {
        client.forget(session.id());
        self.trails.end(session.id()).inspect(|trail| trail.leave(session));
    }

    fn peer(&self, address: &str) -> Arc<Peer> {
        let mut peers = self.peers.lock();
        let peer = peers.entry(address.to_owned()).or_insert_with(|| {
            let peer = Peer::dial(self, address);
            self.introduction.lock().iter().for_each(|it| peer.introduce(it));
            peer
        });
        peer.clone()
    }
}

/// Whether a client gets a session's updates once it has called this.
fn follows(method: Method) -> bool {
    use Method::*;

    matches!(method, Load | Resume | Subscribe | Prompt | Steer | Synthetic | Compact)
        || matches!(method, SetMode | SetOption | Reload)
}
