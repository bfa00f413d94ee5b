//! Answers that lead nowhere: empty ones, calls that were cut off, and repeated calls.

use onbook::{FailureKind, StopReason, WarningCode};
use serde_json::json;

use super::{last_reminders, read, request_count, run_turn, stopped};
use crate::support::{
    chat::Chat,
    env::TestEnv,
    mock::{Api, DEFAULT_ANSWER, Reply, finish_frame, on_every_api, wire::delta_frame},
};

on_every_api!(an_empty_answer_is_asked_for_again_twice_and_then_fails_the_turn);

fn half_a_write() -> Reply {
    let function = json!({ "name": "write", "arguments": r#"{"path": "a.txt", "content": "Dear"# });
    let call = json!({ "tool_calls": [{ "index": 0, "id": "call_0", "function": function }] });
    Reply::frames([delta_frame(call), finish_frame("length"), "[DONE]".to_owned()])
}

async fn an_empty_answer_is_asked_for_again_twice_and_then_fails_the_turn(api: Api) {
    let env = TestEnv::on(api, |builder| builder).await;
    let session = env.session().await;
    let empty = || [Reply::say(" "), Reply::say("").thinking("Hm.", "seal")];
    env.mock.script(empty());
    let turn = run_turn(&session, "a").await;
    assert_eq!(turn.outcome().text, DEFAULT_ANSWER);
    assert_eq!(turn.warning_codes(), [WarningCode::UnusableAnswer; 2]);
    assert!(env.mock.last().text().contains("Your last answer was empty."));

    env.mock.script(empty().into_iter().chain([Reply::say("")]));
    assert_eq!(run_turn(&session, "b").await.failure_kind(), FailureKind::EmptyAnswer);
    assert_eq!(env.mock.requests().len(), 6);
    assert_eq!(run_turn(&session, "c").await.outcome().text, DEFAULT_ANSWER);
}

#[tokio::test]
async fn an_empty_answer_after_a_call_is_not_a_success() {
    let chat = Chat::start("default").await;
    chat.script([read("none.txt")].into_iter().chain(vec![Reply::say(""); 3]));
    assert_eq!(run_turn(&chat, "a").await.failure_kind(), FailureKind::EmptyAnswer);
}

#[tokio::test]
async fn an_answer_that_reaches_its_cap_before_any_text_brings_a_warning() {
    let chat = Chat::start("default").await;
    chat.script([stopped("", "length")]);
    let turn = run_turn(&chat, "a").await;
    assert_eq!(turn.outcome().stop, StopReason::MaxTokens);
    turn.assert_warned(WarningCode::UnusableAnswer, "max_output_tokens");
}

#[tokio::test]
async fn the_model_is_told_that_a_call_was_cut_off_and_not_run() {
    let chat = Chat::start("default").await;
    chat.script([half_a_write()]);
    let turn = run_turn(&chat, "a").await;
    assert_eq!(turn.outcome().stop, StopReason::EndTurn);
    turn.assert_warned(WarningCode::UnusableAnswer, "`write`");
    let told = last_reminders(&chat);
    assert!(told.contains("cut off") && told.contains("`write`") && told.contains("not run"));
    assert!(chat.env.mock.last().calls().is_empty());
    assert!(!chat.env.files.path("project/a.txt").exists());
}

#[tokio::test]
async fn calls_that_are_always_cut_off_end_the_turn_at_its_cap() {
    let chat = Chat::start("default").await;
    chat.script(vec![half_a_write(); 3]);
    assert_eq!(run_turn(&chat, "a").await.outcome().stop, StopReason::MaxTokens);
    chat.ask("b").await;
    assert_eq!((last_reminders(&chat).matches("cut off").count(), request_count(&chat)), (3, 4));
}

#[tokio::test]
async fn a_repeated_failing_call_brings_a_reminder_at_the_third_and_ends_the_turn_at_the_tenth() {
    let chat = Chat::start("default").await;
    chat.script(vec![read("none.txt"); 10]);
    assert_eq!(run_turn(&chat, "a").await.failure_kind(), FailureKind::RepeatedCall);
    let reminders = chat.env.mock.requests().into_iter().map(|sent| sent.reminders().len());
    assert_eq!(Vec::from_iter(reminders), [0, 0, 0, 1, 1, 1, 1, 1, 1, 1]);
    assert!(last_reminders(&chat).contains("Do not repeat it."));
    chat.ask("b").await;
    assert_eq!(chat.env.mock.last().results().len(), 10);
}

#[tokio::test]
async fn calls_that_succeed_or_differ_may_be_repeated() {
    let chat = Chat::start("default").await;
    chat.env.files.write("project/notes.txt", "Notes.");
    chat.script(vec![read("notes.txt"); 11]);
    chat.script((0..11).map(|number| read(&format!("none-{number}.txt"))));
    let turn = run_turn(&chat, "a").await;
    assert_eq!((turn.outcome().stop, turn.warning_codes()), (StopReason::EndTurn, vec![]));
}

#[tokio::test]
async fn a_quoted_number_is_read_as_the_number_that_a_tool_takes() {
    let chat = Chat::start("default").await;
    let lines: String = (1..=30).map(|number| format!("line-{number}.\n")).collect();
    chat.env.files.write("project/notes.txt", lines);
    let from = |offset| ("read", json!({ "path": "notes.txt", "offset": offset }));
    chat.script([Reply::calls([from(json!("20")), from(json!(20))])]);
    chat.ask("a").await;
    let results = chat.env.mock.last().results();
    assert!(results[0].contains("line-25.") && !results[0].contains("line-5."), "{results:?}");
    assert_eq!(results[0], results[1]);
}
