//! Reminders and changes of tools in each API's mid-conversation forms.

use onbook::{PluginUpdates, PrefixBreak, Session};
use serde_json::{Value, json};

use super::{assert_rebuilt, idle_tool, model_with, start_env};
use crate::support::{
    env::TestEnv,
    mock::{Api, RecordedRequest, Reply, on_every_api},
};

on_every_api!(a_change_of_tools_keeps_the_start_of_the_request_where_the_api_allows);

/// Restarts with native updates and with these tools, each a name and a description.
pub async fn deploy(env: &mut TestEnv, api: Api, tools: &'static [(&'static str, &'static str)]) {
    let mock = env.mock.clone();
    env.restart_with(move |builder| {
        let model = model_with!(mock, api, |it| {
            it.native_updates(true).header("anthropic-beta", "own-beta").unwrap()
        });
        let tools = tools.iter().map(|(name, description)| idle_tool(name, description));
        tools.fold(builder.model(model), |builder, tool| builder.tool(tool))
    })
    .await;
}

fn own_tools(sent: &RecordedRequest) -> Vec<String> {
    let mut names = sent.tools();
    names.retain(|name| name.starts_with("own_"));
    names.sort();
    names
}

async fn last_break(session: &Session) -> Option<PrefixBreak> {
    let id = session.requests(None, 1).await.unwrap()[0].id;
    session.request(id).await.unwrap().cache.broken_by
}

async fn a_change_of_tools_keeps_the_start_of_the_request_where_the_api_allows(api: Api) {
    let mut env = start_env(api).await;
    deploy(&mut env, api, &[("own_a", "Does A.")]).await;
    let mut session = env.create(env.options().plugin_updates(PluginUpdates::Append)).await;
    let mut before = env.ask(&session, "first").await;
    let is_native = api != Api::OpenAi;
    let steps: [(&[_], _); 5] = [
        (&[("own_a", "Does A."), ("own_b", "Does B.")], is_native),
        (&[("own_b", "Does B.")], is_native),
        (&[("own_a", "Does A."), ("own_b", "Does B.")], is_native),
        // Responses cannot give a name a second definition.
        (&[("own_a", "Does A."), ("own_b", "Does more.")], api == Api::Anthropic),
        (&[("own_b", "Does more."), ("own_c", "Does C.")], is_native),
    ];
    for (tools, keeps_start) in steps {
        deploy(&mut env, api, tools).await;
        session = env.reopen(&session).await;
        let sent = env.ask(&session, "next").await;
        assert_eq!(own_tools(&sent), Vec::from_iter(tools.iter().map(|(name, _)| *name)));
        assert!(tools.iter().all(|(_, description)| sent.text().contains(description)));
        let is_kept = sent.json()["tools"] == before.json()["tools"] && sent.extends(&before);
        assert_eq!(is_kept, keeps_start, "{tools:?}");
        if keeps_start || !is_native {
            assert_eq!(last_break(&session).await, (!keeps_start).then_some(PrefixBreak::Tools));
        }
        before = sent;
    }
    session.compact().await.unwrap();
    assert_eq!(own_tools(&env.ask(&session, "after a compaction").await), ["own_b", "own_c"]);
    assert_rebuilt(&session, &env.mock).await;
}

#[tokio::test]
async fn anthropic_gets_the_updates_between_two_answers_as_one_system_message() {
    let mut env = start_env(Api::Anthropic).await;
    deploy(&mut env, Api::Anthropic, &[("own_a", "Does A.")]).await;
    let session = env.session().await;
    env.ask(&session, "first").await;
    deploy(&mut env, Api::Anthropic, &[("own_b", "Does B.")]).await;
    let session = env.reopen(&session).await;
    session.set_mode("plan").await.unwrap();
    env.mock.script([Reply::error(401, "No.")]);
    super::ask(&session, "failed").await.unwrap_err();
    let sent = env.ask(&session, "second").await;

    let body = sent.json();
    let [.., failed, second, system] = &body["messages"].as_array().unwrap()[..] else { panic!() };
    assert_eq!([&failed["role"], &second["role"], &system["role"]], ["user", "user", "system"]);
    let blocks = system["content"].as_array().unwrap();
    let kinds: Vec<&Value> = blocks.iter().map(|block| &block["type"]).collect();
    assert_eq!(kinds, ["text", "tool_removal", "tool_addition"]);
    assert_eq!(blocks[2]["cache_control"], json!({"type": "ephemeral"}));
    assert!(sent.header("anthropic-beta").unwrap().starts_with("own-beta,"));
}

#[tokio::test]
async fn anthropic_gets_no_untrusted_reminder_as_a_system_message() {
    let mut env = start_env(Api::Anthropic).await;
    deploy(&mut env, Api::Anthropic, &[]).await;
    env.mock.script([Reply::say("No JSON."), Reply::say("{}")]);
    let prompt = onbook::Prompt::from("go").output_schema(json!({"type": "object"}));
    super::ask(&env.session().await, prompt).await.unwrap();
    let body = env.mock.last().json();
    let last = body["messages"].as_array().unwrap().last().unwrap();
    assert!(last["role"] == "user" && last.to_string().contains("does not fit"), "{last}");
}
