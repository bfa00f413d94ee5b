//! A command's processes and temporary files end with its call.

use std::path::Path;

use onbook::{Approval, Event, StopReason};
use serde_json::json;

use super::{ProcessMonitor, assert_processes_ended, run};
use crate::support::{env::TestEnv, mock::Reply};

#[tokio::test]
async fn a_background_child_is_killed_and_does_not_block_the_call() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let session = env.session().await;
    let command = format!("{}; echo done", monitor.background_child_command());
    let (end, socket) = tokio::join!(run(&env, &session, &command), monitor.wait_for_child());
    assert_eq!((end.text.as_str(), end.is_error), ("done\n", false));
    assert_processes_ended(socket).await;
}

#[tokio::test]
async fn a_child_in_another_process_group_does_not_block_the_call() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let session = env.session().await;
    // With job control the child gets its own process group. It exits when the socket is dropped.
    let command = format!("{}; set -m; read -r <&3 & echo done", monitor.connect_command());
    assert_eq!(run(&env, &session, &command).await.text, "done\n");
    drop(monitor.0.accept().await.unwrap());
}

#[tokio::test]
async fn a_timeout_kills_the_process_group_and_keeps_the_output() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let session = env.session().await;
    let command = format!("echo so far; {}; wait", monitor.background_child_command());
    let arguments = json!({ "command": command, "timeout_ms": 2000 });
    let (end, socket) =
        tokio::join!(env.run_tool(&session, "shell", arguments), monitor.wait_for_child());
    assert_eq!((end.text.as_str(), end.is_error), ("so far\n[timed out after 2000 ms]", true));
    assert_processes_ended(socket).await;
}

#[tokio::test]
async fn a_cancel_kills_the_process_group() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let session = env.session().await;
    let command = format!("{}; wait", monitor.background_child_command());
    env.mock.script([Reply::call("shell", json!({ "command": command }))]);
    let mut turn = session.prompt("Go").await.unwrap();
    loop {
        if let Event::Permission(permission) = turn.next().await.unwrap() {
            break permission.answer(Approval::AllowOnce);
        }
    }
    let socket = monitor.wait_for_child().await;
    session.cancel().await;
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_processes_ended(socket).await;
}

#[tokio::test]
async fn the_temporary_folder_is_private_and_deleted_after_the_call() {
    let env = TestEnv::start().await;
    let command = "cd $TMPDIR && mkdir a && echo >a/b && ls -ld | cut -c1-10 && pwd";
    let text = run(&env, &env.session().await, command).await.text;
    let folder = text.strip_prefix("drwx------\n").unwrap().trim_end();
    assert!(!Path::new(folder).exists());
}
