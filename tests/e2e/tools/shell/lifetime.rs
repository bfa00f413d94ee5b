//! Nothing of a command outlives its call.

use std::path::Path;

use onbook::{Approval, Event, StopReason};
use serde_json::json;

use super::{Tether, all_ended, run};
use crate::support::{mock::Reply, world::World};

#[tokio::test]
async fn a_background_child_neither_holds_the_call_up_nor_outlives_it() {
    let world = World::start().await;
    let tether = Tether::new().await;
    let session = world.session().await;
    let command = format!("{}; echo done", tether.tie_child());
    let (end, line) = tokio::join!(run(&world, &session, &command), tether.held());
    assert_eq!((end.text.as_str(), end.is_error), ("done\n", false));
    all_ended(line).await;
}

#[tokio::test]
async fn a_child_that_leaves_the_group_does_not_hold_the_call_up() {
    let world = World::start().await;
    let tether = Tether::new().await;
    let session = world.session().await;
    // With job control the child has a group of its own. It lives until the line is dropped.
    let command = format!("{}; set -m; read -r <&3 & echo done", tether.tie());
    assert_eq!(run(&world, &session, &command).await.text, "done\n");
    drop(tether.0.accept().await.unwrap());
}

#[tokio::test]
async fn a_timeout_ends_the_group_and_keeps_the_output() {
    let world = World::start().await;
    let tether = Tether::new().await;
    let session = world.session().await;
    let command = format!("echo so far; {}; wait", tether.tie_child());
    let arguments = json!({ "command": command, "timeout_ms": 2000 });
    let (end, line) = tokio::join!(world.run_tool(&session, "shell", arguments), tether.held());
    assert_eq!((end.text.as_str(), end.is_error), ("so far\n[timed out after 2000 ms]", true));
    all_ended(line).await;
}

#[tokio::test]
async fn a_cancel_ends_the_group() {
    let world = World::start().await;
    let tether = Tether::new().await;
    let session = world.session().await;
    let command = format!("{}; wait", tether.tie_child());
    world.mock.script([Reply::call("shell", json!({ "command": command }))]);
    let mut turn = session.prompt("Go").await.unwrap();
    loop {
        if let Event::Permission(permission) = turn.next().await.unwrap() {
            break permission.answer(Approval::AllowOnce);
        }
    }
    let line = tether.held().await;
    session.cancel().await;
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    all_ended(line).await;
}

#[tokio::test]
async fn the_temporary_folder_is_for_the_owner_and_goes_with_the_call() {
    let world = World::start().await;
    let command = "cd $TMPDIR && mkdir a && echo >a/b && ls -ld | cut -c1-10 && pwd";
    let text = run(&world, &world.session().await, command).await.text;
    let folder = text.strip_prefix("drwx------\n").unwrap().trim_end();
    assert!(!Path::new(folder).exists());
}
