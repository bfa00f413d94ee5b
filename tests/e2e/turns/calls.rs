//! A call takes effect at most once.

use onbook::{TurnStatus::*, Verdict};

use super::{Fixture, INTERRUPTED, NOT_RESUMING, NOT_RUN, RESUMING, Setup, calls, task};
use crate::support::{faults::Op, mock::Reply, program::with_timeout};

/// A fixture whose tools need no approval.
async fn start(setup: Setup) -> Fixture {
    let fixture = Fixture::start(setup).await;
    fixture.tools.set_verdict("charge", Verdict::Allow);
    fixture.tools.set_verdict("put", Verdict::Allow);
    fixture
}

#[tokio::test]
async fn of_the_calls_that_had_started_only_reads_and_idempotent_ones_run_again() {
    for (call, is_repeated) in [("charge slow", false), ("put slow", true), ("look slow", true)] {
        let mut fixture = start(RESUMING).await;
        fixture.mock.script([calls(["charge before", call, "charge after"])]);
        let turn = fixture.prompt("Go").await;
        fixture.tools.wait_for_calls(2).await;
        fixture.crash().await;
        fixture.tools.release("slow");
        fixture.launch(RESUMING).await;

        fixture.wait_for(turn.id(), Done).await;
        if is_repeated {
            assert_eq!(fixture.results(), ["did before", "did slow", "did after"]);
            assert_eq!(fixture.tools.ran(), ["before", "slow", "slow", "after"]);
            let calls = fixture.tools.calls.borrow();
            assert_eq!(calls[1], calls[2], "the id of a call never changes");
            assert_ne!(calls[0].1, calls[1].1);
        } else {
            assert_eq!(fixture.results(), ["did before", INTERRUPTED, "did after"]);
            assert_eq!(fixture.tools.ran(), ["before", "slow", "after"]);
        }
        assert_eq!(fixture.requests().len(), 2);
    }
}

#[tokio::test]
async fn a_call_runs_only_after_its_start_is_stored() {
    for is_stored in [false, true] {
        let mut fixture = start(RESUMING).await;
        let commit = Op::Append.with("call_started");
        let faults = &fixture.faults;
        let hold = if is_stored { faults.hold_reply(commit) } else { faults.hold(commit) };
        fixture.mock.script([calls(["charge a"])]);
        let turn = fixture.prompt("Go").await;
        with_timeout(hold.reached()).await;
        fixture.crash().await;
        assert!(fixture.tools.ran().is_empty());

        fixture.launch(RESUMING).await;
        fixture.wait_for(turn.id(), Done).await;
        assert_eq!(fixture.results(), [if is_stored { INTERRUPTED } else { "did a" }]);
        assert_eq!(fixture.tools.ran().len(), usize::from(!is_stored));
    }
}

#[tokio::test]
async fn an_interrupted_turn_tells_the_model_which_calls_may_have_run() {
    let mut fixture = start(NOT_RESUMING).await;
    fixture.mock.script([calls(["charge before", "put slow", "charge after"])]);
    fixture.prompt("Go").await;
    fixture.tools.wait_for_calls(2).await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    fixture.prompt("Well?").await.finish().await.unwrap();
    assert_eq!(fixture.results(), ["did before", INTERRUPTED, NOT_RUN]);
    assert_eq!(fixture.tools.ran(), ["before", "slow"]);
}

#[tokio::test]
async fn subagents_resume_with_their_parents() {
    let mut fixture = start(RESUMING).await;
    fixture.mock.script([task("Outer"), task("Inner"), calls(["charge a", "charge slow"])]);
    let turn = fixture.prompt("Go").await;
    fixture.tools.wait_for_calls(2).await;

    let gate = fixture.mock.hold();
    fixture.crash_and_launch(RESUMING).await;
    with_timeout(gate.reached()).await;
    fixture.mock.script([Reply::say("Inner done"), Reply::say("Outer done")]);
    fixture.crash_and_launch(RESUMING).await;

    fixture.wait_for(turn.id(), Done).await;
    let inner = format!("Inner, , did a, {INTERRUPTED}");
    assert_eq!(
        fixture.requests(),
        ["Go", "Outer", "Inner", &inner, &inner, "Outer, , Inner done", "Go, , Outer done"]
    );
    assert_eq!(fixture.tools.ran(), ["a", "slow"]);
    assert_eq!(fixture.session().inspect().await.unwrap().agents.len(), 1);
}

#[tokio::test]
async fn an_idempotent_call_does_not_run_again_if_it_now_needs_an_approval() {
    for verdict in [Verdict::Ask, Verdict::AskAdmin] {
        let mut fixture = start(RESUMING).await;
        fixture.mock.script([calls(["put slow"])]);
        let turn = fixture.prompt("Go").await;
        fixture.tools.wait_for_calls(1).await;
        fixture.tools.set_verdict("put", verdict);
        fixture.crash_and_launch(RESUMING).await;
        fixture.wait_for(turn.id(), Done).await;
        assert_eq!(fixture.results(), [INTERRUPTED]);
        assert_eq!(fixture.tools.ran(), ["slow"]);
    }
}
