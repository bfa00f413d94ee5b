//! What several scenarios share.

use std::{
    io,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use crate::bench::{
    driver::Harness,
    error::BenchResult,
    lower_bounds::LowerBound,
    measurements::{Measurements, Timer},
    process_stats::ProcessStats,
};

/// The size of the plugin that every tenant starts with, so that every request can be checked.
pub const SMALL_PLUGIN_BYTES: usize = 1_200;
pub const LARGE_PLUGIN_BYTES: usize = 30_000;

/// Times a lower bound on a blocking thread, after one warm-up run.
pub async fn time_lower_bound<F: LowerBound>(
    samples: usize,
    new: impl FnOnce() -> io::Result<F> + Send + 'static,
) -> BenchResult<Timer> {
    let measure = move || {
        let mut operation = new()?;
        operation.run()?;
        let mut timer = Timer::start(&ProcessStats::current_process())?;
        for _ in 0..samples {
            operation.clean_up()?;
            let start = Instant::now();
            operation.run()?;
            timer.record(start.elapsed());
        }
        timer.stop();
        Ok(timer)
    };
    tokio::task::spawn_blocking(measure).await?
}

/// Checks that a plugin change has counted all the sessions that should be live.
pub fn check_all_converged(harness: &Harness<'_>, converged: usize, live: usize) -> BenchResult {
    if converged != live && harness.has_one_barrier() {
        return Err(format!("{converged} of {live} live sessions converged").into());
    }
    Ok(())
}

pub async fn measure_idle_cpu(harness: &Harness<'_>, out: &mut Measurements) {
    let duration = harness.job.options.duration_or(10);
    // Let the last commits and checkpoints finish first.
    sleep((duration / 10).min(Duration::from_secs(1))).await;
    let before = harness.stats.cpu_ms();
    sleep(duration).await;
    let core_fraction = (harness.stats.cpu_ms() - before) / (duration.as_secs_f64() * 1e3);
    out.figure("CPU while idle", core_fraction * 100.0, "% of a core");
}
