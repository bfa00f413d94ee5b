//! A plugin's own settings and secrets.

use onbook::{ErrorCode, Result};
use serde_json::json;

use crate::support::{chat::assert_error, env::TestEnv};

const SECRET: &str = "s3cret-of-the-crm";

/// Installs a plugin whose skill, agent and hooks use its settings.
async fn install(env: &TestEnv, name: &str) -> onbook::Report {
    let exec =
        json!({"type": "command", "command": "echo", "args": ["exec ${user_config.region}"]});
    let line = "echo 'quoted ${user_config.region}' $CLAUDE_PLUGIN_OPTION_LIMIT ${#CLAUDE_PLUGIN_OPTION_TOKEN} \
        ${user_config.token} ${#OWN}";
    let manifest = json!({
        "name": name,
        "userConfig": {
            "region": {"type": "string", "title": "Region", "required": true},
            "limit": {"type": "number", "default": 5},
            "token": {"type": "string", "sensitive": true, "required": true},
        },
        "hooks": {"UserPromptSubmit": [{"hooks": [exec, {"type": "command", "command": line}]}]},
    });
    env.files.write(format!("{name}/.claude-plugin/plugin.json"), manifest.to_string());
    let text = "In ${user_config.region}, up to ${user_config.limit}, with ${user_config.token}.";
    env.files.write(
        format!("{name}/skills/look/SKILL.md"),
        format!("---\ndescription: Looks\n---\n{text}"),
    );
    env.files.agent_file(name, "clerk", text);
    env.tenant.plugins().install(env.files.path(name)).await.unwrap()
}

#[cfg(unix)]
#[tokio::test]
async fn settings_reach_only_their_plugin_and_a_secret_reaches_neither_the_store_nor_the_model()
-> Result<()> {
    let env = TestEnv::start().await;
    let report = install(&env, "crm").await;
    assert_eq!(report.diagnostics.iter().filter(|it| it.code == "setting-missing").count(), 2);
    install(&env, "other").await;
    let tenant = env.runtime.tenant("default").plugin_secret("crm", "token", SECRET);
    tenant.plugin_secret("crm", "OWN", "12345678").open().await?;
    let region = "eu'; echo \"$(id)\" `id`";
    env.tenant.plugins().change().configure("crm", [("region", Some(region))]).apply().await?;

    let session = env.create(env.options().profile("crm:clerk")).await;
    env.run_tool(&session, "skill", json!({"name": "crm:look"})).await;
    let sent = env.mock.last();
    let filled = format!("In {region}, up to 5, with ${{user_config.token}}.");
    assert!(
        sent.system().contains(&filled) && sent.results()[0].contains(&filled),
        "{}",
        sent.text()
    );
    let from_hooks = sent.texts().concat();
    let length = SECRET.len();
    for expected in [
        format!("exec {region}"),
        format!("quoted {region} 5 {length} [hidden] 8"),
        "quoted  5 0  0".into(),
    ] {
        assert!(from_hooks.contains(&expected), "{expected} is not in {from_hooks}");
    }
    env.runtime.shutdown().await?;
    for file in walkdir::WalkDir::new(env.files.home()).into_iter().flatten() {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{file:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_value_is_checked_outlasts_an_update_and_is_rolled_back() -> Result<()> {
    let env = TestEnv::start().await;
    env.runtime.tenant("default").allow_commands(false).open().await?;
    install(&env, "crm").await;
    let plugins = env.tenant.plugins();
    let set = |name, value| plugins.change().configure("crm", [(name, value)]).apply();
    for (name, words) in
        [("token", "is a secret"), ("limit", "must be a number"), ("nope", "has no setting")]
    {
        assert_error(set(name, Some("text")).await, ErrorCode::InvalidInput, words);
    }
    let limit = async || {
        plugins
            .list()
            .await
            .unwrap()
            .plugins
            .remove(0)
            .settings
            .into_iter()
            .find(|it| it.name == "limit")
            .unwrap()
            .value
    };

    let missing = plugins.list().await?.conflicts;
    assert_eq!(Vec::from_iter(missing.iter().map(|it| &it.code)), ["setting-missing"; 2]);

    let session = env.session().await;
    env.run_tool(&session, "skill", json!({"name": "look"})).await;
    let report = set("limit", Some("9")).await?;
    assert!(report.changes[0].to_string().ends_with(r#"; limit: "5" -> "9""#), "{report:?}");
    let configured = report.generation;
    assert!(env.ask(&session, "Hi").await.reminders()[0].contains("The skill has changed"));
    env.files.write("crm/README.md", "Edited.");
    plugins.update("crm").await?;
    assert_eq!(limit().await.as_deref(), Some("9"));
    set("limit", None).await?;
    assert_eq!(limit().await, None);
    plugins.rollback(Some(configured)).await?;
    assert_eq!(limit().await.as_deref(), Some("9"));
    Ok(())
}
