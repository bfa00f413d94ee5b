//! Every request matches the log and is up to date, unless a warning has said otherwise.

use std::{collections::BTreeMap, mem};

use futures_util::FutureExt;
use onbook::{AgentId, ErrorCode, Event, OnStale, PluginUpdates, SessionId, WarningCode};
use onbook_actors::ports::Request;
use onbook_protocol::Purpose;
use tokio::{task::unconstrained, time::Instant};

use super::{
    isolation, mcp,
    observed::MustKeep,
    profiles,
    reminders::{self, ContextHookCall},
    reports, rollbacks, skills,
    writes::LogWrite,
};
use crate::{
    belief::Belief,
    fakes::HOST_TOOLS,
    process::ProcessId,
    reference::{Reference, Revision, SessionModel},
    trace::{cover, fail},
    world::{CONVERGENCE_TIMEOUT, HOOK_TIMEOUT, PLUGINS, SERVER_START_TIMEOUT},
};

/// A request, as text.
pub struct SentRequest {
    pub session: SessionId,
    pub agent: AgentId,
    pub process: ProcessId,
    pub purpose: Purpose,
    pub system_prompt: String,
    pub host_tools: Vec<&'static str>,
    /// Descriptions by name.
    pub mcp_tools: BTreeMap<String, String>,
    pub messages: Vec<String>,
}

/// The state at the commit that started a request.
#[derive(Clone)]
pub struct RequestCommit {
    pub acknowledged: Revision,
    /// The revision at which a report counted the session as converged, if one has since the last request.
    pub promised: Option<Revision>,
    pub date: String,
    /// The agent's warnings since its last request.
    pub warnings: Vec<WarningCode>,
    /// Whether the session has warned that the request is out of date, and may still send it.
    pub may_be_stale: bool,
    /// The same for a context hook that has failed.
    pub may_skip_context_hook: bool,
    pub context_hook_call: Option<ContextHookCall>,
}

