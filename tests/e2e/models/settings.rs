//! Temperature, effort, output cap and step limit.

use onbook::{
    ConfiguredModel, Effort, ErrorCode, ModelSettings, Plugin, PluginUpdates, Profile, Prompt,
    Result, StopReason,
};
use serde_json::{Value, json};

use super::{
    add_fallback, answer_summaries, assert_rebuilt_exactly, configured, read, request_count,
    run_turn, set_tenant_model,
};
use crate::support::{
    chat::{Chat, assert_error},
    mock::{RecordedRequest, Reply},
};

fn settings() -> ModelSettings {
    ModelSettings::default()
}

/// The temperature, the effort and the cap of a request.
fn sent_settings(sent: &RecordedRequest) -> Value {
    let body = sent.json();
    json!([body["temperature"], body["reasoning_effort"], body["max_tokens"]])
}

async fn settings_of_turn(chat: &Chat, prompt: impl Into<Prompt>) -> Value {
    run_turn(chat, prompt).await.outcome();
    sent_settings(&chat.env.mock.last())
}

#[tokio::test]
async fn the_most_specific_of_each_setting_is_sent() -> Result<()> {
    let careful = Profile::new("careful", "Take care.");
    let careful = careful.settings(settings().temperature(0.2).effort(Effort::High));
    let chat = Chat::with("default", move |builder| builder.profile(careful.clone())).await;
    assert_eq!(settings_of_turn(&chat, "none").await, json!([null, null, null]));

    let of_model = settings().temperature(0.1).effort(Effort::Low).max_output_tokens(100);
    set_tenant_model(&chat, configured(&chat).settings(of_model)).await;
    assert_eq!(settings_of_turn(&chat, "model").await, json!([0.1, "low", 100]));

    chat.set_profile("careful").await?;
    assert_eq!(settings_of_turn(&chat, "profile").await, json!([0.2, "high", 100]));

    chat.set_settings(settings().temperature(0.3).max_output_tokens(300)).await?;
    assert_eq!(settings_of_turn(&chat, "session").await, json!([0.3, "high", 300]));

    let prompt = Prompt::new("turn").settings(settings().temperature(0.4));
    assert_eq!(settings_of_turn(&chat, prompt).await, json!([0.4, "high", 300]));
    assert_eq!(settings_of_turn(&chat, "next turn").await, json!([0.3, "high", 300]));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn a_sessions_settings_survive_a_restart_and_go_with_a_fork() -> Result<()> {
    let mut chat = Chat::start("default").await;
    let chosen = settings().temperature(0.7);
    chat.session = chat.env.create(chat.env.options().settings(chosen)).await;
    chat.restart().await;
    chat.session = chat.fork().await?;
    assert_eq!(chat.summary().await?.settings, chosen);
    assert_eq!(settings_of_turn(&chat, "a").await, json!([0.7, null, null]));
    Ok(())
}

#[tokio::test]
async fn a_turns_settings_reach_its_subagent_and_its_fallback() {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    let task = Reply::call("task", json!({ "prompt": "look" }));
    chat.script([task, Reply::say("Seen."), Reply::error(401, "Incorrect API key provided")]);
    run_turn(&chat, Prompt::new("a").settings(settings().temperature(0.4))).await.outcome();
    let all = [chat.env.mock.requests(), backup.requests()].concat();
    assert_eq!(Vec::from_iter(all.iter().map(sent_settings)), vec![json!([0.4, null, null]); 4]);
}

#[tokio::test]
async fn a_cap_for_answers_does_not_apply_to_a_summary() -> Result<()> {
    let chat = Chat::start("default").await;
    answer_summaries(&chat.env.mock);
    chat.set_settings(settings().max_output_tokens(5)).await?;
    chat.ask("a").await;
    chat.compact().await?;
    assert_eq!(chat.env.mock.last().json()["max_tokens"], 16_000);
    Ok(())
}

#[tokio::test]
async fn a_setting_that_cannot_be_taken_is_refused_before_anything_is_sent_or_stored() -> Result<()>
{
    let chat = Chat::start("default").await;
    set_tenant_model(&chat, chat.env.mock.anthropic()).await;
    let before = chat.export().await?;
    let cases = [
        (settings().temperature(-1.0), "temperature"),
        (settings().max_output_tokens(0), "max_output_tokens"),
        (settings().max_steps(0), "max_steps"),
        // The Messages API takes at most 1.
        (settings().temperature(1.5), "temperature"),
    ];
    for (bad, name) in cases {
        let code = ErrorCode::InvalidInput;
        let turn = async { chat.prompt(Prompt::new("a").settings(bad)).await?.finish().await };
        assert_error(turn.await, code, name);
        assert_error(chat.set_settings(bad).await, code, name);
        let sessions = chat.env.tenant.sessions();
        assert_error(sessions.create(chat.env.options().settings(bad)).await, code, name);
        let model = ConfiguredModel::new(chat.env.mock.anthropic()).settings(bad);
        assert_error(chat.env.runtime.tenant("other").model(model).open().await, code, name);
    }
    assert_eq!((chat.export().await?, request_count(&chat)), (before, 0));
    assert_eq!(chat.env.tenant.sessions().list(None, 10).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_most_specific_step_limit_ends_the_turn() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.env.files.write("project/notes.txt", "Notes.");
    chat.env.mock.intercept(|_| Some(read("notes.txt")));
    set_tenant_model(&chat, configured(&chat).settings(settings().max_steps(2))).await;
    let steps = async |prompt: Prompt| {
        let before = request_count(&chat);
        assert_eq!(run_turn(&chat, prompt).await.outcome().stop, StopReason::MaxSteps);
        request_count(&chat) - before
    };
    assert_eq!(steps("model".into()).await, 2);
    chat.set_settings(settings().max_steps(4)).await?;
    assert_eq!(steps("session".into()).await, 4);
    assert_eq!(steps(Prompt::new("turn").settings(settings().max_steps(1))).await, 1);
    Ok(())
}

#[tokio::test]
async fn a_profiles_new_settings_reach_a_live_session_unless_it_is_frozen() -> Result<()> {
    let cases =
        [(PluginUpdates::Live, 0.9), (PluginUpdates::Append, 0.9), (PluginUpdates::Frozen, 0.1)];
    for (choice, expected) in cases {
        let mut chat = Chat::start("default").await;
        let plugins = chat.env.tenant.plugins();
        let install = |temperature| {
            let profile = Profile::new("poet", "Rhyme.");
            let profile = profile.settings(settings().temperature(temperature));
            plugins.install_from_memory(Plugin::new("verse").profile(profile))
        };
        install(0.1).await?;
        let options = chat.env.options().profile("poet").plugin_updates(choice);
        chat.session = chat.env.create(options).await;
        assert_eq!(settings_of_turn(&chat, "a").await[0], 0.1);
        install(0.9).await?;
        assert_eq!(settings_of_turn(&chat, "b").await[0], expected, "{choice}");
    }
    Ok(())
}
