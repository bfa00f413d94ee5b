//! Sessions: their choices, aliases, lists and history.

use serde_json::{Value, json};

use super::{column, start, user};
use crate::support::mock::Reply;

#[tokio::test]
async fn a_sessions_choices_and_changes_reach_the_model() {
    let (server, admin) = start("").await;
    let choices = json!({
        "user": "ann", "title": "Billing", "context": {"plan": "GOLD"}, "metadata": {"crm": 7},
        "tools": [{"name": "look_up", "effect": "read"}], "settings": {"temperature": 0.25},
    });
    let created = admin.ok("POST /sessions", choices).await;
    let path = format!("/sessions/{}", created["id"].as_str().unwrap());
    assert_eq!(
        json!([created["user"], created["title"], created["cwd"]]),
        json!(["ann", "Billing", null])
    );
    assert_eq!(admin.get(&path).await, created);
    let ann = user(&server, "ann").await;
    assert!(!ann.get(&path).await.to_string().contains("GOLD"));
    ann.ok(&format!("POST {path}/turns"), json!({"prompt": "Hello"})).await;
    let sent = server.mock.last();
    assert!(sent.text().contains("GOLD") && sent.tools().contains(&"look_up".to_owned()));
    assert_eq!(sent.json()["temperature"], 0.25);

    let patch = format!("PATCH {path}");
    assert_eq!(ann.error(&patch, json!({"title": "No", "context": {}})).await, "403 forbidden");
    let changed =
        admin.ok(&patch, json!({"mode": "plan", "context": {"plan": null}, "tools": []})).await;
    assert_eq!(
        json!([changed["title"], changed["mode"], changed["context"]]),
        json!(["Billing", "plan", {}])
    );
    ann.ok(&format!("POST {path}/turns"), json!({"prompt": "Again"})).await;
    assert!(!server.mock.last().tools().contains(&"look_up".to_owned()));
}

#[tokio::test]
async fn an_alias_is_its_users_own() {
    let (server, admin) = start("").await;
    let [ann, bob] = [user(&server, "ann").await, user(&server, "bob").await];
    let first = ann.session(json!({"id": "My chat/1"})).await;
    assert_eq!(
        bob.error("GET /sessions/My%20chat%2F1", Value::Null).await,
        "404 session-not-found"
    );
    let second = bob.session(json!({"id": "My chat/1"})).await;
    assert_eq!(ann.get("/sessions/My%20chat%2F1").await["id"], first);
    assert_eq!(bob.get("/sessions/My%20chat%2F1").await["id"], second);
    assert_eq!(ann.error("POST /sessions", json!({"id": "My chat/1"})).await, "409 session-exists");
    // Another user's unique id is as free as any other.
    assert_ne!(bob.session(json!({"id": first})).await, first);
    assert_eq!(admin.get(&format!("/sessions/{first}")).await["alias"], "My chat/1");
    assert_eq!(
        ann.ok("POST /sessions/My%20chat%2F1/fork", Value::Null).await["alias"],
        Value::Null
    );
}

#[tokio::test]
async fn the_alias_of_a_session_that_an_admin_makes_for_a_user_is_that_users() {
    let (server, admin) = start("").await;
    let of_ann = admin.session(json!({"id": "desk", "user": "ann"})).await;
    let ann = user(&server, "ann").await;
    assert_eq!(ann.get("/sessions/desk").await["id"], of_ann);
    assert_eq!(admin.error("GET /sessions/desk", Value::Null).await, "404 session-not-found");
    assert_eq!(
        ann.error("POST /sessions", json!({"id": "desk", "user": "bob"})).await,
        "403 forbidden"
    );
    // A connection remembers the ids that are its user's, so an id must never become another's.
    admin.ok(&format!("DELETE /sessions/{of_ann}"), Value::Null).await;
    assert_ne!(admin.session(json!({"id": "desk", "user": "bob"})).await, of_ann);
}

#[tokio::test]
async fn an_alias_that_is_used_again_names_a_new_session() {
    let (_server, admin) = start("").await;
    let mut ids = Vec::new();
    for _ in 0..6 {
        let id = admin.session(json!({"id": "chat"})).await;
        assert_eq!(admin.turn("chat", "Hello").await["sessionId"], id);
        assert_eq!(admin.get("/usage?sessionId=chat").await["totals"][0]["requests"], 1);
        admin.ok("DELETE /sessions/chat", Value::Null).await;
        assert!(!ids.contains(&id));
        ids.push(id);
    }
    assert_eq!(
        admin.get("/usage?groupBy=session,model").await["totals"].as_array().unwrap().len(),
        6
    );
}

#[tokio::test]
async fn lists_are_paged_and_filtered() {
    let (server, admin) = start("").await;
    for (name, title) in [("ann", "red"), ("ann", "green"), ("bob", "red")] {
        admin.session(json!({"user": name, "title": title})).await;
    }
    let first = admin.get("/sessions?limit=2").await;
    let second =
        admin.get(&format!("/sessions?limit=2&cursor={}", first["next"].as_str().unwrap())).await;
    assert_eq!((column(&first, "id").len(), column(&second, "id").len()), (2, 1));
    assert_eq!(second["next"], Value::Null);
    assert_eq!(column(&admin.get("/sessions?user=ann&search=red").await, "user"), ["ann"]);
    let bob = user(&server, "bob").await;
    assert_eq!(column(&bob.get("/sessions").await, "user"), ["bob"]);
    assert_eq!(bob.error("GET /sessions?user=ann", Value::Null).await, "403 forbidden");
}

#[tokio::test]
async fn a_revert_a_fork_and_a_compaction_change_what_the_model_gets() {
    let (server, admin) = start("compaction_tail = 0").await;
    let id = admin.session(json!({})).await;
    for prompt in ["FIRST", "SECOND"] {
        admin.turn(&id, prompt).await;
    }
    let messages = admin.get(&format!("/sessions/{id}/messages")).await;
    assert_eq!(column(&messages, "role"), ["assistant", "user", "assistant", "user"]);
    let fork = admin.ok(&format!("POST /sessions/{id}/fork"), json!({})).await;
    let revert = json!({"messageId": messages["items"][1]["messageId"]});
    admin.ok(&format!("POST /sessions/{id}/revert"), revert).await;
    let is_sent = |text| server.mock.last().text().contains(text);
    admin.turn(&id, "THIRD").await;
    assert!(is_sent("FIRST") && !is_sent("SECOND"));
    admin.turn(fork["id"].as_str().unwrap(), "FOURTH").await;
    assert!(is_sent("SECOND") && !is_sent("THIRD"));

    server.mock.script([Reply::say("SUMMARY")]);
    admin.ok(&format!("POST /sessions/{id}/compact"), Value::Null).await;
    admin.turn(&id, "FIFTH").await;
    assert!(is_sent("SUMMARY"));
}
