//! Graceful shutdown.

use std::time::Duration;

use serde_json::json;

use super::{MountedServer, get, wait_until};
use crate::support::{acp_client::prompt_params, server_process::ServerProcess};

async fn terminate(server: &ServerProcess) {
    server.terminate();
    wait_until(async || get(&server.url("/readyz"), &[]).await.0 == 503).await;
}

#[tokio::test]
async fn after_sigterm_a_running_turn_finishes_and_nothing_new_starts() {
    let mut server = ServerProcess::start("server.drain_timeout_ms = 600000").await;
    let token = server.admin("default").await;
    let mut client = server.connect(&token).await;
    let running = client.session().await;
    let idle = client.session().await;
    let gate = server.mock.hold();
    let prompt = client.send("session/prompt", prompt_params(&running, "hi")).await;
    gate.reached().await;

    terminate(&server).await;
    assert_eq!(get(&server.url("/healthz"), &[]).await.0, 200);
    let bearer = format!("Bearer {token}");
    assert_eq!(server.socket(&[("authorization", &bearer)]).await.err(), Some(503));
    assert_eq!(
        client.expect_error("session/prompt", prompt_params(&idle, "hi")).await,
        "-32603 shut-down"
    );
    gate.release();
    assert_eq!(client.response(prompt).await, Ok(json!({"stopReason": "end_turn"})));
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));
}

#[tokio::test]
async fn the_drain_timeout_or_a_second_signal_cancels_a_turn_and_stores_its_partial_answer() {
    for (deadline, signals_twice) in [(50, false), (600_000, true)] {
        let mut server =
            ServerProcess::start(&format!("server.drain_timeout_ms = {deadline}")).await;
        let token = server.admin("default").await;
        let mut client = server.connect(&token).await;
        let id = client.session().await;
        let _gate = server.mock.hold();
        let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
        client.update("agent_message_chunk").await;
        if signals_twice {
            terminate(&server).await;
        }
        server.terminate();
        assert_eq!(client.response(prompt).await, Ok(json!({"stopReason": "cancelled"})));
        assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));
        server.restart().await;
        let stored = server.connect(&token).await.transcript(&id).await;
        assert_eq!(stored[stored.len() - 2..], ["user: hi", "model: Hello "]);
    }
}

#[tokio::test]
async fn a_drain_sends_final_responses_on_event_streams() {
    let mounted = MountedServer::start(|server| server).await;
    let http = mounted.http().await;
    let id = mounted.session().await.id().to_string();
    let mut events = http.listen(Some(&id)).await;
    let gate = mounted.mock.hold();
    http.call(1, "session/prompt", prompt_params(&id, "hi")).await;
    gate.reached().await;
    mounted.server.drain(Duration::ZERO).await.unwrap();
    assert_eq!(events.next_with_id().await["result"], json!({"stopReason": "cancelled"}));
    assert_eq!(events.next().await, None);
}
