//! The configuration keys, the reports and the ways out of a refusal, through the built program.

use super::*;
use crate::support::{
    acp_client::{AcpClient, prompt_params},
    mock::DEFAULT_ANSWER,
    program::{CommandOutput, Program, column},
    terminal::Terminal,
};

impl Program {
    async fn install_checker(&self, template: &str) {
        let file = agent("checker", "", template);
        let source = self.files.claude_plugin("kit", &[("agents/checker.md", &file)]);
        self.run("plugin install").arg(source).await.ok();
    }

    /// A stored session with one turn, on a profile that has since gone with its plugin.
    async fn orphaned_session(&self) -> String {
        self.install_checker("@checker").await;
        let result = self.run_with_mock("run --json --profile checker First").await.json();
        self.run("plugin remove kit").await.ok();
        result["sessionId"].as_str().unwrap().to_owned()
    }

    async fn resume(&self, session: &str, arguments: &str) -> CommandOutput {
        self.run_with_mock(&format!("run --session {session} {arguments}")).await
    }

    async fn install_and_damage_catalog(&self) {
        self.files.system_md("@tenant");
        self.run("plugin install").arg(self.files.plugin("kit", "@kit")).await.ok();
        self.files.damage_catalog();
    }
}

/// Sends a prompt that must be refused as stale, and returns the error's message.
async fn refusal(client: &mut AcpClient, session: &str) -> String {
    let id = client.send("session/prompt", prompt_params(session, "Refused")).await;
    let error = client.response(id).await.unwrap_err();
    assert_eq!(error["data"]["code"], "stale-binding", "{error}");
    error["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn run_gives_a_refused_session_another_profile() {
    let onbook = Program::new().await;
    let id = onbook.orphaned_session().await;
    let refused = onbook.resume(&id, "Refused").await;
    assert_eq!((refused.status, refused.stdout.as_str()), (Some(1), ""));
    assert_contains(&refused.stderr, "`--profile`");
    let unknown = onbook.resume(&id, "--profile nobody Refused").await;
    assert_eq!(unknown.status, Some(1));
    assert_contains(&unknown.stderr, "no profile \"nobody\"");
    assert_eq!(onbook.mock.requests().len(), 1);

    onbook.resume(&id, "--profile default Second").await.ok();
    let sent = onbook.mock.last();
    assert_eq!(sent.markers(), "");
    assert_eq!(sent.texts(), ["First", DEFAULT_ANSWER, "Second"]);
}

#[tokio::test]
async fn session_reload_gives_a_refused_session_another_profile() {
    let onbook = Program::new().await;
    let id = onbook.orphaned_session().await;
    onbook.run("session reload").arg(&id).await.expect_error("no profile \"checker\"");
    onbook.files.agent_file("project/.agents", "local", "@local");
    onbook.run("session reload --profile local").arg(&id).await.ok();
    onbook.resume(&id, "Second").await.ok();
    assert_eq!(onbook.mock.last().markers(), "local");
}

#[tokio::test]
async fn the_profile_option_gives_a_refused_session_another_profile() {
    let onbook = Program::new().await;
    let id = onbook.orphaned_session().await;
    let mut client = onbook.acp().await;
    let profile = |described: Value| {
        let options = described["configOptions"].as_array().unwrap();
        options.iter().find(|it| it["id"] == "profile").unwrap()["currentValue"].clone()
    };
    assert_eq!(profile(client.load(&id).await), "checker");
    assert_contains(&refusal(&mut client, &id).await, "the `profile` option");

    let choice = json!({"sessionId": id, "configId": "profile", "value": "default"});
    assert_eq!(profile(client.ok("session/set_config_option", choice).await), "default");
    client.prompt(&id, "Second").await;
    let sent = onbook.mock.last();
    assert_eq!(sent.markers(), "");
    assert_eq!(sent.texts(), ["First", DEFAULT_ANSWER, "Second"]);
}

#[tokio::test]
async fn session_reload_brings_a_frozen_session_up_to_date_and_names_what_it_skipped() {
    let onbook = Program::configured("tenants.default.plugin_updates = 'frozen'").await;
    let id = onbook.session("First").await;
    onbook.files.system_md("@tenant ${agents_md} ${skills}");
    onbook.files.skill("project/.agents", "lint", "@lint");
    onbook.files.write("project/AGENTS.md", NOT_UTF8);
    onbook.resume(&id, "Second").await.ok();
    assert_eq!(onbook.mock.last().markers(), "");

    let result = onbook.run("session reload --json").arg(&id).await.json();
    assert_eq!(result["sessionId"], id);
    assert_contains(&result["warnings"].to_string(), "AGENTS.md");
    onbook.resume(&id, "Third").await.ok();
    assert_eq!(onbook.mock.last().markers(), "tenant lint");
}

#[tokio::test]
async fn plugin_repair_mends_a_damaged_catalog() {
    let onbook = Program::new().await;
    onbook.install_and_damage_catalog().await;
    let refused = onbook.run_with_mock("run Refused").await;
    assert_eq!(refused.status, Some(1));
    assert_contains(&refused.stderr, "`onbook plugin repair`");
    assert!(onbook.mock.requests().is_empty());

    let repaired = onbook.run("plugin repair").await;
    assert_contains(&repaired.stderr, "`plugin history`");
    assert!(repaired.ok().starts_with("Repaired."));
    assert_contains(&onbook.run("plugin history").await.ok(), "kit");
    onbook.session("Hi").await;
    assert_eq!(onbook.mock.last().markers(), "tenant");
    assert_eq!(onbook.run("plugin repair").await.status, Some(1));
}

#[tokio::test]
async fn an_admin_mends_a_damaged_catalog_over_acp() {
    let onbook = Program::new().await;
    onbook.install_and_damage_catalog().await;
    let mut client = onbook.acp().await;
    let id = client.session().await;
    assert_contains(&refusal(&mut client, &id).await, "plugin repair");

    let report = client.ok("_onbook/plugin/repair", json!({})).await;
    assert_eq!(column(&report["diagnostics"], "code"), ["plugins-lost"]);
    assert_eq!(report["converged"], 1);
    client.prompt(&id, "Hi").await;
    assert_eq!(onbook.mock.last().markers(), "tenant");
}

#[tokio::test]
async fn a_report_over_acp_has_the_changes_and_the_exempt_sessions() {
    let onbook = Program::new().await;
    let mut client = onbook.acp().await;
    client.session().await;
    let frozen = client.session_with(json!({"pluginUpdates": "frozen"})).await;
    let manifest = json!({"name": "kit", "version": "1.2.0", "systemPrompt": "@kit"});
    onbook.files.write("kit/kimi.plugin.json", manifest.to_string());
    let source = onbook.files.path("kit");

    let report = client.ok("_onbook/plugin/install", json!({"source": source})).await;
    let expected = json!({
        "generation": 1,
        "kind": "catalog",
        "changes": [{
            "kind": "plugin", "name": "kit", "change": "added", "fromVersion": null,
            "toVersion": "1.2.0", "source": source, "previousSource": null,
            "commit": null, "settings": [],
        }],
        "converged": 1,
        "exempt": {"count": 1, "sessions": [{"sessionId": frozen, "reason": "frozen"}]},
        "late": [],
        "failed": [],
        "diagnostics": [],
        "elapsedMs": report["elapsedMs"],
    });
    assert_eq!(report, expected);
}

#[tokio::test]
async fn commands_that_only_read_publish_nothing_and_a_reload_names_the_edited_file() {
    let onbook = Program::new().await;
    onbook.files.system_md("@old");
    let id = onbook.session("Hi").await;
    let mut client = onbook.acp().await;
    client.load(&id).await;

    onbook.files.system_md("@new");
    let show = format!("session show {id}");
    for command in ["plugin list", "plugin history", "session list", &show, "usage", "token list"] {
        onbook.run(command).await.ok();
    }
    onbook.run("doctor").await;
    client.prompt(&id, "Hi").await;
    assert_eq!(onbook.mock.last().markers(), "old");

    assert_contains(&onbook.run("plugin reload").await.ok(), "changed SYSTEM.md");
    client.prompt(&id, "Hi").await;
    assert_eq!(onbook.mock.last().markers(), "new");
}

#[tokio::test]
async fn the_configured_instructions_open_the_prompt_of_a_stored_session() {
    let onbook = Program::new().await;
    onbook.files.system_md("@tenant");
    onbook.files.write("home/rules.md", "@file\n");
    let id = onbook.session("Hi").await;
    for (config, expected) in [
        ("instructions = '@inline'", "@inline\n\n@tenant"),
        ("instructions_file = 'rules.md'", "@file\n\n@tenant"),
        ("", "@tenant"),
    ] {
        onbook.configure(config);
        onbook.resume(&id, "Hi").await.ok();
        assert_eq!(onbook.mock.last().system(), expected);
    }
}

#[tokio::test]
async fn nothing_is_sent_when_the_configured_instructions_cannot_be_used() {
    let onbook = Program::new().await;
    onbook.files.write("home/latin.md", NOT_UTF8);
    for (config, words) in [
        ("instructions_file = 'missing.md'", "missing.md cannot be read"),
        ("instructions_file = 'latin.md'", "latin.md"),
        ("instructions = 'a'\ninstructions_file = 'b'", "not both"),
        ("profile_updates = 'never'", "pinned"),
    ] {
        onbook.configure(config);
        let output = onbook.run_with_mock("run Hi").await;
        assert_ne!(output.status, Some(0));
        assert_contains(&output.stderr, words);
    }
    assert!(onbook.mock.requests().is_empty());
}

#[tokio::test]
async fn profile_updates_chooses_whether_a_live_agent_follows_its_profile() {
    for (config, expected) in [("", "new"), ("profile_updates = 'pinned'", "old")] {
        let onbook = Program::configured(config).await;
        onbook.install_checker("@old").await;
        let mut client = onbook.acp().await;
        let id = client.session_with(json!({"profile": "checker"})).await;
        onbook.install_checker("@new").await;
        client.prompt(&id, "Hi").await;
        assert_eq!(onbook.mock.last().markers(), expected);
    }
}

#[tokio::test]
async fn reload_on_a_terminal_takes_the_tenants_the_projects_and_the_plugins_edits() {
    let onbook = Program::new().await;
    let write_all = |version: u32| {
        onbook.files.system_md(&format!("@tenant{version} ${{agents_md}}"));
        onbook.files.write("project/AGENTS.md", format!("@project{version}"));
        onbook.files.plugin("kit", &format!("@kit{version}"))
    };
    onbook.run("plugin install").arg(write_all(1)).await.ok();
    let mut terminal = Terminal::open(&onbook).await;
    write_all(2);
    terminal.enter("Hi").await;
    assert_eq!(onbook.mock.last().markers(), "tenant1 project1 kit1");

    let output = terminal.enter("/reload").await;
    assert_contains(&output, "changed plugin kit");
    assert_contains(&output, "changed SYSTEM.md");
    terminal.enter("Hi").await;
    assert_eq!(onbook.mock.last().markers(), "tenant2 project2 kit2");
}

#[tokio::test]
async fn profile_on_a_terminal_gives_a_refused_session_another() {
    let onbook = Program::new().await;
    let id = onbook.orphaned_session().await;
    let mut terminal = Terminal::open_with(&onbook, &format!("--session {id}")).await;
    for line in ["Refused", "/profile default", "Second"] {
        terminal.enter(line).await;
    }
    let [_, sent] = &onbook.mock.requests()[..] else { panic!("one prompt should be refused") };
    assert_eq!(sent.markers(), "");
    assert_eq!(sent.texts(), ["First", DEFAULT_ANSWER, "Second"]);
}
