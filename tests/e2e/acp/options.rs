use serde_json::{Value, json};

use super::start;
use crate::support::program::column;

fn option(session: &str, name: &str, value: &str) -> Value {
    json!({"sessionId": session, "configId": name, "value": value})
}

fn values(described: &Value) -> Vec<&str> {
    column(&described["configOptions"], "currentValue")
}

#[tokio::test]
async fn a_new_session_takes_its_options_from_meta() {
    let (onbook, mut client, _) = start("").await;
    onbook
        .files
        .write("project/.agents/agents/terse.md", "---\ndescription: Terse\n---\nBe terse.");
    let metadata = json!({"ticket": [7]});
    let choices = json!({"profile": "terse", "mode": "plan", "pluginUpdates": "append", "metadata": metadata});
    let id = client.session_with(choices).await;
    assert_eq!(
        values(&client.load(&id).await),
        ["plan", "openai/mock", "append", "terse", "default"]
    );
    client.prompt(&id, "hi").await;
    assert!(onbook.mock.last().system().starts_with("Be terse."));
    assert_eq!(onbook.run("session show --json").arg(&id).await.json()["metadata"], metadata);
}

#[tokio::test]
async fn a_configured_mode_is_listed_and_set_by_either_method() {
    let (onbook, mut client, id) =
        start("modes.calm = { name = 'Calm', enter = 'IN', leave = 'OUT' }").await;
    let modes = client.load(&id).await["modes"]["availableModes"].take();
    assert_eq!(column(&modes, "name"), ["Default", "Plan", "Calm"]);
    for (method, params, mode, words) in [
        ("session/set_mode", json!({"sessionId": id, "modeId": "calm"}), "calm", "\nIN"),
        ("session/set_config_option", option(&id, "mode", "default"), "default", "\nOUT"),
    ] {
        client.ok(method, params).await;
        assert_eq!(client.update("current_mode_update").await["currentModeId"], mode);
        assert_eq!(values(&client.update("config_option_update").await)[0], mode);
        client.prompt(&id, "hi").await;
        assert!(onbook.mock.last().texts().iter().nth_back(1).unwrap().contains(words));
    }
}

#[tokio::test]
async fn a_session_can_choose_another_of_its_tenants_models() {
    let config = "tenants.default.other_models = ['local/small', 'echo']\n\
                  providers.local = { api = 'openai', base_url = 'MOCK' }";
    let (onbook, mut client, id) = start(config).await;
    let set = client.ok("session/set_config_option", option(&id, "model", "local/small")).await;
    assert_eq!(values(&set), ["default", "local/small", "live", "default", "default"]);
    let choices = column(&set["configOptions"][1]["options"], "value");
    assert_eq!(choices, ["openai/mock", "local/small", "echo"]);
    client.prompt(&id, "hi").await;
    assert_eq!(onbook.mock.last().json()["model"], "small");
}

#[tokio::test]
async fn the_plugin_updates_option_decides_where_a_change_appears() {
    for (policy, place) in
        [("live", [true, false]), ("append", [false, true]), ("frozen", [false; 2])]
    {
        let (onbook, mut client, id) = start("").await;
        client.prompt(&id, "one").await;
        client.ok("session/set_config_option", option(&id, "plugin_updates", policy)).await;
        client
            .ok("_onbook/plugin/install", json!({"source": onbook.files.plugin("p", "MARK")}))
            .await;
        client.prompt(&id, "two").await;
        let sent = onbook.mock.last();
        assert_eq!(
            [sent.system(), sent.texts().concat()].map(|it| it.contains("MARK")),
            place,
            "{policy}"
        );
    }
}

#[tokio::test]
async fn plugin_updates_fixed_by_the_tenant_cannot_be_changed() {
    let (_onbook, mut client, id) = start("tenants.default.plugin_updates = 'frozen'").await;
    assert_eq!(column(&client.load(&id).await["configOptions"][2]["options"], "value"), ["frozen"]);
    let refusal =
        client.expect_error("session/set_config_option", option(&id, "plugin_updates", "live"));
    assert_eq!(refusal.await, "-32603 forbidden");
}
