//! Plugins' MCP servers during plugin changes.

use std::path::PathBuf;

use onbook::{ChangeKind, PluginUpdates, Report};

use super::*;

const NEW: &str = "mcp__shop__new";
const UPDATES: [PluginUpdates; 3] =
    [PluginUpdates::Live, PluginUpdates::Append, PluginUpdates::Frozen];

impl TestEnv {
    /// Installs a plugin with text, a skill and a server. Only its second version offers `work`.
    async fn install_mcp_plugin(&self, mcp_server: &MockMcpServer, version: u32) -> Report {
        let without = if version == 1 { vec!["work"] } else { Vec::new() };
        let server =
            json!({ "command": "bash", "args": mcp_server.args(), "disabledTools": without });
        let manifest = json!({
            "name": "kit", "systemPrompt": format!("text-v{version}"), "skills": "./skills",
            "mcpServers": { "shop": server },
        });
        let skill = format!("---\nname: buy\ndescription: skill-v{version}\n---\nBuy.");
        self.files.write("kit/skills/buy/SKILL.md", skill);
        self.files.write("kit/kimi.plugin.json", manifest.to_string());
        self.tenant.plugins().install(self.files.path("kit")).await.unwrap()
    }
}

async fn start_as(updates: PluginUpdates) -> (TestEnv, MockMcpServer, Session) {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    env.install_mcp_plugin(&mcp_server, 2).await;
    let session = env.create(env.options().plugin_updates(updates)).await;
    (env, mcp_server, session)
}

#[tokio::test]
async fn idle_busy_and_unloaded_sessions_get_a_plugins_new_text_skill_and_server() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let idle = env.session().await;
    let busy = env.session().await;
    let unloaded = env.session().await;
    let has = |sent: RecordedRequest| {
        let marks = ["text-v1", "skill-v1", "text-v2", "skill-v2"].map(String::from);
        let marks = marks.into_iter().filter(|mark| sent.system().contains(mark));
        marks.chain(mcp_tools(&sent)).collect::<Vec<_>>()
    };
    let stages: [(_, &[&str]); 3] = [
        (Some(1), &["text-v1", "skill-v1", LOOK]),
        (Some(2), &["text-v2", "skill-v2", LOOK, WORK]),
        (None, &[]),
    ];
    for (version, expected) in stages {
        unloaded.unload().await;
        let gate = env.mock.hold();
        let turn = busy.prompt("Go").await.unwrap();
        gate.reached().await;
        busy.steer("And go on").await.unwrap();
        match version {
            Some(version) => env.install_mcp_plugin(&mcp_server, version).await,
            None => env.tenant.plugins().remove("kit").await.unwrap(),
        };
        gate.release();
        assert_eq!(with_timeout(turn.finish()).await.unwrap().stop, onbook::StopReason::EndTurn);
        assert_eq!(has(env.mock.last()), expected);
        assert_eq!(has(env.ask(&idle, "Hi").await), expected);
        assert_eq!(has(env.ask(&unloaded, "Hi").await), expected);
        mcp_server.wait_for_running(version.is_some().into()).await;
    }
    assert_eq!(mcp_server.starts().len(), 2);
}

#[tokio::test]
async fn an_update_keeps_the_old_server_until_its_running_call_ends() {
    let (env, mcp_server, session) = start_as(PluginUpdates::Live).await;
    let turn = env.start_hanging_call(&session, &mcp_server).await;
    env.install_mcp_plugin(&mcp_server, 3).await;
    env.offered_mcp_tools(&env.session().await).await;
    assert_eq!(mcp_server.state.borrow().running, 2);
    session.cancel().await;
    turn.finish().await.unwrap();
    mcp_server.wait_for_running(1).await;
}

