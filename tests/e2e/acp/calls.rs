use serde_json::{Value, json};

use super::start;
use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
    program::Program,
};

const REQUEST_PERMISSION: &str = "session/request_permission";

fn write(content: &str) -> Reply {
    Reply::call("write", json!({"path": "a.txt", "content": content}))
}

fn selected(option: &str) -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": option}})
}

fn written(onbook: &Program) -> Option<String> {
    std::fs::read_to_string(onbook.files.path("project/a.txt")).ok()
}

/// Runs a turn, gives `answer` to its one permission request, and returns the request's params.
async fn turn(client: &mut AcpClient, session: &str, answer: Value) -> Value {
    let prompt = client.send("session/prompt", prompt_params(session, "Go")).await;
    let mut request = client.wait_for_request(REQUEST_PERMISSION).await;
    client.answer(&request, answer).await;
    assert_eq!(client.response(prompt).await.unwrap()["stopReason"], "end_turn");
    request["params"].take()
}

#[tokio::test]
async fn a_tool_call_is_announced_approved_run_and_replayed() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([write("one")]);
    let request = turn(&mut client, &id, selected("allow_once")).await;
    let kinds = crate::support::program::column(&request["options"], "kind");
    assert_eq!(kinds, ["allow_once", "allow_always", "reject_once"]);

    let call = client.update("tool_call").await;
    let path = onbook.files.path("project/a.txt");
    assert_eq!(request["toolCall"]["toolCallId"], call["toolCallId"]);
    assert_eq!((&call["kind"], &call["locations"]), (&json!("edit"), &json!([{"path": path}])));
    assert_eq!(call["rawInput"], json!({"path": "a.txt", "content": "one"}));
    assert_eq!(client.update("tool_call_update").await["status"], "in_progress");
    let end = client.update("tool_call_update").await;
    assert_eq!(end["status"], "completed");
    assert_eq!(end["content"][0], json!({"type": "diff", "path": path, "newText": "one"}));

    client.inbox.clear();
    client.load(&id).await;
    assert_eq!(client.update("tool_call").await, call);
    assert_eq!(client.update("tool_call_update").await["status"], "completed");
}

#[tokio::test]
async fn only_an_explicit_allow_runs_a_tool_call() {
    let (onbook, mut client, id) = start("").await;
    let cancelled = json!({"outcome": {"outcome": "cancelled"}});
    for answer in [selected("reject_once"), selected("maybe"), cancelled, json!(null)] {
        onbook.mock.script([write("no")]);
        turn(&mut client, &id, answer).await;
    }
    assert_eq!(written(&onbook), None);
    onbook.mock.script([write("one"), write("two")]);
    turn(&mut client, &id, selected("allow_always")).await;
    assert_eq!(written(&onbook).unwrap(), "two");
}

#[tokio::test]
async fn a_subagent_requests_permission_under_its_session_and_can_be_answered_or_cancelled() {
    let (onbook, mut client, id) = start("").await;
    let task = || Reply::call("task", json!({"prompt": "Write it"}));
    onbook.mock.script([task(), write("one"), Reply::say("Wrote."), Reply::say("Done.")]);
    assert_eq!(turn(&mut client, &id, selected("allow_once")).await["sessionId"], id);
    assert_eq!(
        client.updates().last_chunk().unwrap(),
        &["agent_message_chunk: Done.", "usage_update"]
    );

    onbook.mock.script([task(), write("two")]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Again")).await;
    let request = client.wait_for_request(REQUEST_PERMISSION).await;
    client.notify("session/cancel", session_params(&id)).await;
    assert_eq!(client.response(prompt).await.unwrap()["stopReason"], "cancelled");
    let withdrawn = client.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], request["id"]);
    client.answer(&request, selected("allow_once")).await;
    client.prompt(&id, "Hi").await;
    assert_eq!(written(&onbook).unwrap(), "one");
}

#[tokio::test]
async fn disconnecting_during_a_permission_request_rejects_the_call() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([write("one"), write("two")]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Go")).await;
    client.wait_for_request(REQUEST_PERMISSION).await;
    drop(client.child.stdin.take());
    assert_eq!(client.response(prompt).await.unwrap()["stopReason"], "end_turn");
    assert_eq!(written(&onbook), None);
}

