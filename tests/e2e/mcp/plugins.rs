//! Plugins' servers, while plugins change.

use std::path::PathBuf;

use onbook::{ChangeKind, PluginUpdates, Report};

use super::*;

const NEW: &str = "mcp__shop__new";
const UPDATES: [PluginUpdates; 3] =
    [PluginUpdates::Live, PluginUpdates::Append, PluginUpdates::Frozen];

impl World {
    /// Installs a plugin with text, a skill and a server. Only its second version offers `work`.
    async fn install_shop(&self, shop: &MockServer, version: u32) -> Report {
        let without = if version == 1 { vec!["work"] } else { Vec::new() };
        let server = json!({ "command": "bash", "args": shop.args(), "disabledTools": without });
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

async fn start_as(updates: PluginUpdates) -> (World, MockServer, Session) {
    let world = World::start().await;
    let shop = MockServer::start().await;
    world.install_shop(&shop, 2).await;
    let session = world.create(world.options().plugin_updates(updates)).await;
    (world, shop, session)
}

#[tokio::test]
async fn idle_busy_and_unloaded_sessions_follow_a_plugins_text_skill_and_server() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    let idle = world.session().await;
    let busy = world.session().await;
    let unloaded = world.session().await;
    let has = |sent: Sent| {
        let marks = ["text-v1", "skill-v1", "text-v2", "skill-v2"].map(String::from);
        let marks = marks.into_iter().filter(|mark| sent.system().contains(mark));
        marks.chain(served(&sent)).collect::<Vec<_>>()
    };
    let stages: [(_, &[&str]); 3] = [
        (Some(1), &["text-v1", "skill-v1", LOOK]),
        (Some(2), &["text-v2", "skill-v2", LOOK, WORK]),
        (None, &[]),
    ];
    for (version, expected) in stages {
        unloaded.unload().await;
        let gate = world.mock.hold();
        let turn = busy.prompt("Go").await.unwrap();
        gate.reached().await;
        busy.steer("And go on").await.unwrap();
        match version {
            Some(version) => world.install_shop(&shop, version).await,
            None => world.tenant.plugins().remove("kit").await.unwrap(),
        };
        gate.release();
        assert_eq!(in_time(turn.finish()).await.unwrap().stop, onbook::StopReason::EndTurn);
        assert_eq!(has(world.mock.last()), expected);
        assert_eq!(has(world.ask(&idle, "Hi").await), expected);
        assert_eq!(has(world.ask(&unloaded, "Hi").await), expected);
        shop.running(version.is_some().into()).await;
    }
    assert_eq!(shop.starts().len(), 2);
}

#[tokio::test]
async fn an_update_leaves_the_old_server_to_the_call_that_is_in_it() {
    let (world, shop, session) = start_as(PluginUpdates::Live).await;
    let turn = world.hang(&session, &shop).await;
    world.install_shop(&shop, 3).await;
    world.offered(&world.session().await).await;
    assert_eq!(shop.state.borrow().running, 2);
    session.cancel().await;
    turn.finish().await.unwrap();
    shop.running(1).await;
}

#[tokio::test]
async fn switching_a_server_off_renders_no_prompt_and_outlives_an_update() {
    let (world, shop, session) = start_as(PluginUpdates::Live).await;
    let plugins = world.tenant.plugins();
    let before = world.ask(&session, "Hi").await;
    let log = session.export().await.unwrap();
    assert_eq!(plugins.set_mcp("kit", "shop", false).await.unwrap().kind, ChangeKind::Mcp);
    shop.running(0).await;
    assert_eq!(session.export().await.unwrap(), log);
    let after = world.ask(&session, "Hi").await;
    assert_eq!((after.system(), served(&after).len()), (before.system(), 0));
    assert_eq!(plugins.set_mcp("kit", "shop", false).await.unwrap().kind, ChangeKind::None);

    world.install_shop(&shop, 3).await;
    assert_eq!((world.offered(&session).await.len(), shop.starts().len()), (0, 1));
    let mut changes = plugins.changes();
    plugins.set_mcp("kit", "shop", true).await.unwrap();
    let plugin = "kit".parse().unwrap();
    let server = "shop".into();
    let switched = onbook::Mutation::SetMcp { plugin, server, enabled: true };
    assert_eq!(changes.next().await.unwrap().mutation, switched);
    assert_eq!(world.offered(&session).await, [LOOK, WORK]);
    assert!(plugins.set_mcp("kit", "other", true).await.is_err());
}

#[tokio::test]
async fn disabling_ends_a_call_and_its_server_however_the_session_follows_plugins() {
    for updates in UPDATES {
        let (world, shop, session) = start_as(updates).await;
        let turn = world.hang(&session, &shop).await;
        world.tenant.plugins().disable("kit").await.unwrap();
        shop.running(0).await;
        in_time(turn.finish()).await.unwrap();
        assert_eq!(world.mock.last().results(), [failed("it was stopped")]);
        assert!(world.work(&session, "").await.text.starts_with("There is no tool"));
        assert_eq!((shop.starts().len(), shop.count("tools/call")), (1, 1));

        world.tenant.plugins().enable("kit").await.unwrap();
        assert_eq!(world.work(&session, "").await.text, "work");
    }
}

#[tokio::test]
async fn a_call_that_was_allowed_after_another_process_disabled_its_plugin_does_not_run() {
    for updates in UPDATES {
        let (world, shop, session) = start_as(updates).await;
        let there = world.neighbour().await;
        world.mock.script([Reply::call(WORK, "{}")]);
        let mut turn = session.prompt("Go").await.unwrap();
        while let Some(event) = in_time(turn.next()).await {
            if let Event::Permission(permission) = event {
                there.tenant.plugins().disable("kit").await.unwrap();
                permission.answer(Approval::AllowOnce);
            }
        }
        assert_eq!((shop.starts().len(), shop.count("tools/call")), (1, 0));
        shop.running(0).await;
    }
}

#[tokio::test]
async fn a_frozen_session_takes_new_tools_only_when_it_is_reloaded() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    let session = world.create(world.options().plugin_updates(PluginUpdates::Frozen)).await;
    world.offered(&session).await;
    world.install_shop(&shop, 2).await;
    assert_eq!((world.offered(&session).await.len(), shop.starts().len()), (0, 0));
    session.reload().await.unwrap();
    world.work(&session, "grow").await;
    assert_eq!(served(&world.mock.last()), [LOOK, WORK]);
    session.reload().await.unwrap();
    assert_eq!(world.offered(&session).await, [LOOK, NEW, WORK]);
}

