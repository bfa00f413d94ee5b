use serde_json::{Value, json};

use super::{ANSWER, start};
use crate::support::{
    editor::{Editor, about, said},
    mock::Reply,
};

async fn revert_to(editor: &mut Editor, session: &str, index: usize) -> Value {
    let transcript = editor.ok("_onbook/session/transcript", about(session)).await;
    json!({"sessionId": session, "messageId": transcript["messages"][index]["id"], "files": false})
}

#[tokio::test]
async fn a_revert_is_staged_and_then_cleared_or_committed() {
    let (_onbook, mut editor, id) = start("").await;
    editor.prompt(&id, "one").await;
    editor.prompt(&id, "two").await;
    let whole = editor.transcript(&id).await;
    let revert = revert_to(&mut editor, &id, 2).await;
    for (method, kept) in [("revert_clear", 4), ("revert_commit", 2)] {
        let staged = editor.ok("_onbook/session/revert", revert.clone()).await;
        assert_eq!(staged, json!({"restored": [], "conflicts": []}));
        let described = async |editor: &mut Editor| {
            editor.ok("_onbook/session/describe", about(&id)).await["stagedRevert"].take()
        };
        assert_eq!(described(&mut editor).await, revert["messageId"]);
        assert_eq!(editor.ok(&format!("_onbook/session/{method}"), about(&id)).await, json!({}));
        assert_eq!(described(&mut editor).await, Value::Null);
        assert_eq!(editor.transcript(&id).await, whole[..kept]);
    }
}

#[tokio::test]
async fn a_revert_during_a_turn_or_to_an_answer_is_refused() {
    let (onbook, mut editor, id) = start("").await;
    editor.prompt(&id, "one").await;
    let to_answer = revert_to(&mut editor, &id, 1).await;
    assert_eq!(
        editor.refused("_onbook/session/revert", to_answer).await,
        "-32602 message-not-found"
    );

    let revert = revert_to(&mut editor, &id, 0).await;
    let gate = onbook.mock.hold();
    editor.send("session/prompt", said(&id, "two")).await;
    assert_eq!(editor.refused("_onbook/session/revert", revert).await, "-32603 busy");
    gate.release();
    editor.prompt(&id, "three").await;
    assert_eq!(editor.transcript(&id).await.len(), 6);
}

#[tokio::test]
async fn compaction_keeps_the_mode_and_a_failed_summary_keeps_the_history() {
    let (onbook, mut editor, _) = start("compaction_tail = 1").await;
    let id = editor.session_with(json!({"mode": "plan"})).await;
    editor.prompt(&id, &"long ".repeat(200)).await;
    let before = editor.transcript(&id).await;
    for summary in [Reply::error(400, "no"), Reply::say(" ")] {
        onbook.mock.script([summary]);
        assert_eq!(
            editor.refused("_onbook/session/compact", about(&id)).await,
            "-32603 model-error"
        );
        assert_eq!(editor.transcript(&id).await, before);
    }
    editor.updates();
    assert_eq!(editor.ok("_onbook/session/compact", about(&id)).await, json!({}));
    assert_eq!(editor.updates(), ["usage_update"]);
    editor.prompt(&id, "next").await;
    assert_eq!(editor.transcript(&id).await, ["checkpoint", "reminder", "user: next", ANSWER]);
}

#[tokio::test]
async fn a_synthetic_message_is_stored_once_for_its_id_and_wakes_only_if_asked() {
    let (onbook, mut editor, id) = start("").await;
    let quiet = json!({"sessionId": id, "text": "built", "id": "job-1"});
    let first = editor.ok("_onbook/session/synthetic", quiet.clone()).await;
    assert_eq!(editor.ok("_onbook/session/synthetic", quiet).await, first);
    let transcript = editor.ok("_onbook/session/transcript", about(&id)).await;
    let message =
        json!({"id": first["messageId"], "role": "user", "origin": "synthetic", "text": "built"});
    assert_eq!(transcript, json!({"messages": [message]}));

    editor
        .ok("_onbook/session/synthetic", json!({"sessionId": id, "text": "look", "wake": true}))
        .await;
    editor.update("agent_message_chunk").await;
    assert_eq!(onbook.mock.requests().len(), 1);
    assert_eq!(onbook.mock.last().texts(), ["built", "look"]);
}
