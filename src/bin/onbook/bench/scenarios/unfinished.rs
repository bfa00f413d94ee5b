//! What unfinished turns cost: those that wait for an approval, and those that a new server resumes.

use std::time::{Duration, Instant};

use onbook::{Approval, Event, Session, SessionOptions, Tenant, Turn, TurnId, TurnStatus};
use tokio::time::sleep;

use super::common::measure_idle_cpu;
use crate::{
    bench::{
        driver::{Harness, spawn_server},
        error::BenchResult,
        job::onbook_command,
        load::{self, SETUP_CONCURRENCY},
        measurements::{Measurements, Timer},
        mock::StalledModel,
        script::MockPrompt,
    },
    setup,
};

/// How many of the waiting turns are approved at the end.
const APPROVED: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn waiting(harness: &Harness<'_>, count: usize, out: &mut Measurements) -> BenchResult {
    let tenant = harness.tenants[0].embedded().ok_or("it runs in process")?;
    let start_waiting = async |_| {
        let options = SessionOptions::new(harness.tenants[0].cwd());
        let turn = tenant.sessions().create(options).await?.prompt("Write a note.").await?;
        read_until(turn, |event| matches!(event, Event::Input(_))).await.map(drop)
    };
    // Caches and pools reach their sizes first.
    let warm_up = count.min(10_000);
    load::concurrently("warming up", warm_up, SETUP_CONCURRENCY, start_waiting).await?;
    wait_until_unloaded(tenant).await;

    let before = harness.stats.resident_kib();
    let timer = Timer::start(&harness.stats)?;
    let timed = async |index| timer.time(start_waiting(index)).await;
    load::concurrently("starting turns", count, SETUP_CONCURRENCY, timed).await?;
    out.timing("new session, until it waits", &timer);
    wait_until_unloaded(tenant).await;
    let memory_each = (harness.stats.resident_kib() - before) * 1024.0 / count as f64;
    out.figure("memory for each waiting session", memory_each, "bytes");
    measure_idle_cpu(harness, out).await;

    let inputs = tenant.inputs().list().await?;
    if inputs.len() != warm_up + count {
        return Err(format!("{} of {} inputs are open", inputs.len(), warm_up + count).into());
    }
    let timer = Timer::start(&harness.stats)?;
    for input in inputs.iter().take(APPROVED) {
        let approve = async {
            tenant.inputs().answer(input.id(), Approval::AllowOnce).await?;
            wait_until_done(&tenant.sessions().get(&input.session_id)?, input.turn_id).await
        };
        timer.time(approve).await?;
    }
    out.timing("an approval, until its turn is seen to be done", &timer);
    Ok(())
}

/// Leaves `count` turns unfinished, and starts `onbook serve`. Times that until it listens, and until
/// it has finished the turns.
pub async fn time_server_start(
    harness: &Harness<'_>,
    count: usize,
    [starts, resumptions]: &[Timer; 2],
) -> BenchResult {
    let turns = leave_turns(harness, count).await?;
    let start = Instant::now();
    let (mut server, _) = starts.time(spawn_server(onbook_command()?)).await?;
    for (session, turn) in turns {
        wait_until_done(&session, turn).await?;
    }
    resumptions.record(start.elapsed());
    Ok(server.kill().await?)
}

/// Shuts a runtime down in the middle of `count` answers.
async fn leave_turns(harness: &Harness<'_>, count: usize) -> BenchResult<Vec<(Session, TurnId)>> {
    let bench_tenant = &harness.tenants[0];
    let observer = bench_tenant.embedded().ok_or("it runs in process")?;
    let runtime = setup::start_server_runtime(harness.global).await?.runtime;
    let tenant = runtime.tenant(observer.id().as_str()).model(StalledModel).open().await?;
    let pacing = harness.job.options.pacing_or(0);
    let prompt = MockPrompt { plugin: bench_tenant.plugin_version(), nonce: 0, pacing }.text();
    let start_turn = async |_| {
        let session = tenant.sessions().create(SessionOptions::new(bench_tenant.cwd())).await?;
        let turn = session.prompt(prompt.as_str()).await?;
        let turn = read_until(turn, |event| matches!(event, Event::Text(_))).await?;
        Ok((observer.sessions().get(session.id())?, turn))
    };
    let turns = load::concurrently("starting turns", count, SETUP_CONCURRENCY, start_turn).await?;
    runtime.shutdown().await?;
    Ok(turns)
}

async fn read_until(mut turn: Turn, is_wanted: impl Fn(&Event) -> bool) -> BenchResult<TurnId> {
    while let Some(event) = turn.next().await {
        if is_wanted(&event) {
            return Ok(turn.id());
        }
    }
    Err(format!("a turn ended early, as {}", turn.finish().await?.stop.as_str()).into())
}

async fn wait_until_unloaded(tenant: &Tenant) {
    while tenant.metrics().live_sessions > 0 {
        sleep(POLL_INTERVAL).await;
    }
}

/// Reads the store, since following the turn would take its session from whoever resumes it.
async fn wait_until_done(session: &Session, turn: TurnId) -> BenchResult {
    loop {
        match session.turn(turn).await?.state {
            TurnStatus::Done => return Ok(()),
            TurnStatus::Running | TurnStatus::Waiting => sleep(POLL_INTERVAL).await,
            state => return Err(format!("a turn that should go on is {state}").into()),
        }
    }
}
