//! Turns each write into records. This is a pure function, and the only source of a session's
//! records after its creation.

use std::sync::Arc;

use onbook_protocol::{
    AgentId, Body, Effect, Error, ErrorCode, Message, MessageId, ModeId, Placement, PluginUpdates,
    Rebinding, Record, Result, Seq, Setting, StagedRevert, StepState, Usage,
};

use super::{
    decide_request::{finish_request, note_loaded, start_request},
    decision::{Decision, WriteEffect},
};
use crate::{
    commands::{BindingUpdate, NewMessage, Rejection, SessionView, Write, WriteResult},
    context::mode_switch,
    ports::ToolOutput,
    prompt::{BindingCache, Project, RenderInputs, render},
    state::{AgentState, SessionState},
    tools::{INTERRUPTED, NOT_RUN, gate, to_result},
};

pub fn decide(view: &SessionView<'_>, write: Write) -> Result<Decision> {
    let state = view.state;
    let forbidden = |why: String| Error::new(ErrorCode::Forbidden, why);
    Ok(match write {
        Write::Configure(Setting::PluginUpdates(PluginUpdates::Frozen))
            if state.info.plugin_updates != PluginUpdates::Frozen =>
        {
            Decision::reject(Rejection::Behind(view.snapshot.catalog.id))
        }
        Write::Configure(setting) => Decision::store(configure(view, setting)),
        Write::Freeze => {
            Decision::store(configure(view, Setting::PluginUpdates(PluginUpdates::Frozen)))
        }
        Write::UnfreezeMcpTools { has_servers } => unfreeze_mcp_tools(view, has_servers),
        Write::AppendMessage(message, addition) => append_message(state, message, addition),

        Write::StartAgent { profile, parent, project } => {
            start_agent(view, &profile, parent, &project)?
        }
        Write::CopyAgent { parent } => {
            let binding = state.agent(parent)?.binding.clone();
            add_agent(view, Record::AgentStarted { binding, parent: Some(parent) })?
                .then(WriteEffect::StartCopyOf(parent))
        }
        Write::ForkAgent { source } if state.agent(source)?.parent.is_some() => {
            return Err(Error::invalid("a subagent ends with its task, so it cannot be forked"));
        }
        Write::ForkAgent { source } => {
            add_agent(view, Record::AgentForked { source })?.then(WriteEffect::StartCopyOf(source))
        }
        Write::EndAgent(AgentId::MAIN) => {
            return Err(Error::invalid("the main agent ends only with its session"));
        }
        Write::EndAgent(agent) => {
            Decision::store(end_agent(state.agent(agent)?)).then(WriteEffect::StopEndedAgents)
        }
        Write::UpdateBinding(update) => update_binding(view, *update)?,

        Write::StageRevert(staged) => {
            Decision::store(before_staging(state).chain([Record::RevertStaged(staged)]))
        }
        Write::ClearRevert => {
            Decision::store(state.staged_revert.as_ref().map(|_| Record::RevertCleared))
        }
        Write::CommitRevert => {
            Decision::store(state.staged_revert.as_ref().map(|_| Record::RevertCommitted))
        }

        Write::BeginTurn { agent, has_prompt } => {
            begin_turn(state, state.agent(agent)?, has_prompt)?
        }
        Write::RecordSessionStart(output) if state.session_start_outputs.contains(&output) => {
            Decision::default()
        }
        Write::RecordSessionStart(output) => Decision::store([Record::SessionStartRan(output)]),
        Write::RecordHookText { agent, text } => Decision::store(note_loaded(state.agent(agent)?, Some(text))),
        Write::StartRequest(request) => start_request(view, *request)?,
        Write::FinishRequest { agent, model, answer, usage } => {
            finish_request(view, agent, &model, answer, usage)?
        }
        Write::Compact { agent, summary, through } => {
            let result = WriteResult::Stored(state.last_seq + 1);
            Decision::store([Record::Compacted { agent, summary, through }])
                .then(WriteEffect::ReportUsage(agent, Some(Usage::default()), result))
        }
        Write::Prune { agent, what } => Decision::store([Record::Pruned { agent, what }]),
        Write::AppendHookMessage { agent, text } => {
            Decision::store([Record::message(agent, Body::Synthetic(text))])
        }
        Write::RetractTurn { agent, after } => {
            Decision::store(retract_turn(state.agent(agent)?, after))
        }

        Write::Grant(grant) if state.has_grant(&grant) => Decision::default(),
        Write::Grant(grant) => Decision::store([Record::ToolAllowed { grant }]),
        Write::StartCall { cancel, .. } | Write::ChangeFile { cancel, .. }
            if cancel.is_cancelled() =>
        {
            return Err(forbidden(NOT_RUN.to_owned()));
        }
        Write::StartCall { agent, name, tools, .. } => {
            let tool = gate::find(view, &tools, agent, &name).map_err(forbidden)?;
            Decision::reply(WriteResult::Call(
                gate::admit(view, agent, tool).map_err(forbidden)?.into(),
            ))
        }
        Write::ChangeFile { .. }
            if !gate::permits(&view.snapshot.runtime().modes, &state.info.mode, Effect::Write) =>
        {
            return Err(forbidden("the mode no longer allows changes".to_owned()));
        }
        Write::ChangeFile { change, .. } => Decision::store([Record::FileChanged(change)]),
        Write::FinishCall { agent, result, diff, loaded } => {
            let note = note_loaded(state.agent(agent)?, loaded);
            let records = note.into_iter().chain([Record::message(agent, Body::Tool(result))]);
            Decision { diff, ..Decision::store(records) }
        }
        Write::ApprovePlan { agent, plan, result } => {
            gate::may_leave_plan(state, agent).map_err(forbidden)?;
            let mut records = vec![Record::PlanApproved { plan }];
            records.extend(configure(view, Setting::Mode(ModeId::default())));
            records.push(Record::message(agent, Body::Tool(result)));
            Decision::store(records)
        }
    })
}

