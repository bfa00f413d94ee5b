//! Every stored turn ends once, goes on only where it may, and is the only one with its key.

use onbook::{ErrorCode, Outcome, Result, SessionId, StopReason, TurnId, TurnStatus, TurnSummary};
use onbook_protocol::{Purpose, Record, StoredTurn, TurnEnd};
use tokio::time::Instant;

use super::command_hooks;
use crate::{
    process::ProcessId,
    reference::{Reference, SessionModel},
    trace::{cover, fail},
    world::IO_TIMEOUT,
};

/// A turn may be given up once it has run in this many of its session's stays in memory.
const MAX_CRASHES: usize = 3;

/// Checks a record that `process` has stored, and that is about to be applied.
pub fn check_record(
    reference: &mut Reference,
    id: &SessionId,
    process: ProcessId,
    record: &Record,
) {
    let session = &reference.sessions[id];
    if let Record::TurnStarted { turn, .. }
    | Record::TurnResumed { turn }
    | Record::TurnSuspended { turn }
    | Record::TurnEnded { turn, .. } = record
        && session.turns.all.get(turn).is_none_or(|it| it.end.is_some())
    {
        return fail("a turn ends exactly once", format_args!("{id}: {turn} is not unfinished"));
    }
    match record {
        Record::TurnAccepted(turn) => check_acceptance(session, id, turn),
        Record::TurnStarted { turn, .. } => {
            cover("queued turn started");
            ensure!(session.turns.started().is_none(), "turns run one at a time", "{id}: {turn}");
        }
        Record::TurnResumed { turn } => {
            check_resumption(reference, id, process, *turn);
            command_hooks::turn_resumed(reference, id);
        }
        Record::TurnSuspended { .. } => cover("turn handed over"),
        Record::TurnEnded { turn, end, .. } => check_end(reference, id, process, *turn, end),
        Record::RequestStarted { agent, purpose: Purpose::Step, .. } => {
            let is_subagent = session.agents[agent].parent.is_some();
            let has_turn =
                session.turns.started().is_some_and(|it| is_subagent || it.agent == *agent);
            ensure!(has_turn, "every step belongs to a stored turn", "{id} {agent}");
        }
        _ => {}
    }
}

/// Notes what a record that has just been applied does not say itself.
pub fn record_applied(session: &mut SessionModel, record: &Record) {
    let id = match record {
        Record::TurnAccepted(turn) => &turn.id,
        Record::TurnStarted { turn, .. } | Record::TurnResumed { turn } => turn,
        _ => return,
    };
    let Some(turn) = session.turns.all.get_mut(id) else { return };
    turn.observed.accepted.get_or_insert((Instant::now(), session.observed.loads));
    turn.observed.ran_in_loads.insert(session.observed.loads);
}

/// The store has taken a request to cancel the turn.
pub fn cancel_stored(reference: &mut Reference, id: &SessionId, turn: TurnId) {
    trace!("{id} has a request to cancel {turn}");
    let session = reference.session(id);
    if let Some(turn) = session.turns.all.get_mut(&turn) {
        turn.observed.cancelled_in_load.get_or_insert(session.observed.loads);
    }
}

pub fn clock_jumped(reference: &mut Reference) {
    reference.observed.last_clock_jump = Some(Instant::now());
}

/// A prompt with `key` has been given `turn`. `stored` is the turn that had the key before the call.
pub fn key_accepted(
    session: &mut SessionModel,
    (key, text): (&str, &str),
    stored: Option<TurnId>,
    turn: TurnId,
) {
    let stored = stored.filter(|it| session.turns.all[it].key.is_some());
    ensure!(stored.is_none_or(|it| it == turn), "a key gives one turn", "{key} gave {turn}");
    let first_text = session.observed.keyed_turns.entry(turn).or_insert_with(|| text.to_owned());
    ensure!(first_text == text, "a key is refused with another prompt", "{key} gave {turn}");
    if let Some(turn) = stored.and_then(|it| session.turns.all.get(&it)) {
        cover(if turn.end.is_some() {
            "key of an ended turn"
        } else {
            "key of an unfinished turn"
        });
    }
}

/// What a caller is told of a resumable turn is what the log says.
pub fn outcome_returned(session: &mut SessionModel, id: TurnId, result: &Result<Outcome>) {
    let Some(turn) = session.turns.all.get_mut(&id).filter(|it| it.is_resumable) else { return };
    match result {
        Ok(outcome) => ensure!(
            turn.end == Some(TurnEnd::Stopped(outcome.stop)),
            "what is acknowledged is stored",
            "{id} returned {} and has the end {:?}",
            outcome.stop,
            turn.end
        ),
        Err(error) => turn.observed.was_shut_down |= error.code() == ErrorCode::ShutDown,
    }
}

