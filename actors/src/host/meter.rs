//! Counts of what a tenant, and its whole runtime, have done since they were opened.

use std::{
    array,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{StopReason, Usage};
use tokio::time::Instant;

/// The reasons to stop, and `error` for a turn that had none.
const OUTCOMES: [&str; 6] =
    ["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled", "error"];
/// The upper ends of the buckets for turn times, in seconds.
const BOUNDS: [f64; 14] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    /// The runtime's, which counts all that a tenant's does and outlives it.
    total: Option<Arc<Metrics>>,
    live_sessions: AtomicU64,
    running_turns: AtomicU64,
    turns: [AtomicU64; OUTCOMES.len()],
    turn_times: [AtomicU64; BOUNDS.len()],
    turn_micros: AtomicU64,
    refused_turns: AtomicU64,
    model_requests: AtomicU64,
    tokens: [AtomicU64; 3],
    convergences: AtomicU64,
}

/// A meter at one moment. Its figures are read one by one, so they may be an event apart.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetricsSnapshot {
    pub live_sessions: u64,
    pub running_turns: u64,
    /// Ended turns by stop reason, or `error`.
    pub turns: [(&'static str, u64); OUTCOMES.len()],
    /// A bound in seconds, and the turns that took at most that and more than the bound before.
    pub turn_times: [(f64, u64); BOUNDS.len()],
    /// The time of all ended turns together.
    pub turn_seconds: f64,
    pub refused_turns: u64,
    pub model_requests: u64,
    pub tokens: Usage,
    pub convergences: u64,
}

type Counter = fn(&Metrics) -> &AtomicU64;

/// Counts as one of something for as long as it exists.
pub struct Presence(Arc<Metrics>, Counter);

/// A running turn. It is counted as ended when this is dropped, so that a panic counts too.
pub struct MeteredTurn {
    /// `None` is an error.
    pub stop: Option<StopReason>,
    started: Instant,
    running: Presence,
}

impl Metrics {
    pub(crate) fn within(total: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { total: Some(total.clone()), ..Self::default() })
    }

    pub fn read(&self) -> MetricsSnapshot {
        let [input, cached, output] = self.tokens.each_ref().map(|it| it.load(Relaxed));
        MetricsSnapshot {
            live_sessions: self.live_sessions.load(Relaxed),
            running_turns: self.running_turns.load(Relaxed),
            turns: array::from_fn(|at| (OUTCOMES[at], self.turns[at].load(Relaxed))),
            turn_times: array::from_fn(|at| (BOUNDS[at], self.turn_times[at].load(Relaxed))),
            turn_seconds: Duration::from_micros(self.turn_micros.load(Relaxed)).as_secs_f64(),
            refused_turns: self.refused_turns.load(Relaxed),
            model_requests: self.model_requests.load(Relaxed),
            tokens: Usage::new(input, cached, output),
            convergences: self.convergences.load(Relaxed),
        }
    }

    pub(crate) fn session(self: &Arc<Self>) -> Presence {
        self.present(|meter| &meter.live_sessions)
    }

    pub(crate) fn turn(self: &Arc<Self>) -> MeteredTurn {
        let running = self.present(|meter| &meter.running_turns);
        MeteredTurn { stop: None, started: Instant::now(), running }
    }

    fn turn_ended(&self, stop: Option<StopReason>, took: Duration) {
        let outcome = OUTCOMES.iter().position(|it| Some(*it) == stop.map(StopReason::as_str));
        let bucket = BOUNDS.partition_point(|bound| *bound < took.as_secs_f64());
        self.add(|meter| &meter.turns[outcome.unwrap_or(OUTCOMES.len() - 1)], 1);
        self.add(|meter| &meter.turn_times[bucket], 1);
        self.add(|meter| &meter.turn_micros, took.as_micros() as u64);
    }

    pub(crate) fn turn_refused(&self) {
        self.add(|meter| &meter.refused_turns, 1);
    }

    pub(crate) fn requested(&self, usage: Usage) {
        self.add(|meter| &meter.model_requests, 1);
        for (kind, tokens) in [usage.input, usage.cached, usage.output].into_iter().enumerate() {
            self.add(|meter| &meter.tokens[kind], tokens);
        }
    }

    pub(crate) fn converged(&self) {
        self.add(|meter| &meter.convergences, 1);
    }

    fn present(self: &Arc<Self>, gauge: Counter) -> Presence {
        self.add(gauge, 1);
        Presence(self.clone(), gauge)
    }

    fn add(&self, counter: impl Fn(&Self) -> &AtomicU64, amount: u64) {
        self.with_total().for_each(|meter| _ = counter(meter).fetch_add(amount, Relaxed));
    }

    fn with_total(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.total.as_deref())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.with_total().for_each(|meter| _ = self.1(meter).fetch_sub(1, Relaxed));
    }
}

impl Drop for MeteredTurn {
    fn drop(&mut self) {
        self.running.0.turn_ended(self.stop, self.started.elapsed());
    }
}
