//! Forwards a client's requests to the nodes that own its sessions.
//!
//! The client's node opens a separate WebSocket to each owner for each client, and acts as that
//! client on it. The owner therefore orders, paces and limits what it sends exactly as it does for
//! a client that is connected directly.

mod location;
mod locator;
mod peer;
mod peer_pool;
mod peer_request;
mod subscriptions;

use std::{
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use agent_client_protocol_schema::v1::InitializeRequest;
use onbook_protocol::SessionId;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::timeout};

pub use self::{
    location::Location,
    locator::LookupPurpose,
    peer::{AcceptedTurn, Peer, RelayEvent},
    peer_request::PeerRequest,
};
use self::{locator::SessionLocator, peer_pool::PeerPool, subscriptions::Subscriptions};
use super::{client::Client, methods::Method, request::AcpRequest, rpc::RpcResult};
use crate::{
    api::{LiveStatus, Session},
    cluster::{ClusterWatcher, SessionWatch},
};

/// How many messages from other nodes may wait for the client. Beyond that, those nodes wait.
const MAX_QUEUED_EVENTS: usize = 16;
/// How long an unresponsive node may delay a list of sessions.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

/// One client's connections to other nodes, and its subscriptions across the cluster.
pub struct Relay<'a> {
    client: &'a Client,
    watcher: Arc<ClusterWatcher>,
    peers: PeerPool<'a>,
    pub subscriptions: Subscriptions,
    event_sender: mpsc::Sender<RelayEvent>,
    /// Behind a lock only because the relay is shared. The connection's loop is the one reader.
    event_receiver: Mutex<mpsc::Receiver<RelayEvent>>,
}

impl<'a> Relay<'a> {
    pub fn new(client: &'a Client, watcher: &Arc<ClusterWatcher>) -> Self {
        let (event_sender, event_receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        Self {
            client,
            watcher: watcher.clone(),
            peers: PeerPool::new(client, event_sender.clone()),
            subscriptions: Subscriptions::new(SessionWatch::new(
                watcher,
                client.access.tenant.id(),
            )),
            event_sender,
            event_receiver: Mutex::new(event_receiver),
        }
    }

    pub fn locator(&self) -> SessionLocator<'_> {
        SessionLocator {
            client: self.client,
            watcher: &self.watcher,
            peers: &self.peers,
            subscriptions: &self.subscriptions,
            events: &self.event_sender,
        }
    }

    pub async fn next_event(&self) -> Option<RelayEvent> {
        poll_fn(|cx| self.event_receiver.lock().poll_recv(cx)).await
    }

    /// Sends the client's capabilities to every node that it uses, now or later.
    pub fn forward_initialize(&self, request: &InitializeRequest) {
        if let Ok(params) = serde_json::value::to_raw_value(request) {
            self.peers.initialize(params);
        }
    }

    /// Runs a request at `location`, and keeps the client's subscriptions up to date. The request
    /// is sent on the first poll.
    pub async fn execute<F: Future<Output = RpcResult>>(
        &self,
        request: &AcpRequest,
        location: Location,
        handle_locally: impl FnOnce() -> F,
    ) -> RpcResult {
        let session = request.session.as_ref();
        if let Some(session) = session
            && request.method.subscribes()
        {
            self.subscriptions.add(session.id(), &location);
        }
        if matches!(request.method, Method::Subscribe | Method::SetTools) {
            self.client.wants_events.store(true, Relaxed);
        }
        let outcome = match (&location, session) {
            (Location::Remote(peer), Some(session)) => peer.forward(session, request).await,
            _ => handle_locally().await,
        };
        self.update_subscriptions(request, &location, &outcome);
        outcome
    }

    /// Asks the node at `address` for the status of a session. Returns `None` if the node does not
    /// have the session in memory, or does not answer in time.
    pub async fn remote_status(&self, id: &SessionId, address: &str) -> Option<LiveStatus> {
        let session = self.client.session(id.as_str()).ok()?;
        let location = Location::Remote(self.peers.get_or_connect(address));
        let request = location.request(self.client, &session, PeerRequest::Status);
        let status = timeout(STATUS_TIMEOUT, request).await.ok()?.ok()?;
        Some(LiveStatus { is_running: status.is_running, generation: status.generation? })
    }

    /// Fails the requests that a disconnected node has not answered, and has the sessions that were
    /// on it looked up again.
    pub fn handle_disconnect(&self, peer: Arc<Peer>) {
        self.peers.remove(&peer.address);
        peer.fail_pending_calls();
        self.subscriptions.mark_all_moved(&Location::Remote(peer));
    }

    fn update_subscriptions(&self, request: &AcpRequest, location: &Location, outcome: &RpcResult) {
        use Method::{Close, Delete, Fork, Load, NewSession, Resume, Subscribe};

        match (request.method, &request.session, outcome) {
            (NewSession | Fork | Load | Resume | Subscribe, _, Ok(reply)) => {
                self.subscriptions.record_open(request, reply, location);
            }
            (Close | Delete, Some(session), Ok(_)) => self.unsubscribe(session),
            (_, Some(session), Err(error)) if error.is_session_not_found() => {
                self.unsubscribe(session);
            }
            _ => {}
        }
    }

    fn unsubscribe(&self, session: &Session) {
        self.client.access.forget_authorization(session.id());
        if let Some(subscription) = self.subscriptions.remove(session.id()) {
            subscription.leave(session);
        }
    }
}
