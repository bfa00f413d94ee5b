//! A turn is stored, and so is how it ended.

use onbook::{ErrorCode, Event, Steered, StopReason, TurnStatus::*};

use super::{Fixture, NOT_RESUMING, RESUMING};
use crate::support::{
    acp_client::prompt_params,
    chat::{SUMMARY, error_code},
    faults::Op,
    mock::{Api, DEFAULT_ANSWER, Reply},
    program::with_timeout,
    server_process::ServerProcess,
};

#[tokio::test]
async fn another_process_sees_each_state_of_a_turn() {
    let fixture = Fixture::start(RESUMING).await;
    let reader = fixture.other_process(NOT_RESUMING).await;
    let session = fixture.session_in(&reader);
    fixture.mock.script([Reply::say("Hello there.").usage(10, 0, 2)]);
    let (first, gate) = fixture.start_held_turn("One").await;
    let second = fixture.prompt("Two").await;
    let third = fixture.prompt("Three").await;
    let ids = [third.id(), second.id(), first.id()];
    let listed = session.turns(None, 9).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.id)), ids);
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.state)), [Queued, Queued, Running]);
    assert_eq!(session.turns(Some(ids[0]), 1).await.unwrap(), listed[1..2]);

    second.cancel();
    assert_eq!(second.finish().await.unwrap().stop, StopReason::Cancelled);
    gate.release();
    let outcome = first.finish().await.unwrap();
    third.finish().await.unwrap();
    assert_eq!(fixture.states().await, [Done, Cancelled, Done]);
    let stored = session.turn(outcome.turn.unwrap()).await.unwrap();
    assert_eq!((&*stored.text, stored.usage), ("Hello there.", outcome.usage));
    assert_eq!(fixture.requests(), ["One", "One, Hello there., Three"]);
}

#[tokio::test]
async fn a_plain_turn_in_an_idle_session_takes_two_commits() {
    for setup in [RESUMING, NOT_RESUMING] {
        let fixture = Fixture::start(setup).await;
        for prompt in ["One", "Two"] {
            fixture.faults.take_calls();
            let turn = fixture.prompt(onbook::Prompt::from(prompt).key(prompt)).await;
            turn.finish().await.unwrap();
            let calls = fixture.faults.take_calls();
            assert_eq!(calls.iter().filter(|call| call.op == Op::Append).count(), 2, "{calls:#?}");
        }
        assert_eq!(fixture.states().await, [Done, Done]);
    }
}

#[tokio::test]
async fn the_cause_of_a_failure_is_stored_and_counted() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.mock.script([Reply::error(401, "The key has been revoked.")]);
    let turn = fixture.prompt("Hi").await;
    let id = turn.id();
    let error = turn.finish().await.unwrap_err();
    assert_eq!(error.turn(), Some(id));
    assert_eq!(fixture.env().runtime.metrics().failed_turns, [(ErrorCode::ModelError, 1)]);

    fixture.crash_and_launch(RESUMING).await;
    let stored = fixture.wait_for(id, Failed).await.error.unwrap();
    assert_eq!((stored.code(), stored.to_string()), (error.code(), error.to_string()));
    assert_eq!(stored.model_failure().unwrap().status, Some(401));
    assert_eq!(error_code(fixture.session().resume_turn(id).await), ErrorCode::InvalidInput);
    assert_eq!(fixture.requests(), ["Hi"]);
}

#[tokio::test]
async fn a_server_logs_a_failed_turn_with_its_tenant_user_and_session() {
    let server = ServerProcess::start("").await;
    let mut client = server.connect(&server.user("default", "ada").await).await;
    let session = client.session().await;
    server.mock.script([Reply::error(401, "The key has been revoked.")]);
    client.expect_error("session/prompt", prompt_params(&session, "Hi")).await;
    let log = server.log();
    let line = log.lines().find(|line| line.contains("the turn failed")).expect(&log);
    for word in ["WARN", "default", "ada", &session, "401"] {
        assert!(line.contains(word), "{line}");
    }
}

#[tokio::test]
async fn the_text_of_a_broken_stream_is_marked_as_void() {
    let fixture = Fixture::start(RESUMING).await;
    fixture.mock.script([Reply::say("Wrong start").start_only(Api::OpenAi).cut()]);
    let mut turn = fixture.prompt("Hi").await;
    let mut shown = String::new();
    while let Some(event) = with_timeout(turn.next()).await {
        match event {
            Event::Text(text) => shown += &text,
            Event::Void => shown += "[void]",
            _ => {}
        }
    }
    assert_eq!(shown, format!("Wrong [void]{DEFAULT_ANSWER}"));
    assert_eq!(fixture.wait_for(turn.id(), Done).await.text, DEFAULT_ANSWER);
    assert_eq!(fixture.requests(), ["Hi", "Hi"]);
}

#[tokio::test]
async fn steering_during_a_manual_compaction_says_that_it_starts_a_turn() {
    let fixture = Fixture::start(RESUMING).await;
    fixture.prompt("Hi").await.finish().await.unwrap();
    fixture.mock.script([Reply::say(SUMMARY)]);
    let gate = fixture.mock.hold();
    let session = fixture.session();
    let steering = async {
        gate.reached().await;
        assert_eq!(session.steer("Be brief").await.unwrap(), Steered::Started);
        gate.release();
    };
    tokio::join!(session.compact(), steering).0.unwrap();

    let turns = session.turns(None, 9).await.unwrap();
    assert_eq!(turns.len(), 2);
    fixture.wait_for(turns[0].id, Done).await;
    assert_eq!(fixture.mock.last().texts().last().unwrap(), "Be brief");
}
