//! The part of an ACP connection that both transports share: admission, and the checks that the
//! client's token is still valid.

use std::future::pending;

use axum::http::request::Parts;
use futures_util::future::join;
use onbook_protocol::{Error, Identity};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{
    credentials::Credentials, error::HttpError, quotas::ConnectionPermit, state::ServerState,
};
use crate::{
    acp::{self, ClientTransport, ClusterRole},
    api::Tenant,
};

/// How many notifications and responses may be deferred while the store is unavailable.
const MAX_DEFERRED_MESSAGES: usize = 64;

/// An admitted client's connection, independent of its transport.
pub struct Connection {
    pub state: ServerState,
    pub credentials: Credentials,
    tenant: Tenant,
    incoming: mpsc::WeakSender<Vec<u8>>,
    outgoing: mpsc::WeakSender<Vec<u8>>,
    /// Messages that arrived while the token could not be checked, and that have no id under which
    /// to refuse them.
    deferred: Mutex<Vec<Vec<u8>>>,
}

/// What [`Connection::run`] consumes. The connection itself has only weak senders, so its channels
/// close when these are dropped.
pub struct ConnectionResources {
    incoming_sender: mpsc::Sender<Vec<u8>>,
    incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Vec<u8>>,
    pub role: ClusterRole,
    /// `None` for another node, since its client already counts against the quotas there.
    permit: Option<ConnectionPermit>,
}

/// A connection that has been admitted and is not running yet.
pub struct NewConnection {
    pub connection: Connection,
    pub resources: ConnectionResources,
    /// What the transport must send to the client. See [`lines`].
    pub output: mpsc::Receiver<Vec<u8>>,
}

/// Why a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// The client has closed the connection.
    ClientClosed,
    /// The client is gone or has stopped reading.
    Lost,
    /// The client's token has expired or was revoked, or its tenant was deleted.
    Revoked,
    MessageTooLarge,
    /// The server has sent everything and is shutting down.
    Finished,
}

impl Connection {
    /// Authenticates a client, and counts it against the connection quotas.
    pub async fn admit_client(
        state: &ServerState,
        request: &Parts,
    ) -> Result<NewConnection, HttpError> {
        state.check_accepting()?;
        let credentials = Credentials::authenticate(state, request).await?;
        let tenant = state.open_tenant(&credentials.identity).await?;
        let permit = state.shared.quotas.acquire(&tenant, state.options.max_connections)?;
        let watcher = state.shared.cluster_watcher.clone();
        let role = watcher.map_or(ClusterRole::Standalone, ClusterRole::Forwarder);
        Ok(Self::open(state, credentials, tenant, role, Some(permit)))
    }

    /// Admits another node, which acts as `identity`. Even a draining server admits nodes, since
    /// they forward cancels and approvals for its running turns.
    pub async fn admit_peer(
        state: &ServerState,
        identity: Identity,
    ) -> Result<NewConnection, HttpError> {
        let tenant = state.open_tenant(&identity).await?;
        Ok(Self::open(state, Credentials::from_peer(identity), tenant, ClusterRole::Peer, None))
    }

    fn open(
        state: &ServerState,
        credentials: Credentials,
        tenant: Tenant,
        role: ClusterRole,
        permit: Option<ConnectionPermit>,
    ) -> NewConnection {
        let (incoming_sender, incoming) = mpsc::channel(2);
        let (outgoing, output) = mpsc::channel(1);
        let connection = Self {
            state: state.clone(),
            credentials,
            tenant,
            incoming: incoming_sender.downgrade(),
            outgoing: outgoing.downgrade(),
            deferred: Mutex::default(),
        };
        let resources = ConnectionResources { incoming_sender, incoming, outgoing, role, permit };
        NewConnection { connection, resources, output }
    }

    pub fn max_message_bytes(&self) -> usize {
        self.tenant.limits().message_bytes
    }

