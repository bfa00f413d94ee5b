//! How each record changes a session's state. Live commits and replay both use [`apply`].

use std::sync::{Arc, LazyLock};

use onbook_protocol::{
    AgentId, Answer, ApprovedPlan, Body, Encoded, Entry, Fingerprint, Generation, Message,
    MessageId, Part, Placement, Prune, Purpose, Record, Reminder, ReminderReason, RemovedReminder,
    Seq, StepState, Text, TextSource, TokenCount, ToolSet, Topic, TurnEnd, TurnKey, Usage,
};

use super::{agent::AgentState, session::SessionState};

/// How many idempotency keys a session remembers, of messages and of turns.
const MAX_KEYS: usize = 1024;
const MAX_TURN_KEYS: usize = 4096;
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
    note_turn(state, &entry.data);
    state.unfinished.apply(seq, &entry);
    apply_record(state, seq, entry.data).map_err(|problem| ReplayError { seq, problem })?;
    state.last_seq = seq;
    Ok(())
}

/// The last record that a revert to `at` leaves in force. A message that arrived during a step has
/// a lower id than the step before it, so the boundary may be one of the `kept` messages.
pub fn revert_boundary(kept: &[Message], at: MessageId) -> MessageId {
    let is_from_compaction =
        |it: &&Message| matches!(it.body, Body::Checkpoint(_)) || is_kept_skill(it);
    kept.iter().filter(|it| !is_from_compaction(it)).map(|it| it.id).fold(at, MessageId::max)
}

/// What stays of `history` when the message at `index` and all later ones are removed. The skills
/// that a compaction has kept stay too: they come late in the history, but were loaded before it.
pub fn history_before(history: &[Message], index: usize) -> Vec<Message> {
    let (before, after) = history.split_at(index);
    before.iter().chain(after.iter().filter(|it| is_kept_skill(it))).cloned().collect()
}

fn is_kept_skill(message: &Message) -> bool {
    matches!(message.body, Body::Reminder(Reminder { topic: Topic::Skill(_), .. }))
}

/// Notes what outlasts a turn: its key, and whether it failed.
fn note_turn(state: &mut SessionState, record: &Record) {
    match record {
        Record::TurnAccepted(turn) => {
            let key = turn.key.as_ref().zip(turn.prompt_hash);
            state
                .turn_keys
                .extend(key.map(|(key, prompt)| TurnKey(Fingerprint::of(key).0, prompt, turn.id)));
            state.turn_keys.drain(..state.turn_keys.len().saturating_sub(MAX_TURN_KEYS));
        }
        Record::TurnEnded { turn, end, .. } => {
            state.has_failures |= !matches!(end, TurnEnd::Stopped(_));
            // A turn that failed before it began has had no effect, so its prompt can be sent again.
            if matches!(end, TurnEnd::Failed(_))
                && state.unfinished.get(*turn).is_some_and(|it| it.start.is_none())
            {
                state.turn_keys.retain(|TurnKey(.., id)| id != turn);
            }
            if let Some(turn) = state.unfinished.get(*turn)
                && let Some(start) = turn.start
            {
                state.failed_turn =
                    (!matches!(end, TurnEnd::Stopped(_))).then_some((turn.agent, start));
            }
        }
        Record::RevertCommitted => state.failed_turn = None,
        _ => {}
    }
}

