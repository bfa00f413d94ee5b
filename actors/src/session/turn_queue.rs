//! A session runs one turn at a time. The others wait here, with the callers who wait for them.

use std::{collections::VecDeque, mem, sync::Arc};

use onbook_protocol::{
    AgentId, Error, ErrorCode, Outcome, Result, Seq, StopReason, StoredTurn, TurnId, TurnWork,
    Usage,
};
use tokio_util::sync::CancellationToken;

use crate::{
    event_channel::{EventSender, ListenerId},
    mailbox::{Reply, SessionLink, TurnCanceller, TurnOptions},
    metrics::GaugeGuard,
};

#[derive(Default)]
pub struct TurnQueue {
    activity: Activity,
    queued: VecDeque<Box<QueuedTurn>>,
}

/// The operation that has exclusive use of the history.
#[derive(Default)]
enum Activity {
    #[default]
    Idle,
    /// With the token that stops the run, so that another process can go on with it.
    Running(Box<QueuedTurn>, CancellationToken),
    Waiting(Box<QueuedTurn>, InputWait),
    /// A revert, or the ending of an agent.
    Exclusive,
}

pub struct QueuedTurn {
    pub agent: AgentId,
    /// As it was accepted or found. `None` for a compaction, which is not stored.
    pub stored: Option<StoredTurn>,
    pub options: Arc<TurnOptions>,
    pub cancel: CancellationToken,
    pub callers: Vec<Reply<Outcome>>,
    /// The callers' own channels, until the turn starts.
    pub events: Vec<EventSender>,
    pub author: Option<ListenerId>,
    /// Whether it was found in the log, and not accepted by this actor.
    pub is_adopted: bool,
    /// Whether its acceptance is being stored. Until then, only the queue knows its key.
    pub is_being_stored: bool,
    /// Whether it has been counted as resumed.
    pub is_counted: bool,
    /// Whether it has been the current turn.
    pub has_run: bool,
    /// Why it stopped and what it used, once the log has that.
    pub stored_end: Option<(StopReason, Usage)>,
}

/// A turn that waits runs nothing and holds no permit.
pub struct InputWait {
    /// The last record that its calls had seen. It goes on when a later one answers an input.
    pub seen: Seq,
    pub _gauge: GaugeGuard,
}

impl QueuedTurn {
    pub fn new(agent: AgentId, stored: Option<StoredTurn>, options: Arc<TurnOptions>) -> Box<Self> {
        Box::new(Self {
            agent,
            stored,
            options,
            cancel: CancellationToken::new(),
            callers: Vec::new(),
            events: Vec::new(),
            author: None,
            is_adopted: false,
            is_being_stored: false,
            is_counted: false,
            has_run: false,
            stored_end: None,
        })
    }

    pub fn id(&self) -> Option<TurnId> {
        Some(self.stored.as_ref()?.id)
    }

    pub fn canceller(&self, link: &SessionLink) -> TurnCanceller {
        TurnCanceller { token: self.cancel.clone(), session: link.address.clone() }
    }

    pub fn is_resumable(&self) -> bool {
        self.stored.as_ref().is_some_and(|turn| turn.is_resumable)
    }

    pub fn is_wake(&self) -> bool {
        self.stored.as_ref().is_some_and(|turn| turn.work == TurnWork::Wake)
    }

    /// Gives every caller the result, marked with the turn's id.
    pub fn finish(self, result: Result<Outcome>) {
        let result = with_id(result, self.id());
        for caller in self.callers {
            let _ = caller.send(result.clone());
        }
    }
}

pub fn with_id(result: Result<Outcome>, id: Option<TurnId>) -> Result<Outcome> {
    let Some(id) = id else { return result };
    let mut outcome = result.map_err(|error| error.with_turn(id))?;
    outcome.turn = Some(id);
    Ok(outcome)
}