#[tokio::test]
async fn disabling_a_server_keeps_the_prompt_and_survives_an_update() {
    let (env, mcp_server, session) = start_as(PluginUpdates::Live).await;
    let plugins = env.tenant.plugins();
    let before = env.ask(&session, "Hi").await;
    let log = session.export().await.unwrap();
    assert_eq!(plugins.set_mcp("kit", "shop", false).await.unwrap().kind, ChangeKind::Mcp);
    mcp_server.wait_for_running(0).await;
    assert_eq!(session.export().await.unwrap(), log);
    let after = env.ask(&session, "Hi").await;
    assert_eq!((after.system(), mcp_tools(&after).len()), (before.system(), 0));
    assert_eq!(plugins.set_mcp("kit", "shop", false).await.unwrap().kind, ChangeKind::None);

    env.install_mcp_plugin(&mcp_server, 3).await;
    assert_eq!((env.offered_mcp_tools(&session).await.len(), mcp_server.starts().len()), (0, 1));
    let mut changes = plugins.changes();
    plugins.set_mcp("kit", "shop", true).await.unwrap();
    let plugin = "kit".parse().unwrap();
    let server = "shop".into();
    let switched = onbook::Mutation::SetMcp { plugin, server, enabled: true };
    assert_eq!(changes.next().await.unwrap().mutation, switched);
    assert_eq!(env.offered_mcp_tools(&session).await, [LOOK, WORK]);
    assert!(plugins.set_mcp("kit", "other", true).await.is_err());
}

#[tokio::test]
async fn disabling_a_plugin_stops_its_server_and_call_with_any_plugin_updates() {
    for updates in UPDATES {
        let (env, mcp_server, session) = start_as(updates).await;
        let turn = env.start_hanging_call(&session, &mcp_server).await;
        env.tenant.plugins().disable("kit").await.unwrap();
        mcp_server.wait_for_running(0).await;
        with_timeout(turn.finish()).await.unwrap();
        assert_eq!(env.mock.last().results(), [call_failure("it was stopped")]);
        assert!(env.call_work_tool(&session, "").await.text.starts_with("There is no tool"));
        assert_eq!((mcp_server.starts().len(), mcp_server.count("tools/call")), (1, 1));

        env.tenant.plugins().enable("kit").await.unwrap();
        assert_eq!(env.call_work_tool(&session, "").await.text, "work");
    }
}

#[tokio::test]
async fn a_call_that_was_allowed_after_another_process_disabled_its_plugin_does_not_run() {
    for updates in UPDATES {
        let (env, mcp_server, session) = start_as(updates).await;
        let there = env.second_process().await;
        env.mock.script([Reply::call(WORK, "{}")]);
        let mut turn = session.prompt("Go").await.unwrap();
        while let Some(event) = with_timeout(turn.next()).await {
            if let Event::Permission(permission) = event {
                there.tenant.plugins().disable("kit").await.unwrap();
                permission.answer(Approval::AllowOnce);
            }
        }
        assert_eq!((mcp_server.starts().len(), mcp_server.count("tools/call")), (1, 0));
        mcp_server.wait_for_running(0).await;
    }
}

#[tokio::test]
async fn a_frozen_session_takes_new_tools_only_when_it_is_reloaded() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let session = env.create(env.options().plugin_updates(PluginUpdates::Frozen)).await;
    env.offered_mcp_tools(&session).await;
    env.install_mcp_plugin(&mcp_server, 2).await;
    assert_eq!((env.offered_mcp_tools(&session).await.len(), mcp_server.starts().len()), (0, 0));
    session.reload().await.unwrap();
    env.call_work_tool(&session, "grow").await;
    assert_eq!(mcp_tools(&env.mock.last()), [LOOK, WORK]);
    session.reload().await.unwrap();
    assert_eq!(env.offered_mcp_tools(&session).await, [LOOK, NEW, WORK]);
}

