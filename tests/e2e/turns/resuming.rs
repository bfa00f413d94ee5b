//! Which turns go on after a crash, and which are interrupted.

use std::{sync::Arc, time::Duration};

use onbook::{
    Approval, ErrorCode, Event, Prompt, Resolver, Result, RuntimeBuilder, SessionOptions, Steered,
    TenantBuilder, TenantId, TurnStatus::*, WarningCode, async_trait,
};
use serde_json::json;

use super::{Fixture, NOT_RESUMING, ONE_AT_A_TIME, RESUMING, Setup, assert_one_with, calls};
use crate::support::{
    chat::error_code,
    faults::Op,
    mock::{DEFAULT_ANSWER, Mock, Reply},
    postgres::eventually,
    program::with_timeout,
};

#[tokio::test]
async fn a_running_turn_and_its_queue_go_on_with_no_client_asking() {
    let mut fixture = Fixture::start(RESUMING).await;
    let _held = fixture.start_held_turn("One").await;
    fixture.prompt("Two").await;
    let last = fixture.prompt("Three").await;
    fixture.crash_and_launch(RESUMING).await;

    fixture.wait_for(last.id(), Done).await;
    assert_eq!(fixture.requests(), ["One", "One", "One, ok, Two", "One, ok, Two, ok, Three"]);
    let requests = fixture.mock.requests();
    assert_eq!(requests[1].body, requests[0].body);
    assert_eq!(fixture.states().await, [Done; 3]);
    assert_eq!(fixture.env().runtime.metrics().resumed_turns, 3);
}

