//! Turns that wait, or that lose their process.

use std::time::Duration;

use onbook::{
    AgentId, Approval, ErrorCode, InputId, Result, SessionId, StopReason, ToolRule, Turn, TurnId,
};
use onbook_protocol::TurnEnd;
use tokio::time::sleep;

use super::{plan_faults, script_with};
use crate::{
    checks::turns,
    faults::{PlannedFault, PortCall},
    operations::Client,
    world::{IO_TIMEOUT, InProcesses, POLL_INTERVAL, RunOptions, TOOL_TIMEOUT, reference, world},
};

const SECOND: Duration = Duration::from_secs(1);
const PERMISSION_TIMEOUT: Duration = Duration::from_secs(120);
const DONE: Option<TurnEnd> = Some(TurnEnd::Stopped(StopReason::EndTurn));

#[test]
fn an_approval_after_a_crash_meets_the_plugins_and_the_mode_of_its_time() {
    for (mode, runs) in [("review", 1), ("plan", 0)] {
        let options = RunOptions { plugins_have_hooks: true, ..resuming() };
        script_with(options, async move |here, there| {
            let (id, turn) = start_turn(here, &["execute"]).await?;
            here.process.crash();
            there.install(1).await?;
            there.call_session("set_mode", &id, async |it| it.checked_set_mode(mode).await).await?;
            allow(there, &id).await?;
            assert_eq!((end_of(&id, turn.id()), calls_that_ran()), (DONE, runs));
            Ok(())
        });
    }
}

#[test]
fn a_call_that_a_crash_cuts_off_runs_again_only_if_it_is_idempotent() {
    for (tool, unused_faults) in [("write", 0), ("execute", 1)] {
        script_with(resuming(), async move |here, _| {
            let (id, turn) = start_turn(here, &[tool]).await?;
            plan_faults(PortCall::Tool, [PlannedFault::Delay(TOOL_TIMEOUT), PlannedFault::Fail]);
            allow(here, &id).await?;
            here.process.crash();
            sleep(POLL_INTERVAL * 2).await;
            assert_eq!(end_of(&id, turn.id()), DONE);
            assert_eq!(world(|world| world.faults.planned.drain(..).count()), unused_faults);
            Ok(())
        });
    }
}

#[test]
fn a_turn_is_given_up_at_its_third_crash() {
    script_with(resuming(), async |here, _| {
        plan_faults(PortCall::ModelAnswer, [PlannedFault::Crash; 3]);
        let (id, turn) = start_turn(here, &[]).await?;
        sleep(POLL_INTERVAL * 6).await;
        assert!(matches!(end_of(&id, turn.id()), Some(TurnEnd::Interrupted(_))));

        let owner = Client::owner(&id).expect("the session is in memory");
        owner
            .call_session("resume", &id, async |it| it.checked_resume_turn(turn.id()).await)
            .await?;
        assert_eq!(end_of(&id, turn.id()), DONE);
        Ok(())
    });
}

#[test]
fn a_session_stays_out_of_memory_while_the_subagent_of_an_approved_task_waits() {
    let tool_rules = &[("task", ToolRule::Ask)];
    script_with(RunOptions { idle_unload: SECOND, tool_rules, ..resuming() }, async |here, _| {
        let (id, turn) = start_turn(here, &["task", "execute"]).await?;
        let turn_id = turn.id();
        drop(turn);
        allow(here, &id).await?;
        sleep(POLL_INTERVAL).await;
        let loads = || reference(|reference| reference.session(&id).observed.loads);
        let before = loads();
        sleep(POLL_INTERVAL * 10).await;
        assert_eq!(loads(), before);

        allow(here, &id).await?;
        assert_eq!((end_of(&id, turn_id), calls_that_ran()), (DONE, 1));
        Ok(())
    });
}

#[test]
fn an_input_expires_however_long_the_store_is_away() {
    script_with(resuming(), async |here, _| {
        let (id, turn) = start_turn(here, &["execute"]).await?;
        plan_faults(PortCall::ReadInputs, [PlannedFault::Hang; 3]);
        sleep(PERMISSION_TIMEOUT + IO_TIMEOUT * 8).await;
        assert_eq!((end_of(&id, turn.id()), calls_that_ran()), (DONE, 0));
        Ok(())
    });
}

#[test]
fn a_clock_that_goes_back_does_not_lengthen_the_wait_of_a_session_in_memory() {
    script_with(resuming(), async |here, there| {
        let (id, turn) = start_turn(here, &["execute"]).await?;
        world(|world| world.clock.jump(-3_600_000));
        reference(turns::clock_jumped);
        here.process.crash();
        there.open(&id).await?;
        sleep(PERMISSION_TIMEOUT + SECOND).await;
        assert_eq!(end_of(&id, turn.id()), DONE);
        Ok(())
    });
}

