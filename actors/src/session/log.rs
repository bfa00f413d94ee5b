//! The log of a session that this process owns, and the state that it has led to.

use onbook_protocol::{Entry, Error, ErrorCode, Record, Result, SessionId};

use super::decision::Decision;
use crate::{
    ports::{Batch, CatalogId, Lease, LeaseState, LeaseTerm, StoreError},
    state::{ReplayError, SessionInfo, SessionState, apply, replay},
    store::{TenantStore, session_error},
};

/// A restore reads at most this many records for each visible message, plus [`SNAPSHOT_SLACK`].
const RECORDS_PER_MESSAGE: u64 = 4;
const SNAPSHOT_SLACK: u64 = 128;

pub struct SessionLog {
    pub state: SessionState,
    pub lease: Lease,
    /// Read before the lease was taken, so that it is never the newer of the two.
    term: LeaseTerm,
}

impl SessionLog {
    /// Stores a new session. `None` if the tenant's catalog is not `catalog`.
    pub async fn create(
        store: &TenantStore,
        id: &SessionId,
        log: Vec<Entry>,
        catalog: Option<CatalogId>,
        max_sessions: Option<usize>,
    ) -> Result<Option<Self>> {
        let batch = store.batch(id, 0, &log)?;
        let state = replay(1, log).map_err(invalid_record)?;
        let listing = Some(store.encode_listing(id, &state.info)?);
        let term = store.term();
        match store.create(id, Batch { catalog, max_sessions, listing, ..batch }).await {
            Ok(lease) => Ok(Some(Self { state, lease, term })),
            Err(StoreError::CatalogMoved) => Ok(None),
            Err(full @ StoreError::Full(_)) => Err(full.into()),
            Err(error) => Err(session_error(id)(error)),
        }
    }

    /// Claims a stored session and replays it. This appends nothing.
    pub async fn restore(store: &TenantStore, id: &SessionId) -> Result<Self> {
        let term = store.term();
        let lease = store.claim(id).await?;
        let replayed = store.replay(id).await;
        if replayed.is_err() {
            store.release(id, lease).await;
        }
        Ok(Self { state: replayed?, lease, term })
    }

    pub fn is_lost(&self, store: &TenantStore) -> bool {
        store.lease_state(self.term) == LeaseState::Lost
    }

    /// Fails unless the session is certainly still this process's.
    pub fn check_lease(&self, store: &TenantStore, id: &SessionId) -> Result<()> {
        let error = match store.lease_state(self.term) {
            LeaseState::Held => return Ok(()),
            LeaseState::Doubtful => {
                StoreError::Unavailable("this node could not renew its lease; try again".to_owned())
            }
            LeaseState::Lost => StoreError::Fenced,
        };
        Err(session_error(id)(error))
    }

    /// Encodes `entries`, with a new listing if they change that. It first adds a snapshot to them
    /// if one is due.
    pub fn batch(
        &self,
        store: &TenantStore,
        id: &SessionId,
        entries: &mut Vec<Entry>,
    ) -> Result<Batch> {
        let snapshot = snapshot_after(&self.state, entries).map_err(invalid_record)?;
        entries.extend(snapshot.map(|record| store.entry(record)));
        let mut batch = store.batch(id, self.state.last_seq, &*entries)?;
        let mut unfinished = self.state.unfinished.clone();
        for (seq, entry) in (self.state.last_seq + 1..).zip(&*entries) {
            unfinished.apply(seq, entry);
        }
        let user = self.state.info.header.user.as_ref();
        batch.pending =
            store.inboxes().pending_work(id, user, &self.state.unfinished, &unfinished)?;
        if entries.iter().any(|entry| SessionInfo::is_changed_by(&entry.data)) {
            let mut info = self.state.info.clone();
            for entry in entries {
                info.apply(entry);
            }
            batch.listing = Some(store.encode_listing(id, &info)?);
        }
        Ok(batch)
    }

    /// Commits and applies a decision's records. This is for a session that is not open yet.
    pub async fn commit(
        &mut self,
        store: &TenantStore,
        id: &SessionId,
        decision: Decision,
    ) -> Result<()> {
        let mut entries = decision.records.into_iter().map(|record| store.entry(record)).collect();
        let batch = Batch { charge: decision.charge, ..self.batch(store, id, &mut entries)? };
        store.append(id, self.lease, batch).await.map_err(session_error(id))?;
        entries
            .into_iter()
            .try_for_each(|entry| apply(&mut self.state, entry).map_err(invalid_record))
    }
}

/// A snapshot to follow `entries`, if replaying without one would cost much more than the visible
/// history does. That is rare enough for the copy to be cheap on average.
fn snapshot_after(before: &SessionState, entries: &[Entry]) -> Result<Option<Record>, ReplayError> {
    let is_due = |state: &SessionState| {
        let visible: usize = state.agents().map(|agent| agent.transcript.len()).sum();
        state.last_seq - state.last_snapshot > RECORDS_PER_MESSAGE * visible as u64 + SNAPSHOT_SLACK
    };
    let shrinks_history = |entry: &Entry| {
        matches!(
            entry.data,
            Record::Compacted { .. }
                | Record::RevertCommitted
                | Record::Retracted { .. }
                | Record::AgentEnded { .. }
        )
    };
    if !is_due(before) && !entries.iter().any(shrinks_history) {
        return Ok(None);
    }
    let mut after = before.clone();
    for entry in entries {
        apply(&mut after, entry.clone())?;
    }
    Ok(is_due(&after).then(|| after.into_snapshot()))
}

/// For a record of this process's own that does not fit the state.
pub fn invalid_record(error: ReplayError) -> Error {
    Error::new(ErrorCode::Internal, format!("a bug in Onbook: {error}"))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::MessageId;

    use super::*;
    use crate::fixtures::{MAIN, TestSession, entry_of};

    #[test]
    fn a_snapshot_is_due_after_four_records_for_each_visible_message_plus_128() {
        // The two messages allow 136 records since the snapshot, and their turn has taken three.
        let mut session = TestSession::new();
        session.turn("one", "1");
        let is_due = |session: &TestSession, record| {
            snapshot_after(&session.state, &[entry_of(record)]).unwrap().is_some()
        };
        for _ in 3..136 {
            session.apply(Record::RevertCleared);
        }
        assert!(!is_due(&session, Record::RevertCleared));
        let compacted = Record::Compacted {
            agent: MAIN,
            summary: "s".into(),
            through: MessageId::at(4),
            kept: vec![],
        };
        assert!(is_due(&session, compacted));
        session.apply(Record::RevertCleared);
        assert!(is_due(&session, Record::RevertCleared));
    }
}
