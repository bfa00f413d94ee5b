//! Graceful shutdown.

use std::time::Duration;

use serde_json::json;

use super::{MountedServer, get, turns::wait_for_state, wait_until};
use crate::support::{
    acp_client::{error_codes, prompt_params, session_params},
    mock::Reply,
    server_process::ServerProcess,
};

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
    assert_eq!(client.stop_reason(prompt).await, "end_turn");
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));
}

#[tokio::test]
async fn the_drain_timeout_or_a_second_signal_hands_over_a_turn_and_its_queue() {
    for (deadline, signals_twice) in [(50, false), (600_000, true)] {
        let mut server =
            ServerProcess::start(&format!("server.drain_timeout_ms = {deadline}")).await;
        let token = server.admin("default").await;
        let mut client = server.connect(&token).await;
        let id = client.session().await;
        let _gate = server.mock.hold();
        let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
        let chunk = client.update("agent_message_chunk").await;
        let queued = client.send("session/prompt", prompt_params(&id, "next")).await;
        wait_for_state(&mut client, &id, "queued").await;
        if signals_twice {
            terminate(&server).await;
        }
        server.terminate();
        let errors =
            [client.response(queued).await, client.response(prompt).await].map(Result::unwrap_err);
        assert_eq!(errors.each_ref().map(error_codes), ["-32603 owner-lost"; 2]);
        let mark =
            client.take(|it| it["params"]["update"]["_meta"]["onbook"]["void"] == true).await;
        assert_eq!(mark["params"]["update"]["messageId"], chunk["messageId"]);
        assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));

        server.restart().await;
        let mut client = server.connect(&token).await;
        wait_for_state(&mut client, &id, "done").await;
        let turns = client.ok("_onbook/turn/list", session_params(&id)).await;
        for (index, error) in errors.iter().enumerate() {
            assert_eq!(turns["items"][index]["id"], error["data"]["turnId"]);
        }
        let answer = "model: Hello from the mock.";
        assert_eq!(client.transcript(&id).await, ["user: hi", answer, "user: next", answer]);
    }
}

#[tokio::test]
async fn a_drain_hands_a_turn_over_at_the_end_of_its_step() {
    let mut server = ServerProcess::start("server.drain_timeout_ms = 600000").await;
    let token = server.admin("default").await;
    let mut client = server.connect(&token).await;
    let id = client.session().await;
    server.mock.script([Reply::call("glob", json!({"pattern": "*"}))]);
    let gate = server.mock.hold();
    let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
    gate.reached().await;
    terminate(&server).await;
    gate.release();
    assert_eq!(error_codes(&client.response(prompt).await.unwrap_err()), "-32603 owner-lost");
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));
    assert_eq!(server.mock.requests().len(), 1);

    server.restart().await;
    wait_for_state(&mut server.connect(&token).await, &id, "done").await;
    assert_eq!(server.mock.requests().len(), 2);
}

#[tokio::test]
async fn a_turn_that_waits_for_an_approval_does_not_delay_a_drain() {
    let mut server = ServerProcess::start("server.drain_timeout_ms = 600000").await;
    let token = server.admin("default").await;
    let mut client = server.connect(&token).await;
    let id = client.session().await;
    server.mock.script([Reply::call("write", json!({"path": "a", "content": "b"}))]);
    let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
    client.wait_for_request("session/request_permission").await;
    server.terminate();
    let error = client.response(prompt).await.unwrap_err();
    assert_eq!(error_codes(&error), "-32603 owner-lost");
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));

    let turn = server.run("session turns --json").arg(&id).await.json()["turns"][0].take();
    assert_eq!((&turn["id"], &turn["state"]), (&error["data"]["turnId"], &json!("waiting")));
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
    assert_eq!(events.next_with_id().await["result"]["stopReason"], "cancelled");
    assert_eq!(events.next().await, None);
}
