//! The main agent's whole conversation, from its log. Compactions leave it whole, and reverts and
//! retractions shorten it.

use std::{collections::HashMap, sync::Arc};

use onbook_protocol::{
    AgentId, ApprovalOutcome, Body, CallId, ConversationApproval, ConversationItem,
    ConversationItemKind, ConversationResult, Entry, ErrorCode, Event, InputKind, Message,
    MessageId, Moment, Placement, Record, Seq, SessionHeader, StepState, Stored, TurnEnd, TurnId,
    TurnWork,
};

use crate::state::{ReplayError, SessionState, replay_with};

const MAIN: AgentId = AgentId::MAIN;

/// What people read, oldest first.
pub fn conversation(log: Vec<Entry>) -> Result<Vec<ConversationItem>, ReplayError> {
    let ConversationLog { entries, mut approvals, .. } = ConversationLog::read(log)?;
    let mut results = HashMap::new();
    let mut items = Vec::new();
    for HistoryEntry { content, at, turn } in entries {
        let item = match content {
            EntryContent::Message(Message { body: Body::Tool(result), .. }) => {
                results.insert(result.call.clone(), ConversationResult::of(&result, at));
                None
            }
            EntryContent::Message(message) | EntryContent::Request(message) => {
                ConversationItem::of(&message, at)
            }
            EntryContent::Note(_) => None,
            EntryContent::Failure(item) => Some(*item),
        };
        if let Some(mut item) = item {
            item.turn_id = turn;
            items.push(item);
        }
    }
    for call in items.iter_mut().flat_map(|item| &mut item.calls) {
        call.result = results.remove(&call.id);
        call.approvals = approvals.remove(&call.id).unwrap_or_default();
    }
    // The model reads a message that arrived during a step after that step. People saw it arrive.
    items.sort_by_key(|item| item.id);
    Ok(items)
}

/// What the visible history would be if no compaction had hidden anything, with the ends of failed
/// turns. Each checkpoint is at the place where it was made.
pub fn history_events(
    log: Vec<Entry>,
    header: &Arc<SessionHeader>,
) -> Result<Vec<Event>, ReplayError> {
    let event = |entry: HistoryEntry| match entry.content {
        EntryContent::Message(message)
        | EntryContent::Request(message)
        | EntryContent::Note(message) => Some(Stored::event(message, header)),
        EntryContent::Failure(item) => item.error.map(|error| Event::Ended(Err(error))),
    };
    Ok(ConversationLog::read(log)?.entries.into_iter().filter_map(event).collect())
}

#[derive(Default)]
struct ConversationLog {
    /// In the model's order, since that decides what a revert removes.
    entries: Vec<HistoryEntry>,
    /// The messages that wait for the open step.
    held: Vec<HistoryEntry>,
    /// By the main agent's call that they belong to.
    approvals: HashMap<CallId, Vec<ConversationApproval>>,
    /// Where in `approvals` the input with each key is.
    approval_places: HashMap<String, (CallId, usize)>,
    /// The main agent's call that each subagent works on, directly or through other subagents.
    subagent_calls: HashMap<AgentId, CallId>,
    /// The last record that accepted each turn.
    accepted_at: HashMap<TurnId, Seq>,
    /// The notes that the last retraction removed. It may store them again as waking messages.
    retracted_notes: Vec<Body>,
}

struct HistoryEntry {
    content: EntryContent,
    at: Moment,
    turn: Option<TurnId>,
}

enum EntryContent {
    Message(Message),
    /// A message that asks for an answer, and may come before the turn that gives it.
    Request(Message),
    /// A synthetic message that is only for the model. Hooks' text is stored as one.
    Note(Message),
    Failure(Box<ConversationItem>),
}

impl HistoryEntry {
    fn message(&self) -> Option<&Message> {
        match &self.content {
            EntryContent::Message(message)
            | EntryContent::Request(message)
            | EntryContent::Note(message) => Some(message),
            EntryContent::Failure(_) => None,
        }
    }

    fn checkpoint(&self) -> Option<MessageId> {
        self.message().filter(|it| matches!(it.body, Body::Checkpoint(_))).map(|it| it.id)
    }
}

impl ConversationLog {
    fn read(log: Vec<Entry>) -> Result<Self, ReplayError> {
        let times = Vec::from_iter(log.iter().map(|entry| Moment::new(entry.at, 0)));
        let mut history = Self::default();
        let state = replay_with(1, log, |state, seq, record| {
            history.add_record(state, seq, record, times[seq as usize - 1]);
        })?;
        history.entries.append(&mut history.held);
        // A turn that has been resumed by hand is no longer interrupted.
        history.entries.retain(|entry| match (&entry.content, &entry.turn) {
            (EntryContent::Failure(item), Some(turn)) => {
                history.accepted_at.get(turn) < Some(&item.id)
            }
            _ => true,
        });
        for input in state.unfinished.open_inputs() {
            if let Some(approval) = history.approval(&input.key()) {
                approval.outcome = ApprovalOutcome::Pending;
            }
        }
        Ok(history)
    }

