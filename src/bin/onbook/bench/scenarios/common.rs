//! What several scenarios share.

use std::{io, time::Instant};

use crate::bench::{
    driver::Harness, error::BenchResult, lower_bounds::LowerBound, measurements::Timer,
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
