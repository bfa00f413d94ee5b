//! The order of a session's writes. One commit is in flight at a time. Writes that arrive meanwhile
//! wait in order, and those that are ready then commit together.

use std::collections::VecDeque;

use onbook_protocol::{Entry, Error, Reverted, Setting};
use tokio_util::task::AbortOnDropHandle;

use super::decision::Decision;
use crate::{
    mailbox::{Reply, RevertAction, SessionStatus, Subscription, Write, WriteResult},
    store::TenantStore,
};

pub enum QueuedWrite {
    Ready(Write, Reply<WriteResult>),
    NeedsIo(Preparation),
}

/// A command that needs I/O before it can be decided. That runs once the command is at the head of
/// the queue, and the queue waits for it, so no later command overtakes it.
pub enum Preparation {
    /// Folders or a profile, which must be checked first.
    Configure(Setting, Reply<()>),
    Revert(RevertAction, Reply<Reverted>),
    /// No record may come between the last that a subscriber reads and its first live event.
    CatchUp(Subscription, Reply<SessionStatus>),
}

#[derive(Default)]
pub struct WriteQueue {
    waiting: VecDeque<QueuedWrite>,
    status: WriterStatus,
}

#[derive(Default)]
enum WriterStatus {
    #[default]
    Idle,
    Preparing,
    Committing(Box<Commit>),
}

/// A commit in flight.
pub struct Commit {
    pub entries: Vec<Entry>,
    pub writes: Vec<DecidedWrite>,
    pub _task: AbortOnDropHandle<()>,
}

/// Its decision's records have become the next `entry_count` entries of its commit.
pub struct DecidedWrite {
    pub entry_count: usize,
    pub decision: Decision,
    pub reply: Reply<WriteResult>,
}

impl DecidedWrite {
    /// Moves the decision's records to the end of `entries`.
    pub fn new(
        mut decision: Decision,
        reply: Reply<WriteResult>,
        store: &TenantStore,
        entries: &mut Vec<Entry>,
    ) -> Self {
        let entry_count = decision.records.len();
        let records = std::mem::take(&mut decision.records);
        entries.reserve_exact(entry_count);
        entries.extend(records.into_iter().map(|record| store.entry(record)));
        Self { entry_count, decision, reply }
    }
}

impl WriteQueue {
    /// Whether a write can start at once, without a place in the queue.
    pub fn is_idle(&self) -> bool {
        matches!(self.status, WriterStatus::Idle) && self.waiting.is_empty()
    }

    pub fn push(&mut self, write: QueuedWrite) {
        self.waiting.push_back(write);
    }

    /// The head of the queue, unless a commit or a preparation is under way.
    pub fn next(&mut self) -> Option<QueuedWrite> {
        if !matches!(self.status, WriterStatus::Idle) {
            return None;
        }
        let next = self.waiting.pop_front();
        match next {
            Some(QueuedWrite::NeedsIo(_)) => self.status = WriterStatus::Preparing,
            Some(QueuedWrite::Ready(..)) => {}
            // An idle session keeps no buffer.
            None => self.waiting = VecDeque::new(),
        }
        next
    }

    /// The head of the queue, if it can join a commit that other writes are in.
    pub fn next_to_share_commit(&mut self) -> Option<(Write, Reply<WriteResult>)> {
        let can_share =
            |next: &mut _| matches!(next, QueuedWrite::Ready(write, _) if !write.commits_alone());
        match self.waiting.pop_front_if(can_share)? {
            QueuedWrite::Ready(write, reply) => Some((write, reply)),
            QueuedWrite::NeedsIo(_) => None,
        }
    }

    /// Ends a preparation. The write that it has led to, if any, takes its place.
    pub fn finish_preparation(&mut self, write: Option<QueuedWrite>) {
        self.status = WriterStatus::Idle;
        if let Some(write) = write {
            self.waiting.push_front(write);
        }
    }

    pub fn has_preparation(&self) -> bool {
        self.waiting.iter().any(|write| matches!(write, QueuedWrite::NeedsIo(_)))
    }

