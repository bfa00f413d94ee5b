//! Every request is counted, by the provider or by an estimate.

use onbook::{ErrorCode, Event, Period, Result, StopReason, Usage, UsageQuery};
use serde_json::json;

use super::{prose, run_turn};
use crate::support::{
    chat::{Chat, error_code},
    mock::{Reply, finish_frame, text_frame},
};

async fn tenant_tokens(chat: &Chat) -> u64 {
    let totals = chat.env.tenant.usage(UsageQuery::default()).await.unwrap();
    totals.iter().map(|total| total.input + total.output).sum()
}

#[tokio::test]
async fn reported_usage_has_reasoning_tokens_and_is_not_marked_as_estimated() -> Result<()> {
    let chat = Chat::start("default").await;
    let usage = json!({
        "prompt_tokens": 90,
        "completion_tokens": 30,
        "completion_tokens_details": { "reasoning_tokens": 20 },
    });
    let usage = json!({ "choices": [], "usage": usage }).to_string();
    chat.script([Reply::frames([text_frame("Yes."), finish_frame("stop"), usage])]);
    let expected = Usage::new(90, 0, 30).with_reasoning(20);
    assert_eq!((chat.turn("a").await?.usage, chat.usage().await?), (expected, expected));
    Ok(())
}

#[tokio::test]
async fn usage_that_is_not_reported_is_estimated() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::say(&"word ".repeat(80))]);
    let usage = chat.turn(&prose(40_000)).await?.usage;
    let sent = chat.env.mock.last().body.len() as u64 / 4;
    assert!((sent * 9 / 10..=sent).contains(&usage.input), "{usage:?} {sent}");
    assert!(usage.estimated && usage.output == 100, "{usage:?}");
    assert_eq!((chat.usage().await?, tenant_tokens(&chat).await), (usage, usage.input + 100));
    Ok(())
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_counted_and_a_refused_request_is_not() {
    let chat = Chat::start("default").await;
    let answer = || Reply::say("Yes.").usage(50, 0, 5);
    chat.script([Reply::error(503, "Overloaded"), answer()]);
    assert_eq!(run_turn(&chat, "a").await.outcome().usage, Usage::new(50, 0, 5));

    chat.script([Reply::frames([text_frame(&"x".repeat(400))]), answer()]);
    let usage = run_turn(&chat, "b").await.outcome().usage;
    assert!(usage.estimated && usage.input >= 100 && usage.output == 105, "{usage:?}");
}

#[tokio::test]
async fn cancelled_answers_count_toward_a_quota() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::frames([text_frame(&"x".repeat(4_000)), finish_frame("stop")])]);
    chat.env.runtime.tenant("default").token_quota(1_000, Period::Day).open().await?;
    let (mut turn, _gate) = chat.start_held_turn("a").await;
    while !matches!(turn.next().await.unwrap(), Event::Text(_)) {}
    turn.cancel();
    let outcome = turn.finish().await?;
    assert_eq!((outcome.stop, outcome.usage.output), (StopReason::Cancelled, 1_000));
    assert!(outcome.usage.estimated && outcome.usage.input > 0);
    assert_eq!(error_code(chat.turn("b").await), ErrorCode::LimitExceeded);
    Ok(())
}

#[tokio::test]
async fn a_request_that_a_crash_cut_off_is_counted_once_and_not_by_a_fork() -> Result<()> {
    let chat = Chat::start("default").await;
    let (_turn, _gate) = chat.start_held_turn(&prose(40_000)).await;
    let restarted = chat.env.crash().await;
    let session = restarted.reopen(&chat).await;
    let fork = session.fork().await?;
    chat.script(vec![Reply::say("Yes.").usage(50, 0, 5); 3]);

    restarted.ask(&fork, "b").await;
    assert_eq!(fork.usage().await?, Usage::new(50, 0, 5));
    restarted.ask(&session, "b").await;
    let usage = session.usage().await?;
    assert!(usage.estimated && (10_000..15_000).contains(&usage.input), "{usage:?}");
    restarted.ask(&session, "c").await;
    assert_eq!(session.usage().await?.input, usage.input + 50);
    Ok(())
}
