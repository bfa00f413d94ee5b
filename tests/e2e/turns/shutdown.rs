//! A shutdown or a drain hands turns over, or says that they will never run.

use std::{pin::pin, time::Duration};

use futures_util::FutureExt;
use onbook::{
    Approval::AllowOnce, ErrorCode, Prompt, StopReason, TurnStatus::*, Verdict, server::Server,
};

use super::{Fixture, NOT_RESUMING, RESUMING, calls};
use crate::support::{chat::error_code, faults::Op, mock::DEFAULT_ANSWER, program::with_timeout};

const LONG_DRAIN: Duration = Duration::from_secs(600);

fn server(fixture: &Fixture) -> Server {
    Server::new(fixture.env().runtime.clone())
}

#[tokio::test]
async fn a_drain_that_times_out_leaves_its_turns_to_the_next_process() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (running, _gate) = fixture.start_held_turn("One").await;
    let queued = fixture.prompt("Two").await;
    let last = queued.id();
    server(&fixture).drain(Duration::ZERO).await.unwrap();
    for turn in [running, queued] {
        let id = turn.id();
        let error = turn.finish().await.unwrap_err();
        assert_eq!((error.code(), error.turn()), (ErrorCode::OwnerLost, Some(id)));
    }
    fixture.launch(RESUMING).await;
    fixture.wait_for(last, Done).await;
    assert_eq!(fixture.requests(), ["One", "One", "One, ok, Two"]);
}

#[tokio::test]
async fn where_turns_are_not_resumed_a_queued_prompt_is_told_that_it_will_never_run() {
    let mut fixture = Fixture::start(NOT_RESUMING).await;
    let (running, _gate) = fixture.start_held_turn("One").await;
    let queued = fixture.prompt(Prompt::new("Two").key("k")).await;
    server(&fixture).drain(Duration::ZERO).await.unwrap();
    assert_eq!(running.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(error_code(queued.finish().await), ErrorCode::ShutDown);

    fixture.launch(RESUMING).await;
    fixture.prompt("Three").await.finish().await.unwrap();
    assert_eq!(fixture.states().await, [Cancelled, Failed, Done]);
    assert!(!fixture.mock.last().texts().contains(&"Two".to_owned()));
    fixture.prompt(Prompt::new("Two").key("k")).await.finish().await.unwrap();
}

#[tokio::test]
async fn a_hand_over_does_not_count_as_a_crash() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (turn, _gate) = fixture.start_held_turn("Hi").await;
    for _ in 0..4 {
        fixture.shut_down().await;
        let gate = fixture.mock.hold();
        fixture.launch(RESUMING).await;
        with_timeout(gate.reached()).await;
    }
    fixture.shut_down().await;
    fixture.launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
    assert_eq!(fixture.requests(), ["Hi"; 6]);
}

#[tokio::test]
async fn a_drain_lets_a_call_finish_and_hands_the_turn_over_before_its_next_step() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.tools.set_verdict("charge", Verdict::Allow);
    fixture.mock.script([calls(["charge slow"])]);
    let turn = fixture.prompt("Go").await;
    fixture.tools.wait_for_calls(1).await;
    let server = server(&fixture);
    let (drained, ()) = tokio::join!(biased; with_timeout(server.drain(LONG_DRAIN)), async { fixture.tools.release("slow") });
    drained.unwrap();
    assert_eq!(fixture.requests(), ["Go"]);

    fixture.launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
    assert_eq!(fixture.requests(), ["Go", "Go, , did slow"]);
    assert_eq!(fixture.tools.ran(), ["slow"]);
}

#[tokio::test]
async fn a_waiting_turn_does_not_hold_up_a_drain() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.mock.script([calls(["charge a"])]);
    let turn = fixture.prompt("Go").await;
    let input = fixture.wait_for(turn.id(), Waiting).await.inputs.remove(0);
    with_timeout(server(&fixture).drain(LONG_DRAIN)).await.unwrap();
    assert_eq!(error_code(turn.finish().await), ErrorCode::OwnerLost);

    fixture.launch(RESUMING).await;
    fixture.answer(&input, AllowOnce).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Go, , did a"]);
}

#[tokio::test]
async fn a_turn_whose_answer_is_being_stored_at_a_shutdown_gives_that_answer() {
    let fixture = Fixture::start(RESUMING).await;
    let commit = fixture.faults.hold(Op::Append.with(DEFAULT_ANSWER));
    let turn = fixture.prompt("Hi").await;
    with_timeout(commit.reached()).await;
    let mut shutdown = pin!(fixture.env().runtime.shutdown());
    assert!(shutdown.as_mut().now_or_never().is_none());
    commit.release();
    shutdown.await.unwrap();
    assert_eq!(turn.finish().await.unwrap().text, DEFAULT_ANSWER);
}

#[tokio::test]
async fn a_cancel_ends_a_turn_that_a_drain_is_handing_over() {
    let fixture = Fixture::start(RESUMING).await;
    let gate = fixture.mock.hold();
    fixture.env().session().await.prompt("Keeps the drain going").await.unwrap();
    with_timeout(gate.reached()).await;
    fixture.mock.script([calls(["look slow"])]);
    let turn = fixture.prompt("Go").await;
    fixture.tools.wait_for_calls(1).await;

    let suspension = fixture.faults.hold(Op::Append.with("turn_suspended"));
    let server = server(&fixture);
    let mut drain = pin!(server.drain(LONG_DRAIN));
    assert!(drain.as_mut().now_or_never().is_none());
    fixture.tools.release("slow");
    with_timeout(suspension.reached()).await;
    fixture.session().cancel().await;
    suspension.release();
    assert_eq!(with_timeout(turn.finish()).await.unwrap().stop, StopReason::Cancelled);
}
