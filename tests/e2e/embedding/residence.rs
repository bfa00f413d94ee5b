//! Which sessions stay in memory.

use std::time::Duration;

use futures_util::{StreamExt, future::try_join_all, stream};
use onbook::ErrorCode::LimitExceeded;
use tokio::join;

use super::{
    code,
    paused::{Paused, settle, turn},
};
use crate::support::{faults::Op, world::World};

#[tokio::test(start_paused = true)]
async fn the_longest_idle_session_of_any_tenant_makes_room() {
    Paused::run(
        |limits| limits.live_sessions = 3,
        async |it| {
            let mut sessions = Vec::new();
            for tenant in ["a", "b", "a"] {
                sessions.push(it.create(tenant).await.unwrap());
            }
            turn(&sessions[0]).await.unwrap();
            // Converging is no use of a session.
            it.tenant("b").await.plugins().install_from_memory(super::plugin("p")).await.unwrap();
            sessions.push(it.create("c").await.unwrap());

            let mut woken = Vec::new();
            for index in [2, 0, 3, 1, 0, 2] {
                turn(&sessions[index]).await.unwrap();
                woken.push(it.calls(Op::Claim));
            }
            assert_eq!(woken, [0, 0, 0, 1, 0, 1]);
            assert_eq!(sessions[2].transcript().await.unwrap().len(), 4);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_no_session_idle_another_is_refused_and_no_turn_is_harmed() {
    Paused::run(
        |limits| limits.live_sessions = 2,
        async |it| {
            let asleep = it.create("a").await.unwrap();
            let busy = it.sessions("a", 2).await;
            let (turns, refusals) = join!(try_join_all(busy.iter().map(turn)), async {
                settle().await;
                [code(it.create("b").await), code(turn(&asleep).await)]
            });
            assert_eq!((code(turns), refusals), (None, [Some(LimitExceeded); 2]));
            turn(&asleep).await.unwrap();
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_session_that_fails_to_open_takes_no_room() {
    Paused::run(
        |limits| limits.live_sessions = 1,
        async |it| {
            it.tenant("a").await.sessions().open("absent").await.unwrap_err();
            it.create("a").await.unwrap().delete().await.unwrap();
            it.create("a").await.unwrap();
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn of_many_stored_sessions_two_callers_wake_one_and_it_unloads_when_idle() {
    Paused::run(
        |_| {},
        async |it| {
            let stored = it.sessions("a", 300).await;
            let idle = async || {
                tokio::time::sleep(Duration::from_secs(601)).await;
                it.calls(Op::Release)
            };
            assert_eq!(idle().await, 300);

            let sessions = it.tenant("a").await.sessions();
            assert_eq!(sessions.list(None, 1000).await.unwrap().len(), 300);
            assert_eq!(it.calls(Op::Read), 0);
            let other = sessions.get(stored[7].id()).unwrap();
            tokio::try_join!(turn(&stored[7]), turn(&other)).unwrap();
            assert_eq!((it.calls(Op::Claim), idle().await), (1, 1));
        },
    )
    .await;
}

#[tokio::test]
async fn after_a_restart_ten_thousand_sessions_are_listed_unread_and_two_callers_wake_one() {
    let (mut world, faults) = World::faulty().await;
    let stored = stream::iter(0..10_000).map(|_| world.session()).buffered(500);
    let id = stored.collect::<Vec<_>>().await[7].id().clone();
    faults.take_calls();
    world.restart().await;

    let sessions = world.tenant.sessions();
    assert_eq!(sessions.list(None, 20_000).await.unwrap().len(), 10_000);
    assert_eq!(faults.take_records_read(), 0);
    let callers = [sessions.get(&id).unwrap(), sessions.get(&id).unwrap()];
    try_join_all(callers.iter().map(turn)).await.unwrap();
    assert_eq!(faults.take_calls().iter().filter(|call| call.op == Op::Claim).count(), 1);
    assert_eq!(world.install("style", "Be brief.").await.converged, 1);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_wedged_sessions_keep_a_change_from_none_of_the_rest() {
    Paused::run(
        |_| {},
        async |it| {
            let plugins = it.tenant("a").await.plugins();
            it.sessions("a", 4000).await;
            let release = it.hold(Op::Append, 2500);
            let report = plugins.install_from_memory(super::plugin("p")).await.unwrap();
            assert_eq!((report.converged, report.late.len()), (1500, 2500));
            release();
            assert_eq!(plugins.disable("p").await.unwrap().converged, 4000);
        },
    )
    .await;
}
