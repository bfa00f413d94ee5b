//! Finds the node that serves a session, and moves the client's subscription there.
//!
//! A node is asked whether it has the session before it is sent a request. That question is safe to
//! repeat and a request is not, so a node that dies fails only the requests that it had been sent.

use std::{pin::pin, slice, time::Duration};

use onbook_protocol::{Error, ErrorCode, SessionId};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use super::{
    location::Location,
    peer::RelayEvent,
    peer_pool::PeerPool,
    peer_request::PeerRequest,
    subscriptions::{Subscription, Subscriptions},
};
use crate::{
    acp::{client::Client, methods::Method, rpc::RpcResult},
    api::{ClusterNode, Session},
    cluster::ClusterWatcher,
};

/// The pause between attempts doubles from the minimum to the maximum.
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How many times this node tries again to load a session that it finds owned, when it knows of no
/// owner with an address to forward to.
const MAX_LOCAL_RETRIES: usize = 3;

/// Why a session is being looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupPurpose {
    /// There is no request. A session that the client is subscribed to may have moved.
    FollowMove,
    /// A request that does not load the session.
    Read,
    /// A request that loads the session.
    Load,
    /// A request that loads the session and subscribes from a cursor of its own.
    LoadAndReplay,
}

impl LookupPurpose {
    pub fn for_method(method: Method) -> Self {
        match method {
            Method::Load | Method::Subscribe => Self::LoadAndReplay,
            Method::Revert | Method::ClearRevert | Method::CommitRevert => Self::Load,
            _ if method.subscribes() => Self::Load,
            _ => Self::Read,
        }
    }

    pub fn loads(self) -> bool {
        matches!(self, Self::Load | Self::LoadAndReplay)
    }
}

/// The parts of a relay that a lookup uses.
#[derive(Clone, Copy)]
pub struct SessionLocator<'a> {
    pub(super) client: &'a Client,
    pub(super) watcher: &'a ClusterWatcher,
    pub(super) peers: &'a PeerPool<'a>,
    pub(super) subscriptions: &'a Subscriptions,
    pub(super) events: &'a mpsc::Sender<RelayEvent>,
}

