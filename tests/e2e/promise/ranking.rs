//! Projects and plugins rank below the host and the tenant.

use onbook::{PluginUpdates::Frozen, Profile, SessionOptions, WarningCode};

use super::*;
use crate::support::{
    env::warnings,
    markers::{TENANT, markers},
    mock::Reply,
};

const PROJECT_DEFAULT: &str = "project/.agents/agents/default.md";

#[tokio::test]
async fn a_projects_default_profile_replaces_neither_the_tenants_text_nor_its_limit() {
    let env = TestEnv::start().await;
    env.files.system_md("@tenant");
    env.files.write(TENANT_DEFAULT, agent("default", "tools: [read]", "${base_prompt}"));
    env.files.write(PROJECT_DEFAULT, agent("default", "", "@project"));
    env.reload().await;

    let mut turn = env.session().await.prompt("Hi").await.unwrap();
    let warnings = warnings(&mut turn).await;
    let sent = env.mock.last();
    assert_eq!((sent.markers(), sent.tools()), ("tenant".into(), vec!["read".into()]));
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert_eq!(warning.code, WarningCode::ProjectConflict);
    assert_contains(&warning.message, "of the project is shadowed by that of the tenant");
}

#[tokio::test]
async fn a_project_or_a_plugin_may_replace_the_built_in_profile() {
    let env = TestEnv::start().await;
    env.install_files("kit", &[("agents/default.md", &agent("default", "", "@plugin"))]).await;
    assert_eq!(env.ask(&env.session().await, "Hi").await.system(), "@plugin");
    env.files.write(PROJECT_DEFAULT, agent("default", "", "@project"));
    assert_eq!(env.ask(&env.session().await, "Hi").await.system(), "@project");
}

#[tokio::test]
async fn a_plugins_or_a_projects_profile_has_no_tool_that_the_hosts_default_withholds() {
    const FOUR: [&str; 4] = ["glob", "grep", "read", "task"];
    let default = Profile::new(Profile::DEFAULT, "${base_prompt}").tools(FOUR);
    let env = TestEnv::with(move |builder| builder.profile(default.clone())).await;
    let files = [
        ("agents/open.md", &*agent("open", "", "Go.")),
        ("agents/greedy.md", &agent("greedy", "tools: [read, shell]", "Go.")),
    ];
    env.install_files("kit", &files).await;
    env.files.agent_file("project/.agents", "local", "Go.");
    for (profile, expected) in [("open", &FOUR[..]), ("local", &FOUR), ("greedy", &["read"])] {
        let session = env.session_on(profile).await;
        assert_eq!(env.ask(&session, "Hi").await.sorted_tools(), expected, "{profile}");
        assert!(env.run_tool(&session, "shell", json!({"command": "true"})).await.is_error);
    }
}

#[tokio::test]
async fn a_profiles_name_goes_to_the_tenant_then_the_host_then_the_project_then_a_plugin() {
    let mut env = TestEnv::start().await;
    let winner = async |env: &TestEnv| env.ask(&env.session_on("x").await, "Hi").await.markers();
    env.install_files("kit", &[("agents/x.md", &agent("x", "", "@plugin"))]).await;
    assert_eq!(winner(&env).await, "plugin");
    env.files.agent_file("project/.agents", "x", "@project");
    assert_eq!(winner(&env).await, "project");
    env.restart_with(|builder| builder.profile(Profile::new("x", "@host"))).await;
    assert_eq!(winner(&env).await, "host");
    env.files.agent_file(TENANT, "x", "@tenant");
    let report = env.reload().await;
    assert_eq!(winner(&env).await, "tenant");

    let shadowed = messages(&report.diagnostics, "name-shadowed");
    let [host, plugin] = shadowed[..] else { panic!("{shadowed:?}") };
    assert_contains(host, "of the host is shadowed by that of the tenant");
    assert_contains(plugin, "use it as \"kit:x\"");
    assert_eq!(env.ask(&env.session_on("kit:x").await, "Hi").await.markers(), "plugin");
}

