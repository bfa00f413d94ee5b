//! Sessions whose folder, or whose home, has moved.

use std::fs;

use serde_json::json;

use crate::{
    server::MountedServer,
    support::{program::Program, server_process::ServerProcess},
};

#[tokio::test]
async fn a_load_moves_a_session_only_if_its_folder_is_gone_and_a_fork_works_where_it_says() {
    let program = Program::new().await;
    let mut client = program.acp().await;
    let id = client.session().await;
    let other = program.files.write("other/AGENTS.md", "OTHER-RULES").parent().unwrap().to_owned();
    let write = json!({"path": "made", "content": "x"});

    let opening = json!({"sessionId": id, "cwd": other, "mcpServers": []});
    client.ok("session/load", opening.clone()).await;
    let fork = client.ok("session/fork", opening).await["sessionId"].take();
    client.run_tool(&program.mock, fork.as_str().unwrap(), "write", write.clone()).await;
    assert!(program.mock.last().system().contains("OTHER-RULES"));
    assert!(other.join("made").exists() && !program.files.project().join("made").exists());
    client.prompt(&id, "Hi").await;
    assert!(!program.mock.last().system().contains("OTHER-RULES"));

    client.cwd = program.files.path("renamed");
    fs::rename(program.files.project(), &client.cwd).unwrap();
    client.load(&id).await;
    client.run_tool(&program.mock, &id, "write", write).await;
    assert!(client.cwd.join("made").exists());
    assert!(program.mock.last().system().contains(client.cwd.to_str().unwrap()));
}

#[tokio::test]
async fn run_moves_a_session_whose_folder_is_gone() {
    let program = Program::new().await;
    let old = program.files.write("old/notes", "").parent().unwrap().to_owned();
    let id =
        program.run_with_mock("run --json Hi --cwd").arg(&old).await.json()["sessionId"].take();
    fs::remove_dir_all(old).unwrap();
    program.run_with_mock("run Hi --cwd . --session").arg(id.as_str().unwrap()).await.ok();
    assert!(program.mock.last().system().contains(program.files.project().to_str().unwrap()));
}

#[tokio::test]
async fn a_session_moves_only_within_its_users_folder() {
    let server = MountedServer::start(|server| server).await;
    let mut ann = server.user("ann").await;
    let own = ann.cwd.clone();
    ann.cwd.push("draft");
    fs::create_dir(&ann.cwd).unwrap();
    let id = ann.session().await;
    fs::remove_dir(&ann.cwd).unwrap();

    let outside = json!({"sessionId": id, "cwd": server.files.project()});
    for client in [&mut ann, &mut server.admin().await] {
        assert_eq!(client.expect_error("session/load", outside.clone()).await, "-32603 forbidden");
    }
    ann.ok("session/load", json!({"sessionId": id, "cwd": own})).await;
    assert_eq!(server.tenant.sessions().get(id).unwrap().summary().await.unwrap().cwd, own);
}

#[tokio::test]
async fn sessions_in_a_workspace_follow_a_home_that_has_moved() {
    let mut server = ServerProcess::start("").await;
    let tokens = [server.user("acme", "ann").await, server.admin("acme").await];
    let mut ids = Vec::new();
    let folder = server.connect(&tokens[0]).await.cwd.join("notes");
    server.files.write(folder.join("list"), "Tea");
    for token in &tokens {
        let mut client = server.connect(token).await;
        client.cwd = folder.clone();
        ids.push(client.session().await);
    }
    server.terminate();
    server.wait_for_exit().await;

    let program = Program::new().await;
    fs::rename(server.files.home(), program.files.home()).unwrap();
    let moved = ServerProcess::with(program, |invocation| invocation).await;
    for (token, id) in tokens.iter().zip(ids) {
        let read = moved
            .connect(token)
            .await
            .run_tool(&moved.mock, &id, "read", json!({"path": "list"}))
            .await;
        assert!(read.contains("Tea"), "{read}");
    }
}