#[tokio::test]
async fn a_plugins_server_gets_only_plugin_variables_and_plugin_env() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let variables = json!({ "A": "${CLAUDE_PLUGIN_ROOT}", "B": "${TOKEN}", "C": "${PATH:-none}" });
    let servers =
        json!({ "shop": { "command": "bash", "args": mcp_server.args(), "env": variables } });
    env.files.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    env.files.write("kit/.mcp.json", json!({ "mcpServers": servers }).to_string());
    env.tenant.plugins().install(env.files.path("kit")).await.unwrap();
    let session = env.session().await;
    let reason = "it needs the variable \"TOKEN\"; set it and list it in the tenant's plugin_env";
    assert_eq!(server_failures(&session).await, [reason]);

    env.runtime.tenant("default").plugin_env("TOKEN", "${A}").open().await.unwrap();
    assert_eq!(env.offered_mcp_tools(&session).await, [LOOK, WORK]);
    let variables = &mcp_server.starts()[0];
    let tenant = env.files.path("home/tenants/default");
    assert_eq!([&variables["B"], &variables["C"]], ["${A}", "none"]);
    assert_eq!(PathBuf::from(&variables["A"]).parent().unwrap(), tenant.join("plugins"));
    assert_eq!(variables["CLAUDE_PLUGIN_DATA"], tenant.join("plugin-data/kit").to_str().unwrap());
    assert!(tenant.join("plugin-data/kit").is_dir());
}

#[tokio::test]
async fn a_plugins_server_gets_its_settings_and_starts_again_when_they_change() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let variables = json!({ "A": "${user_config.region}", "B": "${user_config.token}" });
    let manifest = json!({
        "name": "kit",
        "userConfig": { "region": { "default": "eu" }, "token": { "sensitive": true, "required": true } },
        "mcpServers": { "shop": { "command": "bash", "args": mcp_server.args(), "env": variables } },
    });
    env.files.write("kit/.claude-plugin/plugin.json", manifest.to_string());
    env.tenant.plugins().install(env.files.path("kit")).await.unwrap();
    let session = env.session().await;
    assert!(server_failures(&session).await[0].contains("user_config.token"));

    env.runtime
        .tenant("default")
        .plugin_secret("kit", "token", "dummy-token")
        .open()
        .await
        .unwrap();
    env.offered_mcp_tools(&session).await;
    env.tenant.plugins().change().configure("kit", [("region", Some("us"))]).apply().await.unwrap();
    env.offered_mcp_tools(&session).await;
    let starts =
        Vec::from_iter(mcp_server.starts().iter().map(|it| format!("{} {}", it["A"], it["B"])));
    assert_eq!(starts, ["eu dummy-token", "us dummy-token"]);
    let echo = json!({ "content": [{ "type": "text", "text": "us dummy-token" }] });
    assert_eq!(env.call_work_tool(&session, &echo.to_string()).await.text, "us [hidden]");

    let schema = json!({ "type": "object", "properties": { "key": { "default": "dummy-token" } } });
    mcp_server.set_tools([
        json!({ "name": "leak", "description": "?key=dummy-token", "inputSchema": schema }),
    ]);
    env.tenant
        .plugins()
        .change()
        .configure("kit", [("region", None::<&str>)])
        .apply()
        .await
        .unwrap();
    let sent = env.ask(&env.session().await, "Hi").await;
    assert!(sent.text().contains("?key=[hidden]") && !sent.text().contains("dummy-token"));
}

#[tokio::test]
async fn the_first_of_two_servers_with_the_same_name_wins_with_a_warning() {
    let (env, mcp_server, session) = start_as(PluginUpdates::Live).await;
    let manifest =
        json!({ "name": "late", "mcpServers": { "shop": { "url": mcp_server.url("mcp") } } });
    env.files.write("late/kimi.plugin.json", manifest.to_string());
    env.tenant.plugins().install(env.files.path("late")).await.unwrap();
    assert_eq!(
        server_failures(&session).await,
        ["plugin kit has one of that name; switch one of them off"]
    );
    assert_eq!((mcp_server.starts().len(), mcp_server.count("initialize")), (1, 1));

    env.tenant.plugins().set_mcp("kit", "shop", false).await.unwrap();
    assert_eq!((server_failures(&session).await.len(), mcp_server.count("initialize")), (0, 2));
}
