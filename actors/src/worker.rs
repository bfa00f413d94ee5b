//! The threads that actors live on.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use actix::{Actor, Addr, System};
use onbook_protocol::{Error, ErrorCode, Result};
use tokio::{sync::mpsc, task::LocalSet};

use crate::{context::ContextHookActor, host::RuntimeDeps};

/// Where the actors run.
#[derive(Clone, Copy, Debug)]
pub enum Threads {
    /// On threads of the runtime's own, one arbiter each.
    Own(NonZeroUsize),
    /// On the caller's `LocalSet`, where a paused clock and a seed decide everything.
    Caller,
}

/// What the actors of one worker share.
pub struct Local {
    pub hooks: Addr<ContextHookActor>,
}

enum Job {
    Run(Box<dyn FnOnce(&Local) + Send>),
    Stop,
}

pub struct Workers {
    queues: Vec<mpsc::UnboundedSender<Job>>,
    next: AtomicUsize,
}

impl Workers {
    pub fn start(host: &Arc<RuntimeDeps>, threads: Threads) -> Result<Self> {
        let count = match threads {
            Threads::Own(count) => count.get(),
            Threads::Caller => 1,
        };
        let start = |index| {
            let (queue, jobs) = mpsc::unbounded_channel();
            let host = host.clone();
            match threads {
                // A set of its own, so that stopping the worker drops its actors here too.
                Threads::Caller => {
                    tokio::task::spawn_local(async {
                        LocalSet::new().run_until(work(host, jobs)).await
                    });
                }
                // `System::new` panics inside async code, so it gets a fresh thread.
                Threads::Own(_) => {
                    let thread = std::thread::Builder::new().name(format!("onbook-worker-{index}"));
                    thread.spawn(|| System::new().block_on(work(host, jobs))).map_err(|error| {
                        Error::new(ErrorCode::Internal, format!("cannot start a thread: {error}"))
                    })?;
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
    pub fn run(&self, job: impl FnOnce(&Local) + Send + 'static) {
        let queue = &self.queues[self.next.fetch_add(1, Relaxed) % self.queues.len()];
        let _ = queue.send(Job::Run(Box::new(job)));
    }

    /// Tells the workers to drop their actors, wherever those are in their work.
    pub fn stop(&self) {
        for queue in &self.queues {
            let _ = queue.send(Job::Stop);
        }
    }

    pub async fn stopped(&self) {
        for queue in &self.queues {
            queue.closed().await;
        }
    }
}

async fn work(host: Arc<RuntimeDeps>, mut jobs: mpsc::UnboundedReceiver<Job>) {
    let local = Local { hooks: ContextHookActor::new(host).start() };
    while let Some(Job::Run(job)) = jobs.recv().await {
        job(&local);
    }
}
