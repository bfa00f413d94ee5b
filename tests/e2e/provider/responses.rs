//! Behaviour specific to OpenAI's Responses API.

use onbook::{Prompt, StopReason, Usage};
use serde_json::{Value, json};

use super::{Fixture, ReplyOutcome, ask, assert_rebuilt, note, start_env};
use crate::support::mock::{Api, Mock, Reply};

/// A response whose items come whole, with no deltas.
fn response(items: &[Value], end: Value) -> Reply {
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    Reply::events(items.iter().map(done).chain([end]))
}

fn completed() -> Value {
    json!({"type": "response.completed", "response": {}})
}

fn incomplete(reason: &str) -> Value {
    json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}})
}

fn message(text: &str, phase: &str) -> Value {
    json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
}

fn reasoning(id: &str) -> Value {
    json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": "a:b/+="})
}

#[tokio::test]
async fn the_request_body_matches_exactly() {
    let fixture =
        Fixture::with(|mock| mock.responses().api_key("sk-test").max_output_tokens(50)).await;
    let session = fixture.session().await;
    fixture.mock.script([Reply::say("One.").thinking("Hm.", "sig")]);
    ask(&session, "First").await.unwrap();
    let prompt = Prompt::from("See").image("image/png", "AAAA").audio("audio/mp3", "BBBB");
    ask(&session, prompt.file("a.pdf", "application/pdf", "CCCC")).await.unwrap();

    let sent = fixture.mock.last();
    let expected = concat!(
        r#"{"model":"mock","stream":true,"store":false,"include":["reasoning.encrypted_content"],"#,
        r#""max_output_tokens":50,"tools":[…],"instructions":"Be \"brief\".","input":["#,
        r#"{"type":"message","role":"user","content":"First"},"#,
        r#"{"type":"reasoning","id":"rs_0","summary":[{"type":"summary_text","text":"Hm."}],"#,
        r#""encrypted_content":"sig"},{"type":"message","role":"assistant","content":"One."},"#,
        r#"{"type":"message","role":"user","content":[{"type":"input_text","text":"See"},"#,
        r#"{"type":"input_image","detail":"auto","image_url":"data:image/png;base64,AAAA"},"#,
        r#"{"type":"input_audio","audio_url":"data:audio/mpeg;base64,BBBB"},"#,
        r#"{"type":"input_file","filename":"a.pdf","file_data":"data:application/pdf;base64,CCCC"}]}]}"#,
    );
    let (head, rest) = sent.text().split_once(r#"{"type":"function""#).unwrap();
    assert_eq!(format!("{head}…{}", &rest[rest.find(r#"],"instructions""#).unwrap()..]), expected);
    assert_eq!(sent.header("authorization"), Some("Bearer sk-test"));
}

#[tokio::test]
async fn reasoning_and_phases_go_back_in_order_and_only_to_the_same_model() {
    let env = start_env(Api::Responses).await;
    let other = env.mock.responses().named("other");
    env.runtime.tenant("default").other_model(other).open().await.unwrap();
    let session = env.session().await;
    let arguments = note("a").to_string();
    let call = json!({"type": "function_call", "name": "note", "arguments": arguments});
    let content = json!([{"type": "reasoning_text", "text": "Open."}]);
    let plain = json!({"type": "reasoning", "id": "rs_b", "summary": [], "content": content});
    let first = [reasoning("rs_a"), message("Looking.", "commentary"), plain.clone(), call];
    env.mock.script([
        response(&first, completed()),
        response(
            &[message("Found.", "final_answer"), reasoning("rs_c")],
            incomplete("max_output_tokens"),
        ),
    ]);
    ask(&session, "go").await.unwrap();
    let sent = env.ask(&session, "again").await;

    let id = &sent.calls()[0].id;
    let said = |text, phase| json!({"type": "message", "role": "assistant", "content": text, "phase": phase});
    let expected = [
        reasoning("rs_a"),
        said("Looking.", "commentary"),
        plain,
        json!({"type": "function_call", "call_id": id, "name": "note", "arguments": arguments}),
        json!({"type": "function_call_output", "call_id": id, "output": "a"}),
        said("Found.", "final_answer"),
        json!({"type": "message", "role": "user", "content": "again"}),
    ];
    assert!(sent.json()["input"].as_array().unwrap().ends_with(&expected), "{}", sent.text());

    session.set_model("other").await.unwrap();
    let sent = env.ask(&session, "And you?").await;
    assert!(sent.reasoning().is_empty() && !sent.text().contains(r#""phase""#));
    assert_rebuilt(&session, &env.mock).await;
}

#[tokio::test]
async fn only_a_reminder_without_a_projects_text_has_the_developers_role() {
    let env = start_env(Api::Responses).await;
    let session = env.create(env.options().mode("plan")).await;
    env.mock.script([Reply::say("No JSON."), Reply::say("{}")]);
    ask(&session, Prompt::from("go").output_schema(json!({"type": "object"}))).await.unwrap();
    let body = env.mock.last().json();
    let role_of = |text: &str| {
        let mut items = body["input"].as_array().unwrap().iter();
        items.rfind(|item| item["content"].as_str().unwrap().contains(text)).unwrap()["role"]
            .clone()
    };
    let plan = env.tenant.modes().into_iter().find(|mode| mode.id == "plan").unwrap();
    assert_eq!(role_of(&plan.enter), "developer");
    // This reminder quotes the conversation.
    assert_eq!(role_of("does not fit"), "user");
}

#[tokio::test]
async fn each_ending_is_mapped_and_usage_has_cache_writes_and_reasoning() {
    let fixture = Fixture::with(Mock::responses).await;
    let usage = json!({
        "input_tokens": 90, "input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 30},
        "output_tokens": 12, "output_tokens_details": {"reasoning_tokens": 8}, "total_tokens": 102,
    });
    for (mut end, stop) in [
        (completed(), StopReason::EndTurn),
        (incomplete("max_output_tokens"), StopReason::MaxTokens),
        (incomplete("reasoning_deadline_exceeded"), StopReason::MaxTokens),
        (incomplete("content_filter"), StopReason::Refusal),
    ] {
        end["response"]["usage"] = usage.clone();
        let items =
            [message("A", "commentary"), json!({"type": "news"}), message("B", "final_answer")];
        fixture.mock.script([response(&items, end)]);
        let outcome = ask(&fixture.session().await, "hi").await.unwrap();
        let usage = Usage::new(90, 50, 12).with_cache_write(30).with_reasoning(8);
        assert_eq!((&*outcome.text, outcome.stop, outcome.usage), ("A\n\nB", stop, usage));
    }
}

#[tokio::test]
async fn a_failed_response_is_classified_by_its_code() {
    let fixture = Fixture::with(Mock::responses).await;
    let failed = |code| {
        let error = json!({"code": code, "message": "No"});
        response(&[], json!({"type": "response.failed", "response": {"error": error}}))
    };
    let event = Reply::events([json!({"type": "error", "code": "server_error", "message": "No"})]);
    for reply in [failed("server_error"), failed("rate_limit_exceeded"), event] {
        assert_eq!(fixture.cause_of_retry(reply).await, "MOCK failed: No");
    }
    for (code, expected) in [
        ("context_length_exceeded", ReplyOutcome::Compacted),
        ("invalid_prompt", ReplyOutcome::Failed("MOCK failed: No".into())),
        ("bio_policy", ReplyOutcome::Answered("The model's provider declined: No".into())),
    ] {
        assert_eq!(fixture.outcome_of(failed(code)).await, expected, "{code}");
    }
}

#[tokio::test]
async fn encrypted_reasoning_that_the_server_cannot_read_is_left_out() {
    let env = start_env(Api::Responses).await;
    let error = json!({"error": {"code": "invalid_encrypted_content", "message": "No"}});
    env.mock
        .intercept(move |sent| sent.text().contains("stale").then(|| Reply::status(400, &error)));
    env.mock.script([Reply::call("note", note("a")).thinking("Hm.", "stale")]);
    let session = env.session().await;
    env.ask(&session, "go").await;
    env.ask(&session, "again").await;
    let thoughts = env.mock.requests().into_iter().map(|sent| sent.reasoning().len());
    assert_eq!(Vec::from_iter(thoughts), [0, 1, 0, 0]);
}

#[tokio::test]
async fn a_model_that_does_not_reason_is_no_longer_asked_for_its_reasoning() {
    let env = start_env(Api::Responses).await;
    env.mock.intercept(|sent| {
        let refusal = Reply::error(400, "Encrypted content is not supported with this model.");
        sent.json().get("include").map(|_| refusal)
    });
    let session = env.session().await;
    env.ask(&session, "one").await;
    env.ask(&session, "two").await;
    assert_eq!(env.mock.requests().len(), 3);
    assert_rebuilt(&session, &env.mock).await;
}