#[tokio::test]
async fn a_plugins_server_reads_its_own_variables_and_those_that_the_host_grants() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    let env = json!({ "A": "${CLAUDE_PLUGIN_ROOT}", "B": "${TOKEN}", "C": "${PATH:-none}" });
    let servers = json!({ "shop": { "command": "bash", "args": shop.args(), "env": env } });
    world.files.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.files.write("kit/.mcp.json", json!({ "mcpServers": servers }).to_string());
    world.tenant.plugins().install(world.files.path("kit")).await.unwrap();
    let session = world.session().await;
    let why = "it needs the variable \"TOKEN\"; set it and list it in the tenant's plugin_env";
    assert_eq!(failures(&session).await, [why]);

    world.runtime.tenant("default").plugin_env("TOKEN", "${A}").open().await.unwrap();
    assert_eq!(world.offered(&session).await, [LOOK, WORK]);
    let env = &shop.starts()[0];
    let tenant = world.files.path("home/tenants/default");
    assert_eq!([&env["B"], &env["C"]], ["${A}", "none"]);
    assert_eq!(PathBuf::from(&env["A"]).parent().unwrap(), tenant.join("plugins"));
    assert_eq!(env["CLAUDE_PLUGIN_DATA"], tenant.join("plugin-data/kit").to_str().unwrap());
    assert!(tenant.join("plugin-data/kit").is_dir());
}

#[tokio::test]
async fn of_two_plugins_servers_with_one_name_the_first_counts_and_the_other_is_named() {
    let (world, shop, session) = start_as(PluginUpdates::Live).await;
    let manifest = json!({ "name": "late", "mcpServers": { "shop": { "url": shop.url("mcp") } } });
    world.files.write("late/kimi.plugin.json", manifest.to_string());
    world.tenant.plugins().install(world.files.path("late")).await.unwrap();
    assert_eq!(
        failures(&session).await,
        ["plugin kit has one of that name; switch one of them off"]
    );
    assert_eq!((shop.starts().len(), shop.count("initialize")), (1, 1));

    world.tenant.plugins().set_mcp("kit", "shop", false).await.unwrap();
    assert_eq!((failures(&session).await.len(), shop.count("initialize")), (0, 2));
}
