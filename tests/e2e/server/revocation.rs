//! Tokens that are revoked, or cannot be checked, while their connections are open.

use serde_json::json;

use super::{
    MountedServer, get,
    http_client::{call, status},
};
use crate::support::{
    acp_client::prompt_params, env::TestEnv, faults::Op, server_process::ServerProcess,
};

#[tokio::test]
async fn nothing_that_is_sent_after_a_revocation_is_served() {
    let mounted = MountedServer::start(|server| server).await;
    let mut other_client = mounted.connect(&mounted.token().await).await;
    let id = other_client.session().await;
    for _ in 0..5 {
        let http = mounted.http().await;
        let mut client = mounted.connect(&http.token).await;
        let mut events = http.listen(None).await;
        mounted.revoke(&http.token).await;
        client.send("session/prompt", prompt_params(&id, "late")).await;
        let late = call(1, "session/prompt", &prompt_params(&id, "late"));
        assert_eq!(status(http.post_request(Some(&id), late)).await, 401);
        assert_eq!((client.closed().await, client.inbox), (Some(1008), vec![]));
        assert_eq!(events.next().await, None);
        assert_eq!(mounted.socket_with_token(&http.token).await.err(), Some(401));
    }
    other_client.prompt(&id, "mine").await;
    assert_eq!(mounted.mock.last().texts(), ["mine"]);
}

#[tokio::test]
async fn an_idle_client_is_closed_when_another_process_revokes_its_token() {
    let server = ServerProcess::start("").await;
    let token = server.admin("acme").await;
    let mut client = server.connect(&token).await;
    server.revoke("acme", &token).await;
    assert_eq!(client.closed().await, Some(1008));
}

#[tokio::test]
async fn while_tokens_cannot_be_checked_requests_fail_and_notifications_wait() {
    let (env, faults) = TestEnv::faulty().await;
    let mounted = MountedServer::on(env, |server| server).await;
    let http = mounted.http().await;
    let mut client = mounted.connect(&http.token).await;
    let mut events = http.listen(None).await;
    let id = client.session().await;
    let gate = mounted.mock.hold();
    let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
    gate.reached().await;

    // Each fault fires only once.
    for _ in 0..10_000 {
        faults.fail(Op::Tokens);
    }
    client.notify("session/cancel", json!({"sessionId": id})).await;
    assert_eq!(client.expect_error("session/list", json!({})).await, "-32603 store-unavailable");
    http.call(1, "session/list", json!({})).await;
    assert_eq!(events.next().await.unwrap()["error"]["data"]["code"], "store-unavailable");
    assert_eq!(mounted.socket_with_token(&http.token).await.err(), Some(503));
    assert_eq!(get(&mounted.url("/readyz"), &[]).await.0, 503);
    assert_eq!(mounted.runtime.metrics().running_turns, 1);

    faults.heal();
    assert_eq!(client.stop_reason(prompt).await, "cancelled");
    client.prompt(&id, "again").await;
    assert_eq!(get(&mounted.url("/readyz"), &[]).await.0, 200);
}
