//! Turns that outlive a server.

use std::time::Duration;

use serde_json::{Value, json};

use super::get;
use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
    program::with_timeout,
    server_process::ServerProcess,
};

/// Waits until the session's newest turn is in `state`, and returns it. This wakes no session.
pub async fn wait_for_state(client: &mut AcpClient, session: &str, state: &str) -> Value {
    with_timeout(async {
        loop {
            let mut turns = client.ok("_onbook/turn/list", session_params(session)).await;
            if turns["items"][0]["state"] == state {
                return turns["items"][0].take();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

/// Kills a server in the middle of an answer and restarts it. Returns a new client and the session.
async fn crash_mid_answer(server: &mut ServerProcess) -> (AcpClient, String) {
    let token = server.admin("default").await;
    let mut client = server.connect(&token).await;
    let id = client.session().await;
    let gate = server.mock.hold();
    client.send("session/prompt", prompt_params(&id, "hi")).await;
    gate.reached().await;
    server.restart().await;
    (server.connect(&token).await, id)
}

#[tokio::test]
async fn a_server_goes_on_with_a_killed_turn_unasked() {
    let mut server = ServerProcess::start("").await;
    let (mut client, id) = crash_mid_answer(&mut server).await;
    assert_eq!(wait_for_state(&mut client, &id, "done").await["text"], "Hello from the mock.");
    assert_eq!(server.mock.last().texts(), ["hi"]);
    assert_eq!(client.ok("_onbook/stats", json!({})).await["resumedTurns"], 1);
    assert!(get(&server.url("/metrics"), &[]).await.1.contains("onbook_resumed_turns_total 1\n"));
}

#[tokio::test]
async fn a_turn_older_than_resume_within_ms_is_interrupted() {
    let mut server = ServerProcess::start("resume_within_ms = 1").await;
    let (mut client, id) = crash_mid_answer(&mut server).await;
    let turn = wait_for_state(&mut client, &id, "interrupted").await;
    assert_eq!((&turn["error"]["code"], server.mock.requests().len()), (&json!("interrupted"), 1));

    client.ok("_onbook/turn/resume", json!({"sessionId": id, "turnId": turn["id"]})).await;
    assert_eq!(wait_for_state(&mut client, &id, "done").await["id"], turn["id"]);
    let (_, metrics) = get(&server.url("/metrics"), &[]).await;
    assert!(metrics.contains("onbook_interrupted_turns_total 1\n"), "{metrics}");
}

#[tokio::test]
async fn a_failed_turn_is_logged_stored_and_counted() {
    let server = ServerProcess::start("").await;
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    let id = ann.session().await;
    server.mock.script([Reply::error(401, "no key")]);
    ann.expect_error("session/prompt", prompt_params(&id, "hi")).await;

    let turn = wait_for_state(&mut ann, &id, "failed").await;
    assert_eq!(turn["error"]["kind"], "auth");
    let log = server.log();
    let line = log.lines().find(|line| line.contains("the turn failed")).expect(&log);
    for part in ["WARN", "default", "ann", &id, turn["id"].as_str().unwrap()] {
        assert!(line.contains(part), "{part} is not in {line}");
    }
    let mut admin = server.connect(&server.admin("default").await).await;
    assert_eq!(
        admin.ok("_onbook/stats", json!({})).await["failedTurns"],
        json!({"model-error": 1})
    );
}
