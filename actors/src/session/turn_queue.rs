//! A session runs one turn at a time. The others wait here.

use std::collections::VecDeque;

use onbook_protocol::{AgentId, Error, ErrorCode, Outcome, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::mailbox::{RunRequest, TurnKind, TurnRequest};

#[derive(Default)]
pub struct TurnQueue {
    activity: Activity,
    waiting: VecDeque<Box<TurnRequest>>,
}

/// The operation that has exclusive use of the history.
#[derive(Default)]
enum Activity {
    #[default]
    Idle,
    Turn(AgentId, CancellationToken),
    /// A revert, or the ending of an agent.
    Exclusive,
}

impl TurnQueue {
    pub fn push(&mut self, turn: Box<TurnRequest>, limit: usize) -> Result<()> {
        let queued = self.waiting.iter().filter(|turn| turn.run.kind != TurnKind::Wake).count();
        if !matches!(self.activity, Activity::Idle) && queued >= limit {
            let message = format!("{limit} prompts are queued already; wait for a turn to end");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        self.waiting.push_back(turn);
        Ok(())
    }

    /// Makes sure that a stored message gets an answer, if the running turn does not give it one.
    pub fn push_wake(&mut self) {
        if self.waiting.iter().any(|turn| turn.run.kind == TurnKind::Wake) {
            return;
        }
        let run = RunRequest {
            kind: TurnKind::Wake,
            options: Default::default(),
            cancel: CancellationToken::new(),
            reply: oneshot::channel().0,
        };
        let turn = TurnRequest {
            agent: AgentId::MAIN,
            expands_command: false,
            events: None,
            author: None,
            run,
        };
        self.waiting.push_back(turn.into());
    }

    /// Takes the next turn and marks it as running, if nothing else is. A wake is dropped unless the
    /// main agent still `owes_answer`.
    pub fn start_next(&mut self, owes_answer: bool) -> Option<Box<TurnRequest>> {
        while matches!(self.activity, Activity::Idle) {
            let Some(turn) = self.waiting.pop_front() else {
                // An idle session keeps no buffer.
                self.waiting = VecDeque::new();
                return None;
            };
            if turn.run.cancel.is_cancelled() {
                let _ = turn.run.reply.send(Ok(Outcome::cancelled()));
            } else if turn.run.kind != TurnKind::Wake || owes_answer {
                self.activity = Activity::Turn(turn.agent, turn.run.cancel.clone());
                return Some(turn);
            }
        }
        None
    }

    pub fn start_exclusive(&mut self) -> Result<()> {
        if !matches!(self.activity, Activity::Idle) {
            let message = "the session is busy; wait for its turn to end, or cancel it";
            return Err(Error::new(ErrorCode::Busy, message));
        }
        self.activity = Activity::Exclusive;
        Ok(())
    }

    pub fn finish(&mut self) {
        self.activity = Activity::Idle;
    }

    /// The agent whose turn is running.
    pub fn running(&self) -> Option<AgentId> {
        if let Activity::Turn(agent, _) = self.activity { Some(agent) } else { None }
    }

    pub fn cancel_all(&mut self) {
        if let Activity::Turn(_, cancel) = &self.activity {
            cancel.cancel();
        }
        self.end_waiting(&Ok(Outcome::cancelled()));
    }

    pub fn end_waiting(&mut self, result: &Result<Outcome>) {
        for turn in self.waiting.drain(..) {
            let _ = turn.run.reply.send(result.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MAIN, error_code, user};

    type Ended = oneshot::Receiver<Result<Outcome>>;

    fn push(queue: &mut TurnQueue, text: &str, limit: usize) -> Result<(CancellationToken, Ended)> {
        let (reply, ended) = oneshot::channel();
        let cancel = CancellationToken::new();
        let run = RunRequest {
            kind: TurnKind::Prompt(user(text), None),
            options: Default::default(),
            cancel: cancel.clone(),
            reply,
        };
        let turn =
            TurnRequest { agent: MAIN, expands_command: false, events: None, author: None, run };
        queue.push(turn.into(), limit).map(|()| (cancel, ended))
    }

    fn start(queue: &mut TurnQueue, owes_answer: bool) -> Option<TurnKind> {
        queue.start_next(owes_answer).map(|turn| turn.run.kind)
    }

    #[test]
    fn turns_run_one_at_a_time_in_order() {
        let mut queue = TurnQueue::default();
        for text in ["one", "two"] {
            push(&mut queue, text, 9).unwrap();
        }
        for text in ["one", "two"] {
            assert_eq!(start(&mut queue, false), Some(TurnKind::Prompt(user(text), None)));
            assert_eq!(queue.running(), Some(MAIN));
            assert_eq!(start(&mut queue, false), None);
            queue.finish();
        }
        assert_eq!(queue.running(), None);
    }

    #[test]
    fn the_limit_counts_only_prompts_that_wait() {
        for limit in [0, 2] {
            let mut queue = TurnQueue::default();
            push(&mut queue, "running", limit).unwrap();
            start(&mut queue, false).unwrap();
            queue.push_wake();
            for _ in 0..limit {
                push(&mut queue, "waiting", limit).unwrap();
            }
            assert_eq!(
                error_code(push(&mut queue, "extra", limit)),
                Some(ErrorCode::LimitExceeded)
            );
        }
    }

    #[test]
    fn wakes_merge_and_run_only_if_an_answer_is_still_owed() {
        for (owes_answer, expected) in [(true, Some(TurnKind::Wake)), (false, None)] {
            let mut queue = TurnQueue::default();
            queue.push_wake();
            queue.push_wake();
            assert_eq!(start(&mut queue, owes_answer), expected);
            queue.finish();
            assert_eq!(start(&mut queue, true), None);
        }
    }

    #[test]
    fn a_turn_that_was_cancelled_while_it_waited_never_starts() {
        let mut queue = TurnQueue::default();
        let (cancel, mut ended) = push(&mut queue, "one", 9).unwrap();
        push(&mut queue, "two", 9).unwrap();
        cancel.cancel();
        assert_eq!(start(&mut queue, false), Some(TurnKind::Prompt(user("two"), None)));
        assert_eq!(ended.try_recv(), Ok(Ok(Outcome::cancelled())));
    }

    #[test]
    fn cancelling_all_stops_the_running_turn_and_ends_those_that_wait() {
        let mut queue = TurnQueue::default();
        let (running, _) = push(&mut queue, "one", 9).unwrap();
        let (_, mut waiting) = push(&mut queue, "two", 9).unwrap();
        start(&mut queue, false).unwrap();
        queue.cancel_all();
        assert!(running.is_cancelled());
        assert_eq!(queue.running(), Some(MAIN));
        assert_eq!(waiting.try_recv(), Ok(Ok(Outcome::cancelled())));
    }

    #[test]
    fn exclusive_work_and_turns_exclude_each_other() {
        let mut queue = TurnQueue::default();
        queue.start_exclusive().unwrap();
        push(&mut queue, "one", 9).unwrap();
        assert_eq!(start(&mut queue, false), None);
        queue.finish();
        start(&mut queue, false).unwrap();
        assert_eq!(error_code(queue.start_exclusive()), Some(ErrorCode::Busy));
    }
}
