//! In-memory plugins.

use onbook::{ChangeKind, ErrorCode, Limits, Plugin, Profile, Runtime, SessionOptions};
use serde_json::json;

use super::{error_code, plugin};
use crate::support::{env::TestEnv, markers::markers, scratch::ScratchDir};

#[tokio::test]
async fn an_in_memory_plugin_works_and_survives_a_reload_and_a_restart() {
    let mut env = TestEnv::start().await;
    let live = env.session().await;
    let body = format!("---\n@body $ARGUMENTS {}", "x".repeat(2000));
    let kit = plugin("kit")
        .skill("lint", "@lint", &body)
        .command("fix", "Fixes", "Fix $ARGUMENTS now")
        .profile(Profile::new("critic", "@critic"));
    let plugins = env.tenant.plugins();
    assert_eq!(plugins.install_from_memory(kit.clone()).await.unwrap().converged, 1);
    assert_eq!(env.ask(&live, "Hi").await.markers(), "lint kit");
    assert_eq!(plugins.reload().await.unwrap().kind, ChangeKind::None);

    env.restart().await;
    let session = env.session().await;
    let plugins = env.tenant.plugins();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "lint kit");
    let loaded =
        env.run_tool(&session, "skill", json!({ "name": "lint", "arguments": "@it" })).await;
    assert_eq!(markers(&loaded.text), "body it");
    session.command("/fix this").await.unwrap().finish().await.unwrap();
    assert!(env.mock.last().texts().last().unwrap().contains("Fix this now"));
    let critic = env.create(env.options().profile("critic")).await;
    assert_eq!(env.ask(&critic, "Hi").await.markers(), "critic kit");
    assert_eq!(plugins.install_from_memory(kit).await.unwrap().kind, ChangeKind::None);
}

#[tokio::test]
async fn in_memory_and_folder_plugins_with_the_same_id_replace_each_other() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let plugins = env.tenant.plugins();
    env.install("a", "@folder").await;
    env.install("b", "@b").await;
    plugins.disable("a").await.unwrap();
    let report = plugins.install_from_memory(plugin("a")).await.unwrap();
    assert_eq!(report.diagnostics[0].code, "plugin-disabled");
    plugins.enable("a").await.unwrap();
    plugins.reload().await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "a b");
    env.install("a", "@folder").await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "folder b");
}

#[tokio::test]
async fn an_in_memory_plugin_needs_no_home_and_is_validated_like_a_folder() {
    let mut limits = Limits::default();
    limits.file_bytes = 10;
    limits.plugin_bytes = 20;
    limits.plugin_files = 2;
    let runtime = Runtime::builder().limits(limits).start().await.unwrap();
    let acme = runtime.tenant("acme").open().await.unwrap();
    let files = ScratchDir::new();
    let session = acme.sessions().create(SessionOptions::new(files.project())).await.unwrap();
    let new = || Plugin::new("p");
    let plugins = acme.plugins();
    let long = "x".repeat(11);
    for (plugin, expected) in [
        (new().instructions(&"x".repeat(32_768)), None),
        (new().instructions(&"x".repeat(32_769)), Some("instructions-too-large")),
        (new().skill("a", "", "").skill("a", "", ""), Some("duplicate-name")),
        (new().skill("", "", ""), Some("name-invalid")),
        (new().skill("a", "", &long), Some("limit-exceeded")),
        (new().command("a", "", &long), Some("limit-exceeded")),
        (new().profile(Profile::new("a", &long)), Some("limit-exceeded")),
        (new().instructions("\u{feff} @a\r\n@b\r\n"), None),
    ] {
        let report = plugins.install_from_memory(plugin).await.unwrap();
        let codes: Vec<_> = report.diagnostics.iter().map(|found| &*found.code).collect();
        assert_eq!(codes, expected.as_slice());
    }
    for (plugin, expected) in [
        (Plugin::new("No good"), ErrorCode::PluginInvalid),
        (new().skill("a", "", &long).command("b", "", &long), ErrorCode::LimitExceeded),
        (new().skill("a", "", "").skill("b", "", "").skill("c", "", ""), ErrorCode::LimitExceeded),
    ] {
        assert_eq!(error_code(plugins.install_from_memory(plugin).await), Some(expected));
    }
    assert!(session.inspect().await.unwrap().agents[0].system_prompt.contains("-->\n@a\n@b"));
}
