//! Folders beside the working directory.

use std::fs;

use serde_json::{Value, json};

use super::start;
use crate::support::{
    editor::{Editor, said},
    program::Program,
    served::Served,
};

/// Opens a session with these folders of the scratch space, and gives its id.
async fn open(
    onbook: &Program,
    editor: &mut Editor,
    how: &str,
    id: &str,
    names: &[&str],
) -> String {
    let notes = names.iter().map(|name| onbook.files.write(format!("{name}/notes"), "NOTES"));
    let folders: Vec<_> = notes.map(|file| file.parent().unwrap().to_owned()).collect();
    let params =
        json!({"sessionId": id, "cwd": onbook.files.project(), "additionalDirectories": folders});
    editor.ok(how, params).await["sessionId"].as_str().unwrap_or(id).to_owned()
}

async fn listed(editor: &mut Editor, id: &str) -> Value {
    let list = editor.ok("session/list", json!({})).await;
    let row = list["sessions"].as_array().unwrap().iter().find(|row| row["sessionId"] == id);
    row.unwrap()["additionalDirectories"].clone()
}

#[tokio::test]
async fn each_opening_sets_the_whole_list_and_the_model_hears_of_each_change_once() {
    let (onbook, mut editor, _) = start("").await;
    let mut id = String::new();
    let steps: [(_, &[_], _); 5] = [
        ("session/new", &["b", "a"], 1),
        ("session/resume", &["b", "a"], 1),
        ("session/load", &["a"], 2),
        ("session/fork", &["c"], 3),
        ("session/resume", &[], 4),
    ];
    for (how, names, reminders) in steps {
        id = open(&onbook, &mut editor, how, &id, names).await;
        let folders: Vec<_> = names.iter().map(|name| onbook.files.path(name)).collect();
        assert_eq!(
            listed(&mut editor, &id).await,
            json!(Some(&folders).filter(|it| !it.is_empty()))
        );
        editor.prompt(&id, "hi").await;
        let mut told = onbook.mock.last().texts();
        told.retain(|text| text.starts_with("<system-reminder>"));
        let named: Vec<_> =
            told.last().unwrap().lines().filter_map(|it| it.strip_prefix("- ")).collect();
        assert_eq!(named, folders.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>());
        assert_eq!(told.len(), reminders, "{how}");
    }
}

#[tokio::test]
async fn tools_and_reverts_work_in_them_after_a_restart_and_not_once_they_are_withdrawn() {
    let (onbook, mut first, _) = start("").await;
    let id = open(&onbook, &mut first, "session/new", "", &["a"]).await;
    first.child.kill().await.unwrap();
    let mut editor = onbook.acp().await;
    let mock = &onbook.mock;
    let notes = onbook.files.path("a/notes");
    editor.run_tool(mock, &id, "edit", json!({"path": notes, "old": "NOTES", "new": "NEW"})).await;
    assert_eq!(fs::read_to_string(&notes).unwrap(), "NEW");
    let transcript = editor.ok("_onbook/session/transcript", json!({"sessionId": id})).await;
    let prompt =
        transcript["messages"].as_array().unwrap().iter().find(|it| it["origin"] == "user");
    let revert = json!({"sessionId": id, "messageId": prompt.unwrap()["id"]});
    let reverted = editor.ok("_onbook/session/revert", revert).await;
    assert_eq!(reverted, json!({"restored": [notes], "conflicts": []}));

    let append = json!({"command": format!("printf ! >>{}", notes.display())});
    editor.run_tool(mock, &id, "shell", append.clone()).await;
    open(&onbook, &mut editor, "session/resume", &id, &[]).await;
    let refusal = editor.run_tool(mock, &id, "read", json!({"path": notes})).await;
    assert!(refusal.contains("does not lead to a place"), "{refusal}");
    if cfg!(target_os = "linux") {
        editor.run_tool(mock, &id, "shell", append).await;
        assert_eq!(fs::read_to_string(&notes).unwrap(), "NOTES!");
    }
}

#[tokio::test]
async fn they_are_few_absolute_and_there() {
    let (onbook, mut editor, id) = start("").await;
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
            assert!(editor.refused(method, params).await.ends_with(code), "{method} {folders}");
        }
    }
    assert_eq!(listed(&mut editor, &id).await, Value::Null);
}

#[tokio::test]
async fn a_load_that_is_refused_for_them_replays_nothing_and_subscribes_nobody() {
    let served = Served::start("").await;
    let token = served.admin("default").await;
    let mut owner = served.connect(&token).await;
    let mut other = served.connect(&token).await;
    let id = owner.session().await;
    for method in ["session/load", "session/resume"] {
        owner.prompt(&id, "Before").await;
        let params = json!({"sessionId": id, "additionalDirectories": [owner.cwd.join("absent")]});
        assert_eq!(other.refused(method, params).await, "-32602 invalid-input");
        owner.prompt(&id, "After").await;
        other.ok("session/list", json!({})).await;
        assert_eq!(other.inbox, [Value::Null; 0], "{method}");
    }
}

#[tokio::test]
async fn what_is_sent_behind_a_load_waits_while_they_are_checked() {
    let (onbook, mut editor, id) = start("").await;
    let good = onbook.files.write("good/notes", "").parent().unwrap().to_owned();
    let load = |folder| json!({"sessionId": id, "additionalDirectories": [folder]});
    let calls = [
        ("session/load", load(good.join("absent"))),
        ("session/load", load(good.clone())),
        ("session/prompt", said(&id, "hi")),
    ];
    let mut passed = Vec::new();
    for sent in editor.pipeline(calls).await {
        passed.push(editor.response(sent).await.is_ok());
    }
    assert_eq!(passed, [false, true, true]);
    assert!(onbook.mock.last().texts().concat().contains(&format!("- {good:?}")));
    assert!(!editor.updates().iter().any(|it| it.starts_with("user_message_chunk")));
}

#[cfg(all(feature = "mcp", unix))]
#[tokio::test]
async fn a_load_that_is_refused_for_them_leaves_the_sessions_servers_running() {
    let (onbook, mut editor, id) = start("").await;
    let shop = crate::mcp::mock::MockServer::start().await;
    let servers = json!([{"name": "shop", "command": "bash", "args": shop.args()}]);
    editor.ok("session/resume", json!({"sessionId": id, "mcpServers": servers})).await;
    for others in [Value::Null, json!([])] {
        let params = json!({"sessionId": id, "mcpServers": others, "additionalDirectories": ["x"]});
        editor.refused("session/load", params).await;
        editor.prompt(&id, "hi").await;
        assert!(onbook.mock.last().tools().contains(&"mcp__shop__look".to_owned()));
    }
    assert_eq!(shop.starts().len(), 1);
}
