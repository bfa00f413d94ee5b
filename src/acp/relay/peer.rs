//! One client's connection to one other node.

use std::{
    collections::BTreeMap,
    future::pending,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use onbook_protocol::{Error, ErrorCode, ErrorDetail, Seq, SessionId, TurnId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message, Utf8Bytes};

use crate::{
    acp::{
        client::Client,
        methods::Method,
        request::AcpRequest,
        rpc::{ClientResponse, Outbox, RpcError, RpcResult},
    },
    api::Session,
    cluster::{PeerToken, connect_to_peer},
};

/// A node counts as lost when it leaves pings unanswered for one lease, but at least for this long.
const MIN_TIMEOUT: Duration = Duration::from_secs(2);
/// That timeout is divided into this many ticks. While a call is pending, one silent tick triggers
/// a ping.
const TICKS_PER_TIMEOUT: u32 = 6;
/// While no call is pending, this many silent ticks trigger a ping.
const IDLE_TICKS_BEFORE_PING: u32 = 15;
/// How long the error for a lost prompt may wait for the store to confirm its turn.
const TURN_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

type SocketError = Box<dyn std::error::Error + Send + Sync>;

/// What a connection's loop receives from its relay, in order.
pub enum RelayEvent {
    /// A node has sent a JSON-RPC message.
    Message { peer: Arc<Peer>, text: Utf8Bytes },
    /// The connection to a node has failed.
    Disconnected { peer: Arc<Peer>, cause: String },
    /// The client may have missed the session's updates since `cursor`.
    MissedUpdates { session: SessionId, cursor: Seq },
}

/// Tells a node which turn its forwarded prompt has become, in case the response never arrives.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AcceptedTurn {
    pub request_id: u64,
    pub turn_id: TurnId,
}

impl AcceptedTurn {
    /// Only another node is sent this notification.
    pub const METHOD: &str = "_onbook/node/accepted";
}

/// A JSON-RPC client of another node. The connection closes when this is dropped.
pub struct Peer {
    pub address: String,
    /// The channel needs no bound of its own: it holds only the client's open requests, which are
    /// limited, and the client's responses to the node's requests.
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    calls: Mutex<PendingCalls>,
}

#[derive(Default)]
struct PendingCalls {
    last_id: u64,
    by_id: BTreeMap<u64, oneshot::Sender<RpcResult>>,
    /// The turn of each open prompt that the node has accepted.
    turns: BTreeMap<u64, TurnId>,
    /// How many of the client's requests are open, for each session that has any.
    count_by_session: BTreeMap<SessionId, usize>,
}

impl Peer {
    /// Starts connecting in the background. Messages are queued until that succeeds, and a failure
    /// is reported as [`RelayEvent::Disconnected`].
    pub(super) fn connect(
        client: &Client,
        address: &str,
        events: mpsc::Sender<RelayEvent>,
    ) -> Arc<Self> {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let peer =
            Arc::new(Self { address: address.to_owned(), outgoing, calls: Mutex::default() });
        if let Some(cluster) = client.access.tenant.cluster() {
            let token = PeerToken::issue(cluster.secret(), &client.access.identity, address);
            let timeout = cluster.lease().max(MIN_TIMEOUT);
            let task = PeerSocketTask { peer: Arc::downgrade(&peer), events, timeout };
            tokio::spawn(task.run(address.to_owned(), token, queue));
        }
        peer
    }

    pub(super) fn has_open_request(&self, session: &SessionId) -> bool {
        self.calls.lock().count_by_session.contains_key(session)
    }

    /// Sends a client's request to the node, and waits for the response. A notification is given an
    /// id too, so that it counts as open until the node has handled it.
    pub(super) async fn forward(&self, session: &Session, request: &AcpRequest) -> RpcResult {
        let (id, response) = self.send_request(request.method.name(), &request.params)?;
        *self.calls.lock().count_by_session.entry(session.id().clone()).or_default() += 1;
        let forward_cancel = async {
            if let Some(token) = &request.cancel {
                token.cancelled().await;
                self.notify(Method::CancelRequest.name(), &json!({ "requestId": id }));
            }
            pending().await
        };
        let outcome = tokio::select! {
            outcome = response => outcome,
            never = forward_cancel => never,
        };
        let turn = self.finish_forwarding(session.id(), id);
        match (outcome, turn) {
            (Ok(outcome), _) => outcome,
            (Err(_), Some(turn)) => Err(Box::pin(turn_lost(session, turn)).await),
            (Err(_), None) => Err(connection_lost()),
        }
    }

