//! Every request matches the log and is up to date, unless a warning has said otherwise.

use std::{collections::BTreeMap, mem};

use futures_util::FutureExt;
use onbook::{AgentId, Event, OnStale, PluginUpdates, SessionId, WarningCode};
use onbook_actors::ports::Request;
use onbook_protocol::{Generation, Purpose};
use tokio::task::unconstrained;

use super::{
    isolation, mcp,
    reminders::{self, ContextHookCall},
    writes::LogWrite,
};
use crate::{
    belief::Belief,
    markers::Markers,
    reference::{Reference, SessionModel},
    trace::{cover, fail},
    world::{CONVERGENCE_TIMEOUT, HOOK_TIMEOUT, PLUGINS, SERVER_START_TIMEOUT},
};

/// A request, as text.
pub struct SentRequest {
    pub session: SessionId,
    pub agent: AgentId,
    pub purpose: Purpose,
    pub system_prompt: String,
    /// Descriptions by name.
    pub mcp_tools: BTreeMap<String, String>,
    pub messages: Vec<String>,
}

/// The state at the commit that started a request.
#[derive(Clone)]
pub struct RequestCommit {
    pub acknowledged: Generation,
    pub date: String,
    /// The agent's warnings since its last request.
    pub warnings: Vec<WarningCode>,
    /// Whether the session has warned that the request is out of date, and may still send it.
    pub may_be_stale: bool,
    pub context_hook_call: Option<ContextHookCall>,
}

