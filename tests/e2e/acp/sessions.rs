use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ANSWER, start};
use crate::support::{acp_client::session_params, program::column};

#[tokio::test]
async fn initialize_returns_version_1_and_the_capabilities() {
    let (_onbook, mut client, _) = start("").await;
    let result = client.ok("initialize", json!({"protocolVersion": 9})).await;
    let offered = &result["agentCapabilities"];
    assert_eq!((&result["protocolVersion"], &offered["loadSession"]), (&json!(1), &json!(true)));
    let sessions = json!({
        "additionalDirectories": {}, "close": {}, "delete": {}, "fork": {}, "list": {}, "resume": {},
    });
    assert_eq!(offered["sessionCapabilities"], sessions);
    assert_eq!(client.ok("authenticate", json!({"methodId": "none"})).await, json!({}));

    for method in offered["_meta"]["onbook"]["methods"].as_array().unwrap() {
        let name = method.as_str().unwrap().trim_start_matches("_onbook/");
        assert!(include_str!("../../../docs/protocol.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[tokio::test]
async fn load_replays_the_history_before_it_answers_and_resume_does_not() {
    let (_onbook, mut client, id) = start("").await;
    client.ok("session/set_mode", json!({"sessionId": id, "modeId": "plan"})).await;
    client.prompt(&id, "hi").await;
    assert_eq!(client.ok("session/close", session_params(&id)).await, json!({}));
    client.updates();

    let resumed = client.ok("session/resume", session_params(&id)).await;
    assert_eq!((&resumed["modes"]["currentModeId"], client.updates()), (&json!("plan"), vec![]));
    assert_eq!(client.load(&id).await, resumed);
    let fields: BTreeSet<_> = resumed.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(fields, ["_meta", "configOptions", "modes"].into());
    assert_eq!(
        client.updates(),
        ["user_message_chunk: hi", "agent_message_chunk: Hello from the mock."]
    );
}

#[tokio::test]
async fn a_fork_is_independent_of_its_source() {
    let (onbook, mut client, id) = start("").await;
    client.prompt(&id, "shared").await;
    let first = onbook.mock.last();
    let fork = client.ok("session/fork", session_params(&id)).await["sessionId"]
        .as_str()
        .unwrap()
        .to_owned();
    client.inbox.clear();
    client.prompt(&fork, "mine").await;
    assert!(onbook.mock.last().extends(&first));
    assert_eq!(client.take(|_| true).await["params"]["sessionId"], fork);
    assert_eq!(client.transcript(&id).await, ["user: shared", ANSWER]);
}

#[tokio::test]
async fn the_session_list_filters_by_cwd_and_omits_deleted_sessions() {
    let (onbook, mut client, id) = start("").await;
    client.prompt(&id, "A title").await;
    client.ok("session/new", json!({"cwd": onbook.files.home()})).await;
    let here = json!({"cwd": onbook.files.project()});
    let list = client.ok("session/list", here.clone()).await;
    let updated = list["sessions"][0]["updatedAt"].as_str().unwrap();
    let ours = json!({"onbook": {"mode": "default", "user": null, "metadata": {}, "state": "idle", "generation": 0}});
    let row = json!({"sessionId": id, "cwd": here["cwd"], "title": "A title", "updatedAt": updated, "_meta": ours});
    assert_eq!(list, json!({"sessions": [row]}));

    for _ in ["deleted", "already deleted"] {
        assert_eq!(client.ok("session/delete", session_params(&id)).await, json!({}));
    }
    assert_eq!(client.ok("session/list", here).await, json!({"sessions": []}));
}

#[tokio::test]
async fn the_session_list_is_paginated() {
    let (onbook, mut client, first) = start("store = 'memory'").await;
    let mut ids = BTreeSet::from([first]);
    while ids.len() < 101 {
        ids.insert(client.session().await);
    }
    let page = client.ok("session/list", json!({"cwd": onbook.files.project()})).await;
    let rest = client.ok("session/list", json!({"cursor": page["nextCursor"]})).await;
    let mut listed = [&page, &rest].map(|page| column(&page["sessions"], "sessionId")).concat();
    listed.sort_unstable();
    assert!(listed.iter().eq(&ids));
    assert_eq!(rest["nextCursor"], Value::Null);
}

#[tokio::test]
async fn inspect_shows_what_is_sent_and_reload_reads_the_project_again() {
    let (onbook, mut client, id) = start("").await;
    client.prompt(&id, "hi").await;
    let before = client.ok("_onbook/session/inspect", session_params(&id)).await;
    let main = json!({
        "id": "main", "profile": "default", "generation": 0,
        "systemPrompt": onbook.mock.last().system(), "tools": before["agents"][0]["tools"].as_array(),
    });
    assert_eq!(before, json!({"mode": "default", "lastSeq": before["lastSeq"], "agents": [main]}));

    onbook.files.write("project/AGENTS.md", "NEW RULES");
    assert_eq!(client.ok("_onbook/session/inspect", session_params(&id)).await, before);
    assert_eq!(client.ok("_onbook/session/reload", session_params(&id)).await, json!({}));
    let after = client.ok("_onbook/session/inspect", session_params(&id)).await;
    assert!(after["agents"][0]["systemPrompt"].as_str().unwrap().contains("NEW RULES"));
    assert!(after["lastSeq"].as_u64() > before["lastSeq"].as_u64());
}
