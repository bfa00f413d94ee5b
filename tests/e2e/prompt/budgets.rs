//! Size budgets for plugin instructions.

use onbook::WarningCode::PluginSectionsOversized;
use serde_json::json;

use crate::support::{
    env::TestEnv,
    markers::{turn_warning_codes, warning_codes},
};

/// Installs a plugin whose block, with its annotation, takes `bytes`.
async fn install_sized(env: &TestEnv, name: &str, bytes: usize) -> onbook::Report {
    let padding = bytes - format!("<!-- From: plugin {name} -->\n@{name} ").len();
    env.install(name, &format!("@{name} {}", "x".repeat(padding))).await
}

#[tokio::test]
async fn instructions_may_use_exactly_the_full_budget() {
    let env = TestEnv::start().await;
    let text = "é".repeat(16_384);
    assert_eq!(env.install("p", &text).await.diagnostics, []);
    assert!(env.ask(&env.session().await, "Hi").await.system().contains(&text));
}

#[tokio::test]
async fn two_sources_that_can_never_fit_are_reported_at_install() {
    let env = TestEnv::start().await;
    let full = format!("@p {}", "x".repeat(32_765));
    env.files.write("p/a.md", &full);
    let manifest = json!({"name": "p", "systemPrompt": full, "systemPromptPath": "a.md"});
    let source = env.files.write("p/kimi.plugin.json", manifest.to_string());
    let report = env.tenant.plugins().install(source).await.unwrap();

    let found: Vec<_> = report.diagnostics.iter().map(|found| &found.code).collect();
    assert_eq!(found, ["instructions-never-fit", "plugin-sections-oversized"]);
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "");
}

#[tokio::test]
async fn an_oversized_block_is_skipped_and_later_blocks_are_included() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    for (name, bytes) in [("a", 32_000), ("b", 32_000), ("c", 1_537), ("d", 1_536)] {
        install_sized(&env, name, bytes).await;
    }
    assert_eq!(env.ask(&session, "Hi").await.markers(), "a b d");
}

#[tokio::test]
async fn each_agent_is_warned_once_for_each_list_of_skipped_plugins() {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    for name in ["a", "b", "c"] {
        install_sized(&env, name, 32_000).await;
    }
    let session = env.session().await;
    assert_eq!(turn_warning_codes(&session).await, [PluginSectionsOversized]);

    env.install("small", "@small").await;
    assert_eq!(turn_warning_codes(&session).await, [], "the list is the same");
    assert_eq!(env.mock.last().markers(), "a b small");

    install_sized(&env, "d", 32_000).await;
    assert_eq!(turn_warning_codes(&session).await, [PluginSectionsOversized]);

    plugins.remove("d").await.unwrap();
    assert_eq!(
        turn_warning_codes(&session).await,
        [],
        "the agent was already warned about this list"
    );

    let other = session.start_agent("default").await.unwrap();
    assert_eq!(warning_codes(other.prompt("Hi").await.unwrap()).await, [PluginSectionsOversized]);
}
