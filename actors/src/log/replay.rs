//! What records mean. Live sessions and restored ones go through the same [`apply`].

use std::collections::BTreeMap;

use onbook_protocol::{
    AgentId, AgentState, Answer, ApprovedPlan, Body, Entry, Error, Message, MessageId, Moment,
    Part, Placement, Prune, Purpose, Record, ReminderReason, Seq, SessionId, SessionState, Setting,
    StepState, Text, TokenCount, Topic, Usage,
};

use super::{codec::damaged, losses};

/// How many idempotency keys a session remembers.
const MAX_KEYS: usize = 1024;
const MAX_PLANS: usize = 16;
const TITLE_CHARS: usize = 80;

/// A record that cannot follow those before it.
#[derive(Debug, thiserror::Error)]
#[error("record {seq} {problem}")]
pub struct Misfit {
    seq: Seq,
    problem: &'static str,
}

impl Misfit {
    pub fn in_session(&self, id: &SessionId) -> Error {
        damaged(format!("in session {id}, {self}"))
    }
}

/// A session's state after `last` records.
#[derive(Clone)]
pub struct Replayed {
    pub state: SessionState,
    pub last: Seq,
    /// The last snapshot record.
    pub snapshot: Seq,
}

/// Replays consecutive records. The one at `first` must be a snapshot.
pub fn replay(first: Seq, entries: Vec<Entry>) -> Result<Replayed, Misfit> {
    replay_with(first, entries, |_, _, _| {})
}

/// The same, showing `before` each later record with the state that it meets.
pub fn replay_with(
    first: Seq,
    entries: Vec<Entry>,
    mut before: impl FnMut(&SessionState, Seq, &Record),
) -> Result<Replayed, Misfit> {
    let mut entries = entries.into_iter();
    let Some(Record::Snapshot(state)) = entries.next().map(|entry| entry.data) else {
        return Err(Misfit { seq: first, problem: "should be a snapshot" });
    };
    let mut replayed = Replayed { state: *state, last: first, snapshot: first };
    for entry in entries {
        before(&replayed.state, replayed.last + 1, &entry.data);
        replayed.push(entry)?;
    }
    Ok(replayed)
}

/// The history before the user message `target`, if a checkpoint has taken its place.
pub fn hidden_history(log: Vec<Entry>, target: MessageId) -> Result<Option<Vec<Message>>, Error> {
    let mut summarised = BTreeMap::new();
    let replayed = replay_with(1, log, |state, seq, record| {
        if let Record::Compacted { agent: AgentId::MAIN, through, .. } = record
            && let Some(last) = state.main.transcript.position(*through)
        {
            summarised.insert(MessageId::at(seq), state.main.transcript[..=last].to_vec());
        }
    });
    let replayed = replayed.map_err(|misfit| damaged(misfit.to_string()))?;
    // Follow the chain of checkpoints, so that branches which were reverted stay gone.
    let mut first = replayed.state.main.transcript.first().map(|message| message.id);
    while let Some(mut messages) = first.and_then(|checkpoint| summarised.remove(&checkpoint)) {
        if let Some(index) = messages.iter().position(|message| message.id == target) {
            let is_prompt = matches!(messages[index].body, Body::User(_));
            messages.truncate(index);
            return Ok(is_prompt.then_some(messages));
        }
        first = messages.first().map(|message| message.id);
    }
    Ok(None)
}

/// The last record that a revert to `at` leaves standing. A message that arrived during a step is
/// older than the step that it follows, so that may be one of the messages that are `kept`.
pub fn boundary(kept: &[Message], at: MessageId) -> MessageId {
    let said = kept.iter().filter(|message| !matches!(message.body, Body::Checkpoint(_)));
    said.map(|message| message.id).fold(at, MessageId::max)
}

impl Replayed {
    pub fn push(&mut self, entry: Entry) -> Result<(), Misfit> {
        let seq = self.last + 1;
        if matches!(entry.data, Record::Snapshot(_)) {
            self.snapshot = seq;
        }
        apply(&mut self.state, seq, entry).map_err(|problem| Misfit { seq, problem })?;
        self.last = seq;
        Ok(())
    }
}

