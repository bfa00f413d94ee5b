//! The thread that writes. All queued jobs share one transaction, and so one sync: a group commit.

use onbook_actors::ports::{StoreError, StoreResult};
use rusqlite::{Connection, ErrorCode};
use tokio::sync::{mpsc, oneshot};

use super::{
    error::{SqliteError, SqliteResult, explain},
    open,
    owner_lock::OwnerLock,
    statements::{execute, roll_back},
    transaction::WriteTransaction,
};

/// Keeps the first job of a group, and other processes, from waiting long for the last.
const MAX_GROUP_JOBS: usize = 4096;

pub type WriteJob = Box<dyn QueuedWrite>;

pub trait QueuedWrite: Send {
    /// Makes the change or notes its refusal. It runs again if its transaction is retried.
    fn apply(&mut self, transaction: &mut WriteTransaction) -> rusqlite::Result<()>;

    /// Replies to the caller, given the result of the commit.
    fn reply(self: Box<Self>, committed: StoreResult<()>);
}

struct PendingWrite<F, T> {
    write: F,
    result: Option<StoreResult<T>>,
    reply: oneshot::Sender<StoreResult<T>>,
}

pub fn job<T: Send + 'static>(
    write: impl Fn(&mut WriteTransaction) -> SqliteResult<T> + Send + 'static,
) -> (WriteJob, oneshot::Receiver<StoreResult<T>>) {
    let (reply, answer) = oneshot::channel();
    (Box::new(PendingWrite { write, result: None, reply }), answer)
}

impl<F: Fn(&mut WriteTransaction) -> SqliteResult<T> + Send, T: Send> QueuedWrite
    for PendingWrite<F, T>
{
    fn apply(&mut self, transaction: &mut WriteTransaction) -> rusqlite::Result<()> {
        self.result = Some(match (self.write)(transaction) {
            Ok(value) => Ok(value),
            Err(SqliteError::Refused(error)) => Err(error),
            Err(SqliteError::Sql(error)) => return Err(error),
        });
        Ok(())
    }

    fn reply(self: Box<Self>, committed: StoreResult<()>) {
        if let Some(result) = committed.err().map(Err).or(self.result) {
            let _ = self.reply.send(result);
        }
    }
}

pub fn run(db: Connection, mut owner: OwnerLock, mut queue: mpsc::Receiver<WriteJob>) {
    loop {
        let mut jobs = Vec::new();
        if queue.blocking_recv_many(&mut jobs, MAX_GROUP_JOBS) == 0 {
            return;
        }
        commit_and_reply(&db, &mut owner, jobs);
    }
}

/// Commits and answers `jobs`. A group that fails is split, so that a damaged session or a write
/// too large for the disk fails alone.
fn commit_and_reply(db: &Connection, owner: &mut OwnerLock, mut jobs: Vec<WriteJob>) {
    let result = commit(db, owner, &mut jobs);
    roll_back(db);
    if matches!(result, Err(SqliteError::Sql(_))) && jobs.len() > 1 {
        let later = jobs.split_off(jobs.len() / 2);
        commit_and_reply(db, owner, jobs);
        return commit_and_reply(db, owner, later);
    }
    let committed = result.map_err(StoreError::from);
    if matches!(committed, Err(StoreError::Uncertain(_))) {
        overwrite_failed_commit(db);
    }
    for job in jobs {
        job.reply(committed.clone());
    }
}

/// Fails with `Sql` if nothing was stored and one job may be to blame, and otherwise with the
/// answer for them all.
fn commit(db: &Connection, owner: &mut OwnerLock, jobs: &mut [WriteJob]) -> SqliteResult<()> {
    begin(db).map_err(StoreError::from)?;
    let mut transaction = WriteTransaction::new(db, owner);
    for job in jobs {
        job.apply(&mut transaction)?;
    }
    transaction.finish()?;
    execute(db, "COMMIT").map_err(|error| match error.sqlite_error_code() {
        // The frame that marks a commit is written last, so it did not fit.
        Some(ErrorCode::DiskFull) => SqliteError::Sql(error),
        _ => StoreError::Uncertain(explain(&error)).into(),
    })
}

/// Overwrites a commit whose sync failed, which is still complete in the write-ahead log. No reader
/// sees that commit, but recovery after a crash would, and would contradict what callers had read
/// in between. A commit that changes nothing replaces it, even if that cannot be synced either.
fn overwrite_failed_commit(db: &Connection) {
    if begin(db).is_ok() && db.pragma_update(None, "user_version", open::VERSION).is_ok() {
        let _ = execute(db, "COMMIT");
    }
    roll_back(db);
}

fn begin(db: &Connection) -> SqliteResult<()> {
    execute(db, "BEGIN IMMEDIATE")?;
    if open::version(db)? != open::VERSION {
        let cause = "a newer Onbook has changed its format: upgrade Onbook";
        return Err(StoreError::Unavailable(cause.to_owned()).into());
    }
    Ok(())
}
