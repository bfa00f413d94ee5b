//! How many turns Onbook takes, and what it adds to a stream.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use crate::bench::{
    driver::{BenchSession, Harness, SessionPool},
    error::BenchResult,
    load,
    measurements::{Measurements, Timer},
    script::Pacing,
};

/// The sessions in the scaling case: enough that no worker thread is ever idle.
pub const SCALING_SESSIONS: usize = 128;

pub async fn throughput(
    harness: &Harness<'_>,
    sessions: usize,
    rate: Option<usize>,
    out: &mut Measurements,
) -> BenchResult {
    let options = &harness.job.options;
    let pacing = Pacing { tool_calls: options.tool_calls, ..options.pacing_or(0) };
    let duration = options.duration_or(10);
    let pool = SessionPool::new(&harness.tenants[0], sessions).await?;
    let run = async |label, duration| {
        let timer = Timer::start(&harness.stats)?;
        let turn = async |slot, due| {
            timer.record(pool.turn(slot, pacing, due).await?);
            Ok(())
        };
        let turn_now = async |slot| turn(slot, Instant::now()).await;
        match rate {
            Some(rate) => load::at_rate(label, rate, duration, turn).await?,
            None => {
                load::closed_loop(sessions, load::for_duration(label, duration), turn_now).await?
            }
        }
        BenchResult::Ok(timer)
    };
    run("warming up", (duration / 10).min(Duration::from_secs(5))).await?;
    let before = harness.statements().await?;
    let timer = run("taking turns", duration).await?;
    out.headline("turns", timer.per_second(), "a second");
    out.timing("turn", &timer);
    let statements = (harness.statements().await? - before) / timer.count() as f64;
    out.figure("statements", statements, "a turn");
    Ok(())
}

pub async fn streaming(harness: &Harness<'_>, turns: usize, out: &mut Measurements) -> BenchResult {
    let options = &harness.job.options;
    let rate = options.chunk_rate.unwrap_or(20) as f64;
    let default_chunks = (options.duration_or(10).as_secs_f64() * rate) as usize;
    let chunks = options.chunks.unwrap_or(default_chunks.max(1)) as u64;
    let pacing =
        Pacing { chunks, gap: Duration::from_secs(1).div_f64(rate), ..options.pacing_or(0) };
    let sessions = BenchSession::create_many(&harness.tenants[0], turns).await?;

    let delay = Timer::start(&harness.stats)?;
    let first = Timer::unmetered()?;
    let whole = Timer::unmetered()?;
    let streaming = Cell::new(0);
    let peak = Cell::new(0);
    let memory = Cell::new(f64::NAN);
    let stream = async |index: usize, due: Instant| {
        let mut has_begun = false;
        let on_chunk = |time| {
            delay.record(time);
            if !std::mem::replace(&mut has_begun, true) {
                first.record(due.elapsed().saturating_sub(pacing.latency));
                streaming.update(|count| count + 1);
                peak.set(peak.get().max(streaming.get()));
            }
        };
        sessions[index].stream(pacing, on_chunk).await?;
        whole.record(due.elapsed().saturating_sub(pacing.duration()));
        if whole.count() == 1 {
            memory.set(harness.stats.resident_kib());
        }
        streaming.update(|count| count - 1);
        Ok(())
    };
    // The turns start over the first third of a stream's duration, so that all of them overlap.
    load::open_loop("streaming", turns, pacing.duration() / 3, stream).await?;
    out.timing("chunk, from when it was due", &delay);
    out.timing("first chunk, beyond the model's latency", &first);
    out.timing("turn, beyond the model's own time", &whole);
    out.figure("streaming at once, at most", peak.get().into(), "turns");
    out.figure("memory when the first turn ended", memory.get() / 1024.0, "MiB");
    Ok(())
}
