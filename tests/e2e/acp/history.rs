use serde_json::{Value, json};

use super::{ANSWER, start};
use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
};

async fn revert_params(client: &mut AcpClient, session: &str, index: usize) -> Value {
    let transcript = client.ok("_onbook/session/transcript", session_params(session)).await;
    json!({"sessionId": session, "messageId": transcript["messages"][index]["id"], "files": false})
}

#[tokio::test]
async fn a_revert_is_staged_and_then_cleared_or_committed() {
    let (_onbook, mut client, id) = start("").await;
    client.prompt(&id, "one").await;
    client.prompt(&id, "two").await;
    let whole = client.transcript(&id).await;
    let revert = revert_params(&mut client, &id, 2).await;
    for (method, kept) in [("revert_clear", 4), ("revert_commit", 2)] {
        let staged = client.ok("_onbook/session/revert", revert.clone()).await;
        assert_eq!(staged, json!({"restored": [], "conflicts": []}));
        let described = async |client: &mut AcpClient| {
            client.ok("_onbook/session/describe", session_params(&id)).await["stagedRevert"].take()
        };
        assert_eq!(described(&mut client).await, revert["messageId"]);
        assert_eq!(
            client.ok(&format!("_onbook/session/{method}"), session_params(&id)).await,
            json!({})
        );
        assert_eq!(described(&mut client).await, Value::Null);
        assert_eq!(client.transcript(&id).await, whole[..kept]);
    }
}

#[tokio::test]
async fn a_revert_during_a_turn_or_to_an_answer_is_refused() {
    let (onbook, mut client, id) = start("").await;
    client.prompt(&id, "one").await;
    let to_answer = revert_params(&mut client, &id, 1).await;
    assert_eq!(
        client.expect_error("_onbook/session/revert", to_answer).await,
        "-32602 message-not-found"
    );

    let revert = revert_params(&mut client, &id, 0).await;
    let gate = onbook.mock.hold();
    client.send("session/prompt", prompt_params(&id, "two")).await;
    assert_eq!(client.expect_error("_onbook/session/revert", revert).await, "-32603 busy");
    gate.release();
    client.prompt(&id, "three").await;
    assert_eq!(client.transcript(&id).await.len(), 6);
}

#[tokio::test]
async fn compaction_keeps_the_mode_and_a_failed_summary_keeps_the_history() {
    let (onbook, mut client, _) = start("compaction_tail = 1").await;
    let id = client.session_with(json!({"mode": "plan"})).await;
    client.prompt(&id, &"long ".repeat(200)).await;
    let before = client.transcript(&id).await;
    for summary in [Reply::error(403, "no"), Reply::say(" ")] {
        onbook.mock.script([summary]);
        assert_eq!(
            client.expect_error("_onbook/session/compact", session_params(&id)).await,
            "-32603 model-error"
        );
        assert_eq!(client.transcript(&id).await, before);
    }
    client.updates();
    assert_eq!(client.ok("_onbook/session/compact", session_params(&id)).await, json!({}));
    // One for the summary request, and one for the shorter history.
    assert_eq!(client.updates(), ["usage_update"; 2]);
    client.prompt(&id, "next").await;
    assert_eq!(client.transcript(&id).await, ["checkpoint", "reminder", "user: next", ANSWER]);
}

#[tokio::test]
async fn a_synthetic_message_is_idempotent_and_starts_a_turn_only_with_wake() {
    let (onbook, mut client, id) = start("").await;
    let quiet = json!({"sessionId": id, "text": "built", "id": "job-1"});
    let first = client.ok("_onbook/session/synthetic", quiet.clone()).await;
    assert_eq!(client.ok("_onbook/session/synthetic", quiet).await, first);
    let transcript = client.ok("_onbook/session/transcript", session_params(&id)).await;
    let message =
        json!({"id": first["messageId"], "role": "user", "origin": "synthetic", "text": "built"});
    assert_eq!(transcript, json!({"messages": [message]}));

    client
        .ok("_onbook/session/synthetic", json!({"sessionId": id, "text": "look", "wake": true}))
        .await;
    client.update("agent_message_chunk").await;
    assert_eq!(onbook.mock.requests().len(), 1);
    assert_eq!(onbook.mock.last().texts(), ["built", "look"]);
}
