//! Counters and gauges for each tenant, and for the whole runtime.

use std::{
    array,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{ErrorCode, StopReason, Usage};
use tokio::time::Instant;

/// The reasons to stop, and `error` for a turn that had none.
const OUTCOMES: [&str; 6] =
    ["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled", "error"];
/// The upper ends of the buckets for turn times, in seconds.
const BOUNDS: [f64; 14] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    /// The runtime's metrics. They count everything that a tenant's do, and outlive the tenant.
    total: Option<Arc<Metrics>>,
    live_sessions: AtomicU64,
    running_turns: AtomicU64,
    waiting_turns: AtomicU64,
    open_inputs: AtomicU64,
    resumed_turns: AtomicU64,
    interrupted_turns: AtomicU64,
    failed_turns: CountsByCode,
    turns: [AtomicU64; OUTCOMES.len()],
    turn_times: [AtomicU64; BOUNDS.len()],
    turn_micros: AtomicU64,
    refused_turns: AtomicU64,
    model_requests: AtomicU64,
    estimated_requests: AtomicU64,
    tokens: [AtomicU64; 5],
    convergences: AtomicU64,
}

struct CountsByCode([AtomicU64; ErrorCode::ALL.len()]);

impl Default for CountsByCode {
    fn default() -> Self {
        Self(array::from_fn(|_| AtomicU64::new(0)))
    }
}

