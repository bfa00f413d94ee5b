//! The HTTP API on several nodes, with no stickiness.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use onbook::UserRole;
use serde_json::{Value, json};

use super::{SHORT_LEASE, harness::TestCluster};
use crate::{
    http::{refund_then_say, with_refund_tool},
    support::{
        http_api::{ApiClient, streamed_text},
        mock::Reply,
        postgres::Database,
    },
};

/// Three nodes, and a client of the user `ann` for each.
async fn start(database: Database) -> (TestCluster, [ApiClient; 3]) {
    let cluster = TestCluster::start(database, 3, "").await;
    let token = cluster.token("default", UserRole::User, Some("ann")).await;
    let clients = [0, 1, 2].map(|n| ApiClient::new(&cluster.nodes[n].address().unwrap(), &token));
    (cluster, clients)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_client_that_sends_each_request_to_another_node_finishes_a_turn_with_an_approval() {
    let (cluster, clients) = start(Database::scratch()).await;
    let mut nodes = clients.iter().cycle().map(|client| client.with("idempotency-key", "k"));
    let mut next = || nodes.next().unwrap();
    let mut choices = with_refund_tool();
    choices["id"] = "chat".into();
    next().session(choices).await;
    let mut events = next().events("chat").await;
    cluster.mock.script(refund_then_say("Done"));
    let asks = next().turn("chat", "Refund").await;
    assert_eq!(next().get("/inputs").await["items"], asks["inputs"]);
    assert_eq!(next().answer(&asks, json!({"allow": true})).await.0, 200);
    assert_eq!(next().answer(&asks, json!({"allow": true})).await.0, 409);
    let calls = next().turn("chat", "Refund").await;
    assert_eq!(next().answer(&calls, json!({"result": "refunded"})).await.0, 200);
    let done = next().turn("chat", "Refund").await;
    assert_eq!([&done["id"], &done["text"]], [&asks["id"], &json!("Done")]);
    assert_eq!(streamed_text(&events.until("ended").await), "Done");
    assert_eq!(cluster.mock.last().results(), ["refunded"]);

    assert_eq!(next().get("/sessions/chat/turns").await["items"], json!([done]));
    assert_eq!(next().ok("PATCH /sessions/chat", json!({"title": "New"})).await["title"], "New");
    next().ok("DELETE /sessions/chat", Value::Null).await;
    assert_eq!(next().error("GET /sessions/chat", Value::Null).await, "404 session-not-found");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_key_or_one_chat_message_on_every_node_at_once_makes_one_turn() {
    let (cluster, clients) = start(Database::scratch()).await;
    let id = clients[0].session(json!({})).await;
    let keyed = clients.each_ref().map(|client| client.with("idempotency-key", "k"));
    let turns = join_all(keyed.iter().map(|client| client.turn(&id, "Hello"))).await;
    assert!(turns.iter().all(|turn| *turn == turns[0]), "{turns:?}");
    assert_eq!(cluster.mock.requests().len(), 1);

    let said = json!([{"id": "u1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]);
    let post = async |client: &ApiClient| {
        client.stream("POST /ui/ai-sdk", json!({"id": "new", "messages": said})).await.rest().await
    };
    let streams = join_all(clients.iter().map(post)).await;
    assert!(streams.iter().all(|chunks| chunks[0] == streams[0][0]), "{streams:?}");
    assert_eq!(cluster.mock.requests().len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_turn_and_a_stream_go_on_when_their_node_is_killed_or_drained() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let (cluster, clients) = start(Database::scratch().with(SHORT_LEASE)).await;
        let id = clients[0].session(with_refund_tool()).await;
        cluster.mock.script([Reply::call("refund", json!({})), Reply::say("Not done")]);
        let mut events = clients[1].events(&id).await;
        let asks = clients[2].with("idempotency-key", "k").turn(&id, "Refund").await;
        events.until("waiting").await;
        cluster.nodes[0].end(signal).await;
        while events.next().await.is_some() {}

        let resumed = clients[1].with("last-event-id", events.last_id.as_ref().unwrap());
        let mut events = resumed.events(&id).await;
        clients[2].answer(&asks, json!({"allow": false})).await;
        let done = clients[2].with("idempotency-key", "k").turn(&id, "Refund").await;
        assert_eq!([&done["id"], &done["text"]], [&asks["id"], &json!("Not done")]);
        assert_eq!(streamed_text(&events.until("ended").await), "Not done");
    }
}
