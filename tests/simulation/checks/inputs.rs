//! An input is asked once, its first answer counts, and no call starts without the approval it needs.

use onbook::{Approver, CallId, Input, InputId, InputKind, SessionId, ToolRule};
use onbook_protocol::{AnswerValue, Body, Record, StoredAnswer};

use super::{command_hooks, observed::InputObservations};
use crate::{
    process::ProcessId,
    reference::{InputModel, Reference},
    trace::{cover, fail},
    world::TenantName,
};

/// A client is about to give this answer, which names nobody that another does.
pub fn answer_given(reference: &mut Reference, id: &InputId, answer: &StoredAnswer) {
    trace!("{id} is given {answer:?}");
    reference.observed.given_answers.entry(id.clone()).or_default().push(answer.clone());
}

/// An answer by id has returned without an error.
pub fn answer_acknowledged(
    reference: &mut Reference,
    id: &InputId,
    process: ProcessId,
    answer: StoredAnswer,
) {
    let session = reference.session(id.session());
    cover(match &session.observed.loaded {
        Some(loaded) if loaded.process == process => "input answered in its session's process",
        Some(_) => "input answered in another process",
        None => "input answered while its session was not in memory",
    });
    let Some(input) = session.turns.inputs.get_mut(id.key()) else {
        return fail("only a stored input can be answered", format_args!("{id}"));
    };
    let is_first = input.answer.as_ref().is_none_or(|stored| *stored == answer.value)
        && input.observed.acknowledged.replace(answer).is_none();
    ensure!(is_first, "the first answer counts", "{id} took a second");
}

/// `listed` are a tenant's open inputs, at a time when nothing fails. `expected` were open and had
/// been given no answer, from before the call until after it.
pub fn check_listing(
    reference: &Reference,
    tenant: TenantName,
    listed: &[Input],
    expected: &[InputId],
) {
    for input in listed {
        let session = &reference.sessions[&input.session_id];
        let is_own =
            session.tenant == tenant && session.turns.inputs.contains_key(input.id().key());
        ensure!(is_own, "only a tenant's own inputs are listed", "{tenant} lists {}", input.id());
    }
    for id in expected {
        ensure!(listed.iter().any(|it| it.id() == id), "an open input is listed", "{id}");
    }
}

/// Checks a record that `process` has stored, and that is about to be applied.
pub fn check_record(reference: &Reference, id: &SessionId, process: ProcessId, record: &Record) {
    let turns = &reference.sessions[id].turns;
    match record {
        Record::InputOpened(input) => {
            let key = input.key();
            ensure!(!turns.inputs.contains_key(&key), "an input is asked once", "{id}: {key}");
            if input.kind == InputKind::Tool {
                cover("client tool called");
                check_start(reference, id, process, &input.call.id);
            }
        }
        Record::InputAnswered { key, answer } => {
            check_answer(reference, &InputId::new(id, key.clone()), answer);
        }
        Record::CallStarted(started) => check_start(reference, id, process, &started.call),
        Record::AgentStarted { call: Some(call), .. } => {
            let is_new = turns.open_calls.get(call).is_some_and(|it| !it.has_started);
            ensure!(is_new, "a task has one subagent", "{id}: {call}");
            check_approval(reference, id, process, call, true);
        }
        Record::PlanApproved { .. } => {
            let mut plans = turns.open_calls.iter().filter(|(_, call)| call.tool == "exit_plan");
            let is_allowed =
                plans.any(|(call, _)| turns.inputs_of(call).any(InputModel::is_allowed));
            ensure!(is_allowed, "no call runs without its approval", "{id} has approved a plan");
        }
        Record::ToolAllowed { grant } => {
            let is_allowed = turns.always_allowed.contains(&*grant.tool);
            ensure!(is_allowed, "only a user allows a tool always", "{id}: {grant:?}");
        }
        Record::MessageAppended { body: body @ Body::Tool(result), .. }
            if turns.inputs_of(&result.call).any(InputModel::is_allowed) =>
        {
            cover_result_after_approval(&body.text());
        }
        _ => {}
    }
}

