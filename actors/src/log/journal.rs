//! The log of a session that this process owns, and the state that it has led to.

use std::{cell::RefCell, sync::Arc};

use onbook_protocol::{
    AgentId, AgentState, Entry, Error, ErrorCode, Generation, Record, Result, Seq, SessionHeader,
    SessionId, SessionState, Usage,
};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    archive::{TenantStore, about},
    replay::{Misfit, Replayed, is_listed, replay},
};
use crate::ports::{Batch, Lease, LeaseState, LeaseTerm, StoreError, UsageCharge};

/// A restore reads at most this many records for each visible message, plus [`SNAPSHOT_SLACK`].
const RECORDS_PER_MESSAGE: u64 = 4;
const SNAPSHOT_SLACK: u64 = 128;

/// Shared by a session and its agents, which live on one thread.
pub struct Journal {
    pub id: SessionId,
    archive: Arc<TenantStore>,
    lease: Lease,
    /// Read before the lease was taken, so that it is never the newer of the two.
    term: LeaseTerm,
    replayed: RefCell<Replayed>,
    pen: Mutex<()>,
    /// Set once memory may differ from the store. Only a new replay can tell what is true.
    lost: RefCell<Option<Error>>,
}

/// The right to write. While it is held, the session's state does not change.
pub struct Pen<'a> {
    journal: &'a Journal,
    _held: MutexGuard<'a, ()>,
}

/// The result of a commit that also checks the tenant's generation in the store.
#[must_use]
pub enum Fence<T = ()> {
    Passed(T),
    /// The catalog is newer, and nothing was written.
    CatalogMoved,
}

impl Journal {
    /// Stores a new session, if the tenant's catalog is no newer than `generation`.
    pub async fn create(
        archive: Arc<TenantStore>,
        id: SessionId,
        log: Vec<Entry>,
        generation: Option<Generation>,
        max_sessions: Option<usize>,
    ) -> Result<Fence<Self>> {
        let mut batch = archive.batch(&id, 0, &log)?;
        let replayed = replay(1, log).map_err(bug)?;
        batch.listing = Some(archive.listing(&id, &replayed.state)?);
        let term = archive.term();
        match archive.create(&id, Batch { generation, max_sessions, ..batch }).await {
            Ok(lease) => Ok(Fence::Passed(Self::new(archive, id, lease, term, replayed))),
            Err(StoreError::CatalogMoved) => Ok(Fence::CatalogMoved),
            Err(full @ StoreError::Full(_)) => Err(full.into()),
            Err(error) => Err(about(&id)(error)),
        }
    }

    /// Stores a log that was written elsewhere.
    pub async fn copy(
        archive: Arc<TenantStore>,
        id: SessionId,
        log: Vec<Entry>,
        max_sessions: Option<usize>,
    ) -> Result<Self> {
        match Self::create(archive, id, log, None, max_sessions).await? {
            Fence::Passed(journal) => Ok(journal),
            Fence::CatalogMoved => Err(StoreError::CatalogMoved.into()),
        }
    }

    /// Claims a stored session and replays it. This appends nothing.
    pub async fn restore(archive: Arc<TenantStore>, id: SessionId) -> Result<Self> {
        let term = archive.term();
        let lease = archive.claim(&id).await?;
        match archive.replay(&id).await {
            Ok(replayed) => Ok(Self::new(archive, id, lease, term, replayed)),
            Err(error) => {
                archive.release(&id, lease).await;
                Err(error)
            }
        }
    }

    fn new(
        archive: Arc<TenantStore>,
        id: SessionId,
        lease: Lease,
        term: LeaseTerm,
        replayed: Replayed,
    ) -> Self {
        let (pen, lost) = Default::default();
        Self { id, archive, lease, term, replayed: replayed.into(), pen, lost }
    }

    /// Lets other processes take the session.
    pub async fn release(&self) {
        self.archive.release(&self.id, self.lease).await;
    }

    pub fn read<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        read(&self.replayed.borrow().state)
    }

    pub fn read_agent<T>(
        &self,
        id: AgentId,
        read: impl FnOnce(&SessionState, &AgentState) -> T,
    ) -> Result<T> {
        self.read(|state| state.agent(id).map(|agent| read(state, agent))).ok_or_else(|| {
            Error::new(ErrorCode::AgentNotFound, format!("session {} has no agent {id}", self.id))
        })
    }

    pub fn header(&self) -> Arc<SessionHeader> {
        self.read(|state| state.header.clone())
    }

    pub fn last_seq(&self) -> Seq {
        self.replayed.borrow().last
    }

    /// Why this journal can no longer be trusted, if it cannot.
    pub fn lost(&self) -> Option<Error> {
        if self.archive.lease_state(self.term) == LeaseState::Lost {
            return Some(self.lose(about(&self.id)(StoreError::Fenced)));
        }
        self.lost.borrow().clone()
    }

    /// Fails unless the session is certainly still this process's, and memory true to the store.
    pub fn check_held(&self) -> Result<()> {
        let standing = self.archive.lease_state(self.term);
        self.lost().map_or(Ok(()), Err)?;
        if standing == LeaseState::Doubtful {
            let cause = "this node could not renew its lease; try again".to_owned();
            return Err(about(&self.id)(StoreError::Unavailable(cause)));
        }
        Ok(())
    }

    pub fn lose(&self, cause: Error) -> Error {
        self.lost.borrow_mut().get_or_insert(cause).clone()
    }

    /// Waits for the pen. Its holders only wait for the store and for files, under deadlines.
    pub async fn pen(&self) -> Result<Pen<'_>> {
        let held = self.pen.lock().await;
        self.check_held().map(|()| Pen { journal: self, _held: held })
    }
}

