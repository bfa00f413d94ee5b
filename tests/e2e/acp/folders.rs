//! A session's extra folders (`additionalDirectories`).

use std::fs;

use serde_json::{Value, json};

use super::start;
use crate::support::{
    acp_client::{AcpClient, prompt_params},
    program::Program,
    server_process::ServerProcess,
};

/// Creates the named scratch folders, opens a session with them, and returns the session id.
async fn open(
    onbook: &Program,
    client: &mut AcpClient,
    method: &str,
    id: &str,
    names: &[&str],
) -> String {
    let notes = names.iter().map(|name| onbook.files.write(format!("{name}/notes"), "NOTES"));
    let folders: Vec<_> = notes.map(|file| file.parent().unwrap().to_owned()).collect();
    let params =
        json!({"sessionId": id, "cwd": onbook.files.project(), "additionalDirectories": folders});
    client.ok(method, params).await["sessionId"].as_str().unwrap_or(id).to_owned()
}

async fn listed(client: &mut AcpClient, id: &str) -> Value {
    let list = client.ok("session/list", json!({})).await;
    let row = list["sessions"].as_array().unwrap().iter().find(|row| row["sessionId"] == id);
    row.unwrap()["additionalDirectories"].clone()
}

#[tokio::test]
async fn opening_a_session_replaces_its_folders_and_adds_one_reminder_per_change() {
    let (onbook, mut client, _) = start("").await;
    let mut id = String::new();
    let steps: [(_, &[_], _); 5] = [
        ("session/new", &["b", "a"], 1),
        ("session/resume", &["b", "a"], 1),
        ("session/load", &["a"], 2),
        ("session/fork", &["c"], 3),
        ("session/resume", &[], 4),
    ];
    for (method, names, reminders) in steps {
        id = open(&onbook, &mut client, method, &id, names).await;
        let folders: Vec<_> = names.iter().map(|name| onbook.files.path(name)).collect();
        assert_eq!(
            listed(&mut client, &id).await,
            json!(Some(&folders).filter(|it| !it.is_empty()))
        );
        client.prompt(&id, "hi").await;
        let mut reminder_texts = onbook.mock.last().texts();
        reminder_texts.retain(|text| text.starts_with("<system-reminder>"));
        let named: Vec<_> =
            reminder_texts.last().unwrap().lines().filter_map(|it| it.strip_prefix("- ")).collect();
        assert_eq!(named, folders.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>());
        assert_eq!(reminder_texts.len(), reminders, "{method}");
    }
}

#[tokio::test]
async fn tools_and_reverts_use_extra_folders_after_a_restart_until_they_are_removed() {
    let (onbook, mut first, _) = start("").await;
    let id = open(&onbook, &mut first, "session/new", "", &["a"]).await;
    first.child.kill().await.unwrap();
    let mut client = onbook.acp().await;
    let mock = &onbook.mock;
    let notes = onbook.files.path("a/notes");
    client.run_tool(mock, &id, "edit", json!({"path": notes, "old": "NOTES", "new": "NEW"})).await;
    assert_eq!(fs::read_to_string(&notes).unwrap(), "NEW");
    let transcript = client.ok("_onbook/session/transcript", json!({"sessionId": id})).await;
    let prompt =
        transcript["messages"].as_array().unwrap().iter().find(|it| it["origin"] == "user");
    let revert = json!({"sessionId": id, "messageId": prompt.unwrap()["id"]});
    let reverted = client.ok("_onbook/session/revert", revert).await;
    assert_eq!(reverted, json!({"restored": [notes], "conflicts": []}));

    let append = json!({"command": format!("printf ! >>{}", notes.display())});
    client.run_tool(mock, &id, "shell", append.clone()).await;
    open(&onbook, &mut client, "session/resume", &id, &[]).await;
    let refusal = client.run_tool(mock, &id, "read", json!({"path": notes})).await;
    assert!(refusal.contains("does not lead to a place"), "{refusal}");
    if cfg!(target_os = "linux") {
        client.run_tool(mock, &id, "shell", append).await;
        assert_eq!(fs::read_to_string(&notes).unwrap(), "NOTES!");
    }
}

#[tokio::test]
async fn extra_folders_must_be_absolute_existing_and_within_the_limit() {
    let (onbook, mut client, id) = start("").await;
    let cwd = onbook.files.project();
    let file = onbook.files.write("file", "");
    for (folders, code) in [
        (json!(["relative"]), "invalid-input"),
        (json!([cwd.join("absent")]), "invalid-input"),
        (json!([file]), "invalid-input"),
        (json!(vec![&cwd; 33]), "limit-exceeded"),
    ] {
        for method in ["session/new", "session/load", "session/resume", "session/fork"] {
            let params = json!({"sessionId": id, "cwd": cwd, "additionalDirectories": folders});
            assert!(
                client.expect_error(method, params).await.ends_with(code),
                "{method} {folders}"
            );
        }
    }
    assert_eq!(listed(&mut client, &id).await, Value::Null);
}

#[tokio::test]
async fn a_load_with_invalid_folders_does_not_replay_or_subscribe() {
    let server = ServerProcess::start("").await;
    let token = server.admin("default").await;
    let mut owner = server.connect(&token).await;
    let mut other = server.connect(&token).await;
    let id = owner.session().await;
    for method in ["session/load", "session/resume"] {
        owner.prompt(&id, "Before").await;
        let params = json!({"sessionId": id, "additionalDirectories": [owner.cwd.join("absent")]});
        assert_eq!(other.expect_error(method, params).await, "-32602 invalid-input");
        owner.prompt(&id, "After").await;
        other.ok("session/list", json!({})).await;
        assert_eq!(other.inbox, [Value::Null; 0], "{method}");
    }
}

#[tokio::test]
async fn requests_pipelined_after_a_load_wait_for_the_folder_check() {
    let (onbook, mut client, id) = start("").await;
    let good = onbook.files.write("good/notes", "").parent().unwrap().to_owned();
    let load = |folder| json!({"sessionId": id, "additionalDirectories": [folder]});
    let calls = [
        ("session/load", load(good.join("absent"))),
        ("session/load", load(good.clone())),
        ("session/prompt", prompt_params(&id, "hi")),
    ];
    let mut passed = Vec::new();
    for sent in client.pipeline(calls).await {
        passed.push(client.response(sent).await.is_ok());
    }
    assert_eq!(passed, [false, true, true]);
    assert!(onbook.mock.last().texts().concat().contains(&format!("- {good:?}")));
    assert!(!client.updates().iter().any(|it| it.starts_with("user_message_chunk")));
}

#[cfg(all(feature = "mcp", unix))]
#[tokio::test]
async fn a_load_with_invalid_folders_keeps_mcp_servers_running() {
    let (onbook, mut client, id) = start("").await;
    let mcp_server = crate::mcp::mock::MockMcpServer::start().await;
    let servers = json!([{"name": "shop", "command": "bash", "args": mcp_server.args()}]);
    client.ok("session/resume", json!({"sessionId": id, "mcpServers": servers})).await;
    for others in [Value::Null, json!([])] {
        let params = json!({"sessionId": id, "mcpServers": others, "additionalDirectories": ["x"]});
        client.expect_error("session/load", params).await;
        client.prompt(&id, "hi").await;
        assert!(onbook.mock.last().tools().contains(&"mcp__shop__look".to_owned()));
    }
    assert_eq!(mcp_server.starts().len(), 1);
}
