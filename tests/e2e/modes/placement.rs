//! The position of reminders in the history, and that they are not duplicated.

use onbook::{ErrorCode, Result};

use crate::support::{
    chat::{Chat, SUMMARY, context_overflow, error_code, retryable_error},
    mock::Reply,
};

/// A session in `mode` whose history has lost the reminder.
async fn chat_without_reminder(mode: &str) -> Chat {
    let chat = Chat::start(mode).await;
    chat.ask("a").await;
    chat.compact_with_summary().await;
    chat
}

#[tokio::test]
async fn retries_and_failed_turns_do_not_duplicate_a_reminder() {
    for mode in ["plan", "review"] {
        let chat = chat_without_reminder(mode).await;
        chat.script(vec![retryable_error(); 3]);
        chat.script([Reply::error(401, "Incorrect API key provided")]);
        assert_eq!(error_code(chat.turn("b").await), ErrorCode::ModelError);
        let sent = format!("[checkpoint], [default>{mode}], b");
        assert_eq!(chat.requests()[2..], [sent.as_str(); 4]);
        chat.ask("c").await;
        assert_eq!(chat.history_outline().await, format!("{sent}, c, ok"));
    }
}

#[tokio::test]
async fn a_reminder_goes_before_the_message_that_started_the_turn() -> Result<()> {
    for is_user in [true, false] {
        let mut chat = chat_without_reminder("plan").await;
        let gate = chat.env.mock.hold();
        if is_user {
            chat.steer("b").await?;
        } else {
            chat.synthetic("b", true).await?;
        }
        gate.reached().await;
        gate.release();
        assert_eq!(chat.last(), "[checkpoint], [default>plan], b");
        chat.ask("c").await;
        chat.restart().await;
        assert_eq!(chat.history_outline().await, "[checkpoint], [default>plan], b, ok, c, ok");
    }
    Ok(())
}

#[tokio::test]
async fn after_an_overflow_the_reminder_goes_between_checkpoint_and_prompt() {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    chat.script([context_overflow(), Reply::say(SUMMARY)]);
    assert_eq!(chat.ask("b").await, "[checkpoint], [default>plan], b");
}

#[tokio::test]
async fn mode_switches_during_a_step_are_deferred_and_start_no_turn() -> Result<()> {
    let chat = Chat::start("plan").await;
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.set_mode("default").await?;
    chat.set_mode("review").await?;
    gate.release();
    turn.finish().await?;
    chat.ask("b").await;
    let second = "[default>plan], a, ok, [plan>default], [default>review], b";
    assert_eq!(chat.requests(), ["[default>plan], a", second]);
    Ok(())
}

#[tokio::test]
async fn a_reminder_is_never_inserted_before_sent_messages() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([retryable_error()]);
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.clock.add_minutes(2);
    gate.release();
    turn.finish().await?;
    assert!(chat.last().starts_with("a, <") && chat.last().contains("2030-03-15"));
    chat.assert_each_request_extends_the_last();
    Ok(())
}

#[tokio::test]
async fn a_retry_carries_a_switch_made_since_the_first_attempt() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([retryable_error()]);
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.set_mode("plan").await?;
    gate.release();
    turn.finish().await?;
    assert_eq!(chat.requests(), ["a", "a, [default>plan]"]);
    Ok(())
}
