//! A turn that waits costs nothing, and any process can answer or cancel it.

use std::time::Duration;

use onbook::{Approval::AllowOnce, Event, InputAnswer, StopReason, TurnStatus::*, Verdict};
use serde_json::json;

use super::{
    Fixture, NOT_RESUMING, NOT_RUN, ONE_AT_A_TIME, RESUMING, Setup, assert_one_with, calls, task,
};
use crate::support::{
    faults::Op,
    mock::{DEFAULT_ANSWER, Reply},
    postgres::eventually,
    program::with_timeout,
};

const UNLOADING: Setup = |builder| builder.idle_unload(Duration::from_millis(20));

#[tokio::test]
async fn a_stored_turn_waits_for_a_permit_and_is_not_refused() {
    let fixture = Fixture::start(ONE_AT_A_TIME).await;
    let gate = fixture.mock.hold();
    fixture.env().session().await.prompt("Other").await.unwrap();
    with_timeout(gate.reached()).await;
    fixture.session().steer("Hi").await.unwrap();
    let turns = fixture.session().turns(None, 1).await.unwrap();
    assert_eq!(turns[0].state, Queued);
    gate.release();
    fixture.wait_for(turns[0].id, Done).await;
    assert_eq!(fixture.requests(), ["Other", "Hi"]);
}

#[tokio::test]
async fn a_waiting_turn_holds_no_permit() {
    let fixture = Fixture::start(ONE_AT_A_TIME).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let metrics = || fixture.env().runtime.metrics();
    eventually(async || (metrics().waiting_turns == 1).then_some(())).await;
    assert_eq!((metrics().running_turns, metrics().open_inputs), (0, 1));

    let gate = fixture.mock.hold();
    let other = fixture.env().session().await.prompt("Other").await.unwrap();
    with_timeout(gate.reached()).await;
    fixture.answer(&input, AllowOnce).await;
    fixture.wait_for(input.turn_id, Running).await;
    assert!(fixture.tools.ran().is_empty());
    gate.release();
    other.finish().await.unwrap();
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Other", "Go, , did a"]);
}

#[tokio::test]
async fn a_waiting_session_leaves_memory_with_its_queue_and_an_answer_brings_it_back() {
    let fixture = Fixture::start(UNLOADING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let queued = fixture.prompt("Next").await.id();
    fixture.wait_until_unowned().await;
    let metrics = fixture.env().runtime.metrics();
    assert_eq!((metrics.live_sessions, metrics.waiting_turns, metrics.open_inputs), (0, 0, 0));
    assert_eq!(fixture.states().await, [Waiting, Queued]);

    fixture.answer(&input, AllowOnce).await;
    fixture.wait_for(queued, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Go, , did a", "Go, , did a, ok, Next"]);
}

#[tokio::test]
async fn a_turn_waits_while_the_subagent_of_an_approved_task_does() {
    let fixture = Fixture::start(UNLOADING).await;
    fixture.tools.set_verdict("task", Verdict::Ask);
    let for_task = fixture.start_waiting_turn([task("Inner"), calls(["charge a"])]).await;
    fixture.answer(&for_task, AllowOnce).await;
    let for_call = fixture.next_input(&for_task).await;
    fixture.wait_until_unowned().await;
    assert_eq!(fixture.states().await, [Waiting]);

    fixture.clock.add_minutes(120);
    fixture.answer(&for_call, AllowOnce).await;
    fixture.wait_for(for_call.turn_id, Done).await;
    assert_eq!(
        (fixture.tools.ran(), fixture.results()),
        (vec!["a".into()], vec![DEFAULT_ANSWER.into()])
    );
}

#[tokio::test]
async fn a_waiting_turn_outlasts_any_number_of_crashes_and_has_no_age() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    for setup in [RESUMING, NOT_RESUMING, RESUMING, RESUMING] {
        fixture.clock.add_minutes(120);
        fixture.crash_and_launch(setup).await;
        fixture.session().subscribe().await.unwrap();
        assert_eq!(fixture.inputs().list().await.unwrap(), std::slice::from_ref(&input));
    }
    fixture.answer(&input, InputAnswer::from(AllowOnce).by("grace")).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!((fixture.requests().len(), fixture.results()), (2, vec!["did a".into()]));
    assert!(fixture.session().export().await.unwrap().contains(r#""by":"grace""#));
}

#[tokio::test]
async fn a_listener_in_a_later_process_is_asked_the_open_question() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(RESUMING).await;
    let mut turn = fixture.session().resume_turn(input.turn_id).await.unwrap();
    let mut seen = Vec::new();
    while let Some(event) = with_timeout(turn.next()).await {
        match event {
            Event::Input(open) => seen.push(("input", open.id().clone())),
            Event::Permission(permission) => {
                seen.push(("permission", permission.input().id().clone()));
                permission.answer(AllowOnce);
            }
            Event::InputClosed(id) => seen.push(("closed", id)),
            _ => {}
        }
    }
    assert_eq!(seen, ["input", "permission", "closed"].map(|kind| (kind, input.id().clone())));
    assert_eq!(fixture.results(), ["did a"]);
}

#[tokio::test]
async fn the_owner_goes_on_with_an_answer_from_another_process() {
    for setup in [RESUMING, NOT_RESUMING] {
        let fixture = Fixture::start(setup).await;
        fixture.mock.script([calls(["charge a"])]);
        let turn = fixture.prompt("Go").await;
        fixture.wait_for(turn.id(), Waiting).await;
        let other = fixture.other_process(NOT_RESUMING).await;
        let inputs = other.tenant.inputs();
        inputs.answer(inputs.list().await.unwrap()[0].id(), AllowOnce).await.unwrap();
        fixture.wait_for(turn.id(), Done).await;
        assert_eq!(fixture.results(), ["did a"]);
        assert_eq!(other.runtime.metrics().model_requests, 0);
    }
}

#[tokio::test]
async fn a_process_that_does_not_resume_turns_only_stores_an_answer() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    fixture.answer(&input, AllowOnce).await;
    assert_eq!(fixture.inputs().list().await.unwrap(), []);
    fixture.shut_down().await;
    assert!(fixture.tools.ran().is_empty());

    fixture.launch(RESUMING).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Go, , did a"]);
}

#[tokio::test]
async fn a_new_prompt_interrupts_a_waiting_turn_that_this_process_does_not_resume() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    fixture.prompt("Never mind").await.finish().await.unwrap();
    assert_eq!(fixture.mock.last().texts(), ["Go", "", NOT_RUN, "Never mind"]);
    assert_eq!(fixture.states().await, [Interrupted, Done]);
    assert_eq!(fixture.inputs().list().await.unwrap(), []);
}

