//! Agents follow their profiles, unless the host pins them.

use onbook::{
    ExemptReason, OnStale,
    PluginUpdates::{Append, Frozen, Live},
    Profile, ProfileUpdates, WarningCode,
};

use super::*;
use crate::support::{markers::turn_warning_codes, mock::Reply};

async fn install_checker(env: &TestEnv, keys: &str, template: &str) -> Report {
    env.install_files("kit", &[("agents/checker.md", &agent("checker", keys, template))]).await
}

async fn pinned() -> TestEnv {
    TestEnv::with(|builder| builder.profile_updates(ProfileUpdates::Pinned)).await
}

async fn assert_shell_does_not_run(env: &TestEnv, session: &Session) {
    assert!(env.run_tool(session, "shell", json!({"command": "touch ran"})).await.is_error);
    assert!(!env.mock.last().offers("shell"));
    assert!(!env.files.path("project/ran").exists());
}

#[tokio::test]
async fn a_plugins_agent_follows_an_update_and_is_refused_once_the_plugin_is_removed() {
    for updates in [Live, Append] {
        let mut env = TestEnv::start().await;
        install_checker(&env, "", "@old").await;
        let session = env.create(env.options().profile("checker").plugin_updates(updates)).await;
        assert!(env.ask(&session, "Hi").await.offers("shell"));

        assert_eq!(install_checker(&env, "tools: [read]", "@new").await.converged, 1);
        let sent = env.ask(&session, "Hi").await;
        assert_eq!((sent.markers(), sent.tools()), ("new".into(), vec!["read".into()]));
        assert_shell_does_not_run(&env, &session).await;

        let report = env.tenant.plugins().remove("kit").await.unwrap();
        assert_eq!((report.converged, report.failed), (0, vec![session.id().clone()]));
        env.assert_refused(&session, "no profile \"checker\"").await;
        env.restart().await;
        env.assert_refused(&env.reopen(&session).await, "no profile \"checker\"").await;
    }
}

#[tokio::test]
async fn an_agent_rebinds_when_its_profiles_name_comes_to_mean_another_definition() {
    for updates in [Live, Append] {
        let env = TestEnv::start().await;
        install_checker(&env, "", "@plugin").await;
        let session = env.create(env.options().profile("checker").plugin_updates(updates)).await;
        let file = "home/tenants/default/agents/checker.md";
        env.files.write(file, agent("checker", "tools: [read]", "@tenant"));
        env.reload().await;
        let sent = env.ask(&session, "Hi").await;
        assert_eq!((sent.markers(), sent.tools()), ("tenant".into(), vec!["read".into()]));

        env.files.remove(file);
        env.reload().await;
        let sent = env.ask(&session, "Hi").await;
        assert_eq!((sent.markers(), sent.offers("shell")), ("plugin".into(), true));
    }
}

#[tokio::test]
async fn an_agent_rebinds_when_a_template_beneath_its_profile_changes() {
    for updates in [Live, Append] {
        let env = TestEnv::start().await;
        install_checker(&env, "", "${base_prompt} @own").await;
        let session = env.create(env.options().profile("checker").plugin_updates(updates)).await;
        assert_eq!(env.ask(&session, "Hi").await.markers(), "own");
        env.files.system_md("@base");
        env.reload().await;
        assert_eq!(env.ask(&session, "Hi").await.markers(), "base own");
    }
}

#[tokio::test]
async fn a_pinned_agent_and_its_fork_keep_their_profile_until_they_are_restored() {
    let env = pinned().await;
    install_checker(&env, "", "@old").await;
    let session = env.session_on("checker").await;
    let report = install_checker(&env, "", "@new").await;
    assert_eq!((report.converged, report.exempt.sessions[0].reason), (0, ExemptReason::Pinned));

    let fork = session.fork().await.unwrap();
    env.install("style", "@style").await;
    for session in [&session, &fork] {
        assert_eq!(env.ask(session, "Hi").await.markers(), "old style");
    }
    session.unload().await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "new style");
    fork.reload().await.unwrap();
    assert_eq!(env.ask(&fork, "Hi").await.markers(), "new style");
}