    /// The others who wait learn the cause from their link when their replies are dropped.
    pub fn fail_all(&mut self, cause: &Error) {
        for write in self.waiting.drain(..) {
            match write {
                QueuedWrite::NeedsIo(Preparation::Configure(_, reply)) => {
                    _ = reply.send(Err(cause.clone()))
                }
                QueuedWrite::NeedsIo(Preparation::Revert(_, reply)) => {
                    _ = reply.send(Err(cause.clone()))
                }
                QueuedWrite::NeedsIo(Preparation::CatchUp(_, reply)) => {
                    _ = reply.send(Err(cause.clone()))
                }
                QueuedWrite::Ready(..) => {}
            }
        }
    }

    pub fn begin_commit(&mut self, commit: Commit) {
        self.status = WriterStatus::Committing(commit.into());
    }

    pub fn finish_commit(&mut self) -> Option<Commit> {
        let WriterStatus::Committing(commit) = std::mem::take(&mut self.status) else {
            return None;
        };
        Some(*commit)
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::AgentId;
    use tokio::{sync::oneshot, task::LocalSet};

    use super::{Preparation::Revert, *};
    use crate::fixtures::finished;

    /// A write that the test can recognise by `number`.
    fn numbered(number: u64) -> QueuedWrite {
        QueuedWrite::Ready(Write::EndAgent(AgentId::at(number)), oneshot::channel().0)
    }

    fn is_numbered(write: Option<QueuedWrite>, number: u64) -> bool {
        matches!(write, Some(QueuedWrite::Ready(Write::EndAgent(it), _)) if it == AgentId::at(number))
    }

    fn needs_io() -> QueuedWrite {
        QueuedWrite::NeedsIo(Revert(RevertAction::Clear, oneshot::channel().0))
    }

    fn queue(writes: impl IntoIterator<Item = QueuedWrite>) -> WriteQueue {
        let mut queue = WriteQueue::default();
        for write in writes {
            queue.push(write);
        }
        queue
    }

    #[test]
    fn writes_wait_in_order_while_a_commit_is_in_flight() {
        let mut queue = queue([numbered(1), numbered(2)]);
        let task = AbortOnDropHandle::new(LocalSet::new().spawn_local(async {}));
        queue.begin_commit(Commit { entries: Vec::new(), writes: Vec::new(), _task: task });
        assert!(queue.next().is_none());
        assert!(queue.finish_commit().is_some());
        assert!(is_numbered(queue.next(), 1));
        assert!(is_numbered(queue.next(), 2));
    }

    #[test]
    fn no_write_overtakes_one_that_needs_io() {
        let mut queue = queue([needs_io(), numbered(2)]);
        assert!(queue.has_preparation());
        assert!(matches!(queue.next(), Some(QueuedWrite::NeedsIo(_))));
        assert!(queue.next().is_none());
        queue.finish_preparation(Some(numbered(1)));
        assert!(is_numbered(queue.next(), 1));
        assert!(is_numbered(queue.next(), 2));
    }

    #[test]
    fn a_shared_commit_stops_at_the_first_write_that_cannot_join() {
        let charged = Write::FinishRequest(finished("usual").into());
        for blocker in [needs_io(), QueuedWrite::Ready(charged, oneshot::channel().0)] {
            let mut queue = queue([numbered(1), numbered(2), blocker, numbered(3)]);
            assert_eq!(std::iter::from_fn(|| queue.next_to_share_commit()).count(), 2);
            assert_eq!(queue.waiting.len(), 2);
        }
    }

    #[test]
    fn a_failure_reaches_the_clients_who_wait() {
        let (reply, mut answer) = oneshot::channel();
        let mut queue =
            queue([numbered(1), QueuedWrite::NeedsIo(Revert(RevertAction::Clear, reply))]);
        queue.fail_all(&Error::invalid("gone"));
        assert_eq!(answer.try_recv(), Ok(Err(Error::invalid("gone"))));
        assert!(queue.next().is_none());
    }
}
