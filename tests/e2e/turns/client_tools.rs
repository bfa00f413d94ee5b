//! Tools that are declared for a session, and run outside the runtime.

use onbook::{
    Approval::AllowOnce, ClientTool, Effect, ErrorCode, InputAnswer, InputKind, TurnStatus::*,
};
use serde_json::json;

use super::{Fixture, INTERRUPTED, RESUMING, assert_one_with, calls};
use crate::support::chat::error_code;

pub fn client_tool(name: &str) -> ClientTool {
    let schema = json!({"type": "object", "properties": {"tag": {"type": "string"}}});
    ClientTool::new(name, "Runs in the client.", schema)
}

/// The session has `locate`, which only reads, and `pay`, whose effect is not declared.
pub async fn start() -> Fixture {
    let fixture = Fixture::start(RESUMING).await;
    let tools = [client_tool("locate").effect(Effect::Read), client_tool("pay")];
    fixture.session().set_client_tools(tools).await.unwrap();
    fixture
}

#[tokio::test]
async fn a_client_tool_is_stored_and_its_call_keeps_one_input_across_crashes() {
    let mut fixture = start().await;
    fixture.crash_and_launch(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["locate me"])]).await;
    assert_eq!((input.kind, &input.arguments), (InputKind::Tool, &json!({"tag": "me"})));
    assert!(fixture.mock.last().text().contains(r#""locate","description":"Runs in the client.""#));

    fixture.crash_and_launch(RESUMING).await;
    fixture.session().subscribe().await.unwrap();
    assert_eq!(fixture.inputs().list().await.unwrap(), std::slice::from_ref(&input));
    fixture.answer(&input, InputAnswer::result("Oslo")).await;
    fixture.wait_for(input.turn_id, Done).await;
    assert_eq!(fixture.requests(), ["Go", "Go, , Oslo"]);
}

#[tokio::test]
async fn a_tool_of_unknown_effect_is_approved_before_it_is_issued() {
    let fixture = start().await;
    let approval = fixture.start_waiting_turn([calls(["pay a"])]).await;
    assert_eq!((approval.kind, approval.call().effect), (InputKind::Approval, Effect::Unknown));
    fixture.answer(&approval, AllowOnce).await;
    let call = fixture.next_input(&approval).await;
    assert_eq!((call.kind, &call.call().id), (InputKind::Tool, &approval.call().id));
    fixture.answer(&call, InputAnswer::error("The card was declined.")).await;
    fixture.wait_for(call.turn_id, Done).await;
    assert_one_with(&fixture.results(), "The card was declined.");
}

#[tokio::test]
async fn plan_mode_binds_client_tools() {
    let fixture = start().await;
    fixture.session().set_mode("plan").await.unwrap();
    fixture.mock.script([calls(["pay a"])]);
    fixture.wait_for(fixture.prompt("Go").await.id(), Done).await;
    assert_one_with(&fixture.results(), "plan mode does not allow `pay`");
}

#[tokio::test]
async fn a_tool_that_is_removed_or_changed_while_its_approval_waits_is_not_issued() {
    let changed = vec![client_tool("pay").effect(Effect::Execute)];
    for (tools, refusal) in [(Vec::new(), "There is no tool"), (changed, "changed while")] {
        let fixture = start().await;
        let approval = fixture.start_waiting_turn([calls(["pay a"])]).await;
        fixture.session().set_client_tools(tools).await.unwrap();
        fixture.answer(&approval, AllowOnce).await;
        fixture.wait_for(approval.turn_id, Done).await;
        assert_one_with(&fixture.results(), refusal);
    }
}

#[tokio::test]
async fn a_call_that_was_issued_may_have_taken_effect_when_its_turn_is_cancelled() {
    let fixture = start().await;
    fixture.start_waiting_turn([calls(["locate me"])]).await;
    fixture.session().cancel().await;
    fixture.prompt("Well?").await.finish().await.unwrap();
    assert_eq!(fixture.results(), [INTERRUPTED]);
}

#[tokio::test]
async fn a_client_tool_shadows_no_other() {
    let fixture = start().await;
    for name in ["charge", "read", "task", "mcp__shop__buy"] {
        let declared = fixture.session().set_client_tools([client_tool(name)]).await;
        assert_eq!(error_code(declared), ErrorCode::InvalidInput);
        let options = fixture.env().options().client_tool(client_tool(name));
        let created = fixture.env().tenant.sessions().create(options).await;
        assert_eq!(error_code(created), ErrorCode::InvalidInput);
    }
    let tools = fixture.env().ask(&fixture.session(), "Hi").await.tools();
    assert_eq!(tools[tools.len() - 2..], ["locate", "pay"]);
}