#[tokio::test]
async fn frozen_and_pinned_agents_lose_a_tool_that_is_taken_away() {
    for (env, updates) in [(TestEnv::start().await, Frozen), (pinned().await, Live)] {
        install_checker(&env, "", "@old").await;
        let session = env.create(env.options().profile("checker").plugin_updates(updates)).await;
        env.ask(&session, "Hi").await;
        install_checker(&env, "tools: [read]", "@new").await;
        assert_shell_does_not_run(&env, &session).await;
        assert_eq!(env.mock.last().markers(), "old");
    }
}

#[tokio::test]
async fn a_tool_that_is_taken_away_while_the_model_calls_it_does_not_run() {
    let cases = [(TestEnv::start().await, Live), (TestEnv::start().await, Frozen)];
    for (env, updates) in cases.into_iter().chain([(pinned().await, Live)]) {
        env.files.write("project/notes", "SECRET");
        let session = env.create(env.options().plugin_updates(updates)).await;
        env.mock.script([Reply::call("read", json!({"path": "notes"}))]);
        let gate = env.mock.hold();
        let turn = session.prompt("Go").await.unwrap();
        gate.reached().await;
        env.files.write(TENANT_DEFAULT, agent("default", "tools: [glob]", "${base_prompt}"));
        env.reload().await;
        gate.release();
        turn.finish().await.unwrap();

        let sent = env.mock.last();
        assert_eq!((sent.tools(), sent.results().len()), (vec!["glob".into()], 1));
        assert!(!sent.text().contains("SECRET"), "{updates}");
    }
}

#[tokio::test]
async fn a_host_that_proceeds_keeps_the_prompt_of_a_profile_that_is_gone_and_warns() {
    let mut env = TestEnv::with(|builder| builder.on_stale(OnStale::Proceed)).await;
    install_checker(&env, "", "@old").await;
    let session = env.session_on("checker").await;
    env.tenant.plugins().remove("kit").await.unwrap();
    for _ in 0..2 {
        let warnings = turn_warning_codes(&env.reopen(&session).await).await;
        assert!(warnings.contains(&WarningCode::ProfileMissing), "{warnings:?}");
        assert_eq!(env.mock.last().markers(), "old");
        env.restart().await;
    }
}

#[tokio::test]
async fn a_template_that_names_no_plugin_sections_gets_them_appended() {
    let env = TestEnv::start().await;
    let desk = Profile::new(Profile::DEFAULT, "You are the support desk of acme.");
    let refund = HostTool { name: "refund", description: "Refund an order." };
    let tenant = env.runtime.tenant("default").tool(refund).profile(desk.tools(["refund"]));
    tenant.open().await.unwrap();
    let session = env.session().await;

    assert_eq!(env.install("style", "@style").await.converged, 1);
    let sent = env.ask(&session, "Hi").await;
    assert!(sent.system().starts_with("You are the support desk of acme.\n"));
    assert_eq!((sent.markers(), sent.tools()), ("style".into(), vec!["refund".into()]));
}

#[tokio::test]
async fn plugin_sections_appear_once_wherever_a_template_puts_them() {
    let cases = [
        ("${plugin_sections} @base", "${base_prompt} @own", "style base own"),
        ("@base", "${base_prompt} @own", "base own style"),
        ("@base ${plugin_sections}", "@own", "own style"),
        ("@base", "${plugin_sections} @own ${base_prompt}", "style own base"),
    ];
    let env = TestEnv::start().await;
    env.install("style", "@style").await;
    for (base, own, expected) in cases {
        env.files.system_md(base);
        env.files.agent_file("home/tenants/default", "own", own);
        env.reload().await;
        assert_eq!(env.ask(&env.session_on("own").await, "Hi").await.markers(), expected);
    }
}

#[tokio::test]
async fn only_the_hosts_and_the_tenants_profiles_can_leave_out_plugin_text() {
    let env = TestEnv::with(|it| it.profile(Profile::new("host", "Own.").plugins(false))).await;
    let file = |name| agent(name, "plugins: false", "Own.");
    env.files.write("home/tenants/default/agents/tenant.md", file("tenant"));
    env.files.write("project/.agents/agents/project.md", file("project"));
    env.reload().await;
    env.install_files("kit", &[("agents/plugin.md", &file("plugin"))]).await;
    env.install("style", "@style").await;
    for (profile, expected) in
        [("host", ""), ("tenant", ""), ("project", "style"), ("plugin", "style")]
    {
        let sent = env.ask(&env.session_on(profile).await, "Hi").await;
        assert_eq!(sent.markers(), expected, "{profile}");
    }
}
