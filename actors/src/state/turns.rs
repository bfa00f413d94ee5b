//! What the log says about the turns that have not ended, and about what they wait for.

use std::sync::LazyLock;

use onbook_protocol::{
    AgentId, Body, CallId, Entry, Purpose, Record, Seq, StartedCall, StoredInput, StoredTurn,
    TurnId, TurnWork, UnfinishedWork,
};

/// It takes no memory while no turn is unfinished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnfinishedTurns(pub Option<Box<UnfinishedWork>>);

impl std::ops::Deref for UnfinishedTurns {
    type Target = UnfinishedWork;

    fn deref(&self) -> &UnfinishedWork {
        static NONE: LazyLock<UnfinishedWork> = LazyLock::new(UnfinishedWork::default);
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl UnfinishedTurns {
    pub fn get(&self, id: TurnId) -> Option<&StoredTurn> {
        self.turns.iter().find(|turn| turn.id == id)
    }

    /// The turn that has made a request. A session runs one at a time.
    pub fn started(&self) -> Option<&StoredTurn> {
        self.turns.iter().find(|turn| turn.start.is_some())
    }

    /// The turn that has started, and then the queue.
    pub fn in_run_order(&self) -> impl Iterator<Item = &StoredTurn> {
        let (started, queued): (Vec<_>, Vec<_>) =
            self.turns.iter().partition(|turn| turn.start.is_some());
        started.into_iter().chain(queued)
    }

    pub fn open_inputs(&self) -> impl Iterator<Item = &StoredInput> {
        self.inputs.iter().filter(|input| input.answer.is_none())
    }

    pub fn last_input(&self, call: &CallId) -> Option<&StoredInput> {
        self.inputs.iter().rfind(|input| input.call.id == *call)
    }

    pub fn started_call(&self, call: &CallId) -> Option<&StartedCall> {
        self.started_calls.iter().find(|started| started.call == *call)
    }

    /// Whether the started turn needs an answer to go on, and has none that it has not acted on.
    /// While one of its subagents can work, it does not wait.
    pub fn is_waiting(&self) -> bool {
        let is_open = |input: &StoredInput| {
            self.last_input(&input.call.id).is_some_and(|it| it.answer.is_none())
        };
        // The approval of a task has been acted on once its subagent has started.
        let is_pending = |input: &&StoredInput| {
            self.started_call(&input.call.id).is_none_or(|call| call.subagent.is_none())
        };
        let mut pending = self.inputs.iter().filter(is_pending).peekable();
        let is_blocked = |agent: AgentId| {
            self.open_inputs().any(|input| input.agent == agent)
                || self.started_calls.iter().any(|task| task.parent == Some(agent))
        };
        let mut subagents = self.started_calls.iter().filter_map(|task| task.subagent);
        pending.peek().is_some() && pending.all(is_open) && subagents.all(is_blocked)
    }

    /// When a process that resumes turns should wake the session, if nobody owns it then.
    pub fn due_ms(&self) -> Option<i64> {
        if !self.turns.iter().any(|turn| turn.is_resumable) {
            return None;
        }
        let expiry = self.open_inputs().map(|input| input.expires_ms).min();
        Some(expiry.filter(|_| self.is_waiting()).unwrap_or(0))
    }

    /// How often the turn's process has crashed under it, if none is running it now.
    pub fn crashes(&self, turn: &StoredTurn) -> u8 {
        let was_running = turn.progress.is_active && !(turn.start.is_some() && self.is_waiting());
        turn.progress.crashes.saturating_add(was_running.into())
    }

    /// Applies the record at `seq`. One that names an unknown turn or input changes nothing.
    pub fn apply(&mut self, seq: Seq, entry: &Entry) {
        match &entry.data {
            Record::Snapshot(snapshot) => return self.0 = snapshot.unfinished.clone(),
            Record::TurnAccepted(_) => _ = self.0.get_or_insert_default(),
            _ => {}
        }
        let crashes = match &entry.data {
            Record::TurnResumed { turn } => self.get(*turn).map_or(0, |turn| self.crashes(turn)),
            _ => 0,
        };
        let Some(work) = &mut self.0 else { return };
        if apply_to_work(work, seq, &entry.data, crashes) {
            work.updated_ms = entry.at;
        }
        if work.turns.is_empty() {
            self.0 = None;
        }
    }
}

/// Returns whether the record is progress of a turn.
fn apply_to_work(work: &mut UnfinishedWork, seq: Seq, record: &Record, crashes: u8) -> bool {
    fn find(turns: &mut [StoredTurn], id: TurnId) -> Option<&mut StoredTurn> {
        turns.iter_mut().find(|turn| turn.id == id)
    }
    let started = work.turns.iter_mut().find(|turn| turn.start.is_some());
    match (record, started) {
        (Record::TurnAccepted(turn), _) => {
            let mut turn = StoredTurn::clone(turn);
            turn.progress.is_active = turn.start.is_some() && turn.progress.steps == 0;
            work.turns.push(turn);
        }
        (Record::TurnStarted { turn, start }, _) => {
            if let Some(turn) = find(&mut work.turns, *turn) {
                turn.start = Some(*start);
                turn.progress.is_active = true;
            }
        }
        (Record::TurnResumed { turn }, _) => {
            if let Some(turn) = find(&mut work.turns, *turn) {
                turn.progress.crashes = crashes;
                turn.progress.is_active = true;
            }
        }
        (Record::TurnSuspended { turn }, _) => {
            if let Some(turn) = find(&mut work.turns, *turn) {
                turn.progress.is_active = false;
            }
        }
        (Record::TurnEnded { turn: id, .. }, started) => {
            if started.is_some_and(|turn| turn.id == *id) {
                work.inputs.clear();
                work.started_calls.clear();
            }
            work.turns.retain(|turn| turn.id != *id);
        }
        (Record::RequestStarted { agent, purpose, .. }, Some(turn)) => {
            if *agent == turn.agent && *purpose == Purpose::Step {
                turn.work = TurnWork::Continue;
            }
        }
        (Record::RequestFinished { agent, answer, usage }, Some(turn)) => {
            turn.progress.usage += usage.unwrap_or_default();
            turn.progress.steps += usize::from(*agent == turn.agent && answer.is_some());
        }
        (Record::CallStarted(call), Some(_)) => work.started_calls.push(call.clone()),
        (Record::AgentStarted { call: Some(call), parent, .. }, Some(_)) => {
            let subagent = Some(AgentId::at(seq));
            work.started_calls.push(StartedCall {
                call: call.clone(),
                arguments: None,
                subagent,
                parent: *parent,
                is_read_only: false,
            });
        }
        (Record::InputOpened(input), Some(_)) => work.inputs.push(StoredInput::clone(input)),
        (Record::InputAnswered { key, answer }, Some(turn)) => {
            if let Some(input) = work.inputs.iter_mut().find(|input| input.key() == *key) {
                input.answer = Some(answer.clone());
                work.last_answer = seq;
                // Nothing ran while it waited, so the end of its process then was no crash of its own.
                turn.progress.is_active = false;
            }
        }
        (Record::MessageAppended { body: Body::Tool(result), .. }, Some(_)) => {
            work.inputs.retain(|input| input.call.id != result.call);
            work.started_calls.retain(|started| started.call != result.call);
        }
        _ => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{AnswerValue, StopReason, StoredAnswer, TurnEnd};

    use super::*;
    use crate::fixtures::{TestSession, tool_result};

    #[test]
    fn a_session_is_due_at_once_unless_its_turn_waits_and_never_if_it_is_not_resumable() {
        let mut session = TestSession::new();
        let turn = session.start_turn(true);
        let due = |session: &TestSession| session.state.unfinished.due_ms();
        let [first, second] = session.open_calls();
        assert_eq!(due(&session), Some(0));

        let key = session.open_input(turn, &first, 50);
        session.open_input(turn, &second, 70);
        assert_eq!(due(&session), Some(50));
        let answer = StoredAnswer { value: AnswerValue::Allow { always: false }, by: None };
        session.apply(Record::InputAnswered { key, answer });
        assert_eq!(due(&session), Some(0));
        session.say(Body::Tool(tool_result(&first, "ok")));
        assert_eq!(due(&session), Some(70));

        session.apply(Record::TurnEnded {
            turn,
            end: TurnEnd::Stopped(StopReason::Cancelled),
            output: None,
        });
        assert_eq!(session.state.unfinished, UnfinishedTurns::default());
        session.start_turn(false);
        assert_eq!(due(&session), None);
    }

    #[test]
    fn only_the_end_of_a_process_that_was_running_the_turn_counts_as_a_crash() {
        let mut session = TestSession::new();
        let turn = session.start_turn(true);
        let crashes = |session: &TestSession| {
            let unfinished = &session.state.unfinished;
            unfinished.crashes(unfinished.get(turn).unwrap())
        };
        assert_eq!(crashes(&session), 1);
        session.apply(Record::TurnResumed { turn });
        assert_eq!(crashes(&session), 2);
        session.apply(Record::TurnSuspended { turn });
        assert_eq!(crashes(&session), 1);
        session.apply(Record::TurnResumed { turn });
        let [call] = session.open_calls();
        session.open_input(turn, &call, 50);
        assert_eq!(crashes(&session), 1);
    }
}
