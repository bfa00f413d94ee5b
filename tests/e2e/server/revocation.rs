//! Tokens that are revoked, or cannot be checked, while their connections are open.

use serde_json::json;

use super::{
    Mounted,
    events::{call, status},
    get,
};
use crate::support::{editor::said, faults::Op, served::Served, world::World};

#[tokio::test]
async fn nothing_that_is_sent_after_a_revocation_is_served() {
    let mounted = Mounted::start(|server| server).await;
    let mut bystander = mounted.connect(&mounted.token().await).await;
    let id = bystander.session().await;
    for _ in 0..5 {
        let http = mounted.http().await;
        let mut editor = mounted.connect(&http.token).await;
        let mut events = http.listen(None).await;
        mounted.revoke(&http.token).await;
        editor.send("session/prompt", said(&id, "late")).await;
        let late = call(1, "session/prompt", &said(&id, "late"));
        assert_eq!(status(http.posting(Some(&id), late)).await, 401);
        assert_eq!((editor.closed().await, editor.inbox), (Some(1008), vec![]));
        assert_eq!(events.next().await, None);
        assert_eq!(mounted.bearing(&http.token).await.err(), Some(401));
    }
    bystander.prompt(&id, "mine").await;
    assert_eq!(mounted.mock.last().texts(), ["mine"]);
}

#[tokio::test]
async fn a_client_that_only_listens_is_closed_when_another_process_revokes_its_token() {
    let served = Served::start("").await;
    let token = served.admin("acme").await;
    let mut editor = served.connect(&token).await;
    served.revoke("acme", &token).await;
    assert_eq!(editor.closed().await, Some(1008));
}

#[tokio::test]
async fn while_tokens_cannot_be_checked_requests_are_refused_and_the_rest_waits() {
    let (world, faults) = World::faulty().await;
    let mounted = Mounted::on(world, |server| server).await;
    let http = mounted.http().await;
    let mut editor = mounted.connect(&http.token).await;
    let mut events = http.listen(None).await;
    let id = editor.session().await;
    let gate = mounted.mock.hold();
    let prompt = editor.send("session/prompt", said(&id, "hi")).await;
    gate.reached().await;

    // Each fault strikes once.
    for _ in 0..10_000 {
        faults.fail(Op::Keyring);
    }
    editor.notify("session/cancel", json!({"sessionId": id})).await;
    assert_eq!(editor.refused("session/list", json!({})).await, "-32603 store-unavailable");
    http.call(1, "session/list", json!({})).await;
    assert_eq!(events.next().await.unwrap()["error"]["data"]["code"], "store-unavailable");
    assert_eq!(mounted.bearing(&http.token).await.err(), Some(503));
    assert_eq!(get(&mounted.url("/readyz"), &[]).await.0, 503);
    assert_eq!(mounted.runtime.metrics().running_turns, 1);

    faults.heal();
    assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "cancelled"})));
    editor.prompt(&id, "again").await;
    assert_eq!(get(&mounted.url("/readyz"), &[]).await.0, 200);
}
