//! Tenant isolation: whether one tenant can affect another's requests or latency.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use onbook::{Change, Error, ErrorCode, HookError, Participant, async_trait};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::common::{LARGE_PLUGIN_BYTES, SMALL_PLUGIN_BYTES};
use crate::bench::{
    driver::{BenchSession, Harness, SessionPool},
    error::BenchResult,
    load::{self, SETUP_CONCURRENCY},
    measurements::{Measurements, Timer},
};

const QUIET_SESSIONS: usize = 64;
/// How long the flood waits after a refusal.
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Every tenant takes a turn, changes its plugin and takes another. The mock checks each request.
pub async fn tenants(harness: &Harness<'_>, out: &mut Measurements) -> BenchResult {
    let pacing = harness.job.options.pacing_or(100);
    let turns = Timer::start(&harness.stats)?;
    let changes = Timer::unmetered()?;
    let exercise = async |index: usize| {
        let tenant = &harness.tenants[index];
        let session = BenchSession::create(tenant).await?;
        turns.time(session.turn(pacing)).await?;
        changes.record(tenant.install(SMALL_PLUGIN_BYTES).await?.elapsed);
        turns.time(session.turn(pacing)).await
    };
    let served =
        load::concurrently("serving tenants", harness.tenants.len(), SETUP_CONCURRENCY, exercise)
            .await?;
    out.timing("turn", &turns);
    out.timing("plugin change", &changes);
    out.figure("got their own text and no other", served.len() as f64, "tenants");
    Ok(())
}

/// Times a quiet tenant's turns alone, and then beside each kind of load from a noisy tenant.
pub async fn neighbours(
    harness: &Harness<'_>,
    noisy_sessions: usize,
    out: &mut Measurements,
) -> BenchResult {
    let options = &harness.job.options;
    let noisy = &harness.tenants[1];
    let pacing = options.pacing_or(100);
    let duration = options.duration_or(10);
    let quiet =
        SessionPool::new(&harness.tenants[0], options.full_or_quick(QUIET_SESSIONS, 16)).await?;
    let noisy_pool = SessionPool::new(noisy, noisy_sessions).await?;
    let keep_going = Cell::new(true);
    let time_quiet_turns = async |label| {
        let timer = Timer::unmetered()?;
        let turn = async |slot, due| {
            timer.record(quiet.turn(slot, pacing, due).await?);
            Ok(())
        };
        load::at_rate(label, options.rate.unwrap_or(100), duration, turn).await?;
        keep_going.set(false);
        BenchResult::Ok(timer)
    };
    time_quiet_turns("warming up").await?;
    let alone = time_quiet_turns("alone").await?;
    out.timing("quiet turn alone", &alone);
    let report = |out: &mut Measurements, noise: &str, timer: &Timer| {
        out.timing(format!("quiet turn beside {noise}"), timer);
        out.figure(
            format!("p99 beside {noise}, against alone"),
            timer.percentile_ms(99.0) / alone.percentile_ms(99.0),
            "times",
        );
    };

    let flood = Timer::start(&harness.stats)?;
    let refused = Cell::new(0);
    let flood_turn = async |slot| {
        match noisy_pool.turn(slot, pacing, Instant::now()).await {
            Ok(time) => flood.record(time),
            Err(error)
                if error.downcast_ref().map(Error::code) == Some(ErrorCode::LimitExceeded) =>
            {
                refused.update(|count| count + 1);
                sleep(RETRY_DELAY).await;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    };
    keep_going.set(true);
    let flooding = load::closed_loop(noisy_sessions, || keep_going.get(), flood_turn);
    report(out, "a flood", &tokio::try_join!(flooding, time_quiet_turns("beside a flood"))?.1);
    out.figure("flood", flood.per_second(), "turns a second");
    out.figure("flood, refused as over a limit", refused.get().into(), "turns");
    out.timing("flooding turn", &flood);

    keep_going.set(true);
    let change = async |_| noisy.install(LARGE_PLUGIN_BYTES).await.map(drop);
    let changing = load::closed_loop(1, || keep_going.get(), change);
    report(
        out,
        "endless changes",
        &tokio::try_join!(changing, time_quiet_turns("beside changes"))?.1,
    );

    // Only the embedding API can add a participant that blocks the barrier.
    let Some(embedded) = noisy.embedded() else { return Ok(()) };
    let release = CancellationToken::new();
    embedded.plugins().join_barrier(BlockingParticipant(release.clone()));
    let blocked_install = async {
        noisy.install(LARGE_PLUGIN_BYTES).await?;
        if !release.is_cancelled() {
            return Err("the convergence was not wedged".into());
        }
        Ok(())
    };
    let quiet_turns = async {
        let timer = time_quiet_turns("beside a wedge").await;
        release.cancel();
        timer
    };
    report(out, "a wedged convergence", &tokio::try_join!(blocked_install, quiet_turns)?.1);
    Ok(())
}

/// Holds a tenant's barrier until it is released.
struct BlockingParticipant(CancellationToken);

#[async_trait]
impl Participant for BlockingParticipant {
    fn name(&self) -> &str {
        "wedge"
    }

    async fn converge(&self, _: &Change) -> std::result::Result<(), HookError> {
        self.0.cancelled().await;
        Ok(())
    }
}