#[tokio::test]
async fn steering_is_answered_after_a_crash_whether_it_joined_a_turn_or_started_one() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (turn, _gate) = fixture.start_held_turn("Hi").await;
    assert_eq!(fixture.session().steer("Be brief").await.unwrap(), Steered::Joined);
    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
    assert_eq!(fixture.requests(), ["Hi", "Hi, Be brief"]);

    fixture.shut_down().await;
    fixture.launch(RESUMING).await;
    let request = fixture.faults.hold(Op::Append.with(r#""requested""#));
    assert_eq!(fixture.session().steer("More").await.unwrap(), Steered::Started);
    with_timeout(request.reached()).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(fixture.session().turns(None, 1).await.unwrap()[0].id, Done).await;
    assert_eq!(fixture.requests()[2..], ["Hi, Be brief, ok, More"]);
}

#[tokio::test]
async fn a_resumed_turn_keeps_its_output_schema() {
    let mut fixture = Fixture::start(RESUMING).await;
    let schema = json!({"type": "object", "required": ["total"]});
    let (turn, _gate) = fixture.start_held_turn(Prompt::from("Add").output_schema(schema)).await;
    fixture.mock.script([Reply::say(r#"{"total":3}"#)]);
    fixture.crash_and_launch(RESUMING).await;
    assert_eq!(fixture.wait_for(turn.id(), Done).await.output, Some(json!({"total": 3})));
    let requests = fixture.mock.requests();
    assert_eq!(requests[1].body, requests[0].body);
}

#[tokio::test]
async fn a_process_finds_unfinished_turns_without_reading_other_sessions() {
    let mut fixture = Fixture::start(RESUMING).await;
    for _ in 0..3 {
        fixture.env().ask(&fixture.env().session().await, "Finished").await;
    }
    let (turn, _gate) = fixture.start_held_turn("Hi").await;
    fixture.crash().await;
    fixture.faults.take_calls();
    fixture.launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
    for call in fixture.faults.take_calls() {
        assert!(call.session.map_or(call.op != Op::List, |id| id == fixture.id), "{:?}", call.op);
    }
}

#[tokio::test]
async fn a_turn_is_interrupted_unless_both_processes_resume_turns_and_can_be_resumed_by_hand() {
    for (first, second) in [(NOT_RESUMING, RESUMING), (RESUMING, NOT_RESUMING)] {
        let mut fixture = Fixture::start(first).await;
        let (running, _gate) = fixture.start_held_turn("One").await;
        let queued = fixture.prompt("Two").await;
        fixture.crash_and_launch(second).await;

        let session = fixture.session();
        let mut updates = session.subscribe().await.unwrap();
        for turn in [&running, &queued] {
            let event = with_timeout(updates.next()).await.unwrap().event;
            let Event::Warning(warning) = event else { panic!("{event:?}") };
            assert_eq!(warning.code, WarningCode::TurnInterrupted);
            assert!(warning.message.contains(&turn.id().to_string()));
        }
        assert_eq!(fixture.states().await, [Interrupted; 2]);
        assert_eq!(fixture.env().runtime.metrics().interrupted_turns, 2);
        assert_eq!(fixture.requests(), ["One"]);

        for turn in [running, queued] {
            let outcome = session.resume_turn(turn.id()).await.unwrap().finish().await.unwrap();
            assert_eq!((outcome.turn, &*outcome.text), (Some(turn.id()), DEFAULT_ANSWER));
        }
        assert_eq!(fixture.requests(), ["One", "One", "One, ok, Two"]);
        assert_eq!(fixture.states().await, [Done; 2]);
    }
}

#[tokio::test]
async fn a_turn_cannot_be_resumed_by_hand_once_the_session_has_gone_on() {
    let mut fixture = Fixture::start(NOT_RESUMING).await;
    let (turn, _gate) = fixture.start_held_turn("One").await;
    fixture.crash_and_launch(NOT_RESUMING).await;
    assert_eq!(fixture.states().await, [Interrupted]);
    fixture.prompt("Two").await.finish().await.unwrap();
    assert_eq!(error_code(fixture.session().resume_turn(turn.id()).await), ErrorCode::Busy);
    assert_eq!(fixture.requests(), ["One", "One, Two"]);
}

#[tokio::test]
async fn following_a_turn_that_ends_meanwhile_gives_its_outcome_and_runs_nothing() {
    let fixture = Fixture::start(RESUMING).await;
    let (_first, gate) = fixture.start_held_turn("One").await;
    let queued = fixture.prompt("Two").await;
    let id = queued.id();
    let session = fixture.session();
    let read = fixture.faults.hold_reply(Op::Read);
    let finishing = async {
        read.reached().await;
        gate.release();
        let outcome = queued.finish().await.unwrap();
        read.release();
        outcome
    };
    let (followed, outcome) = tokio::join!(session.resume_turn(id), finishing);
    assert_eq!(followed.unwrap().finish().await.unwrap(), outcome);
    assert_eq!(fixture.requests(), ["One", "One, ok, Two"]);
}

#[tokio::test]
async fn a_turn_that_is_found_too_late_is_interrupted() {
    for (minutes, state, requests) in [(60, Done, 2), (61, Interrupted, 1)] {
        let mut fixture = Fixture::start(RESUMING).await;
        let (turn, _gate) = fixture.start_held_turn("Hi").await;
        fixture.crash().await;
        fixture.clock.add_minutes(minutes);
        fixture.launch(RESUMING).await;
        fixture.wait_for(turn.id(), state).await;
        assert_eq!(fixture.requests().len(), requests);
    }
}

/// Replaces the process, and waits until the new one has made a request, which the mock pauses.
async fn crash_and_hold_next_request(fixture: &mut Fixture) {
    let gate = fixture.mock.hold();
    fixture.crash_and_launch(RESUMING).await;
    with_timeout(gate.reached()).await;
}

#[tokio::test]
async fn a_turn_stops_at_its_third_crash_and_its_queue_goes_on() {
    let mut fixture = Fixture::start(RESUMING).await;
    let (bad, _gate) = fixture.start_held_turn("Bad").await;
    let queued = fixture.prompt("Good").await;
    for _ in 0..2 {
        crash_and_hold_next_request(&mut fixture).await;
    }
    fixture.crash_and_launch(RESUMING).await;
    let error = fixture.wait_for(bad.id(), Interrupted).await.error.unwrap();
    assert_eq!(error.code(), ErrorCode::Interrupted);
    assert_one_with(&[error.to_string()], "three times");
    fixture.wait_for(queued.id(), Done).await;
    assert_eq!(fixture.requests(), ["Bad", "Bad", "Bad", "Bad, Good"]);
}

#[tokio::test]
async fn a_turn_that_is_resumed_by_hand_has_had_no_crash() {
    let mut fixture = Fixture::start(NOT_RESUMING).await;
    let (turn, _gate) = fixture.start_held_turn("Hi").await;
    fixture.crash_and_launch(RESUMING).await;
    let gate = fixture.mock.hold();
    fixture.session().resume_turn(turn.id()).await.unwrap();
    with_timeout(gate.reached()).await;
    crash_and_hold_next_request(&mut fixture).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(turn.id(), Done).await;
}

/// Crashes `crashes` times under two sessions' turns. The next process must run them one after the other.
async fn assert_resumed_in_turn(crashes: usize, setup: Setup) {
    let mut fixture = Fixture::start(RESUMING).await;
    let _held = fixture.start_held_turn("One").await;
    let gate = fixture.mock.hold();
    fixture.env().session().await.prompt("Two").await.unwrap();
    with_timeout(gate.reached()).await;
    for _ in 1..crashes {
        let gate = fixture.mock.hold();
        crash_and_hold_next_request(&mut fixture).await;
        with_timeout(gate.reached()).await;
    }

    let gates = [fixture.mock.hold(), fixture.mock.hold()];
    fixture.crash_and_launch(setup).await;
    let metrics = || fixture.env().runtime.metrics();
    eventually(async || (metrics().resumed_turns == 2).then_some(())).await;
    for (index, gate) in gates.iter().enumerate() {
        with_timeout(gate.reached()).await;
        assert_eq!(metrics().running_turns, 1);
        assert_eq!(fixture.requests().len(), 2 * crashes + index + 1);
        gate.release();
    }
    assert_eq!(metrics().refused_turns, 0);
}

#[tokio::test]
async fn turns_that_have_been_through_two_crashes_are_resumed_one_at_a_time() {
    assert_resumed_in_turn(2, RESUMING).await;
}

#[tokio::test]
async fn resumed_turns_wait_for_the_limit_and_are_not_refused() {
    assert_resumed_in_turn(1, ONE_AT_A_TIME).await;
}

struct OwnModel(Arc<Mock>);

#[async_trait]
impl Resolver for OwnModel {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        Ok(if id.as_str() == "acme" { tenant.model(self.0.model()) } else { tenant })
    }
}

#[tokio::test]
async fn a_tenants_turns_resume_only_once_it_is_opened_or_resolved() {
    for has_resolver in [false, true] {
        let mut fixture = Fixture::start(RESUMING).await;
        let own = Arc::new(Mock::start().await);
        let gate = own.hold();
        {
            let acme = fixture.env().runtime.tenant("acme").model(own.model());
            let acme = acme.workspace(fixture.files.project()).open().await.unwrap();
            let options = SessionOptions::new(fixture.files.project());
            acme.sessions().create(options).await.unwrap().prompt("For acme").await.unwrap();
        }
        with_timeout(gate.reached()).await;
        let (later, _gate) = fixture.start_held_turn("For default").await;
        let gate = own.hold();
        fixture.crash().await;

        if has_resolver {
            let own = own.clone();
            let setup = move |it: RuntimeBuilder| it.resolver(OwnModel(own.clone()));
            fixture.process = Some(fixture.other_process(setup).await);
        } else {
            fixture.launch(RESUMING).await;
            // The poll that has found this turn has seen the other tenant's too.
            fixture.wait_for(later.id(), Done).await;
            assert_eq!(own.requests().len(), 1);
            let acme = fixture.env().runtime.tenant("acme").model(own.model());
            acme.workspace(fixture.files.project()).open().await.unwrap();
        }
        with_timeout(gate.reached()).await;
        assert_eq!(own.last().texts(), ["For acme"]);
        assert_eq!(fixture.requests().iter().filter(|it| *it != "For default").count(), 0);
    }
}

/// Never answers for the tenant `slow`.
struct SlowResolver;

#[async_trait]
impl Resolver for SlowResolver {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        if id.as_str() == "slow" { std::future::pending().await } else { Ok(tenant) }
    }
}

#[tokio::test]
async fn a_tenant_that_is_slow_to_open_delays_no_other() {
    let mut fixture = Fixture::start(RESUMING).await;
    let gate = fixture.mock.hold();
    {
        let slow = fixture.env().runtime.tenant("slow").workspace(fixture.files.project());
        let options = SessionOptions::new(fixture.files.project());
        let session = slow.open().await.unwrap().sessions().create(options).await.unwrap();
        session.prompt("For slow").await.unwrap();
    }
    with_timeout(gate.reached()).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let setup: Setup = |it| it.resolver(SlowResolver).io_timeout(Duration::from_secs(600));
    fixture.crash_and_launch(setup).await;

    let other = fixture.other_process(NOT_RESUMING).await;
    other.tenant.inputs().answer(input.id(), Approval::AllowOnce).await.unwrap();
    fixture.wait_for(input.turn_id, Done).await;
}
