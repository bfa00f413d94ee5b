//! Usage totals and per-user session listings.

use onbook::{ErrorCode, Result, SessionSummary, Tenant, UsageGroup, UsageQuery};
use serde_json::{Value, json};

use crate::support::{
    chat::{Chat, SUMMARY, assert_error, retryable_error},
    env::TestEnv,
    faults::Op,
    mock::{Reply, finish_frame, text_frame},
};

/// The requests, input, cached and output of each total.
async fn sums(tenant: &Tenant, query: UsageQuery) -> Vec<[u64; 4]> {
    let totals = tenant.usage(query).await.unwrap();
    totals.iter().map(|it| [it.requests, it.input, it.cached, it.output]).collect()
}

fn reply_with_usage(input: u64) -> Reply {
    Reply::say("Done.").usage(input, 1, 2)
}

#[tokio::test]
async fn subagents_summaries_and_failed_attempts_all_count() -> Result<()> {
    let chat = Chat::start("default").await;
    let task = Reply::call("task", json!({"prompt": "Count"})).usage(10, 1, 2);
    chat.script([retryable_error(), task, reply_with_usage(20), reply_with_usage(40)]);
    chat.turn("a").await?;
    chat.script([Reply::say(SUMMARY).usage(80, 1, 2)]);
    chat.compact().await?;
    assert_eq!(sums(&chat.env.tenant, UsageQuery::default()).await, [[5, 150, 4, 8]]);
    let rival = chat.env.runtime.tenant("rival").open().await?;
    assert_eq!(rival.usage(UsageQuery::default().session(chat.id())).await?, []);
    Ok(())
}

#[tokio::test]
async fn totals_survive_revert_and_delete_and_are_not_duplicated_by_copies() -> Result<()> {
    let mut chat = Chat::start("default").await;
    chat.script([reply_with_usage(10), reply_with_usage(20), reply_with_usage(40)]);
    chat.turn("a").await?;
    chat.turn("b").await?;
    chat.undo("b").await;
    let fork = chat.fork().await?;
    let export = chat.export().await?;
    chat.ask_in(&fork, "c").await;
    chat.delete().await?;
    chat.env.tenant.sessions().import(&export).await?;
    chat.restart().await;

    let tenant = &chat.env.tenant;
    let all = UsageQuery::default;
    assert_eq!(sums(tenant, all()).await, [[3, 70, 3, 6]]);
    assert_eq!(sums(tenant, all().session(chat.id())).await, [[2, 30, 2, 4]]);
    assert_eq!(sums(tenant, all().session(fork.id())).await, [[1, 40, 1, 2]]);
    Ok(())
}

#[tokio::test]
async fn usage_is_attributed_to_the_user_and_the_utc_day() -> Result<()> {
    let chat = Chat::start("default").await;
    let anns = chat.env.create(chat.env.options().user("ann")).await;
    chat.script([reply_with_usage(10), reply_with_usage(20), reply_with_usage(40)]);
    // A minute before midnight in UTC, on a clock that is two hours ahead.
    chat.clock.set(onbook::Moment::new(86_340_000, 7200));
    chat.ask_in(&anns, "a").await;
    chat.clock.add_minutes(1);
    chat.ask_in(&anns, "b").await;
    chat.turn("c").await?;

    let query = json!({"groupBy": ["day", "user", "model"], "from": "1970-01-01"});
    let totals = chat.env.tenant.usage(serde_json::from_value(query).unwrap()).await?;
    let total = |day: &str, user: Value, input: u64| {
        json!({"day": day, "user": user, "sessionId": null, "model": "openai/mock",
            "requests": 1, "input": input, "cached": 1, "output": 2,
            "cacheWrite": 0, "reasoning": 0, "estimated": false})
    };
    let expected = [
        total("1970-01-01", "ann".into(), 10),
        total("1970-01-02", Value::Null, 40),
        total("1970-01-02", "ann".into(), 20),
    ];
    assert_eq!(json!(totals), json!(expected));

    let backwards = UsageQuery::default().from("2026-02-02".parse()?).to("2026-02-01".parse()?);
    assert_error(chat.env.tenant.usage(backwards).await, ErrorCode::InvalidInput, "swap");
    for day in ["2026-02-30", "yesterday", "2026-02-01T10:00", ""] {
        assert_error(day.parse::<onbook::Day>(), ErrorCode::InvalidInput, "like 2026-12-25");
    }
    Ok(())
}