/// The records that go ahead of a staged revert. Messages that an open step holds must join the
/// history, or they could not be reverted.
pub fn before_staging(state: &SessionState) -> impl Iterator<Item = Record> + use<> {
    let clear = state.staged_revert.as_ref().map(|_| Record::RevertCleared);
    clear.into_iter().chain(close_step(&state.main))
}

/// Only the main agent is told of a switch of mode at once. The others are told when their next
/// request is reconciled.
fn configure(view: &SessionView<'_>, setting: Setting) -> Vec<Record> {
    let SessionState { info, main, .. } = view.state;
    match &setting {
        _ if info.has(&setting) => Vec::new(),
        Setting::Mode(mode) => {
            let reminder =
                mode_switch(&view.snapshot.runtime().modes, Some(main), &info.mode, mode);
            vec![Record::Configured(setting), Record::message(AgentId::MAIN, reminder)]
        }
        _ => vec![Record::Configured(setting)],
    }
}

fn unfreeze_mcp_tools(view: &SessionView<'_>, has_servers: bool) -> Decision {
    let is_frozen = view.snapshot.plugin_updates(view.state) == PluginUpdates::Frozen;
    let keeps_tools = |agent: &&AgentState| {
        is_frozen && agent.mcp_tools.is_some() && (has_servers || !agent.tools().mcp.is_empty())
    };
    let agents = view.state.agents().filter(keeps_tools);
    Decision::store(agents.map(|agent| Record::McpToolsChanged { agent: agent.id, tools: None }))
}

/// A user's message commits a staged revert. The host's is reverted with the rest, so it wakes
/// nothing.
fn append_message(state: &SessionState, message: NewMessage, addition: Option<Body>) -> Decision {
    let NewMessage { body, wakes, key, author } = message;
    if let Some((_, id)) = state.message_keys.iter().find(|(known, _)| Some(known) == key.as_ref())
    {
        return Decision::reply(WriteResult::Stored(id.seq()));
    }
    let commits_revert = state.staged_revert.is_some() && matches!(body, Body::User(_));
    let wakes = wakes && (state.staged_revert.is_none() || commits_revert);
    let mut records = Vec::from_iter(commits_revert.then_some(Record::RevertCommitted));
    records.push(Record::MessageAppended {
        agent: AgentId::MAIN,
        body,
        placement: Placement::End,
        wakes,
        key,
    });
    let result = WriteResult::Stored(state.last_seq + records.len() as Seq);
    records.extend(addition.map(|body| Record::message(AgentId::MAIN, body)));
    Decision { author, ..Decision::store(records).then(WriteEffect::Reply(result)) }
}

