//! One turn at a time: the queue, steering, synthetic messages and titles.

use onbook::{ErrorCode, Limits, Origin, Result, Steered, StopReason};

use crate::support::{
    chat::{Chat, assert_error, error_code},
    mock::Reply,
};

#[tokio::test]
async fn queued_prompts_run_in_order() -> Result<()> {
    let chat = Chat::start("default").await;
    let (first, gate) = chat.start_held_turn("a").await;
    let turns = [first, chat.prompt("b").await?, chat.prompt("c").await?];
    assert_eq!((chat.history_outline().await, chat.requests().len()), ("a".into(), 1));
    gate.release();
    for turn in turns {
        assert_eq!(turn.finish().await?.stop, StopReason::EndTurn);
    }
    assert_eq!(chat.requests(), ["a", "a, ok, b", "a, ok, b, ok, c"]);
    Ok(())
}

#[tokio::test]
async fn a_failed_or_cancelled_turn_does_not_stop_queued_prompts() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::error(400, "No.")]);
    let (failing, gate) = chat.start_held_turn("a").await;
    let cancelled = chat.prompt("b").await?;
    let last = chat.prompt("c").await?;
    cancelled.cancel();
    gate.release();
    assert_eq!(error_code(failing.finish().await), ErrorCode::ModelError);
    assert_eq!(cancelled.finish().await?.stop, StopReason::Cancelled);
    last.finish().await?;
    assert_eq!(chat.requests(), ["a", "a, c"]);
    Ok(())
}

#[tokio::test]
async fn a_full_queue_refuses_and_a_cancel_empties_it() -> Result<()> {
    let mut limits = Limits::default();
    limits.queued_prompts = 1;
    let chat = Chat::with("default", move |builder| builder.limits(limits.clone())).await;
    let (running, _gate) = chat.start_held_turn("a").await;
    let queued = chat.prompt("b").await?;
    assert_error(chat.prompt("c").await, ErrorCode::LimitExceeded, "queued");
    chat.cancel().await;
    for turn in [running, queued] {
        assert_eq!(turn.finish().await?.stop, StopReason::Cancelled);
    }
    assert_eq!(chat.requests(), ["a"]);
    Ok(())
}

#[tokio::test]
async fn steering_joins_the_running_turn_ahead_of_queued_prompts() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::say("one"), Reply::say("two")]);
    let (turn, gate) = chat.start_held_turn("a").await;
    let queued = chat.prompt("d").await?;
    assert_eq!([chat.steer("b").await?, chat.steer("c").await?], [Steered::Joined; 2]);
    gate.release();
    assert_eq!(turn.finish().await?.text, "two");
    queued.finish().await?;
    chat.ask("e").await;
    let last = "a, one, b, c, two, d, ok, e";
    assert_eq!(chat.requests(), ["a", "a, one, b, c", "a, one, b, c, two, d", last]);
    Ok(())
}

#[tokio::test]
async fn steering_does_not_count_towards_the_queue_limit() -> Result<()> {
    let mut limits = Limits::default();
    limits.queued_prompts = 1;
    let chat = Chat::with("default", move |builder| builder.limits(limits.clone())).await;
    let (_turn, gate) = chat.start_held_turn("a").await;
    chat.steer("b").await?;
    let queued = chat.prompt("c").await?;
    gate.release();
    queued.finish().await?;
    assert_eq!(chat.last(), "a, ok, b, ok, c");
    Ok(())
}

#[tokio::test]
async fn steering_is_answered_even_if_the_turn_it_joined_fails() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::error(400, "No.")]);
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.steer("b").await?;
    gate.release();
    assert_eq!(error_code(turn.finish().await), ErrorCode::ModelError);
    assert_eq!(chat.ask("c").await, "a, b, ok, c");
    Ok(())
}

#[tokio::test]
async fn a_synthetic_message_starts_a_turn_only_with_wake() -> Result<()> {
    let chat = Chat::start("default").await;
    let id = chat.synthetic("quiet", false).await?;
    let stored = chat.transcript().await?.into_iter().map(|message| (message.id, message.origin));
    assert_eq!(Vec::from_iter(stored), [(id, Origin::Synthetic)]);
    chat.synthetic("loud", true).await?;
    chat.ask("a").await;
    assert_eq!(chat.requests(), ["quiet, loud", "quiet, loud, ok, a"]);
    Ok(())
}

#[tokio::test]
async fn a_keyed_message_is_stored_and_answered_once() -> Result<()> {
    let mut chat = Chat::start("default").await;
    let id = chat.synthetic_once("job-1", "done", true).await?;
    chat.ask("a").await;
    chat.compact_with_summary().await;
    chat.restart().await;
    assert_eq!(chat.synthetic_once("job-1", "done", true).await?, id);
    assert_eq!(chat.ask("b").await, "[checkpoint], b");
    Ok(())
}

#[tokio::test]
async fn a_blank_message_is_refused() {
    let chat = Chat::start("default").await;
    assert_error(chat.prompt(" \n").await, ErrorCode::InvalidInput, "empty");
    assert_error(chat.steer("").await, ErrorCode::InvalidInput, "empty");
    assert_error(chat.synthetic("\t", true).await, ErrorCode::InvalidInput, "empty");
    assert_eq!(chat.history_outline().await, "");
}

#[tokio::test]
async fn the_title_is_the_start_of_the_first_prompt_and_costs_no_request() -> Result<()> {
    let long = "é".repeat(200);
    for (prompt, title) in [(" Fix\r\n the\u{7}  build ", "Fix the build"), (&long, &long[..160])] {
        let mut chat = Chat::start("plan").await;
        chat.synthetic("note", false).await?;
        assert_eq!(chat.summary().await?.title, None);
        chat.ask(prompt).await;
        chat.ask("later").await;
        chat.restart().await;
        let listed = chat.env.tenant.sessions().list(None, 9).await?;
        assert_eq!(listed, [chat.summary().await?]);
        assert_eq!((listed[0].title.as_deref(), chat.requests().len()), (Some(title), 2));
    }
    Ok(())
}
