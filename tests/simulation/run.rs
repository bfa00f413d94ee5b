//! Runs one scenario on a thread of its own, with a paused clock and two processes.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use onbook::Memory;
use tokio::{runtime::Builder, task::LocalSet, time::timeout};

use crate::{
    process::supervise,
    progress::{StepBudget, TIME_LIMIT},
    spans,
    trace::{self, Trace},
    world::World,
};

const PROCESSES: usize = 2;
/// In real time. No budget can end a loop that never yields, or a wait that blocks the thread.
const STEP_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs `scenario` under all the checks, until it ends or breaks a rule.
pub fn run<F: Future<Output = ()> + 'static>(
    seed: u64,
    keep_lines: bool,
    scenario: impl FnOnce() -> F + Send + 'static,
) -> Trace {
    let (sender, result) = mpsc::channel();
    let heartbeat = Arc::new(AtomicBool::new(true));
    thread::spawn({
        let heartbeat = heartbeat.clone();
        move || sender.send(run_on_this_thread(seed, keep_lines, scenario(), &heartbeat)).ok()
    });
    let mut last_step = Instant::now();
    while last_step.elapsed() < STEP_TIMEOUT {
        match result.recv_timeout(Duration::from_secs(1)) {
            Ok(trace) => return trace,
            Err(RecvTimeoutError::Timeout) if heartbeat.swap(false, Relaxed) => {
                last_step = Instant::now();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Trace::failed("the run's thread panicked".to_owned());
            }
        }
    }
    // A thread cannot be stopped from outside, so this one stays until the tests end.
    Trace::failed(format!("the run's thread is stuck: one step took over {STEP_TIMEOUT:?}"))
}

fn run_on_this_thread(
    seed: u64,
    keep_lines: bool,
    scenario: impl Future<Output = ()> + 'static,
    heartbeat: &AtomicBool,
) -> Trace {
    let spans = spans::subscribe();
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a tokio runtime starts");
    let trace = runtime.block_on(async {
        trace::begin(keep_lines);
        World::begin(seed);
        let tasks = LocalSet::new();
        let scenario = tasks.spawn_local(scenario);
        let store = Arc::new(Memory::new());
        for _ in 0..PROCESSES {
            tasks.spawn_local(supervise(store.clone()));
        }

        let mut budget = StepBudget::new();
        let mut running = pin!(tasks.run_until(scenario));
        let stepping = poll_fn(|cx| {
            heartbeat.store(true, Relaxed);
            budget.spend();
            // The panic hook has already recorded a panic of the scenario.
            if trace::has_failed() { Poll::Ready(()) } else { running.as_mut().poll(cx).map(drop) }
        });
        let has_ended = timeout(TIME_LIMIT, stepping).await.is_ok();
        ensure!(has_ended, "a run makes progress", "deadlock: still waiting after {TIME_LIMIT:?}");
        trace::end()
    });
    // Tasks and spans use the world when they are dropped.
    drop(runtime);
    drop(spans);
    World::end();
    trace
}
