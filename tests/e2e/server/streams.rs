//! Streamable HTTP.

use std::time::Duration;

use onbook::Limits;
use reqwest::Method;
use serde_json::json;

use super::{
    Mounted, client,
    events::{Events, Http, call, initialize, status},
};
use crate::support::{
    editor::{about, said},
    mock::Reply,
    world::World,
};

async fn new_session(mounted: &Mounted, http: &Http, own: &mut Events) -> String {
    http.call(1, "session/new", json!({"cwd": mounted.files.project(), "mcpServers": []})).await;
    own.next().await.unwrap()["result"]["sessionId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_turn_with_an_approval_runs_on_its_sessions_stream_in_both_versions_of_http() {
    for client in [client().http1_only(), client().http2_prior_knowledge()] {
        let mounted = Mounted::start(|server| server).await;
        let client = client.build().unwrap();
        let url = mounted.url("/acp");
        let token = mounted.token().await;
        let http = Http { client, url, token, connection: None }.initialized().await;
        let mut own = http.listen(None).await;
        let id = new_session(&mounted, &http, &mut own).await;
        mounted.mock.script([Reply::call("write", json!({"path": "a", "content": "b"}))]);

        // What is said before the stream is opened waits for it.
        http.call(2, "session/prompt", said(&id, "hi")).await;
        let mut events = http.listen(Some(&id)).await;
        let asked = events.next_with_id().await;
        let allow =
            json!({"outcome": "selected", "optionId": asked["params"]["options"][0]["optionId"]});
        let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": allow}});
        assert_eq!(status(http.posting(Some(&id), answer)).await, 202);
        let ended = json!({"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "end_turn"}});
        assert_eq!(events.next_with_id().await, ended);
        assert_eq!(std::fs::read_to_string(mounted.files.project().join("a")).unwrap(), "b");

        let load = json!({"sessionId": id, "cwd": mounted.files.project(), "mcpServers": []});
        http.call(3, "session/load", load).await;
        assert_eq!(own.next().await.unwrap()["id"], 3);
        assert_eq!(events.next().await.unwrap()["params"]["update"]["content"]["text"], "hi");

        assert_eq!(status(http.request(Method::DELETE, None)).await, 202);
        assert_eq!(own.next().await, None);
        assert_eq!(status(http.listening(None)).await, 404);
        mounted.holds(0).await;
    }
}

#[tokio::test]
async fn a_request_that_breaks_the_transports_rules_gets_its_status_and_ends_nothing() {
    let mut limits = Limits::default();
    limits.message_bytes = 10_000;
    let world = World::with(move |runtime| runtime.limits(limits.clone())).await;
    let mounted = Mounted::on(world, |server| server).await;
    let http = mounted.http().await;
    let mut own = http.listen(None).await;
    let nameless = Http { connection: None, ..http.clone() };
    let unknown = Http { connection: Some("x".into()), ..http.clone() };
    let other = Http { token: mounted.token().await, ..http.clone() };
    let wrong = Http { token: "wrong".into(), ..http.clone() };
    let list = call(9, "session/list", &json!({}));
    let close = call(9, "session/close", &about("a"));
    let cases = [
        (400, nameless.posting(None, &list)),
        (400, nameless.listening(None)),
        (400, nameless.request(Method::DELETE, None)),
        (400, http.posting(None, initialize())),
        (400, http.posting(None, "{")),
        (400, http.posting(None, &close)),
        (400, http.posting(Some("b"), &close)),
        (400, http.listening(Some(&"a".repeat(257)))),
        (401, wrong.posting(None, &list)),
        (401, wrong.listening(None)),
        (404, unknown.posting(None, &list)),
        (404, other.posting(None, &list)),
        (404, other.listening(Some("a"))),
        (404, other.request(Method::DELETE, None)),
        (405, http.request(Method::PUT, None)),
        (406, http.request(Method::GET, None)),
        (409, http.listening(None)),
        (413, http.posting(None, " ".repeat(10_001))),
        (413, nameless.posting(None, " ".repeat(8 << 20))),
        (415, http.request(Method::POST, None).body(list.to_string())),
        (501, http.posting(None, json!([list]))),
    ];
    for (at, (expected, request)) in cases.into_iter().enumerate() {
        assert_eq!(status(request).await, expected, "case {at}");
    }
    new_session(&mounted, &http, &mut own).await;
    mounted.holds(1).await;
}

#[tokio::test]
async fn a_connection_that_nobody_reads_expires_and_one_that_is_read_does_not() {
    let mounted = Mounted::start(|server| server.client_timeout(Duration::from_secs(2))).await;
    let read = mounted.http().await;
    let mut own = read.listen(None).await;
    let unread = mounted.http().await;
    mounted.holds(1).await;
    let client = client().build().unwrap();
    assert_eq!(status(Http { client: client.clone(), ..unread }.listening(None)).await, 404);
    new_session(&mounted, &Http { client, ..read }, &mut own).await;
}

#[tokio::test]
async fn a_session_whose_stream_is_not_read_ends_the_connection_and_not_the_turn() {
    let mounted = Mounted::start(|server| server.client_timeout(Duration::from_secs(2))).await;
    let http = mounted.http().await;
    let mut own = http.listen(None).await;
    let id = new_session(&mounted, &http, &mut own).await;
    let answer = "word".repeat(300_000);
    mounted.mock.script([Reply::say(&answer)]);
    http.call(2, "session/prompt", said(&id, "hi")).await;
    assert_eq!(own.next().await, None);
    let stored = mounted.connect(&http.token).await.transcript(&id).await;
    assert!(stored.last() == Some(&format!("model: {answer}")));
}
