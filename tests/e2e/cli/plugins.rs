use serde_json::json;

use crate::support::program::Program;

#[tokio::test]
async fn each_change_reaches_a_stored_sessions_next_turn() {
    let onbook = Program::new().await;
    let id = onbook.session("hi").await;
    for (command, source, printed, expected) in [
        ("install ../plugins/p", "ONE", "Installed. The catalog is at generation 1.", Some("ONE")),
        ("disable p", "ONE", "Disabled. The catalog is at generation 2.", None),
        ("enable p", "TWO", "Enabled. The catalog is at generation 3.", Some("ONE")),
        ("enable p", "TWO", "Nothing changed. The catalog is at generation 3.", Some("ONE")),
        ("reload", "TWO", "Reloaded. The catalog is at generation 4.", Some("TWO")),
        ("remove p", "TWO", "Removed. The catalog is at generation 5.", None),
    ] {
        onbook.files.plugin("p", &format!("[{source}]"));
        let report = onbook.run(&format!("plugin {command}")).await.ok();
        assert_eq!(report.lines().next(), Some(printed));
        onbook.run_with_mock("run again --session").arg(&id).await.ok();
        let system = onbook.mock.last().system();
        assert_eq!(
            ["ONE", "TWO"].into_iter().find(|it| system.contains(&format!("[{it}]"))),
            expected
        );
    }
}

#[tokio::test]
async fn reports_and_lists_print_as_json_or_text() {
    let onbook = Program::new().await;
    assert!(onbook.run("plugin list").await.ok().starts_with("No plugins are installed."));
    let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins/house-style");
    let report = onbook.run("plugin install --json").arg(plugin).await.json();
    let expected = json!({
        "generation": 1, "kind": "catalog", "converged": 0, "late": [], "failed": [],
        "changes": [{
            "kind": "plugin", "name": "house-style", "change": "added", "fromVersion": null,
            "toVersion": "1.0.0", "source": plugin, "previousSource": null,
            "commit": null, "settings": [],
        }],
        "exempt": {"count": 0, "sessions": []},
        "diagnostics": [], "elapsedMs": report["elapsedMs"].as_u64().unwrap(),
    });
    assert_eq!(report, expected);

    let summary = json!({
        "id": "house-style", "format": "kimi", "version": "1.0.0", "enabled": true,
        "hasInstructions": true, "skills": ["commit-message"], "agents": [], "commands": [],
        "mcpServers": [], "hookEvents": [], "diagnostics": [], "settings": [],
        "source": plugin, "listedAs": null, "commit": null,
    });
    let list = onbook.run("plugin list --json").await.json();
    let used = list["budget"]["used"].as_u64().unwrap();
    let blocks = json!([{"plugin": "house-style", "bytes": used, "skipped": false}]);
    let budget = json!({"limit": 65_536, "used": used, "blocks": blocks});
    assert_eq!(
        list,
        json!({
            "generation": 1, "oldestGeneration": 0, "plugins": [summary], "budget": budget,
            "conflicts": [],
        })
    );
    assert_eq!(
        onbook.run("plugin list").await.ok(),
        format!(
            "PLUGIN       VERSION  STATE    INSTRUCTIONS  SKILLS  AGENTS  COMMIT  SOURCE\n\
             house-style  1.0.0    enabled  yes           1       0               {plugin}\n"
        )
    );
}

#[tokio::test]
async fn diagnostics_go_to_stderr() {
    let onbook = Program::new().await;
    onbook.files.write("p/kimi.plugin.json", r#"{"name": "p", "systemPromptPath": "./gone.md"}"#);
    let output = onbook.run("plugin install ../p").await;
    assert!(
        output.stderr.starts_with("warning: ") && output.stderr.contains("gone.md"),
        "{output:?}"
    );
    assert!(output.ok().starts_with("Installed."));
}

#[tokio::test]
async fn a_refused_change_changes_nothing() {
    let onbook = Program::new().await;
    onbook.run("plugin install").arg(onbook.files.plugin("p", "text")).await.ok();
    onbook.files.write("plugins/p/kimi.plugin.json", "{");
    let before = onbook.dump_state().await;
    for (command, words) in [
        ("install ../plugins/p", "kimi.plugin.json is not a valid JSON object"),
        ("install .", "kimi.plugin.json"),
        ("enable nope", "no plugin \"nope\""),
        ("disable nope", "no plugin \"nope\""),
        ("remove nope", "no plugin \"nope\""),
    ] {
        onbook.run(&format!("plugin {command}")).await.expect_error(words);
    }
    assert_eq!(onbook.dump_state().await, before);
}

#[tokio::test]
async fn store_and_config_files_in_a_plugin_folder_are_not_copied() {
    let onbook = Program::new().await;
    onbook.files.write("p/kimi.plugin.json", r#"{"name": "p"}"#);
    onbook.files.write("p/own.toml", "store = 'sqlite:own.db'");
    let install = || onbook.run("plugin install ../p --config ../p/own.toml");
    assert!(install().await.ok().starts_with("Installed."));
    assert!(install().await.ok().starts_with("Nothing changed."));

    let entries = |folder| std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let copies = entries(onbook.files.path("home/tenants/default/plugins"));
    let files = copies.flat_map(|copy| entries(copy.path())).map(|file| file.file_name());
    assert_eq!(files.collect::<Vec<_>>(), ["kimi.plugin.json"]);
}

#[tokio::test]
async fn a_new_plugin_needs_no_home() {
    let onbook = Program::new().await;
    onbook.run("plugin new ../fresh --home ../unused").await.ok();
    assert!(onbook.files.path("fresh/kimi.plugin.json").exists());
    assert!(!onbook.files.path("unused").exists());
}
