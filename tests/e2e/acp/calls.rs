use serde_json::{Value, json};

use super::start;
use crate::support::{
    editor::{Editor, about, said},
    mock::Reply,
    program::Program,
};

const ASKING: &str = "session/request_permission";

fn write(content: &str) -> Reply {
    Reply::call("write", json!({"path": "a.txt", "content": content}))
}

fn chose(option: &str) -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": option}})
}

fn written(onbook: &Program) -> Option<String> {
    std::fs::read_to_string(onbook.files.path("project/a.txt")).ok()
}

/// Takes a turn with one answer to its one request for permission, and gives that request.
async fn turn(editor: &mut Editor, session: &str, answer: Value) -> Value {
    let prompt = editor.send("session/prompt", said(session, "Go")).await;
    let mut request = editor.asked(ASKING).await;
    editor.answer(&request, answer).await;
    assert_eq!(editor.response(prompt).await.unwrap()["stopReason"], "end_turn");
    request["params"].take()
}

#[tokio::test]
async fn a_call_is_shown_asked_about_run_and_replayed() {
    let (onbook, mut editor, id) = start("").await;
    onbook.mock.script([write("one")]);
    let request = turn(&mut editor, &id, chose("allow_once")).await;
    let kinds = crate::support::program::column(&request["options"], "kind");
    assert_eq!(kinds, ["allow_once", "allow_always", "reject_once"]);

    let call = editor.update("tool_call").await;
    let path = onbook.files.path("project/a.txt");
    assert_eq!(request["toolCall"]["toolCallId"], call["toolCallId"]);
    assert_eq!((&call["kind"], &call["locations"]), (&json!("edit"), &json!([{"path": path}])));
    assert_eq!(call["rawInput"], json!({"path": "a.txt", "content": "one"}));
    assert_eq!(editor.update("tool_call_update").await["status"], "in_progress");
    let end = editor.update("tool_call_update").await;
    assert_eq!(end["status"], "completed");
    assert_eq!(end["content"][0], json!({"type": "diff", "path": path, "newText": "one"}));

    editor.inbox.clear();
    editor.load(&id).await;
    assert_eq!(editor.update("tool_call").await, call);
    assert_eq!(editor.update("tool_call_update").await["status"], "completed");
}

#[tokio::test]
async fn only_a_plain_yes_runs_a_call() {
    let (onbook, mut editor, id) = start("").await;
    let cancelled = json!({"outcome": {"outcome": "cancelled"}});
    for answer in [chose("reject_once"), chose("maybe"), cancelled, json!(null)] {
        onbook.mock.script([write("no")]);
        turn(&mut editor, &id, answer).await;
    }
    assert_eq!(written(&onbook), None);
    onbook.mock.script([write("one"), write("two")]);
    turn(&mut editor, &id, chose("allow_always")).await;
    assert_eq!(written(&onbook).unwrap(), "two");
}

#[tokio::test]
async fn a_subagent_asks_under_its_session_and_an_answer_or_a_cancel_releases_it() {
    let (onbook, mut editor, id) = start("").await;
    let task = || Reply::call("task", json!({"prompt": "Write it"}));
    onbook.mock.script([task(), write("one"), Reply::say("Wrote."), Reply::say("Done.")]);
    assert_eq!(turn(&mut editor, &id, chose("allow_once")).await["sessionId"], id);
    assert_eq!(editor.updates().last().unwrap(), "agent_message_chunk: Done.");

    onbook.mock.script([task(), write("two")]);
    let prompt = editor.send("session/prompt", said(&id, "Again")).await;
    let request = editor.asked(ASKING).await;
    editor.notify("session/cancel", about(&id)).await;
    assert_eq!(editor.response(prompt).await.unwrap()["stopReason"], "cancelled");
    let withdrawn = editor.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], request["id"]);
    editor.answer(&request, chose("allow_once")).await;
    editor.prompt(&id, "Hi").await;
    assert_eq!(written(&onbook).unwrap(), "one");
}

#[tokio::test]
async fn a_client_that_leaves_while_it_is_asked_has_refused() {
    let (onbook, mut editor, id) = start("").await;
    onbook.mock.script([write("one"), write("two")]);
    let prompt = editor.send("session/prompt", said(&id, "Go")).await;
    editor.asked(ASKING).await;
    drop(editor.child.stdin.take());
    assert_eq!(editor.response(prompt).await.unwrap()["stopReason"], "end_turn");
    assert_eq!(written(&onbook), None);
}

