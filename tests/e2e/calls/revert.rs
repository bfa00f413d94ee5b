use std::fs;

use onbook::{Approval::AllowOnce, ErrorCode, MessageId, Origin};
use serde_json::json;

use super::{Fixture, next_permission};
use crate::support::{
    chat::error_code,
    mock::{Api, Reply},
};

fn write(content: &str) -> Reply {
    Reply::call("write", json!({"path": "f", "content": content}))
}

fn content(fixture: &Fixture) -> Option<String> {
    fs::read_to_string(fixture.env.files.path("project/f")).ok()
}

async fn last_prompt(fixture: &Fixture) -> MessageId {
    fixture.transcript().await.unwrap().iter().rfind(|it| it.origin == Origin::User).unwrap().id
}

#[tokio::test]
async fn a_permission_request_shows_the_diff_of_a_write() {
    let fixture = Fixture::start(Api::OpenAi).await;
    fixture.env.files.write("project/f", "precious");
    let permission = next_permission(&mut fixture.start_turn([write("new")]).await).await;
    let diff = permission.call().preview.diff.clone().unwrap();
    assert_eq!((diff.old.as_deref(), &*diff.new), (Some("precious"), "new"));
}

#[tokio::test]
async fn a_revert_to_steering_keeps_the_edits_of_the_step_before_it() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let mut turn = fixture.start_turn([write("kept"), write("undone")]).await;
    let first = next_permission(&mut turn).await;
    fixture.steer("And more").await.unwrap();
    first.answer(AllowOnce);
    next_permission(&mut turn).await.answer(AllowOnce);
    turn.finish().await.unwrap();
    fixture.revert(last_prompt(&fixture).await).await.unwrap();
    assert_eq!(content(&fixture).unwrap(), "kept");
}

#[tokio::test]
async fn edits_that_a_revert_has_undone_cause_no_later_conflict() {
    let fixture = Fixture::start(Api::OpenAi).await;
    fixture.env.ask(&fixture, "First").await;
    let first = last_prompt(&fixture).await;
    fixture.run_turn([write("ours")], AllowOnce).await;
    fixture.revert(last_prompt(&fixture).await).await.unwrap();
    fixture.commit_revert().await.unwrap();
    fixture.env.files.write("project/f", "the user's");
    fixture.run_turn([write("ours again")], AllowOnce).await;
    assert!(fixture.revert(first).await.unwrap().conflicts.is_empty());
    assert_eq!(content(&fixture).unwrap(), "the user's");
}

#[tokio::test]
async fn a_prompt_that_is_refused_leaves_a_revert_staged() {
    let fixture = Fixture::with(Api::OpenAi, |builder| builder.context_window(128_000)).await;
    fixture.run_turn([write("ours")], AllowOnce).await;
    fixture.revert(last_prompt(&fixture).await).await.unwrap();
    let too_long = fixture.prompt("word ".repeat(200_000)).await.unwrap();
    assert_eq!(error_code(too_long.finish().await), ErrorCode::LimitExceeded);
    fixture.clear_revert().await.unwrap();
    assert_eq!(content(&fixture).unwrap(), "ours");
}