#[tokio::test]
async fn huge_token_counts_from_a_provider_are_clamped() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::say("Done.").usage(1, 0, u64::MAX / 2)]);
    chat.turn("a").await?;
    let by_user = UsageQuery::by([UsageGroup::User]);
    assert_eq!(sums(&chat.env.tenant, by_user).await, [[1, 1, 0, u32::MAX.into()]]);
    Ok(())
}

#[tokio::test]
async fn recording_usage_needs_no_extra_store_call() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.turn("a").await?;
    chat.faults.take_calls();
    chat.turn("b").await?;
    let calls: Vec<_> = chat.faults.take_calls().iter().map(|call| call.op).collect();
    assert_eq!(calls, [Op::Append, Op::Append]);
    Ok(())
}

#[tokio::test]
async fn a_users_sessions_are_listed_in_pages() -> Result<()> {
    let env = TestEnv::start().await;
    for (user, title) in [("ann", "Big plans"), ("bob", "Other plans"), ("ann", "Small plans")] {
        env.ask(&env.create(env.options().user(user)).await, title).await;
    }
    let titles = |found: Vec<SessionSummary>| {
        let mut titles: Vec<_> = found.into_iter().filter_map(|it| it.title).collect();
        titles.sort();
        titles
    };
    let sessions = env.tenant.sessions();
    let mut anns = sessions.list_of("ann", None, 1).await?;
    anns.extend(sessions.list_of("ann", anns.last(), 9).await?);
    assert_eq!(titles(anns), ["Big plans", "Small plans"]);
    Ok(())
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_program_prints_totals() {
    let program = crate::support::program::Program::new().await;
    assert_eq!(program.run("usage").await.ok(), "There are no model requests to count.\n");
    program.mock.script([reply_with_usage(10), reply_with_usage(20)]);
    let id = program.session("a").await;
    program.session("b").await;

    assert_eq!(
        program.run("usage --by model").await.ok(),
        "TENANT   DAY  USER  SESSION  MODEL        REQUESTS  INPUT  CACHED  CACHE WRITE  OUTPUT  REASONING  ESTIMATED  COST\n\
         default  -    -     -        openai/mock  2         30     2       0            4       0          no         -\n"
    );
    let one = program.run("usage --json --by tenant --session").arg(id).await.json();
    let total = json!({"tenant": "default", "day": null, "user": null, "sessionId": null, "model": null,
        "requests": 1, "input": 10, "cached": 1, "output": 2,
        "cacheWrite": 0, "reasoning": 0, "estimated": false});
    assert_eq!(one, json!({"totals": [total]}));
    let default_totals =
        &program.run("usage --json --of-model openai/mock").await.json()["totals"][0];
    assert!(
        default_totals["day"].is_string() && default_totals["model"] == "openai/mock",
        "{default_totals}"
    );
    for filter in
        ["--user ann", "--of-model big", "--to 2001-01-01", "--from 2999-01-01", "--tenant acme"]
    {
        let found = program.run(&format!("usage --json {filter}")).await.json();
        assert_eq!(found, json!({"totals": []}), "{filter}");
    }
    assert_eq!(program.run("usage --from monday").await.status, Some(2));
}

#[tokio::test]
async fn reasoning_and_estimates_reach_the_command_line() {
    let program = crate::support::program::Program::new().await;
    let usage = json!({"choices": [], "usage": {
        "prompt_tokens": 50, "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 10, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 7},
    }});
    program.mock.script([Reply::frames([
        text_frame("Hi"),
        finish_frame("stop"),
        usage.to_string(),
        "[DONE]".into(),
    ])]);
    let counted = program.session("a").await;
    let shown = program.run("session show").arg(&counted).await.ok();
    assert!(
        shown.contains("50 in (10 cached, 30 written to the cache), 9 out (7 reasoning)\n"),
        "{shown}"
    );

    let unreported = program.session("b").await;
    assert!(program.run("session show").arg(&unreported).await.ok().contains("out, estimated\n"));
    for (session, expected) in [(counted, json!([30, 7, false])), (unreported, json!([0, 0, true]))]
    {
        let totals = program.run("usage --json --session").arg(session).await.json();
        assert_eq!(
            json!(["cacheWrite", "reasoning", "estimated"].map(|name| &totals["totals"][0][name])),
            expected
        );
    }
}