/// Whether a record changes what a listing shows of the session.
pub fn is_listed(record: &Record) -> bool {
    matches!(
        record,
        Record::Configured(_)
            | Record::MessageAppended { body: Body::User(_), .. }
            | Record::MessageAppended { body: Body::Synthetic(_), wakes: true, .. }
    )
}

fn apply(state: &mut SessionState, seq: Seq, entry: Entry) -> Result<(), &'static str> {
    let id = MessageId::at(seq);
    if is_listed(&entry.data) {
        state.updated = Moment::new(entry.at, 0);
    }
    match entry.data {
        Record::Snapshot(snapshot) => *state = *snapshot,
        Record::Configured(Setting::Mode(mode)) => state.mode = mode,
        Record::Configured(Setting::PluginUpdates(choice)) => state.plugin_updates = choice,
        Record::Configured(Setting::Model(name)) => state.model = Some(name),
        Record::Configured(Setting::Folders(folders)) => state.folders = folders,
        Record::AgentStarted { binding, parent } => {
            state.others.push(AgentState { parent, ..AgentState::new(AgentId::at(seq), *binding) });
        }
        Record::AgentForked { source } => {
            let fork = AgentState { id: AgentId::at(seq), ..find(state, source)?.clone() };
            state.others.push(fork);
        }
        Record::AgentEnded { agent } => state.others.retain(|other| other.id != agent),
        Record::BindingUpdated { agent, binding } => {
            binding.apply(&mut find(state, agent)?.binding).ok_or("amends another binding")?;
        }
        Record::McpToolsChanged { agent, tools } => find(state, agent)?.served = tools,
        Record::SessionStartRan(greeting) => {
            state.greetings.retain(|known| known.plugin != greeting.plugin);
            state.greetings.push(greeting);
        }
        Record::MessageAppended { agent, body, placement, wakes, key } => {
            if let (None, Body::User(parts)) = (&state.title, &body) {
                state.title = title(parts);
            }
            state.keys.extend(key.map(|key| (key, id)));
            state.keys.drain(..state.keys.len().saturating_sub(MAX_KEYS));
            let agent = find(state, agent)?;
            agent.awaited |= wakes;
            say(agent, Message { id, body }, placement)?;
        }
        Record::RequestStarted { agent, purpose, catalog, .. } => {
            let agent = find(state, agent)?;
            agent.binding.catalog = catalog;
            if purpose == Purpose::Step {
                agent.step = StepState::Asking;
                agent.served.get_or_insert_default();
                agent.sent = agent.transcript.len();
                agent.awaited = false;
                agent.compacted = false;
                losses::settle(agent);
            }
        }
        Record::RequestFinished { agent, answer, usage } => {
            state.usage += usage.unwrap_or_default();
            answered(find(state, agent)?, id, answer, usage);
        }
        Record::Compacted { agent, summary, through } => {
            let agent = find(state, agent)?;
            let last = agent.transcript.position(through).ok_or("summarises no visible message")?;
            let summarise = |messages: &mut Vec<Message>| {
                messages.splice(..=last, [Message { id, body: Body::Checkpoint(summary) }]);
                // These tell differences from one another, so they go together or not at all.
                messages.retain(|message| !is_plugin_reminder(message));
            };
            losses::rewrite(agent, ReminderReason::Compaction, |all| all.rewrite(summarise));
            (agent.sent, agent.measured, agent.compacted) = (0, None, true);
            look_for_plan(state);
        }
        Record::Pruned { agent, what } => prune(find(state, agent)?, what),
        Record::ToolAllowed { tool } => state.allowed.push(tool),
        Record::PlanApproved { plan } => {
            let is_answer = |message: &&Message| matches!(message.body, Body::Model(_));
            let answer =
                state.main.transcript.iter().rfind(is_answer).ok_or("follows no answer")?;
            state.plans.push(ApprovedPlan { text: plan, at: answer.id, hidden: false });
            state.plans.drain(..state.plans.len().saturating_sub(MAX_PLANS));
        }
        Record::FileChanged(_) => state.last_change = seq,
        Record::RevertStaged(staged) => state.staged = Some(staged),
        Record::RevertCleared => state.staged = None,
        Record::RevertCommitted => {
            let staged = state.staged.take().ok_or("commits no staged revert")?;
            let agent = &mut state.main;
            let kept = match (staged.earlier, agent.transcript.position(staged.at)) {
                (Some(earlier), _) => earlier,
                (None, Some(at)) => agent.transcript[..at].to_vec(),
                (None, None) => return Err("reverts to no visible message"),
            };
            losses::rewrite(agent, ReminderReason::Revert, |all| *all = kept.into());
            (agent.sent, agent.measured, agent.awaited) = (0, None, false);
            (agent.step, agent.held) = (StepState::Closed, Vec::new());
            let boundary = boundary(&state.main.transcript, staged.at);
            state.plans.retain(|plan| plan.at <= boundary);
            look_for_plan(state);
        }
    }
    Ok(())
}