    /// Stops counting a request as open, and returns its turn if it has one.
    fn finish_forwarding(&self, session: &SessionId, id: u64) -> Option<TurnId> {
        let mut calls = self.calls.lock();
        match calls.count_by_session.get_mut(session) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                calls.count_by_session.remove(session);
            }
        }
        calls.turns.remove(&id)
    }

    pub fn record_turn(&self, accepted: AcceptedTurn) {
        let mut calls = self.calls.lock();
        if calls.by_id.contains_key(&accepted.request_id) {
            calls.turns.insert(accepted.request_id, accepted.turn_id);
        }
    }

    pub(super) async fn call(&self, method: &str, params: &impl Serialize) -> RpcResult {
        let (_, response) = self.send_request(method, params)?;
        response.await.unwrap_or_else(|_| Err(connection_lost()))
    }

    pub(super) fn notify(&self, method: &str, params: &impl Serialize) {
        let mut frame = Outbox::default();
        frame.notify(method, params);
        let _ = self.outgoing.send(frame.bytes);
    }

    /// Sends the client's response to one of the node's requests.
    pub fn respond(&self, id: u64, response: ClientResponse) {
        let frame = match response {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(message) => json!({ "jsonrpc": "2.0", "id": id, "error": { "message": message } }),
        };
        let _ = self.outgoing.send(frame.to_string().into_bytes());
    }

    /// Completes a pending call with the node's response.
    pub fn complete(&self, id: u64, outcome: RpcResult) {
        if let Some(caller) = self.calls.lock().by_id.remove(&id) {
            let _ = caller.send(outcome);
        }
    }

    pub(super) fn fail_pending_calls(&self) {
        self.calls.lock().by_id.clear();
    }

    fn send_request(
        &self,
        method: &str,
        params: &impl Serialize,
    ) -> RpcResult<(u64, oneshot::Receiver<RpcResult>)> {
        let mut calls = self.calls.lock();
        let id = calls.last_id + 1;
        let mut frame = Outbox::default();
        frame.request(id, method, params);
        self.outgoing.send(frame.bytes).map_err(|_| not_sent())?;
        let (caller, response) = oneshot::channel();
        calls.last_id = id;
        calls.by_id.insert(id, caller);
        Ok((id, response))
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// The task that owns a [`Peer`]'s socket. When the peer is dropped, the task sends what is still
/// queued and ends.
struct PeerSocketTask {
    peer: Weak<Peer>,
    events: mpsc::Sender<RelayEvent>,
    timeout: Duration,
}

impl PeerSocketTask {
    async fn run(
        self,
        address: String,
        token: PeerToken,
        mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    ) {
        let Err(error) = self.connect_and_serve(&address, token, &mut queue).await else { return };
        // From now on, sending a request fails at once.
        drop(queue);
        if let Some(peer) = self.peer.upgrade() {
            let event = RelayEvent::Disconnected { peer, cause: error.to_string() };
            let _ = self.events.send(event).await;
        }
    }

    async fn connect_and_serve(
        &self,
        address: &str,
        token: PeerToken,
        queue: &mut mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> Result<(), SocketError> {
        let socket = timeout(self.timeout / 3, Box::pin(connect_to_peer(address, token))).await??;
        let (sink, stream) = socket.split();
        let ping = Notify::new();
        tokio::select! {
            result = write_messages(sink, queue, &ping) => result,
            result = self.read_messages(stream, &ping) => result,
        }
    }

    /// Time spent waiting for a slow client does not count towards the node's timeout.
    async fn read_messages(
        &self,
        stream: impl Stream<Item = tungstenite::Result<Message>>,
        ping: &Notify,
    ) -> Result<(), SocketError> {
        let mut stream = pin!(stream);
        let mut silent_ticks = 0;
        let mut unanswered_pings = 0;
        while unanswered_pings < TICKS_PER_TIMEOUT {
            let next = timeout(self.timeout / TICKS_PER_TIMEOUT, stream.next()).await;
            let Some(peer) = self.peer.upgrade() else {
                // The writer gets this long to send what is queued.
                sleep(self.timeout).await;
                return Ok(());
            };
            let Ok(frame) = next else {
                silent_ticks += 1;
                let has_pending_calls = !peer.calls.lock().by_id.is_empty();
                if unanswered_pings > 0
                    || has_pending_calls
                    || silent_ticks >= IDLE_TICKS_BEFORE_PING
                {
                    unanswered_pings += 1;
                    ping.notify_one();
                }
                continue;
            };
            silent_ticks = 0;
            unanswered_pings = 0;
            if let Message::Text(text) = frame.ok_or("the node closed the connection")?? {
                let _ = self.events.send(RelayEvent::Message { peer, text }).await;
            }
        }
        Err("the node does not answer pings".into())
    }
}

async fn write_messages(
    sink: impl Sink<Message, Error = tungstenite::Error>,
    queue: &mut mpsc::UnboundedReceiver<Vec<u8>>,
    ping: &Notify,
) -> Result<(), SocketError> {
    let mut sink = pin!(sink);
    loop {
        let message = tokio::select! {
            frame = queue.recv() => match frame {
                Some(frame) => Message::binary(frame),
                None => return Ok(sink.close().await?),
            },
            () = ping.notified() => Message::Ping(Default::default()),
        };
        sink.feed(message).await?;
        if queue.is_empty() {
            sink.flush().await?;
        }
    }
}

/// The error for a request that never left this node, and so may be routed again.
fn not_sent() -> Error {
    let message = "the session's node cannot be reached, so nothing was done; try again";
    Error::new(ErrorCode::SessionOwned, message).with_detail(ErrorDetail::Misrouted)
}

fn connection_lost() -> RpcError {
    let message = "the connection to the session's node was lost, so this request may or may not \
                   have been served; read the session before you send it again";
    Error::new(ErrorCode::OwnerLost, message).into()
}

/// The error for a prompt whose node was lost. A turn is stored only with its first request, so it
/// is named only if the store has it.
async fn turn_lost(session: &Session, turn: TurnId) -> RpcError {
    let Ok(Ok(_)) = timeout(TURN_LOOKUP_TIMEOUT, session.turn(turn)).await else {
        return connection_lost();
    };
    let message = format!(
        "the connection to the session's node was lost, but turn {turn} is stored; follow the \
         session, or send the prompt again with the same key"
    );
    Error::new(ErrorCode::OwnerLost, message).with_turn(turn).into()
}
