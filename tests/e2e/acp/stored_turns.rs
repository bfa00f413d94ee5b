//! Keys, the lists of turns and messages, titles, void text, and resuming by hand.

use serde_json::{Value, json};

use super::{ANSWER, start};
use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::{Reply, text_frame},
    program::column,
};

fn keyed_prompt(session: &str, text: &str, key: &str) -> Value {
    let mut params = prompt_params(session, text);
    params["_meta"] = json!({"onbook": {"key": key}});
    params
}

/// The items of all pages of two.
async fn all_pages(client: &mut AcpClient, method: &str, session: &str) -> Value {
    let mut items = Vec::new();
    let mut cursor = Value::Null;
    loop {
        let params = json!({"sessionId": session, "cursor": cursor, "limit": 2});
        let mut page = client.ok(method, params).await;
        items.append(page["items"].as_array_mut().unwrap());
        cursor = page["next"].take();
        if cursor.is_null() {
            return items.into();
        }
    }
}

#[tokio::test]
async fn a_key_gives_the_same_turn_in_any_process_and_refuses_another_prompt() {
    let (onbook, mut client, id) = start("").await;
    let first = client.ok("session/prompt", keyed_prompt(&id, "hi", "k")).await;
    assert!(first["_meta"]["onbook"]["turnId"].is_string(), "{first}");
    client.ok("session/close", session_params(&id)).await;

    let mut client = onbook.acp().await;
    assert_eq!(client.ok("session/prompt", keyed_prompt(&id, "hi", "k")).await, first);
    for (method, params, expected) in [
        ("session/prompt", keyed_prompt(&id, "other", "k"), "-32602 key-reused"),
        ("session/prompt", keyed_prompt(&id, "other", ""), "-32602 invalid-input"),
        ("_session/steering", keyed_prompt(&id, "other", "l"), "-32602 invalid-input"),
    ] {
        assert_eq!(client.expect_error(method, params).await, expected);
    }
    assert_eq!(client.transcript(&id).await, ["user: hi", ANSWER]);
    assert_eq!(onbook.mock.requests().len(), 1);
}

#[tokio::test]
async fn turns_and_messages_are_paged_newest_first() {
    let (onbook, mut client, id) = start("").await;
    onbook.mock.script([Reply::say("1"), Reply::say("2"), Reply::error(401, "no key")]);
    client.prompt(&id, "one").await;
    client.prompt(&id, "two").await;
    client.expect_error("session/prompt", prompt_params(&id, "three")).await;

    let turns = all_pages(&mut client, "_onbook/turn/list", &id).await;
    assert_eq!(column(&turns, "state"), ["failed", "done", "done"]);
    assert_eq!(
        (column(&turns, "text"), &turns[0]["error"]["status"]),
        (vec!["", "2", "1"], &json!(401))
    );
    let messages = all_pages(&mut client, "_onbook/session/messages", &id).await;
    assert_eq!(column(&messages, "text")[1..], ["three", "2", "two", "1", "one"]);
    assert_eq!(messages[0]["kind"], "failed");

    for method in ["_onbook/turn/list", "_onbook/session/messages", "_onbook/input/list"] {
        for (name, value) in [("cursor", json!("t0000000000000001")), ("limit", json!(0))] {
            let params = json!({"sessionId": id, name: value});
            assert_eq!(
                client.expect_error(method, params).await,
                "-32602 invalid-input",
                "{method}"
            );
        }
    }
}

#[tokio::test]
async fn a_title_can_be_replaced() {
    let (_onbook, mut client, id) = start("").await;
    client.ok("_onbook/session/set_title", json!({"sessionId": id, "title": "Refunds"})).await;
    assert_eq!(client.update("session_info_update").await["title"], "Refunds");
    client.prompt(&id, "hi").await;
    assert_eq!(client.ok("session/list", json!({})).await["sessions"][0]["title"], "Refunds");
}

#[tokio::test]
async fn the_text_of_a_failed_attempt_has_its_own_id_and_is_marked_void() {
    let (onbook, mut client, id) = start("").await;
    client.ok("_onbook/session/subscribe", session_params(&id)).await;
    onbook.mock.script([Reply::frames([text_frame("broken")]).cut(), Reply::say("whole")]);
    client.prompt(&id, "hi").await;

    let broken = client.update("agent_message_chunk").await;
    let mark = client.update("agent_message_chunk").await;
    let whole = client.update("agent_message_chunk").await;
    assert_eq!([&broken["content"]["text"], &whole["content"]["text"]], ["broken", "whole"]);
    assert!(whole["messageId"].is_string() && whole["messageId"] != broken["messageId"]);
    assert_eq!(
        (&mark["messageId"], &mark["_meta"]["onbook"]["void"]),
        (&broken["messageId"], &json!(true))
    );
    let event = client.take(|frame| frame["params"]["event"] == "void").await;
    assert_eq!(event["params"]["messageId"], broken["messageId"]);
}

