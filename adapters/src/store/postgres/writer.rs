//! The task that writes to sessions. All waiting jobs go in one statement, and so one commit.
//!
//! Groups are numbered, and the database remembers each node's last. So a group whose answer was
//! lost can be sent again to learn its outcome, and one that is delayed cannot commit after a later
//! one.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use onbook_actors::ports::{Lease, StoreError, StoreResult};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_postgres::{Row, types::ToSql};
use tokio_util::sync::CancellationToken;

use super::{
    group::{self, COMMIT, GroupJob, SessionWrite},
    node::ClusterNode,
    pool::{ConnectionPool, Database, STATEMENT_TIMEOUT, StatementError},
};

/// These keep the first job of a group, and other nodes, from waiting long for the last.
pub const MAX_GROUP_JOBS: usize = 1024;
const MAX_GROUP_BYTES: usize = 16 << 20;
/// The attempts in one lease period, for a group whose outcome is unknown or for a pending release.
const RETRIES_PER_LEASE: u32 = 24;

pub struct GroupWriter<'a> {
    database: &'a Database,
    node: &'a ClusterNode,
    connection: ConnectionPool,
    number: i64,
    waiting: VecDeque<GroupJob>,
    /// Releases that no caller waits for. They go ahead of all waiting jobs.
    pending_releases: Vec<GroupJob>,
}

impl<'a> GroupWriter<'a> {
    pub fn new(database: &'a Arc<Database>, node: &'a ClusterNode) -> Self {
        Self {
            database,
            node,
            connection: ConnectionPool::new(database, 1, false),
            number: 0,
            waiting: VecDeque::new(),
            pending_releases: Vec::new(),
        }
    }

    /// Ends once the store is closing and the queue is empty.
    pub async fn run(mut self, mut queue: mpsc::Receiver<GroupJob>, closing: &CancellationToken) {
        let pause = self.database.url.lease / RETRIES_PER_LEASE;
        loop {
            if self.waiting.is_empty() {
                tokio::select! {
                    biased;
                    job = queue.recv() => match job {
                        Some(job) => self.waiting.push_back(job),
                        None => return,
                    },
                    () = closing.cancelled(), if !queue.is_closed() => queue.close(),
                    () = sleep(pause), if !self.pending_releases.is_empty() => {}
                }
            }
            for release in self.pending_releases.drain(..) {
                self.waiting.push_front(release);
            }
            while self.waiting.len() < MAX_GROUP_JOBS
                && let Ok(job) = queue.try_recv()
            {
                self.waiting.push_back(job);
            }
            let group = self.next_group();
            if let Err(cause) = self.commit_and_reply(group).await {
                // The waiting jobs would fail too, and must not overtake a release that is now
                // pending.
                for job in std::mem::take(&mut self.waiting) {
                    self.reply(job, Err(StoreError::Unavailable(cause.clone())));
                }
            }
        }
    }

    /// Takes the jobs of the next group. A session's second job waits for a later group, since a
    /// group's jobs do not run in order.
    fn next_group(&mut self) -> Vec<GroupJob> {
        let mut keys = BTreeSet::new();
        let mut texts = BTreeSet::new();
        let mut bytes = 0;
        for job in self.waiting.iter().take(MAX_GROUP_JOBS) {
            if bytes >= MAX_GROUP_BYTES || !keys.insert(&job.key) {
                break;
            }
            let Some(batch) = job.batch() else { continue };
            for text in &batch.texts {
                if texts.insert((text.hash(), &job.key.tenant)) {
                    bytes += text.len();
                }
            }
            bytes += batch.records.iter().map(String::len).sum::<usize>();
            if let Some(pending) = &batch.pending {
                bytes += pending.opened.iter().map(|(_, body)| body.len()).sum::<usize>();
            }
        }
        let count = keys.len();
        let mut group: Vec<_> = self.waiting.drain(..count).collect();
        group.sort_unstable_by(|a, b| a.lock_order().cmp(&b.lock_order()));
        group
    }

