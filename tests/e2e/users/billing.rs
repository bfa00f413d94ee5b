//! Prices, costs and quotas.

use onbook::{
    ConfiguredModel, Cost, ErrorCode, Event, Period, Price, Result, Session, SessionOptions,
    UsageGroup, UsageQuery,
};
use serde_json::json;

use crate::support::{
    chat::assert_error,
    env::TestEnv,
    mock::{Api, Reply, finish_frame, text_frame},
    program::{Program, column},
};

/// An answer of the Messages API. Its `input_tokens` leave out those read from or written to the cache.
fn cached_answer(input: u64, read: u64, written: u64, output: u64) -> Reply {
    let usage = json!({"input_tokens": input, "cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": 0});
    Reply::events([
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Yes."}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output}}),
        json!({"type": "message_stop"}),
    ])
}

async fn turn(session: &Session) -> Result<Option<f64>> {
    Ok(session.prompt("Hi").await?.finish().await?.usage.cost.map(Cost::amount))
}

#[tokio::test]
async fn a_bill_with_caching_a_fallback_and_a_cancelled_answer_matches_one_worked_by_hand()
-> Result<()> {
    let mut env = TestEnv::on(Api::Anthropic, |builder| builder).await;
    let small = ConfiguredModel::new(env.mock.model()).price(Price::new(0.5, 2.0)?.cached(0.05)?);
    let large = ConfiguredModel::new(env.mock.anthropic())
        .price(Price::new(3.0, 15.0)?.cached(0.3)?.cache_write(3.75)?);
    env.runtime
        .tenant("default")
        .model(large.fallback(small.clone()))
        .other_model(small)
        .open()
        .await?;
    let session = env.create(SessionOptions::default().user("ann")).await;

    // 200 × 3 + 10,000 × 3.75 + 300 × 15 = 42,600 millionths.
    env.mock.script([cached_answer(200, 0, 10_000, 300)]);
    assert_eq!(turn(&session).await?, Some(0.0426));
    // 100 × 3 + 10,000 × 0.3 + 400 × 3.75 + 200 × 15 = 7,800.
    env.mock.script([cached_answer(100, 10_000, 400, 200)]);
    assert_eq!(turn(&session).await?, Some(0.0078));
    // The refusal is free. At the fallback's prices, 3,000 × 0.5 + 8,000 × 0.05 + 500 × 2 = 2,900.
    env.mock.script([Reply::error(401, "No key."), Reply::say("Yes.").usage(11_000, 8_000, 500)]);
    assert_eq!(turn(&session).await?, Some(0.0029));

    // Nothing was reported, so four bytes count as a token: 1,000 of output, and the input.
    session.set_model("openai/mock").await?;
    env.mock.script([Reply::frames([text_frame(&"x".repeat(4_000)), finish_frame("stop")])]);
    let _gate = env.mock.hold();
    let mut cancelled = session.prompt("Hi").await?;
    while !matches!(cancelled.next().await.unwrap(), Event::Text(_)) {}
    cancelled.cancel();
    let usage = cancelled.finish().await?.usage;
    assert!(usage.estimated && usage.output == 1_000 && usage.input > 0, "{usage:?}");
    let of_cancelled = usage.input * 500 + 1_000 * 2_000;

    // The costs are fixed, though the models have no prices after the restart.
    env.restart().await;
    let totals = env.tenant.usage(UsageQuery::by([UsageGroup::Model])).await?;
    let bill = Vec::from_iter(
        totals
            .iter()
            .map(|total| (total.model.as_deref().unwrap(), total.cost.unwrap().billionths())),
    );
    assert_eq!(bill, [("anthropic/mock", 50_400_000), ("openai/mock", 2_900_000 + of_cancelled)]);
    let session = env.reopen(&session).await;
    assert_eq!(session.usage().await?.cost, Some(Cost::from_billionths(53_300_000 + of_cancelled)));
    assert_eq!(turn(&session).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_users_quota_stops_that_user_in_every_session_and_the_tenants_stops_all() -> Result<()> {
    let env = TestEnv::start().await;
    let model = ConfiguredModel::new(env.mock.model()).price(Price::new(1.0, 1.0)?);
    let tenant = env.runtime.tenant("default").model(model);
    tenant
        .user_cost_quota(Cost::new(0.001)?, Period::Month)
        .cost_quota(Cost::new(0.002)?, Period::Day)
        .open()
        .await?;
    env.mock.script(vec![Reply::say("Yes.").usage(900, 0, 100); 3]);
    let turn_of =
        async |user: &str| turn(&env.create(SessionOptions::default().user(user)).await).await;

    turn_of("ann").await?;
    assert_error(
        turn_of("ann").await,
        ErrorCode::LimitExceeded,
        "user_quota.cost is 0.001 a month",
    );
    turn_of("bob").await?;
    assert_error(turn_of("cy").await, ErrorCode::LimitExceeded, "cost_quota is spent for this day");
    assert_eq!(env.mock.requests().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_users_quota_can_be_in_tokens_and_a_cost_quota_refuses_a_model_without_a_price()
-> Result<()> {
    let env = TestEnv::start().await;
    env.runtime.tenant("default").user_token_quota(1_000, Period::Day).open().await?;
    let session = env.create(SessionOptions::default().user("ann")).await;
    env.mock.script([Reply::say("Yes.").usage(900, 0, 100)]);
    turn(&session).await?;
    assert_error(turn(&session).await, ErrorCode::LimitExceeded, "user_quota.tokens");

    env.runtime.tenant("default").cost_quota(Cost::new(5.0)?, Period::Day).open().await?;
    let refusal = turn(&env.session().await).await.unwrap_err();
    assert!(refusal.to_string().contains("price"), "{refusal}");
    assert_eq!(env.mock.requests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_program_bills_every_tenant_by_the_configured_prices() {
    let config = "models.'openai/mock'.price = { input = 2.0, cached = 0.2, output = 8.0 }
                  tenants.zeta.cost_quota = { cost = 0.001, period = 'month' }";
    let program = Program::configured(config).await;
    for tenant in ["acme", "zeta"] {
        program.mock.script([Reply::say("Yes.").usage(1_000, 500, 100)]);
        program.run_with_mock("run Hi --tenant").arg(tenant).await.ok();
    }
    assert!(program.run_with_mock("run Hi --tenant zeta").await.stderr.contains("cost_quota"));
    for (options, tenants) in [
        ("--all-tenants", &["acme", "zeta"][..]),
        ("--by tenant", &["acme", "zeta"]),
        ("--by tenant --tenant zeta", &["zeta"]),
    ] {
        let totals = program.run(&format!("usage --json {options}")).await.json()["totals"].take();
        assert_eq!(column(&totals, "tenant"), tenants);
        assert_eq!(totals[0]["cost"], 0.0019);
    }
    assert!(program.run("usage --all-tenants").await.ok().contains("0.0019"));
}
