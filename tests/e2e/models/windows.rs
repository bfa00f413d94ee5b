//! Each model's context window, and how it is known.

use futures_util::future::BoxFuture;
use onbook::{
    ConfiguredModel, ErrorCode, OpenAi, Result, WarningCode,
    model::{DeltaStream, Model, Request},
};

use super::{
    add_fallback, answer_summaries, configured, is_summary, prose, request_count, run_turn,
    set_tenant_model,
};
use crate::support::{
    chat::{Chat, SUMMARY, assert_error},
    mock::Reply,
};

/// A model whose server states this window.
struct StatedWindow(OpenAi, u64);

impl Model for StatedWindow {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.0.stream(request)
    }

    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { Some(self.1) })
    }
}

async fn reported_window(chat: &Chat) -> u64 {
    run_turn(chat, "a").await.usage_updates.last().unwrap().context_window
}

#[tokio::test]
async fn the_window_is_as_configured_else_as_the_server_states_else_the_default() {
    let chat = Chat::start("default").await;
    assert_eq!(reported_window(&chat).await, 128_000);
    let stated = || StatedWindow(chat.env.mock.model(), 32_768);
    set_tenant_model(&chat, stated()).await;
    assert_eq!(reported_window(&chat).await, 32_768);
    set_tenant_model(&chat, ConfiguredModel::new(stated()).context_window(50_000)).await;
    assert_eq!(reported_window(&chat).await, 50_000);
}

#[tokio::test]
async fn each_model_has_its_own_window() -> Result<()> {
    let chat = Chat::with("default", |builder| builder.context_window(10_000)).await;
    let large = ConfiguredModel::new(chat.env.mock.model().named("large"));
    let tenant = chat.env.runtime.tenant("default");
    tenant.other_model(large.context_window(1_000_000)).open().await?;
    let prompt = prose(137_000 * 4);
    assert_error(chat.turn(&prompt).await, ErrorCode::LimitExceeded, "window of 10000 tokens");
    assert_eq!(request_count(&chat), 0);

    chat.set_model("large").await?;
    assert_eq!(run_turn(&chat, &*prompt).await.usage_updates[0].context_window, 1_000_000);
    assert!(chat.env.mock.last().texts() == [prompt]);
    Ok(())
}

#[tokio::test]
async fn a_prompt_is_never_refused_unsent_because_of_the_default_window() {
    let chat = Chat::start("default").await;
    let prompt = prose(137_000 * 4);
    assert_eq!(run_turn(&chat, &*prompt).await.warning_codes(), []);
    assert!(request_count(&chat) == 1 && chat.env.mock.last().texts() == [prompt]);
}

#[tokio::test]
async fn a_prompt_that_passes_a_stated_window_is_refused_unsent() {
    let chat = Chat::start("default").await;
    set_tenant_model(&chat, StatedWindow(chat.env.mock.model(), 8_000)).await;
    assert_error(chat.turn(&prose(40_000)).await, ErrorCode::LimitExceeded, "window of 8000");
    assert_eq!(request_count(&chat), 0);
}

#[tokio::test]
async fn a_fallback_is_judged_by_its_own_window() {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    let fallback = ConfiguredModel::new(backup.model().named("backup")).context_window(9_000);
    set_tenant_model(&chat, configured(&chat).context_window(500_000).fallback(fallback)).await;
    chat.script([Reply::error(401, "Incorrect API key provided")]);
    assert_eq!(reported_window(&chat).await, 9_000);
    assert_eq!(reported_window(&chat).await, 500_000);
}

#[tokio::test]
async fn a_fallback_that_the_history_does_not_fit_is_used_only_when_no_other_model_is_left()
-> Result<()> {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    let fallback = ConfiguredModel::new(backup.model().named("backup")).context_window(9_000);
    set_tenant_model(&chat, configured(&chat).context_window(500_000).fallback(fallback)).await;
    for _ in 0..8 {
        chat.synthetic(&prose(8_000), false).await?;
    }
    chat.script([Reply::error(503, "Overloaded"), Reply::error(503, "Overloaded")]);
    run_turn(&chat, "a").await;
    assert_eq!((request_count(&chat), backup.requests().len()), (3, 0));

    chat.script([Reply::error(401, "Incorrect API key provided")]);
    run_turn(&chat, "b").await;
    assert!(is_summary(&backup.requests()[0]));
    Ok(())
}

#[tokio::test]
async fn a_server_that_drops_part_of_a_request_brings_a_warning_and_a_compaction() -> Result<()> {
    const SERVER_WINDOW: usize = 8192;
    let chat = Chat::start("default").await;
    // Like Ollama, it counts only what is left.
    chat.env.mock.intercept(|sent| {
        let answer = Reply::say(if is_summary(sent) { SUMMARY } else { "Noted." });
        Some(answer.usage((sent.body.len() / 4).min(SERVER_WINDOW - 200) as u64, 0, 2))
    });
    for _ in 0..8 {
        chat.synthetic(&prose(8_000), false).await?;
    }
    run_turn(&chat, "a").await.assert_warned(WarningCode::InputTruncated, "8192");

    let next = run_turn(&chat, "b").await;
    assert_eq!(next.warning_codes(), []);
    assert_eq!(next.usage_updates.last().unwrap().context_window, SERVER_WINDOW as u64);
    assert_eq!(chat.last(), "[checkpoint], b");
    for sent in &chat.env.mock.requests()[1..] {
        assert!(sent.body.len() / 4 <= SERVER_WINDOW, "{}", sent.body.len());
    }
    Ok(())
}

#[tokio::test]
async fn an_estimate_is_never_taken_for_a_truncated_request() -> Result<()> {
    let chat = Chat::start("default").await;
    answer_summaries(&chat.env.mock);
    // This count is too low to be a window, and later estimates start from it.
    chat.script([Reply::say("Noted.").usage(100, 0, 2)]);
    chat.ask(&prose(40_000)).await;
    assert_eq!(run_turn(&chat, prose(2_000)).await.warning_codes(), []);
    Ok(())
}
