//! Convergence timeouts, and how stalled sessions catch up.

use std::time::Duration;

use onbook::{AgentId, ChangeKind, ErrorCode, OnStale, StopReason, WarningCode};

use super::{
    BINDING_RECORD, bound_markers,
    paused::{DEADLINE, IO_TIMEOUT, PausedEnv, settle, timed},
    rebind_count,
};
use crate::support::{faults::Op, markers::turn_warning_codes};

#[tokio::test(start_paused = true)]
async fn one_stalled_session_in_a_thousand_is_reported_late_and_catches_up() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let mut sessions = Vec::new();
        for _ in 0..1_000 {
            sessions.push(env.session().await);
        }
        let stalled = sessions.swap_remove(500);
        let hold = env.faults.hold(Op::Append.of(stalled.id()));

        let (report, waited) = timed(env.install_test_plugin(1)).await;
        assert_eq!((waited, report.elapsed_ms), (DEADLINE, 10_000));
        assert_eq!((report.converged, report.late), (999, vec![stalled.id().clone()]));
        assert!(report.failed.is_empty());
        for session in &sessions {
            assert_eq!(bound_markers(session).await, ["skill1 text1"]);
        }
        assert_eq!(bound_markers(&stalled).await, [""]);

        hold.release();
        settle().await;
        assert_eq!(bound_markers(&stalled).await, ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn several_stalled_sessions_share_one_deadline() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let mut ids = Vec::new();
        for _ in 0..3 {
            ids.push(env.session().await.id().clone());
            env.faults.hold(Op::Append);
        }
        let (mut report, waited) = timed(env.install_test_plugin(1)).await;

        ids.sort();
        report.late.sort();
        assert_eq!((waited, report.converged, report.late), (DEADLINE, 0, ids));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_stalled_round_are_merged_into_one_follow_up_round() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let session = env.session().await;
        let hold = env.faults.hold(Op::Append.with(BINDING_RECORD));
        for version in 1..=4 {
            assert_eq!(env.install_test_plugin(version).await.late, [session.id().clone()]);
        }
        hold.release();
        settle().await;

        assert_eq!(bound_markers(&session).await, ["skill4 text4"]);
        assert_eq!(rebind_count(&session).await, 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_starts_no_second_round_and_no_old_generation_is_bound() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;
        // A second round would not be blocked, and would finish.
        assert_eq!(env.install_test_plugin(2).await.late, [session.id().clone()]);
        assert_eq!(bound_markers(&session).await, [""]);

        hold.release();
        settle().await;
        assert_eq!(bound_markers(&session).await, ["skill2 text2"]);
        assert_eq!(rebind_count(&session).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_no_op_mutation_still_waits_for_a_stale_session() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;
        let release_later = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let ((report, waited), ()) = tokio::join!(timed(env.install_test_plugin(1)), release_later);

        assert_eq!((report.kind, report.converged, waited), (ChangeKind::None, 1, DEADLINE / 2));
        assert_eq!(bound_markers(&session).await, ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_a_refresh_that_ends_in_time() {
    PausedEnv::run(OnStale::Fail, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;
        let release_later = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let (turn, ()) = tokio::join!(timed(turn_warning_codes(&session)), release_later);

        assert_eq!(turn, (vec![], DEADLINE / 2));
        assert_eq!(env.request_markers(), ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_a_request_proceeds_with_the_last_good_prompt_and_warns() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        env.install_test_plugin(1).await;
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(2).await;

        assert_eq!(
            timed(turn_warning_codes(&session)).await,
            (vec![WarningCode::ConvergenceTimeout], DEADLINE)
        );
        hold.release();
        assert_eq!(turn_warning_codes(&session).await, []);
        assert_eq!(env.request_markers(), ["skill1 text1", "skill2 text2"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_stale_fail_refuses_the_turn_after_the_deadline() {
    PausedEnv::run(OnStale::Fail, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;

        let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
        assert_eq!((outcome.unwrap_err().code(), waited), (ErrorCode::StaleBinding, DEADLINE));
        assert_eq!(session.transcript().await.unwrap(), []);

        hold.release();
        assert_eq!(turn_warning_codes(&session).await, []);
        assert_eq!(env.request_markers(), ["skill1 text1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_stale_fail_refuses_immediately_after_a_failed_refresh() {
    PausedEnv::run(OnStale::Fail, async |env| {
        let session = env.session().await;
        for _ in 0..2 {
            env.faults.fail(Op::Append.with(BINDING_RECORD));
        }
        env.install_test_plugin(1).await;

        let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
        assert_eq!(
            (outcome.unwrap_err().code(), waited),
            (ErrorCode::StaleBinding, Duration::ZERO)
        );
        assert!(env.request_markers().is_empty());
    })
    .await;
}

/// A request cannot be stored while an earlier commit is pending, so the store's timeout applies
/// here.
#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_in_the_store_fails_the_turn_and_the_session_recovers() {
    for on_stale in [OnStale::Proceed, OnStale::Fail] {
        PausedEnv::run(on_stale, async |env| {
            let session = env.session().await;
            env.faults.hold(Op::Append.with(BINDING_RECORD));
            env.install_test_plugin(1).await;

            let (outcome, waited) = timed(session.prompt("Hi").await.unwrap().finish()).await;
            assert_eq!(outcome.unwrap_err().code(), ErrorCode::StoreUnavailable);
            assert_eq!(waited, IO_TIMEOUT - DEADLINE);

            assert_eq!(turn_warning_codes(&session).await, []);
            assert_eq!(env.request_markers(), ["skill1 text1"]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_waits_for_a_refresh_can_be_cancelled_at_once() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let (session, _hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;
        let turn = session.prompt("Hi").await.unwrap();
        settle().await;
        turn.cancel();

        let (outcome, waited) = timed(turn.finish()).await;
        assert_eq!((outcome.unwrap().stop, waited), (StopReason::Cancelled, Duration::ZERO));
        assert!(env.request_markers().is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_round_delays_a_new_agent_by_one_deadline_but_not_a_new_session() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;

        let (agent, waited) = timed(session.start_agent("default")).await;
        assert_eq!(waited, DEADLINE);
        let (_, waited) = timed(session.agent(AgentId::MAIN).fork()).await;
        assert_eq!(waited, DEADLINE);
        assert_eq!(timed(env.session()).await.1, Duration::ZERO);
        assert_eq!(bound_markers(&session).await, ["", "skill1 text1", ""]);

        agent.unwrap().prompt("Hi").await.unwrap().finish().await.unwrap();
        assert_eq!(env.request_markers(), ["skill1 text1"]);
        hold.release();
        settle().await;
        assert_eq!(bound_markers(&session).await, ["skill1 text1"; 3]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fork_made_during_a_round_waits_for_it_and_needs_no_refresh_of_its_own() {
    PausedEnv::run(OnStale::Proceed, async |env| {
        let (session, hold) = env.stalled_session().await;
        env.install_test_plugin(1).await;
        let release_later = async {
            tokio::time::sleep(DEADLINE / 2).await;
            hold.release();
        };
        let main = session.agent(AgentId::MAIN);
        let ((fork, waited), ()) = tokio::join!(timed(main.fork()), release_later);

        assert_eq!((fork.is_ok(), waited), (true, DEADLINE / 2));
        assert_eq!(bound_markers(&session).await, ["skill1 text1"; 2]);
        assert_eq!(rebind_count(&session).await, 1);
    })
    .await;
}
