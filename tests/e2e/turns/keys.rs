//! A prompt that is sent again is not answered again.

use onbook::{Prompt, TurnStatus::*};

use super::{Fixture, NOT_RESUMING, RESUMING};
use crate::support::{
    faults::Op,
    mock::{DEFAULT_ANSWER, Reply},
    program::with_timeout,
};

fn keyed(text: &str) -> Prompt {
    Prompt::from(text).key("order-7")
}

#[tokio::test]
async fn the_same_key_gives_the_same_turn_while_it_runs_and_in_a_later_process() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (first, gate) = fixture.start_held_turn(keyed("Hi")).await;
    let second = fixture.prompt(keyed("Hi")).await;
    gate.release();
    let outcome = first.finish().await.unwrap();
    assert_eq!(second.finish().await.unwrap(), outcome);

    fixture.crash_and_launch(NOT_RESUMING).await;
    assert_eq!(fixture.prompt(keyed("Hi")).await.finish().await.unwrap(), outcome);
    assert_eq!(fixture.requests(), ["Hi"]);
}

#[tokio::test]
async fn a_key_outlives_a_revert_and_belongs_to_one_session() {
    let fixture = Fixture::start(RESUMING).await;
    let session = fixture.session();
    let outcome = fixture.prompt(keyed("Hi")).await.finish().await.unwrap();
    session.revert(session.transcript().await.unwrap()[0].id).await.unwrap();
    session.commit_revert().await.unwrap();
    assert_eq!(fixture.prompt(keyed("Hi")).await.finish().await.unwrap(), outcome);

    let other = fixture.env().session().await;
    other.prompt(keyed("Other")).await.unwrap().finish().await.unwrap();
    assert_eq!(fixture.requests(), ["Hi", "Other"]);
}

#[tokio::test]
async fn the_key_of_a_failed_turn_gives_its_error_again() {
    let fixture = Fixture::start(RESUMING).await;
    fixture.mock.script([Reply::error(401, "No.")]);
    let first = fixture.prompt(keyed("Hi")).await.finish().await.unwrap_err();
    let second = fixture.prompt(keyed("Hi")).await.finish().await.unwrap_err();
    assert_eq!((second.turn(), second.to_string()), (first.turn(), first.to_string()));
    assert_eq!(fixture.requests(), ["Hi"]);
}

#[tokio::test]
async fn a_prompt_joins_its_resumed_turn_with_or_without_a_key() {
    for prompt in [keyed("Hi"), "Hi".into()] {
        let mut fixture = Fixture::start(RESUMING).await;
        let (lost, _gate) = fixture.start_held_turn(prompt.clone()).await;
        let gate = fixture.mock.hold();
        fixture.crash_and_launch(RESUMING).await;
        with_timeout(gate.reached()).await;
        let again = fixture.prompt(prompt).await;
        assert_eq!(again.id(), lost.id());
        gate.release();
        assert_eq!(again.finish().await.unwrap().text, DEFAULT_ANSWER);
        assert_eq!(fixture.requests(), ["Hi", "Hi"]);
    }
}

#[tokio::test]
async fn without_a_key_the_same_prompt_is_a_new_turn_unless_the_first_was_resumed() {
    let fixture = Fixture::start(RESUMING).await;
    let (_first, gate) = fixture.start_held_turn("Again").await;
    let second = fixture.prompt("Again").await;
    gate.release();
    second.finish().await.unwrap();
    assert_eq!(fixture.requests(), ["Again", "Again, ok, Again"]);
}

#[tokio::test]
async fn the_unanswered_prompt_of_a_failed_or_interrupted_turn_is_not_shown_twice() {
    let mut fixture = Fixture::start(NOT_RESUMING).await;
    fixture.mock.script([Reply::error(401, "No.")]);
    fixture.prompt("Hi").await.finish().await.unwrap_err();
    let _held = fixture.start_held_turn("Hi").await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    for _ in 0..2 {
        fixture.prompt("Hi").await.finish().await.unwrap();
    }
    assert_eq!(fixture.requests(), ["Hi", "Hi", "Hi", "Hi, ok, Hi"]);
    assert_eq!(fixture.states().await, [Failed, Interrupted, Done, Done]);
}

#[tokio::test]
async fn a_turn_that_is_cancelled_while_it_is_being_stored_keeps_its_key() {
    let fixture = Fixture::start(NOT_RESUMING).await;
    let (_running, _gate) = fixture.start_held_turn("One").await;
    let commit = fixture.faults.hold(Op::Append.with("Two"));
    let session = fixture.session();
    let send = || session.prompt(Prompt::new("Two").key("k"));
    let cancel_and_repeat = async {
        with_timeout(commit.reached()).await;
        session.cancel().await;
        // This read follows the prompt through the session's mailbox.
        let release = async { session.transcript().await.map(|_| commit.release()) };
        tokio::join!(biased; send(), release).0
    };
    let (first, second) = tokio::join!(send(), cancel_and_repeat);
    assert_eq!(first.unwrap().id(), second.unwrap().id());
}