impl SessionLocator<'_> {
    /// The session's location, if it is known without asking anyone.
    ///
    /// A request goes to the node where earlier ones are still open. That lets a cancel through even
    /// while the client is too slow for the answer to a lookup to arrive.
    pub fn known_location(self, session: &Session) -> Option<Location> {
        if let Some(peer) = self.peers.with_open_request(session.id()) {
            return Some(Location::Remote(peer));
        }
        match self.subscriptions.location(session.id()) {
            None | Some(Location::Local) if session.is_live() => Some(Location::Local),
            _ => None,
        }
    }

    /// Finds the session's location. If its owner cannot be reached, this waits for the owner to
    /// come back or for its lease to run out.
    pub async fn locate(self, session: &Session, purpose: LookupPurpose) -> RpcResult<Location> {
        let is_following = purpose == LookupPurpose::FollowMove;
        // A request that a node has refused must not go back to it just because other requests are
        // still open there. They are about to be refused too.
        if let Some(location) = self.known_location(session)
            && (is_following || location == Location::Local)
        {
            return Ok(location);
        }
        let Some(cluster) = self.client.access.tenant.cluster() else { return Ok(Location::Local) };
        if let Some(location) = self.confirm_subscribed_node(session).await {
            return Ok(location);
        }
        let found = self.find_owner(cluster, session, purpose).await;
        if found.is_err() && is_following {
            self.report_missed_updates(session.id()).await;
        }
        found
    }

    /// The other node on which the client is subscribed, if that node still has the session.
    async fn confirm_subscribed_node(self, session: &Session) -> Option<Location> {
        let location = self.subscriptions.location(session.id())?;
        if location == Location::Local {
            return None;
        }
        let request = PeerRequest::Find { load: false };
        let status = location.request(self.client, session, request).await.ok()?;
        status.is_live.then_some(location)
    }

    /// Asks the store for the session's owner and tries that node, with retries.
    async fn find_owner(
        self,
        cluster: ClusterNode<'_>,
        session: &Session,
        purpose: LookupPurpose,
    ) -> RpcResult<Location> {
        let id = session.id();
        let deadline = Instant::now() + cluster.lease() * 2 + MAX_BACKOFF;
        let mut backoff = MIN_BACKOFF;
        let mut local_retries = 0;
        loop {
            let nodes_changed = pin!(self.watcher.nodes_changed());
            let mut owners =
                cluster.other_owners(self.client.access.tenant.id(), slice::from_ref(id)).await?;
            let location = match owners.pop() {
                Some((_, Some(address))) => Location::Remote(self.peers.get_or_connect(&address)),
                // An owner with no address cannot be subscribed to, so its updates will be missed.
                Some((_, None)) if purpose == LookupPurpose::FollowMove => {
                    self.report_missed_updates(id).await;
                    return Ok(Location::Local);
                }
                _ => Location::Local,
            };
            let Err(error) = self.try_location(session, &location, purpose).await else {
                return Ok(location);
            };
            match (&location, error.code()) {
                (Location::Local, Some(ErrorCode::SessionOwned))
                    if local_retries < MAX_LOCAL_RETRIES =>
                {
                    local_retries += 1;
                }
                (Location::Local, Some(ErrorCode::SessionOwned | ErrorCode::StoreUnavailable)) => {
                    return Err(error);
                }
                (Location::Remote(peer), Some(code)) if is_transient(code) => {
                    if Instant::now() >= deadline {
                        let address = &peer.address;
                        tracing::warn!(address, "a node cannot be reached: {}", error.message());
                        return Err(owner_unreachable(id).into());
                    }
                }
                // Any other error is left for each request to meet by itself, since some requests
                // still work: a damaged session can be deleted.
                _ => return Ok(location),
            }
            let _ = timeout(backoff, nodes_changed).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Checks that `location` can serve the session, and moves the client's subscription there.
    async fn try_location(
        self,
        session: &Session,
        location: &Location,
        purpose: LookupPurpose,
    ) -> RpcResult<()> {
        let id = session.id();
        let request = PeerRequest::Find { load: purpose.loads() };
        let status = location.request(self.client, session, request).await?;
        let Some(subscription) = self.subscriptions.get(id) else { return Ok(()) };
        if !status.is_live {
            if purpose == LookupPurpose::FollowMove && self.is_behind(id, &subscription).await {
                self.report_missed_updates(id).await;
            }
            return Ok(());
        }
        if subscription.location == *location {
            return Ok(());
        }
        let after = subscription.resume_cursor();
        let subscribe = purpose != LookupPurpose::LoadAndReplay;
        if subscribe && after.is_none() {
            self.report_missed_updates(id).await;
        }
        let request = PeerRequest::Join { subscribe, after, servers: subscription.servers.clone() };
        let status = location.request(self.client, session, request).await?;
        self.subscriptions.record_move(id, location, status.last_seq, status.is_running);
        subscription.leave(session);
        Ok(())
    }

    /// Whether the client may have missed updates of a session that no node has in memory.
    async fn is_behind(self, id: &SessionId, subscription: &Subscription) -> bool {
        let Some(cursor) = subscription.resume_cursor() else { return true };
        self.client.access.tenant.sessions().has_events_after(id, cursor).await.unwrap_or(true)
    }

    async fn report_missed_updates(self, id: &SessionId) {
        if let Some(Subscription { cursor, .. }) = self.subscriptions.get(id) {
            let event = RelayEvent::MissedUpdates { session: id.clone(), cursor };
            let _ = self.events.send(event).await;
        }
    }
}

/// Whether an owner that fails with this code may soon recover or lose the session.
fn is_transient(code: ErrorCode) -> bool {
    use ErrorCode::{OwnerLost, SessionOwned, ShutDown, StoreUnavailable};

    matches!(code, OwnerLost | SessionOwned | ShutDown | StoreUnavailable)
}

fn owner_unreachable(id: &SessionId) -> Error {
    let message = format!(
        "session {id}: the node that has it cannot be reached from this one, so nothing was done; \
         try again"
    );
    Error::new(ErrorCode::SessionOwned, message)
}