#[tokio::test]
async fn a_clients_unsaved_text_is_read_and_edited_through_it() {
    let (onbook, mut client, id) = start("").await;
    let offer = json!({"fs": {"readTextFile": true, "writeTextFile": true}});
    client.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offer})).await;
    let path = onbook.files.write("project/a.txt", "saved\n");
    onbook.mock.script([Reply::call("edit", json!({"path": "a.txt", "old": "un", "new": "not "}))]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Go")).await;
    let request = client.wait_for_request(REQUEST_PERMISSION).await;
    client.answer(&request, selected("allow_once")).await;

    // The second read checks that nobody typed while the change was being stored.
    for _ in 0..2 {
        let read = client.wait_for_request("fs/read_text_file").await;
        assert_eq!(read["params"], json!({"sessionId": id, "path": path}));
        client.answer(&read, json!({"content": "unsaved\n"})).await;
    }
    let write = client.wait_for_request("fs/write_text_file").await;
    assert_eq!(write["params"]["content"], "not saved\n");
    client.answer(&write, json!(null)).await;
    client.response(prompt).await.unwrap();
    assert_eq!(written(&onbook).unwrap(), "saved\n");
}

#[tokio::test]
async fn an_oversized_client_response_fails_the_waiting_tool_call() {
    let (onbook, mut client, id) = start("limits.message_bytes = 4096").await;
    let offer = json!({"fs": {"readTextFile": true}});
    client.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offer})).await;
    onbook.files.write("project/a.txt", "saved\n");
    onbook.mock.script([Reply::call("read", json!({"path": "a.txt"}))]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Go")).await;
    let read = client.wait_for_request("fs/read_text_file").await;
    client.answer(&read, json!({"content": "x".repeat(5000)})).await;

    assert_eq!(client.take(|frame| frame["error"].is_object()).await["id"], Value::Null);
    client.response(prompt).await.unwrap();
    let result = onbook.mock.last().results().remove(0);
    assert!(result.contains("a message may have 4096 bytes"), "{result}");
}

#[tokio::test]
async fn a_revert_restores_files_unless_files_is_false() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([write("one")]);
    turn(&mut client, &id, selected("allow_once")).await;
    let transcript = client.ok("_onbook/session/transcript", session_params(&id)).await;
    let mut params = json!({"sessionId": id, "messageId": transcript["messages"][0]["id"]});

    let reverted = client.ok("_onbook/session/revert", params.clone()).await;
    assert_eq!(
        reverted,
        json!({"restored": [onbook.files.path("project/a.txt")], "conflicts": []})
    );
    assert_eq!(written(&onbook), None);
    params["files"] = false.into();
    client.ok("_onbook/session/revert", params).await;
    assert_eq!(written(&onbook).unwrap(), "one");
}

#[cfg(unix)]
#[tokio::test]
async fn shell_output_streams_and_a_cancel_ends_the_turn() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([Reply::call("shell", json!({"command": "echo begun; sleep 600"}))]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Go")).await;
    let request = client.wait_for_request(REQUEST_PERMISSION).await;
    client.answer(&request, selected("allow_once")).await;
    client
        .take(|frame| frame["params"]["update"]["content"][0]["content"]["text"] == "begun\n")
        .await;
    client.notify("session/cancel", session_params(&id)).await;
    assert_eq!(client.stop_reason(prompt).await, "cancelled");
}

#[tokio::test]
async fn a_call_interrupted_by_a_kill_is_replayed_as_failed_and_never_runs() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([write("one")]);
    client.send("session/prompt", prompt_params(&id, "Go")).await;
    client.wait_for_request(REQUEST_PERMISSION).await;
    client.child.kill().await.unwrap();

    let mut client = onbook.acp().await;
    client.load(&id).await;
    assert_eq!(client.update("tool_call_update").await["status"], "failed");
    client.prompt(&id, "Again").await;
    assert!(onbook.mock.last().results()[0].contains("interrupted"));
    assert_eq!(written(&onbook), None);
}

#[tokio::test]
async fn failed_and_cancelled_prompts_get_exactly_one_response_each() {
    let (onbook, mut client, id) = start("").await;
    let slow = Reply::call("shell", json!({"command": "echo begun; sleep 600"}));
    onbook.mock.script([Reply::error(400, "not today"), slow]);
    let prompts =
        client.pipeline(["One", "Two"].map(|it| ("session/prompt", prompt_params(&id, it)))).await;
    let request = client.wait_for_request(REQUEST_PERMISSION).await;
    client.answer(&request, selected("allow_once")).await;
    client.take(|it| it["params"]["update"]["content"][0]["content"]["text"] == "begun\n").await;
    client.notify("session/cancel", session_params(&id)).await;
    client.child.stdin.take();
    client.closed().await;

    let responses = client.inbox.iter().filter(|frame| frame["method"].is_null());
    let ends = responses
        .map(|it| json!([it["id"], it["error"]["data"]["code"], it["result"]["stopReason"]]));
    let failed = json!([prompts[0], "model-error", null]);
    let cancelled = json!([prompts[1], null, "cancelled"]);
    assert_eq!(Vec::from_iter(ends), [failed, cancelled]);
}
