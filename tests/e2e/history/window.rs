//! Automatic compaction when the context window fills.

use onbook::{ErrorCode, Event, Profile, Result, WarningCode};

use crate::support::{
    chat::{Chat, SUMMARY, assert_error, context_overflow},
    env::warnings,
    mock::{DEFAULT_ANSWER, Reply},
};

/// The default context window in tokens. The fixed part of a request is small by comparison.
const WINDOW: u64 = 128_000;

/// Text that fills `percent` of the window.
fn filler(word: &str, percent: usize) -> String {
    word.repeat(WINDOW as usize * 4 * percent / 100 / word.len())
}

/// A session in plan mode whose last answer, by the provider's count, nearly filled the window.
async fn nearly_full_chat() -> Chat {
    let chat = Chat::start("plan").await;
    chat.script([Reply::say(DEFAULT_ANSWER).usage(WINDOW * 9 / 10, 0, 5)]);
    chat.ask("a").await;
    chat
}

#[tokio::test]
async fn a_session_near_its_window_compacts_first_and_streams_no_summary() -> Result<()> {
    let mut chat = nearly_full_chat().await;
    chat.restart().await;
    chat.script([Reply::say(SUMMARY)]);
    let mut turn = chat.prompt("b").await?;
    let mut shown = String::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Compacted => shown += "(compacted) ",
            Event::Text(piece) => shown += &piece,
            _ => {}
        }
    }
    assert_eq!(shown, format!("(compacted) {DEFAULT_ANSWER}"));
    assert_eq!(chat.ask("c").await, "[checkpoint], [default>plan], b, ok, c");
    assert_eq!(chat.requests().len(), 4);
    Ok(())
}

#[tokio::test]
async fn without_the_providers_count_the_size_is_estimated() {
    let chat = Chat::start("default").await;
    chat.ask(&filler("a", 50)).await;
    chat.script([Reply::say(SUMMARY)]);
    let prompt = filler("b", 40);
    assert!(chat.ask(&prompt).await == format!("[checkpoint], {prompt}"));
}

#[tokio::test]
async fn a_failed_automatic_compaction_warns_and_the_turn_continues() -> Result<()> {
    let chat = nearly_full_chat().await;
    chat.script([Reply::say("")]);
    let mut turn = chat.prompt("b").await?;
    let codes: Vec<_> = warnings(&mut turn).await.iter().map(|warning| warning.code).collect();
    assert_eq!(codes, [WarningCode::CompactionFailed]);
    assert_eq!(chat.history_outline().await, "[default>plan], a, ok, b, ok");
    Ok(())
}

#[tokio::test]
async fn an_overflow_gets_one_compaction_and_one_retry() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.script([context_overflow(), Reply::say(SUMMARY), context_overflow()]);
    assert_error(chat.turn("b").await, ErrorCode::LimitExceeded, "maximum context length");
    assert_eq!((chat.requests().len(), chat.last()), (4, "[checkpoint], b".into()));
    assert_eq!(chat.ask("c").await, "[checkpoint], b, c");
}

#[tokio::test]
async fn repeated_overflows_are_retried_a_bounded_number_of_times() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.script(vec![context_overflow(); 50]);
    assert_error(chat.turn("b").await, ErrorCode::LimitExceeded, "context window");
    assert_eq!((chat.requests().len(), chat.history_outline().await), (9, "a, ok, b".into()));
}

#[tokio::test]
async fn a_system_prompt_larger_than_the_window_is_reported_and_never_sent() {
    let chat = Chat::with("default", |builder| {
        builder.profile(Profile::new("default", &"word".repeat(9_000))).context_window(8_000)
    })
    .await;
    assert_error(chat.turn("a").await, ErrorCode::LimitExceeded, "system prompt");
    assert_eq!(chat.requests().len(), 0);
}

#[tokio::test]
async fn an_oversized_prompt_is_refused_without_compacting() {
    let chat = Chat::with("default", |builder| builder.context_window(WINDOW)).await;
    chat.ask("a").await;
    assert_error(chat.turn(&filler("b", 101)).await, ErrorCode::LimitExceeded, "new prompt");
    chat.ask("c").await;
    assert_eq!(chat.requests(), ["a", "a, ok, c"]);
}

#[tokio::test]
async fn a_stored_message_larger_than_the_window_does_not_block_the_session() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.synthetic(&format!("first {} last", filler("x", 150)), false).await?;
    chat.script([Reply::say(SUMMARY)]);
    assert_eq!(chat.ask("a").await, "[checkpoint], a");
    let excerpt = &chat.env.mock.requests()[0].texts()[0];
    assert!(excerpt.starts_with("first ") && excerpt.ends_with(" last"));
    assert!(excerpt.len() < WINDOW as usize * 4);
    Ok(())
}

#[tokio::test]
async fn an_unanswered_message_before_a_reminder_is_not_summarised() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::say(DEFAULT_ANSWER), context_overflow(), Reply::say(SUMMARY)]);
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.steer("b").await?;
    chat.set_mode("plan").await?;
    gate.release();
    turn.finish().await?;
    assert_eq!(chat.last(), "[checkpoint], a, b, [default>plan]");
    Ok(())
}

#[tokio::test]
async fn a_long_history_is_summarised_in_chunks() -> Result<()> {
    let chat = Chat::start("default").await;
    let notes = ["x", "y", "z"].map(|word| filler(word, 50));
    for note in &notes {
        chat.synthetic(note, false).await?;
    }
    chat.script(vec![Reply::say(SUMMARY); 3]);
    chat.ask("a").await;
    let shorten = |outline: &String| {
        let named = notes.iter().fold(outline.clone(), |all, note| all.replace(note, &note[..1]));
        named.split(", ").take_while(|label| !label.contains(' ')).collect::<Vec<_>>().join(", ")
    };
    let requests: Vec<_> = chat.requests().iter().map(shorten).collect();
    assert_eq!(requests, ["x", "[checkpoint], y", "[checkpoint], z", "[checkpoint], a"]);
    Ok(())
}

#[tokio::test]
async fn each_chunk_leaves_room_for_the_previous_summary() -> Result<()> {
    let chat = Chat::start("default").await;
    for _ in 0..50 {
        chat.synthetic(&filler("x", 4), false).await?;
    }
    chat.script(vec![Reply::say(&filler("s", 12)); 3]);
    chat.compact().await?;
    for sent in chat.env.mock.requests() {
        let asked = (sent.system().len() + sent.texts().concat().len()) as u64 / 4;
        assert!(asked + sent.json()["max_tokens"].as_u64().unwrap() <= WINDOW, "{asked}");
    }
    assert_eq!(chat.requests().len(), 3);
    Ok(())
}
