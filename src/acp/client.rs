//! The state that all requests of one connection share.

use std::sync::{Arc, atomic::AtomicBool};

use futures_util::future::join;
use onbook_protocol::{Identity, Result, Seq};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{client_files::ClientFiles, relay::AcceptedTurn};
use crate::{
    access::{ClientAccess, ClientTransport},
    api::{Session, SessionStatus, Subscriber, Tenant, Updates},
};

/// How many large responses, such as histories, one client may have in progress or unsent.
const MAX_LARGE_RESPONSES: usize = 32;

/// The client at the other end of a connection.
pub struct Client {
    pub access: ClientAccess,
    /// Whether the connection comes from another node, which acts for the real client.
    pub is_peer: bool,
    /// Whether the client has said that it shows ACP notices.
    pub wants_notices: AtomicBool,
    /// Whether the client gets `_onbook/session/event`, which it does once it has called
    /// `_onbook/session/subscribe` or declared tools, or a call of such a tool is waiting. A peer always
    /// does, to learn when turns start and end.
    pub wants_events: AtomicBool,
    pub files: Arc<ClientFiles>,
    /// What a peer is told about its prompts. The channel holds at most one item for each of them.
    pub accepted_turns: mpsc::UnboundedSender<AcceptedTurn>,
    subscriber: Subscriber,
    large_responses: Arc<Semaphore>,
}

impl Client {
    /// Returns the client, and the updates of all the sessions that it will subscribe to.
    pub fn new(
        tenant: &Tenant,
        identity: Identity,
        transport: ClientTransport,
        is_peer: bool,
        files: Arc<ClientFiles>,
        accepted_turns: mpsc::UnboundedSender<AcceptedTurn>,
    ) -> (Self, Updates) {
        let may_reconnect = transport == ClientTransport::Network;
        let (subscriber, updates) =
            Subscriber::new(tenant.limits().unsent_bytes, files.clone(), may_reconnect);
        let client = Self {
            access: ClientAccess::new(tenant.clone(), identity, transport),
            is_peer,
            wants_notices: AtomicBool::new(false),
            wants_events: AtomicBool::new(is_peer),
            files,
            accepted_turns,
            subscriber,
            large_responses: Arc::new(Semaphore::new(MAX_LARGE_RESPONSES)),
        };
        (client, updates)
    }

    /// Returns a handle to a session. This does not [authorize](ClientAccess::authorize) the client.
    pub fn session(&self, id: &str) -> Result<Session> {
        Ok(self.access.tenant.sessions().get(id)?.on_behalf_of(&self.subscriber))
    }

    /// Waits until another large response may be started.
    pub async fn reserve_large_response(&self) -> Option<OwnedSemaphorePermit> {
        self.large_responses.clone().acquire_owned().await.ok()
    }

    /// Subscribes the client to a session, and first replays the events since the cursor `after`.
    pub async fn subscribe(&self, session: &Session, after: Option<Seq>) -> Result<SessionStatus> {
        session.add_subscriber(&self.subscriber, after).await
    }

    /// Subscribes the client to a session and runs `operation` on it. Both reach the session's
    /// mailbox on the first poll, which keeps the client's requests in order.
    pub async fn subscribe_and<T>(
        &self,
        session: &Session,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // A failure to subscribe is ignored. An error must mean that the operation itself failed,
        // or else it might be repeated.
        let (_, outcome) = join(self.subscribe(session, None), operation).await;
        outcome
    }
}
