use onbook::{Approval::AllowOnce, Effect, ErrorCode, PluginUpdates, Profile, Runtime};
use serde_json::json;

use super::{Fixture, ProbeTool, assert_each_contains, calls};
use crate::support::{chat::assert_error, markers::TENANT, mock::Api};

fn probe(name: &'static str) -> ProbeTool {
    ProbeTool(name, Effect::Read, Default::default())
}

#[tokio::test]
async fn a_host_tool_is_offered_with_its_argument_schema() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let sent = fixture.env.ask(&fixture, "Hi").await;
    let tools = &sent.json()["tools"];
    let look = tools.as_array().unwrap().iter().find(|tool| tool["function"]["name"] == "look");
    let properties = json!({"tag": {"description": "What to do.", "type": "string"}});
    let expected = json!({
        "name": "look",
        "description": "A \"probe\".\nFor tests.",
        "parameters": {"type": "object", "properties": properties, "required": ["tag"]},
    });
    assert_eq!(look.unwrap()["function"], expected);
    assert_eq!(fixture.inspect().await.unwrap().agents[0].tools, sent.tools());
}

#[tokio::test]
async fn an_invalid_tool_name_is_rejected_at_startup() {
    let started = Runtime::builder().tool(probe("look up")).start().await;
    assert_error(started, ErrorCode::InvalidInput, "\"look up\" needs a name");
}

#[tokio::test]
async fn profile_tool_lists_decide_what_is_offered_and_run() {
    let narrow = || Profile::new("narrow", "Hi").tools(["Look", "poke"]).disallowed_tools(["poke"]);
    let mut fixture = Fixture::with(Api::OpenAi, move |builder| builder.profile(narrow())).await;
    fixture.session = fixture.env.create(fixture.env.options().profile("narrow")).await;
    fixture.run_turn([calls(["look a", "poke b", "mystery c"])], AllowOnce).await;
    assert_eq!(fixture.env.mock.last().tools(), ["look"]);
    assert_each_contains(
        &fixture.results(),
        ["did a", "The tools are: look.", "The tools are: look."],
    );
}

#[tokio::test]
async fn a_mode_switch_changes_neither_the_system_prompt_nor_the_tools() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let before = fixture.env.ask(&fixture, "Hi").await;
    fixture.set_mode("plan").await.unwrap();
    let after = fixture.env.ask(&fixture, "Hi").await;
    assert!(after.extends(&before));
    assert_eq!(after.json()["tools"], before.json()["tools"]);
}

#[tokio::test]
async fn a_deploy_updates_tools_of_restored_sessions_and_revokes_them_in_frozen_ones() {
    for (updates, follows) in
        [(PluginUpdates::Live, true), (PluginUpdates::Append, true), (PluginUpdates::Frozen, false)]
    {
        let mut fixture = Fixture::start(Api::OpenAi).await;
        fixture.set_plugin_updates(updates).await.unwrap();
        fixture.env.restart_with(|builder| builder.tool(probe("peek"))).await;
        fixture.session = fixture.env.reopen(&fixture).await;
        fixture.run_turn([calls(["look a", "peek b"])], AllowOnce).await;

        let offers = |name: &str| fixture.env.mock.last().tools().iter().any(|tool| tool == name);
        assert_eq!((offers("peek"), offers("look")), (follows, false), "{updates}");
        assert_each_contains(
            &fixture.results(),
            ["no tool", if follows { "did b" } else { "no tool" }],
        );
    }
}

#[tokio::test]
async fn a_new_profile_is_listed_in_the_task_tool_or_in_a_reminder_with_append() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let appending =
        fixture.env.create(fixture.env.options().plugin_updates(PluginUpdates::Append)).await;
    let before = fixture.env.ask(&appending, "Hi").await;
    fixture.env.files.agent_file(TENANT, "critic", "Find faults.");
    fixture.env.tenant.plugins().reload().await.unwrap();

    let listed = "- critic: For tests";
    assert!(fixture.env.ask(&fixture, "Hi").await.json()["tools"].to_string().contains(listed));
    let after = fixture.env.ask(&appending, "Hi").await;
    assert!(after.extends(&before) && after.json()["tools"] == before.json()["tools"]);
    assert_each_contains(&after.reminders(), [listed]);
}
