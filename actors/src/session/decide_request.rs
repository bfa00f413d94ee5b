//! The part of `decide` that starts and finishes a model request. Every request passes through
//! [`start_request`], which is where the promise is kept.

use std::{collections::BTreeSet, sync::Arc};

use onbook_protocol::{
    AgentId, Answer, Block, Body, CallId, Encoded, Error, LoadedText, Placement, PluginUpdates, Purpose,
    Record, Reminder, Result, SummaryRequest, ToolSet, Topic, Usage,
};

use super::decision::{Decision, RequestToSend, WriteEffect};
use crate::{
    commands::{NewRequest, NewStep, Rejection, RequestContent, SessionView, WriteResult},
    context::{Reconciliation, ReminderFacts, placement},
    plugins::mcp::StepTools,
    ports::{Model, UsageCharge},
    state::{AgentState, LatestReminders, escaped},
};

pub fn start_request(view: &SessionView<'_>, request: NewRequest) -> Result<Decision> {
    let SessionView { state, snapshot, .. } = view;
    let agent = state.agent(request.agent)?;
    let cache = view.cache.binding(agent.id);
    let catalog = &snapshot.catalog;
    if request.cancel.is_cancelled() {
        return Ok(Decision::reject(Rejection::Cancelled));
    }
    if !request.allow_stale && !catalog.is_loaded {
        return Ok(Decision::reject(Rejection::CatalogMoved(catalog.id)));
    }
    if !request.allow_stale && view.is_behind(agent) {
        return Ok(Decision::reject(Rejection::Behind(catalog.id)));
    }
    let (mut records, summary, is_escaped) = match request.content {
        RequestContent::Summary(summary) => {
            (Vec::new(), Some(with_corrections(view, agent, summary, &request.reminders)), true)
        }
        RequestContent::Step(step) => {
            if let Some(why) = check_step(view, agent, &step)? {
                return Ok(Decision::reject(why));
            }
            let has_tags = agent.transcript.has_reminder_tags() || step.prompt.iter().any(|body| escaped(body).is_some());
            (step_preamble(view, agent, step, &request.reminders), None, has_tags)
        }
    };
    let (model, model_error) = choose_model(view, agent);
    records.push(Record::RequestStarted {
        agent: agent.id,
        purpose: if summary.is_some() { Purpose::Summary } else { Purpose::Step },
        model: model.name().into(),
        catalog: cache.binding_version(&agent.binding, catalog),
        recipe: model.recipe(),
        summary: summary.clone().map(Box::new),
        escaped: is_escaped,
    });
    let send =
        RequestToSend { agent: agent.id, model, model_error, summary, is_escaped, snapshot: snapshot.clone() };
    Ok(Decision {
        catalog_check: (!request.allow_stale).then_some(catalog.id),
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
fn step_preamble(view: &SessionView<'_>, agent: &AgentState, step: NewStep, reconciled: &Reconciliation) -> Vec<Record> {
    let placement = if step.prompt.is_empty() { placement(agent) } else { Placement::End };
    let reminders = reconciled.reminders_for(&view.reminder_facts(agent), &view.snapshot.runtime().modes);
    let reminders = reminders.into_iter().map(|reminder| {
        let body = Body::Reminder(reminder);
        Record::MessageAppended { agent: agent.id, body, placement, wakes: false, key: None }
    });
    let prompt = step.prompt.into_iter().map(|body| Record::message(agent.id, body));
    let loaded = note_loaded(agent, step.loaded);
    reminders.chain(prompt).chain(loaded).chain(new_mcp_tools(view, agent, &step.tools)).collect()
}

/// Adds reminders for whatever is out of date in the system prompt, or in the history that a
/// summary covers. Without them, text that has been withdrawn would live on in the summary.
fn with_corrections(
    view: &SessionView<'_>,
    agent: &AgentState,
    mut summary: SummaryRequest,
    reconciled: &Reconciliation,
) -> SummaryRequest {
    let mut told = LatestReminders::default();
    for message in agent.transcript.get(summary.covers.clone()).unwrap_or_default() {
        if let Body::Reminder(reminder) = &message.body {
            told.add(reminder);
        }
    }
    let facts = ReminderFacts { told, ..view.reminder_facts(agent) };
    let mut reminders = reconciled.reminders_for(&facts, &view.snapshot.runtime().modes);
    reminders.retain(|Reminder { topic, .. }| {
        matches!(topic, Topic::Plugins | Topic::Loaded(_)) || facts.told.get(topic).is_some()
    });
    summary.closing.splice(..0, reminders.into_iter().map(Body::Reminder));
    summary
}

/// The record for a text that the agent is being given, unless it already has that version.
pub fn note_loaded(agent: &AgentState, text: Option<LoadedText>) -> Option<Record> {
    let text = text?;
    let latest = agent.loaded_texts.iter().rfind(|(_, known)| known.source == text.source);
    let is_new = latest.is_none_or(|(_, known)| *known != text);
    is_new.then_some(Record::TextLoaded { agent: agent.id, text })
}

fn new_mcp_tools(view: &SessionView<'_>, agent: &AgentState, step: &StepTools) -> Option<Record> {
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    let keeps_list = is_frozen && agent.mcp_tools.is_some();
    let mut tools: Vec<_> = match keeps_list {
        true => agent.tools().mcp.to_vec(),
        false => step.mcp_tools().map(|tool| tool.info().definition.clone()).collect(),
    };
    let catalog = &view.snapshot.catalog;
    if !tools.is_empty() {
        let limit = view.tool_limit(agent.id);
        let mut names = BTreeSet::new();
        tools.retain(|tool| {
            catalog.toolbox.get(&tool.name).is_none() && limit.allows(&tool.name) && names.insert(tool.name.clone())
        });
    }
    // A frozen agent stores even an empty list, or else it would take the first tools that came.
    let is_new = tools != agent.tools().mcp || (is_frozen && !keeps_list);
    is_new.then(|| Record::McpToolsChanged {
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
