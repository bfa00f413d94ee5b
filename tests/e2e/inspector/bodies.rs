//! A rebuilt request must equal the one that the provider received.

use futures_util::{StreamExt, stream};
use onbook::{
    Echo, ErrorCode, Origin, PluginUpdates, PrefixBreak, Prompt, Result, Session, StopReason,
    Thinking,
    model::{Delta, DeltaStream, Model, Purpose, Request},
};
use serde_json::json;

use super::{last_request, rebuilt_requests};
use crate::support::{
    chat::{assert_error, retryable_error},
    env::TestEnv,
    mock::{Api, Reply, on_every_api},
};

on_every_api!(
    every_request_is_rebuilt_byte_for_byte,
    a_chunked_summary_request_is_rebuilt,
    a_request_keeps_the_media_that_were_evicted_later,
    a_body_is_rebuilt_after_model_settings_change,
);

async fn assert_rebuilt_exactly(env: &TestEnv, session: &Session) {
    let bodies: Vec<_> =
        rebuilt_requests(session).await.into_iter().map(|it| it.body.unwrap()).collect();
    assert_eq!(bodies, env.mock.requests().iter().map(|sent| sent.text()).collect::<Vec<_>>());
}

async fn every_request_is_rebuilt_byte_for_byte(api: Api) {
    let mut env = TestEnv::on(api, |builder| builder.compaction_tail(0)).await;
    env.files.write("project/notes.txt", "caf\u{e9} \"quoted\"\n".repeat(200));
    let session = env.session().await;
    env.mock.script([Reply::say("Yes.").thinking("Hm.", "sig")]);
    env.ask(&session, "first").await;
    env.install("style", "Be brief.").await;
    session.set_mode("plan").await.unwrap();
    env.run_tool(&session, "read", json!({"path": "notes.txt"})).await;
    env.run_tool(&session, "task", json!({"prompt": "look"})).await;
    env.mock.script([retryable_error()]);
    env.ask(&session, "doomed").await;
    let reverted = session
        .transcript()
        .await
        .unwrap()
        .iter()
        .rfind(|it| it.origin == Origin::User)
        .unwrap()
        .id;
    session.compact().await.unwrap();
    env.ask(&session, "after the compaction").await;
    session.revert(reverted).await.unwrap();
    env.ask(&session, "after the revert").await;
    session.set_plugin_updates(PluginUpdates::Append).await.unwrap();
    env.install("tone", "Be kind.").await;
    env.ask(&session, "appended").await;
    env.restart().await;
    let fork = env.reopen(&session).await.fork().await.unwrap();
    assert_rebuilt_exactly(&env, &env.tenant.sessions().get(session.id()).unwrap()).await;
    env.ask(&fork, "forked").await;

    // The other process must inspect the fork without claiming it, since this runtime owns it.
    let other_process = env.second_process().await;
    let fork = other_process.tenant.sessions().get(fork.id()).unwrap();
    assert_rebuilt_exactly(&env, &fork).await;
    let outline = rebuilt_requests(&fork).await.into_iter().map(|it| {
        let agent = if it.summary.agent.to_string() == "main" { "" } else { "sub " };
        let broken = it.cache.broken_by.map_or("-", PrefixBreak::as_str);
        format!("{agent}{broken}")
    });
    assert_eq!(
        outline.collect::<Vec<_>>().join(", "),
        "-, rebind, -, -, sub -, -, -, -, -, compaction, revert, -, -"
    );
}

async fn a_chunked_summary_request_is_rebuilt(api: Api) {
    let env = TestEnv::on(api, |builder| builder.context_window(8_000).compaction_tail(0)).await;
    let session = env.session().await;
    // The last is too long for any request, so only its ends are sent.
    for length in [3_000, 3_000, 3_000, 12_000] {
        session.synthetic(&"word ".repeat(length), false).await.unwrap();
    }
    env.mock.script([Reply::call("read", json!({"path": "x"}))]);
    env.ask(&session, "go on").await;
    assert_rebuilt_exactly(&env, &session).await;
    let requests = session.requests(None, 100).await.unwrap();
    let summaries = requests.iter().filter(|it| it.purpose == Purpose::Summary);
    let checkpoint = session.transcript().await.unwrap()[0].id;
    let answers: Vec<_> = summaries.map(|it| it.answer).collect();
    assert_eq!(answers, [Some(checkpoint), None, None, None, None]);
}

