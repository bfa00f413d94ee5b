//! Every wait for a convergence ends, and stalled work catches up by itself.

use std::time::Duration;

use onbook::{AgentId, ChangeKind, ErrorCode, OnStale, StopReason, WarningCode};

use super::{
    BOUND, bound,
    paused::{DEADLINE, IO_TIMEOUT, Paused, settle, timed},
    rebinds,
};
use crate::support::{faults::Op, marks::warned};

#[tokio::test(start_paused = true)]
async fn one_wedged_session_in_a_thousand_costs_one_deadline_is_named_and_catches_up() {
    Paused::run(OnStale::Proceed, async |world| {
        let mut sessions = Vec::new();
        for _ in 0..1_000 {
            sessions.push(world.session().await);
        }
        let wedged = sessions.swap_remove(500);
        let hold = world.faults.hold(Op::Append.of(wedged.id()));

        let (report, waited) = timed(world.install_kit(1)).await;
        assert_eq!((waited, report.elapsed_ms), (DEADLINE, 10_000));
        assert_eq!((report.converged, report.late), (999, vec![wedged.id().clone()]));
        assert!(report.failed.is_empty());
        for session in &sessions {
            assert_eq!(bound(session).await, ["skill1 text1"]);
        }
        assert_eq!(bound(&wedged).await, [""]);

        hold.release();
        settle().await;
        assert_eq!(bound(&wedged).await, ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn several_wedged_sessions_share_one_deadline() {
    Paused::run(OnStale::Proceed, async |world| {
        let mut ids = Vec::new();
        for _ in 0..3 {
            ids.push(world.session().await.id().clone());
            world.faults.hold(Op::Append);
        }
        let (mut report, waited) = timed(world.install_kit(1)).await;

        ids.sort();
        report.late.sort();
        assert_eq!((waited, report.converged, report.late), (DEADLINE, 0, ids));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_stalled_round_merge_into_one_more_which_runs_by_itself() {
    Paused::run(OnStale::Proceed, async |world| {
        let session = world.session().await;
        let hold = world.faults.hold(Op::Append.with(BOUND));
        for version in 1..=4 {
            assert_eq!(world.install_kit(version).await.late, [session.id().clone()]);
        }
        hold.release();
        settle().await;

        assert_eq!(bound(&session).await, ["skill4 text4"]);
        assert_eq!(rebinds(&session).await, 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deadline_starts_no_second_round_and_the_stalled_one_never_binds_an_old_generation() {
    Paused::run(OnStale::Proceed, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;
        // A second round would read the project unhindered, and finish.
        assert_eq!(world.install_kit(2).await.late, [session.id().clone()]);
        assert_eq!(bound(&session).await, [""]);

        hold.release();
        settle().await;
        assert_eq!(bound(&session).await, ["skill2 text2"]);
        assert_eq!(rebinds(&session).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_mutation_that_changes_nothing_still_waits_for_a_session_that_is_behind() {
    Paused::run(OnStale::Proceed, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;
        let clear = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let ((report, waited), ()) = tokio::join!(timed(world.install_kit(1)), clear);

        assert_eq!((report.kind, report.converged, waited), (ChangeKind::None, 1, DEADLINE / 2));
        assert_eq!(bound(&session).await, ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_a_refresh_that_ends_in_time() {
    Paused::run(OnStale::Fail, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;
        let clear = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let (turn, ()) = tokio::join!(timed(warned(&session)), clear);

        assert_eq!(turn, (vec![], DEADLINE / 2));
        assert_eq!(world.sent(), ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_a_request_proceeds_with_the_last_good_prompt_and_warns() {
    Paused::run(OnStale::Proceed, async |world| {
        world.install_kit(1).await;
        let (session, hold) = world.wedged_session().await;
        world.install_kit(2).await;

        assert_eq!(
            timed(warned(&session)).await,
            (vec![WarningCode::ConvergenceTimeout], DEADLINE)
        );
        hold.release();
        assert_eq!(warned(&session).await, []);
        assert_eq!(world.sent(), ["skill1 text1", "skill2 text2"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_a_strict_host_refuses_the_turn_and_sends_nothing() {
    Paused::run(OnStale::Fail, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;

        let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
        assert_eq!((outcome.unwrap_err().code(), waited), (ErrorCode::StaleBinding, DEADLINE));
        assert_eq!(session.transcript().await.unwrap(), []);

        hold.release();
        assert_eq!(warned(&session).await, []);
        assert_eq!(world.sent(), ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_strict_host_refuses_after_a_failed_refresh_without_waiting() {
    Paused::run(OnStale::Fail, async |world| {
        let session = world.session().await;
        for _ in 0..2 {
            world.faults.fail(Op::Append.with(BOUND));
        }
        world.install_kit(1).await;

        let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
        assert_eq!(
            (outcome.unwrap_err().code(), waited),
            (ErrorCode::StaleBinding, Duration::ZERO)
        );
        assert!(world.sent().is_empty());
    })
    .await;
}

/// No request can be stored behind a commit that has not ended, so here the store's deadline
/// decides.
#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_in_the_store_fails_the_turn_and_the_session_returns_by_replay() {
    for on_stale in [OnStale::Proceed, OnStale::Fail] {
        Paused::run(on_stale, async |world| {
            let session = world.session().await;
            world.faults.hold(Op::Append.with(BOUND));
            world.install_kit(1).await;

            let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
            assert_eq!(outcome.unwrap_err().code(), ErrorCode::StoreUnavailable);
            assert_eq!(waited, IO_TIMEOUT - DEADLINE);

            assert_eq!(warned(&session).await, []);
            assert_eq!(world.sent(), ["skill1 text1"]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_waits_for_a_refresh_can_be_cancelled_at_once() {
    Paused::run(OnStale::Proceed, async |world| {
        let (session, _hold) = world.wedged_session().await;
        world.install_kit(1).await;
        let turn = session.prompt("Hi").await.unwrap();
        settle().await;
        turn.cancel();

        let (outcome, waited) = timed(turn.finish()).await;
        assert_eq!((outcome.unwrap().stop, waited), (StopReason::Cancelled, Duration::ZERO));
        assert!(world.sent().is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wedged_round_delays_a_new_agent_by_one_deadline_and_a_new_session_not_at_all() {
    Paused::run(OnStale::Proceed, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;

        let (agent, waited) = timed(session.start_agent("default")).await;
        assert_eq!(waited, DEADLINE);
        let (_, waited) = timed(session.agent(AgentId::MAIN).fork()).await;
        assert_eq!(waited, DEADLINE);
        assert_eq!(timed(world.session()).await.1, Duration::ZERO);
        assert_eq!(bound(&session).await, ["", "skill1 text1", ""]);

        agent.unwrap().prompt("Hi").await.unwrap().finish().await.unwrap();
        assert_eq!(world.sent(), ["skill1 text1"]);
        hold.release();
        settle().await;
        assert_eq!(bound(&session).await, ["skill1 text1"; 3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fork_made_during_a_round_waits_for_it_and_needs_no_refresh_of_its_own() {
    Paused::run(OnStale::Proceed, async |world| {
        let (session, hold) = world.wedged_session().await;
        world.install_kit(1).await;
        let clear = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let main = session.agent(AgentId::MAIN);
        let ((fork, waited), ()) = tokio::join!(timed(main.fork()), clear);

        assert_eq!((fork.is_ok(), waited), (true, DEADLINE / 2));
        assert_eq!(bound(&session).await, ["skill1 text1"; 2]);
        assert_eq!(rebinds(&session).await, 1);
    })
    .await;
}
