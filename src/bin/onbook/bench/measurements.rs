//! What a case has measured.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::{error::BenchResult, process_stats::ProcessStats};

/// The results of one case.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurements {
    pub timings: Vec<Timing>,
    pub figures: Vec<Figure>,
    /// Time series by name. Each point is the seconds since the start, and the value.
    pub series: BTreeMap<String, Vec<(f64, f64)>>,
    /// The check that failed, or the error that ended the case.
    pub fault: Option<String>,
}

/// How long something took, in milliseconds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub name: String,
    pub count: u64,
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    /// The CPU time used during the measurement, divided by `count`.
    pub cpu: Option<f64>,
    /// Resident memory at the end of the measurement.
    pub resident_mib: Option<f64>,
    /// Percentiles and their times.
    pub curve: Vec<(f64, f64)>,
}

/// A single named value.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: String,
    /// Whether the report also shows it as a ratio to the same figure at the part's first size.
    #[serde(default)]
    pub headline: bool,
}

impl Measurements {
    /// Adds a figure, unless it could not be measured.
    pub fn figure(&mut self, name: impl Into<String>, value: f64, unit: &str) {
        if value.is_finite() {
            self.figures.push(Figure {
                name: name.into(),
                value,
                unit: unit.to_owned(),
                headline: false,
            });
        }
    }

    /// Like [`Self::figure`], for a figure that is compared across sizes.
    pub fn headline(&mut self, name: &str, value: f64, unit: &str) {
        if value.is_finite() {
            self.figures.push(Figure {
                name: name.into(),
                value,
                unit: unit.to_owned(),
                headline: true,
            });
        }
    }

    pub fn timing(&mut self, name: impl Into<String>, timer: &Timer) {
        let finite = |value: f64| value.is_finite().then_some(value);
        let percentiles = [0.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.5, 99.9, 99.99];
        self.timings.push(Timing {
            name: name.into(),
            count: timer.count(),
            p50: timer.percentile_ms(50.0),
            p99: timer.percentile_ms(99.0),
            p999: timer.percentile_ms(99.9),
            max: timer.percentile_ms(100.0),
            cpu: finite(timer.cpu_ms_each()),
            resident_mib: finite(timer.stats.resident_kib() / 1024.0),
            curve: percentiles
                .map(|percentile| (percentile, timer.percentile_ms(percentile)))
                .into(),
        });
    }
}

/// A histogram of durations, with the CPU time used since it was started.
pub struct Timer {
    nanos: RefCell<Histogram<u64>>,
    stats: ProcessStats,
    start: Instant,
    cpu_ms: f64,
    cpu_ms_at_stop: Option<f64>,
}

impl Timer {
    pub fn start(stats: &ProcessStats) -> BenchResult<Self> {
        let nanos = Histogram::new_with_max(u64::MAX >> 16, 3)?.into();
        let start = Instant::now();
        let cpu_ms = stats.cpu_ms();
        Ok(Self { nanos, stats: stats.clone(), start, cpu_ms, cpu_ms_at_stop: None })
    }

    /// A timer that measures no CPU or memory.
    pub fn unmetered() -> BenchResult<Self> {
        Self::start(&ProcessStats(Vec::new()))
    }

    /// Stops counting CPU time.
    pub fn stop(&mut self) {
        self.cpu_ms_at_stop = Some(self.stats.cpu_ms());
    }

    pub fn record(&self, time: Duration) {
        self.nanos.borrow_mut().saturating_record(time.as_nanos() as u64);
    }

    /// Runs `work`, and records its duration if it succeeds.
    pub async fn time<T>(&self, work: impl Future<Output = BenchResult<T>>) -> BenchResult<T> {
        let start = Instant::now();
        let value = work.await?;
        self.record(start.elapsed());
        Ok(value)
    }

    pub fn count(&self) -> u64 {
        self.nanos.borrow().len()
    }

    pub fn per_second(&self) -> f64 {
        self.count() as f64 / self.start.elapsed().as_secs_f64()
    }

    /// The duration at a percentile, in milliseconds.
    pub fn percentile_ms(&self, percentile: f64) -> f64 {
        self.nanos.borrow().value_at_percentile(percentile) as f64 / 1e6
    }

    /// The CPU time for each recorded duration, in milliseconds.
    pub fn cpu_ms_each(&self) -> f64 {
        let end = self.cpu_ms_at_stop.unwrap_or_else(|| self.stats.cpu_ms());
        (end - self.cpu_ms) / self.count() as f64
    }
}

/// Formats a number with about three significant digits.
pub fn format_number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| value.abs() < **bound).count();
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { decimals })
}