pub fn check_all_ended(reference: &Reference) {
    for (id, session) in &reference.sessions {
        if let Some((turn, _)) = session.turns.unfinished().next() {
            fail("a turn ends exactly once", format_args!("{id}: {turn} has not ended"));
        }
    }
}

/// `listed` is what the session says of its turns, at a time when all have ended.
pub fn check_listing(session: &SessionModel, listed: &[TurnSummary]) {
    for (id, turn) in &session.turns.all {
        let expected = turn.end.as_ref().map(|end| match end {
            TurnEnd::Stopped(StopReason::Cancelled) => TurnStatus::Cancelled,
            TurnEnd::Stopped(_) => TurnStatus::Done,
            TurnEnd::Failed(_) => TurnStatus::Failed,
            TurnEnd::Interrupted(_) => TurnStatus::Interrupted,
        });
        let states = Vec::from_iter(listed.iter().filter(|it| it.id == *id).map(|it| it.state));
        ensure!(states == expected.as_slice(), "a turn is listed as it ended", "{id}: {states:?}");
    }
}

fn check_acceptance(session: &SessionModel, id: &SessionId, new: &StoredTurn) {
    let turn = new.id;
    cover("turn accepted");
    if let Some(earlier) = session.turns.all.get(&turn) {
        cover("turn resumed by hand");
        ensure!(
            matches!(earlier.end, Some(TurnEnd::Interrupted(_)))
                && session.observed.resumed_by_hand.contains(&turn),
            "a turn ends exactly once",
            "{id}: {turn} is accepted again after {:?}",
            earlier.end
        );
    }
    if let Some(first) = new.key.as_ref().and_then(|key| session.turns.with_key(key)) {
        ensure!(first == turn, "a key gives one turn", "{id}: {turn} has the key of {first}");
    }
    let is_alone = new.start.is_none() || session.turns.started().is_none();
    ensure!(is_alone, "turns run one at a time", "{id}: {turn}");
}

fn check_resumption(reference: &Reference, id: &SessionId, process: ProcessId, turn: TurnId) {
    let session = &reference.sessions[id];
    let model = &session.turns.all[&turn];
    let observed = &model.observed;
    let load = session.observed.loads;
    if observed.accepted.is_some_and(|(_, accepted_in)| accepted_in == load) {
        return;
    }
    cover(if model.has_started { "running turn resumed" } else { "queued turn resumed" });
    if session.agents.values().any(|agent| agent.parent.is_some()) {
        cover("subagent resumed");
    }
    ensure!(
        model.is_resumable && reference.observed.processes[&process].resumes_turns,
        "a turn is resumed only if both processes resume turns",
        "{id}: {turn}"
    );
    let is_cancelled = observed.cancelled_in_load.is_some_and(|it| it < load);
    ensure!(!is_cancelled, "a stored cancel is not lost", "{id}: {turn} is resumed");
    ensure!(!observed.was_shut_down, "a turn that was shut down never runs", "{id}: {turn}");
}

fn check_end(
    reference: &Reference,
    id: &SessionId,
    process: ProcessId,
    turn: TurnId,
    end: &TurnEnd,
) {
    let session = &reference.sessions[id];
    let model = &session.turns.all[&turn];
    let observed = &model.observed;
    let is_tidy = session.turns.open_calls.is_empty()
        && session.agents.values().all(|agent| agent.parent.is_none());
    ensure!(is_tidy || !model.has_started, "no call or subagent outlives its turn", "{id}: {turn}");
    match end {
        TurnEnd::Stopped(StopReason::Cancelled) if observed.cancelled_in_load.is_some() => {
            cover("turn cancelled through the store");
        }
        TurnEnd::Stopped(StopReason::EndTurn) if observed.ran_in_loads.len() > 1 => {
            cover("resumed turn done");
        }
        TurnEnd::Interrupted(_)
            if model.is_resumable && reference.observed.processes[&process].resumes_turns =>
        {
            // A record's time is read as much as two timeouts before it is stored.
            let times = reference.observed.last_clock_jump.zip(observed.accepted);
            let may_be_old = times.is_some_and(|(jump, (at, _))| jump + IO_TIMEOUT * 2 >= at);
            let has_crashed = observed.ran_in_loads.len() >= MAX_CRASHES;
            cover(if has_crashed {
                "turn given up after crashes"
            } else {
                "turn too old to resume"
            });
            ensure!(
                may_be_old || has_crashed,
                "a turn survives its process",
                "{id}: {turn} {end:?}"
            );
        }
        TurnEnd::Interrupted(_) => cover("turn interrupted"),
        _ => {}
    }
}