    /// `state` is the session's, just before the record.
    fn add_record(&mut self, state: &SessionState, seq: Seq, record: &Record, at: Moment) {
        let is_step_open = state.main.step != StepState::Closed;
        if !is_step_open {
            self.entries.append(&mut self.held);
        }
        let turn = state.unfinished.started().filter(|it| it.agent == MAIN).map(|it| it.id);
        let entry = |content| HistoryEntry { content, at, turn };
        let message = |body| Message { id: MessageId::at(seq), body };
        match record {
            Record::MessageAppended { agent: MAIN, body, placement, wakes, key } => {
                // Only the host's synthetic messages have a key or ask for an answer.
                let is_note = matches!(body, Body::Synthetic(_))
                    && key.is_none()
                    && (!wakes || self.retracted_notes.contains(body));
                let entry = entry(match message(body.clone()) {
                    message if is_note => EntryContent::Note(message),
                    message if *wakes => EntryContent::Request(message),
                    message => EntryContent::Message(message),
                });
                if is_step_open && !matches!(body, Body::Tool(_)) {
                    self.held.push(entry);
                } else if *placement == Placement::BeforeLast {
                    self.entries.insert(self.entries.len().saturating_sub(1), entry);
                } else {
                    self.entries.push(entry);
                }
            }
            Record::RequestFinished { agent: MAIN, answer: Some(answer), .. }
                if state.main.step == StepState::Asking =>
            {
                self.retracted_notes.clear();
                self.entries
                    .push(entry(EntryContent::Message(message(Body::Model(answer.clone())))));
            }
            Record::Compacted { agent: MAIN, summary, .. } => {
                let checkpoint = message(Body::Checkpoint(summary.clone()));
                self.entries.push(entry(EntryContent::Message(checkpoint)));
            }
            Record::Retracted { agent: MAIN, at: first } => {
                let removed = self.remove_from(*first, None).into_iter();
                let notes = removed.filter_map(|entry| match entry.content {
                    EntryContent::Note(note) => Some(note.body),
                    _ => None,
                });
                self.retracted_notes = notes.collect();
            }
            Record::RevertCommitted => {
                if let Some(staged) = &state.staged_revert {
                    self.remove_from(staged.at, staged.earlier.as_deref());
                }
            }
            Record::TurnAccepted(accepted) => {
                let is_new = self.accepted_at.insert(accepted.id, seq).is_none();
                if let Some(start) = accepted.start.filter(|_| is_new && accepted.agent == MAIN) {
                    self.start_turn(accepted.id, start);
                }
            }
            Record::TurnStarted { turn, start }
                if state.unfinished.get(*turn).is_some_and(|it| it.agent == MAIN) =>
            {
                self.start_turn(*turn, *start);
            }
            Record::TurnEnded { turn, end, .. } => self.end_turn(state, *turn, end, seq, at),
            Record::AgentStarted { parent: Some(parent), call: Some(call), .. } => {
                let outermost = self.subagent_calls.get(parent).unwrap_or(call).clone();
                self.subagent_calls.insert(AgentId::at(seq), outermost);
            }
            Record::InputOpened(input) if input.kind == InputKind::Approval => {
                let call = self.subagent_calls.get(&input.agent).unwrap_or(&input.call.id);
                let approvals = self.approvals.entry(call.clone()).or_default();
                self.approval_places.insert(input.key(), (call.clone(), approvals.len()));
                approvals.push(ConversationApproval::new(&input.call, input.approver, at));
            }
            Record::InputAnswered { key, answer } => {
                if let Some(approval) = self.approval(key) {
                    approval.set_answer(answer, at);
                }
            }
            _ => {}
        }
    }

    fn approval(&mut self, key: &str) -> Option<&mut ConversationApproval> {
        let (call, index) = self.approval_places.get(key)?;
        self.approvals.get_mut(call)?.get_mut(*index)
    }

    /// A turn's prompt, or the messages that have woken it, are stored before its start is.
    fn start_turn(&mut self, turn: TurnId, start: Seq) {
        for entry in self.entries.iter_mut().rev() {
            let Some(message) = entry.message().filter(|_| entry.turn.is_none()) else { break };
            if matches!(message.body, Body::Model(_) | Body::Tool(_)) {
                break;
            }
            if message.id.seq() > start || matches!(entry.content, EntryContent::Request(_)) {
                entry.turn = Some(turn);
            }
        }
    }