/// The metrics at one moment. They are read one by one, so they may be slightly inconsistent.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetricsSnapshot {
    pub live_sessions: u64,
    pub running_turns: u64,
    /// Turns that only wait for inputs, in sessions that are in memory.
    pub waiting_turns: u64,
    /// The unanswered inputs of the sessions in memory.
    pub open_inputs: u64,
    /// Turns that were taken from the store and run on.
    pub resumed_turns: u64,
    pub interrupted_turns: u64,
    /// Only the codes that have occurred.
    pub failed_turns: Vec<(ErrorCode, u64)>,
    /// Ended turns by stop reason, or `error`.
    pub turns: [(&'static str, u64); OUTCOMES.len()],
    /// A bound in seconds, and the turns that took at most that and more than the bound before.
    pub turn_times: [(f64, u64); BOUNDS.len()],
    /// The time of all ended turns together.
    pub turn_seconds: f64,
    pub refused_turns: u64,
    pub model_requests: u64,
    /// The requests whose tokens Onbook has estimated.
    pub estimated_requests: u64,
    pub tokens: Usage,
    pub convergences: u64,
}

type Counter = fn(&Metrics) -> &AtomicU64;

/// Adds one to a gauge until it is dropped.
pub struct GaugeGuard(Arc<Metrics>, Counter);

/// A running turn. It is counted as ended when this is dropped, so that a panic counts too.
pub struct TurnTimer {
    /// `None` is an error.
    pub stop: Option<StopReason>,
    /// `false` if the turn goes on later, or elsewhere.
    pub has_ended: bool,
    started: Instant,
    running: GaugeGuard,
}

impl Metrics {
    pub(crate) fn for_tenant(total: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { total: Some(total.clone()), ..Self::default() })
    }

    pub fn read(&self) -> MetricsSnapshot {
        let [input, cached, cache_write, output, reasoning] =
            self.tokens.each_ref().map(|it| it.load(Relaxed));
        let estimated_requests = self.estimated_requests.load(Relaxed);
        let mut tokens = Usage::new(input, cached, output)
            .with_cache_write(cache_write)
            .with_reasoning(reasoning);
        tokens.estimated = estimated_requests > 0;
        MetricsSnapshot {
            live_sessions: self.live_sessions.load(Relaxed),
            running_turns: self.running_turns.load(Relaxed),
            waiting_turns: self.waiting_turns.load(Relaxed),
            open_inputs: self.open_inputs.load(Relaxed),
            resumed_turns: self.resumed_turns.load(Relaxed),
            interrupted_turns: self.interrupted_turns.load(Relaxed),
            failed_turns: ErrorCode::ALL
                .iter()
                .map(|code| (*code, self.failed_turns.0[*code as usize].load(Relaxed)))
                .filter(|(_, count)| *count > 0)
                .collect(),
            turns: array::from_fn(|at| (OUTCOMES[at], self.turns[at].load(Relaxed))),
            turn_times: array::from_fn(|at| (BOUNDS[at], self.turn_times[at].load(Relaxed))),
            turn_seconds: Duration::from_micros(self.turn_micros.load(Relaxed)).as_secs_f64(),
            refused_turns: self.refused_turns.load(Relaxed),
            model_requests: self.model_requests.load(Relaxed),
            estimated_requests,
            tokens,
            convergences: self.convergences.load(Relaxed),
        }
    }

    pub(crate) fn session_loaded(self: &Arc<Self>) -> GaugeGuard {
        self.raise(|metrics| &metrics.live_sessions)
    }

    pub(crate) fn turn_started(self: &Arc<Self>) -> TurnTimer {
        let running = self.raise(|metrics| &metrics.running_turns);
        TurnTimer { stop: None, has_ended: true, started: Instant::now(), running }
    }

    pub(crate) fn turn_waiting(self: &Arc<Self>) -> GaugeGuard {
        self.raise(|metrics| &metrics.waiting_turns)
    }

    pub(crate) fn input_opened(self: &Arc<Self>) -> GaugeGuard {
        self.raise(|metrics| &metrics.open_inputs)
    }

    pub(crate) fn has_unfinished_turns(&self) -> bool {
        self.running_turns.load(Relaxed) + self.waiting_turns.load(Relaxed) > 0
    }

    pub(crate) fn turn_resumed(&self) {
        self.add(|metrics| &metrics.resumed_turns, 1);
    }

    pub(crate) fn turn_interrupted(&self) {
        self.add(|metrics| &metrics.interrupted_turns, 1);
    }

    pub(crate) fn turn_failed(&self, code: ErrorCode) {
        self.add(|metrics| &metrics.failed_turns.0[code as usize], 1);
    }

    fn turn_ended(&self, stop: Option<StopReason>, took: Duration) {
        let outcome = OUTCOMES.iter().position(|it| Some(*it) == stop.map(StopReason::as_str));
        let bucket = BOUNDS.partition_point(|bound| *bound < took.as_secs_f64());
        self.add(|metrics| &metrics.turns[outcome.unwrap_or(OUTCOMES.len() - 1)], 1);
        self.add(|metrics| &metrics.turn_times[bucket], 1);
        self.add(|metrics| &metrics.turn_micros, took.as_micros() as u64);
    }

    pub(crate) fn turn_refused(&self) {
        self.add(|metrics| &metrics.refused_turns, 1);
    }

    pub(crate) fn request_finished(&self, usage: Usage) {
        self.add(|metrics| &metrics.model_requests, 1);
        self.add(|metrics| &metrics.estimated_requests, usage.estimated.into());
        let counts = [usage.input, usage.cached, usage.cache_write, usage.output, usage.reasoning];
        for (kind, tokens) in counts.into_iter().enumerate() {
            self.add(|metrics| &metrics.tokens[kind], tokens);
        }
    }

    pub(crate) fn converged(&self) {
        self.add(|metrics| &metrics.convergences, 1);
    }

    fn raise(self: &Arc<Self>, gauge: Counter) -> GaugeGuard {
        self.add(gauge, 1);
        GaugeGuard(self.clone(), gauge)
    }

    fn add(&self, counter: impl Fn(&Self) -> &AtomicU64, amount: u64) {
        for metrics in self.with_total() {
            counter(metrics).fetch_add(amount, Relaxed);
        }
    }

    fn with_total(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.total.as_deref())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        for metrics in self.0.with_total() {
            self.1(metrics).fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for TurnTimer {
    fn drop(&mut self) {
        if self.has_ended {
            self.running.0.turn_ended(self.stop, self.started.elapsed());
        }
    }
}
