//! What has been shown is kept while the store is briefly away.

use std::time::Duration;

use onbook::{ErrorCode, TurnStatus::*, Verdict};

use super::{Fixture, NOT_RESUMING, RESUMING, calls};
use crate::support::{
    chat::error_code,
    faults::{Faults, Op},
    mock::Reply,
    program::with_timeout,
};

#[tokio::test]
async fn an_answer_and_a_result_are_stored_once_whether_a_commit_fails_or_loses_its_reply() {
    let faults: [fn(&Faults, _); 2] = [|it, call| it.fail(call), |it, call| it.lose_reply(call)];
    for inject in faults {
        let fixture = Fixture::start(NOT_RESUMING).await;
        fixture.tools.set_verdict("charge", Verdict::Allow);
        for text in ["did a", "did a", "Charged.", "Charged."] {
            inject(&fixture.faults, Op::Append.with(text));
        }
        fixture.mock.script([calls(["charge a"]), Reply::say("Charged.")]);
        assert_eq!(fixture.prompt("Go").await.finish().await.unwrap().text, "Charged.");
        assert_eq!(fixture.faults.heal(), 0);

        fixture.session().unload().await;
        fixture.prompt("Next").await.finish().await.unwrap();
        assert_eq!(fixture.requests(), ["Go", "Go, , did a", "Go, , did a, Charged., Next"]);
    }
}

#[tokio::test]
async fn a_prompt_that_could_not_be_queued_never_runs() {
    let fixture = Fixture::start(RESUMING).await;
    let (_turn, gate) = fixture.start_held_turn("One").await;
    fixture.faults.fail(Op::Append.with("Lost"));
    assert_eq!(error_code(fixture.session().prompt("Lost").await), ErrorCode::StoreUnavailable);
    gate.release();
    fixture.prompt("Two").await.finish().await.unwrap();
    assert_eq!(fixture.requests(), ["One", "One, ok, Two"]);
    assert_eq!(fixture.states().await, [Done; 2]);
}

#[tokio::test]
async fn a_turn_whose_store_stays_away_goes_on_once_it_is_back() {
    let fixture = Fixture::start(|builder| builder.io_timeout(Duration::from_secs(2))).await;
    let (turn, gate) = fixture.start_held_turn("Hi").await;
    let id = turn.id();
    for _ in 0..1000 {
        fixture.faults.fail(Op::Append);
    }
    gate.release();
    let error = turn.finish().await.unwrap_err();
    assert_eq!((error.code(), error.turn()), (ErrorCode::OwnerLost, Some(id)));
    fixture.faults.heal();
    fixture.wait_for(id, Done).await;
    assert_eq!(fixture.requests(), ["Hi", "Hi"]);
}

#[tokio::test]
async fn a_session_that_could_not_be_released_goes_on_once_the_store_is_back() {
    let fixture = Fixture::start(|builder| builder.io_timeout(Duration::from_secs(1))).await;
    let (turn, gate) = fixture.start_held_turn("Hi").await;
    let id = turn.id();
    fixture.faults.fail(Op::Release);
    let claim = fixture.faults.hold(Op::Claim);
    for _ in 0..1000 {
        fixture.faults.fail(Op::Append);
    }
    gate.release();
    turn.finish().await.unwrap_err();
    with_timeout(claim.reached()).await;
    fixture.faults.heal();
    claim.release();
    fixture.wait_for(id, Done).await;
}

#[tokio::test]
async fn a_session_whose_claim_loses_its_reply_goes_on() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (turn, _gate) = fixture.start_held_turn("Hi").await;
    fixture.crash().await;
    fixture.faults.lose_reply(Op::Claim);
    fixture.launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
    assert_eq!(fixture.faults.heal(), 0);
}
