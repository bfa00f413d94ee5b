//! Behaviour specific to the Anthropic Messages API.

use onbook::{
    Anthropic, ErrorCode, Prompt, StopReason, Thinking, Usage,
    model::{DeltaStream, Model, Request},
};
use serde_json::{Value, json};

use super::{Fixture, ReplyOutcome, ask, note, start_env};
use crate::support::mock::{Api, CACHE_MARKER, DEFAULT_ANSWER, Mock, Reply, wire::block_events};

const BAD_SIGNATURE: &str = "messages.1.content.0: Invalid `signature` in `thinking` block";

/// The events of a message whose blocks have no deltas.
fn message(blocks: &[Value], reason: &str) -> Vec<Value> {
    let blocks =
        blocks.iter().enumerate().flat_map(|(index, one)| block_events(index, one.clone(), []));
    let end = json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    blocks.chain([end, json!({"type": "message_stop"})]).collect()
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[tokio::test]
async fn the_request_body_matches_exactly() {
    let fixture =
        Fixture::with(|mock| mock.anthropic().api_key(" sk-test\n").max_output_tokens(50)).await;
    let session = fixture.session().await;
    fixture.mock.script([Reply::say("One."), Reply::say("Two.")]);
    ask(&session, "First").await.unwrap();
    ask(&session, "Second").await.unwrap();
    ask(&session, Prompt::from("See").image("image/png", "AAAA")).await.unwrap();

    let sent = fixture.mock.last();
    let body = sent.text().replace(CACHE_MARKER, "@");
    let (head, rest) = body.split_once(r#","tools":[{"name":""#).unwrap();
    assert_eq!(head, r#"{"model":"mock","stream":true,"max_tokens":50"#);
    let expected = concat!(
        r#"[{"type":"text","text":"Be \"brief\"."@}],"messages":["#,
        r#"{"role":"user","content":[{"type":"text","text":"First"}]},"#,
        r#"{"role":"assistant","content":[{"type":"text","text":"One."}]},"#,
        r#"{"role":"user","content":[{"type":"text","text":"Second"@}]},"#,
        r#"{"role":"assistant","content":[{"type":"text","text":"Two."}]},"#,
        r#"{"role":"user","content":[{"type":"text","text":"See"},{"type":"image","source":"#,
        r#"{"type":"base64","media_type":"image/png","data":"AAAA"}@}]}]}"#,
    );
    assert_eq!(rest.split_once(r#"@}],"system":"#).unwrap().1, expected);
    let headers = ["x-api-key", "anthropic-version", "authorization"].map(|name| sent.header(name));
    assert_eq!(headers, [Some("sk-test"), Some("2023-06-01"), None]);
}

#[tokio::test]
async fn the_results_of_a_step_are_one_message_with_their_images_and_errors() {
    let env = start_env(Api::Anthropic).await;
    let with_image = json!({"text": "a", "images": [4]});
    env.mock.script([Reply::calls([("note", with_image), ("no such tool", note("b"))])]);
    let sent = env.ask(&env.session().await, "go").await;
    let source = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
    let expected = json!({"role": "user", "content": [
        {
            "type": "tool_result", "tool_use_id": sent.calls()[0].id,
            "content": [text("a"), {"type": "image", "source": source}],
        },
        {
            "type": "tool_result", "tool_use_id": sent.calls()[1].id, "is_error": true,
            "content": [text(&sent.results()[1])], "cache_control": {"type": "ephemeral"},
        },
    ]});
    assert_eq!(sent.json()["messages"].as_array().unwrap().last(), Some(&expected));
}

#[tokio::test]
async fn two_calls_with_the_same_index_are_kept_separate() {
    let env = start_env(Api::Anthropic).await;
    let call = |text| {
        let arguments = json!({"partial_json": note(text).to_string()});
        block_events(0, json!({"type": "tool_use", "name": "note"}), [arguments])
    };
    env.mock.script([Reply::events([call("a"), call("b"), message(&[], "tool_use")].concat())]);
    assert_eq!(env.ask(&env.session().await, "go").await.results(), ["a", "b"]);
}

#[tokio::test]
async fn the_thinking_budget_is_added_to_max_tokens() {
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens});
    for (thinking, expected, cap) in [
        (Thinking::Adaptive, json!({"type": "adaptive", "display": "summarized"}), 100),
        (Thinking::Budget(2000), budget(2000), 2100),
        (Thinking::Budget(1), budget(1024), 1124),
    ] {
        let fixture =
            Fixture::with(|mock| mock.anthropic().max_output_tokens(100).thinking(thinking)).await;
        ask(&fixture.session().await, "hi").await.unwrap();
        let body = fixture.mock.last().json();
        assert_eq!((&body["thinking"], &body["max_tokens"]), (&expected, &json!(cap)));
    }
}

#[tokio::test]
async fn thinking_is_sent_back_unchanged_and_only_to_the_same_model() {
    let fixture = Fixture::with(Mock::anthropic).await;
    let session = fixture.session().await;
    let blocks = [
        json!({"type": "thinking", "thinking": " First.\n", "signature": "one/+="}),
        json!({"type": "thinking", "thinking": "", "signature": "two"}),
        json!({"type": "redacted_thinking", "data": "three"}),
        text("So."),
        json!({"type": "thinking", "thinking": "Then.", "signature": "four"}),
    ];
    let call = json!({"type": "tool_use", "id": "x", "name": "note", "input": note("a")});
    fixture.mock.script([Reply::events(message(&[&blocks[..], &[call]].concat(), "tool_use"))]);
    ask(&session, "go").await.unwrap();
    let id = &fixture.mock.last().calls()[0].id;
    let call = json!({"type": "tool_use", "id": id, "name": "note", "input": note("a")});
    let answer = || fixture.mock.last().json()["messages"][1]["content"].clone();
    assert_eq!(answer(), json!([&blocks[..], std::slice::from_ref(&call)].concat()));

    session.set_model("other-anthropic").await.unwrap();
    ask(&session, "And you?").await.unwrap();
    assert_eq!(answer(), json!([text("So."), call]));
}

#[tokio::test]
async fn a_refused_signature_gets_one_retry_without_the_thinking() {
    let modified = "`thinking` or `redacted_thinking` blocks in the latest assistant message \
                    cannot be modified.";
    for wording in [BAD_SIGNATURE, modified] {
        let env = start_env(Api::Anthropic).await;
        let session = env.session().await;
        env.mock.intercept(move |sent| {
            sent.text().contains("stale").then(|| Reply::error(400, wording))
        });
        env.mock.script([Reply::call("note", note("a")).thinking("Hm.", "stale")]);
        env.ask(&session, "go").await;
        env.ask(&session, "again").await;
        let thoughts = env.mock.requests().into_iter().map(|sent| sent.reasoning().len());
        assert_eq!(thoughts.collect::<Vec<_>>(), [0, 1, 0, 0]);
    }
}

#[tokio::test]
async fn a_second_refusal_of_a_signature_ends_the_turn() {
    let env = start_env(Api::Anthropic).await;
    let refusal = Reply::error(400, BAD_SIGNATURE);
    let call = Reply::call("note", note("a")).thinking("Hm.", "stale");
    env.mock.script([call, refusal.clone(), refusal]);
    let error = ask(&env.session().await, "go").await.unwrap_err();
    assert_eq!((error.code(), env.mock.requests().len()), (ErrorCode::ModelError, 3));
    assert!(error.to_string().ends_with(BAD_SIGNATURE), "{error}");
}

#[tokio::test]
async fn thinking_that_a_new_system_prompt_invalidates_is_left_out() {
    let env = start_env(Api::Anthropic).await;
    let session = env.session().await;
    env.mock
        .script([Reply::say("One.").thinking("A.", "a"), Reply::say("Two.").thinking("B.", "b")]);
    env.ask(&session, "one").await;
    let before = env.ask(&session, "two").await.system();
    env.mock.intercept(move |sent| {
        let is_stale = sent.system() != before && sent.reasoning().contains(&"A.".into());
        is_stale.then(|| Reply::error(400, BAD_SIGNATURE))
    });
    env.install("style", "Be brief.").await;
    assert_eq!(env.ask(&session, "three").await.reasoning(), [""; 0]);
    let asked = env.mock.requests().len();
    env.ask(&session, "four").await;
    assert_eq!(env.mock.requests().len(), asked + 1);
}

#[tokio::test]
async fn each_stop_reason_is_mapped() {
    let fixture = Fixture::with(Mock::anthropic).await;
    for (reason, stop) in [
        ("end_turn", StopReason::EndTurn),
        ("stop_sequence", StopReason::EndTurn),
        ("pause_turn", StopReason::EndTurn),
        ("", StopReason::EndTurn),
        ("max_tokens", StopReason::MaxTokens),
        ("model_context_window_exceeded", StopReason::MaxTokens),
        ("refusal", StopReason::Refusal),
    ] {
        fixture.mock.script([Reply::events(message(&[text("A")], reason))]);
        let outcome = ask(&fixture.session().await, "hi").await.unwrap();
        assert_eq!((&*outcome.text, outcome.stop), ("A", stop), "{reason}");
    }
}

#[tokio::test]
async fn unknown_events_are_skipped_and_input_tokens_include_cached_ones() {
    let fixture = Fixture::with(Mock::anthropic).await;
    let usage = json!({
        "input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100,
        "output_tokens": 1,
    });
    let search = json!({"type": "server_tool_use", "name": "web_search", "input": {}});
    let start = [
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        json!({"type": "message_delta", "usage": {"input_tokens": null, "output_tokens": 7}}),
        json!({"type": "message_delta", "usage": {"output_tokens_details": {"thinking_tokens": 4}}}),
    ];
    let search =
        block_events(9, search, [json!({"type": "input_json_delta", "partial_json": "{}"})]);
    let harmless = [
        json!({}),
        json!({"type": "ping"}),
        json!({"type": "news", "error": null, "usage": null}),
        json!({"type": "content_block_delta"}),
        json!({"type": "content_block_delta", "delta": {"partial_json": null, "text": ""}}),
        json!({"type": "message_delta", "delta": {"stop_reason": null}, "usage": {}}),
    ];
    let real = start.into_iter().chain(search).chain(message(&[text(""), text("A")], "end_turn"));
    fixture
        .mock
        .script([Reply::events(real.flat_map(|one| harmless.clone().into_iter().chain([one])))]);
    let outcome = ask(&fixture.session().await, "hi").await.unwrap();
    assert_eq!(
        (&*outcome.text, outcome.usage),
        ("A", Usage::new(123, 100, 7).with_cache_write(20).with_reasoning(4))
    );
    assert_eq!(fixture.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_mid_stream_error_is_classified_by_its_type() {
    let fixture = Fixture::with(|mock| mock.anthropic().overflow_wording("runneth over")).await;
    let broken = |kind: &str, message: &str| {
        let error = json!({"type": "error", "error": {"type": kind, "message": message}});
        Reply::events(block_events(0, text("Half"), []).into_iter().chain([error]))
    };
    for kind in ["overloaded_error", "api_error", "timeout_error", "rate_limit_error"] {
        assert_eq!(fixture.cause_of_retry(broken(kind, "Busy")).await, "MOCK failed: Busy");
    }
    let no_key = "; no API key was sent: set ANTHROPIC_API_KEY (built-in provider only), \
                  api_key_env, or the key in code";
    for (kind, advice) in [
        ("invalid_request_error", ""),
        ("billing_error", "; check the account's plan and balance"),
        ("authentication_error", no_key),
    ] {
        let failed = ReplyOutcome::Failed(format!("MOCK failed: No{advice}"));
        assert_eq!(fixture.outcome_of(broken(kind, "No")).await, failed);
    }
    for overflow in [broken("request_too_large", "No"), broken("api_error", "It runneth over")] {
        assert_eq!(fixture.outcome_of(overflow).await, ReplyOutcome::Compacted);
    }
}

/// Drops the first message, so that the history starts with an answer.
struct DropsFirstMessage(Anthropic);

impl Model for DropsFirstMessage {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(&self, mut request: Request<'_>) -> DeltaStream {
        request.messages = &request.messages[usize::from(request.messages.len() > 1)..];
        self.0.stream(request)
    }
}

#[tokio::test]
async fn a_history_that_starts_with_an_answer_gets_a_placeholder_user_message() {
    let fixture = Fixture::with(|mock| DropsFirstMessage(mock.anthropic())).await;
    let session = fixture.session().await;
    ask(&session, "one").await.unwrap();
    ask(&session, "two").await.unwrap();
    assert_eq!(fixture.mock.last().texts(), ["[continued]", DEFAULT_ANSWER, "two"]);
}

#[tokio::test]
async fn a_failed_call_with_an_image_is_marked_in_text() {
    let env = start_env(Api::Anthropic).await;
    let failing = |images| ("note", json!({"text": "a", "fails": true, "images": images}));
    env.mock.script([Reply::calls([failing(json!([])), failing(json!([4]))])]);
    let sent = env.ask(&env.session().await, "go").await;
    assert_eq!(sent.results(), ["a", "[the call failed]\na\n[image]"]);
    assert_eq!(sent.text().matches(r#""is_error":true"#).count(), 1);
}
