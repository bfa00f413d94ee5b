//! Fairness between tenants under load.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use onbook::{ErrorCode::LimitExceeded, Session};
use tokio::{join, time::Instant};

use super::{
    error_code,
    paused::{ANSWER_DELAY, PausedEnv, settle, turn},
    plugin,
};
use crate::support::faults::Op;

const FLOOD: usize = 600;

async fn count_admitted(sessions: &[Session]) -> usize {
    let mut count = 0;
    for result in join_all(sessions.iter().map(turn)).await {
        match error_code(result) {
            None => count += 1,
            Some(code) => assert_eq!(code, LimitExceeded),
        }
    }
    count
}

#[tokio::test(start_paused = true)]
async fn a_full_runtime_admits_a_tenant_up_to_its_fair_share() {
    PausedEnv::run(
        |limits| limits.running_turns = 6,
        async |env| {
            let busy = env.sessions("loud", 8).await;
            let second = env.sessions("second", 8).await;
            let third = env.sessions("third", 8).await;
            let later = async {
                settle().await;
                join!(count_admitted(&second), async {
                    settle().await;
                    count_admitted(&third).await
                })
            };
            assert_eq!(join!(count_admitted(&busy), later), (6, (3, 2)));
            assert_eq!(count_admitted(&third).await, 6);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_turn_does_not_queue_behind_another_tenants_flood_of_turns() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let busy = env.sessions("loud", FLOOD).await;
            let quiet = env.create("quiet").await.unwrap();
            let flood =
                try_join_all(busy.iter().map(|session| session.prompt("Hi"))).await.unwrap();
            turn(&quiet).await.unwrap();
            try_join_all(flood.into_iter().map(|turn| turn.finish())).await.unwrap();
            let ahead = env.requested_by.lock().iter().position(|id| id == quiet.id()).unwrap();
            assert!(ahead < FLOOD / 3, "{ahead} requests ran before the quiet tenant's");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn store_concurrency_is_limited_only_when_another_tenant_is_active() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let _live = env.sessions("loud", FLOOD).await;
            let plugins = env.tenant("loud").await.plugins();
            let in_store = async |id| {
                let release = env.hold(Op::Append, FLOOD);
                env.calls(Op::Append);
                let (report, calls) = join!(plugins.install_from_memory(plugin(id)), async {
                    settle().await;
                    let calls = env.calls(Op::Append);
                    release();
                    calls
                });
                assert_eq!(report.unwrap().converged, FLOOD);
                calls
            };
            assert_eq!(in_store("loud-1").await, FLOOD);
            env.create("quiet").await.unwrap();
            assert_eq!(in_store("loud-2").await, 256);
            tokio::time::sleep(Duration::from_secs(10)).await;
            assert_eq!(in_store("loud-3").await, FLOOD);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn another_tenants_stalled_convergence_does_not_delay_a_turn() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let _live = env.sessions("loud", FLOOD).await;
            let quiet = env.create("quiet").await.unwrap();
            let release = env.hold(Op::Append.with("@loud"), FLOOD);
            let plugins = env.tenant("loud").await.plugins();
            let (report, took) = join!(plugins.install_from_memory(plugin("loud")), async {
                settle().await;
                let start = Instant::now();
                turn(&quiet).await.unwrap();
                start.elapsed()
            });
            assert_eq!((report.unwrap().late.len(), took), (FLOOD, ANSWER_DELAY));
            release();
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_session_creations_is_throttled_and_refused_past_the_limit() {
    PausedEnv::run(
        |limits| limits.pending_changes = 100,
        async |env| {
            env.create("quiet").await.unwrap();
            let release = env.hold(Op::CheckCwd, 100);
            let plugins = env.tenant("loud").await.plugins();
            env.calls(Op::CheckCwd);
            let (flood, ()) = join!(join_all((0..150).map(|_| env.create("loud"))), async {
                settle().await;
                assert_eq!(env.calls(Op::CheckCwd), 32);
                assert_eq!(error_code(plugins.reload().await), Some(LimitExceeded));
                // Stalled creations give up their slots, and do not count against other tenants.
                tokio::time::sleep(Duration::from_secs(1)).await;
                assert_eq!(env.calls(Op::CheckCwd), 68);
                env.create("quiet").await.unwrap();
                release();
            });
            let codes: Vec<_> = flood.into_iter().filter_map(error_code).collect();
            assert_eq!(codes, [LimitExceeded; 50]);
            env.create("loud").await.unwrap();
        },
    )
    .await;
}
