//! A worker thread with a bounded queue of jobs.

use std::{
    io, mem,
    thread::{self, JoinHandle},
};

use onbook_actors::ports::{StoreError, StoreResult};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::store::closed;

/// Senders wait while this many jobs are queued.
const MAX_QUEUED_JOBS: usize = 16_384;

pub struct WorkerThread<J> {
    name: &'static str,
    state: Mutex<WorkerState<J>>,
}

enum WorkerState<J> {
    Idle,
    Running { jobs: mpsc::Sender<J>, thread: JoinHandle<()>, ended: ExitSignal },
    Closed(Option<ExitSignal>),
}

/// A channel that closes when the thread ends.
type ExitSignal = watch::Receiver<()>;

impl<J: Send + 'static> WorkerThread<J> {
    pub fn new(name: &'static str) -> Self {
        Self { name, state: Mutex::new(WorkerState::Idle) }
    }

    /// Runs the work that `prepare` returns on a new thread, unless the worker was started or
    /// closed before.
    pub fn start<W>(&self, prepare: impl FnOnce() -> W) -> StoreResult<()>
    where
        W: FnOnce(mpsc::Receiver<J>) + Send + 'static,
    {
        let mut state = self.state.lock();
        if !matches!(*state, WorkerState::Idle) {
            return Ok(());
        }
        let (jobs, queue) = mpsc::channel(MAX_QUEUED_JOBS);
        let (running, ended) = watch::channel(());
        let work = prepare();
        let thread = thread::Builder::new().name(self.name.to_owned()).spawn(move || {
            work(queue);
            drop(running);
        });
        *state = WorkerState::Running { jobs, thread: thread.map_err(no_thread)?, ended };
        Ok(())
    }

    pub async fn send(&self, job: J) -> StoreResult<()> {
        let jobs = match &*self.state.lock() {
            WorkerState::Running { jobs, .. } => jobs.clone(),
            WorkerState::Idle | WorkerState::Closed(_) => return Err(closed()),
        };
        jobs.send(job).await.map_err(|_| closed())
    }

    /// Refuses new jobs and waits for those that are queued.
    pub async fn close(&self) {
        let ended = {
            let mut state = self.state.lock();
            let ended = match &*state {
                WorkerState::Idle => None,
                WorkerState::Running { ended, .. } => Some(ended.clone()),
                WorkerState::Closed(ended) => ended.clone(),
            };
            *state = WorkerState::Closed(ended.clone());
            ended
        };
        if let Some(mut ended) = ended {
            let _ = ended.changed().await;
        }
    }
}

impl<J> Drop for WorkerThread<J> {
    fn drop(&mut self) {
        let state = mem::replace(self.state.get_mut(), WorkerState::Closed(None));
        let WorkerState::Running { jobs, thread, .. } = state else { return };
        drop(jobs);
        // Waking a task whose runtime is gone can drop it, and the store with it, on this thread.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

fn no_thread(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("it cannot start a thread ({error}): raise the thread limit"))
}
