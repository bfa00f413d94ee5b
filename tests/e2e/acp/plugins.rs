use serde_json::json;

use super::start;
use crate::support::{
    acp_client::{error_codes, prompt_params, session_params},
    program::column,
};

/// Each plugin operation, the text of the plugin's source, and the text expected in the prompt.
const CHANGES: [(&str, &str, Option<&str>); 5] = [
    ("install", "[one]", Some("[one]")),
    ("disable", "[one]", None),
    ("enable", "[two]", Some("[one]")),
    ("reload", "[two]", Some("[two]")),
    ("remove", "[two]", None),
];

fn plugin_text(system: &str) -> Option<&'static str> {
    ["[one]", "[two]"].into_iter().find(|text| system.contains(text))
}

#[tokio::test]
async fn each_plugin_change_appears_in_the_next_request() {
    let (onbook, mut client, id) = start("").await;
    for (generation, (change, text, expected)) in (1..).zip(CHANGES) {
        let params = json!({"id": "p", "source": onbook.files.plugin("p", text)});
        let report = client.ok(&format!("_onbook/plugin/{change}"), params).await;
        let converged = json!({
            "generation": generation, "kind": "catalog", "converged": 1, "late": [], "failed": [],
            "exempt": {"count": 0, "sessions": []}, "changes": [report["changes"][0]],
            "diagnostics": [], "elapsedMs": report["elapsedMs"],
        });
        assert_eq!(report, converged);
        assert_eq!(report["changes"][0]["name"], "p");
        client.prompt(&id, "hi").await;
        assert_eq!(plugin_text(&onbook.mock.last().system()), expected, "{change}");
    }
}

#[tokio::test]
async fn plugin_changes_from_another_process_appear_in_the_next_request() {
    let (onbook, mut client, id) = start("").await;
    for (change, text, expected) in CHANGES {
        onbook.files.plugin("p", text);
        let argument = match change {
            "install" => "../plugins/p",
            "reload" => "",
            _ => "p",
        };
        onbook.run(&format!("plugin {change} {argument}")).await.ok();
        client.prompt(&id, "hi").await;
        assert_eq!(plugin_text(&onbook.mock.last().system()), expected, "{change}");
    }
}

#[tokio::test]
async fn the_plugin_list_is_current_and_omits_instructions() {
    let (onbook, mut client, _) = start("").await;
    onbook.run("plugin install").arg(onbook.files.plugin("p", "SECRET")).await.ok();
    let list = client.ok("_onbook/plugin/list", json!({})).await;
    assert_eq!(column(&list["plugins"], "id"), ["p"]);
    assert!(!list.to_string().contains("SECRET"));
}

#[tokio::test]
async fn a_warning_raised_while_a_session_is_created_reaches_its_client() {
    let (onbook, mut client, _) = start("").await;
    for name in ["a", "b", "c"] {
        let source = onbook.files.plugin(name, &"x".repeat(30_000));
        client.ok("_onbook/plugin/install", json!({"source": source})).await;
    }
    let id = client.session().await;
    let warning = client.take(|frame| frame["params"]["sessionId"] == id).await;
    assert_eq!(warning["params"]["code"], "plugin-sections-oversized");
}

#[tokio::test]
async fn a_stale_session_warns_or_fails_according_to_on_stale() {
    for (choice, expected) in [("proceed", Ok("end_turn")), ("fail", Err("-32603 stale-binding"))] {
        let (onbook, mut client, _) = start(&format!("on_stale = '{choice}'")).await;
        let profile = "---\ndescription: Soon gone\n---\n";
        let profile = onbook.files.write("project/.agents/agents/gone.md", profile);
        let id = client.session_with(json!({"profile": "gone"})).await;
        client.ok("session/close", session_params(&id)).await;
        std::fs::remove_file(profile).unwrap();
        onbook.run("plugin install").arg(onbook.files.plugin("p", "text")).await.ok();

        let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
        let outcome = client.response(prompt).await.map(|mut it| it["stopReason"].take());
        assert_eq!(
            outcome.map_err(|it| error_codes(&it)),
            expected.map(Into::into).map_err(Into::into)
        );
        let warning = client.take(|frame| frame["method"] == "_onbook/warning").await;
        assert_eq!(warning["params"]["code"], "system-prompt-refresh-profile-missing");
    }
}
