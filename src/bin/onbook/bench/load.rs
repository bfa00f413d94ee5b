//! Load generators. Each stops at the first error, and shows its progress on a terminal.

use std::time::{Duration, Instant};

use futures_util::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, FuturesUnordered},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::error::BenchResult;

/// How many calls run concurrently while a case is being set up.
pub const SETUP_CONCURRENCY: usize = 128;
/// How many requests at a fixed rate may be unanswered.
const MAX_BACKLOG: usize = 200_000;

/// Runs `work` for each index below `count`, `concurrency` at a time. The results are in order.
pub async fn concurrently<T>(
    label: &str,
    count: usize,
    concurrency: usize,
    work: impl AsyncFn(usize) -> BenchResult<T>,
) -> BenchResult<Vec<T>> {
    let bar = progress_bar(label, count as u64);
    let mut pending = stream::iter(0..count).map(|index| work(index)).buffered(concurrency);
    let mut results = Vec::new();
    while let Some(result) = pending.try_next().await? {
        results.push(result);
        bar.inc(1);
    }
    Ok(results)
}

/// Runs a closed loop: each worker starts its next call when its last has ended, for as long as
/// `keep_going` returns `true`.
pub async fn closed_loop(
    workers: usize,
    keep_going: impl Fn() -> bool,
    work: impl AsyncFn(usize) -> BenchResult,
) -> BenchResult {
    let run_worker = async |worker| {
        loop {
            work(worker).await?;
            if !keep_going() {
                return BenchResult::Ok(());
            }
        }
    };
    try_join_all((0..workers).map(run_worker)).await.map(drop)
}

/// A condition for [`closed_loop`] that is true until `duration` has passed.
pub fn for_duration(label: &str, duration: Duration) -> impl Fn() -> bool + use<> {
    let bar = progress_bar(label, duration.as_millis() as u64);
    let start = Instant::now();
    move || {
        let elapsed = start.elapsed();
        bar.set_position(elapsed.as_millis() as u64);
        elapsed < duration
    }
}

/// Runs an open loop: starts `count` calls evenly over `duration`, however long each takes. Each is
/// given the time when it was due, so that a stall counts against all the calls that it delays.
pub async fn open_loop(
    label: &str,
    count: usize,
    duration: Duration,
    work: impl AsyncFn(usize, Instant) -> BenchResult,
) -> BenchResult {
    let bar = progress_bar(label, count as u64);
    let start = Instant::now();
    let mut running = FuturesUnordered::new();
    let mut next = 0;
    let due = |index| start + duration.mul_f64(index as f64 / count as f64);
    while next < count || !running.is_empty() {
        while next < count && due(next) <= Instant::now() {
            running.push(work(next, due(next)));
            next += 1;
        }
        if running.len() > MAX_BACKLOG {
            return Err(format!("{MAX_BACKLOG} requests are waiting; lower the rate").into());
        }
        tokio::select! {
            biased;
            Some(done) = running.next() => {
                done?;
                bar.inc(1);
            }
            () = tokio::time::sleep_until(due(next).into()), if next < count => {}
        }
    }
    Ok(())
}

/// Like [`open_loop`], at `rate` calls a second.
pub async fn at_rate(
    label: &str,
    rate: usize,
    duration: Duration,
    work: impl AsyncFn(usize, Instant) -> BenchResult,
) -> BenchResult {
    let count = (rate as f64 * duration.as_secs_f64()) as usize;
    open_loop(label, count.max(1), duration, work).await
}

fn progress_bar(label: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("  {msg:32} {wide_bar} {percent:>3}% {eta:>4}");
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(label.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