#[tokio::test]
async fn another_process_cancels_one_turn_or_all() {
    for setup in [RESUMING, NOT_RESUMING] {
        let fixture = Fixture::start(setup).await;
        let (running, _gate) = fixture.start_held_turn("One").await;
        let second = fixture.prompt("Two").await;
        let third = fixture.prompt("Three").await;
        let other = fixture.other_process(NOT_RESUMING).await;
        let session = fixture.session_in(&other);

        session.cancel_turn(third.id()).await.unwrap();
        assert_eq!(with_timeout(third.finish()).await.unwrap().stop, StopReason::Cancelled);
        assert_eq!(fixture.states().await, [Running, Queued, Cancelled]);
        session.cancel().await;
        for turn in [running, second] {
            assert_eq!(with_timeout(turn.finish()).await.unwrap().stop, StopReason::Cancelled);
        }
        assert_eq!(fixture.requests(), ["One"]);
    }
}

#[tokio::test]
async fn a_waiting_turn_is_cancelled_in_memory_or_out_of_it_and_its_queue_goes_on() {
    for is_in_memory in [true, false] {
        let mut fixture = Fixture::start(RESUMING).await;
        let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
        let queued = fixture.prompt("Next").await.id();
        if !is_in_memory {
            fixture.crash_and_launch(RESUMING).await;
        }
        fixture.session().cancel_turn(input.turn_id).await.unwrap();
        fixture.wait_for(queued, Done).await;
        assert_eq!(fixture.mock.last().texts(), ["Go", "", NOT_RUN, "Next"]);
        assert_eq!(fixture.states().await, [Cancelled, Done]);
        assert_eq!(fixture.inputs().list().await.unwrap(), []);
    }
}

#[tokio::test]
async fn an_input_expires_while_its_session_is_out_of_memory() {
    let fixture = Fixture::start(UNLOADING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"]), Reply::say("Sorry.")]).await;
    fixture.wait_until_unowned().await;
    fixture.clock.add_minutes(24 * 60 + 1);
    assert_eq!(fixture.wait_for(input.turn_id, Done).await.text, "Sorry.");
    assert_one_with(&fixture.results(), "nobody answered");
    assert!(fixture.tools.ran().is_empty());
}

#[tokio::test]
async fn where_turns_are_not_resumed_a_question_that_every_listener_drops_is_refused() {
    let fixture = Fixture::start(NOT_RESUMING).await;
    fixture.mock.script([calls(["charge a"])]);
    with_timeout(fixture.prompt("Go").await.finish()).await.unwrap();
    assert_one_with(&fixture.results(), "nobody is there");
    assert!(fixture.tools.ran().is_empty());
}

#[tokio::test]
async fn deleting_a_waiting_session_removes_its_inputs() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.session().delete().await.unwrap();
    assert_eq!(fixture.inputs().list().await.unwrap(), []);
}

#[tokio::test]
async fn a_cancel_that_has_returned_outlasts_a_crash() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let _commit = fixture.faults.hold(Op::Append);
    fixture.session().cancel_turn(input.turn_id).await.unwrap();
    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(input.turn_id, Cancelled).await;
    assert_eq!(fixture.requests(), ["Go"]);
}

#[tokio::test]
async fn unloading_cancels_a_turn_that_waits_out_of_memory() {
    let fixture = Fixture::start(UNLOADING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.wait_until_unowned().await;
    fixture.session().unload().await;
    fixture.wait_for(input.turn_id, Cancelled).await;
    assert_eq!(fixture.inputs().list().await.unwrap(), []);
}

#[tokio::test]
async fn a_subagent_goes_on_after_a_crash_while_its_sibling_waits() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.mock.intercept(|request| match &request.texts()[..] {
        [call] if call != "Go" => Some(calls([call])),
        _ => None,
    });
    let tasks = ["charge a", "look slow"].map(|call| ("task", json!({"prompt": call})));
    fixture.mock.script([Reply::calls(tasks)]);
    let turn = fixture.prompt("Go").await.id();
    fixture.tools.wait_for_calls(1).await;
    eventually(async || fixture.inputs().list().await.unwrap().pop()).await;

    fixture.crash_and_launch(RESUMING).await;
    fixture.tools.wait_for_calls(2).await;
    fixture.tools.release("slow");
    fixture.wait_for(turn, Waiting).await;
}

#[tokio::test]
async fn a_process_that_does_not_resume_turns_lets_go_of_a_session_whose_input_is_answered() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    let _updates = fixture.session().subscribe().await.unwrap();
    let server = fixture.other_process(RESUMING).await;
    server.tenant.inputs().answer(input.id(), AllowOnce).await.unwrap();
    fixture.wait_for(input.turn_id, Done).await;
}