/// Notes the state in which an input was asked.
pub fn record_applied(reference: &mut Reference, id: &SessionId, record: &Record) {
    let Record::InputOpened(input) = record else { return };
    let revision = reference.tenant_of(id).newest();
    let session = reference.session(id);
    if let Some(model) = session.turns.inputs.get_mut(&input.key()) {
        model.observed = InputObservations {
            revision,
            modes: session.modes.len(),
            load: session.observed.loads,
            acknowledged: None,
        };
    }
}

/// The call is starting in `process`, whose rules count, whichever process asked for approval.
pub fn check_approval(
    reference: &Reference,
    id: &SessionId,
    process: ProcessId,
    call: &CallId,
    is_read: bool,
) {
    let turns = &reference.sessions[id].turns;
    let Some(model) = turns.open_calls.get(call) else {
        return fail("only an open call runs", format_args!("{id}: {call}"));
    };
    let asked = Vec::from_iter(turns.inputs_of(call));
    let is_spared = is_read
        || turns.always_allowed.contains(&model.tool)
        || model.number.is_some_and(|it| reference.observed.allowed_by_hooks.contains(&it));
    let has_asked_enough = match reference.observed.processes[&process].rule_for(&model.tool) {
        Some(ToolRule::Admin) => asked.iter().any(|input| input.approver == Approver::Admin),
        Some(_) => !asked.is_empty(),
        None => is_spared || !asked.is_empty(),
    };
    ensure!(
        has_asked_enough && asked.iter().all(|input| input.is_allowed()),
        "no call runs without its approval",
        "{id}: {call} of {}",
        model.tool
    );
    if asked.len() > 1 {
        cover("call needed an admin after its user had allowed it");
    }
    for input in asked {
        cover_approved_call(reference, id, input);
    }
}

/// The start of a call that is not a read has been stored.
fn check_start(reference: &Reference, id: &SessionId, process: ProcessId, call: &CallId) {
    let session = &reference.sessions[id];
    check_approval(reference, id, process, call, false);
    ensure!(session.mode() != "plan", "only reads run in plan mode", "{id}: {call}");
    let Some(model) = session.turns.open_calls.get(call) else { return };
    ensure!(!model.has_started, "a call's start is stored once", "{id}: {call}");
    if let Some(number) = model.number {
        let known = reference.tenant_of(id).observed.known_to(process);
        command_hooks::check_passed_hooks(reference, id, known, number);
    }
}

fn check_answer(reference: &Reference, id: &InputId, answer: &StoredAnswer) {
    let turns = &reference.sessions[id.session()].turns;
    let Some((_, input)) = turns.open_inputs().find(|(key, _)| *key == id.key()) else {
        return fail("the first answer counts", format_args!("{id} is not open"));
    };
    let is_first = input.observed.acknowledged.as_ref().is_none_or(|first| first == answer);
    ensure!(is_first, "the first answer counts", "{id} has {answer:?}");
    match answer.value {
        AnswerValue::TimedOut => cover("input timed out"),
        AnswerValue::Abandoned => {
            cover("input abandoned");
            let is_resumable = turns.started().is_some_and(|turn| turn.is_resumable);
            ensure!(!is_resumable, "a resumable turn waits without a listener", "{id}");
        }
        _ => {
            let given = reference.observed.given_answers.get(id);
            let was_given = given.is_some_and(|all| all.contains(answer));
            ensure!(was_given, "a stored answer is one that was given", "{id} has {answer:?}");
            if input.kind == InputKind::Tool {
                cover("client tool answered");
            }
        }
    }
}

fn cover_approved_call(reference: &Reference, id: &SessionId, input: &InputModel) {
    let session = &reference.sessions[id];
    if input.approver == Approver::Admin {
        cover("call approved by an admin");
    }
    if input.observed.load < session.observed.loads {
        cover("call approved after its session had left memory");
    }
    if input.observed.revision < reference.tenant_of(id).newest() {
        cover("call approved after a plugin change");
    }
    if input.observed.modes < session.modes.len() {
        cover("call approved after a switch of mode");
    }
}

fn cover_result_after_approval(text: &str) {
    if text.starts_with("Refused: plan mode") {
        cover("approved call refused by the new mode");
    } else if text.starts_with("Refused by a plugin's hook") {
        cover("approved call refused by a new hook");
    } else if text.starts_with("There is no tool") {
        cover("approved call lost its tool");
    }
}
