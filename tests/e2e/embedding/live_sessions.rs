//! Eviction of live sessions.

use std::time::Duration;

use futures_util::{StreamExt, future::try_join_all, stream};
use onbook::ErrorCode::LimitExceeded;
use tokio::join;

use super::{
    error_code,
    paused::{PausedEnv, settle, turn},
};
use crate::support::{env::TestEnv, faults::Op};

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_idle_session_of_any_tenant_is_evicted() {
    PausedEnv::run(
        |limits| limits.live_sessions = 3,
        async |env| {
            let mut sessions = Vec::new();
            for tenant in ["a", "b", "a"] {
                sessions.push(env.create(tenant).await.unwrap());
            }
            turn(&sessions[0]).await.unwrap();
            // Convergence does not count as a use of the session.
            env.tenant("b").await.plugins().install_from_memory(super::plugin("p")).await.unwrap();
            sessions.push(env.create("c").await.unwrap());

            let mut woken = Vec::new();
            for index in [2, 0, 3, 1, 0, 2] {
                turn(&sessions[index]).await.unwrap();
                woken.push(env.calls(Op::Claim));
            }
            assert_eq!(woken, [0, 0, 0, 1, 0, 1]);
            assert_eq!(sessions[2].transcript().await.unwrap().len(), 4);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn loading_a_session_fails_when_none_can_be_evicted() {
    PausedEnv::run(
        |limits| limits.live_sessions = 2,
        async |env| {
            let asleep = env.create("a").await.unwrap();
            let busy = env.sessions("a", 2).await;
            let (turns, refusals) = join!(try_join_all(busy.iter().map(turn)), async {
                settle().await;
                [error_code(env.create("b").await), error_code(turn(&asleep).await)]
            });
            assert_eq!((error_code(turns), refusals), (None, [Some(LimitExceeded); 2]));
            turn(&asleep).await.unwrap();
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_session_that_fails_to_open_does_not_count_as_live() {
    PausedEnv::run(
        |limits| limits.live_sessions = 1,
        async |env| {
            env.tenant("a").await.sessions().open("absent").await.unwrap_err();
            env.create("a").await.unwrap().delete().await.unwrap();
            env.create("a").await.unwrap();
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_load_a_session_once_and_it_unloads_when_idle() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let stored = env.sessions("a", 300).await;
            let idle = async || {
                tokio::time::sleep(Duration::from_secs(601)).await;
                env.calls(Op::Release)
            };
            assert_eq!(idle().await, 300);

            let sessions = env.tenant("a").await.sessions();
            assert_eq!(sessions.list(None, 1000).await.unwrap().len(), 300);
            assert_eq!(env.calls(Op::Read), 0);
            let other = sessions.get(stored[7].id()).unwrap();
            tokio::try_join!(turn(&stored[7]), turn(&other)).unwrap();
            assert_eq!((env.calls(Op::Claim), idle().await), (1, 1));
        },
    )
    .await;
}

#[tokio::test]
async fn ten_thousand_stored_sessions_are_listed_without_loading_them() {
    let (mut env, faults) = TestEnv::faulty().await;
    let stored = stream::iter(0..10_000).map(|_| env.session()).buffered(500);
    let id = stored.collect::<Vec<_>>().await[7].id().clone();
    faults.take_calls();
    env.restart().await;

    let sessions = env.tenant.sessions();
    assert_eq!(sessions.list(None, 20_000).await.unwrap().len(), 10_000);
    assert_eq!(faults.take_records_read(), 0);
    let callers = [sessions.get(&id).unwrap(), sessions.get(&id).unwrap()];
    try_join_all(callers.iter().map(turn)).await.unwrap();
    assert_eq!(faults.take_calls().iter().filter(|call| call.op == Op::Claim).count(), 1);
    assert_eq!(env.install("style", "Be brief.").await.converged, 1);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_stalled_sessions_do_not_block_convergence_of_the_rest() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let plugins = env.tenant("a").await.plugins();
            env.sessions("a", 4000).await;
            let release = env.hold(Op::Append, 2500);
            let report = plugins.install_from_memory(super::plugin("p")).await.unwrap();
            assert_eq!((report.converged, report.late.len()), (1500, 2500));
            release();
            assert_eq!(plugins.disable("p").await.unwrap().converged, 4000);
        },
    )
    .await;
}
