//! A rebuilt request is what the provider received.

use futures_util::{StreamExt, stream};
use onbook::{
    Echo, ErrorCode, Origin, PluginUpdates, PrefixBreak, Prompt, Result, Session, StopReason,
    Thinking,
    model::{Delta, DeltaStream, Model, Purpose, Request},
};
use serde_json::json;

use super::{latest, rebuilt};
use crate::support::{
    chat::{assert_refused, hiccup},
    mock::{Api, Reply, on_both_apis},
    world::World,
};

on_both_apis!(
    every_request_is_rebuilt_byte_for_byte,
    a_summary_in_pieces_is_rebuilt,
    a_request_keeps_the_media_that_were_evicted_later,
    a_body_outlives_its_models_settings,
);

async fn assert_exact(world: &World, session: &Session) {
    let bodies: Vec<_> = rebuilt(session).await.into_iter().map(|it| it.body.unwrap()).collect();
    assert_eq!(bodies, world.mock.requests().iter().map(|sent| sent.text()).collect::<Vec<_>>());
}

async fn every_request_is_rebuilt_byte_for_byte(api: Api) {
    let mut world = World::on(api, |builder| builder.compaction_tail(0)).await;
    world.files.write("project/notes.txt", "caf\u{e9} \"quoted\"\n".repeat(200));
    let session = world.session().await;
    world.mock.script([Reply::say("Yes.").thinking("Hm.", "sig")]);
    world.ask(&session, "first").await;
    world.install("style", "Be brief.").await;
    session.set_mode("plan").await.unwrap();
    world.run_tool(&session, "read", json!({"path": "notes.txt"})).await;
    world.run_tool(&session, "task", json!({"prompt": "look"})).await;
    world.mock.script([hiccup()]);
    world.ask(&session, "doomed").await;
    let doomed = session
        .transcript()
        .await
        .unwrap()
        .iter()
        .rfind(|it| it.origin == Origin::User)
        .unwrap()
        .id;
    session.compact().await.unwrap();
    world.ask(&session, "after the compaction").await;
    session.revert(doomed).await.unwrap();
    world.ask(&session, "after the revert").await;
    session.set_plugin_updates(PluginUpdates::Append).await.unwrap();
    world.install("tone", "Be kind.").await;
    world.ask(&session, "appended").await;
    world.restart().await;
    let fork = world.reopen(&session).await.fork().await.unwrap();
    assert_exact(&world, &world.tenant.sessions().get(session.id()).unwrap()).await;
    world.ask(&fork, "forked").await;

    // The neighbour could not claim the fork, which this runtime owns.
    let neighbour = world.neighbour().await;
    let fork = neighbour.tenant.sessions().get(fork.id()).unwrap();
    assert_exact(&world, &fork).await;
    let outline = rebuilt(&fork).await.into_iter().map(|it| {
        let agent = if it.summary.agent.to_string() == "main" { "" } else { "sub " };
        let broken = it.cache.broken_by.map_or("-", PrefixBreak::as_str);
        format!("{agent}{broken}")
    });
    assert_eq!(
        outline.collect::<Vec<_>>().join(", "),
        "-, rebind, -, -, sub -, -, -, -, -, compaction, revert, -, -"
    );
}

async fn a_summary_in_pieces_is_rebuilt(api: Api) {
    let world = World::on(api, |builder| builder.context_window(8_000).compaction_tail(0)).await;
    let session = world.session().await;
    // The last is too long for any request, so only its ends are sent.
    for length in [3_000, 3_000, 3_000, 12_000] {
        session.synthetic(&"word ".repeat(length), false).await.unwrap();
    }
    world.mock.script([Reply::call("read", json!({"path": "x"}))]);
    world.ask(&session, "go on").await;
    assert_exact(&world, &session).await;
    let requests = session.requests(None, 100).await.unwrap();
    let summaries = requests.iter().filter(|it| it.purpose == Purpose::Summary);
    let checkpoint = session.transcript().await.unwrap()[0].id;
    let answers: Vec<_> = summaries.map(|it| it.answer).collect();
    assert_eq!(answers, [Some(checkpoint), None, None, None, None]);
}