impl SentRequest {
    pub fn new(request: &Request<'_>, process: ProcessId) -> Self {
        let is_offered = |name: &&str| request.tools().any(|tool| tool.name == *name);
        let mcp_tools = request.tools().filter(|tool| tool.name.starts_with("mcp__"));
        Self {
            session: request.session.clone(),
            agent: request.agent,
            process,
            host_tools: HOST_TOOLS.into_iter().map(|(name, _)| name).filter(is_offered).collect(),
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

/// Between its context hook and its commit, a step waits only for the store, for convergence, and
/// for the check of a new profile that is ahead of it in the session's queue.
pub fn check_wait(reference: &Reference, id: &SessionId, agent: AgentId) {
    let session = &reference.sessions[id];
    let Some(call) = &session.agents[&agent].observed.context_hook_call else { return };
    let in_store = session.observed.append_time - call.append_time;
    let overlaps = session.observed.profile_calls.iter().map(|(start, end)| {
        end.unwrap_or_else(Instant::now).saturating_duration_since(call.ended_by.max(*start))
    });
    let waited = call.ended_by.elapsed().saturating_sub(in_store + overlaps.sum());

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
    let profile_updates = reference.observed.profile_updates;
    let session = reference.session(&write.session);
    receive_warnings(session);
    let observed = &mut session.agent(agent).observed;
    let warnings = mem::take(&mut observed.warnings);
    // It is not enough that a report named the session. The session itself must wait or warn.
    let has_warned = observed.is_profile_missing
        || warnings.contains(&WarningCode::ConvergenceTimeout)
        || warnings.contains(&WarningCode::RefreshFailed);
    let may_proceed = write.on_stale == OnStale::Proceed;
    let may_be_stale = has_warned && may_proceed;
    observed.committed_request = Some(RequestCommit {
        acknowledged,
        promised: observed.promised.take(),
        date: write.date.clone(),
        may_be_stale,
        may_skip_context_hook: may_proceed && warnings.contains(&WarningCode::ContextHookFailed),
        warnings,
        context_hook_call: observed.context_hook_call.take(),
    });
    profiles::request_committed(session, agent, profile_updates, may_be_stale);
}

pub fn request_sent(reference: &mut Reference, request: &SentRequest) {
    let SentRequest { session: id, agent, purpose, .. } = request;
    let from_prompt = Belief::from_prompt(&request.system_prompt);
    let belief = from_prompt.after(request.messages.iter().map(String::as_str));
    trace!("{id} {agent} sends a {purpose:?} request: {belief:?}");
    cover("request");
    isolation::check_request(reference, request);

    let model = reference.agent(id, *agent);
    let is_stored =
        request.system_prompt == model.system_prompt && request.host_tools == model.host_tools();
    ensure!(is_stored, "a request has the stored system prompt and tools", "{id} {agent}");
    let Some(commit) = model.observed.committed_request.take() else {
        return fail("a request starts at a commit", format_args!("{id} {agent}"));
    };
    check_revision(reference, id, *agent, &from_prompt);
    check_freshness(reference, request, &commit, &from_prompt, &belief);
    profiles::check_request(reference, request, &commit, &belief);
    rollbacks::check_request(reference, request, &commit, &from_prompt);
    if let Some(promised) = commit.promised {
        reports::check_promise(reference, request, promised, &belief);
    }
    if *purpose == Purpose::Step {
        reminders::check_step(reference, request, &commit, &belief);
        mcp::check_step(reference, request, &commit);
        skills::check_step(reference, request, &commit);
        check_kept(reference, request);
        check_history(reference, request);
    } else {
        reminders::check_summary(request, &commit, &belief);
        if commit.context_hook_call.is_some_and(|call| call.is_repeated) {
            cover("compaction before a step");
        }
    }
}

/// Checks that a system prompt is from one revision, and from no older one than the agent's last.
pub fn check_revision(reference: &mut Reference, id: &SessionId, agent: AgentId, seen: &Belief) {
    let last = reference.agent(id, agent).observed.revision;
    let tenant = reference.tenant_of(id);
    let Some(revision) = tenant.revision_of(seen, last).or_else(|| tenant.revision_of(seen, 0))
    else {
        return fail("no prompt mixes generations", format_args!("{id} {agent} has {seen:?}"));
    };
    // A process that has missed the store going back cannot tell from the generations that it is behind.
    ensure!(
        revision >= last || tenant.catalogs_since(revision).iter().any(|it| it.is_rewound),
        "no binding goes back unless the store does",
        "{id} {agent} went from {last} to {revision}"
    );
    reference.agent(id, agent).observed.revision = revision;
}

/// Reads the warnings and the ends of turns that the session's subscribers have been sent.
pub fn receive_warnings(session: &mut SessionModel) {
    for updates in session.observed.subscriptions.values_mut() {
        while let Some(Some(update)) = unconstrained(updates.next()).now_or_never() {
            let may_lose_messages = match &update.event {
                // If only a part of the request is lost, that is steering and not the prompt.
                Event::Warning(warning) => {
                    warning.code == WarningCode::ContextShortened
                        && !warning
                            .message
                            .ends_with(": part of the current request, now summarised")
                }
                Event::Ended(Err(error)) => error.code() != ErrorCode::OwnerLost,
                event => matches!(event, Event::Ended(_)),
            };
            if may_lose_messages && let Some(agent) = session.agents.get_mut(&update.agent) {
                agent.observed.must_keep = MustKeep::default();
            }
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
    in_prompt: &Belief,
    believed: &Belief,
) {
    let SentRequest { session: id, agent, .. } = request;
    let oldest = commit.acknowledged;
    let is_current = |seen| reference.tenant_of(id).revision_of(seen, oldest).is_some();
    let choice = reference.sessions[id].plugin_updates;
    let is_fresh = match choice {
        PluginUpdates::Live => is_current(in_prompt) && believed.catalog == in_prompt.catalog,
        PluginUpdates::Append => is_current(believed),
        _ => believed.catalog == in_prompt.catalog,
    };
    ensure!(
        is_fresh || commit.may_be_stale,
        "no request is older than a mutation that has returned",
        "{id} {agent} is {choice} and believes {believed:?} after revision {oldest}"
    );
    if !is_fresh {
        cover("stale request, announced");
    }
}

/// Looks at the stored history, which [`check_history`] compares with the request.
fn check_kept(reference: &mut Reference, request: &SentRequest) {
    let SentRequest { session: id, agent, .. } = request;
    let model = reference.agent(id, *agent);
    let MustKeep { prompt, results } = &model.observed.must_keep;
    for message in prompt.iter().chain(results) {
        ensure!(
            model.is_visible(*message),
            "a step has its turn's prompt and the unseen results",
            "{id} {agent} lacks {message}"
        );
    }
    if !results.is_empty() && prompt.is_some_and(|prompt| model.is_summarised(prompt)) {
        cover("step with a prompt that a compaction kept");
    }
}

fn check_history(reference: &mut Reference, request: &SentRequest) {
    let SentRequest { session: id, agent, messages, .. } = request;
    let model = reference.agent(id, *agent);
    let extends_last = messages.starts_with(&model.observed.sent_messages);
    ensure!(extends_last, "a request begins with the one before", "{id} {agent}");
    let is_stored = model.request_texts().eq(messages.iter().map(String::as_str));
    ensure!(is_stored, "a request has the stored history", "{id} {agent} sent {messages:#?}");
    model.observed.sent_messages.clone_from(messages);
}
