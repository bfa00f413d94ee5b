//! The child process, which measures the one case that it is sent.

use std::{io, thread};

use tokio::sync::oneshot;

use super::{
    driver::Harness, error::BenchResult, job::Job, measurements::Measurements, options::Part,
    process_stats, scenarios,
};
use crate::{global::GlobalOptions, input::stop_signal};

/// Reads a job from standard input and measures it. Stops early if standard input closes.
pub async fn run_job(global: &GlobalOptions) -> BenchResult<Measurements> {
    let job: Job = serde_json::from_str(&io::stdin().lines().next().ok_or("no case")??)?;
    if job.case.part == Part::Scaling {
        process_stats::pin_to_cores(job.case.size)?;
    }
    let (stdin_open, stdin_closed) = oneshot::channel::<()>();
    thread::spawn(move || {
        for _ in io::stdin().lines() {}
        drop(stdin_open);
    });

    let mut measurements = Measurements::default();
    let run = async {
        let harness = Harness::open(&job, global).await?;
        let measured = tokio::select! {
            measured = scenarios::measure(&harness, &mut measurements) => measured,
            _ = stdin_closed => Err("stopped".into()),
            _ = stop_signal() => Err("stopped by a signal".into()),
        };
        measured.and(harness.close().await)
    };
    // This one task polls thousands of futures. Under tokio's cooperative budget, most of those
    // polls would be wasted.
    measurements.fault = tokio::task::unconstrained(run).await.err().map(|error| error.to_string());
    Ok(measurements)
}
