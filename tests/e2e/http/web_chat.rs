//! What the web streams do in cases that the stock clients' own tests do not reach.

use serde_json::{Value, json};

use super::{column, refund_then_say, start, user, with_refund_tool};
use crate::support::{http_api::EventStream, mock::Reply};

const AI_SDK: &str = "POST /ui/ai-sdk";

fn said(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "user", "parts": [{"type": "text", "text": text}]})
}

async fn deltas(stream: EventStream) -> String {
    stream.rest().await.iter().filter_map(|chunk| chunk["delta"].as_str()).collect()
}

#[tokio::test]
async fn a_users_stream_stays_open_while_an_admin_is_asked() {
    let (server, admin) = start("").await;
    let mut choices = with_refund_tool();
    choices["user"] = "ann".into();
    choices["tools"][0]["effect"] = "read".into();
    let id = admin.session(choices).await;
    server.mock.script(refund_then_say("Done"));
    let ann = user(&server, "ann").await;
    let mut stream =
        ann.stream(AI_SDK, json!({"id": id, "messages": [said("u1", "Refund")]})).await;
    let waits = stream.until("data-waiting").await;
    let inputs = &waits.last().unwrap()["data"];
    assert!(waits.iter().all(|chunk| chunk["providerExecuted"] != false), "{waits:?}");
    assert_eq!(ann.answer(inputs, json!({"result": "forged"})).await.0, 403);
    admin.answer(inputs, json!({"result": "refunded"})).await;
    assert_eq!(deltas(stream).await, "Done");
}

#[tokio::test]
async fn a_new_message_cancels_a_turn_that_its_sender_could_have_answered() {
    let (server, admin) = start("").await;
    let id = admin.session(with_refund_tool()).await;
    server.mock.script(refund_then_say("Fine"));
    let post = async |message| admin.stream(AI_SDK, json!({"id": id, "messages": [message]})).await;
    post(said("u1", "Refund")).await.until("tool-approval-request").await;
    assert_eq!(deltas(post(said("u2", "Never mind")).await).await, "Fine");
    assert_eq!(
        column(&admin.get(&format!("/sessions/{id}/turns")).await, "state"),
        ["done", "cancelled"]
    );
}

#[tokio::test]
async fn an_answer_that_is_regenerated_from_the_loaded_history_still_has_its_file() {
    let (server, admin) = start("").await;
    let parts =
        json!([{"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,aGk="}]);
    let messages = json!([{"id": "u1", "role": "user", "parts": parts}]);
    admin.stream(AI_SDK, json!({"id": "chat", "messages": messages})).await.rest().await;
    let history = admin.get("/ui/ai-sdk/chat/messages").await;
    let again =
        json!({"id": "chat", "messages": [history["items"][0]], "trigger": "regenerate-message"});
    admin.stream(AI_SDK, again).await.rest().await;
    assert_eq!((server.mock.requests().len(), server.mock.last().images()), (2, 1));
}

#[tokio::test]
async fn an_ag_ui_message_that_comes_with_a_result_joins_its_turn() {
    let (server, admin) = start("").await;
    server.mock.script([Reply::call("locate", json!({})), Reply::say("Cold")]);
    let run = async |run: &str, messages: Value| {
        let body = json!({"threadId": "t", "runId": run, "messages": messages, "tools": [{"name": "locate"}]});
        admin.stream("POST /ui/ag-ui", body).await
    };
    let first =
        run("r1", json!([{"id": "u1", "role": "user", "content": "Where?"}])).await.rest().await;
    let call = &first.last().unwrap()["outcome"]["pendingToolCallIds"][0];
    let result = json!({"id": "x", "role": "tool", "toolCallId": call, "content": "Oslo"});
    let second =
        run("r2", json!([result, {"id": "u2", "role": "user", "content": "WEATHER"}])).await;
    assert!(deltas(second).await.ends_with("Cold"));
    assert_eq!(server.mock.last().results(), ["Oslo"]);
    assert!(server.mock.last().text().contains("WEATHER"));
}
