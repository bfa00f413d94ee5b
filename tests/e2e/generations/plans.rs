//! What a plan says, beside the prompts that `plan_property` checks.

use onbook::{
    ErrorCode, ExemptReason, Plugin,
    PluginUpdates::{Append, Frozen, Live},
    Profile, Result, SessionOptions,
};
use serde_json::json;

use super::{entries, generation, marked, session_that};
use crate::support::{chat::assert_error, env::TestEnv, faults::Op, markers::TENANT};

#[tokio::test]
async fn a_plan_counts_each_kind_of_session_and_stores_nothing() -> Result<()> {
    let (env, faults) = TestEnv::faulty().await;
    let plugins = env.tenant.plugins();
    plugins
        .install_from_memory(marked("kit", "old").profile(Profile::new("clerk", "File.")))
        .await?;
    env.files.write("other/AGENTS.md", "Another project.");
    let elsewhere = env.create(SessionOptions::new(env.files.path("other"))).await;
    let restored = env.session().await;
    restored.unload().await;
    env.reopen(&restored).await;
    env.session().await.unload().await;
    let clerk = env.create(env.options().profile("clerk")).await;
    session_that(&env, Append).await;
    let frozen = session_that(&env, Frozen).await;

    faults.take_calls();
    let plan = plugins.change().install(env.files.plugin("kit", "@new")).plan().await?;
    let writes = [Op::Append, Op::PutCatalog, Op::KeepPlugin];
    assert!(faults.take_calls().iter().all(|call| !writes.contains(&call.op)));
    assert_eq!((generation(&env).await, entries(&env, "plugins")), (1, vec![]));

    assert_eq!((plan.generation, plan.sessions, plan.reminded), (1, 5, 1));
    let [prompt] = &plan.prompts[..] else { panic!("{plan}") };
    let mut expected = [elsewhere.id().clone(), restored.id().clone()];
    let mut counted = prompt.session_ids.clone();
    expected.sort();
    counted.sort();
    assert_eq!((prompt.sessions, counted), (2, expected.to_vec()));
    assert!(prompt.diff.contains("\n-@old\n+@new\n"), "{plan}");
    assert_eq!(plan.changes[0].previous_source.as_deref(), Some("memory:kit"));
    assert_eq!(plan.tools.changed, ["task"]);
    let exempt = &plan.exempt.sessions[0];
    assert_eq!(
        (plan.exempt.count, &exempt.session_id, exempt.reason),
        (1, frozen.id(), ExemptReason::Frozen)
    );
    assert_eq!((plan.failing.count, &plan.failing.sessions[0].session_id), (1, clerk.id()));

    let report = plan.clone().apply().await?;
    assert_eq!((&report.changes, &report.exempt), (&plan.changes, &plan.exempt));
    assert_eq!((report.converged, report.failed), (3, vec![clerk.id().clone()]));
    Ok(())
}

#[tokio::test]
async fn a_plan_is_not_applied_once_the_catalog_or_a_source_has_changed() -> Result<()> {
    let env = TestEnv::start().await;
    let list = env.tenant.plugins().change().install(env.files.plugin("kit", "@seen"));
    let plan = list.clone().plan().await?;
    env.files.plugin("kit", "@unseen");
    assert_error(plan.apply().await, ErrorCode::Conflict, "a source has changed");
    let plan = list.plan().await?;
    env.install("other", "@other").await;
    assert_error(plan.apply().await, ErrorCode::Conflict, "at generation 1, not 0");
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "other");
    Ok(())
}

#[tokio::test]
async fn a_plan_names_what_would_newly_run_the_tools_and_a_budget_that_is_passed() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    let manifest = json!({
        "name": "kit", "mcpServers": {"till": {"command": "never-run"}},
        "hooks": [{"event": "Stop", "command": "never-run"}],
    });
    let kit = env.files.write("kit/kimi.plugin.json", manifest.to_string());
    plugins.change().install(&kit).disable("kit").apply().await?;
    let would_run =
        |plan: &onbook::Plan| plan.diagnostics.iter().filter(|it| it.code == "would-run").count();
    let plan = plugins.change().enable("kit").plan().await?;
    assert_eq!((would_run(&plan), &plan.tools.gained[..]), (2, &["mcp__till__*".to_owned()][..]));
    plan.apply().await?;
    assert_eq!(would_run(&plugins.change().install(&kit).plan().await?), 0);

    env.files.write(
        format!("{TENANT}/agents/default.md"),
        "---\ndisallowedTools: [shell]\n---\n${base_prompt}",
    );
    let large = |id| Plugin::new(id).instructions(&"x".repeat(30_000));
    let list = plugins.change().remove("kit").reload().install(large("a")).install(large("b"));
    let plan = list.install(large("c")).plan().await?;
    assert_eq!(plan.tools.lost, ["mcp__till__*", "shell"]);
    assert_eq!(
        Vec::from_iter(plan.budget.blocks.iter().map(|it| it.skipped)),
        [false, false, true]
    );
    assert!(plan.diagnostics.iter().any(|it| it.code == "plugin-sections-oversized"));
    assert_eq!((plan.sessions, plan.prompts[0].sessions), (0, 0));
    Ok(())
}

#[tokio::test]
async fn the_cached_tokens_lost_are_those_after_the_first_change() -> Result<()> {
    for (follows, has_asked, loses) in
        [(Live, true, true), (Live, false, false), (Append, true, false), (Frozen, true, false)]
    {
        let env = TestEnv::start().await;
        let text = |end| Plugin::new("kit").instructions(&format!("{}{end}", "same ".repeat(4000)));
        env.tenant.plugins().install_from_memory(text("old")).await?;
        let session = session_that(&env, follows).await;
        if has_asked {
            env.ask(&session, &"word ".repeat(800)).await;
        }
        let lost =
            env.tenant.plugins().change().install(text("new")).plan().await?.cached_tokens_lost;
        let expected = if loses { 1000..1050 } else { 0..1 };
        assert!(expected.contains(&lost), "{follows}: {lost}");
    }
    Ok(())
}

#[tokio::test]
async fn a_rollback_reminds_no_append_session_and_costs_its_history_from_the_reminder() -> Result<()>
{
    let env = TestEnv::start().await;
    env.install("kit", "@good").await;
    let session = session_that(&env, Append).await;
    env.ask(&session, &"word ".repeat(8000)).await;
    env.install("kit", "@bad").await;
    env.ask(&session, "Hi").await;
    env.ask(&session, &"word ".repeat(800)).await;
    let plan = env.tenant.plugins().change().rollback(None, false).plan().await?;
    assert_eq!((plan.reminded, plan.prompts[0].sessions), (0, 0));
    assert!((1000..1300).contains(&plan.cached_tokens_lost), "{}", plan.cached_tokens_lost);
    Ok(())
}

#[tokio::test]
async fn any_two_kept_generations_can_be_compared() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    for text in ["@one", "@two", "@three"] {
        env.install("kit", text).await;
    }
    let comparison = plugins.compare(2, 1).await?;
    assert!(comparison.prompt.unwrap().contains("\n-@two\n+@one\n"));
    assert_eq!(comparison.changes[0].name, "kit");
    assert_eq!(plugins.compare(3, 3).await?.prompt, None);
    assert_error(plugins.compare(1, 4).await, ErrorCode::GenerationNotFound, "generations 0 to 3");
    Ok(())
}
