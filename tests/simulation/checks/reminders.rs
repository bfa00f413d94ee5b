//! Each step has the reminders that it needs, and no reminder is redundant.

use std::{collections::BTreeSet, time::Duration};

use onbook::{AgentId, Caller, SessionId};
use tokio::time::Instant;

use super::{
    isolation,
    requests::{RequestCommit, SentRequest},
    skills,
};
use crate::{
    belief::{Belief, Reminder},
    markers::markers,
    reference::{AgentModel, Reference},
    trace::cover,
    world::HOOK_TIMEOUT,
};

/// Starts the text that a hook adds to a history. Its plugin's marker follows.
pub const HOOK_CONTEXT: &str = "context from ";

/// An agent's last call of the host's context hook.
#[derive(Clone)]
pub struct ContextHookCall {
    number: u32,
    answer: Option<u32>,
    /// Whether the call before it led to no request.
    pub is_repeated: bool,
    /// When it answered, or else its deadline.
    pub ended_by: Instant,
    /// The session's `append_time` when the call began.
    pub append_time: Duration,
}

pub fn context_hook_called(reference: &mut Reference, caller: &Caller, number: u32) {
    isolation::check_caller(reference, caller);
    let session = reference.session(caller.session());
    let call = ContextHookCall {
        number,
        answer: None,
        is_repeated: session.agent(caller.agent()).observed.context_hook_call.is_some(),
        ended_by: Instant::now() + HOOK_TIMEOUT,
        append_time: session.observed.append_time,
    };
    session.agent(caller.agent()).observed.context_hook_call = Some(call);
}

pub fn context_hook_answered(reference: &mut Reference, caller: &Caller, number: u32, state: u32) {
    if let Some(agent) = reference.session(caller.session()).agents.get_mut(&caller.agent())
        && let Some(call) = &mut agent.observed.context_hook_call
        && call.number == number
    {
        call.answer = Some(state);
        call.ended_by = Instant::now();
    }
}

/// `belief` is what the model believes once it has read the step's `request`.
pub fn check_step(
    reference: &Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    belief: &Belief,
) {
    let id = &request.session;
    let Belief { mode, date, host_state, .. } = belief;
    let stored = reference.sessions[id].mode();
    ensure!(mode == stored, "the model knows the mode", "{id} was told {mode}, not {stored}");
    ensure!(*date == commit.date, "the model knows the date", "{id} was told {date}");
    check_host_state(id, commit, *host_state);
    check_hook_texts(reference, request, commit, belief);
    if request.agent == AgentId::MAIN {
        check_plan(reference, request);
        check_session_start(reference, id, commit, belief);
    }
}

/// A summary request need not tell the host's state, but it corrects one that its history has.
pub fn check_summary(request: &SentRequest, commit: &RequestCommit, belief: &Belief) {
    if belief.host_state.is_some() {
        check_host_state(&request.session, commit, belief.host_state);
    }
}

/// A `reminder` with this `text` is about to be stored ahead of a step.
pub fn check_needed(agent: &AgentModel, id: &SessionId, reminder: &Reminder<'_>, text: &str) {
    cover(match reminder {
        Reminder::Mode(_) => "reminder of the mode",
        Reminder::Date(_) => "reminder of the date",
        Reminder::Plugins(_) => "reminder of plugins",
        Reminder::Plan(_) => "reminder of the plan",
        Reminder::SessionStart(..) => "reminder of a hook's output",
        Reminder::HookText(..) | Reminder::HookUpdate(_) => "reminder of a hook's text",
        Reminder::StartSkill(_) => "reminder of the start skill",
        Reminder::CarriedSkill(..) | Reminder::SkillText(..) => "reminder of a loaded skill",
        Reminder::HostState(_) => "reminder of the host's state",
        Reminder::Other => "other reminder",
    });
    let is_needed = if let Reminder::Plan(plan) = reminder {
        agent.hidden_plan() == Some(*plan) && agent.texts().all(|told| told != text)
    } else if let Reminder::SkillText(name, _) = reminder {
        skills::is_news(agent, name, text)
    } else if let Reminder::HookText(plugin, false) = reminder
        && agent.hooks_that_spoke.contains(*plugin)
    {
        true
    } else {
        let from_prompt = &agent.prompt_belief;
        from_prompt.after(agent.texts().chain([text])) != from_prompt.after(agent.texts())
    };
    ensure!(is_needed, "no reminder is redundant", "{id} {text:?}");
}

fn check_host_state(id: &SessionId, commit: &RequestCommit, told: Option<u32>) {
    let knows_host = commit.context_hook_call.as_ref().is_some_and(|call| match call.answer {
        Some(answer) => told == Some(answer),
        None => commit.may_skip_context_hook,
    });
    ensure!(knows_host, "the model knows the host's state", "{id} was told {told:?}");
}

/// What a plugin's hooks have added to the history is withdrawn for as long as the plugin is off.
fn check_hook_texts(
    reference: &Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    belief: &Belief,
) {
    let id = &request.session;
    let texts = request.messages.iter().flat_map(|text| text.split(HOOK_CONTEXT).skip(1));
    let mut plugins = BTreeSet::from_iter(
        texts.flat_map(|text| markers(text.split(',').next().unwrap_or(text)).into_keys()),
    );
    plugins.extend(belief.withdrawn_hooks.iter().cloned());
    let agent = &reference.sessions[id].agents[&request.agent];
    let is_current =
        reference.tenant_of(id).catalogs_since(commit.acknowledged).iter().any(|catalog| {
            plugins.iter().all(|it| {
                let is_withdrawn = belief.withdrawn_hooks.contains(it);
                // A withdrawal covers only the text above it, which may be an earlier version's.
                let is_in_force = !is_withdrawn || agent.hooks_that_spoke.contains(it);
                if catalog.is_enabled(it) { is_in_force } else { is_withdrawn }
            })
        });
    ensure!(
        is_current || commit.may_be_stale,
        "no hook's text outlives its plugin",
        "{id} has text from {plugins:?}, and {:?} are withdrawn",
        belief.withdrawn_hooks
    );
}

fn check_plan(reference: &Reference, request: &SentRequest) {
    let id = &request.session;
    let Some(plan) = reference.sessions[id].agents[&request.agent].hidden_plan() else { return };
    let told = request.messages.iter().rev().find_map(|text| match Reminder::parse(text)? {
        Reminder::Plan(told) => Some(told),
        _ => None,
    });
    ensure!(
        told == Some(plan),
        "the model knows the approved plan",
        "{id} was told {told:?}, not {plan:?}"
    );
}

/// The output of a `SessionStart` hook applies for as long as that version of its plugin does.
fn check_session_start(
    reference: &Reference,
    id: &SessionId,
    commit: &RequestCommit,
    belief: &Belief,
) {
    let told = &belief.session_start;
    let is_current = reference.tenant_of(id).catalogs_since(commit.acknowledged).iter().any(|it| {
        let mut outputs = it.hooks();
        let stored = &reference.sessions[id].session_start;
        outputs.retain(|plugin, version| stored.get(plugin) == Some(version));
        outputs == *told
    });
    ensure!(
        is_current || commit.may_be_stale,
        "the model knows the output of the current SessionStart hooks",
        "{id} was told {told:?} after revision {}",
        commit.acknowledged
    );
}