async fn a_request_keeps_the_media_that_were_evicted_later(api: Api) {
    let world = World::on(api, |builder| builder).await;
    let session = world.session().await;
    world.mock.script([Reply::error(400, "Could not process image")]);
    let turn = session.prompt(Prompt::from("See").image("image/png", "AAAA")).await.unwrap();
    turn.finish().await.unwrap();
    assert_exact(&world, &session).await;
    assert_eq!(latest(&session).await.cache.broken_by, Some(PrefixBreak::Eviction));
}

#[tokio::test]
async fn media_and_reasoning_are_rebuilt_across_providers_and_a_snapshot() -> Result<()> {
    let mut world = World::start().await;
    world.runtime.tenant("default").other_model(world.mock.anthropic()).open().await?;
    let session = world.session().await;
    for model in ["openai/mock", "anthropic/mock", "openai/mock", "anthropic/mock"] {
        session.set_model(model).await?;
        world.mock.script([Reply::say("Seen.").thinking("Hm.", "sig")]);
        let prompt = Prompt::from("See").image("image/png", "AAAA").audio("audio/wav", "BBBB");
        let prompt = prompt.file("a.pdf", "application/pdf", "CCCC");
        session.prompt(prompt.file("b.zip", "application/zip", "DDDD")).await?.finish().await?;
        // Records that add no message bring on a snapshot.
        for choice in [PluginUpdates::Append, PluginUpdates::Live].repeat(40) {
            session.set_plugin_updates(choice).await?;
        }
    }
    assert!(session.export().await?.matches(r#""snapshot""#).count() > 1);
    assert_exact(&world, &session).await;
    world.restart_with(|builder| builder.model(Echo::default())).await;
    assert_exact(&world, &world.tenant.sessions().get(session.id())?).await;
    Ok(())
}

async fn a_body_outlives_its_models_settings(api: Api) {
    let mut world = World::on(api, |builder| builder).await;
    let mock = world.mock.clone();
    let session = world.session().await;
    for thinking in [Thinking::Adaptive, Thinking::Budget(2_000)] {
        let mock = mock.clone();
        let deploy = world.restart_with(move |builder| match api {
            Api::OpenAi => builder.model(mock.model().named("my own").max_output_tokens(77)),
            Api::Anthropic => builder.model(mock.anthropic().named("x/y").thinking(thinking)),
        });
        deploy.await;
        world.ask(&world.reopen(&session).await, "a").await;
    }
    world.restart_with(|builder| builder.model(Echo::default())).await;
    assert_exact(&world, &world.tenant.sessions().get(session.id()).unwrap()).await;
}

struct Own(&'static str);

impl Model for Own {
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
async fn a_hosts_model_gives_a_body_only_while_its_recipe_stands() -> Result<()> {
    let mut world = World::with(|builder| builder.model(Own("v1"))).await;
    let session = world.session().await;
    session.prompt("a").await?.finish().await?;
    assert_eq!(latest(&session).await.body.as_deref(), Some("v1 1"));
    world.restart_with(|builder| builder.model(Own("v2"))).await;
    let request = latest(&world.tenant.sessions().get(session.id())?).await;
    assert_eq!((request.body, &*request.messages[0].message.text), (None, "a"));
    Ok(())
}

#[tokio::test]
async fn requests_are_paged_and_other_ids_are_refused() -> Result<()> {
    let world = World::start().await;
    let session = world.session().await;
    for prompt in ["a", "b", "c"] {
        world.ask(&session, prompt).await;
    }
    let all = session.requests(None, 9).await?;
    assert_eq!(session.requests(None, 2).await?, all[..2]);
    assert_eq!(session.requests(Some(all[1].id), 2).await?, all[2..]);
    assert_eq!(all[0].answer, session.transcript().await?.last().map(|last| last.id));
    for id in [0, 1, all[0].id + 1, u64::MAX] {
        assert_refused(session.request(id).await, ErrorCode::RequestNotFound, "list its requests");
    }
    Ok(())
}
