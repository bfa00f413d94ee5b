//! How each record changes a session's state. Live commits and replay both use [`apply`].

use std::sync::{Arc, LazyLock};

use onbook_protocol::{
    AgentId, Answer, ApprovedPlan, Body, Encoded, Entry, Message, MessageId, Placement, Prune,
    Purpose, Record, Reminder, ReminderReason, RemovedReminder, Seq, StepState, Text, TextSource, TokenCount,
    ToolSet, Topic, Usage,
};

use super::{agent::AgentState, session::SessionState};

/// How many idempotency keys a session remembers.
const MAX_KEYS: usize = 1024;
const MAX_PLANS: usize = 16;

static NO_TOOLS: LazyLock<Encoded<ToolSet>> = LazyLock::new(|| Encoded::new(ToolSet::default()));

/// A record that cannot follow those before it.
#[derive(Debug, thiserror::Error)]
#[error("record {seq} {problem}")]
pub struct ReplayError {
    pub(super) seq: Seq,
    pub(super) problem: &'static str,
}

/// The error completes a sentence that starts with "record N".
type Applied<T = ()> = Result<T, &'static str>;

/// Applies the next record of the log.
pub fn apply(state: &mut SessionState, entry: Entry) -> Result<(), ReplayError> {
    let seq = state.last_seq + 1;
    state.info.apply(&entry);
    apply_record(state, seq, entry.data).map_err(|problem| ReplayError { seq, problem })?;
    state.last_seq = seq;
    Ok(())
}

/// The last record that a revert to `at` leaves in force. A message that arrived during a step has
/// a lower id than the step before it, so the boundary may be one of the `kept` messages.
pub fn revert_boundary(kept: &[Message], at: MessageId) -> MessageId {
    let kept = kept.iter().filter(|message| !matches!(message.body, Body::Checkpoint(_)));
    kept.map(|message| message.id).fold(at, MessageId::max)
}

fn apply_record(state: &mut SessionState, seq: Seq, record: Record) -> Applied {
    let id = MessageId::at(seq);
    match record {
        Record::Snapshot(snapshot) => *state = SessionState::from_snapshot(*snapshot, seq),
        Record::Configured(_) => {}
        Record::AgentStarted { binding, parent } => {
            state.others.push(AgentState::new(AgentId::at(seq), parent, binding));
        }
        Record::AgentForked { source } => {
            let fork = AgentState { id: AgentId::at(seq), ..find(state, source)?.clone() };
            state.others.push(fork);
        }
        Record::AgentEnded { agent } => state.others.retain(|other| other.id != agent),
        Record::BindingUpdated { agent, binding } => {
            binding.apply(&mut find(state, agent)?.binding).ok_or("amends another binding")?;
        }
        Record::McpToolsChanged { agent, tools } => find(state, agent)?.mcp_tools = tools,
        Record::SessionStartRan(output) => {
            state.session_start_outputs.retain(|known| known.plugin != output.plugin);
            state.session_start_outputs.push(output);
        }
        Record::MessageAppended { agent, body, placement, wakes, key } => {
            state.message_keys.extend(key.map(|key| (key, id)));
            state.message_keys.drain(..state.message_keys.len().saturating_sub(MAX_KEYS));
            let agent = find(state, agent)?;
            agent.owes_answer |= wakes;
            append_message(agent, Message { id, body }, placement)?;
        }
        Record::RequestStarted { agent, purpose, catalog, .. } => {
            let agent = find(state, agent)?;
            if agent.binding.catalog != catalog {
                Arc::make_mut(&mut agent.binding).catalog = catalog;
            }
            if purpose == Purpose::Step {
                open_step(agent);
            }
        }
        Record::TextLoaded { agent, text } => {
            let loaded = &mut find(state, agent)?.loaded_texts;
            *loaded = loaded.iter().cloned().chain([(id, text)]).collect();
        }
        Record::RequestFinished { agent, answer, usage } => {
            state.usage += usage.unwrap_or_default();
            finish_request(find(state, agent)?, id, answer, usage);
        }
        Record::Compacted { agent, summary, through } => {
            compact(find(state, agent)?, id, summary, through)?;
            update_plan_visibility(state);
        }
        Record::Pruned { agent, what } => prune(find(state, agent)?, what),
        Record::ToolAllowed { grant } => state.grants.push(grant),
        Record::PlanApproved { plan } => {
            let is_answer = |message: &&Message| matches!(message.body, Body::Model(_));
            let answer =
                state.main.transcript.iter().rfind(is_answer).ok_or("follows no answer")?;
            state.plans.push(ApprovedPlan { text: plan, at: answer.id, hidden: false });
            state.plans.drain(..state.plans.len().saturating_sub(MAX_PLANS));
        }
        Record::FileChanged(_) => state.last_file_change = seq,
        Record::RevertStaged(staged) => state.staged_revert = Some(staged),
        Record::RevertCleared => state.staged_revert = None,
        Record::RevertCommitted => commit_revert(state)?,
    }
    Ok(())
}

fn find(state: &mut SessionState, id: AgentId) -> Applied<&mut AgentState> {
    state.agents_mut().find(|agent| agent.id == id).ok_or("names an unknown agent")
}

