//! `onbook::testing`, as a host's own tests use it.

use onbook::{
    ConfiguredModel, Effort, Event, FailureKind, ModeId, ModelSettings, Origin, Prompt, Result,
    Runtime, Session, SessionOptions, StopReason, Usage,
    model::{Model, ModelError},
    testing::{Answer, ScriptedModel, TestCaller},
};
use serde_json::json;

use crate::support::scratch::ScratchDir;

async fn start(model: impl Model, files: &ScratchDir) -> Result<(Runtime, Session)> {
    let runtime = Runtime::builder().model(model).instructions("Be brief.").start().await?;
    let sessions = runtime.tenant("default").open().await?.sessions();
    Ok((runtime, sessions.create(SessionOptions::new(files.project())).await?))
}

#[tokio::test]
async fn a_scripted_turn_runs_real_tools_and_its_requests_are_recorded() -> Result<()> {
    let files = ScratchDir::new();
    files.write("project/a.txt", "apples");
    let calls = Answer::reasoning("Look.")
        .and_call("read", json!({"path": "a.txt"}))
        .and_call("read", json!({"path": "missing.txt"}));
    let model = ScriptedModel::new([
        calls.usage(Usage::new(900, 0, 5)),
        Answer::json(json!(7)).usage(Usage::new(950, 900, 1)),
    ]);
    let (_runtime, session) = start(model.clone(), &files).await?;
    let settings =
        ModelSettings::default().effort(Effort::Low).temperature(0.5).max_output_tokens(99);
    let schema = json!({"type": "integer"});
    let prompt = Prompt::new("How many?").settings(settings).output_schema(schema.clone());
    let outcome = session.prompt(prompt).await?.finish().await?;
    assert_eq!((outcome.output, outcome.usage), (Some(json!(7)), Usage::new(1850, 900, 6)));

    let last = model.requests().remove(1);
    assert_eq!((last.settings, &last.output_schema), (settings, &Some(schema)));
    assert!(last.system.contains("Be brief.") && last.session == *session.id());
    assert_eq!(last.texts(Origin::User), ["How many?"]);
    assert!(last.texts(Origin::Tool)[0].contains("apples"));
    let [.., answer, _, failed] = &last.messages[..] else { panic!("{last:?}") };
    assert!(answer.calls[1].arguments["path"] == "missing.txt" && failed.is_error);
    let read = last.tools.iter().find(|tool| tool.name == "read").unwrap();
    assert!(!read.description.is_empty() && read.schema["properties"]["path"].is_object());
    Ok(())
}

#[tokio::test]
async fn scripted_failures_are_retried_and_lead_to_a_fallback() -> Result<()> {
    let outage = || ModelError::transient("down");
    let first =
        ScriptedModel::new([Answer::text("Half").and_failure(outage()), Answer::failure(outage())]);
    let spare =
        ScriptedModel::new([Answer::text("Whole").stop(StopReason::MaxTokens)]).named("spare");
    let files = ScratchDir::new();
    let (_runtime, session) =
        start(ConfiguredModel::new(first.clone()).fallback(spare), &files).await?;
    let mut turn = session.prompt("Go").await?;
    let mut seen = Vec::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Text(text) => seen.push(text),
            Event::Warning(warning) => seen.push(warning.code.to_string()),
            _ => {}
        }
    }
    assert_eq!(seen, ["Half", "model-retry", "model-fallback", "Whole"]);
    assert_eq!((turn.finish().await?.stop, first.remaining()), (StopReason::MaxTokens, 0));
    Ok(())
}

#[tokio::test]
async fn a_script_that_has_run_out_fails_the_turn_at_once() -> Result<()> {
    let model = ScriptedModel::new([]);
    let files = ScratchDir::new();
    let (_runtime, session) = start(model.clone(), &files).await?;
    let error = session.prompt("One").await?.finish().await.unwrap_err();
    assert!(error.to_string().contains("no answer for request 1"), "{error}");
    assert_eq!(
        (error.model_failure().unwrap().kind, model.requests().len()),
        (FailureKind::Other, 1)
    );

    model.push(Answer::text("Now"));
    assert_eq!(session.prompt("Two").await?.finish().await?.text, "Now");
    Ok(())
}

#[tokio::test]
async fn a_test_callers_contexts_describe_its_session() -> Result<()> {
    let caller = TestCaller::new()
        .tenant("acme".parse()?)
        .user("ada")
        .mode(ModeId::plan())
        .cwd("/a")
        .folder("/b");
    let hook = caller.hook_context(Some("frozen"));
    assert_eq!((hook.told(), hook.caller().user()), (Some("frozen"), Some("ada")));
    assert!(*hook.caller().tenant() == "acme" && *hook.caller().mode() == "plan");

    let (tool, mut shown) = caller.tool_context();
    assert_eq!(
        [tool.caller().cwd(), &tool.caller().folders()[0]],
        ["/a", "/b"].map(std::path::Path::new)
    );
    for _ in 0..10_000 {
        tool.show("x").await;
    }
    assert_eq!((shown.take().len(), shown.take().len()), (10_000, 0));
    Ok(())
}
