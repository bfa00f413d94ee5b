//! Turns outlast restarts of the database and of nodes.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use onbook::{Approval, Session, StopReason, Tenant, TurnStatus};
use serde_json::json;

use super::{LONG_LEASE, SHORT_LEASE, harness::TestCluster};
use crate::support::{
    acp_client::prompt_params,
    env::TestEnv,
    mock::{DEFAULT_ANSWER, Reply},
    postgres::{Database, Server, eventually},
    program::with_timeout,
};

/// The default tenant in a process that is no node, and resumes nothing.
async fn observer(cluster: &TestCluster) -> (onbook::Runtime, Tenant) {
    let runtime = cluster.second_runtime().await;
    let tenant = runtime.tenant("default").open().await.unwrap();
    (runtime, tenant)
}

/// Waits until the session's turns have these states, oldest first.
async fn wait_for_states<const N: usize>(session: &Session, states: [TurnStatus; N]) {
    eventually(async || {
        let turns = session.turns(None, N + 1).await.unwrap();
        turns.iter().rev().map(|turn| turn.state).eq(states).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn twenty_answers_outlast_a_restart_of_the_database() {
    let server = Arc::new(Server::new());
    server.start();
    let env = TestEnv::on_postgres(&server.database(), |it| it).await;
    let mut running = Vec::new();
    for n in 0..20 {
        let gate = env.mock.hold();
        let session = env.session().await;
        let turn = session.prompt(format!("Turn {n}")).await.unwrap();
        with_timeout(gate.reached()).await;
        running.push((session, turn, gate));
    }

    server.crash();
    for (.., gate) in &running {
        gate.release();
    }
    // The length of the outage.
    tokio::time::sleep(Duration::from_secs(2)).await;
    server.start();

    for (n, (session, turn, _)) in running.into_iter().enumerate() {
        assert_eq!(with_timeout(turn.finish()).await.unwrap().text, DEFAULT_ANSWER);
        session.unload().await;
        let request = env.ask(&session, "Next").await;
        assert_eq!(request.texts(), [&format!("Turn {n}"), DEFAULT_ANSWER, "Next"]);
    }
    assert_eq!(env.mock.requests().len(), 40);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rolling_restart_finishes_turns_that_outlast_the_drain_with_no_client_action() {
    const SESSIONS: usize = 6;
    let database = Database::scratch().with(LONG_LEASE);
    let cluster = TestCluster::start(database, 3, "server.drain_timeout_ms = 50").await;
    let (_runtime, tenant) = observer(&cluster).await;
    // No answer ends until every node has been replaced.
    let gates = Vec::from_iter((0..SESSIONS * 4).map(|_| cluster.mock.hold()));
    let mut sessions = Vec::new();
    for (n, gate) in gates.iter().enumerate().take(SESSIONS) {
        let mut client = cluster.client(n % 3).await;
        let id = client.session().await;
        client.send("session/prompt", prompt_params(&id, &format!("Long {n}"))).await;
        with_timeout(gate.reached()).await;
        client.send("session/prompt", prompt_params(&id, "Queued")).await;
        let session = tenant.sessions().get(id).unwrap();
        wait_for_states(&session, [TurnStatus::Running, TurnStatus::Queued]).await;
        sessions.push(session);
    }

    let mut requests = SESSIONS;
    for n in 0..3 {
        let owners = join_all(sessions.iter().map(|it| cluster.owner(it.id().as_str()))).await;
        requests += owners.iter().filter(|owner| **owner == Some(n)).count();
        assert_eq!(cluster.nodes[n].end(SIGTERM).await, Some(0));
        with_timeout(gates[requests - 1].reached()).await;
        cluster.launch(n).await;
    }
    for gate in &gates {
        gate.release();
    }

    for session in &sessions {
        wait_for_states(session, [TurnStatus::Done; 2]).await;
    }
    let mut last = Vec::from_iter(cluster.mock.requests()[requests..].iter().map(|it| it.texts()));
    last.sort();
    let expected = |n| [format!("Long {n}"), DEFAULT_ANSWER.into(), "Queued".into()];
    assert_eq!(last, Vec::from_iter((0..SESSIONS).map(expected)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_embedding_host_answers_and_cancels_turns_that_a_node_owns_or_has_lost() {
    let cluster = TestCluster::start(Database::scratch().with(SHORT_LEASE), 2, "").await;
    let (_runtime, tenant) = observer(&cluster).await;
    let mut client = cluster.client(0).await;
    let id = client.session().await;
    let session = tenant.sessions().get(&id).unwrap();

    let gate = cluster.mock.hold();
    let prompt = client.send("session/prompt", prompt_params(&id, "Slow")).await;
    with_timeout(gate.reached()).await;
    session.cancel().await;
    let stop = client.response(prompt).await.unwrap()["stopReason"].take();
    assert_eq!(stop, json!(StopReason::Cancelled));

    for path in ["owned", "lost"] {
        cluster.mock.script([Reply::call("write", json!({"path": path, "content": "x"}))]);
        client.send("session/prompt", prompt_params(&id, path)).await;
        let input = eventually(async || tenant.inputs().list().await.unwrap().pop()).await;
        if path == "lost" {
            cluster.nodes[0].end(SIGKILL).await;
        }
        tenant.inputs().answer(input.id(), Approval::AllowOnce).await.unwrap();
        let is_done = async || session.turn(input.turn_id).await.unwrap().state == TurnStatus::Done;
        eventually(async || is_done().await.then_some(())).await;
        assert!(cluster.files.project().join(path).exists());
    }
    assert_eq!(cluster.mock.requests().len(), 5);
}
