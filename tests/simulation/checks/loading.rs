//! Tracks which process has a session in memory, and whether it is still being replayed.

use std::mem;

use onbook::SessionId;
use onbook_actors::ports::Lease;
use tokio::time::Instant;

use super::rounds;
use crate::{
    process::ProcessId,
    reference::{Reference, Revision},
    trace::cover,
    world::{IO_TIMEOUT, TenantName},
};

/// A session's time in the memory of one process.
pub struct LoadedSession {
    pub process: ProcessId,
    pub lease: Lease,
    pub since: Instant,
    /// While this is set, the session is certainly replaying.
    pub is_reading_log: bool,
    /// From this time on, it has certainly finished replaying.
    pub open_by: Instant,
    /// A revision that it has yet to start a round for, and since when it could have.
    pub due_round: Option<(Revision, Instant)>,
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

/// The store has given the session to `process`, so all that was only in memory is gone.
pub fn restoring(reference: &mut Reference, id: &SessionId, process: ProcessId, project: u32) {
    let known = reference.tenant_of(id).observed.known_to(process);
    let session = reference.session(id);
    session.observed.loads += 1;
    session.observed.oldest_project = project;
    session.observed.has_read_project = false;
    session.observed.known_at_restore = known;
    for agent in session.agents.values_mut() {
        agent.observed.is_pinned = false;
        agent.observed.promised = None;
    }
}

pub fn project_read_started(reference: &mut Reference, process: ProcessId) {
    *reference.observed.unfinished_project_reads.entry(process).or_default() += 1;
}

pub fn project_read(
    reference: &mut Reference,
    tenant: TenantName,
    process: ProcessId,
    version: u32,
) {
    *reference.observed.unfinished_project_reads.entry(process).or_default() -= 1;
    let observed = &mut reference.tenant(tenant).observed;
    observed.newest_project = observed.newest_project.max(version);
}

pub fn claimed(reference: &mut Reference, id: &SessionId, process: ProcessId, lease: Lease) {
    cover("restore");
    let missed = reference.session(id).observed.claims.remove(&process).flatten();
    let session = &reference.sessions[id];
    // It reads its inbox, finishes each agent's request, and ends each turn that will not go on.
    let more_waits = match session.turns.unfinished().count() {
        0 => 0,
        turns => 1 + session.agents.len() + turns,
    };
    let loaded = load(reference, id, process, lease);
    loaded.is_reading_log = true;
    // The claim's answer, the log and the texts that it refers to may each take one timeout.
    loaded.open_by += IO_TIMEOUT * (3 + more_waits as u32);
    loaded.due_round = missed.map(|revision| (revision, loaded.since));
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
    let session = reference.session(id);
    session.observed.loaded.take_if(|loaded| loaded.lease == lease);
    if session.turns.open_inputs().next().is_some() {
        cover("session left memory with an open input");
    }
}

pub fn process_stopped(reference: &mut Reference, process: ProcessId) {
    for session in reference.sessions.values_mut() {
        session.observed.loaded.take_if(|loaded| loaded.process == process);
    }
}

pub fn has_turns_to_resume(reference: &Reference, id: &SessionId, process: ProcessId) -> bool {
    reference.observed.processes[&process].resumes_turns
        && reference.sessions[id].turns.unfinished().any(|(_, turn)| turn.is_resumable)
}

fn load<'a>(
    reference: &'a mut Reference,
    id: &SessionId,
    process: ProcessId,
    lease: Lease,
) -> &'a mut LoadedSession {
    trace!("{id} is in process {process}");
    let resumes = has_turns_to_resume(reference, id, process);
    let session = reference.session(id);
    // The warning of what a compaction took may have gone with its process.
    for agent in session.agents.values_mut() {
        let mut kept = mem::take(&mut agent.observed.must_keep);
        kept.prompt.take_if(|prompt| !agent.is_visible(*prompt));
        kept.results.retain(|result| agent.is_visible(*result));
        agent.observed.must_keep = kept;
    }
    let observed = &mut session.observed;
    if observed.last_process.replace(process).is_some_and(|last| last != process) {
        cover("session changed process");
    }
    observed.may_write = observed.writers > 0 || resumes;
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
