//! Turns against a real llama.cpp server, checked with its token counts.
//!
//! `.ci/run` starts one. It needs a single slot (`-np 1`) and a window of 4,096 tokens.

use std::{env, path::PathBuf};

use onbook::{
    Event, ModelSettings, OpenAi, OpenAiApi, Origin, PluginUpdates, Prompt, Session, Usage,
    model::Model,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::env::TestEnv;

const SERVER_WINDOW: u64 = 4096;
const ANSWER_TOKENS: u64 = 16;
/// Far more than the server's window, so that only its refusal can cause a compaction.
const CLAIMED_WINDOW: u64 = 1_000_000;
/// A request's last tokens may merge with the answer's first when both are sent again.
const BOUNDARY_TOKENS: u64 = 2;

/// The server has one prompt cache, so the tests take turns.
static SERVER: Mutex<()> = Mutex::const_new(());

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn an_answer_streams_and_the_next_turn_comes_from_the_prompt_cache() {
    let (env, _server) = start().await;
    env.tenant.plugins().install(plugin()).await.unwrap();
    let session = env.session().await;
    let (_, instructions) = &env.tenant.plugins().instructions().await.unwrap()[0];
    assert!(session.inspect().await.unwrap().agents[0].system_prompt.contains(instructions.trim()));

    let first = take_turn(&session, "Describe a lighthouse in a few sentences.").await;
    let second = take_turn(&session, "Now describe its keeper.").await;

    println!("first turn: {:?}\nsecond turn: {:?}", first.usage, second.usage);
    assert!(first.chunks > 1, "the answer came in {} pieces", first.chunks);
    assert!(second.usage.cached + BOUNDARY_TOKENS >= first.usage.input);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn a_plugin_change_keeps_the_prompt_cache_with_append() {
    let [before, after] = around_a_plugin_change(PluginUpdates::Append).await;
    assert!(after.cached + BOUNDARY_TOKENS >= before.input);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn a_plugin_change_invalidates_the_prompt_cache_with_live() {
    let [before, after] = around_a_plugin_change(PluginUpdates::Live).await;
    assert!(after.cached + NOTES_TOKENS < before.input);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn a_plan_that_overflows_the_window_compacts_and_keeps_its_reminder() {
    let (env, _server) = start().await;
    let session = env.create(env.options().mode("plan")).await;
    let plan = env.tenant.modes().into_iter().find(|mode| mode.id == "plan").unwrap();

    let mut turns = 1;
    while !take_turn(&session, &notes(&session)).await.compacted {
        turns += 1;
        assert!(
            turns * NOTES_TOKENS < 2 * SERVER_WINDOW,
            "no overflow; start the server with -c 4096"
        );
    }
    println!("turn {turns} overflowed");
    assert!(!take_turn(&session, "What comes next?").await.compacted);

    let transcript = session.transcript().await.unwrap();
    let reminder =
        transcript.iter().position(|message| message.text.contains(&plan.enter)).unwrap();
    let since: Vec<_> = transcript[reminder..].iter().map(|message| message.origin).collect();
    assert_eq!(transcript[0].origin, Origin::Checkpoint);
    // The reminder appears once, before the prompt that overflowed.
    assert_eq!(since, [Origin::Reminder, Origin::User, Origin::Model, Origin::User, Origin::Model]);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn the_messages_api_streams_and_reports_the_prompt_cache() {
    let (env, _server) = start().await;
    let model = onbook::Anthropic::new("any").base_url(&url()).unwrap();
    let tenant = env.runtime.tenant("default").model(model.max_output_tokens(ANSWER_TOKENS));
    tenant.open().await.unwrap();
    let session = env.session().await;

    let first = take_turn(&session, "Describe a lighthouse in a few sentences.").await;
    let second = take_turn(&session, "Now describe its keeper.").await;

    println!("first turn: {:?}\nsecond turn: {:?}", first.usage, second.usage);
    assert_eq!(env.tenant.models(), ["anthropic/any"]);
    assert!(first.chunks > 1, "the answer came in {} pieces", first.chunks);
    assert!(second.usage.cached + BOUNDARY_TOKENS >= first.usage.input);
    assert!(second.usage.input > second.usage.cached);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn a_conversation_over_the_responses_api_comes_from_the_prompt_cache() {
    let (env, _server) = start().await;
    env.runtime.tenant("default").model(model().api(OpenAiApi::Responses)).open().await.unwrap();
    let session = env.session().await;

    let first = take_turn(&session, &notes(&session)).await;
    let second = take_turn(&session, "How far is it?").await;

    println!("first turn: {:?}\nsecond turn: {:?}", first.usage, second.usage);
    assert!(last_body(&session).await["input"].is_array());
    assert!(first.chunks > 1, "the answer came in {} pieces", first.chunks);
    assert!(first.usage.cached + NOTES_TOKENS < first.usage.input);
    assert!(second.usage.cached + BOUNDARY_TOKENS >= first.usage.input);
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn structured_output_fits_its_schema_with_and_without_tools() {
    let (env, _server) = start().await;
    let bare = onbook::Profile::new("bare", "You sort tickets.").tools([""; 0]);
    env.runtime.tenant("default").profile(bare).open().await.unwrap();
    let schema = json!({
        "type": "object",
        "properties": {"team": {"enum": ["billing", "shipping"]}, "urgent": {"type": "boolean"}},
        "required": ["team", "urgent"],
        "additionalProperties": false,
    });
    for (options, has_tools) in [(env.options().profile("bare"), false), (env.options(), true)] {
        let session = env.create(options).await;
        let settings = ModelSettings::default().temperature(0.0).max_output_tokens(100);
        let prompt = Prompt::from("My parcel is late.").settings(settings);
        let turn = session.prompt(prompt.output_schema(schema.clone())).await.unwrap();
        let output = turn.finish().await.unwrap().output.unwrap();

        println!("with tools: {has_tools}, output: {output}");
        assert!(["billing", "shipping"].contains(&output["team"].as_str().unwrap()));
        assert!(output["urgent"].is_boolean() && output.as_object().unwrap().len() == 2);
        assert_eq!(session.requests(None, 9).await.unwrap().len(), 1);
        assert_eq!(last_body(&session).await["tools"].is_array(), has_tools);
    }
}

#[tokio::test]
#[ignore = "needs llama-server at ONBOOK_TEST_LLAMA_URL"]
async fn the_window_is_found_with_no_configuration() {
    let _server = SERVER.lock().await;
    // The server answers to any name, but lists only its own.
    let listed = OpenAi::new("model.gguf").base_url(&url()).unwrap();
    let messages = onbook::Anthropic::new("any").base_url(&url()).unwrap();
    for model in [&model() as &dyn Model, &listed, &messages] {
        assert_eq!(model.stated_window().await, Some(SERVER_WINDOW), "{}", model.name());
    }

    let env = TestEnv::with(|builder| builder.model(model())).await;
    let mut turn = env.session().await.prompt("Hello.").await.unwrap();
    let mut windows = Vec::new();
    while let Some(event) = turn.next().await {
        if let Event::Usage(usage) = event {
            windows.push(usage.context_window);
        }
    }
    assert_eq!(windows, [SERVER_WINDOW]);
}

fn url() -> String {
    env::var("ONBOOK_TEST_LLAMA_URL")
        .expect("set ONBOOK_TEST_LLAMA_URL to a URL such as http://127.0.0.1:8080/v1")
}

fn model() -> OpenAi {
    OpenAi::new("any").base_url(&url()).unwrap().max_output_tokens(ANSWER_TOKENS)
}

async fn last_body(session: &Session) -> Value {
    let id = session.requests(None, 1).await.unwrap()[0].id;
    session.request(id).await.unwrap().body.unwrap().parse().unwrap()
}

/// Starts a runtime, once the server is free.
async fn start() -> (TestEnv, MutexGuard<'static, ()>) {
    let server = SERVER.lock().await;
    let env = TestEnv::with(|builder| builder.model(model()).context_window(CLAIMED_WINDOW)).await;
    // The plugin may be a third party's, so none of its code runs and none of its hosts is reached.
    let tenant = env.runtime.tenant("default").allow_commands(false).allowed_hosts([""; 0]);
    tenant.open().await.unwrap();
    (env, server)
}

fn plugin() -> PathBuf {
    env::var_os("ONBOOK_TEST_PLUGIN").unwrap_or("examples/plugins/house-style".into()).into()
}

/// The usage of the turns on either side of the change.
async fn around_a_plugin_change(choice: PluginUpdates) -> [Usage; 2] {
    const RULE: &str = "Give every distance in leagues.";
    let (env, _server) = start().await;
    let session = env.create(env.options().plugin_updates(choice)).await;
    let before = take_turn(&session, &notes(&session)).await.usage;
    env.install("units", RULE).await;
    let after = take_turn(&session, "How far is it?").await.usage;

    println!("{choice}, before the change: {before:?}\n{choice}, after it: {after:?}");
    let system = session.inspect().await.unwrap().agents.remove(0).system_prompt;
    let history = session.transcript().await.unwrap();
    let found_in =
        (system.contains(RULE), history.iter().any(|message| message.text.contains(RULE)));
    assert_eq!(found_in, (choice == PluginUpdates::Live, choice == PluginUpdates::Append));
    [before, after]
}

/// A lower bound on the number of tokens in [`notes`].
const NOTES_TOKENS: u64 = 400;

/// A long prompt. It begins with the session's id, so no other session has put it in the cache.
fn notes(session: &Session) -> String {
    let line = |day| format!("On day {day} the ship sailed north along the coast.\n");
    format!("Log {}\n{}Summarise the voyage.", session.id(), String::from_iter((10..45).map(line)))
}

struct TurnStats {
    chunks: usize,
    compacted: bool,
    usage: Usage,
}

/// Runs a turn, and asserts that it has no warnings and its answer equals the streamed text.
async fn take_turn(session: &Session, prompt: &str) -> TurnStats {
    let mut turn = session.prompt(prompt).await.unwrap();
    let mut chunks = Vec::new();
    let mut compacted = false;
    while let Some(event) = turn.next().await {
        match event {
            Event::Text(chunk) => chunks.push(chunk),
            Event::Compacted => compacted = true,
            Event::Warning(warning) => panic!("{warning:?}"),
            _ => {}
        }
    }
    let outcome = turn.finish().await.unwrap();
    assert_eq!(chunks.concat(), outcome.text);
    TurnStats { chunks: chunks.len(), compacted, usage: outcome.usage }
}