    /// Commits a group and replies to its callers. A refused group is split, so that a damaged
    /// session fails alone. Returns the cause if later groups would fail too.
    async fn commit_and_reply(&mut self, group: Vec<GroupJob>) -> Result<(), String> {
        let mut parts = vec![group];
        let mut usable = Ok(());
        while let Some(mut jobs) = parts.pop() {
            match self.commit(&jobs).await {
                Ok(outcomes) => {
                    for (job, outcome) in jobs.into_iter().zip(outcomes) {
                        self.reply(job, outcome);
                    }
                }
                Err(StatementError::Refused { is_data_error: true, .. }) if jobs.len() > 1 => {
                    parts.extend([jobs.split_off(jobs.len() / 2), jobs]);
                }
                Err(error) => {
                    // A failed release is queued again, and its session's next job must not spin
                    // behind it.
                    let fails_alone =
                        matches!(error, StatementError::Refused { is_data_error: true, .. })
                            && !jobs.iter().any(|job| matches!(job.work, SessionWrite::Release(_)));
                    if !fails_alone {
                        usable = Err(error.clone().cause());
                    }
                    let error = StoreError::from(error);
                    for job in jobs {
                        self.reply(job, Err(error.clone()));
                    }
                }
            }
        }
        usable
    }

    async fn commit(
        &mut self,
        jobs: &[GroupJob],
    ) -> Result<Vec<StoreResult<Lease>>, StatementError> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        self.number += 1;
        let node = self.node.id();
        let arguments = group::arguments(node, self.number, jobs);
        let acknowledge = |rows: &[Row]| {
            let outcomes = outcomes(jobs, rows)?;
            self.database.history.acknowledge(node, self.number);
            Some(outcomes)
        };
        let params: Vec<_> = arguments.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect();
        let lease = self.database.url.lease;
        let first_cause = match self.connection.run(COMMIT, &params, lease).await {
            Ok(rows) => {
                return Ok(acknowledge(&rows).unwrap_or_else(|| removed_node_outcomes(jobs)));
            }
            Err(StatementError::Unanswered(cause)) => cause,
            Err(error) => return Err(error),
        };
        let until = Instant::now() + lease;
        while Instant::now() < until && self.database.outage.borrow().is_none() {
            match self.connection.run(COMMIT, &params, STATEMENT_TIMEOUT).await {
                Ok(rows) => {
                    return acknowledge(&rows).ok_or(StatementError::Unanswered(first_cause));
                }
                Err(_) => sleep(lease / RETRIES_PER_LEASE).await,
            }
        }
        Err(StatementError::Unanswered(first_cause))
    }

    /// Replies to the caller. Queues a release if the session could otherwise stay owned by this
    /// node with no caller knowing.
    fn reply(&mut self, GroupJob { key, work, reply }: GroupJob, outcome: StoreResult<Lease>) {
        let is_delivered = match reply {
            Some(reply) => reply.send(outcome.clone()).is_ok(),
            None => false,
        };
        let lease = match (work, outcome) {
            (SessionWrite::Release(lease), Err(_)) => lease,
            (SessionWrite::Create(_) | SessionWrite::Claim, Ok(lease)) if !is_delivered => {
                Some(lease)
            }
            (SessionWrite::Create(_) | SessionWrite::Claim, Err(StoreError::Uncertain(_))) => None,
            _ => return,
        };
        self.pending_releases.push(GroupJob {
            key,
            work: SessionWrite::Release(lease),
            reply: None,
        });
    }
}

/// Each job's result. `None` if the node had been removed.
fn outcomes(jobs: &[GroupJob], rows: &[Row]) -> Option<Vec<StoreResult<Lease>>> {
    let column = |index| rows.first()?.get::<_, Option<Vec<i64>>>(index);
    let verdicts = jobs.iter().zip(column(0)?).zip(column(1)?);
    Some(verdicts.map(|((job, verdict), epoch)| job.outcome(verdict, epoch)).collect())
}

/// The results for a node that has been removed and has not yet noticed.
fn removed_node_outcomes(jobs: &[GroupJob]) -> Vec<StoreResult<Lease>> {
    let outcome = |job: &GroupJob| match job.work {
        SessionWrite::Append(..) => Err(StoreError::Fenced),
        SessionWrite::Release(_) => job.outcome(0, 0),
        SessionWrite::Create(_) | SessionWrite::Claim => {
            Err(StoreError::Unavailable("this node's lease has run out; try again".to_owned()))
        }
    };
    jobs.iter().map(outcome).collect()
}