impl SentRequest {
    pub fn new(request: &Request<'_>) -> Self {
        let mcp_tools = request.tools().filter(|tool| tool.name.starts_with("mcp__"));
        Self {
            session: request.session.clone(),
            agent: request.agent,
            purpose: request.purpose,
            system_prompt: request.system.to_string(),
            mcp_tools: mcp_tools.map(|tool| (tool.name.into(), tool.description.into())).collect(),
            messages: request.messages.iter().map(|message| message.body.text()).collect(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.system_prompt.len() + self.messages.iter().map(String::len).sum::<usize>()
    }
}

/// Between its context hook and its commit, a step waits only for the store and for convergence.
pub fn check_wait(reference: &Reference, id: &SessionId, agent: AgentId) {
    let session = &reference.sessions[id];
    let Some(call) = &session.agents[&agent].observed.context_hook_call else { return };
    let in_store = session.observed.append_time - call.append_time;
    let waited = call.ended_by.elapsed().saturating_sub(in_store);

    // A step that meets a newer catalog runs its hooks and starts its servers. Past the deadline it
    // finishes doing so, and does so once more at most.
    let mut limit = CONVERGENCE_TIMEOUT;
    let catalogs = &reference.tenant_of(id).catalogs;
    if catalogs.iter().any(|it| !it.hooks().is_empty()) {
        // It reads the catalog, and runs each `SessionStart` hook and then the prompt's hooks.
        limit += 2 * (CONVERGENCE_TIMEOUT + HOOK_TIMEOUT * (PLUGINS as u32 + 1));
    }
    if catalogs.iter().any(|it| !it.servers().is_empty()) {
        limit += 2 * SERVER_START_TIMEOUT;
    }
    ensure!(waited <= limit, "a request waits no longer than the deadline", "{id}: {waited:?}");
}

pub fn request_committed(reference: &mut Reference, write: &LogWrite, agent: AgentId) {
    let acknowledged = reference.tenant_of(&write.session).observed.acknowledged;
    let session = reference.session(&write.session);
    receive_warnings(session);
    let observed = &mut session.agent(agent).observed;
    let warnings = mem::take(&mut observed.warnings);
    // It is not enough that a report named the session. The session itself must wait or warn.
    let has_warned = observed.is_profile_missing
        || warnings.contains(&WarningCode::ConvergenceTimeout)
        || warnings.contains(&WarningCode::RefreshFailed);
    observed.committed_request = Some(RequestCommit {
        acknowledged,
        date: write.date.clone(),
        warnings,
        may_be_stale: has_warned && write.on_stale == OnStale::Proceed,
        context_hook_call: observed.context_hook_call.take(),
    });
}

pub fn request_sent(reference: &mut Reference, request: &SentRequest) {
    let SentRequest { session: id, agent, purpose, .. } = request;
    let from_prompt = Belief::from_prompt(&request.system_prompt);
    let belief = from_prompt.after(request.messages.iter().map(String::as_str));
    trace!("{id} {agent} sends a {purpose:?} request: {belief:?}");
    cover("request");
    isolation::check_request(reference, request);

    let model = reference.agent(id, *agent);
    let is_stored = request.system_prompt == model.system_prompt;
    ensure!(is_stored, "a request has the stored system prompt", "{id} {agent}");
    let Some(commit) = model.observed.committed_request.take() else {
        return fail("a request starts at a commit", format_args!("{id} {agent}"));
    };
    check_generation(reference, id, *agent, &from_prompt.catalog);
    check_freshness(reference, request, &commit, &from_prompt.catalog, &belief.catalog);
    if *purpose == Purpose::Step {
        reminders::check_step(reference, request, &commit, &belief);
        mcp::check_step(reference, request, &commit);
        check_history(reference, request);
    } else if commit.context_hook_call.is_some() {
        // Only a step calls the context hook, so one was about to be sent.
        cover("compaction before a step");
    }
}

/// Checks that a system prompt which has `seen` is from one generation, and from no older one than
/// the agent's last.
pub fn check_generation(reference: &mut Reference, id: &SessionId, agent: AgentId, seen: &Markers) {
    let last = reference.agent(id, agent).observed.generation;
    let tenant = reference.tenant_of(id);
    if let Some(generation) = tenant.generation_of(seen, last) {
        reference.agent(id, agent).observed.generation = generation;
    } else if let Some(older) = tenant.generation_of(seen, 0) {
        fail("no binding goes back", format_args!("{id} {agent} went from {last} to {older}"));
    } else {
        fail("no prompt mixes generations", format_args!("{id} {agent} has {seen:?}"));
    }
}

/// Reads the warnings that the session's subscribers have been sent.
pub fn receive_warnings(session: &mut SessionModel) {
    for updates in session.observed.subscriptions.values_mut() {
        while let Some(Some(update)) = unconstrained(updates.next()).now_or_never() {
            let Event::Warning(warning) = update.event else { continue };
            trace!("{} {} had warned: {}", update.session, update.agent, warning.code);
            cover(warning.code.as_str());
            if let Some(agent) = session.agents.get_mut(&update.agent) {
                agent.observed.warnings.push(warning.code);
                agent.observed.is_profile_missing |= warning.code == WarningCode::ProfileMissing;
            }
        }
    }
}

fn check_freshness(
    reference: &Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    in_prompt: &Markers,
    believed: &Markers,
) {
    let SentRequest { session: id, agent, .. } = request;
    let oldest = commit.acknowledged;
    let is_current = |seen| reference.tenant_of(id).generation_of(seen, oldest).is_some();
    let choice = reference.sessions[id].plugin_updates;
    let is_fresh = match (choice, request.purpose) {
        (PluginUpdates::Live, Purpose::Step) => is_current(in_prompt) && believed == in_prompt,
        (PluginUpdates::Live, Purpose::Summary) => is_current(in_prompt),
        (PluginUpdates::Append, Purpose::Step) => is_current(believed),
        (_, Purpose::Step) => believed == in_prompt,
        // A summary request gets no new reminders.
        _ => true,
    };
    ensure!(
        is_fresh || commit.may_be_stale,
        "no request is older than a mutation that has returned",
        "{id} {agent} is {choice} and believes {believed:?} after generation {oldest}"
    );
    if !is_fresh {
        cover("stale request, announced");
    }
}

fn check_history(reference: &mut Reference, request: &SentRequest) {
    let SentRequest { session: id, agent, messages, .. } = request;
    let model = reference.agent(id, *agent);
    let extends_last = messages.starts_with(&model.observed.sent_messages);
    ensure!(extends_last, "a request begins with the one before", "{id} {agent}");
    let is_stored = model.texts().eq(messages.iter().map(String::as_str));
    ensure!(is_stored, "a request has the stored history", "{id} {agent} sent {messages:#?}");
    model.observed.sent_messages.clone_from(messages);
}
