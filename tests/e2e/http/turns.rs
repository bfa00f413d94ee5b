//! Turns: waiting for them, streaming them, repeating them and answering their inputs.

use serde_json::{Value, json};

use super::{column, refund_then_say, start, user, with_refund_tool};
use crate::{
    server::MountedServer,
    support::{
        http_api::{ApiClient, streamed_text},
        mock::Reply,
    },
};

#[tokio::test]
async fn a_turn_takes_one_request_and_reads_back_the_same() {
    let (server, admin) = start("").await;
    let id = admin.session(json!({})).await;
    server.mock.script([Reply::say("Hi there").usage(10, 0, 2)]);
    let turn = admin.turn(&id, "Hello").await;
    assert_eq!(server.mock.last().texts(), ["Hello"]);
    assert_eq!(
        [&turn["state"], &turn["text"], &turn["stopReason"]],
        ["done", "Hi there", "end_turn"]
    );
    assert_eq!([&turn["usage"]["input"], &turn["usage"]["output"]], [10, 2]);
    let path = format!("/sessions/{id}/turns");
    assert_eq!(admin.get(&format!("{path}/{}", turn["id"].as_str().unwrap())).await, turn);
    assert_eq!(admin.get(&path).await, json!({"items": [turn], "next": null}));
}

#[tokio::test]
async fn a_turn_takes_content_blocks_settings_and_an_output_schema() {
    let (server, admin) = start("").await;
    let id = admin.session(json!({})).await;
    server.mock.script([Reply::say(r#"{"n":1}"#)]);
    let body = json!({
        "prompt": [{"type": "text", "text": "Count"}, {"type": "image", "mimeType": "image/png", "data": "aGk="}],
        "output": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
        "settings": {"temperature": 0.5},
    });
    assert_eq!(
        admin.ok(&format!("POST /sessions/{id}/turns"), body).await["output"],
        json!({"n": 1})
    );
    let sent = server.mock.last();
    assert_eq!((sent.images(), &sent.json()["temperature"]), (1, &json!(0.5)));
}

async fn assert_a_key_follows_a_turn_through_its_inputs(client: &ApiClient, id: &str) {
    let keyed = client.with("idempotency-key", "k1");
    let asks = keyed.turn(id, "Refund").await;
    assert_eq!([&asks["state"], &asks["inputs"][0]["kind"]], ["waiting", "approval"]);
    assert_eq!(keyed.turn(id, "Refund").await, asks);
    assert_eq!(client.get(&format!("/inputs?sessionId={id}")).await["items"], asks["inputs"]);
    assert_eq!(client.answer(&asks, json!({"allow": true})).await.0, 200);
    assert_eq!(client.answer(&asks, json!({"allow": false})).await.0, 409);

    let calls = keyed.turn(id, "Refund").await;
    assert_eq!(calls["inputs"][0]["kind"], "tool", "{calls}");
    assert_eq!(calls["inputs"][0]["arguments"], json!({"order": 17}));
    client.answer(&calls, json!({"result": "refunded"})).await;
    let done = keyed.turn(id, "Refund").await;
    assert_eq!([&done["id"], &done["text"]], [&asks["id"], &json!("Done")]);
    assert_eq!(keyed.turn(id, "Refund").await, done);
    let other = json!({"prompt": "Other"});
    assert_eq!(keyed.error(&format!("POST /sessions/{id}/turns"), other).await, "409 key-reused");
}

#[tokio::test]
async fn a_repeated_key_follows_one_turn_through_an_approval_and_a_client_tool() {
    let (server, admin) = start("").await;
    server.mock.script(refund_then_say("Done"));
    assert_a_key_follows_a_turn_through_its_inputs(
        &admin,
        &admin.session(with_refund_tool()).await,
    )
    .await;
    assert_eq!(server.mock.requests().len(), 2);
    assert_eq!(server.mock.last().results(), ["refunded"]);
}

#[tokio::test]
async fn a_mounted_router_that_resumes_no_turns_keeps_an_input_open_between_requests() {
    let mounted = MountedServer::start(|server| server).await;
    let admin = mounted.api().await;
    mounted.mock.script(refund_then_say("Done"));
    assert_a_key_follows_a_turn_through_its_inputs(
        &admin,
        &admin.session(with_refund_tool()).await,
    )
    .await;
    assert_eq!(admin.get("/openapi.json").await["servers"], json!([{"url": "/agents"}]));
}

#[tokio::test]
async fn a_waiting_turn_goes_on_after_its_server_was_killed() {
    let (mut server, _) = start("").await;
    let token = server.admin("default").await;
    let keyed = |address: &str| ApiClient::new(address, &token).with("idempotency-key", "k");
    let id = keyed(&server.address).session(with_refund_tool()).await;
    server.mock.script(refund_then_say("Not done"));
    let asks = keyed(&server.address).turn(&id, "Refund").await;
    server.restart().await;
    let client = keyed(&server.address);
    assert_eq!(client.turn(&id, "Refund").await, asks);
    client.answer(&asks, json!({"allow": false, "reason": "too late"})).await;
    assert_eq!(client.turn(&id, "Refund").await["text"], "Not done");
    assert!(server.mock.last().results()[0].contains("too late"));
}

#[tokio::test]
async fn a_stream_has_the_turns_events_and_ends_with_the_turn() {
    let (server, admin) = start("").await;
    let id = admin.session(with_refund_tool()).await;
    server.mock.script(refund_then_say("Line one\n\ndata: two"));
    let line = format!("POST /sessions/{id}/turns");
    let first = admin.stream(&line, json!({"prompt": "Refund"})).await.rest().await;
    let turn = &first.last().unwrap()["turn"];
    assert_eq!(first[0], json!({"type": "accepted", "turnId": turn["id"]}));
    assert!(first.iter().any(|event| event["type"] == "tool_call" && event["tool"] == "refund"));
    assert_eq!(turn["state"], "waiting");

    let gate = server.mock.hold();
    admin.answer(turn, json!({"allow": false})).await;
    gate.reached().await;
    let resume = format!("{line}/{}/resume", turn["id"].as_str().unwrap());
    let second = admin.stream(&resume, Value::Null).await;
    gate.release();
    let second = second.rest().await;
    assert_eq!(streamed_text(&second), "Line one\n\ndata: two");
    assert_eq!(admin.ok(&resume, Value::Null).await, second.last().unwrap()["turn"]);
}

#[tokio::test]
async fn an_accepted_turn_is_stored_at_once_and_can_be_cancelled() {
    let (server, admin) = start("").await;
    let id = admin.session(json!({})).await;
    let gate = server.mock.hold();
    let line = format!("POST /sessions/{id}/turns");
    let (status, turn) =
        admin.with("prefer", "respond-async").call(&line, json!({"prompt": "Go"})).await;
    assert_eq!(status, 202);
    assert_eq!(column(&admin.get(&format!("/sessions/{id}/turns")).await, "id"), [&turn["id"]]);
    gate.reached().await;
    let cancel = format!("{line}/{}/cancel", turn["id"].as_str().unwrap());
    for _ in 0..2 {
        assert_eq!(admin.ok(&cancel, Value::Null).await["state"], "cancelled");
    }
    assert_eq!(
        admin.error(&format!("{line}/t0000000000000001/cancel"), Value::Null).await,
        "404 turn-not-found"
    );
}

#[tokio::test]
async fn a_failed_turn_has_its_error_and_a_user_is_not_told_the_cause() {
    let (server, admin) = start("").await;
    for (client, is_told) in [(admin, true), (user(&server, "ann").await, false)] {
        let id = client.session(json!({})).await;
        server.mock.script([Reply::error(401, "MARK")]);
        let turn = client.turn(&id, "Hello").await;
        assert_eq!([&turn["state"], &turn["error"]["code"]], ["failed", "model-error"]);
        let events = client.with("last-event-id", "0").events(&id).await.until("failed").await;
        let messages = client.get(&format!("/sessions/{id}/messages")).await;
        for shown in [turn, events.into(), messages] {
            assert_eq!(shown.to_string().contains("MARK"), is_told, "{shown}");
        }
    }
}

#[tokio::test]
async fn a_turn_over_the_tenants_limit_is_a_429() {
    let (server, admin) = start("tenants.default.max_concurrent_turns = 1").await;
    let [busy, other] = [admin.session(json!({})).await, admin.session(json!({})).await];
    let gate = server.mock.hold();
    let _running =
        admin.stream(&format!("POST /sessions/{busy}/turns"), json!({"prompt": "Go"})).await;
    gate.reached().await;
    let refused =
        admin.error(&format!("POST /sessions/{other}/turns"), json!({"prompt": "Go"})).await;
    assert_eq!(refused, "429 limit-exceeded");
}
