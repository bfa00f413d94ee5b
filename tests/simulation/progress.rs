//! Fails a run that stops making progress.
//!
//! The paused clock moves only when no task is ready. So no timeout fires while tasks keep waking
//! each other, and such a livelock has to be found by counting steps.

use std::{future::pending, time::Duration};

use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use crate::{run::run, trace::event_count, world::TICK};

/// A step is one poll of the `LocalSet`, which runs a bounded batch of the tasks that are ready.
/// This limit and the next two are about ten times what a correct run needs.
const STEPS_PER_INSTANT: u64 = 200;
const STEPS_PER_RUN: u64 = 50_000;
/// A batch can hold thousands of polls. This ends a livelock sooner if it adds to the trace.
const EVENTS_PER_INSTANT: u64 = 1_000;
/// In simulated time. A run that is deadlocked skips ahead to this.
pub const TIME_LIMIT: Duration = Duration::from_secs(6 * 3600);

pub struct StepBudget {
    steps: u64,
    /// The current instant, and the numbers of steps and events from before it.
    instant: Instant,
    earlier_steps: u64,
    earlier_events: u64,
}

impl StepBudget {
    pub fn new() -> Self {
        Self { steps: 0, instant: Instant::now(), earlier_steps: 0, earlier_events: 0 }
    }

    /// Called before each step.
    pub fn spend(&mut self) {
        let steps = self.steps - self.earlier_steps;
        let events = event_count() - self.earlier_events;
        ensure!(
            steps <= STEPS_PER_INSTANT && events <= EVENTS_PER_INSTANT,
            "a run makes progress",
            "livelock: {steps} steps and {events} events while the clock stood still"
        );
        ensure!(
            self.steps <= STEPS_PER_RUN,
            "a run makes progress",
            "livelock: the run has not ended after {STEPS_PER_RUN} steps"
        );
        if Instant::now() > self.instant {
            self.instant = Instant::now();
            self.earlier_steps = self.steps;
            self.earlier_events = event_count();
        }
        self.steps += 1;
    }
}

#[test]
fn a_task_that_spins_fails_the_run() {
    let trace = run(0, false, async || {
        loop {
            yield_now().await;
        }
    });
    assert!(trace.violation.unwrap().contains("the clock stood still"));
}

#[test]
fn a_task_that_retries_for_ever_fails_the_run() {
    let trace = run(0, false, async || {
        loop {
            sleep(TICK).await;
        }
    });
    assert!(trace.violation.unwrap().contains("livelock: the run has not ended"));
}

#[test]
fn a_task_that_waits_for_ever_fails_the_run() {
    let trace = run(0, false, pending);
    assert!(trace.violation.unwrap().contains("deadlock"));
}
