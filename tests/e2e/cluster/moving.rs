//! Sessions change nodes, and their clients go on.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use super::{LONG_LEASE, SHORT_LEASE, fleet::Fleet};
use crate::support::{
    editor::{Editor, about, codes, said},
    mock::Reply,
    postgres::{Database, eventually},
};

const ANSWER: &str = "model: Hello from the mock.";

/// A session on node 0, and a client of node 1 that has taken a turn in it.
async fn start(lease: &str, nodes: usize) -> (Fleet, String, Editor) {
    let fleet = Fleet::start(Database::scratch().with(lease), nodes, "").await;
    let id = fleet.client(0).await.session().await;
    let mut far = fleet.client(1).await;
    far.prompt(&id, "First").await;
    far.inbox.clear();
    (fleet, id, far)
}

async fn lagged(client: &mut Editor) -> Value {
    client.take(|frame| frame["params"]["code"] == "lagged").await["params"].take()
}

/// What a subscriber is told until a turn ends with this answer.
async fn hear(follower: &mut Editor, id: &str, last_word: &str) -> Vec<String> {
    let mut told = Vec::new();
    while !told.last().is_some_and(|it: &String| it.ends_with(last_word)) {
        let frame = follower.take(|_| true).await;
        assert_eq!(
            (&frame["params"]["sessionId"], &frame["params"]["code"]),
            (&json!(id), &Value::Null)
        );
        told.extend(frame["params"]["update"]["content"]["text"].as_str().map(str::to_owned));
    }
    told
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sessions_of_a_node_that_is_dead_or_silent_are_served_when_its_lease_is_over() {
    for signal in [SIGKILL, SIGSTOP] {
        let (fleet, id, mut far) = start(SHORT_LEASE, 2).await;
        match signal {
            SIGKILL => _ = fleet.nodes[0].end(signal).await,
            _ => fleet.nodes[0].signal(signal),
        }

        far.prompt(&id, "Second").await;
        assert_eq!(fleet.owner(&id).await, Some(1));
        if signal == SIGSTOP {
            fleet.nodes[0].signal(SIGCONT);
            let is_ready = async || (fleet.nodes[0].status("/readyz").await == 200).then_some(());
            eventually(is_ready).await;
            far = fleet.client(0).await;
        }
        let seen = eventually(async || {
            let call = far.send("_onbook/session/transcript", about(&id)).await;
            far.response(call).await.ok()
        });
        assert_eq!(seen.await["messages"].as_array().unwrap().len(), 4);
        assert_eq!(far.transcript(&id).await, ["user: First", ANSWER, "user: Second", ANSWER]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_request_that_may_have_arrived_is_not_sent_again_and_says_so() {
    let (fleet, id, mut far) = start(SHORT_LEASE, 2).await;
    fleet.mock.script([Reply::call("write", json!({"path": "a", "content": "x"}))]);
    let prompt = far.send("session/prompt", said(&id, "Second")).await;
    let question = far.asked("session/request_permission").await;

    fleet.nodes[0].end(SIGKILL).await;
    assert_eq!(codes(&far.response(prompt).await.unwrap_err()), "-32603 owner-lost");
    let taken_back = far.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(taken_back["params"]["requestId"], question["id"]);
    assert_eq!(lagged(&mut far).await["sessionId"], id);
    assert_eq!((fleet.owner(&id).await, fleet.mock.requests().len()), (None, 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_live_owner_that_cannot_be_reached_keeps_its_session() {
    let (fleet, id, mut far) = start(SHORT_LEASE, 2).await;
    fleet.nodes[0].door.cut();
    assert_eq!(far.refused("session/prompt", said(&id, "Lost")).await, "-32603 session-owned");

    fleet.nodes[0].door.heal();
    far.prompt(&id, "Second").await;
    assert_eq!(far.transcript(&id).await, ["user: First", ANSWER, "user: Second", ANSWER]);
    assert_eq!(fleet.owner(&id).await, Some(0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_drains_hands_over_its_idle_sessions_and_finishes_its_turns() {
    let (fleet, idle, mut far) = start(LONG_LEASE, 2).await;
    let busy = fleet.client(0).await.session().await;
    let gate = fleet.mock.hold();
    let running = far.send("session/prompt", said(&busy, "Slow")).await;
    gate.reached().await;

    fleet.nodes[0].signal(SIGTERM);
    eventually(async || (fleet.nodes[0].status("/readyz").await == 503).then_some(())).await;
    far.prompt(&idle, "Second").await;
    assert_eq!((fleet.owner(&idle).await, fleet.owner(&busy).await), (Some(1), Some(0)));

    gate.release();
    assert_eq!(far.response(running).await, Ok(json!({"stopReason": "end_turn"})));
    assert_eq!(fleet.nodes[0].exited().await, Some(0));
    far.prompt(&busy, "Next").await;
    assert_eq!(far.transcript(&busy).await, ["user: Slow", ANSWER, "user: Next", ANSWER]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_hears_each_turn_once_wherever_the_session_wakes() {
    let (fleet, id, mut follower) = start(LONG_LEASE, 3).await;
    let mut last = fleet.client(0).await;

    for node in [2, 1, 0, 2, 1] {
        last.ok("session/close", about(&id)).await;
        assert_eq!(fleet.owner(&id).await, None);
        last = fleet.client(node).await;
        fleet.mock.script([Reply::say("Done.")]);
        last.prompt(&id, &format!("On {node}")).await;
        assert_eq!(hear(&mut follower, &id, "Done.").await, [&format!("On {node}"), "Done."]);
        assert_eq!(fleet.owner(&id).await, Some(node));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_is_told_to_catch_up_with_a_session_that_has_gone_back_to_sleep() {
    let (fleet, id, mut follower) = start(LONG_LEASE, 2).await;
    fleet.client(0).await.ok("session/close", about(&id)).await;
    let run = fleet.mocked(&format!("run --session {id} Second"));
    run.env("ONBOOK_STORE", fleet.database.url()).await.ok();

    let after = lagged(&mut follower).await["afterSeq"].take();
    follower.ok("_onbook/session/subscribe", json!({"sessionId": id, "afterSeq": after})).await;
    let missed = ["user_message_chunk: Second", "agent_message_chunk: Hello from the mock."];
    assert_eq!(follower.updates(), missed);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_is_warned_when_its_session_wakes_where_it_cannot_follow() {
    let (fleet, id, mut follower) = start(LONG_LEASE, 2).await;
    fleet.client(0).await.ok("session/close", about(&id)).await;
    let embedded = fleet.beside().await;
    embedded.tenant("default").open().await.unwrap().sessions().open(&id).await.unwrap();

    assert_eq!(lagged(&mut follower).await["sessionId"], id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn prompts_that_race_to_wake_a_session_on_several_nodes_are_all_served_once() {
    let (fleet, id, first) = start(LONG_LEASE, 3).await;
    let mut clients = [fleet.client(0).await, first, fleet.client(2).await];

    for round in 1..=10 {
        clients[round % 3].ok("session/close", about(&id)).await;
        let turns = clients.iter_mut().map(|client| client.prompt(&id, "Race"));
        futures_util::future::join_all(turns).await;
        assert_eq!(fleet.mock.requests().len(), 1 + 3 * round);
    }
}

#[cfg(feature = "mcp")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_clients_mcp_servers_go_where_its_session_goes() {
    let server = crate::mcp::mock::MockServer::start().await;
    let config = format!("[tenants.default]\nallowed_hosts = [{:?}]", server.host);
    let fleet = Fleet::start(Database::scratch(), 2, &config).await;
    let id = fleet.client(0).await.session().await;
    let mut far = fleet.client(1).await;
    server.set_tools([json!({"name": "peek", "inputSchema": {"type": "object"}})]);
    let servers = json!([{"type": "http", "name": "mine", "url": server.url("mcp")}]);
    far.ok("session/resume", json!({"sessionId": id, "cwd": far.cwd, "mcpServers": servers})).await;
    let has_tool = || fleet.mock.last().tools().iter().any(|name| name.ends_with("peek"));

    far.prompt(&id, "There").await;
    assert!(has_tool());
    fleet.nodes[0].end(SIGTERM).await;
    far.prompt(&id, "Here").await;
    assert!(has_tool());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_without_the_database_is_not_ready_and_its_sessions_are_served_elsewhere() {
    let (fleet, id, mut far) = start(SHORT_LEASE, 2).await;
    let node = &fleet.nodes[0];
    node.uplink.cut();
    assert_eq!((node.status("/readyz").await, node.status("/healthz").await), (503, 200));

    fleet.database.until("(SELECT count(*) FROM nodes) = 1").await;
    far.prompt(&id, "Second").await;
    assert_eq!(fleet.owner(&id).await, Some(1));
    node.uplink.heal();
    eventually(async || (node.status("/readyz").await == 200).then_some(())).await;
}
