//! A session's event stream.

use serde_json::{Value, json};

use super::{refund_then_say, start, with_refund_tool};
use crate::server::{get, wait_until};
use crate::support::{
    http_api::{ApiClient, streamed_text},
    mock::Reply,
    server_process::ServerProcess,
};

fn texts_of_messages(events: &[Value]) -> Vec<&Value> {
    events.iter().filter(|event| event["type"] == "message").map(|event| &event["text"]).collect()
}

/// Streams far more text than the sockets can hold. Each turn is reverted, so that the history stays short.
async fn flood(server: &ServerProcess, admin: &ApiClient, id: &str) {
    for n in 0..12 {
        server.mock.script([Reply::say(&"x".repeat(2 << 20))]);
        admin.turn(id, &format!("Turn {n}")).await;
        let messages = admin.get(&format!("/sessions/{id}/messages?limit=2")).await;
        let revert = json!({"messageId": messages["items"][1]["messageId"]});
        admin.ok(&format!("POST /sessions/{id}/revert"), revert).await;
    }
}

#[tokio::test]
async fn a_stream_resumes_from_its_last_event_id_with_what_it_has_missed() {
    let (server, admin) = start("").await;
    let id = admin.session(with_refund_tool()).await;
    let mut stream = admin.events(&id).await;
    server.mock.script([Reply::say("one"), Reply::say("two")]);
    admin.turn(&id, "First").await;
    assert_eq!(streamed_text(&stream.until("ended").await), "one");
    let last_id = stream.last_id.take().unwrap();
    drop(stream);

    admin.turn(&id, "Second").await;
    server.mock.script(refund_then_say("three"));
    let turn = admin.turn(&id, "Third").await;
    let missed = admin.with("last-event-id", &last_id).events(&id).await.until("waiting").await;
    assert_eq!(texts_of_messages(&missed), ["Second", "two", "Third", ""]);
    assert_eq!(missed[missed.len() - 2]["input"], turn["inputs"][0]);
    let mut all = admin.with("last-event-id", "0").events(&id).await;
    assert_eq!(texts_of_messages(&all.until("caught_up").await)[..2], ["First", "one"]);
    let mut again = admin.with("last-event-id", &all.last_id.unwrap()).events(&id).await;
    assert!(texts_of_messages(&again.until("waiting").await).is_empty());
    let unknown = admin.with("last-event-id", "99999").events(&id).await.until("reload").await;
    assert_eq!(unknown.len(), 2);
}

#[tokio::test]
async fn a_quiet_stream_gets_keep_alives() {
    let (_server, admin) = start("server.client_timeout_ms = 3000").await;
    let mut stream = admin.events(&admin.session(json!({})).await).await;
    stream.until("subscribed").await;
    assert_eq!(stream.next_frame().await.unwrap(), ": keep-alive\n\n");
}

#[tokio::test]
async fn a_reader_that_falls_behind_delays_nobody_and_is_told_where_to_resume() {
    let (server, admin) = start("limits.unsent_bytes = 65536").await;
    let id = admin.session(json!({})).await;
    let stream = admin.events(&id).await;
    flood(&server, &admin, &id).await;
    let events = stream.rest().await;
    assert_eq!(events.last().unwrap()["code"], "lagged");
    assert!(streamed_text(&events).len() < 20 << 20);
}

#[tokio::test]
async fn a_reader_that_has_stopped_reading_loses_its_connection() {
    let (server, admin) = start("server.client_timeout_ms = 5000").await;
    let id = admin.session(json!({})).await;
    let has_connections = async |count: usize| {
        get(&server.url("/metrics"), &[]).await.1.contains(&format!("onbook_connections {count}\n"))
    };
    let _unread = admin.events(&id).await;
    assert!(has_connections(1).await);
    flood(&server, &admin, &id).await;
    wait_until(async || has_connections(0).await).await;
}

#[tokio::test]
async fn a_stream_ends_with_its_token_and_with_its_session() {
    let (server, admin) = start("").await;
    let id = admin.session(json!({})).await;
    let token = admin.ok("POST /tokens", json!({"role": "admin"})).await;
    let client = ApiClient::new(&server.address, token["token"].as_str().unwrap());
    let [revoked, kept] = [client.events(&id).await, admin.events(&id).await];
    admin.ok(&format!("DELETE /tokens/{}", token["id"].as_str().unwrap()), Value::Null).await;
    assert_eq!(revoked.rest().await.len(), 1);
    admin.turn(&id, "Hello").await;
    admin.ok(&format!("DELETE /sessions/{id}"), Value::Null).await;
    assert_eq!(texts_of_messages(&kept.rest().await), ["Hello"]);
}

#[tokio::test]
async fn a_stream_counts_as_a_connection_and_a_brief_request_does_not() {
    let (_server, admin) = start("tenants.default.max_connections = 1").await;
    let id = admin.session(json!({})).await;
    let _open = admin.events(&id).await;
    assert_eq!(
        admin.error(&format!("GET /sessions/{id}/events"), Value::Null).await,
        "429 limit-exceeded"
    );
    assert_eq!(admin.get(&format!("/sessions/{id}")).await["id"], id);
}