#[tokio::test]
async fn one_turn_is_cancelled_by_its_id() {
    let (onbook, mut client, id) = start("").await;
    let _gate = onbook.mock.hold();
    let [running, queued] =
        client.pipeline(["one", "two"].map(|it| ("session/prompt", prompt_params(&id, it)))).await;
    client.update("agent_message_chunk").await;
    let turns = client.ok("_onbook/turn/list", session_params(&id)).await["items"].take();
    let turn = turns.as_array().unwrap().iter().find(|turn| turn["state"] == "running").unwrap();
    client.ok("_onbook/turn/cancel", json!({"sessionId": id, "turnId": turn["id"]})).await;
    assert_eq!(client.stop_reason(running).await, "cancelled");
    assert_eq!(client.stop_reason(queued).await, "end_turn");

    for method in ["_onbook/turn/cancel", "_onbook/turn/resume"] {
        for unknown in ["nope", "t0000000000000001"] {
            let params = json!({"sessionId": id, "turnId": unknown});
            assert_eq!(client.expect_error(method, params).await, "-32002 turn-not-found");
        }
    }
}

#[tokio::test]
async fn a_cancel_for_a_stored_session_does_not_stop_the_prompt_after_it() {
    let (_onbook, mut client, id) = start("").await;
    for _ in 0..10 {
        client.ok("session/close", session_params(&id)).await;
        let calls =
            [("session/cancel", session_params(&id)), ("session/prompt", prompt_params(&id, "hi"))];
        let [cancel, prompt] = client.pipeline(calls).await;
        client.response(cancel).await.unwrap();
        assert_eq!(client.stop_reason(prompt).await, "end_turn");
    }
}

#[tokio::test]
async fn a_killed_turn_is_not_resumed_until_a_client_asks() {
    let (onbook, mut client, id) = start("").await;
    let gate = onbook.mock.hold();
    client.send("session/prompt", prompt_params(&id, "hi")).await;
    gate.reached().await;
    client.child.kill().await.unwrap();

    let mut client = onbook.acp().await;
    client.ok("_onbook/session/subscribe", session_params(&id)).await;
    client.take(|frame| frame["params"]["code"] == "turn-interrupted").await;
    let turn = client.ok("_onbook/turn/list", session_params(&id)).await["items"][0].take();
    assert_eq!((&turn["state"], onbook.mock.requests().len()), (&json!("interrupted"), 1));
    assert_eq!(client.ok("_onbook/stats", json!({})).await["interruptedTurns"], 1);

    let resume = ("_onbook/turn/resume", json!({"sessionId": id, "turnId": turn["id"]}));
    let [resumed, next] =
        client.pipeline([resume, ("session/prompt", prompt_params(&id, "next"))]).await;
    assert_eq!(client.response(resumed).await, Ok(json!({})));
    assert_eq!(client.stop_reason(next).await, "end_turn");
    assert_eq!(client.transcript(&id).await, ["user: hi", ANSWER, "user: next", ANSWER]);
}

#[tokio::test]
async fn the_call_of_a_client_tool_fails_when_its_client_has_gone() {
    let (onbook, mut client, _) = start("").await;
    let id = client.session_with(json!({"tools": [{"name": "locate", "effect": "read"}]})).await;
    client.ok("session/close", session_params(&id)).await;

    // This connection has declared no tool.
    let mut client = onbook.acp().await;
    onbook.mock.script([Reply::call("locate", json!({}))]);
    let prompt = client.send("session/prompt", prompt_params(&id, "Where?")).await;
    client.take(|frame| frame["params"]["event"] == "input").await;
    client.child.stdin.take();
    assert_eq!(client.stop_reason(prompt).await, "end_turn");
    assert!(onbook.mock.last().results()[0].contains("went away"));
    client.closed().await;

    onbook.mock.script([Reply::call("locate", json!({}))]);
    onbook.run_with_mock(&format!("run --session {id} Again")).await.ok();
    assert!(onbook.mock.last().results()[1].contains("not connected"));
}
