//! The threads that actors live on.

use std::{
    num::NonZeroUsize,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use actix::{Actor, Addr, System};
use onbook_protocol::{Error, ErrorCode, Result};
use tokio::{sync::mpsc, task::LocalSet};

use crate::{config::RuntimeConfig, context::ContextHookActor};

/// Where the actors run.
#[derive(Clone, Copy, Debug)]
pub enum Threads {
    /// On threads of the runtime's own, one arbiter each.
    Own(NonZeroUsize),
    /// On the caller's `LocalSet`, where a test can pause the clock.
    Caller,
}

/// The context-hook actor of the worker that a job runs on.
type LocalContextHook = Rc<Addr<ContextHookActor>>;

enum WorkerJob {
    Run(Box<dyn FnOnce(&LocalContextHook) + Send>),
    Stop,
}

pub struct Workers {
    queues: Vec<mpsc::UnboundedSender<WorkerJob>>,
    next: AtomicUsize,
}

impl Workers {
    pub fn start(config: &Arc<RuntimeConfig>, threads: Threads) -> Result<Self> {
        let count = match threads {
            Threads::Own(count) => count.get(),
            Threads::Caller => 1,
        };
        let start = |index| {
            let (queue, jobs) = mpsc::unbounded_channel();
            let config = config.clone();
            match threads {
                // A set of its own, so that stopping the worker drops its actors here too.
                Threads::Caller => {
                    tokio::task::spawn_local(async {
                        LocalSet::new().run_until(work(config, jobs)).await
                    });
                }
                // `System::new` panics inside async code, so it gets a fresh thread.
                Threads::Own(_) => {
                    let thread = std::thread::Builder::new().name(format!("onbook-worker-{index}"));
                    thread.spawn(|| System::new().block_on(work(config, jobs))).map_err(
                        |error| {
                            Error::new(
                                ErrorCode::Internal,
                                format!("cannot start a thread: {error}"),
                            )
                        },
                    )?;
                }
            }
            Ok(queue)
        };
        Ok(Self {
            queues: (0..count).map(start).collect::<Result<_>>()?,
            next: AtomicUsize::new(0),
        })
    }

    pub fn count(&self) -> usize {
        self.queues.len()
    }

    /// Runs `job` on the next worker in turn, or drops it if the workers have stopped.
    pub fn run(&self, job: impl FnOnce(&LocalContextHook) + Send + 'static) {
        let queue = &self.queues[self.next.fetch_add(1, Relaxed) % self.queues.len()];
        let _ = queue.send(WorkerJob::Run(Box::new(job)));
    }

    /// Tells the workers to drop their actors, wherever those are in their work.
    pub fn stop(&self) {
        for queue in &self.queues {
            let _ = queue.send(WorkerJob::Stop);
        }
    }

    pub async fn stopped(&self) {
        for queue in &self.queues {
            queue.closed().await;
        }
    }
}

async fn work(config: Arc<RuntimeConfig>, mut jobs: mpsc::UnboundedReceiver<WorkerJob>) {
    let context_hook = Rc::new(ContextHookActor { config }.start());
    while let Some(WorkerJob::Run(job)) = jobs.recv().await {
        job(&context_hook);
    }
}
