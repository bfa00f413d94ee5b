//! A session runs one turn at a time. The others wait here.

use std::collections::VecDeque;

use onbook_protocol::{AgentId, Error, ErrorCode, Outcome, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::commands::{RunRequest, TurnKind, TurnRequest};

#[derive(Default)]
pub struct TurnQueue {
    activity: Activity,
    waiting: VecDeque<Box<TurnRequest>>,
}

/// What has the history to itself.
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