fn append_message(agent: &mut AgentState, message: Message, placement: Placement) -> Applied {
    match (&message.body, &mut agent.step) {
        (Body::Tool(result), StepState::Calling(open)) if open.contains(&result.call) => {
            open.retain(|call| *call != result.call);
            agent.transcript.push(message);
            if open.is_empty() {
                agent.transcript.order_results();
                close_step(agent);
            }
        }
        (Body::Tool(_), _) => return Err("answers no open tool call"),
        (Body::Model(_) | Body::Checkpoint(_), _) => return Err("has the wrong kind of message"),
        (_, StepState::Closed) if placement == Placement::End => agent.transcript.push(message),
        (_, StepState::Closed) => agent.transcript.push_before_last(message),
        (_, StepState::Asking | StepState::Calling(_)) => agent.held.push(message),
    }
    Ok(())
}

fn open_step(agent: &mut AgentState) {
    agent.step = StepState::Asking;
    agent.mcp_tools.get_or_insert_with(|| NO_TOOLS.clone());
    agent.sent = agent.transcript.len();
    agent.owes_answer = false;
    agent.just_compacted = false;
    // This request has replaced every removed reminder, unless a context hook was skipped.
    let is_missing = |removed: &&RemovedReminder| {
        matches!(removed.topic, Topic::Host(_))
            && agent.transcript.reminders().state(&removed.topic).is_none()
    };
    if !agent.removed_reminders.is_empty() {
        agent.removed_reminders =
            agent.removed_reminders.iter().filter(is_missing).cloned().collect();
    }
}

fn finish_request(
    agent: &mut AgentState,
    id: MessageId,
    answer: Option<Answer>,
    usage: Option<Usage>,
) {
    // A summary request opens no step, and its usage says nothing about the size of the context.
    if agent.step != StepState::Asking {
        return;
    }
    let calls: Vec<_> = answer.iter().flat_map(Answer::calls).map(|call| call.id.clone()).collect();
    if let Some(answer) = answer {
        agent.transcript.push(Message { id, body: Body::Model(answer) });
    }
    if let Some(usage) = usage.filter(|usage| usage.input > 0) {
        let tokens = usage.input.saturating_add(usage.output);
        agent.token_count = Some(TokenCount { tokens, weight: agent.size().weight() });
    }
    if calls.is_empty() { close_step(agent) } else { agent.step = StepState::Calling(calls) }
}

fn close_step(agent: &mut AgentState) {
    agent.step = StepState::Closed;
    for message in std::mem::take(&mut agent.held) {
        agent.transcript.push(message);
    }
}

fn compact(agent: &mut AgentState, id: MessageId, summary: Text, through: MessageId) -> Applied {
    let last = agent.transcript.position(through).ok_or("summarises no visible message")?;
    rewrite_history(agent, ReminderReason::Compaction, |messages| {
        messages.splice(..=last, [Message { id, body: Body::Checkpoint(summary) }]);
        // Each plugin reminder describes a difference from the one before, so none can stay.
        messages.retain(|message| {
            !matches!(message.body, Body::Reminder(Reminder { topic: Topic::Plugins, .. }))
        });
    });
    agent.just_compacted = true;
    Ok(())
}

fn commit_revert(state: &mut SessionState) -> Applied {
    let staged = state.staged_revert.take().ok_or("commits no staged revert")?;
    let agent = &mut state.main;
    let kept = match (staged.earlier, agent.transcript.position(staged.at)) {
        (Some(earlier), _) => earlier,
        (None, Some(index)) => agent.transcript[..index].to_vec(),
        (None, None) => return Err("reverts to no visible message"),
    };
    let boundary = revert_boundary(&kept, staged.at);
    rewrite_history(agent, ReminderReason::Revert, |messages| *messages = kept);
    agent.owes_answer = false;
    agent.step = StepState::Closed;
    agent.held = Vec::new();
    // A hook is noted ahead of the prompt that commits the revert, so its note must stay.
    let loaded = agent.loaded_texts.iter();
    let loaded = loaded.filter(|(at, it)| *at <= boundary || matches!(it.source, TextSource::Hooks(_)));
    agent.loaded_texts = loaded.cloned().collect();
    state.plans.retain(|plan| plan.at <= boundary);
    update_plan_visibility(state);
    Ok(())
}

/// Rewrites the visible history, and notes which reminders that removes.
fn rewrite_history(
    agent: &mut AgentState,
    cause: ReminderReason,
    change: impl FnOnce(&mut Vec<Message>),
) {
    let before = agent.transcript.reminders().clone();
    agent.transcript.rewrite(change);
    let mut removed = agent.removed_reminders.to_vec();
    for Reminder { topic, state, .. } in before.all.iter().cloned() {
        if agent.transcript.reminders().state(&topic) != Some(&state) {
            removed.retain(|earlier| earlier.topic != topic || earlier.state != state);
            removed.push(RemovedReminder { topic, state, cause });
        }
    }
    agent.removed_reminders = removed.into();
    agent.sent = 0;
    agent.token_count = None;
}

fn prune(agent: &mut AgentState, what: Prune) {
    let keep = if let Prune::Media { keep } = what { keep } else { usize::MAX };
    let mut excess = agent.transcript.media_bytes().saturating_sub(keep);
    agent.transcript.rewrite(|messages| {
        for Message { body, .. } in messages {
            match what {
                Prune::Media { .. } => body.drop_media(&mut excess),
                Prune::Files => body.drop_files(),
                Prune::Seals => body.drop_sealed_reasoning(),
            }
        }
    });
}

fn update_plan_visibility(state: &mut SessionState) {
    if let Some(plan) = state.plans.last_mut() {
        plan.hidden = state.main.transcript.position(plan.at).is_none();
    }
}
