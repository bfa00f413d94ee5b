//! Erasing a user.

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook::{ErrorCode, SessionOptions, UsageGroup, UsageQuery};
use serde_json::json;
use walkdir::WalkDir;

use crate::{
    server::MountedServer,
    support::{
        acp_client::prompt_params, chat::error_code, mock::Reply, server_process::ServerProcess,
    },
};

/// The files and folders that have `text` in their names or contents.
fn files_with(home: &Path, text: &str) -> Vec<PathBuf> {
    let paths = WalkDir::new(home).into_iter().map(|entry| entry.unwrap().into_path());
    let has_text = |path: &PathBuf| {
        path.to_string_lossy().contains(text)
            || String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text)
    };
    paths.filter(has_text).collect()
}

#[tokio::test]
async fn an_erased_users_name_and_text_are_in_no_file_of_the_home_while_the_server_runs() {
    let server = ServerProcess::start("").await;
    let token = server.user("acme", "zebulon").await;
    let mut gone = server.connect(&token).await;
    let mut bob = server.connect(&server.user("acme", "bob").await).await;
    let bobs = bob.session().await;
    // Interleaved rows of many sizes, so that pages are split and merged.
    for round in 1..30 {
        let id = gone.session().await;
        gone.prompt(&id, &"quagga ".repeat(round * 17)).await;
        bob.prompt(&bobs, &"Hello ".repeat(round * 5)).await;
    }
    let id = gone.session().await;
    gone.run_tool(&server.mock, &id, "write", json!({"path": "diary", "content": "quagga"})).await;
    let mut admin = server.connect(&server.admin("acme").await).await;
    admin.ok("session/fork", json!({"sessionId": id, "cwd": gone.cwd})).await;
    let usage =
        async |by: &str| server.run(&format!("usage --json --tenant acme --by {by}")).await.json();
    let totals = usage("tenant").await;
    assert!(files_with(&server.files.home(), "zebulon").len() >= 3);

    let erased = server.run("user erase zebulon --tenant acme --json").await.json();
    assert_eq!(erased, json!({"sessions": 31, "tokens": 1, "needsVacuum": false}));
    gone.closed().await;
    assert_eq!(
        server.socket(&[("authorization", &format!("Bearer {token}"))]).await.err(),
        Some(401)
    );
    assert_eq!(usage("tenant").await, totals);
    bob.prompt(&bobs, "Still here").await;
    for text in ["zebulon", "quagga"] {
        assert_eq!(files_with(&server.files.home(), text), [] as [PathBuf; 0], "{text}");
    }
}

#[tokio::test]
async fn an_erasure_ends_a_running_turn_counts_it_and_follows_no_link() {
    let server = MountedServer::start(|server| server).await;
    let kept = server.files.write("project/kept", "");
    let folder = server.tenant.user_folder("ann").await.unwrap();
    std::os::unix::fs::symlink(server.files.project(), folder.join("link")).unwrap();
    let session = server.create(SessionOptions::default().user("ann")).await;
    server.mock.script([Reply::say("A long answer")]);
    let gate = server.mock.hold();
    let _turn = session.prompt("Hi").await.unwrap();
    gate.reached().await;

    let erased = server.admin().await.ok("_onbook/user/erase", json!({"user": "ann"})).await;
    assert_eq!(erased["sessions"], 1);
    assert_eq!(error_code(session.prompt("Hi").await), ErrorCode::SessionNotFound);
    assert!(kept.exists() && !folder.exists());
    let totals = server.tenant.usage(UsageQuery::by([UsageGroup::User])).await.unwrap();
    assert_eq!(
        Vec::from_iter(totals.into_iter().map(|total| (total.user, total.requests))),
        [(None, 1)]
    );
    assert_eq!(server.tenant.erase_user("ann").await.unwrap().sessions, 0);
}

#[tokio::test]
async fn the_command_has_the_server_end_a_running_turn_so_that_it_is_counted() {
    let server = ServerProcess::start("").await;
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    let id = ann.session().await;
    server.mock.script([Reply::say("A long answer")]);
    let _gate = server.mock.hold();
    ann.send("session/prompt", prompt_params(&id, "Hi")).await;
    ann.update("agent_message_chunk").await;

    server.run("user erase ann").await.ok();
    let totals = server.run("usage --json --by user").await.json()["totals"].take();
    assert_eq!([&totals[0]["user"], &totals[0]["requests"]], [&json!(null), &json!(1)]);
}