impl Pen<'_> {
    /// The position of the next record, which is also the id of whatever that adds.
    pub fn next_seq(&self) -> Seq {
        self.journal.last_seq() + 1
    }

    /// Stores `records` together, then applies them.
    pub async fn commit(&mut self, records: Vec<Record>) -> Result<()> {
        self.commit_fenced(records, None).await.map(|_| ())
    }

    /// The same, if the tenant's catalog in the store is no newer than `generation`.
    pub async fn commit_fenced(
        &mut self,
        records: Vec<Record>,
        generation: Option<Generation>,
    ) -> Result<Fence> {
        self.write(records, generation, None).await
    }

    /// Stores the record that ends a request to `model`, and with it adds to the tenant's totals.
    pub async fn commit_charged(&mut self, end: Record, model: &str, usage: Usage) -> Result<()> {
        let charge = self.journal.archive.charge(self.journal.header().user.clone(), model, usage);
        self.write(vec![end], None, Some(charge)).await.map(|_| ())
    }

    async fn write(
        &mut self,
        records: Vec<Record>,
        generation: Option<Generation>,
        charge: Option<UsageCharge>,
    ) -> Result<Fence> {
        let journal = self.journal;
        let Journal { archive, id, .. } = journal;
        if records.is_empty() {
            return Ok(Fence::Passed(()));
        }
        let mut entries: Vec<_> = records.into_iter().map(|record| archive.entry(record)).collect();
        let batch = {
            let replayed = journal.replayed.borrow();
            let listed = listed_state(&replayed, &entries).map_err(bug)?;
            entries.extend(snapshot(&replayed, &entries).map_err(bug)?.map(|s| archive.entry(s)));
            let mut batch = archive.batch(id, replayed.last, &entries)?;
            batch.listing = listed.map(|state| archive.listing(id, &state)).transpose()?;
            Batch { generation, charge, ..batch }
        };

        let abandoned = Abandoned(journal);
        let stored = archive.append(id, journal.lease, batch).await;
        std::mem::forget(abandoned);
        match stored {
            Ok(()) => {}
            Err(StoreError::CatalogMoved) => return Ok(Fence::CatalogMoved),
            Err(error @ StoreError::Unavailable(_)) => return Err(about(id)(error)),
            Err(error) => return Err(journal.lose(about(id)(error))),
        }

        let mut replayed = journal.replayed.borrow_mut();
        let applied = entries.into_iter().try_for_each(|entry| replayed.push(entry));
        applied.map(Fence::Passed).map_err(|misfit| journal.lose(bug(misfit)))
    }
}

/// Loses the journal if a commit is dropped before the store has answered.
struct Abandoned<'a>(&'a Journal);

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        let cause = StoreError::Uncertain("the commit was abandoned".to_owned());
        self.0.lose(about(&self.0.id)(cause));
    }
}

/// The session as a listing will show it after `entries`, if they change that.
fn listed_state(before: &Replayed, entries: &[Entry]) -> Result<Option<SessionState>, Misfit> {
    let mut listed = entries.iter().filter(|entry| is_listed(&entry.data)).peekable();
    if listed.peek().is_none() {
        return Ok(None);
    }
    let mut after = Replayed { state: before.state.without_history(), ..*before };
    listed.try_for_each(|entry| after.push(entry.clone()))?;
    Ok(Some(after.state))
}

/// A snapshot to follow `entries`, if replaying without one would cost much more than the
/// visible history does. That is rare enough for the copy to be cheap on average.
fn snapshot(before: &Replayed, entries: &[Entry]) -> Result<Option<Record>, Misfit> {
    let due = |replayed: &Replayed| {
        let visible: usize = replayed.state.agents().map(|agent| agent.transcript.len()).sum();
        replayed.last - replayed.snapshot > RECORDS_PER_MESSAGE * visible as u64 + SNAPSHOT_SLACK
    };
    let shrinks = |entry: &Entry| {
        matches!(
            entry.data,
            Record::Compacted { .. } | Record::RevertCommitted | Record::AgentEnded { .. }
        )
    };
    if !due(before) && !entries.iter().any(shrinks) {
        return Ok(None);
    }
    let mut after = before.clone();
    entries.iter().try_for_each(|entry| after.push(entry.clone()))?;
    Ok(due(&after).then(|| Record::Snapshot(after.state.into())))
}

fn bug(misfit: Misfit) -> Error {
    Error::new(ErrorCode::Internal, format!("a bug in Onbook: {misfit}"))
}
