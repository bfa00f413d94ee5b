//! Tool calls and their results.

use onbook::{AgentId, Caller, Effect, SessionId};
use onbook_protocol::{Body, Record};

use super::{command_hooks, isolation, profiles};
use crate::{
    process::ProcessId,
    reference::{Reference, SessionModel},
    trace::cover,
};

/// A call that a tool has begun to run.
pub struct StartedCall<'a> {
    pub caller: &'a Caller,
    pub process: ProcessId,
    pub number: u32,
    pub tool: &'a str,
    pub effect: Effect,
}

pub fn call_started(reference: &mut Reference, call: &StartedCall<'_>) {
    let StartedCall { caller, process, number, tool, effect } = *call;
    let id = caller.session();
    let agent = caller.agent();
    trace!("{id} {agent} runs call {number}, with the effect {effect}");
    isolation::check_caller(reference, caller);
    command_hooks::check_passed_hooks(reference, id, number);
    let acknowledged = reference.observed.hook_subjects[&number].acknowledged;
    profiles::check_call(reference, (id, agent), process, acknowledged, tool);
    let is_first = reference.observed.started_calls.insert(number);
    ensure!(is_first, "a call runs once at most", "{id} {agent}: {number}");

    let session = reference.session(id);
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

/// Checks a record that is about to be applied.
pub fn check_record(session: &SessionModel, id: &SessionId, record: &Record) {
    let check_no_open_calls = |agent: &AgentId| {
        let is_done = session.agents[agent].calls.is_empty();
        ensure!(is_done, "every call has one result", "{id} {agent} has open calls");
    };
    match record {
        Record::MessageAppended { agent, body: Body::Tool(result), .. } => {
            let call = &result.call;
            let is_open = session.agents[agent].calls.get(call).is_some_and(Option::is_none);
            ensure!(is_open, "every call has one result", "{id} {agent}: {call} is not open");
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