    /// Serves ACP until `transport` completes or the client may no longer be served.
    pub async fn run(
        &self,
        resources: ConnectionResources,
        transport: impl Future<Output = CloseReason>,
    ) -> CloseReason {
        let ConnectionResources { incoming_sender, incoming, outgoing, role, permit: _permit } =
            resources;
        let shared = &self.state.shared;
        let identity = &self.credentials.identity;
        let serve = acp::serve_in_cluster(
            &self.tenant,
            identity.clone(),
            ClientTransport::Network,
            role,
            incoming,
            outgoing,
        );
        let close_input_on_drain = async {
            shared.stop_reading.cancelled().await;
            drop(incoming_sender);
        };
        // This never completes, since the transport still has to send the last messages.
        let protocol = async {
            join(serve, close_input_on_drain).await;
            pending().await
        };
        let tenant = identity.tenant().as_str();
        let user = identity.name();
        tracing::info!(tenant, user, "a client connected");
        let reason = tokio::select! {
            biased;
            () = self.credentials.ended(&self.state, || self.deliver_deferred()) => CloseReason::Revoked,
            () = self.tenant.deleted() => CloseReason::Revoked,
            () = shared.stop_writing.cancelled() => CloseReason::Lost,
            reason = protocol => reason,
            reason = transport => reason,
        };
        tracing::info!(tenant, user, end = ?reason, "a connection ended");
        reason
    }

    /// Passes the client's messages to the protocol, if its token is still valid.
    pub async fn deliver(&self, messages: Vec<Vec<u8>>) -> Result<(), CloseReason> {
        if self.state.shared.stop_reading.is_cancelled() {
            return Ok(());
        }
        match self.credentials.is_valid(&self.state).await {
            Ok(true) => self.send_to_protocol(messages).await,
            Ok(false) => return Err(CloseReason::Revoked),
            Err(error) => Box::pin(self.refuse_or_defer(messages, error)).await,
        }
        Ok(())
    }

    /// Sends the deferred messages, and then `messages`.
    async fn send_to_protocol(&self, messages: Vec<Vec<u8>>) {
        let Some(incoming) = self.incoming.upgrade() else { return };
        let deferred = std::mem::take(&mut *self.deferred.lock());
        for message in deferred.into_iter().chain(messages) {
            let _ = incoming.send(message).await;
        }
    }

    /// Handles messages while the token cannot be checked. Requests are refused. Other messages are
    /// deferred, because losing an approval would leave its turn waiting.
    async fn refuse_or_defer(&self, messages: Vec<Vec<u8>>, error: Error) {
        let Some(outgoing) = self.outgoing.upgrade() else { return };
        let error = HttpError::from(error);
        for message in messages {
            let id = request_id(&message);
            if id.is_none() && self.try_defer(message) {
                continue;
            }
            self.state.shared.refused_requests.record(&error);
            let line = error.to_json_rpc(&id.unwrap_or_default()) + "\n";
            let _ = outgoing.send(line.into_bytes()).await;
        }
    }

    /// Returns `false` if too much is deferred already.
    fn try_defer(&self, message: Vec<u8>) -> bool {
        let mut deferred = self.deferred.lock();
        let bytes = deferred.iter().map(Vec::len).sum::<usize>() + message.len();
        if deferred.len() >= MAX_DEFERRED_MESSAGES || bytes > self.max_message_bytes() {
            return false;
        }
        deferred.push(message);
        true
    }

    /// Delivers the messages that were deferred while the store was unavailable.
    async fn deliver_deferred(&self) {
        if !self.deferred.lock().is_empty() {
            Box::pin(self.send_to_protocol(Vec::new())).await;
        }
    }
}

/// The id of a request, or `None` for any other message.
fn request_id(message: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct RequestHead {
        id: Option<Value>,
        method: Option<IgnoredAny>,
    }

    let head: RequestHead = serde_json::from_slice(message).ok()?;
    head.method.and(head.id)
}

/// Splits one item of a connection's output into messages.
pub fn lines(chunk: &[u8]) -> impl Iterator<Item = &str> {
    std::str::from_utf8(chunk).unwrap_or_default().lines()
}