async fn a_request_keeps_the_media_that_were_evicted_later(api: Api) {
    let env = TestEnv::on(api, |builder| builder).await;
    let session = env.session().await;
    env.mock.script([Reply::error(400, "Could not process image")]);
    let turn = session.prompt(Prompt::from("See").image("image/png", "AAAA")).await.unwrap();
    turn.finish().await.unwrap();
    assert_rebuilt_exactly(&env, &session).await;
    assert_eq!(last_request(&session).await.cache.broken_by, Some(PrefixBreak::Eviction));
}

#[tokio::test]
async fn media_and_reasoning_are_rebuilt_across_providers_and_a_snapshot() -> Result<()> {
    let mut env = TestEnv::start().await;
    env.runtime.tenant("default").other_model(env.mock.anthropic()).open().await?;
    let session = env.session().await;
    for model in ["openai/mock", "anthropic/mock", "openai/mock", "anthropic/mock"] {
        session.set_model(model).await?;
        env.mock.script([Reply::say("Seen.").thinking("Hm.", "sig")]);
        let prompt = Prompt::from("See").image("image/png", "AAAA").audio("audio/wav", "BBBB");
        let prompt = prompt.file("a.pdf", "application/pdf", "CCCC");
        session.prompt(prompt.file("b.zip", "application/zip", "DDDD")).await?.finish().await?;
        // Write enough records without messages to trigger a snapshot.
        for choice in [PluginUpdates::Append, PluginUpdates::Live].repeat(40) {
            session.set_plugin_updates(choice).await?;
        }
    }
    assert!(session.export().await?.matches(r#""snapshot""#).count() > 1);
    assert_rebuilt_exactly(&env, &session).await;
    env.restart_with(|builder| builder.model(Echo::default())).await;
    assert_rebuilt_exactly(&env, &env.tenant.sessions().get(session.id())?).await;
    Ok(())
}

async fn a_body_is_rebuilt_after_model_settings_change(api: Api) {
    let mut env = TestEnv::on(api, |builder| builder).await;
    let mock = env.mock.clone();
    let session = env.session().await;
    for thinking in [Thinking::Adaptive, Thinking::Budget(2_000)] {
        let mock = mock.clone();
        let deploy = env.restart_with(move |builder| match api {
            Api::OpenAi => builder.model(mock.model().named("my own").max_output_tokens(77)),
            Api::Responses => builder.model(mock.responses().named("a/b").max_output_tokens(77)),
            Api::Anthropic => builder.model(mock.anthropic().named("x/y").thinking(thinking)),
        });
        deploy.await;
        env.ask(&env.reopen(&session).await, "a").await;
    }
    env.restart_with(|builder| builder.model(Echo::default())).await;
    assert_rebuilt_exactly(&env, &env.tenant.sessions().get(session.id()).unwrap()).await;
}

struct CustomModel(&'static str);

impl Model for CustomModel {
    fn name(&self) -> &str {
        "own"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        stream::iter([Ok(Delta::Text("ok".into())), Ok(Delta::Stop(StopReason::EndTurn))]).boxed()
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        Some(format!("{} {}", self.0, request.messages.len()))
    }

    fn recipe(&self) -> String {
        self.0.to_owned()
    }
}

#[tokio::test]
async fn a_custom_models_body_is_rebuilt_only_while_its_recipe_is_unchanged() -> Result<()> {
    let mut env = TestEnv::with(|builder| builder.model(CustomModel("v1"))).await;
    let session = env.session().await;
    session.prompt("a").await?.finish().await?;
    assert_eq!(last_request(&session).await.body.as_deref(), Some("v1 1"));
    env.restart_with(|builder| builder.model(CustomModel("v2"))).await;
    let request = last_request(&env.tenant.sessions().get(session.id())?).await;
    assert_eq!((request.body, &*request.messages[0].message.text), (None, "a"));
    Ok(())
}

#[tokio::test]
async fn requests_are_paginated_and_unknown_ids_are_refused() -> Result<()> {
    let env = TestEnv::start().await;
    let session = env.session().await;
    for prompt in ["a", "b", "c"] {
        env.ask(&session, prompt).await;
    }
    let all = session.requests(None, 9).await?;
    assert_eq!(session.requests(None, 2).await?, all[..2]);
    assert_eq!(session.requests(Some(all[1].id), 2).await?, all[2..]);
    assert_eq!(all[0].answer, session.transcript().await?.last().map(|last| last.id));
    for id in [0, 1, all[0].id + 1, u64::MAX] {
        assert_error(session.request(id).await, ErrorCode::RequestNotFound, "list its requests");
    }
    Ok(())
}
