//! Who must approve a call, and what is checked again once they have.

use onbook::{
    Approval::{AllowAlways, AllowOnce, Reject},
    Approver, Event, InputAnswer, InputKind, ToolRule,
    TurnStatus::*,
    Verdict,
};
use serde_json::json;

use super::{Fixture, INTERRUPTED, RESUMING, assert_one_with, calls, task};
use crate::support::{mock::Reply, postgres::eventually, program::with_timeout};

#[tokio::test]
async fn an_approved_call_that_a_crash_cuts_off_is_neither_run_nor_asked_about_again() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge slow"])]).await;
    assert_eq!((input.kind, input.approver), (InputKind::Approval, Approver::User));
    assert_eq!((&*input.tool, &input.arguments), ("charge", &json!({"tag": "slow"})));
    fixture.answer(&input, AllowOnce).await;
    fixture.tools.wait_for_calls(1).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.results(), [INTERRUPTED]);
    assert_eq!(fixture.tools.ran(), ["slow"]);
}

#[tokio::test]
async fn the_model_is_told_why_a_call_was_rejected() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.answer(&input, InputAnswer::reject("Too much.")).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_one_with(&fixture.results(), "Their reason: Too much.");
    assert!(fixture.tools.ran().is_empty());
}

#[tokio::test]
async fn the_mode_and_the_policy_are_checked_again_after_the_answer() {
    for (switches_mode, refusal) in [(true, "plan mode does not allow"), (false, "Not today.")] {
        let mut fixture = Fixture::start(RESUMING).await;
        let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
        fixture.crash_and_launch(RESUMING).await;
        if switches_mode {
            fixture.session().set_mode("plan").await.unwrap();
        } else {
            fixture.tools.set_verdict("charge", Verdict::Deny("Not today.".into()));
        }
        fixture.answer(&input, AllowOnce).await;
        fixture.wait_for(input.turn_id, Done).await;
        assert_one_with(&fixture.results(), refusal);
        assert!(fixture.tools.ran().is_empty());
    }
}

#[tokio::test]
async fn a_users_approval_is_not_enough_once_the_policy_wants_an_admins() {
    let fixture = Fixture::start(RESUMING).await;
    let first = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.tools.set_verdict("charge", Verdict::AskAdmin);
    fixture.answer(&first, AllowOnce).await;
    let second = fixture.next_input(&first).await;
    assert_eq!(second.approver, Approver::Admin);
    assert!(fixture.tools.ran().is_empty());
    fixture.answer(&second, AllowOnce).await;
    fixture.wait_for(first.turn_id, Done).await;
    assert_eq!(fixture.results(), ["did a"]);
}

#[tokio::test]
async fn a_tool_rule_can_require_an_admin_who_cannot_allow_it_always() {
    let fixture = Fixture::start(RESUMING).await;
    fixture.tools.set_verdict("charge", Verdict::Allow);
    let tenant = fixture.env().runtime.tenant("default").tool_rule("*", ToolRule::Deny);
    let tenant = tenant.tool_rule("ch*", ToolRule::Admin).tool_rule("put", ToolRule::Allow);
    tenant.open().await.unwrap();
    fixture.mock.script([calls(["charge a", "put b", "look c", "charge d"])]);
    let mut turn = fixture.prompt("Go").await;
    let mut answers = vec![Reject, AllowAlways];
    while let Some(event) = with_timeout(turn.next()).await {
        if let Event::Permission(permission) = event {
            assert_eq!(permission.input().approver, Approver::Admin);
            assert_eq!(permission.choices(), [AllowOnce, Reject]);
            permission.answer(answers.pop().unwrap());
        }
    }
    let results = fixture.results();
    assert_eq!(
        results[..3],
        ["did a", "did b", "Refused by the host: `look` may not be used here."]
    );
    assert_one_with(&results[3..], "An admin rejected");
}

#[tokio::test]
async fn a_plan_is_approved_after_a_crash() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.session().set_mode("plan").await.unwrap();
    let input =
        fixture.start_waiting_turn([Reply::call("exit_plan", json!({"plan": "Do."}))]).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.answer(&input, AllowOnce).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.results(), ["The plan is approved. Carry it out."]);
    assert!(fixture.mock.last().texts().last().unwrap().contains("Mode: default"));
}

#[tokio::test]
async fn a_plugin_that_is_installed_while_a_turn_waits_is_in_its_next_request() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.env().install("style", "Write tersely.").await;
    fixture.answer(&input, AllowOnce).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert!(fixture.mock.last().system().contains("Write tersely."));
    assert_eq!(fixture.results(), ["did a"]);
}

#[tokio::test]
async fn subagents_that_wait_side_by_side_are_answered_in_any_order_across_crashes() {
    let mut fixture = Fixture::start(RESUMING).await;
    fixture.mock.intercept(|request| match &request.texts()[..] {
        [tag] if tag != "Go" => Some(calls([&format!("charge {tag}")])),
        [tag, .., result] if tag != "Go" => Some(Reply::say(result)),
        _ => None,
    });
    let tasks = Reply::calls(["a", "b"].map(|tag| ("task", json!({"prompt": tag}))));
    fixture.start_waiting_turn([tasks]).await;
    let both = async || Some(fixture.inputs().list().await.unwrap()).filter(|it| it.len() == 2);
    let mut inputs = eventually(both).await;
    inputs.sort_by_key(|input| input.arguments.to_string());

    fixture.crash_and_launch(RESUMING).await;
    fixture.answer(&inputs[1], AllowOnce).await;
    let has_ended = async || fixture.session().inspect().await.unwrap().agents.len() == 2;
    eventually(async || has_ended().await.then_some(())).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.answer(&inputs[0], AllowOnce).await;
    fixture.wait_for(inputs[0].turn_id, Done).await;
    assert_eq!(fixture.tools.ran(), ["b", "a"]);
    assert_eq!(fixture.results(), ["did a", "did b"]);
}

#[tokio::test]
async fn allowing_always_in_a_subagent_after_a_crash_spares_the_next_question() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([task("Inner"), calls(["charge a", "charge b"])]).await;
    fixture.crash_and_launch(RESUMING).await;
    fixture.answer(&input, AllowAlways).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Inner", "Inner, , did a, did b", "Go, , ok"]);
}
