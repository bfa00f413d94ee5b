use std::time::Duration;

use onbook::{
    Approval::{AllowAlways, AllowOnce, Reject},
    Caller, Event, HookError, Policy, ToolUse, Verdict, WarningCode, async_trait,
};

use super::{Fixture, assert_each_contains, calls, next_permission};
use crate::support::{markers::warning_codes, mock::Api};

#[tokio::test]
async fn non_read_tools_need_permission_and_a_rejected_call_does_not_run() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let result = fixture.run_turn([calls(["look a", "poke b", "mystery c"])], Reject).await;
    assert_eq!(result.asked, ["poke", "mystery"]);
    assert_each_contains(&fixture.results(), ["did a", "rejected", "rejected"]);
    assert_eq!(fixture.probes.ran(), ["a"]);
}

#[tokio::test]
async fn allow_always_is_per_tool_and_session_and_survives_a_restart_but_not_an_export() {
    let mut fixture = Fixture::start(Api::OpenAi).await;
    let twice = || [calls(["poke a", "poke b"])];
    assert_eq!(fixture.run_turn(twice(), AllowOnce).await.asked, ["poke", "poke"]);
    assert_eq!(fixture.run_turn(twice(), AllowAlways).await.asked, ["poke"]);
    fixture.restart().await;
    assert_eq!(
        fixture.run_turn([calls(["poke c", "mystery d"])], AllowOnce).await.asked,
        ["mystery"]
    );

    let export = fixture.export().await.unwrap();
    fixture.delete().await.unwrap();
    for session in
        [fixture.env.tenant.sessions().import(&export).await.unwrap(), fixture.env.session().await]
    {
        fixture.session = session;
        assert_eq!(fixture.run_turn([calls(["poke e"])], AllowOnce).await.asked, ["poke"]);
    }
}

#[tokio::test]
async fn an_unanswered_permission_request_rejects_the_call() {
    let fixture = Fixture::start(Api::OpenAi).await;
    fixture.start_turn([calls(["poke unread"])]).await.finish().await.unwrap();
    let ignored = fixture.start_turn([calls(["poke ignored"])]).await;
    assert_eq!(warning_codes(ignored).await, [WarningCode::PermissionUnanswered]);
    assert_each_contains(&fixture.results(), ["nobody is there", "nobody is there"]);
    assert!(fixture.probes.ran().is_empty());
}

#[tokio::test]
async fn an_approval_after_the_timeout_is_ignored() {
    let fixture =
        Fixture::with(Api::OpenAi, |it| it.permission_timeout(Duration::from_millis(1))).await;
    let mut turn = fixture.start_turn([calls(["poke a"])]).await;
    let permission = next_permission(&mut turn).await;
    turn.finish().await.unwrap();
    permission.answer(AllowOnce);
    assert_each_contains(
        &fixture.env.ask(&fixture, "Hi").await.results(),
        ["nobody answered within 1ms"],
    );
    assert!(fixture.probes.ran().is_empty());
}

#[tokio::test]
async fn the_first_subscriber_to_answer_a_permission_request_wins() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let mut updates = fixture.subscribe().await.unwrap();
    let mut turn = fixture.start_turn([calls(["poke a"])]).await;
    let late = next_permission(&mut turn).await;
    loop {
        if let Event::Permission(first) = updates.next().await.unwrap().event {
            break first.answer(AllowOnce);
        }
    }
    late.answer(Reject);
    late.answer(AllowOnce);
    turn.finish().await.unwrap();
    assert_eq!(fixture.probes.ran(), ["a"]);
}

struct TagPolicy;

#[async_trait]
impl Policy for TagPolicy {
    async fn decide(&self, _: &Caller, call: &ToolUse) -> Result<Verdict, HookError> {
        Ok(
            match serde_json::from_str::<serde_json::Value>(&call.arguments)?["tag"]
                .as_str()
                .unwrap()
            {
                "allow" => Verdict::Allow,
                "ask" => Verdict::Ask,
                "deny" => Verdict::Deny("not on Fridays".into()),
                "fail" => return Err("no database".into()),
                "panic" => panic!("on purpose"),
                "hang" => std::future::pending().await,
                _ => Verdict::Usual,
            },
        )
    }
}

#[tokio::test]
async fn the_policy_decides_first_and_a_failing_policy_denies() {
    let brief = Duration::from_millis(1);
    let fixture =
        Fixture::with(Api::OpenAi, move |it| it.policy(TagPolicy).hook_timeout(brief)).await;
    let sent = [
        "poke allow",
        "look ask",
        "look deny",
        "mystery usual",
        "look fail",
        "look panic",
        "look hang",
    ];
    assert_eq!(fixture.run_turn([calls(sent)], AllowOnce).await.asked, ["look", "mystery"]);
    let words = [
        "did allow",
        "did ask",
        "not on Fridays",
        "did usual",
        "no database",
        "panicked",
        "within 1ms",
    ];
    assert_each_contains(&fixture.results(), words);
    assert_eq!(fixture.probes.ran(), ["allow", "ask", "usual"]);
}

#[tokio::test]
async fn neither_a_policy_nor_allow_always_overrides_plan_mode() {
    let fixture = Fixture::with(Api::OpenAi, |builder| builder.policy(TagPolicy)).await;
    fixture.run_turn([calls(["poke first"])], AllowAlways).await;
    fixture.set_mode("plan").await.unwrap();
    fixture.run_turn([calls(["poke allow", "poke again"])], AllowOnce).await;
    assert_eq!(fixture.probes.ran(), ["first"]);
}

#[tokio::test]
async fn a_call_that_is_allowed_after_a_switch_to_plan_mode_is_refused() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let mut turn = fixture.start_turn([calls(["poke a"])]).await;
    let permission = next_permission(&mut turn).await;
    fixture.set_mode("plan").await.unwrap();
    permission.answer(AllowOnce);
    turn.finish().await.unwrap();
    assert_each_contains(&fixture.results(), ["plan mode does not allow `poke`"]);
    assert!(fixture.probes.ran().is_empty());
}
