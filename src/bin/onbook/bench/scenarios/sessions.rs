//! What sessions and connections cost while nothing happens.

use tokio::time::sleep;

use super::common::{SMALL_PLUGIN_BYTES, check_all_converged, measure_idle_cpu};
use crate::bench::{
    driver::{BenchSession, Harness},
    error::BenchResult,
    load::{self, SETUP_CONCURRENCY},
    measurements::{Measurements, Timer},
};

pub async fn live(harness: &Harness<'_>, count: usize, out: &mut Measurements) -> BenchResult {
    let tenant = &harness.tenants[0];
    let pacing = harness.job.options.pacing_or(0);
    let start = async || {
        let session = BenchSession::create(tenant).await?;
        session.turn(pacing).await?;
        BenchResult::Ok(session)
    };
    let first = start().await?;
    let before = harness.stats.resident_kib();
    out.figure("memory at one session", before / 1024.0, "MiB");

    let timer = Timer::start(&harness.stats)?;
    let timed = async |_| timer.time(start()).await;
    let sessions = load::concurrently("starting sessions", count, SETUP_CONCURRENCY, timed).await?;
    out.timing("new session and a turn", &timer);
    let memory_each = (harness.stats.resident_kib() - before) / count as f64;
    out.figure("memory for each live session", memory_each, "KiB");
    measure_idle_cpu(harness, out).await;

    // Only sessions that are in memory converge, so this shows that they all were.
    first.unload().await?;
    let converged = tenant.install(SMALL_PLUGIN_BYTES).await?.sessions;
    check_all_converged(harness, converged, sessions.len())?;

    let growth = harness.stats.resident_kib() - before;
    let unload = async |index: usize| sessions[index].unload().await;
    load::concurrently("unloading sessions", count, SETUP_CONCURRENCY, unload).await?;
    drop(sessions);
    sleep(harness.job.options.duration_or(10)).await;
    let kept = (harness.stats.resident_kib() - before) / growth;
    out.figure("their memory that is kept once they are unloaded", kept * 100.0, "%");
    Ok(())
}

pub async fn dormant(harness: &Harness<'_>, count: usize, out: &mut Measurements) -> BenchResult {
    let tenant = &harness.tenants[0];
    let pacing = harness.job.options.pacing_or(0);
    let use_and_unload = async |_| {
        let session = BenchSession::create(tenant).await?;
        session.turn(pacing).await?;
        session.unload().await
    };
    // Caches and pools reach their sizes first.
    load::concurrently("warming up", count.min(10_000), SETUP_CONCURRENCY, use_and_unload).await?;
    let before = harness.stats.resident_kib();
    let timer = Timer::start(&harness.stats)?;
    load::concurrently("unloading sessions", count, SETUP_CONCURRENCY, async |index| {
        timer.time(use_and_unload(index)).await
    })
    .await?;
    out.timing("new session, a turn and unloading", &timer);
    let memory_each = (harness.stats.resident_kib() - before) * 1024.0 / count as f64;
    out.figure("memory for each dormant session", memory_each, "bytes");
    check_all_converged(harness, tenant.install(SMALL_PLUGIN_BYTES).await?.sessions, 0)
}

pub async fn connections(
    harness: &Harness<'_>,
    count: usize,
    out: &mut Measurements,
) -> BenchResult {
    let tenant = &harness.tenants[0];
    let pacing = harness.job.options.pacing_or(0);
    let before = harness.stats.resident_kib();
    let timer = Timer::start(&harness.stats)?;
    let connect = async |_| timer.time(tenant.connect()).await;
    let connections = load::concurrently("connecting", count, SETUP_CONCURRENCY, connect).await?;
    out.timing("connecting", &timer);
    let memory_each = (harness.stats.resident_kib() - before) / count as f64;
    out.figure("memory for each connection", memory_each, "KiB");
    measure_idle_cpu(harness, out).await;

    let timer = Timer::start(&harness.stats)?;
    let first_turn = async |index: usize| {
        BenchSession::create_on(tenant, &connections[index]).await?.turn(pacing).await
    };
    load::concurrently("conversing", count, SETUP_CONCURRENCY, async |index| {
        timer.time(first_turn(index)).await
    })
    .await?;
    out.timing("new session and a turn", &timer);
    out.figure("held, and then answered", timer.count() as f64, "connections");
    out.figure("open files and sockets", harness.stats.open_files(), "handles");
    Ok(())
}
