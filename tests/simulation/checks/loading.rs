//! Tracks which process has a session in memory, and whether it is still being replayed.

use onbook::SessionId;
use onbook_actors::ports::Lease;
use onbook_protocol::Generation;
use tokio::time::Instant;

use super::rounds;
use crate::{process::ProcessId, reference::Reference, trace::cover, world::IO_TIMEOUT};

/// A session's time in the memory of one process.
pub struct LoadedSession {
    pub process: ProcessId,
    pub lease: Lease,
    pub since: Instant,
    /// While this is set, the session is certainly replaying.
    pub is_reading_log: bool,
    /// From this time on, it has certainly finished replaying.
    pub open_by: Instant,
    /// A generation that it has yet to start a round for, and since when it could have.
    pub due_round: Option<(Generation, Instant)>,
}

impl LoadedSession {
    /// The session has done something that it cannot do while it replays.
    pub fn mark_open(&mut self) {
        self.open_by = self.open_by.min(Instant::now());
    }
}

pub fn created(reference: &mut Reference, id: &SessionId, process: ProcessId, lease: Lease) {
    load(reference, id, process, lease);
}

pub fn claim_started(reference: &mut Reference, id: &SessionId, process: ProcessId) {
    reference.session(id).observed.claims.insert(process, None);
}

pub fn claimed(reference: &mut Reference, id: &SessionId, process: ProcessId, lease: Lease) {
    cover("restore");
    let missed = reference.session(id).observed.claims.remove(&process).flatten();
    let loaded = load(reference, id, process, lease);
    loaded.is_reading_log = true;
    // A replay reads the log, and then the texts that it refers to.
    loaded.open_by += IO_TIMEOUT * 2;
    loaded.due_round = missed.map(|generation| (generation, loaded.since));
}

pub fn log_read(reference: &mut Reference, id: &SessionId, process: ProcessId) {
    if let Some(loaded) = loaded_in(reference, id, process) {
        loaded.is_reading_log = false;
    }
}

/// A call to open the session has returned.
pub fn opened(reference: &mut Reference, id: &SessionId, process: ProcessId) {
    if let Some(loaded) = loaded_in(reference, id, process) {
        loaded.mark_open();
    }
}

pub fn released(reference: &mut Reference, id: &SessionId, lease: Lease) {
    trace!("{id} leaves memory");
    rounds::check_due_rounds(reference);
    reference.session(id).observed.loaded.take_if(|loaded| loaded.lease == lease);
}

pub fn process_stopped(reference: &mut Reference, process: ProcessId) {
    for session in reference.sessions.values_mut() {
        session.observed.loaded.take_if(|loaded| loaded.process == process);
    }
}

fn load<'a>(
    reference: &'a mut Reference,
    id: &SessionId,
    process: ProcessId,
    lease: Lease,
) -> &'a mut LoadedSession {
    trace!("{id} is in process {process}");
    let observed = &mut reference.session(id).observed;
    if observed.last_process.replace(process).is_some_and(|last| last != process) {
        cover("session changed process");
    }
    observed.may_write = observed.writers > 0;
    observed.may_rebind = false;
    observed.loaded.insert(LoadedSession {
        process,
        lease,
        since: Instant::now(),
        is_reading_log: false,
        open_by: Instant::now(),
        due_round: None,
    })
}

fn loaded_in<'a>(
    reference: &'a mut Reference,
    id: &SessionId,
    process: ProcessId,
) -> Option<&'a mut LoadedSession> {
    reference.session(id).observed.loaded.as_mut().filter(|loaded| loaded.process == process)
}
