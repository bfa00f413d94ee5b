//! Plugins that have no files.

use onbook::{ChangeKind, ErrorCode, Limits, Plugin, Profile, Runtime, SessionOptions};
use serde_json::json;

use super::{code, plugin};
use crate::support::{marks::marks, scratch::Scratch, world::World};

#[tokio::test]
async fn every_part_works_and_outlives_a_reload_and_a_restart() {
    let mut world = World::start().await;
    let live = world.session().await;
    let body = format!("---\n@body $ARGUMENTS {}", "x".repeat(2000));
    let kit = plugin("kit")
        .skill("lint", "@lint", &body)
        .command("fix", "Fixes", "Fix $ARGUMENTS now")
        .profile(Profile::new("critic", "@critic"));
    let plugins = world.tenant.plugins();
    assert_eq!(plugins.install_from_memory(kit.clone()).await.unwrap().converged, 1);
    assert_eq!(world.ask(&live, "Hi").await.marks(), "lint kit");
    assert_eq!(plugins.reload().await.unwrap().kind, ChangeKind::None);

    world.restart().await;
    let session = world.session().await;
    let plugins = world.tenant.plugins();
    assert_eq!(world.ask(&session, "Hi").await.marks(), "lint kit");
    let loaded =
        world.run_tool(&session, "skill", json!({ "name": "lint", "arguments": "@it" })).await;
    assert_eq!(marks(&loaded.text), "body it");
    session.command("/fix this").await.unwrap().finish().await.unwrap();
    assert!(world.mock.last().texts().last().unwrap().contains("Fix this now"));
    let critic = world.create(world.options().profile("critic")).await;
    assert_eq!(world.ask(&critic, "Hi").await.marks(), "critic");
    assert_eq!(plugins.install_from_memory(kit).await.unwrap().kind, ChangeKind::None);
}

#[tokio::test]
async fn it_and_a_folder_of_its_id_update_each_other_in_place() {
    let world = World::start().await;
    let session = world.session().await;
    let plugins = world.tenant.plugins();
    world.install("a", "@folder").await;
    world.install("b", "@b").await;
    plugins.disable("a").await.unwrap();
    let report = plugins.install_from_memory(plugin("a")).await.unwrap();
    assert_eq!(report.diagnostics[0].code, "plugin-disabled");
    plugins.enable("a").await.unwrap();
    plugins.reload().await.unwrap();
    assert_eq!(world.ask(&session, "Hi").await.marks(), "a b");
    world.install("a", "@folder").await;
    assert_eq!(world.ask(&session, "Hi").await.marks(), "folder b");
}

#[tokio::test]
async fn it_needs_no_home_and_is_held_to_the_rules_for_a_folder() {
    let mut limits = Limits::default();
    limits.file_bytes = 10;
    limits.plugin_bytes = 20;
    limits.plugin_files = 2;
    let runtime = Runtime::builder().limits(limits).start().await.unwrap();
    let acme = runtime.tenant("acme").open().await.unwrap();
    let files = Scratch::new();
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
        assert_eq!(code(plugins.install_from_memory(plugin).await), Some(expected));
    }
    assert!(session.inspect().await.unwrap().agents[0].system_prompt.contains("-->\n@a\n@b"));
}