    fn end_turn(&mut self, state: &SessionState, id: TurnId, end: &TurnEnd, seq: Seq, at: Moment) {
        let Some(turn) = state.unfinished.get(id).filter(|it| it.agent == MAIN) else { return };
        let Err(error) = end.result().map_err(|error| error.with_turn(id)) else { return };
        let kind = match end {
            TurnEnd::Interrupted(_) => ConversationItemKind::Interrupted,
            _ => ConversationItemKind::Failed,
        };
        let mut item = ConversationItem::mark(seq, kind, at);
        item.text = error.to_string();
        // A hook may have refused the prompt for what it holds.
        if let TurnWork::Prompt { body, .. } = &turn.work
            && error.code() != ErrorCode::Forbidden
        {
            item.unsent_prompt = Some(body.text());
        }
        item.error = Some(error);
        self.entries.push(HistoryEntry {
            content: EntryContent::Failure(item.into()),
            at,
            turn: Some(id),
        });
    }

    /// Removes and returns the message `first` and all that follows it. A compaction stays if the
    /// model still has its checkpoint: always, unless `earlier` replaces the visible history.
    fn remove_from(&mut self, first: MessageId, earlier: Option<&[Message]>) -> Vec<HistoryEntry> {
        self.held.clear();
        let is_first = |entry: &HistoryEntry| entry.message().is_some_and(|it| it.id == first);
        let Some(index) = self.entries.iter().rposition(is_first) else { return Vec::new() };
        let last_checkpoint = earlier.map_or(Some(MessageId::at(Seq::MAX)), |earlier| {
            earlier.iter().find(|it| matches!(it.body, Body::Checkpoint(_))).map(|it| it.id)
        });
        let is_removed = |entry: &mut HistoryEntry| {
            entry.checkpoint().is_none_or(|id| Some(id) > last_checkpoint)
        };
        self.entries.extract_if(index.., is_removed).collect()
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{
        AnswerValue, Approver, Block, Diff, Error, StagedRevert, StoredAnswer, StoredDiff,
        StoredTurn, ToolResult, Topic,
    };

    use super::*;
    use crate::{
        fixtures::{
            TestSession, media, reminder_on, revert_to, stored_turn, synthetic, tool_result, user,
            waking,
        },
        state::{UnfinishedTurns, hidden_history},
    };

    fn items(session: &TestSession) -> Vec<ConversationItem> {
        conversation(session.log.clone()).unwrap()
    }

    /// The text of each message, and the kind of each other item.
    fn shown(session: &TestSession) -> String {
        let show = |item: ConversationItem| match item.kind {
            ConversationItemKind::Message => item.text,
            kind => format!("({kind})"),
        };
        Vec::from_iter(items(session).into_iter().map(show)).join(" ")
    }

    fn revert(session: &mut TestSession, at: MessageId) {
        let earlier = hidden_history(session.log.clone(), at).unwrap();
        session.apply(Record::RevertStaged(StagedRevert { earlier, ..revert_to(at) }));
        session.apply(Record::RevertCommitted);
    }

    fn end(session: &mut TestSession, turn: TurnId, end: TurnEnd) {
        session.apply(Record::TurnEnded { turn, end, output: None });
    }

    #[test]
    fn a_compaction_hides_nothing_and_its_mark_goes_only_with_its_checkpoint() {
        let cases = [
            (0, ""),
            (1, "one 1 (compaction)"),
            (2, "one 1 two 2 (compaction) (compaction)"),
            (3, "one 1 two 2 (compaction) three 3 (compaction)"),
        ];
        for (target, expected) in cases {
            let mut session = TestSession::new();
            let [one, first_answer] = session.turn("one", "1");
            let [two, second_answer] = session.turn("two", "2");
            session.compact(first_answer);
            let [three, _] = session.turn("three", "3");
            session.compact(second_answer);
            let [four, _] = session.turn("four", "4");
            assert_eq!(shown(&session), "one 1 two 2 (compaction) three 3 (compaction) four 4");
            revert(&mut session, [one, two, three, four][target]);
            assert_eq!(shown(&session), expected);
        }
    }

    #[test]
    fn without_a_compaction_the_whole_history_is_the_visible_one() {
        let mut session = TestSession::new();
        session.apply(waking(user("prompt")));
        session.apply(Record::MessageAppended {
            agent: MAIN,
            body: reminder_on(Topic::Mode, "plan"),
            placement: Placement::BeforeLast,
            wakes: false,
            key: None,
        });
        let [call] = session.open_calls();
        session.apply(waking(user("steering")));
        session.say(Body::Tool(tool_result(&call, "ok")));
        let subagent = session.add_agent(Some(MAIN));
        session.apply(Record::message(subagent, user("task")));
        let header = &session.state.info.header;
        let visible = session.state.main.messages().map(|it| Stored::event(it.clone(), header));
        assert_eq!(history_events(session.log.clone(), header).unwrap(), Vec::from_iter(visible));
    }

    #[test]
    fn steering_is_shown_when_it_arrived_and_a_revert_to_it_keeps_the_step_that_held_it() {
        let mut session = TestSession::new();
        session.say(user("prompt"));
        session.request();
        let steering = session.apply(waking(user("steering")));
        assert_eq!(shown(&session), "prompt steering");
        session.answer([Block::Text("answer".into())]);
        assert_eq!(shown(&session), "prompt steering answer");
        session.apply(Record::RevertStaged(revert_to(steering)));
        assert_eq!(shown(&session), "prompt steering answer");
        session.apply(Record::RevertCommitted);
        assert_eq!(shown(&session), "prompt answer");
    }

    #[test]
    fn reminders_and_hooks_text_are_left_out_even_after_a_retraction() {
        let mut session = TestSession::new();
        session.say(reminder_on(Topic::Mode, "plan"));
        session.apply(waking(synthetic("host")));
        let refused = session.say(user("refused"));
        session.say(user("late"));
        session.say(synthetic("hook"));
        assert_eq!(shown(&session), "host refused late");
        session.apply(Record::Retracted { agent: MAIN, at: refused });
        session.apply(waking(user("late")));
        session.apply(waking(synthetic("hook")));
        assert_eq!(shown(&session), "host late");
    }

    #[test]
    fn a_file_is_shown_without_its_content() {
        let mut session = TestSession::new();
        session.say(media("image/png", 100));
        let json = serde_json::to_value(&items(&session)[0]).unwrap();
        assert_eq!(json["files"], serde_json::json!([{ "name": null, "mediaType": "image/png" }]));
        assert_eq!((&json["role"], &json["text"]), (&"user".into(), &"".into()));
        assert_eq!(json["at"], "2026-03-14T12:00:00+00:00");
    }

    #[test]
    fn a_call_has_its_approvals_and_its_result_without_what_hooks_added() {
        let mut session = TestSession::new();
        let turn = session.start_turn(true);
        let [allowed, open] = session.open_calls();
        let key = session.open_input(turn, &allowed, 50);
        session.open_input(turn, &open, 50);
        let answer =
            StoredAnswer { value: AnswerValue::Allow { always: true }, by: Some("ann".to_owned()) };
        session.apply(Record::InputAnswered { key, answer });
        let diff = Diff::new("/a", None, "new".to_owned());
        session.say(Body::Tool(ToolResult {
            diff: StoredDiff::of(&diff),
            hook_bytes: 5,
            ..tool_result(&allowed, "ok\nhook")
        }));

        let calls = items(&session).remove(0).calls;
        let result = calls[0].result.as_ref().unwrap();
        assert_eq!((result.text.as_str(), &result.diff), ("ok", &Some(diff)));
        let approval = &calls[0].approvals[0];
        assert_eq!(
            (approval.approver, approval.outcome, approval.by.as_deref()),
            (Approver::User, ApprovalOutcome::AllowedAlways, Some("ann"))
        );
        assert_eq!(
            (calls[1].approvals[0].outcome, &calls[1].result),
            (ApprovalOutcome::Pending, &None)
        );

        // A copy takes no input.
        let mut copy = session.state.clone();
        copy.unfinished = UnfinishedTurns::default();
        session.apply(copy.into_snapshot());
        assert_eq!(items(&session)[0].calls[1].approvals[0].outcome, ApprovalOutcome::Unanswered);
    }

    #[test]
    fn messages_have_their_turn_and_a_failure_has_its_cause() {
        let mut session = TestSession::new();
        session.turn("old", "older");
        let start = Some(session.state.last_seq);
        session.say(user("prompt"));
        let running = StoredTurn { start, ..stored_turn(1, false) };
        session.apply(Record::TurnAccepted(running.clone().into()));
        let work = TurnWork::Prompt { body: user("queued"), expands_command: false };
        let queued = StoredTurn { work, ..stored_turn(2, false) };
        session.apply(Record::TurnAccepted(queued.clone().into()));
        end(&mut session, running.id, TurnEnd::of(Err(&Error::invalid("no"))));
        end(&mut session, queued.id, TurnEnd::Interrupted("why".into()));

        assert_eq!(shown(&session), "old older prompt (failed) (interrupted)");
        let all = items(&session);
        assert_eq!(
            Vec::from_iter(all.iter().map(|item| item.turn_id)),
            [None, None, Some(running.id), Some(running.id), Some(queued.id)]
        );
        assert_eq!((all[3].text.as_str(), &all[3].unsent_prompt), ("no", &None));
        assert_eq!(all[4].unsent_prompt.as_deref(), Some("queued"));

        session.apply(Record::TurnAccepted(queued.into()));
        assert_eq!(shown(&session), "old older prompt (failed)");
    }
}
