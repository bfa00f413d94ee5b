//! `plugin check`, and commands in an editor and on the command line.

use super::*;
use crate::support::program::{Program, column};

const GREET: (&str, &str) =
    ("commands/greet.md", "---\ndescription: Greets\nargument-hint: NAME\n---\nWave at $0.");

#[tokio::test]
async fn a_check_shows_what_a_plugin_holds_and_would_run_and_touches_nothing() {
    let onbook = Program::new().await;
    let hook = json!({"type": "command", "command": "touch ran"});
    let fields = json!({
        "version": "1.0", "hooks": {"SessionStart": [{"hooks": [hook]}]},
        "mcpServers": {"db": {"command": "touch", "args": ["ran"]}},
    });
    let folder = onbook.files.package(CLAUDE, fields, &[GREET]);
    let home = onbook.files.path("no-home");
    let check = |line| onbook.run(line).arg(&folder).env("ONBOOK_HOME", &home);
    let mut summary = check("--json plugin check").await.json();
    assert_eq!(column(&summary["diagnostics"].take(), "code"), ["would-run"; 2]);
    let expected = json!({
        "id": "p", "format": "claude", "version": "1.0", "enabled": true, "hasInstructions": false,
        "skills": [], "agents": [], "commands": ["greet"], "mcpServers": ["db"],
        "hookEvents": ["SessionStart"], "diagnostics": null,
    });
    assert_eq!(summary, expected);

    let ran = check("plugin check").await;
    assert!(ran.stderr.contains("its SessionStart hook runs \"touch ran\""), "{}", ran.stderr);
    let lines = "p 1.0, in the claude format\nCommands: greet\nMCP servers: db\nHook events: SessionStart\n";
    assert_eq!((ran.status, &*ran.stdout), (Some(0), lines));
    assert!(
        ![home, folder.join("ran"), onbook.files.path("project/ran")].iter().any(|it| it.exists())
    );
}

#[tokio::test]
async fn a_check_of_a_broken_plugin_gives_a_summary_with_the_error_and_fails() {
    let onbook = Program::new().await;
    onbook.files.write(format!("project/broken/{GEMINI}"), "{\n,");
    for (folder, format, words) in
        [("broken", "gemini", "line 2"), ("absent", "skills", "does not exist")]
    {
        let ran = onbook.run("--json plugin check").arg(folder).await;
        let summary: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.status, &summary["id"], &summary["format"]),
            (Some(1), &json!(folder), &json!(format))
        );
        assert_eq!(column(&summary["diagnostics"], "severity"), ["error"]);
        onbook.run("plugin check").arg(folder).await.refused(words);
    }
}

#[tokio::test]
async fn an_editor_is_offered_commands_as_plugins_come_and_go() {
    let onbook = Program::new().await;
    let source = onbook.files.package(CLAUDE, json!({}), &[GREET]);
    onbook.run("plugin install").arg(&source).await.ok();
    let mut editor = onbook.acp().await;
    let session = editor.session().await;
    let offered = editor.update("available_commands_update").await;
    let greet = json!({"name": "p:greet", "description": "Greets", "input": {"hint": "NAME"}});
    assert_eq!(offered["availableCommands"], json!([greet]));
    editor.prompt(&session, "/p:greet Ada").await;
    assert!(onbook.mock.last().texts()[0].ends_with("Wave at Ada."));

    onbook.files.write(source.join("commands/part.md"), "Leave");
    for (change, names) in [("reload", &["p:greet", "p:part"][..]), ("disable", &[])] {
        editor.ok(&format!("_onbook/plugin/{change}"), json!({"id": "p"})).await;
        let offered = editor.update("available_commands_update").await;
        assert_eq!(column(&offered["availableCommands"], "name"), names);
    }
}

#[tokio::test]
async fn run_takes_a_command_for_a_prompt() {
    let onbook = Program::new().await;
    let source = onbook.files.package(CLAUDE, json!({}), &[GREET]);
    onbook.mocked("run --plugin").arg(source).arg("/greet Ada").await.ok();
    let said = onbook.mock.last().texts().remove(0);
    assert_eq!(said.strip_prefix("/greet Ada").map(str::trim_start), Some("Wave at Ada."));
}