fn find(state: &mut SessionState, id: AgentId) -> Result<&mut AgentState, &'static str> {
    state.agents_mut().find(|agent| agent.id == id).ok_or("names an unknown agent")
}

fn say(agent: &mut AgentState, message: Message, placement: Placement) -> Result<(), &'static str> {
    match (&message.body, &mut agent.step) {
        (Body::Tool(result), StepState::Calling(open)) if open.contains(&result.call) => {
            open.retain(|call| *call != result.call);
            let done = open.is_empty();
            agent.transcript.push(message);
            if done {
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

fn answered(agent: &mut AgentState, id: MessageId, answer: Option<Answer>, usage: Option<Usage>) {
    // A summary request opens no step, and says nothing about the size of the context.
    if agent.step != StepState::Asking {
        return;
    }
    let calls: Vec<_> = answer.iter().flat_map(Answer::calls).map(|call| call.id.clone()).collect();
    if let Some(answer) = answer {
        agent.transcript.push(Message { id, body: Body::Model(answer) });
    }
    if let Some(usage) = usage.filter(|usage| usage.input > 0) {
        let tokens = usage.input.saturating_add(usage.output);
        agent.measured = Some(TokenCount { tokens, weight: agent.weight() });
    }
    if calls.is_empty() { close_step(agent) } else { agent.step = StepState::Calling(calls) }
}

fn close_step(agent: &mut AgentState) {
    agent.step = StepState::Closed;
    for message in std::mem::take(&mut agent.held) {
        agent.transcript.push(message);
    }
}

fn prune(agent: &mut AgentState, what: Prune) {
    let media = agent.transcript.media();
    agent.transcript.rewrite(|messages| match what {
        Prune::Media { keep } => {
            let mut excess = media.saturating_sub(keep);
            messages.iter_mut().for_each(|message| message.body.drop_media(&mut excess));
        }
        Prune::Files => messages.iter_mut().for_each(|message| message.body.drop_files()),
        Prune::Seals => messages.iter_mut().for_each(|message| message.body.unseal()),
    });
}

fn look_for_plan(state: &mut SessionState) {
    if let Some(plan) = state.plans.last_mut() {
        plan.hidden = state.main.transcript.position(plan.at).is_none();
    }
}

fn is_plugin_reminder(message: &Message) -> bool {
    matches!(&message.body, Body::Reminder(reminder) if reminder.topic == Topic::Plugins)
}

/// The start of a prompt, on one line.
fn title(parts: &[Part]) -> Option<Text> {
    let words = parts.iter().flat_map(|part| part.as_str().split_whitespace());
    let spaced = words.flat_map(|word| word.chars().chain([' ']));
    let title: String = spaced.filter(|c| !c.is_control()).take(TITLE_CHARS).collect();
    Some(title.trim()).filter(|title| !title.is_empty()).map(Text::from)
}