#[test]
fn following_a_queued_turn_that_ends_meanwhile_does_not_run_it_again() {
    script_with(resuming(), async |here, _| {
        let (id, _first) = start_turn(here, &["execute"]).await?;
        let queued = queue_turn(here, &id).await?.id();
        plan_faults(PortCall::ReadLog, [PlannedFault::SlowReply(SECOND * 2)]);
        let follow =
            here.call_session("follow", &id, async |it| it.checked_resume_turn(queued).await);
        let approve = async {
            sleep(SECOND / 4).await;
            allow(here, &id).await
        };
        tokio::try_join!(biased; follow, approve)?;
        assert_eq!(end_of(&id, queued), DONE);
        Ok(())
    });
}

#[test]
fn a_turn_that_two_callers_resume_runs_once() {
    let options = RunOptions { resumes_turns: InProcesses::None, ..resuming() };
    script_with(options, async |here, there| {
        let (id, _first) = start_turn(here, &["execute"]).await?;
        let queued = queue_turn(here, &id).await?.id();
        here.process.crash();
        there.open(&id).await?;
        plan_faults(PortCall::ReadLog, [PlannedFault::SlowReply(SECOND * 2)]);
        let resume =
            || there.call_session("resume", &id, async |it| it.checked_resume_turn(queued).await);
        let overtake = async {
            sleep(SECOND / 4).await;
            resume().await
        };
        tokio::try_join!(biased; resume(), overtake)?;
        assert_eq!(end_of(&id, queued), DONE);
        Ok(())
    });
}

#[test]
fn the_caller_of_a_turn_that_outlives_its_runtime_is_not_told_that_it_will_never_run() {
    script_with(resuming(), async |here, there| {
        let (id, turn) = start_turn(here, &["execute"]).await?;
        let turn_id = turn.id();
        here.process.crash();
        assert_eq!(turn.finish().await.unwrap_err().code(), ErrorCode::OwnerLost);
        allow(there, &id).await?;
        assert_eq!(end_of(&id, turn_id), DONE);
        Ok(())
    });
}

#[test]
fn the_caller_of_a_turn_whose_commit_is_under_way_is_not_told_that_it_will_never_run() {
    for is_queued in [false, true] {
        script_with(resuming(), async move |here, _| {
            let (id, _first) = start_turn(here, if is_queued { &["execute"] } else { &[] }).await?;
            plan_faults(PortCall::Append, [PlannedFault::SlowReply(SECOND * 2)]);
            let prompt = async { queue_turn(here, &id).await?.finish().await };
            let crash = async {
                sleep(SECOND).await;
                here.process.crash();
            };
            let (result, ()) = tokio::join!(biased; prompt, crash);
            assert_eq!(result.unwrap_err().code(), ErrorCode::OwnerLost);
            Ok(())
        });
    }
}

fn resuming() -> RunOptions {
    RunOptions {
        resumes_turns: InProcesses::All,
        permission_timeout: PERMISSION_TIMEOUT,
        ..RunOptions::default()
    }
}

/// Starts a turn in a new session, and gives it time to ask. Each answer calls the next of `tools`.
async fn start_turn(client: &Client, tools: &[&'static str]) -> Result<(SessionId, Turn)> {
    let id = client.create(client.session_options()).await?;
    world(|world| world.planned_calls.extend(tools));
    let turn = queue_turn(client, &id).await?;
    sleep(SECOND).await;
    Ok((id, turn))
}

async fn queue_turn(client: &Client, id: &SessionId) -> Result<Turn> {
    let mut turn = None;
    let start = client.call_session("prompt", id, async |session| {
        turn = Some(session.start_turn(AgentId::MAIN).await?);
        Ok(())
    });
    start.await?;
    Ok(turn.expect("the call succeeded"))
}

/// Allows the session's open input, and gives the turn time to go on.
async fn allow(client: &Client, id: &SessionId) -> Result<()> {
    let key = reference(|it| it.session(id).turns.open_inputs().next().map(|(key, _)| key.clone()));
    let input = InputId::new(id, key.expect("an input is open"));
    client.answer(&input, Approval::AllowOnce.into()).await?;
    sleep(SECOND).await;
    Ok(())
}

fn end_of(id: &SessionId, turn: TurnId) -> Option<TurnEnd> {
    reference(|reference| reference.session(id).turns.all[&turn].end.clone())
}

fn calls_that_ran() -> usize {
    reference(|reference| reference.observed.call_runs.len())
}
