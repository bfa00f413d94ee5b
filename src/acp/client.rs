//! What the requests of one connection share.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use futures_util::future::join;
use onbook_actors::{Attached, EventSender, ports::StoreError};
use onbook_protocol::{Error, ErrorCode, Identity, Result, Seq, SessionId};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    files::ClientFiles,
    relay::{Need, Part, Place, Relay},
    rpc::Refusal,
};
use crate::{Session, Tenant};

/// The answers as large as a history that one client may have in the making, or unsent.
const MAX_LARGE_ANSWERS: usize = 32;

/// What a connection runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The client is the only one, and never returns.
    Stdio,
    /// The client may be one of several, and may connect again.
    Network,
}

pub struct Client {
    pub tenant: Tenant,
    pub identity: Identity,
    carrier: Carrier,
    pub part: Part,
    /// Whether it shows ACP notices.
    pub takes_notices: AtomicBool,
    /// Whether it has used `session/subscribe`, and so knows our notifications.
    pub takes_events: AtomicBool,
    pub files: Arc<ClientFiles>,
    sink: EventSender,
    /// The sessions that have been found to be its user's. A session never changes hands.
    own: Mutex<BTreeSet<SessionId>>,
    large_answers: Arc<Semaphore>,
}

impl Client {
    pub fn new(
        tenant: Tenant,
        identity: Identity,
        carrier: Carrier,
        part: Part,
        sink: EventSender,
        files: Arc<ClientFiles>,
    ) -> Self {
        let sink = sink.with_editor(files.clone());
        let sink = if carrier == Carrier::Network { sink.returning() } else { sink };
        let (takes_notices, own) = Default::default();
        let takes_events = matches!(part, Part::Owner).into();
        let large_answers = Semaphore::new(MAX_LARGE_ANSWERS).into();
        Self {
            tenant,
            identity,
            carrier,
            part,
            takes_notices,
            takes_events,
            files,
            sink,
            own,
            large_answers,
        }
    }

    pub fn relay(&self) -> Option<&Relay> {
        if let Part::Front(relay) = &self.part { Some(relay) } else { None }
    }

    /// Names a session, which the client may not be allowed to use.
    pub fn session(&self, id: &str) -> Result<Session> {
        Ok(Session(self.tenant.0.session(id)?.used_by(&self.sink)))
    }

    pub fn is_known_to_own(&self, id: &SessionId) -> bool {
        self.identity.confined_to().is_none() || self.own.lock().contains(id)
    }

    /// Where a session is served, if the client may use it.
    pub async fn find(&self, session: &Session, need: Need) -> Result<Place, Refusal> {
        if !self.is_known_to_own(session.id()) {
            self.check(session.id()).await?;
        }
        match self.relay() {
            Some(relay) => Box::pin(relay.search(self, session, need)).await,
            None => Ok(Place::Here),
        }
    }

    /// Another user's session answers exactly as one that does not exist.
    async fn check(&self, id: &SessionId) -> Result<()> {
        match self.tenant.0.find(id).await {
            Ok(found) if found.user.as_deref() == self.identity.name() => {
                self.own.lock().insert(id.clone());
                Ok(())
            }
            Err(error) if error.code() != ErrorCode::SessionNotFound => Err(error),
            _ => {
                let message = format!("session {id}: {}", StoreError::NotFound);
                Err(Error::new(ErrorCode::SessionNotFound, message))
            }
        }
    }

    /// Only `default` may be remote and unconfined.
    pub fn may_name_paths(&self) -> Result<()> {
        let tenant = &self.tenant;
        if self.carrier == Carrier::Stdio
            || tenant.id().is_default()
            || tenant.workspace().is_some()
        {
            return Ok(());
        }
        let message = "this tenant has no workspace, so its clients may name no path; the host \
            must give it one, or give the runtime a home";
        Err(Error::new(ErrorCode::Forbidden, message))
    }

    /// Where a client that knows no folder of the server's may start a session.
    pub fn usual_folder(&self) -> Option<PathBuf> {
        self.may_name_paths().ok()?;
        self.tenant.workspace().or_else(|| std::env::current_dir().ok())
    }

    pub fn forget(&self, id: &SessionId) {
        self.own.lock().remove(id);
    }

    /// Waits until a large answer may be made. The place is held until that has been sent.
    pub async fn room_for_answer(&self) -> Option<OwnedSemaphorePermit> {
        self.large_answers.clone().acquire_owned().await.ok()
    }

    /// Sends the client what the session's records past `after` say, and its updates from now on.
    pub async fn follow(&self, session: &Session, after: Option<Seq>) -> Result<Attached> {
        session.0.attach(Some(self.sink.clone()), after).await
    }

    /// Follows a session and does `work` on it. Both reach its mailbox at the first poll, which
    /// keeps the client's requests in order.
    pub async fn following<T>(
        &self,
        session: &Session,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // A failure must mean that the work failed, or it might be done again.
        join(self.follow(session, None), work).await.1
    }
}