fn apply_record(state: &mut SessionState, seq: Seq, record: Record) -> Applied {
    let id = MessageId::at(seq);
    match record {
        Record::Snapshot(snapshot) => *state = SessionState::from_snapshot(*snapshot, seq),
        Record::Configured(_)
        | Record::TurnAccepted(_)
        | Record::TurnStarted { .. }
        | Record::TurnResumed { .. }
        | Record::TurnSuspended { .. }
        | Record::TurnEnded { .. }
        | Record::CallStarted(_)
        | Record::InputOpened(_)
        | Record::InputAnswered { .. } => {}
        Record::AgentStarted { binding, parent, .. } => {
            state.others.push(AgentState::new(AgentId::at(seq), parent, binding));
        }
        Record::AgentForked { source } => {
            let mut fork = AgentState { id: AgentId::at(seq), ..find(state, source)?.clone() };
            fork.disown_request();
            state.others.push(fork);
        }
        Record::AgentEnded { agent } => state.others.retain(|other| other.id != agent),
        Record::BindingUpdated { agent, binding } => {
            let agent = find(state, agent)?;
            let cached = (!agent.tool_history.is_empty()).then(|| agent.binding.prompt.clone());
            let followed = agent.binding.rollbacks;
            binding.apply(&mut agent.binding).ok_or("amends another binding")?;
            // The history must follow too. The generation may be a repeated one, and a frozen agent has kept
            // the reminder of its start skills until now.
            if agent.binding.rollbacks != followed {
                agent.last_rollback = 0;
            }
            if cached.is_some_and(|prompt| prompt != agent.binding.prompt) {
                agent.tool_history = Arc::default();
            }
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
        Record::RequestStarted { agent, purpose, catalog, model, params, .. } => {
            let agent = find(state, agent)?;
            if agent.binding.catalog != catalog {
                Arc::make_mut(&mut agent.binding).catalog = catalog;
            }
            if purpose == Purpose::Step {
                open_step(agent, model, params.is_some_and(|params| params.native_updates));
            }
        }
        Record::RolledBack { agent, generation, reminders } => {
            follow_rollback(find(state, agent)?, generation, &reminders);
        }
        Record::TextLoaded { agent, text } => {
            let loaded = &mut find(state, agent)?.loaded_texts;
            *loaded = loaded.iter().cloned().chain([(id, text)]).collect();
        }
        Record::RequestFinished { agent, answer, usage } => {
            state.usage += usage.unwrap_or_default();
            finish_request(find(state, agent)?, id, answer, usage);
        }
        Record::InputTruncated { agent } => find(state, agent)?.token_count = None,
        Record::Omitted { agent, model, what } => {
            let omitted = &mut find(state, agent)?.omitted;
            let new = what.into_iter().map(|omission| (model.clone(), omission));
            *omitted = omitted.iter().cloned().chain(new).collect();
        }
        Record::ResultShortened { agent, message, text } => {
            shorten(find(state, agent)?, message, text)?
        }
        Record::Retracted { agent, at } => truncate_history(state, agent, at, None)?,
        Record::Compacted { agent, summary, through, kept } => {
            compact(find(state, agent)?, id, summary, through, &kept)?;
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
        Record::RevertCommitted => {
            let staged = state.staged_revert.take().ok_or("commits no staged revert")?;
            truncate_history(state, AgentId::MAIN, staged.at, staged.earlier)?;
        }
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

fn open_step(agent: &mut AgentState, model: Text, has_native_updates: bool) {
    agent.tool_history = match has_native_updates {
        true => agent.tool_history_for(&model).into(),
        false => Arc::default(),
    };
    agent.last_model = Some(model);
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
    if let Some(usage) = usage.filter(|usage| usage.input > 0 && !usage.estimated) {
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

fn compact(
    agent: &mut AgentState,
    id: MessageId,
    summary: Text,
    through: MessageId,
    kept: &[MessageId],
) -> Applied {
    let last = agent.transcript.position(through).ok_or("summarises no visible message")?;
    rewrite_history(agent, ReminderReason::Compaction, |messages| {
        let stays = |it: &&Message| {
            kept.contains(&it.id) && matches!(it.body, Body::User(_) | Body::Synthetic(_))
        };
        let kept = Vec::from_iter(messages[..=last].iter().filter(stays).cloned());
        let checkpoint = Message { id, body: Body::Checkpoint(summary) };
        messages.splice(..=last, [checkpoint].into_iter().chain(kept));
        // Each plugin reminder describes a difference from the one before, so none can stay.
        messages.retain(|message| {
            !matches!(message.body, Body::Reminder(Reminder { topic: Topic::Plugins, .. }))
        });
    });
    agent.just_compacted = true;
    Ok(())
}

/// Takes these reminders out of the history, and no other kind of message.
pub fn follow_rollback(agent: &mut AgentState, generation: Generation, reminders: &[MessageId]) {
    agent.last_rollback = generation;
    if !reminders.is_empty() {
        rewrite_history(agent, ReminderReason::Changed, |messages| {
            messages
                .retain(|it| !(matches!(it.body, Body::Reminder(_)) && reminders.contains(&it.id)));
        });
    }
}

fn shorten(agent: &mut AgentState, message: MessageId, text: Text) -> Applied {
    let index = agent.transcript.position(message).ok_or("shortens no visible message")?;
    agent.transcript.rewrite(|messages| {
        if let Body::Tool(result) = &mut messages[index].body {
            result.parts = [Part::Text(text)].into();
        }
    });
    Ok(())
}

/// Removes the message `at` and all later ones. `earlier` is what stays, if a checkpoint hides that.
fn truncate_history(
    state: &mut SessionState,
    id: AgentId,
    at: MessageId,
    earlier: Option<Vec<Message>>,
) -> Applied {
    let agent = find(state, id)?;
    let kept = match (earlier, agent.transcript.position(at)) {
        (Some(earlier), _) => {
            // It may have reminders from before a rollback.
            agent.last_rollback = 0;
            earlier
        }
        (None, Some(index)) => history_before(&agent.transcript, index),
        (None, None) => return Err("reverts to no visible message"),
    };
    let boundary = revert_boundary(&kept, at);
    rewrite_history(agent, ReminderReason::Revert, |messages| *messages = kept);
    agent.owes_answer = false;
    agent.step = StepState::Closed;
    agent.held = Vec::new();
    // A hook is noted ahead of the prompt that commits the revert, so its note must stay.
    let loaded = agent.loaded_texts.iter();
    let loaded =
        loaded.filter(|(at, it)| *at <= boundary || matches!(it.source, TextSource::Hooks(_)));
    agent.loaded_texts = loaded.cloned().collect();
    if id == AgentId::MAIN {
        state.plans.retain(|plan| plan.at <= boundary);
        update_plan_visibility(state);
    }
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
    agent.tool_history = Arc::default();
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

#[cfg(test)]
mod tests {
    use onbook_protocol::Block;

    use super::*;
    use crate::fixtures::{
        MAIN, TestSession, entry_of, id, media, model_text, reminder_on, revert_to,
        sealed_reasoning, synthetic, texts, tool_result, user, waking,
    };

    fn problem(session: &TestSession, record: Record) -> Option<&'static str> {
        apply(&mut session.state.clone(), entry_of(record)).err().map(|error| error.problem)
    }

    #[test]
    fn a_record_that_cannot_follow_is_refused() {
        let mut session = TestSession::new();
        session.say(user("hello"));
        let cases = [
            (Record::message(AgentId::at(9), user("hello")), "unknown agent"),
            (Record::AgentForked { source: AgentId::at(9) }, "unknown agent"),
            (
                Record::message(MAIN, Body::Tool(tool_result(&id("call"), "ok"))),
                "no open tool call",
            ),
            (Record::message(MAIN, model_text("hello")), "wrong kind"),
            (
                Record::Compacted {
                    agent: MAIN,
                    summary: "s".into(),
                    through: MessageId::at(9),
                    kept: vec![],
                },
                "no visible message",
            ),
            (Record::PlanApproved { plan: "plan".into() }, "no answer"),
            (Record::RevertCommitted, "no staged revert"),
        ];
        for (record, expected) in cases {
            let found = problem(&session, record.clone());
            assert!(found.is_some_and(|it| it.contains(expected)), "{record:?}: {found:?}");
        }
    }

    #[test]
    fn results_are_sent_in_the_order_of_the_calls_and_held_messages_follow() {
        let mut session = TestSession::new();
        let [first, second] = session.open_calls();
        session.say(user("steering"));
        session.say(Body::Tool(tool_result(&second, "second")));
        assert_eq!(session.state.main.step, StepState::Calling(vec![first.clone()]));
        assert!(
            problem(&session, Record::message(MAIN, Body::Tool(tool_result(&second, "again"))))
                .is_some()
        );

        session.say(Body::Tool(tool_result(&first, "first")));
        assert_eq!(session.state.main.step, StepState::Closed);
        assert_eq!(session.visible()[1..], ["first", "second", "steering"]);
    }

    #[test]
    fn a_message_that_arrives_during_a_request_is_still_owed_an_answer() {
        let mut session = TestSession::new();
        session.apply(waking(user("early")));
        session.request();
        assert!(!session.state.main.owes_answer);
        session.apply(waking(user("late")));
        session.answer([Block::Text("answer".into())]);
        assert!(session.state.main.owes_answer);
        assert_eq!(session.visible(), ["early", "answer", "late"]);
    }

    #[test]
    fn a_message_can_be_placed_before_the_last() {
        let mut session = TestSession::new();
        session.say(user("prompt"));
        let body = reminder_on(Topic::Mode, "plan");
        session.apply(Record::MessageAppended {
            agent: MAIN,
            body,
            placement: Placement::BeforeLast,
            wakes: false,
            key: None,
        });
        assert_eq!(session.visible(), ["plan", "prompt"]);
    }

    #[test]
    fn every_request_adds_to_the_usage_and_only_a_step_measures_the_context() {
        let mut session = TestSession::new();
        let finished = |input| Record::RequestFinished {
            agent: MAIN,
            answer: None,
            usage: Some(Usage::new(input, 0, 5)),
        };
        session.request();
        session.apply(finished(100));
        // A summary request opens no step.
        session.apply(finished(7));
        assert_eq!(session.state.usage, Usage::new(107, 0, 10));
        assert_eq!(session.state.main.size().tokens(0), 105);
    }

    #[test]
    fn the_last_1024_keys_are_remembered() {
        let mut session = TestSession::new();
        for key in 0..1025 {
            let key = Some(key.to_string().into());
            session.apply(Record::MessageAppended {
                agent: MAIN,
                body: synthetic("note"),
                placement: Placement::End,
                wakes: false,
                key,
            });
        }
        assert_eq!(session.state.message_keys.len(), 1024);
        assert_eq!(session.state.message_keys[0], ("1".into(), MessageId::at(3)));
    }

    #[test]
    fn a_compaction_leaves_the_checkpoint_and_a_tail_without_plugin_reminders() {
        let mut session = TestSession::new();
        let [_, through] = session.turn("old", "old answer");
        session.say(reminder_on(Topic::Plugins, "style=- "));
        session.say(reminder_on(Topic::Mode, "plan"));
        session.turn("new", "new answer");
        session.compact(through);
        assert_eq!(session.visible(), ["summary", "plan", "new", "new answer"]);
        assert_eq!(session.state.main.transcript.reminders().overrides, None);
        assert!(session.state.main.just_compacted);
        session.request();
        assert!(!session.state.main.just_compacted);
    }

    #[test]
    fn a_revert_removes_nothing_until_it_is_committed_and_keeps_the_mode() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        let [second, _] = session.turn("two", "2");
        session.set_mode("plan");
        session.apply(Record::RevertStaged(revert_to(second)));
        session.apply(waking(synthetic("late")));
        assert_eq!(session.visible().len(), 5);

        session.apply(Record::RevertCommitted);
        assert_eq!(session.visible(), ["one", "1"]);
        assert_eq!(session.state.info.mode, "plan");
        assert!(!session.state.main.owes_answer);
        assert_eq!(session.state.staged_revert, None);
    }

    #[test]
    fn a_revert_to_before_a_plan_puts_the_earlier_plan_back() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        session.apply(Record::PlanApproved { plan: "first".into() });
        let [second, _] = session.turn("two", "2");
        session.apply(Record::PlanApproved { plan: "second".into() });
        session.revert(second);
        assert_eq!(session.state.plans.last().unwrap().text.as_str(), "first");
    }

    #[test]
    fn a_revert_to_steering_keeps_the_plan_of_the_step_that_held_it() {
        let mut session = TestSession::new();
        session.request();
        let steering = session.say(user("steering"));
        session.answer([Block::Text("a plan".into())]);
        session.apply(Record::PlanApproved { plan: "plan".into() });
        session.revert(steering);
        assert_eq!(session.visible(), ["a plan"]);
        assert_eq!(session.state.plans.len(), 1);
    }

    #[test]
    fn pruning_removes_only_what_it_names() {
        // The media bytes that are left, and whether the sealed reasoning is.
        let cases = [
            (Prune::Media { keep: 111 }, 111, true),
            (Prune::Media { keep: 110 }, 11, true),
            (Prune::Media { keep: 0 }, 0, true),
            (Prune::Files, 101, true),
            (Prune::Seals, 111, false),
        ];
        for (what, bytes, has_seals) in cases {
            let mut session = TestSession::new();
            for (media_type, bytes) in [("image/png", 100), ("audio/wav", 10), ("image/png", 1)] {
                session.say(media(media_type, bytes));
            }
            session.request();
            session.answer([sealed_reasoning(), Block::Text("answer".into())]);
            session.apply(Record::Pruned { agent: MAIN, what });
            let transcript = &session.state.main.transcript;
            assert_eq!(transcript.media_bytes(), bytes, "{what:?}");
            assert_eq!(transcript[3].body.has_sealed_reasoning(), has_seals, "{what:?}");
        }
    }

    #[test]
    fn a_fork_has_its_sources_history_and_a_new_agent_has_none() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        let fork = AgentId::at(session.apply(Record::AgentForked { source: MAIN }).seq());
        let new = session.add_agent(None);
        session.say(user("two"));
        assert_eq!(texts(&session.state.agent(fork).unwrap().transcript), ["one", "1"]);
        assert!(session.state.agent(new).unwrap().transcript.is_empty());

        session.apply(Record::AgentEnded { agent: fork });
        assert_eq!(Vec::from_iter(session.state.agents().map(|agent| agent.id)), [MAIN, new]);
    }
}
