//! The part of `decide` that starts and finishes a model request. Every request passes through
//! [`start_request`], which is where the promise is kept.

use std::{collections::BTreeSet, sync::Arc};

use onbook_protocol::{
    AgentId, Answer, Block, Body, CallId, Encoded, Error, Placement, PluginUpdates, Purpose,
    Record, Result, ToolSet, Usage,
};

use super::decision::{Decision, RequestToSend, WriteEffect};
use crate::{
    commands::{NewRequest, NewStep, Rejection, RequestContent, SessionView, WriteResult},
    context::{ReminderFacts, placement},
    plugins::mcp::StepTools,
    ports::{Model, UsageCharge},
    prompt::{RefreshKind, update_policy},
    state::AgentState,
};

pub fn start_request(view: &SessionView<'_>, request: NewRequest) -> Result<Decision> {
    let SessionView { state, snapshot, .. } = view;
    let agent = state.agent(request.agent)?;
    let cache = view.cache.binding(agent.id);
    let policy =
        update_policy(snapshot.plugin_updates(state), agent.just_compacted, RefreshKind::Follow);
    if request.cancel.is_cancelled() {
        return Ok(Decision::reject(Rejection::Cancelled));
    }
    if !request.allow_stale && cache.is_behind(&agent.binding, policy, &snapshot.catalog) {
        return Ok(Decision::reject(Rejection::Behind(snapshot.generation())));
    }
    let (mut records, summary) = match request.content {
        RequestContent::Summary(summary) => (Vec::new(), Some(summary)),
        RequestContent::Step(step) => match check_step(view, agent, &step)? {
            Some(why) => return Ok(Decision::reject(why)),
            None => (step_preamble(view, agent, step), None),
        },
    };
    let (model, model_error) = choose_model(view, agent);
    records.push(Record::RequestStarted {
        agent: agent.id,
        purpose: if summary.is_some() { Purpose::Summary } else { Purpose::Step },
        model: model.name().into(),
        catalog: cache.binding_version(&agent.binding, &snapshot.catalog),
        recipe: model.recipe(),
        summary: summary.clone().map(Box::new),
    });
    let send =
        RequestToSend { agent: agent.id, model, model_error, summary, snapshot: snapshot.clone() };
    Ok(Decision {
        generation_check: (!request.allow_stale).then(|| snapshot.generation()),
        author: view.turn_author.clone(),
        ..Decision::store(records).then(WriteEffect::SendRequest(send.into()))
    })
}

/// Stores the end of a request, and adds its usage to the tenant's totals in the same commit.
pub fn finish_request(
    view: &SessionView<'_>,
    agent: AgentId,
    model: &str,
    mut answer: Option<Answer>,
    usage: Option<Usage>,
) -> Result<Decision> {
    let mut calls = Vec::new();
    for block in answer.iter_mut().flat_map(|answer| &mut answer.blocks) {
        if let Block::Call(call) = block {
            call.id = CallId::at(view.state.last_seq + 1, calls.len());
            calls.push(call.clone());
        }
    }
    // No true count comes near this cap, and a false one must not overflow the store's sums.
    let cap = |count: u64| count.min(u32::MAX.into());
    let Usage { input, cached, output, .. } = usage.unwrap_or_default();
    let charge = UsageCharge {
        day: view.now.into(),
        user: view.state.info.header.user.clone(),
        model: model.to_owned(),
        usage: Usage::new(cap(input), cap(cached), cap(output)),
    };
    let result = WriteResult::Answer { calls, owes_answer: view.state.agent(agent)?.owes_answer };
    let decision = Decision::store([Record::RequestFinished { agent, answer, usage }]);
    Ok(Decision {
        charge: Some(charge),
        ..decision.then(WriteEffect::ReportUsage(agent, usage, result))
    })
}

/// Why a step cannot be sent yet, if that is so.
fn check_step(
    view: &SessionView<'_>,
    agent: &AgentState,
    step: &NewStep,
) -> Result<Option<Rejection>> {
    let prepared = &step.tools.snapshot.catalog;
    let newest = &view.snapshot.catalog;
    if step.may_update_tools
        && !Arc::ptr_eq(prepared, newest)
        && (prepared.runs_code() || newest.runs_code())
    {
        return Ok(Some(Rejection::ToolsOutdated));
    }
    let window = view.snapshot.settings().context_window;
    let prompt = step.prompt.first().map_or(0, Body::weight);
    if step.may_compact && agent.size().needs_compaction(prompt, window) {
        return Ok(Some(Rejection::NearWindow));
    }
    agent.size().check_fits(prompt, window).map(|()| None)
}

/// The records that go ahead of a step's request: reminders, the prompt, and new MCP tools.
fn step_preamble(view: &SessionView<'_>, agent: &AgentState, step: NewStep) -> Vec<Record> {
    let facts = ReminderFacts::new(
        view.state,
        agent,
        view.cache.binding(agent.id),
        &view.snapshot,
        view.now,
    );
    let placement = if step.prompt.is_empty() { placement(agent) } else { Placement::End };
    let reminders = step.reminders.reminders_for(&facts, &view.snapshot.runtime().modes);
    let reminders = reminders.into_iter().map(|reminder| {
        let body = Body::Reminder(reminder);
        Record::MessageAppended { agent: agent.id, body, placement, wakes: false, key: None }
    });
    let prompt = step.prompt.into_iter().map(|body| Record::message(agent.id, body));
    reminders.chain(prompt).chain(new_mcp_tools(view, agent, &step.tools)).collect()
}

fn new_mcp_tools(view: &SessionView<'_>, agent: &AgentState, step: &StepTools) -> Option<Record> {
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    if is_frozen && agent.mcp_tools.is_some() {
        return None;
    }
    let catalog = &view.snapshot.catalog;
    let mut names = BTreeSet::new();
    let definitions = step.mcp_tools().map(|tool| &tool.info().definition).filter(|tool| {
        catalog.toolbox.get(&tool.name).is_none()
            && view.state.lineage(agent.id).all(|one| one.binding.filter.allows(&tool.name))
            && names.insert(&tool.name)
    });
    let tools: Vec<_> = definitions.cloned().collect();
    // A frozen agent stores even an empty list, or else it would take the first tools that came.
    (is_frozen || tools != agent.tools().mcp).then(|| Record::McpToolsChanged {
        agent: agent.id,
        tools: Some(catalog.interner.tools(Encoded::new(ToolSet(tools)))),
    })
}

/// The session's choice, else the profile's, else the tenant's. For a subagent, its profile comes
/// first. The error says why the first choice is not the one that answers.
fn choose_model(view: &SessionView<'_>, agent: &AgentState) -> (Arc<dyn Model>, Option<Error>) {
    let config = &view.snapshot.config;
    let mut choices = [&view.state.info.model, &agent.binding.model];
    if agent.parent.is_some() {
        choices.reverse();
    }
    let mut found = choices.into_iter().flatten().map(|name| config.model_named(name)).peekable();
    let error = found.peek().and_then(|first| first.as_ref().err()).cloned();
    (found.find_map(Result::ok).unwrap_or(&config.model).clone(), error)
}
