//! Sessions move between nodes while their clients stay connected.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use super::{LONG_LEASE, SHORT_LEASE, harness::TestCluster};
use crate::support::{
    acp_client::{AcpClient, error_codes, prompt_params, session_params},
    mock::Reply,
    postgres::{Database, eventually},
};

const ANSWER: &str = "model: Hello from the mock.";

/// A session on node 0, and a client of node 1 that has taken a turn in it.
async fn start(lease: &str, nodes: usize) -> (TestCluster, String, AcpClient) {
    let cluster = TestCluster::start(Database::scratch().with(lease), nodes, "").await;
    let id = cluster.client(0).await.session().await;
    let mut remote_client = cluster.client(1).await;
    remote_client.prompt(&id, "First").await;
    remote_client.inbox.clear();
    (cluster, id, remote_client)
}

async fn lagged_warning(client: &mut AcpClient) -> Value {
    client.take(|frame| frame["params"]["code"] == "lagged").await["params"].take()
}

/// Collects the texts that a subscriber receives, up to one that ends with `last_word`.
async fn receive_until(subscriber: &mut AcpClient, id: &str, last_word: &str) -> Vec<String> {
    let mut received = Vec::new();
    while !received.last().is_some_and(|it: &String| it.ends_with(last_word)) {
        let frame = subscriber.take(|_| true).await;
        assert_eq!(
            (&frame["params"]["sessionId"], &frame["params"]["code"]),
            (&json!(id), &Value::Null)
        );
        received.extend(frame["params"]["update"]["content"]["text"].as_str().map(str::to_owned));
    }
    received
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sessions_of_a_dead_or_paused_node_fail_over_after_its_lease_expires() {
    for signal in [SIGKILL, SIGSTOP] {
        let (cluster, id, mut remote_client) = start(SHORT_LEASE, 2).await;
        match signal {
            SIGKILL => _ = cluster.nodes[0].end(signal).await,
            _ => cluster.nodes[0].signal(signal),
        }

        remote_client.prompt(&id, "Second").await;
        assert_eq!(cluster.owner(&id).await, Some(1));
        if signal == SIGSTOP {
            cluster.nodes[0].signal(SIGCONT);
            let is_ready = async || (cluster.nodes[0].status("/readyz").await == 200).then_some(());
            eventually(is_ready).await;
            remote_client = cluster.client(0).await;
        }
        let seen = eventually(async || {
            let call = remote_client.send("_onbook/session/transcript", session_params(&id)).await;
            remote_client.response(call).await.ok()
        });
        assert_eq!(seen.await["messages"].as_array().unwrap().len(), 4);
        assert_eq!(
            remote_client.transcript(&id).await,
            ["user: First", ANSWER, "user: Second", ANSWER]
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_request_in_flight_when_the_owner_dies_fails_and_is_not_retried() {
    let (cluster, id, mut remote_client) = start(SHORT_LEASE, 2).await;
    cluster.mock.script([Reply::call("write", json!({"path": "a", "content": "x"}))]);
    let prompt = remote_client.send("session/prompt", prompt_params(&id, "Second")).await;
    let permission = remote_client.wait_for_request("session/request_permission").await;

    cluster.nodes[0].end(SIGKILL).await;
    assert_eq!(
        error_codes(&remote_client.response(prompt).await.unwrap_err()),
        "-32603 owner-lost"
    );
    let cancelled_request = remote_client.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(cancelled_request["params"]["requestId"], permission["id"]);
    assert_eq!(lagged_warning(&mut remote_client).await["sessionId"], id);
    assert_eq!((cluster.owner(&id).await, cluster.mock.requests().len()), (None, 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_live_owner_that_cannot_be_reached_keeps_its_session() {
    let (cluster, id, mut remote_client) = start(SHORT_LEASE, 2).await;
    cluster.nodes[0].peer_proxy.cut();
    assert_eq!(
        remote_client.expect_error("session/prompt", prompt_params(&id, "Lost")).await,
        "-32603 session-owned"
    );

    cluster.nodes[0].peer_proxy.heal();
    remote_client.prompt(&id, "Second").await;
    assert_eq!(
        remote_client.transcript(&id).await,
        ["user: First", ANSWER, "user: Second", ANSWER]
    );
    assert_eq!(cluster.owner(&id).await, Some(0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_draining_node_hands_over_idle_sessions_and_finishes_its_turns() {
    let (cluster, idle, mut remote_client) = start(LONG_LEASE, 2).await;
    let busy = cluster.client(0).await.session().await;
    let gate = cluster.mock.hold();
    let running = remote_client.send("session/prompt", prompt_params(&busy, "Slow")).await;
    gate.reached().await;

    cluster.nodes[0].signal(SIGTERM);
    eventually(async || (cluster.nodes[0].status("/readyz").await == 503).then_some(())).await;
    remote_client.prompt(&idle, "Second").await;
    assert_eq!((cluster.owner(&idle).await, cluster.owner(&busy).await), (Some(1), Some(0)));

    gate.release();
    assert_eq!(remote_client.response(running).await.unwrap()["stopReason"], "end_turn");
    assert_eq!(cluster.nodes[0].wait_for_exit().await, Some(0));
    remote_client.prompt(&busy, "Next").await;
    assert_eq!(remote_client.transcript(&busy).await, ["user: Slow", ANSWER, "user: Next", ANSWER]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_subscriber_receives_each_turn_once_whichever_node_loads_the_session() {
    let (cluster, id, mut subscriber) = start(LONG_LEASE, 3).await;
    let mut last = cluster.client(0).await;

    for node in [2, 1, 0, 2, 1] {
        last.ok("session/close", session_params(&id)).await;
        assert_eq!(cluster.owner(&id).await, None);
        last = cluster.client(node).await;
        cluster.mock.script([Reply::say("Done.")]);
        last.prompt(&id, &format!("On {node}")).await;
        assert_eq!(
            receive_until(&mut subscriber, &id, "Done.").await,
            [&format!("On {node}"), "Done."]
        );
        assert_eq!(cluster.owner(&id).await, Some(node));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_subscriber_gets_a_lagged_warning_if_the_session_ran_and_unloaded_elsewhere() {
    let (cluster, id, mut subscriber) = start(LONG_LEASE, 2).await;
    cluster.client(0).await.ok("session/close", session_params(&id)).await;
    let run = cluster.run_with_mock(&format!("run --session {id} Second"));
    run.env("ONBOOK_STORE", cluster.database.url()).await.ok();

    let after = lagged_warning(&mut subscriber).await["afterSeq"].take();
    subscriber.ok("_onbook/session/subscribe", json!({"sessionId": id, "afterSeq": after})).await;
    let missed = ["user_message_chunk: Second", "agent_message_chunk: Hello from the mock."];
    assert_eq!(subscriber.updates(), missed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_subscriber_gets_a_lagged_warning_if_the_new_owner_has_no_address() {
    let (cluster, id, mut subscriber) = start(LONG_LEASE, 2).await;
    cluster.client(0).await.ok("session/close", session_params(&id)).await;
    let embedded = cluster.second_runtime().await;
    embedded.tenant("default").open().await.unwrap().sessions().open(&id).await.unwrap();

    assert_eq!(lagged_warning(&mut subscriber).await["sessionId"], id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_prompts_on_several_nodes_each_run_once() {
    let (cluster, id, first) = start(LONG_LEASE, 3).await;
    let mut clients = [cluster.client(0).await, first, cluster.client(2).await];

    for round in 1..=10 {
        clients[round % 3].ok("session/close", session_params(&id)).await;
        let turns = clients.iter_mut().map(|client| client.prompt(&id, "Race"));
        futures_util::future::join_all(turns).await;
        assert_eq!(cluster.mock.requests().len(), 1 + 3 * round);
    }
}

#[cfg(feature = "mcp")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_clients_mcp_servers_move_with_its_session() {
    let server = crate::mcp::mock::MockMcpServer::start().await;
    let config = format!("[tenants.default]\nallowed_hosts = [{:?}]", server.host);
    let cluster = TestCluster::start(Database::scratch(), 2, &config).await;
    let id = cluster.client(0).await.session().await;
    let mut remote_client = cluster.client(1).await;
    server.set_tools([json!({"name": "peek", "inputSchema": {"type": "object"}})]);
    let servers = json!([{"type": "http", "name": "mine", "url": server.url("mcp")}]);
    remote_client
        .ok(
            "session/resume",
            json!({"sessionId": id, "cwd": remote_client.cwd, "mcpServers": servers}),
        )
        .await;
    let has_tool = || cluster.mock.last().tools().iter().any(|name| name.ends_with("peek"));

    remote_client.prompt(&id, "There").await;
    assert!(has_tool());
    cluster.nodes[0].end(SIGTERM).await;
    remote_client.prompt(&id, "Here").await;
    assert!(has_tool());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_without_the_database_is_not_ready_and_its_sessions_are_served_elsewhere() {
    let (cluster, id, mut remote_client) = start(SHORT_LEASE, 2).await;
    let node = &cluster.nodes[0];
    node.database_proxy.cut();
    assert_eq!((node.status("/readyz").await, node.status("/healthz").await), (503, 200));

    cluster.database.until("(SELECT count(*) FROM nodes) = 1").await;
    remote_client.prompt(&id, "Second").await;
    assert_eq!(cluster.owner(&id).await, Some(1));
    node.database_proxy.heal();
    eventually(async || (node.status("/readyz").await == 200).then_some(())).await;
}
