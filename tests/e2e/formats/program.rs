//! `plugin check`, and commands in an editor and on the command line.

use super::*;
use crate::support::program::{Program, column};

const GREET: (&str, &str) =
    ("commands/greet.md", "---\ndescription: Greets\nargument-hint: NAME\n---\nWave at $0.");

#[tokio::test]
async fn plugin_check_summarises_a_plugin_without_side_effects() {
    let onbook = Program::new().await;
    let hook = json!({"type": "command", "command": "touch ran"});
    let fields = json!({
        "version": "1.0", "hooks": {"SessionStart": [{"hooks": [hook]}]},
        "mcpServers": {"db": {"command": "touch", "args": ["ran"]}},
    });
    let folder = onbook.files.write_plugin(CLAUDE, fields, &[GREET]);
    let home = onbook.files.path("no-home");
    let check = |line| onbook.run(line).arg(&folder).env("ONBOOK_HOME", &home);
    let mut summary = check("--json plugin check").await.json();
    assert_eq!(column(&summary["diagnostics"].take(), "code"), ["would-run"; 2]);
    let expected = json!({
        "id": "p", "format": "claude", "version": "1.0", "enabled": true, "hasInstructions": false,
        "skills": [], "agents": [], "commands": ["greet"], "mcpServers": ["db"],
        "hookEvents": ["SessionStart"], "diagnostics": null, "settings": [], "text": "",
        "source": folder, "listedAs": null, "commit": null,
    });
    assert_eq!(summary, expected);

    let output = check("plugin check").await;
    assert!(
        output.stderr.contains("its SessionStart hook runs \"touch ran\""),
        "{}",
        output.stderr
    );
    let lines = "p 1.0, in the claude format\nCommands: greet\nMCP servers: db\nHook events: SessionStart\n";
    assert_eq!((output.status, &*output.stdout), (Some(0), lines));
    assert!(
        ![home, folder.join("ran"), onbook.files.path("project/ran")].iter().any(|it| it.exists())
    );
}

#[tokio::test]
async fn plugin_check_on_a_broken_plugin_reports_the_error_and_fails() {
    let onbook = Program::new().await;
    onbook.files.write(format!("project/broken/{GEMINI}"), "{\n,");
    for (folder, format, words) in
        [("broken", "gemini", "line 2"), ("absent", "skills", "does not exist")]
    {
        let output = onbook.run("--json plugin check").arg(folder).await;
        let summary: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(
            (output.status, &summary["id"], &summary["format"]),
            (Some(1), &json!(folder), &json!(format))
        );
        assert_eq!(column(&summary["diagnostics"], "severity"), ["error"]);
        onbook.run("plugin check").arg(folder).await.expect_error(words);
    }
}

#[tokio::test]
async fn available_commands_are_updated_when_plugins_change() {
    let onbook = Program::new().await;
    let source = onbook.files.write_plugin(CLAUDE, json!({}), &[GREET]);
    onbook.run("plugin install").arg(&source).await.ok();
    let mut client = onbook.acp().await;
    let session = client.session().await;
    let offered = client.update("available_commands_update").await;
    let greet = json!({"name": "p:greet", "description": "Greets", "input": {"hint": "NAME"}});
    assert_eq!(offered["availableCommands"], json!([greet]));
    client.prompt(&session, "/p:greet Ada").await;
    assert!(onbook.mock.last().texts()[0].ends_with("Wave at Ada."));

    onbook.files.write(source.join("commands/part.md"), "Leave");
    for (change, names) in [("reload", &["p:greet", "p:part"][..]), ("disable", &[])] {
        client.ok(&format!("_onbook/plugin/{change}"), json!({"id": "p"})).await;
        let offered = client.update("available_commands_update").await;
        assert_eq!(column(&offered["availableCommands"], "name"), names);
    }
}

#[tokio::test]
async fn run_accepts_a_slash_command_as_its_prompt() {
    let onbook = Program::new().await;
    let source = onbook.files.write_plugin(CLAUDE, json!({}), &[GREET]);
    onbook.run_with_mock("run --plugin").arg(source).arg("/greet Ada").await.ok();
    let prompt = onbook.mock.last().texts().remove(0);
    assert_eq!(prompt.strip_prefix("/greet Ada").map(str::trim_start), Some("Wave at Ada."));
}
