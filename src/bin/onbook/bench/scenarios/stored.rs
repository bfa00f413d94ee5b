//! How the program's start and the first page of its list depend on the size of the store.

use std::time::Instant;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::unfinished::time_server_start;
use crate::bench::{
    driver::{BenchSession, Harness},
    error::BenchResult,
    job::onbook_command,
    load,
    measurements::{Measurements, Timer},
};

/// The sessions on one page of a list. An empty store has nothing to list, so a store with one full
/// page is measured too.
const ONE_PAGE: usize = 100;
/// The turns that a server finds unfinished in the full store.
const UNFINISHED_TURNS: usize = 100;
/// How many sessions are created concurrently. Large commits fill a store faster.
const FILL_CONCURRENCY: usize = 2_048;

pub async fn measure(harness: &Harness<'_>, count: usize, out: &mut Measurements) -> BenchResult {
    let tenant = &harness.tenants[0];
    let id = tenant.embedded().ok_or("it runs in process")?.id().as_str();
    let empty_server = time_server_starts(harness, 0).await?;
    let mut stored = 0;
    let mut medians = Vec::new();
    for size in [0, ONE_PAGE.min(count), count] {
        let fill = async |_| BenchSession::create(tenant).await?.unload().await;
        load::concurrently("filling the store", size - stored, FILL_CONCURRENCY, fill).await?;
        stored = size;

        let timers = [Timer::unmetered()?, Timer::unmetered()?];
        let start = async |_| time_startup(id, size, &timers).await;
        load::concurrently("starting", harness.job.options.full_or_quick(51, 2), 1, start).await?;
        out.timing(format!("start-up with {size} stored"), &timers[0]);
        out.timing(format!("first page with {size} stored"), &timers[1]);
        medians.push(timers.map(|timer| timer.percentile_ms(50.0)));
    }
    let [empty, page, full] = [medians[0], medians[1], medians[2]];
    out.figure("start-up, against an empty store", full[0] / empty[0], "times");
    out.figure("first page, against an empty store", full[1] / empty[1], "times");
    out.figure("first page, against a store of one page", full[1] / page[1], "times");
    let both = (full[0] + full[1]) / (empty[0] + empty[1]);
    out.figure("start-up and first page, against an empty store", both, "times");

    let unfinished = harness.job.options.full_or_quick(UNFINISHED_TURNS, 3);
    let full_server = time_server_starts(harness, unfinished).await?;
    out.timing("server start with 0 stored", &empty_server[0]);
    out.timing(
        format!("server start with {count} stored, {unfinished} unfinished"),
        &full_server[0],
    );
    out.timing("server start, until those turns are done", &full_server[1]);
    let ratio = full_server[0].percentile_ms(50.0) / empty_server[0].percentile_ms(50.0);
    out.figure("server start, against an empty store", ratio, "times");
    Ok(())
}

async fn time_server_starts(harness: &Harness<'_>, unfinished: usize) -> BenchResult<[Timer; 2]> {
    let timers = [Timer::unmetered()?, Timer::unmetered()?];
    let start = async |_| time_server_start(harness, unfinished, &timers).await;
    load::concurrently("starting", harness.job.options.full_or_quick(21, 1), 1, start).await?;
    Ok(timers)
}

/// Times `onbook acp` until it has answered `initialize`, and then its `session/list`.
async fn time_startup(tenant: &str, stored: usize, [starts, pages]: &[Timer; 2]) -> BenchResult {
    let start = Instant::now();
    let mut program = onbook_command()?.args(["acp", "--tenant", tenant]).spawn()?;
    let (mut input, output) = program.stdin.take().zip(program.stdout.take()).ok_or("no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut call = async |method: &str, params: Value| {
        let call = json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params });
        input.write_all(format!("{call}\n").as_bytes()).await?;
        BenchResult::Ok(lines.next_line().await?.ok_or("`onbook acp` did not answer")?)
    };
    call("initialize", json!({ "protocolVersion": 1 })).await?;
    starts.record(start.elapsed());
    let page = pages.time(call("session/list", json!({}))).await?;
    drop(input);
    program.wait().await?;

    match serde_json::from_str::<Value>(&page)?["result"]["sessions"].as_array() {
        Some(listed) if listed.len() == stored.min(ONE_PAGE) => Ok(()),
        _ => Err(format!("wrong first page of {stored} sessions: {page:.200}").into()),
    }
}