#[tokio::test]
async fn a_clients_unsaved_text_is_read_and_edited_through_it() {
    let (onbook, mut editor, id) = start("").await;
    let offer = json!({"fs": {"readTextFile": true, "writeTextFile": true}});
    editor.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offer})).await;
    let path = onbook.files.write("project/a.txt", "saved\n");
    onbook.mock.script([Reply::call("edit", json!({"path": "a.txt", "old": "un", "new": "not "}))]);
    let prompt = editor.send("session/prompt", said(&id, "Go")).await;
    let request = editor.asked(ASKING).await;
    editor.answer(&request, chose("allow_once")).await;

    // The second read checks that nobody typed while the change was being stored.
    for _ in 0..2 {
        let read = editor.asked("fs/read_text_file").await;
        assert_eq!(read["params"], json!({"sessionId": id, "path": path}));
        editor.answer(&read, json!({"content": "unsaved\n"})).await;
    }
    let write = editor.asked("fs/write_text_file").await;
    assert_eq!(write["params"]["content"], "not saved\n");
    editor.answer(&write, json!(null)).await;
    editor.response(prompt).await.unwrap();
    assert_eq!(written(&onbook).unwrap(), "saved\n");
}

#[tokio::test]
async fn an_answer_that_is_too_large_fails_the_call_that_waits_for_it() {
    let (onbook, mut editor, id) = start("limits.message_bytes = 4096").await;
    let offer = json!({"fs": {"readTextFile": true}});
    editor.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offer})).await;
    onbook.files.write("project/a.txt", "saved\n");
    onbook.mock.script([Reply::call("read", json!({"path": "a.txt"}))]);
    let prompt = editor.send("session/prompt", said(&id, "Go")).await;
    let read = editor.asked("fs/read_text_file").await;
    editor.answer(&read, json!({"content": "x".repeat(5000)})).await;

    assert_eq!(editor.take(|frame| frame["error"].is_object()).await["id"], Value::Null);
    editor.response(prompt).await.unwrap();
    let result = onbook.mock.last().results().remove(0);
    assert!(result.contains("a message may have 4096 bytes"), "{result}");
}

#[tokio::test]
async fn a_revert_restores_files_unless_it_is_asked_not_to() {
    let (onbook, mut editor, id) = start("").await;
    onbook.mock.script([write("one")]);
    turn(&mut editor, &id, chose("allow_once")).await;
    let transcript = editor.ok("_onbook/session/transcript", about(&id)).await;
    let mut params = json!({"sessionId": id, "messageId": transcript["messages"][0]["id"]});

    let reverted = editor.ok("_onbook/session/revert", params.clone()).await;
    assert_eq!(
        reverted,
        json!({"restored": [onbook.files.path("project/a.txt")], "conflicts": []})
    );
    assert_eq!(written(&onbook), None);
    params["files"] = false.into();
    editor.ok("_onbook/session/revert", params).await;
    assert_eq!(written(&onbook).unwrap(), "one");
}

#[cfg(unix)]
#[tokio::test]
async fn a_commands_output_streams_and_a_cancel_ends_its_turn() {
    let (onbook, mut editor, id) = start("").await;
    onbook.mock.script([Reply::call("shell", json!({"command": "echo begun; sleep 600"}))]);
    let prompt = editor.send("session/prompt", said(&id, "Go")).await;
    let request = editor.asked(ASKING).await;
    editor.answer(&request, chose("allow_once")).await;
    editor
        .take(|frame| frame["params"]["update"]["content"][0]["content"]["text"] == "begun\n")
        .await;
    editor.notify("session/cancel", about(&id)).await;
    assert_eq!(editor.response(prompt).await.unwrap(), json!({"stopReason": "cancelled"}));
}

#[tokio::test]
async fn a_call_that_a_kill_cut_off_is_replayed_as_failed_and_never_runs() {
    let (onbook, mut editor, id) = start("").await;
    onbook.mock.script([write("one")]);
    editor.send("session/prompt", said(&id, "Go")).await;
    editor.asked(ASKING).await;
    editor.child.kill().await.unwrap();

    let mut editor = onbook.acp().await;
    editor.load(&id).await;
    assert_eq!(editor.update("tool_call_update").await["status"], "failed");
    editor.prompt(&id, "Again").await;
    assert!(onbook.mock.last().results()[0].contains("interrupted"));
    assert_eq!(written(&onbook), None);
}

#[tokio::test]
async fn a_prompt_that_fails_and_one_that_is_cancelled_in_a_tool_get_one_response_each() {
    let (onbook, mut editor, id) = start("").await;
    let slow = Reply::call("shell", json!({"command": "echo begun; sleep 600"}));
    onbook.mock.script([Reply::error(400, "not today"), slow]);
    let prompts = editor.pipeline(["One", "Two"].map(|it| ("session/prompt", said(&id, it)))).await;
    let request = editor.asked(ASKING).await;
    editor.answer(&request, chose("allow_once")).await;
    editor.take(|it| it["params"]["update"]["content"][0]["content"]["text"] == "begun\n").await;
    editor.notify("session/cancel", about(&id)).await;
    editor.child.stdin.take();
    editor.closed().await;

    let responses = editor.inbox.iter().filter(|frame| frame["method"].is_null());
    let ends = responses.map(|it| json!([it["id"], it["error"]["data"]["code"], it["result"]]));
    let failed = json!([prompts[0], "model-error", null]);
    let cancelled = json!([prompts[1], null, {"stopReason": "cancelled"}]);
    assert_eq!(Vec::from_iter(ends), [failed, cancelled]);
}
