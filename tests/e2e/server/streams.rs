//! Streamable HTTP.

use std::time::Duration;

use onbook::Limits;
use reqwest::Method;
use serde_json::json;

use super::{
    MountedServer, client,
    http_client::{EventStream, HttpClient, call, initialize, status},
};
use crate::support::{
    acp_client::{prompt_params, session_params},
    env::TestEnv,
    mock::Reply,
};

async fn new_session(mounted: &MountedServer, http: &HttpClient, own: &mut EventStream) -> String {
    http.call(1, "session/new", json!({"cwd": mounted.files.project(), "mcpServers": []})).await;
    own.next().await.unwrap()["result"]["sessionId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_turn_with_an_approval_works_over_http1_and_http2() {
    for client in [client().http1_only(), client().http2_prior_knowledge()] {
        let mounted = MountedServer::start(|server| server).await;
        let client = client.build().unwrap();
        let url = mounted.url("/acp");
        let token = mounted.token().await;
        let http = HttpClient { client, url, token, connection: None }.initialized().await;
        let mut own = http.listen(None).await;
        let id = new_session(&mounted, &http, &mut own).await;
        mounted.mock.script([Reply::call("write", json!({"path": "a", "content": "b"}))]);

        // Messages sent before the stream is opened are buffered.
        http.call(2, "session/prompt", prompt_params(&id, "hi")).await;
        let mut events = http.listen(Some(&id)).await;
        let asked = events.next_with_id().await;
        let allow =
            json!({"outcome": "selected", "optionId": asked["params"]["options"][0]["optionId"]});
        let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": allow}});
        assert_eq!(status(http.post_request(Some(&id), answer)).await, 202);
        let ended = events.next_with_id().await;
        assert_eq!(json!([ended["id"], ended["result"]["stopReason"]]), json!([2, "end_turn"]));
        assert_eq!(std::fs::read_to_string(mounted.files.project().join("a")).unwrap(), "b");

        let load = json!({"sessionId": id, "cwd": mounted.files.project(), "mcpServers": []});
        http.call(3, "session/load", load).await;
        assert_eq!(own.next().await.unwrap()["id"], 3);
        assert_eq!(events.next().await.unwrap()["params"]["update"]["content"]["text"], "hi");

        assert_eq!(status(http.request(Method::DELETE, None)).await, 202);
        assert_eq!(own.next().await, None);
        assert_eq!(status(http.stream_request(None)).await, 404);
        mounted.wait_for_connections(0).await;
    }
}

#[tokio::test]
async fn an_invalid_http_request_gets_its_status_and_keeps_the_connection() {
    let mut limits = Limits::default();
    limits.message_bytes = 10_000;
    let env = TestEnv::with(move |runtime| runtime.limits(limits.clone())).await;
    let mounted = MountedServer::on(env, |server| server).await;
    let http = mounted.http().await;
    let mut own = http.listen(None).await;
    let without_id = HttpClient { connection: None, ..http.clone() };
    let unknown = HttpClient { connection: Some("x".into()), ..http.clone() };
    let other = HttpClient { token: mounted.token().await, ..http.clone() };
    let wrong = HttpClient { token: "wrong".into(), ..http.clone() };
    let list = call(9, "session/list", &json!({}));
    let close = call(9, "session/close", &session_params("a"));
    let cases = [
        (400, without_id.post_request(None, &list)),
        (400, without_id.stream_request(None)),
        (400, without_id.request(Method::DELETE, None)),
        (400, http.post_request(None, initialize())),
        (400, http.post_request(None, "{")),
        (400, http.post_request(None, &close)),
        (400, http.post_request(Some("b"), &close)),
        (400, http.stream_request(Some(&"a".repeat(257)))),
        (401, wrong.post_request(None, &list)),
        (401, wrong.stream_request(None)),
        (404, unknown.post_request(None, &list)),
        (404, other.post_request(None, &list)),
        (404, other.stream_request(Some("a"))),
        (404, other.request(Method::DELETE, None)),
        (405, http.request(Method::PUT, None)),
        (406, http.request(Method::GET, None)),
        (409, http.stream_request(None)),
        (413, http.post_request(None, " ".repeat(10_001))),
        (413, without_id.post_request(None, " ".repeat(8 << 20))),
        (415, http.request(Method::POST, None).body(list.to_string())),
        (501, http.post_request(None, json!([list]))),
    ];
    for (at, (expected, request)) in cases.into_iter().enumerate() {
        assert_eq!(status(request).await, expected, "case {at}");
    }
    new_session(&mounted, &http, &mut own).await;
    mounted.wait_for_connections(1).await;
}

#[tokio::test]
async fn a_connection_that_nobody_reads_expires_and_one_that_is_read_does_not() {
    let mounted =
        MountedServer::start(|server| server.client_timeout(Duration::from_secs(2))).await;
    let read = mounted.http().await;
    let mut own = read.listen(None).await;
    let unread = mounted.http().await;
    mounted.wait_for_connections(1).await;
    let client = client().build().unwrap();
    assert_eq!(
        status(HttpClient { client: client.clone(), ..unread }.stream_request(None)).await,
        404
    );
    new_session(&mounted, &HttpClient { client, ..read }, &mut own).await;
}

#[tokio::test]
async fn an_unread_session_stream_closes_the_connection_but_not_the_turn() {
    let mounted =
        MountedServer::start(|server| server.client_timeout(Duration::from_secs(2))).await;
    let http = mounted.http().await;
    let mut own = http.listen(None).await;
    let id = new_session(&mounted, &http, &mut own).await;
    let answer = "word".repeat(300_000);
    mounted.mock.script([Reply::say(&answer)]);
    http.call(2, "session/prompt", prompt_params(&id, "hi")).await;
    assert_eq!(own.next().await, None);
    let stored = mounted.connect(&http.token).await.transcript(&id).await;
    assert!(stored.last() == Some(&format!("model: {answer}")));
}
