//! Tool calls in the Chat Completions API, as real servers send and take them.

use serde_json::{Value, json};

use super::{note, start_env};
use crate::support::mock::{Api, RecordedRequest, Reply, finish_frame, wire::delta_frame};

/// A fragment of a call. A negative index and a `-` stand for a field that is missing.
fn fragment((index, id, name, arguments): (i64, &str, &str, &str)) -> Value {
    let given = |text: &str| (text != "-").then(|| text.to_owned());
    let function = json!({"name": given(name), "arguments": given(arguments)});
    json!({"index": (index >= 0).then_some(index), "id": given(id), "function": function})
}

#[tokio::test]
async fn two_calls_are_separated_however_they_are_streamed() {
    const A: &str = r#"{"text":"a\"}{"}"#;
    const B: &str = r#"{"text":"b"}"#;
    let (a1, a2) = A.split_at(13);
    let (b1, b2) = B.split_at(4);
    let variants: [(&str, &[_]); 11] = [
        (
            "interleaved",
            &[(0, "x", "note", a1), (1, "y", "note", b1), (0, "-", "-", a2), (1, "-", "-", b2)],
        ),
        (
            "interleaved by id",
            &[(-1, "x", "note", a1), (-1, "y", "note", b1), (-1, "x", "-", a2), (-1, "y", "-", b2)],
        ),
        ("one index", &[(0, "x", "note", a1), (0, "-", "-", a2), (0, "y", "note", B)]),
        ("no index or id", &[(-1, "", "note", A), (-1, "", "note", "-"), (-1, "-", "-", B)]),
        ("one id", &[(1, "x", "note", A), (7, "x", "note", B)]),
        ("one index and id", &[(0, "x", "note", A), (0, "x", "note", B)]),
        (
            "a name in every frame",
            &[(0, "x", "note", a1), (0, "", "note", a2), (0, "", "note", ""), (1, "y", "note", B)],
        ),
        ("an id for every frame", &[(0, "x", "note", a1), (0, "y", "", a2), (1, "z", "note", B)]),
        ("a name in pieces", &[(0, "x", "no", "-"), (0, "-", "te", A), (1, "y", "note", B)]),
        (
            "a late name",
            &[(0, "x", "-", a1), (0, "-", "note", a2), (1, "y", "-", "-"), (1, "-", "note", B)],
        ),
        (
            "a call sent twice",
            &[(0, "x", "note", a1), (0, "-", "-", a2), (0, "x", "note", A), (1, "y", "note", B)],
        ),
    ];
    let env = start_env(Api::OpenAi).await;
    for (variant, fragments) in variants {
        for end in [finish_frame("tool_calls"), finish_frame("stop"), "[DONE]".into()] {
            let frames =
                fragments.iter().map(|&one| delta_frame(json!({"tool_calls": [fragment(one)]})));
            env.mock.script([Reply::frames(frames.chain([end]))]);
            let sent = env.ask(&env.session().await, "go").await;
            assert_eq!(sent.results(), [r#"a"}{"#, "b"], "{variant}");
        }
    }
}

#[tokio::test]
async fn arguments_may_be_null_or_an_object() {
    let env = start_env(Api::OpenAi).await;
    let call = |index, arguments| json!({"index": index, "function": {"name": "note", "arguments": arguments}});
    let calls = json!({"tool_calls": [call(0, Value::Null), null, call(1, note("b"))]});
    env.mock.script([Reply::frames([delta_frame(calls), finish_frame("tool_calls")])]);
    let calls = env.ask(&env.session().await, "go").await.calls();
    assert_eq!(
        Vec::from_iter(calls.into_iter().map(|call| call.arguments)),
        [json!({}), note("b")]
    );
}

#[tokio::test]
async fn images_follow_the_last_result_of_their_step() {
    let env = start_env(Api::OpenAi).await;
    let with_image = json!({"text": "a", "images": [4]});
    env.mock.script([Reply::calls([("note", with_image), ("note", note("b"))])]);
    let sent = env.ask(&env.session().await, "go").await;
    let a = &sent.calls()[0].id;
    let b = &sent.calls()[1].id;
    let expected = [
        json!({"role": "tool", "tool_call_id": a, "content": "a\n[image]"}),
        json!({"role": "tool", "tool_call_id": b, "content": "b"}),
        json!({"role": "user", "content": [
            {"type": "text", "text": format!("From the result of tool call {a}:")},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ]}),
    ];
    assert_eq!(sent.json()["messages"].as_array().unwrap().last_chunk(), Some(&expected));
}

#[tokio::test]
async fn reasoning_is_sent_back_in_the_field_that_it_came_in() {
    let env = start_env(Api::OpenAi).await;
    let session = env.session().await;
    let deltas = [json!({"reasoning": "H"}), json!({"reasoning": "m.", "content": "Yes."})];
    env.mock.script([Reply::frames(deltas.map(delta_frame).into_iter().chain(["[DONE]".into()]))]);
    env.ask(&session, "one").await;
    let sent = env.ask(&session, "two").await;
    let expected = r#"{"role":"assistant","content":"Yes.","reasoning":"Hm."}"#;
    assert!(sent.text().contains(expected), "{}", sent.text());
}

fn signed(signature: &str) -> Value {
    json!({"google": {"thought_signature": signature}})
}

/// The last answer with calls in the latest request.
fn step(sent: &RecordedRequest) -> Value {
    let messages = sent.json()["messages"].take();
    messages.as_array().unwrap().iter().rfind(|it| it["tool_calls"].is_array()).unwrap().clone()
}

fn streamed(deltas: impl IntoIterator<Item = Value>) -> Reply {
    Reply::frames(deltas.into_iter().map(delta_frame).chain([finish_frame("stop")]))
}

#[tokio::test]
async fn a_thought_signature_is_sent_back_with_its_call_to_the_same_model() {
    let mut env = start_env(Api::OpenAi).await;
    let session = env.session().await;
    let mut calls = [0, 1, 2].map(|index| fragment((index, "-", "note", "{}")));
    calls[0]["extra_content"] = signed("fi\"rst");
    let late = json!({"index": 2, "extra_content": signed("third")});
    let deltas = calls.into_iter().chain([late]).map(|call| json!({"tool_calls": [call]}));
    env.mock.script([streamed([json!({"reasoning_content": "Hm."})].into_iter().chain(deltas))]);
    let before = env.ask(&session, "go").await;
    let extras = |sent| [0, 1, 2].map(|at| step(sent)["tool_calls"][at]["extra_content"].take());
    assert_eq!(extras(&before), [signed("fi\"rst"), Value::Null, signed("third")]);
    assert_eq!(before.reasoning(), ["Hm."]);

    env.restart().await;
    let session = env.reopen(&session).await;
    assert!(env.ask(&session, "again").await.extends(&before));
    let other = env.mock.model().named("other");
    env.runtime.tenant("default").other_model(other).open().await.unwrap();
    session.set_model("other").await.unwrap();
    assert!(!env.ask(&session, "and you?").await.text().contains("extra_content"));
}

#[tokio::test]
async fn a_thought_signature_that_is_refused_is_dropped() {
    let env = start_env(Api::OpenAi).await;
    let mut call = fragment((0, "x", "note", "{}"));
    call["extra_content"] = signed("stale");
    let refusal = Reply::error(400, "Corrupted thought signature.");
    env.mock.script([streamed([json!({"tool_calls": [call]})]), refusal]);
    env.ask(&env.session().await, "go").await;
    let requests = env.mock.requests();
    let are_signed = requests.iter().map(|sent| sent.text().contains("stale"));
    assert_eq!(are_signed.collect::<Vec<_>>(), [false, true, false]);
}

#[tokio::test]
async fn reasoning_details_are_sent_back_as_merged_blocks() {
    let env = start_env(Api::OpenAi).await;
    let text = |text, signature| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let hidden = |data| json!({"type": "reasoning.encrypted", "index": 0, "data": data});
    env.mock.script([streamed([
        json!({"reasoning": "H", "reasoning_details": [text(Some("H"), Some(""))]}),
        json!({"reasoning": "m.", "reasoning_details": [text(Some("m."), None)]}),
        json!({"reasoning_details": [text(None, Some("sig")), hidden("a")]}),
        json!({"tool_calls": [fragment((0, "x", "note", "{}"))], "reasoning_details": null}),
        json!({"reasoning_details": [hidden("b")]}),
    ])]);
    let step = step(&env.ask(&env.session().await, "go").await);
    let whole = json!([text(Some("Hm."), Some("sig")), hidden("a"), hidden("b")]);
    assert_eq!((&step["reasoning"], &step["reasoning_details"]), (&json!("Hm."), &whole));
    assert_eq!(step.get("reasoning_content"), None);
}

#[tokio::test]
async fn arguments_with_non_json_whitespace_keep_the_next_request_valid() {
    let env = start_env(Api::Anthropic).await;
    env.mock.script([Reply::call("note", "\u{a0}{}")]);
    let sent = env.ask(&env.session().await, "go").await;
    assert_eq!(sent.calls()[0].arguments, json!({"malformed_arguments": "\u{a0}{}"}));
}
