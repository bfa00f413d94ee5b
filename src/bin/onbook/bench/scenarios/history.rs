//! What a turn and a load cost at one length of history.

use super::common::time_lower_bound;
use crate::bench::{
    driver::{BenchSession, Harness},
    error::BenchResult,
    load,
    lower_bounds::HttpExchange,
    measurements::{Measurements, Timer},
};

/// How many turns are timed in each copy of the session. The history reaches the requested length
/// halfway through them.
const TIMED_TURNS: usize = 9;

pub async fn measure(harness: &Harness<'_>, turns: usize, out: &mut Measurements) -> BenchResult {
    let options = &harness.job.options;
    let mock = harness.job.mock;
    let pacing = options.pacing_or(0);
    let copies = options.full_or_quick(50, 2);
    let session = BenchSession::create(&harness.tenants[0]).await?;
    let grow = async |count| {
        load::concurrently("taking turns", count, 1, async |_| session.turn(pacing).await).await
    };
    let before = turns.saturating_sub(TIMED_TURNS / 2 + 2);
    grow(before).await?;
    let copy = async |_| {
        let copy = session.fork().await?;
        copy.turn(pacing).await?;
        BenchResult::Ok(copy)
    };
    let copies = load::concurrently("copying the session", copies, 1, copy).await?;

    let count = copies.len() * TIMED_TURNS;
    let mut timer = Timer::start(&harness.stats)?;
    let turn = async |index: usize| timer.time(copies[index / TIMED_TURNS].turn(pacing)).await;
    let bytes =
        load::concurrently("timing turns", count, 1, turn).await?.iter().sum::<usize>() / count;
    timer.stop();
    out.timing("turn", &timer);
    let exchange = time_lower_bound(count, move || HttpExchange::new(mock, bytes, pacing)).await?;
    out.timing("floor: HTTP exchange", &exchange);
    out.figure("request", bytes as f64 / 1024.0, "KiB");
    out.headline(
        "CPU for a turn, less the floor",
        timer.cpu_ms_each() - exchange.cpu_ms_each(),
        "ms",
    );

    grow(turns - before).await?;
    let time_loads = async |answers| {
        let timer = Timer::start(&harness.stats)?;
        for _ in &copies {
            session.unload().await?;
            let found = timer.time(session.load()).await?;
            if found != answers {
                return Err(format!("a load gave {found} answers, not {answers}").into());
            }
        }
        BenchResult::Ok(timer)
    };
    out.timing("load", &time_loads(turns).await?);
    session.compact().await?;
    out.timing("load after a compaction", &time_loads(session.load().await?).await?);
    Ok(())
}
