//! Tool calls and their results.

use onbook::{AgentId, CallId, Caller, Effect, SessionId};
use onbook_protocol::{Body, Record};

use super::{command_hooks, inputs, isolation, profiles};
use crate::{process::ProcessId, reference::Reference, trace::cover};

/// A call that a tool has begun to run.
pub struct StartedCall<'a> {
    pub caller: &'a Caller,
    pub id: &'a CallId,
    pub process: ProcessId,
    pub number: u32,
    pub tool: &'a str,
    pub effect: Effect,
    pub is_idempotent: bool,
}

/// Where a call has run.
pub struct CallRun {
    session: SessionId,
    id: CallId,
    /// Which of the session's stays in memory that was.
    load: usize,
}

pub fn call_started(reference: &mut Reference, call: &StartedCall<'_>) {
    let StartedCall { caller, process, number, tool, effect, .. } = *call;
    let id = caller.session();
    let agent = caller.agent();
    trace!("{id} {agent} runs call {number}, with the effect {effect}");
    isolation::check_caller(reference, caller);
    let known = reference.tenant_of(id).observed.known_to(process);
    command_hooks::check_passed_hooks(reference, id, known, number);
    let acknowledged = reference.observed.hook_subjects[&number].acknowledged;
    profiles::check_call(reference, (id, agent), process, acknowledged, tool);
    check_repetition(reference, call);
    if effect == Effect::Read {
        inputs::check_approval(reference, id, process, call.id, true);
    }

    let session = reference.session(id);
    // The approval of any other call is checked when its start is stored.
    let stored = session.turns.open_calls.get(call.id).filter(|it| it.number == Some(number));
    ensure!(
        stored.is_some_and(|it| it.has_started || effect == Effect::Read),
        "a call's start is stored before it runs",
        "{id} {agent}: {number}"
    );
    let is_planning = session.mode() == "plan";
    ensure!(
        effect == Effect::Read || !is_planning,
        "only reads run in plan mode",
        "{id} {agent}: {number}"
    );
    let model = session.agent(agent);
    ensure!(!model.calls.is_empty(), "a call is stored before it runs", "{id} {agent}: {number}");
    if model.parent.is_some() {
        cover(if is_planning { "subagent read in plan mode" } else { "subagent ran a tool" });
    }
}

/// Only a read or an idempotent call runs again, and only after its session has left memory.
fn check_repetition(reference: &mut Reference, call: &StartedCall<'_>) {
    let session = call.caller.session();
    let load = reference.sessions[session].observed.loads;
    let run = CallRun { session: session.clone(), id: call.id.clone(), load };
    let Some(last) = reference.observed.call_runs.insert(call.number, run) else { return };
    cover(if call.is_idempotent { "idempotent call ran again" } else { "read ran again" });
    ensure!(
        (call.effect == Effect::Read || call.is_idempotent)
            && last.session == *session
            && last.load < load,
        "a call runs once at most",
        "{session}: {}",
        call.number
    );
    ensure!(last.id == *call.id, "a call keeps its id", "{session}: {} was {}", call.id, last.id);
}

/// Checks a record that is about to be applied.
pub fn check_record(reference: &Reference, id: &SessionId, record: &Record) {
    let session = &reference.sessions[id];
    let check_no_open_calls = |agent: &AgentId| {
        let is_done = session.agents[agent].calls.is_empty();
        ensure!(is_done, "every call has one result", "{id} {agent} has open calls");
    };
    match record {
        Record::MessageAppended { agent, body: body @ Body::Tool(result), .. } => {
            let call = &result.call;
            let is_open = session.agents[agent].calls.get(call).is_some_and(Option::is_none);
            ensure!(is_open, "every call has one result", "{id} {agent}: {call} is not open");
            check_claim_of_no_effect(reference, id, call, &body.text());
        }
        Record::RequestStarted { agent, .. } | Record::AgentEnded { agent } => {
            check_no_open_calls(agent);
        }
        Record::RevertCommitted => check_no_open_calls(&AgentId::MAIN),
        Record::PlanApproved { .. } => {
            cover("plan approved");
            ensure!(session.mode() == "plan", "a plan is approved only in plan mode", "{id}");
        }
        _ => {}
    }
}

/// The model is told that a call had no effect only if that is so.
fn check_claim_of_no_effect(reference: &Reference, id: &SessionId, call: &CallId, text: &str) {
    let Some(model) = reference.sessions[id].turns.open_calls.get(call) else { return };
    if model.has_started && text.starts_with("This call was interrupted and will not") {
        cover("started call interrupted");
    }
    let has_run = model.number.is_some_and(|it| reference.observed.call_runs.contains_key(&it));
    ensure!(
        !(model.has_started && has_run && text.contains("had no effect")),
        "a call that has run is not said to have had no effect",
        "{id}: {call}"
    );
}