#[tokio::test]
async fn a_skills_name_goes_to_the_project_then_the_tenant_then_a_plugin() {
    let env = TestEnv::start().await;
    let load = async |name: &str| {
        markers(&env.run_tool(&env.session().await, "skill", json!({"name": name})).await.text)
    };
    env.install_files("kit", &[("skills/x/SKILL.md", &skill("Any", "@plugin"))]).await;
    assert_eq!([load("x").await, load("kit:x").await], ["plugin", "plugin"]);
    env.files.write(format!("{TENANT}/skills/x/SKILL.md"), skill("Any", "@tenant"));
    assert_eq!(messages(&env.reload().await.diagnostics, "name-shadowed").len(), 1);
    assert_eq!(load("x").await, "tenant");
    env.files.write("project/.agents/skills/x/SKILL.md", skill("Any", "@project"));
    assert_eq!([load("x").await, load("kit:x").await], ["project", "plugin"]);
}

#[tokio::test]
async fn two_plugins_skills_and_agents_of_one_name_are_all_listed_and_usable() {
    let env = TestEnv::start().await;
    let mut diagnostics = Vec::new();
    for name in ["one", "two"] {
        let files = [
            ("skills/setup/SKILL.md", &*skill("Sets up", &format!("@skill-{name}"))),
            ("agents/checker.md", &agent("checker", "", &format!("@agent-{name}"))),
        ];
        diagnostics = env.install_files(name, &files).await.diagnostics;
    }
    let shadowed = messages(&diagnostics, "name-shadowed").join("\n");
    assert_contains(&shadowed, "use it as \"two:setup\"");
    assert_contains(&shadowed, "use it as \"two:checker\"");
    assert_eq!(env.tenant.plugins().list().await.unwrap().conflicts, diagnostics);

    let session = env.session().await;
    for name in ["one", "two"] {
        let (skill, profile) = (format!("{name}:setup"), format!("{name}:checker"));
        let loaded = env.run_tool(&session, "skill", json!({"name": skill})).await;
        assert_eq!(markers(&loaded.text), format!("skill-{name}"));
        assert_contains(&env.mock.last().system(), &format!("- {skill}: "));
        assert_contains(&env.mock.last().json()["tools"].to_string(), &format!("- {profile}: "));

        env.mock.script([Reply::call("task", json!({"prompt": "Check", "profile": profile}))]);
        env.ask(&session, "Go").await;
        let requests = env.mock.requests();
        assert_eq!(requests[requests.len() - 2].markers(), format!("agent-{name}"));
        let sent = env.ask(&env.session_on(&profile).await, "Hi").await;
        assert_eq!(sent.markers(), format!("agent-{name}"));
    }
}

#[tokio::test]
async fn a_tool_name_that_matches_nothing_gets_a_diagnostic() {
    let env = TestEnv::start().await;
    let text = agent("checker", "tools: [read, Bash, raed]\ndisallowedTools: [shel]", "Go.");
    let report = env.install_files("kit", &[("agents/checker.md", &text)]).await;
    let found = messages(&report.diagnostics, "tool-not-found");
    let [message] = found[..] else { panic!("{report:?}") };
    assert_contains(message, "\"checker\" of plugin kit names \"raed\", \"shel\",");
}

#[tokio::test]
async fn the_hosts_instructions_open_every_system_prompt_of_every_tenant() {
    let env = TestEnv::with(|builder| {
        builder.instructions("@host").profile(Profile::new("bare", "@bare").plugins(false))
    })
    .await;
    env.files.system_md("@tenant");
    env.files.agent_file("project/.agents", "local", "@local");
    env.reload().await;
    env.install_files("kit", &[("agents/checker.md", &agent("checker", "", "@checker"))]).await;
    for (profile, text) in
        [("default", "tenant"), ("bare", "bare"), ("local", "local"), ("checker", "checker")]
    {
        let sent = env.ask(&env.session_on(profile).await, "Hi").await;
        assert_eq!(sent.system(), format!("@host\n\n@{text}"));
    }

    let other = env.runtime.tenant("other").workspace(env.files.project()).open().await.unwrap();
    let session = other.sessions().create(SessionOptions::new(env.files.project())).await.unwrap();
    assert!(env.ask(&session, "Hi").await.system().starts_with("@host\n\nYou are an agent"));
}

#[tokio::test]
async fn a_frozen_session_takes_the_hosts_new_instructions_and_nothing_else() {
    let mut env = TestEnv::with(|builder| builder.instructions("@first")).await;
    env.install("style", "@style").await;
    let session = env.create(env.options().plugin_updates(Frozen)).await;
    env.tenant.plugins().remove("style").await.unwrap();
    for (instructions, expected) in [("@second", "second style"), ("", "style")] {
        env.restart_with(move |builder| builder.instructions(instructions)).await;
        assert_eq!(env.ask(&env.reopen(&session).await, "Hi").await.markers(), expected);
    }
}
