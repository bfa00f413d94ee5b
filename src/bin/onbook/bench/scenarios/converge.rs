//! What it costs to bring a changed plugin to every live session.

use std::cell::Cell;

use rusqlite::{Connection, OpenFlags};

use super::common::{LARGE_PLUGIN_BYTES, check_all_converged, time_lower_bound};
use crate::bench::{
    driver::{BenchSession, Harness},
    error::BenchResult,
    load,
    lower_bounds::{ActorFanOut, SqliteCommit},
    measurements::{Measurements, Timer},
};

/// How many sessions keep taking turns during the changes.
const BUSY_SESSIONS: usize = 16;
/// How many sessions, at most, take a turn at the end so that the mock checks their requests.
const CHECKED_SESSIONS: usize = 500;

pub async fn measure(harness: &Harness<'_>, count: usize, out: &mut Measurements) -> BenchResult {
    let options = &harness.job.options;
    let tenant = &harness.tenants[0];
    let samples = options.full_or_quick(11, 3);
    let sessions = BenchSession::create_many(tenant, count).await?;
    tenant.install(LARGE_PLUGIN_BYTES).await?;

    let changes = Timer::start(&harness.stats)?;
    let turns = Timer::unmetered()?;
    let bytes_before = stored_bytes(harness);
    let keep_going = Cell::new(true);
    let change = async |_| {
        let installed = tenant.install(LARGE_PLUGIN_BYTES).await?;
        changes.record(installed.elapsed);
        check_all_converged(harness, installed.sessions, count)?;
        Ok(installed.sessions)
    };
    let changing = async {
        let converged = load::concurrently("changing the plugin", samples, 1, change).await?;
        out.timing("convergence", &changes);
        out.figure(
            "converged, at least",
            converged.into_iter().min().unwrap_or(0) as f64,
            "sessions",
        );
        out.figure("finished during the changes", turns.count() as f64, "turns");
        keep_going.set(false);
        Ok(())
    };
    let turn = async |worker: usize| {
        turns.time(sessions[worker].turn(options.pacing_or(100))).await.map(drop)
    };
    let busy = load::closed_loop(BUSY_SESSIONS.min(count), || keep_going.get(), turn);
    tokio::try_join!(biased; busy, changing)?;
    out.timing("turn meanwhile", &turns);
    let growth = (stored_bytes(harness) - bytes_before) / (count * samples) as f64;
    out.figure("stored for each session and change", growth, "bytes");

    measure_plan_and_rollback(harness, count, samples, out).await?;

    let checked = CHECKED_SESSIONS.min(count);
    let check =
        async |index: usize| sessions[index * count / checked].turn(options.pacing_or(0)).await;
    load::concurrently("checking sessions", checked, load::SETUP_CONCURRENCY, check).await?;

    let home = harness.home.to_owned();
    let messages = time_lower_bound(samples, move || ActorFanOut::new(count)).await?;
    let rows = time_lower_bound(samples, move || SqliteCommit::new(count, &home)).await?;
    out.timing("floor: actix fan-out", &messages);
    out.timing("floor: SQLite commit", &rows);
    let median = changes.percentile_ms(50.0);
    let lower_bound = messages.percentile_ms(50.0) + rows.percentile_ms(50.0);
    out.headline("convergence", median, "ms");
    out.figure("convergence, against the two floors", median / lower_bound, "times");
    Ok(())
}

/// Times a plan and a rollback beside the install that they are about, while no turn runs.
async fn measure_plan_and_rollback(
    harness: &Harness<'_>,
    count: usize,
    samples: usize,
    out: &mut Measurements,
) -> BenchResult {
    let tenant = &harness.tenants[0];
    let (plans, installs, rollbacks) =
        (Timer::unmetered()?, Timer::unmetered()?, Timer::unmetered()?);
    for _ in 0..samples {
        let planned = tenant.plan_install(LARGE_PLUGIN_BYTES).await?;
        let installed = tenant.install(LARGE_PLUGIN_BYTES).await?;
        let rolled_back = tenant.roll_back().await?;
        for (timer, outcome) in
            [(&plans, planned), (&installs, installed), (&rollbacks, rolled_back)]
        {
            timer.record(outcome.elapsed);
            check_all_converged(harness, outcome.sessions, count)?;
        }
    }
    tenant.install(LARGE_PLUGIN_BYTES).await?;
    out.timing("convergence with no turns", &installs);
    for (name, timer) in [("plan", &plans), ("rollback", &rollbacks)] {
        out.timing(name, timer);
        let ratio = timer.percentile_ms(50.0) / installs.percentile_ms(50.0);
        out.figure(format!("{name}, against that convergence"), ratio, "times");
    }
    Ok(())
}

/// The size of a SQLite store's pages, those still in its write-ahead log included.
fn stored_bytes(harness: &Harness<'_>) -> f64 {
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let read = |path| {
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        database.query_row(sql, [], |row| row.get(0))
    };
    harness.job.database(harness.home).and_then(|path| read(path).ok()).unwrap_or(f64::NAN)
}
