//! Each kind of bad request has its own error, and changes nothing.

use futures_util::future::join_all;
use onbook::{
    Approval::{AllowOnce, Reject},
    ErrorCode, InputAnswer, InputId, Prompt, TurnId,
    TurnStatus::*,
};

use super::{Fixture, NOT_RESUMING, RESUMING, calls, client_tools};
use crate::support::chat::error_code;

/// Asserts that `request` fails with `code`, and leaves the log and the open inputs as they were.
async fn assert_refused<T>(
    fixture: &Fixture,
    request: impl Future<Output = onbook::Result<T>>,
    code: ErrorCode,
) {
    let state = async || (fixture.session().export().await, fixture.inputs().list().await);
    let before = state().await;
    assert_eq!(error_code(request.await), code);
    assert_eq!(state().await, before);
}

#[tokio::test]
async fn an_unknown_input_or_turn_is_not_found() {
    let fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let known = input.id().to_string();
    let inputs = fixture.inputs();
    for text in [format!("{known}0"), format!("0{known}")] {
        let id: InputId = text.parse().unwrap();
        assert_refused(&fixture, inputs.answer(&id, AllowOnce), ErrorCode::InputNotFound).await;
    }
    assert_eq!(error_code("no id".parse::<InputId>()), ErrorCode::InputNotFound);
    let other = fixture.env().runtime.tenant("other").open().await.unwrap().inputs();
    assert_refused(&fixture, other.answer(input.id(), AllowOnce), ErrorCode::InputNotFound).await;

    let session = fixture.session();
    let id: TurnId = "t0000000000000007".parse().unwrap();
    assert_refused(&fixture, session.turn(id), ErrorCode::TurnNotFound).await;
    assert_refused(&fixture, session.turns(Some(id), 1), ErrorCode::TurnNotFound).await;
    assert_refused(&fixture, session.cancel_turn(id), ErrorCode::TurnNotFound).await;
    assert_refused(&fixture, session.resume_turn(id), ErrorCode::TurnNotFound).await;
}

#[tokio::test]
async fn an_input_has_expired_once_its_time_has_run_out_or_its_turn_has_ended() {
    for is_cancelled in [false, true] {
        let mut fixture = Fixture::start(RESUMING).await;
        let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
        if is_cancelled {
            fixture.session().cancel().await;
            fixture.wait_for(input.turn_id, Cancelled).await;
        }
        fixture.crash_and_launch(NOT_RESUMING).await;
        fixture.clock.add_minutes(if is_cancelled { 0 } else { 24 * 60 + 1 });
        let inputs = fixture.inputs();
        let answering = inputs.answer(input.id(), AllowOnce);
        assert_refused(&fixture, answering, ErrorCode::InputExpired).await;
    }
}

#[tokio::test]
async fn only_the_first_answer_counts_before_and_after_its_turn_goes_on() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    fixture.answer(&input, Reject).await;
    let again = async |fixture: &Fixture| fixture.inputs().answer(input.id(), AllowOnce).await;
    assert_refused(&fixture, again(&fixture), ErrorCode::InputAnswered).await;

    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_refused(&fixture, again(&fixture), ErrorCode::InputAnswered).await;
    assert!(fixture.tools.ran().is_empty());
}

#[tokio::test]
async fn of_answers_that_race_from_two_processes_the_model_gets_the_one_that_succeeded() {
    let fixture = client_tools::start().await;
    let input = fixture.start_waiting_turn([calls(["locate me"])]).await;
    let other = fixture.other_process(RESUMING).await;
    let inputs = [fixture.inputs(), other.tenant.inputs()];
    let answer = |n: usize| inputs[n % 2].answer(input.id(), InputAnswer::result(n.to_string()));
    let mut winners = Vec::new();
    for (n, result) in join_all((0..8).map(answer)).await.into_iter().enumerate() {
        match result {
            Ok(()) => winners.push(n.to_string()),
            Err(error) => assert_eq!(error.code(), ErrorCode::InputAnswered),
        }
    }
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.results(), winners);
}

#[tokio::test]
async fn an_answer_of_the_wrong_kind_or_size_leaves_the_input_open() {
    let fixture = client_tools::start().await;
    let inputs = fixture.inputs();
    let approval = fixture.start_waiting_turn([calls(["pay a"])]).await;
    for (answer, code) in [
        (InputAnswer::result("Paid."), ErrorCode::InvalidInput),
        (InputAnswer::reject("x".repeat(65 * 1024)), ErrorCode::LimitExceeded),
    ] {
        assert_refused(&fixture, inputs.answer(approval.id(), answer), code).await;
    }
    fixture.answer(&approval, AllowOnce).await;

    let call = fixture.next_input(&approval).await;
    for answer in [AllowOnce, Reject] {
        assert_refused(&fixture, inputs.answer(call.id(), answer), ErrorCode::InvalidInput).await;
    }
    fixture.answer(&call, InputAnswer::result("Paid.")).await;
    fixture.wait_for(call.turn_id, Done).await;
    assert_eq!(fixture.results(), ["Paid."]);
}

#[tokio::test]
async fn a_key_cannot_be_reused_with_another_prompt() {
    let mut fixture = Fixture::start(RESUMING).await;
    let reuse =
        async |fixture: &Fixture| fixture.session().prompt(Prompt::from("B").key("k")).await;
    let (turn, gate) = fixture.start_held_turn(Prompt::from("A").key("k")).await;
    assert_refused(&fixture, reuse(&fixture), ErrorCode::KeyReused).await;
    gate.release();
    turn.finish().await.unwrap();
    fixture.crash_and_launch(RESUMING).await;
    assert_refused(&fixture, reuse(&fixture), ErrorCode::KeyReused).await;

    let session = fixture.session();
    for key in [String::new(), "k".repeat(257)] {
        let prompting = session.prompt(Prompt::from("B").key(key));
        assert_refused(&fixture, prompting, ErrorCode::InvalidInput).await;
    }
    assert_eq!(fixture.requests(), ["A"]);
}
