//! Quotas on stored sessions and on tokens.

use onbook::{ErrorCode, Event, Moment, Period, Result, Runtime, StopReason, UsageQuery};
use serde_json::json;

use crate::support::{
    chat::{Chat, assert_error, error_code},
    faults::Op,
    mock::{Reply, text_frame, wire::data},
};

/// Noon in UTC on Wednesday, 28 February 2024.
const WEDNESDAY_MS: i64 = 1_709_121_600_000;
const DAY_MINUTES: i64 = 24 * 60;

async fn set_quota(runtime: &Runtime, tokens: u64, period: Period) {
    runtime.tenant("default").token_quota(tokens, period).open().await.unwrap();
}

/// A chat that may spend 100 tokens in each period.
async fn chat_with_quota(period: Period) -> Chat {
    let mut chat = Chat::start("default").await;
    chat.clock.set(Moment::new(WEDNESDAY_MS, 0));
    chat.session = chat.env.session().await;
    set_quota(&chat.env.runtime, 100, period).await;
    chat
}

async fn spend(chat: &Chat, prompt: &str, tokens: u64) {
    chat.script([Reply::say("fine").usage(tokens - 1, 0, 1)]);
    chat.turn(prompt).await.unwrap();
}

#[tokio::test]
async fn a_spent_quota_refuses_prompts_until_it_renews() {
    for (period, days_left, renewal) in [
        (Period::Day, 0, "2024-02-29"),
        (Period::Week, 4, "2024-03-04"),
        (Period::Month, 1, "2024-03-01"),
    ] {
        let chat = chat_with_quota(period).await;
        spend(&chat, "a", 98).await;
        spend(&chat, "b", 2).await;
        chat.clock.add_minutes(days_left * DAY_MINUTES + DAY_MINUTES / 2 - 1);
        let before = chat.export().await.unwrap();
        let words =
            format!("token_quota is 100 a {period}, and 100 are spent; it renews on {renewal}");
        assert_error(chat.turn("c").await, ErrorCode::LimitExceeded, &words);
        assert_error(chat.compact().await, ErrorCode::LimitExceeded, &words);
        assert_eq!((chat.export().await.unwrap(), chat.requests().len()), (before, 2));

        chat.clock.add_minutes(1);
        spend(&chat, "d", 100).await;
        assert_eq!(error_code(chat.turn("e").await), ErrorCode::LimitExceeded);
    }
}

#[tokio::test]
async fn a_turn_that_exhausts_the_quota_between_steps_can_be_continued() -> Result<()> {
    let chat = chat_with_quota(Period::Day).await;
    chat.script([Reply::call("task", json!({"prompt": "Count"})).usage(100, 0, 1)]);
    assert_error(chat.turn("a").await, ErrorCode::LimitExceeded, "token_quota");
    assert_eq!((chat.requests().len(), chat.inspect().await?.agents.len()), (1, 1));

    set_quota(&chat.env.runtime, 1000, Period::Day).await;
    chat.turn("b").await?;
    chat.assert_each_request_extends_the_last();
    let results = chat.env.mock.last().results();
    assert!(matches!(&results[..], [result] if result.contains("token_quota")), "{results:?}");
    Ok(())
}

#[tokio::test]
async fn a_refused_prompt_leaves_a_revert_staged() -> Result<()> {
    let chat = chat_with_quota(Period::Day).await;
    spend(&chat, "a", 100).await;
    chat.revert(chat.id_of("a").await).await?;
    assert_eq!(error_code(chat.turn("b").await), ErrorCode::LimitExceeded);
    chat.clear_revert().await?;
    assert_eq!(chat.history_outline().await, "a, fine");
    Ok(())
}

#[tokio::test]
async fn usage_by_another_process_counts_before_and_after_a_restart() -> Result<()> {
    let mut chat = chat_with_quota(Period::Month).await;
    spend(&chat, "a", 50).await;
    let other_process = chat.env.second_process().await;
    let theirs = other_process.session().await;
    chat.script([Reply::say("fine").usage(49, 0, 1)]);
    other_process.ask(&theirs, "b").await;
    theirs.delete().await?;
    assert_eq!(error_code(chat.turn("c").await), ErrorCode::LimitExceeded);

    chat.restart().await;
    set_quota(&chat.env.runtime, 100, Period::Month).await;
    assert_eq!(error_code(chat.turn("d").await), ErrorCode::LimitExceeded);
    Ok(())
}

#[tokio::test]
async fn an_unreadable_quota_refuses_the_turn() -> Result<()> {
    let chat = chat_with_quota(Period::Day).await;
    chat.faults.fail(Op::Usage);
    assert_eq!(error_code(chat.turn("a").await), ErrorCode::StoreUnavailable);
    chat.faults.heal();
    chat.turn("b").await?;
    assert_eq!(chat.requests(), ["b"]);
    Ok(())
}

#[tokio::test]
async fn create_fork_and_import_all_enforce_the_session_quota() -> Result<()> {
    let chat = Chat::start("default").await;
    let sessions = chat.env.runtime.tenant("default").max_sessions(2).open().await?.sessions();
    let gone = chat.fork().await?;
    let export = gone.export().await?;
    gone.delete().await?;
    let second = sessions.create(chat.env.options()).await?;

    let options = chat.env.options();
    for refused in
        [sessions.create(options).await, chat.fork().await, sessions.import(&export).await]
    {
        assert_error(refused, ErrorCode::LimitExceeded, "max_sessions is 2");
    }
    chat.turn("a").await?;
    second.delete().await?;
    sessions.import(&export).await?;
    assert_eq!(sessions.list(None, 9).await?.len(), 2);
    Ok(())
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_configuration_sets_both_quotas() {
    let program = crate::support::program::Program::new().await;
    program.configure("[tenants.default]\nmax_sessions = 1");
    let id = program.session("a").await;
    program.run_with_mock("run b").await.expect_error("max_sessions is 1");
    program.configure("[tenants.default]\ntoken_quota = { tokens = 0, period = 'week' }");
    program.run_with_mock("run b --session").arg(id).await.expect_error("token_quota is 0 a week");
    program.configure("[tenants.default]\ntoken_quota = { tokens = 5, period = 'year' }");
    program.run("usage").await.expect_error("line 2: unknown variant `year`");
    assert_eq!(program.mock.requests().len(), 1);
}

#[tokio::test]
async fn the_quota_holds_when_each_answer_is_cancelled_near_its_end() -> Result<()> {
    let chat = Chat::start("default").await;
    set_quota(&chat.env.runtime, 50_000, Period::Month).await;
    // About 20,000 tokens, with no usage, since that would come at the end.
    let almost_all = data(&text_frame(&"word ".repeat(16_000)));
    let mut answers = 0;
    let refusal = loop {
        chat.script([Reply::raw([almost_all.clone()]).then_forever(": wait\n\n".to_owned())]);
        let session = chat.env.session().await;
        let mut turn = session.prompt("Write a lot").await?;
        while let Some(event) = turn.next().await {
            if matches!(event, Event::Text(_)) {
                turn.cancel();
            }
        }
        match turn.finish().await {
            Ok(outcome) => {
                assert!(outcome.stop == StopReason::Cancelled && outcome.usage.estimated)
            }
            Err(error) => break error,
        }
        answers += 1;
        assert!(answers <= 3, "the quota did not hold");
    };
    assert!(refusal.to_string().contains("token_quota"), "{refusal}");
    let totals = chat.env.tenant.usage(UsageQuery::default()).await?;
    assert!(totals[0].estimated && totals[0].output >= 40_000, "{totals:?}");
    Ok(())
}