fn start_agent(
    view: &SessionView<'_>,
    name: &str,
    parent: Option<AgentId>,
    project: &Project,
) -> Result<Decision> {
    let catalog = &view.snapshot.catalog;
    let profile = catalog.profiles.find(name, project)?;
    let parent_tools =
        parent.map(|id| view.state.agent(id)).transpose()?.map(|it| &*it.binding.tools);
    let inputs = RenderInputs { catalog, project, anchor: view.now, parent_tools };
    let binding = render(&name.into(), &profile, &profile.filter, &inputs)?;
    let effect = WriteEffect::StartAgent(BindingCache::new(profile, catalog), catalog.oversized());
    Ok(add_agent(view, Record::AgentStarted { binding: Arc::new(binding), parent })?.then(effect))
}

fn add_agent(view: &SessionView<'_>, record: Record) -> Result<Decision> {
    let limit = view.snapshot.settings().limits.session_agents;
    if view.state.agents().count() >= limit {
        let message = format!("a session may have {limit} agents; end one first");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    Ok(Decision::store([record]))
}

fn end_agent(agent: &AgentState) -> impl Iterator<Item = Record> + use<> {
    close_step(agent).into_iter().chain([Record::AgentEnded { agent: agent.id }])
}

fn update_binding(view: &SessionView<'_>, update: BindingUpdate) -> Result<Decision> {
    let agent = view.state.agent(update.agent)?;
    if update.goal != view.snapshot.refresh_goal(view.state, agent, update.goal.kind) {
        return Ok(Decision::reject(Rejection::PolicyChanged));
    }
    let record = update.binding.map(|mut binding| {
        // A prompt that is kept is still that of the catalog which its last request named.
        if update.cache.keeps_prompt() {
            binding.catalog = agent.binding.catalog;
        }
        Record::BindingUpdated {
            agent: agent.id,
            binding: Rebinding::between(&agent.binding, binding),
        }
    });
    Ok(Decision::store(record).then(WriteEffect::UpdateCache(agent.id, update.cache)))
}

fn begin_turn(state: &SessionState, agent: &AgentState, has_prompt: bool) -> Result<Decision> {
    // No subagent outlives its turn, so any that exists when a new turn begins is left from a crash.
    let leftovers = state.agents().filter(|other| agent.parent.is_none() && other.parent.is_some());
    let mut records: Vec<_> = leftovers.flat_map(end_agent).collect();
    if agent.id != AgentId::MAIN || state.staged_revert.is_none() {
        records.extend(close_step(agent));
    } else if has_prompt {
        records.push(Record::RevertCommitted);
    } else {
        return Err(Error::new(ErrorCode::Busy, "a revert is staged; commit or clear it first"));
    }
    Ok(Decision::store(records).then(WriteEffect::StopEndedAgents))
}

/// Reverts to the first prompt of a refused turn, and leaves files as they are. Providers go on
/// refusing while the prompt is in the history, and ACP promises clients that it is gone. Messages
/// that came too late for the refused request have been acknowledged, so they are stored again.
fn retract_turn(agent: &AgentState, after: Seq) -> Vec<Record> {
    let (sent, unsent) = agent.transcript.split_at(agent.sent.min(agent.transcript.len()));
    let is_prompt =
        |it: &&Message| it.id > MessageId::at(after) && matches!(it.body, Body::User(_));
    let Some(prompt) = sent.iter().find(is_prompt).filter(|_| agent.id == AgentId::MAIN) else {
        return Vec::new();
    };
    let staged = StagedRevert { at: prompt.id, earlier: None, files: Vec::new() };
    let late = unsent.iter().filter(|it| matches!(it.body, Body::User(_) | Body::Synthetic(_)));
    let late = late.map(|message| Record::MessageAppended {
        agent: agent.id,
        body: message.body.clone(),
        placement: Placement::End,
        wakes: agent.owes_answer,
        key: None,
    });
    [Record::RevertStaged(staged), Record::RevertCommitted].into_iter().chain(late).collect()
}

/// The records that close a step which a crash or a failed commit left open.
fn close_step(agent: &AgentState) -> Vec<Record> {
    let interrupted = |call| {
        let result = to_result(call, &ToolOutput::error(INTERRUPTED), usize::MAX);
        Record::message(agent.id, Body::Tool(result))
    };
    match &agent.step {
        StepState::Closed => Vec::new(),
        StepState::Asking => {
            vec![Record::RequestFinished { agent: agent.id, answer: None, usage: None }]
        }
        StepState::Calling(open) => open.iter().map(interrupted).collect(),
    }
}