impl TurnQueue {
    pub fn is_idle(&self) -> bool {
        matches!(self.activity, Activity::Idle) && self.queued.is_empty()
    }

    pub fn check_room(&self, limit: usize) -> Result<()> {
        let queued = self.queued.iter().filter(|turn| !turn.is_wake()).count();
        if !matches!(self.activity, Activity::Idle) && queued >= limit {
            let message = format!("{limit} prompts are queued already; wait for a turn to end");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        Ok(())
    }

    pub fn push(&mut self, turn: Box<QueuedTurn>) {
        self.queued.push_back(turn);
    }

    pub fn has_wake(&self) -> bool {
        self.queued.iter().any(|turn| turn.is_wake())
    }

    /// The turn that is running or waiting.
    pub fn current(&self) -> Option<&QueuedTurn> {
        match &self.activity {
            Activity::Running(turn, _) | Activity::Waiting(turn, _) => Some(turn),
            Activity::Idle | Activity::Exclusive => None,
        }
    }

    /// The turn that would run next.
    pub fn next(&self) -> Option<&QueuedTurn> {
        self.current().or(self.queued.front().map(|turn| &**turn))
    }

    /// The current turn, then those that are queued.
    pub fn all(&mut self) -> impl Iterator<Item = &mut QueuedTurn> {
        let current = match &mut self.activity {
            Activity::Running(turn, _) | Activity::Waiting(turn, _) => Some(turn),
            Activity::Idle | Activity::Exclusive => None,
        };
        current.into_iter().chain(&mut self.queued).map(|turn| &mut **turn)
    }

    /// Takes out the turn to run now: the one that waits, once it is cancelled or the record
    /// `last_answer` is news to it, or else the next in the queue.
    pub fn take_next(&mut self, last_answer: Seq) -> Option<Box<QueuedTurn>> {
        match &self.activity {
            Activity::Waiting(turn, wait)
                if last_answer > wait.seen || turn.cancel.is_cancelled() =>
            {
                self.take_current()
            }
            Activity::Idle => {
                let next = self.queued.pop_front();
                if self.queued.is_empty() {
                    // An idle session keeps no buffer.
                    self.queued = VecDeque::new();
                }
                next
            }
            _ => None,
        }
    }

    pub fn take_current(&mut self) -> Option<Box<QueuedTurn>> {
        match mem::take(&mut self.activity) {
            Activity::Running(turn, _) | Activity::Waiting(turn, _) => Some(turn),
            other => {
                self.activity = other;
                None
            }
        }
    }

    /// Takes out the queued turns that `is_taken` picks.
    pub fn take_queued(
        &mut self,
        is_taken: impl Fn(&QueuedTurn) -> bool,
    ) -> VecDeque<Box<QueuedTurn>> {
        let taken;
        (taken, self.queued) =
            mem::take(&mut self.queued).into_iter().partition(|turn| is_taken(turn));
        taken
    }

    /// Returns the token that hands the turn over.
    pub fn set_running(&mut self, turn: Box<QueuedTurn>) -> CancellationToken {
        let hand_over = CancellationToken::new();
        self.activity = Activity::Running(turn, hand_over.clone());
        hand_over
    }

    pub fn set_waiting(&mut self, turn: Box<QueuedTurn>, wait: InputWait) {
        self.activity = Activity::Waiting(turn, wait);
    }

    /// Stops the running turn without ending it. Returns whether one was running.
    pub fn hand_over(&self) -> bool {
        let Activity::Running(_, hand_over) = &self.activity else { return false };
        hand_over.cancel();
        true
    }

    /// Whether nothing here would be lost if the session left memory. A turn that waits is in the log,
    /// but only this actor can tell its callers how it ends.
    pub fn can_unload(&self) -> bool {
        let is_stored =
            |turn: &QueuedTurn| turn.is_resumable() && turn.callers.iter().all(Reply::is_closed);
        match &self.activity {
            Activity::Waiting(turn, _) => {
                is_stored(turn) && self.queued.iter().all(|turn| is_stored(turn))
            }
            _ => self.is_idle(),
        }
    }

    pub fn start_exclusive(&mut self) -> Result<()> {
        if !self.is_idle() {
            let message = "the session is busy; wait for its turn to end, or cancel it";
            return Err(Error::new(ErrorCode::Busy, message));
        }
        self.activity = Activity::Exclusive;
        Ok(())
    }

    pub fn finish_exclusive(&mut self) {
        self.activity = Activity::Idle;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::{
        fixtures::{MAIN, error_code, stored_turn},
        metrics::Metrics,
    };

    fn turn(number: u64, work: TurnWork) -> Box<QueuedTurn> {
        QueuedTurn::new(
            MAIN,
            Some(StoredTurn { work, ..stored_turn(number, true) }),
            Arc::default(),
        )
    }

    fn prompt(number: u64) -> Box<QueuedTurn> {
        turn(number, TurnWork::Continue)
    }

    fn start(queue: &mut TurnQueue, last_answer: Seq) -> Option<TurnId> {
        let turn = queue.take_next(last_answer)?;
        let id = turn.id();
        queue.set_running(turn);
        id
    }

    fn wait(queue: &mut TurnQueue, turn: Box<QueuedTurn>) {
        let _gauge = Arc::new(Metrics::default()).turn_waiting();
        queue.set_waiting(turn, InputWait { seen: 5, _gauge });
    }

    #[test]
    fn turns_run_one_at_a_time_in_order() {
        let mut queue = TurnQueue::default();
        queue.push(prompt(1));
        queue.push(prompt(2));
        for number in [1, 2] {
            assert_eq!(start(&mut queue, 0), Some(TurnId::from_bits(number)));
            assert_eq!(start(&mut queue, 0), None);
            assert!(queue.take_current().is_some());
        }
        assert!(queue.is_idle());
    }

    #[test]
    fn the_limit_counts_only_prompts_that_are_queued() {
        for limit in [0, 2] {
            let mut queue = TurnQueue::default();
            queue.check_room(limit).unwrap();
            queue.set_running(prompt(1));
            queue.push(turn(2, TurnWork::Wake));
            for _ in 0..limit {
                queue.check_room(limit).unwrap();
                queue.push(prompt(3));
            }
            assert_eq!(error_code(queue.check_room(limit)), Some(ErrorCode::LimitExceeded));
        }
    }

    #[test]
    fn a_waiting_turn_goes_on_after_a_new_answer_or_a_cancel_and_blocks_the_queue() {
        for (last_answer, is_cancelled, goes_on) in
            [(5, false, false), (6, false, true), (0, true, true)]
        {
            let mut queue = TurnQueue::default();
            let waiting = prompt(1);
            if is_cancelled {
                waiting.cancel.cancel();
            }
            wait(&mut queue, waiting);
            queue.push(prompt(2));
            assert_eq!(start(&mut queue, last_answer), goes_on.then_some(TurnId::from_bits(1)));
        }
    }

    #[test]
    fn a_session_that_only_waits_can_unload_once_no_caller_does() {
        let mut queue = TurnQueue::default();
        let (reply, outcome) = oneshot::channel();
        let mut waiting = prompt(1);
        waiting.callers.push(reply);
        wait(&mut queue, waiting);
        assert!(!queue.can_unload());
        drop(outcome);
        assert!(queue.can_unload());
    }

    #[test]
    fn exclusive_work_and_turns_exclude_each_other() {
        let mut queue = TurnQueue::default();
        queue.start_exclusive().unwrap();
        queue.push(prompt(1));
        assert_eq!(start(&mut queue, 0), None);
        queue.finish_exclusive();
        start(&mut queue, 0).unwrap();
        assert_eq!(error_code(queue.start_exclusive()), Some(ErrorCode::Busy));
    }
}
