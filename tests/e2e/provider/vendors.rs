//! What each vendor's Chat Completions server sends and demands.

use onbook::{StopReason, Usage};
use serde_json::{Value, json};

use super::{Fixture, ReplyOutcome, ask, assert_rebuilt, note, start_env};
use crate::support::mock::{
    Api, CACHE_MARKER, DEFAULT_ANSWER, RecordedRequest, Reply, finish_frame, text_frame,
    wire::delta_frame,
};

fn messages(sent: &RecordedRequest) -> Vec<Value> {
    sent.json()["messages"].as_array().unwrap().clone()
}

/// The body of the error that a vendor answers with, if it refuses the request.
type VendorRule = fn(&RecordedRequest) -> Option<Value>;

const RULES: [(&str, VendorRule); 5] = [
    ("openai", |sent| {
        let wording = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.";
        sent.json().get("max_tokens").map(|_| wording.into())
    }),
    ("deepseek", |sent| {
        let lacks = |it: &Value| {
            it.get("tool_calls").is_some()
                && it["reasoning_content"].as_str().is_none_or(str::is_empty)
        };
        let wording = "The reasoning_content in the thinking mode must be passed back to the API.";
        messages(sent).iter().any(lacks).then(|| wording.into())
    }),
    ("gemini", |sent| {
        let lacks = |it: &Value| {
            let signature = &it["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
            it.get("tool_calls").is_some() && signature != "skip_thought_signature_validator"
        };
        let wording = "Function call is missing a thought_signature in functionCall parts.";
        messages(sent).iter().any(lacks).then(|| wording.into())
    }),
    ("mistral", |sent| {
        let all = messages(sent);
        let mut before_user = all.windows(2).filter(|pair| pair[1]["role"] == "user");
        let role = &before_user
            .find(|pair| pair[0]["role"] == "tool" || pair[0]["role"] == "user")?[0]["role"];
        Some(format!("Unexpected role 'user' after role '{}'", role.as_str()?).into())
    }),
    ("mistral", |sent| {
        let detail = json!({"type": "extra_forbidden", "loc": ["body", "stream_options"]});
        sent.json().get("stream_options").map(|_| json!({"detail": [detail]}))
    }),
];

#[tokio::test]
async fn a_vendors_demands_are_met_at_once_if_it_is_named_and_else_after_one_refusal() {
    for ((vendor, rule), is_named) in RULES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let env = start_env(Api::OpenAi).await;
        let model = env.mock.model().api(onbook::OpenAiApi::ChatCompletions).max_output_tokens(99);
        let model = model.vendor(if is_named { vendor } else { "generic" }).unwrap();
        env.runtime.tenant("default").other_model(model.named("vendor")).open().await.unwrap();
        let session = env.session().await;
        // Another model makes a call, whose image follows its result in a user message.
        env.mock.script([Reply::call("note", json!({"text": "a", "images": [4]}))]);
        env.ask(&session, "one").await;

        env.mock
            .intercept(move |sent| rule(sent).map(|it| Reply::status(400, json!({"message": it}))));
        session.set_model("vendor").await.unwrap();
        session.set_mode("plan").await.unwrap();
        let second = env.ask(&session, "two").await;
        let third = env.ask(&session, "three").await;
        assert!(third.extends(&second) && third.images() == 1, "{vendor}");
        assert!(second.texts().last().unwrap().ends_with("two"));
        assert_eq!(env.mock.requests().len(), if is_named { 4 } else { 5 }, "{vendor}");
        assert_rebuilt(&session, &env.mock).await;
    }
}

#[tokio::test]
async fn a_refusal_that_adapting_does_not_cure_ends_the_turn() {
    let env = start_env(Api::OpenAi).await;
    env.mock.intercept(|_| Some(Reply::error(400, "Unexpected role 'user' after role 'tool'")));
    ask(&env.session().await, "go").await.unwrap_err();
    assert_eq!(env.mock.requests().len(), 2);
}

#[tokio::test]
async fn openrouter_gets_cache_markers_unless_they_are_turned_off() {
    for (vendor, chosen, markers) in [
        ("openrouter", None, 3),
        ("openrouter", Some(false), 0),
        ("generic", Some(true), 3),
        ("generic", None, 0),
    ] {
        let fixture = Fixture::with(|mock| {
            chosen
                .into_iter()
                .fold(mock.model().vendor(vendor).unwrap(), |it, on| it.cache_markers(on))
        })
        .await;
        let session = fixture.session().await;
        fixture.mock.script([Reply::say("One."), Reply::call("glob", json!({"pattern": "x"}))]);
        ask(&session, "one").await.unwrap();
        ask(&session, "two").await.unwrap();
        let sent = fixture.mock.requests();
        assert!(sent.windows(2).all(|pair| pair[1].extends(&pair[0])));
        assert_eq!(sent[2].text().matches(CACHE_MARKER).count(), markers, "{vendor}");
        let marked =
            messages(&sent[2]).into_iter().filter(|it| it.to_string().contains("ephemeral"));
        let roles = Vec::from_iter(marked.map(|message| message["role"].clone()));
        assert_eq!(roles, ["system", "user", "tool"][..markers]);
        assert_rebuilt(&session, &fixture.mock).await;
    }
}

#[tokio::test]
async fn each_vendors_usage_is_counted_in_full() {
    let fixture = Fixture::start().await;
    let usage = |mut extra: Value| {
        extra["prompt_tokens"] = 90.into();
        extra["completion_tokens"] = 10.into();
        json!({"usage": extra})
    };
    let reasoning = |tokens, total| {
        usage(
            json!({"total_tokens": total, "completion_tokens_details": {"reasoning_tokens": tokens}}),
        )
    };
    let details = json!({"cached_tokens": 50, "cache_write_tokens": 30});
    let cached = Usage::new(90, 50, 10);
    for (vendor, frame, expected) in [
        ("OpenAI", reasoning(6, 100), Usage::new(90, 0, 10).with_reasoning(6)),
        ("OpenAI", usage(json!({"prompt_tokens_details": details})), cached.with_cache_write(30)),
        ("Gemini", usage(json!({"total_tokens": 140})), Usage::new(90, 0, 50).with_reasoning(40)),
        ("xAI", reasoning(40, 140), Usage::new(90, 0, 50).with_reasoning(40)),
        ("Moonshot", usage(json!({"cached_tokens": 50})), cached),
        ("Moonshot", json!({"choices": [usage(json!({"cached_tokens": 50}))]}), cached),
        ("DeepSeek", usage(json!({"prompt_cache_hit_tokens": 50})), cached),
    ] {
        fixture.mock.script([Reply::frames([
            text_frame("A"),
            finish_frame("stop"),
            frame.to_string(),
        ])]);
        assert_eq!(ask(&fixture.session().await, "hi").await.unwrap().usage, expected, "{vendor}");
    }
}

#[tokio::test]
async fn reasoning_in_parts_or_tags_is_not_the_answer_and_goes_back_as_it_came() {
    let fixture = Fixture::start().await;
    let text = |text| json!({"type": "text", "text": text});
    let thinking = json!({"type": "thinking", "thinking": [text("Hm.")]});
    let reference = json!({"type": "reference", "reference_ids": [1]});
    for (contents, sent_back) in [
        (json!([[thinking], [text("Ye"), reference], "s."]), json!([thinking, text("Yes.")])),
        (json!(["<th", "ink>Hm.</t", "hink", ">\n", "Yes."]), json!("<think>Hm.</think>\n\nYes.")),
    ] {
        let frames =
            contents.as_array().unwrap().iter().map(|it| delta_frame(json!({"content": it})));
        fixture.mock.script([Reply::frames(frames.chain([finish_frame("stop")]))]);
        let session = fixture.session().await;
        assert_eq!(ask(&session, "Well?").await.unwrap().text, "Yes.");
        ask(&session, "Sure?").await.unwrap();
        assert_eq!(
            messages(&fixture.mock.last())[2],
            json!({"role": "assistant", "content": sent_back})
        );
    }
}

#[tokio::test]
async fn geminis_malformed_call_is_no_answer() {
    let env = start_env(Api::OpenAi).await;
    let malformed = || finish_frame("function_call_filter: MALFORMED_FUNCTION_CALL");
    for frames in [vec![malformed()], vec![text_frame("I will call it."), malformed()]] {
        env.mock.script([Reply::frames(frames), Reply::call("note", note("a"))]);
        assert_eq!(ask(&env.session().await, "go").await.unwrap().text, DEFAULT_ANSWER);
        assert_eq!(env.mock.last().results(), ["a"]);
    }
}

#[tokio::test]
async fn a_prompt_that_azure_filters_is_a_refusal_and_the_session_goes_on() {
    let env = start_env(Api::OpenAi).await;
    let filtered =
        json!({"error": {"code": "content_filter", "param": "prompt", "message": "Filtered."}});
    env.mock.intercept(move |sent| {
        sent.texts().contains(&"bad".into()).then(|| Reply::status(400, &filtered))
    });
    let session = env.session().await;
    let outcome = ask(&session, "bad").await.unwrap();
    let expected = (StopReason::Refusal, "The model's provider declined: Filtered");
    assert_eq!((outcome.stop, &*outcome.text), expected);
    assert_eq!((outcome.usage.input, outcome.usage.output), (0, 0));
    assert_eq!(ask(&session, "good").await.unwrap().text, DEFAULT_ANSWER);
}

#[tokio::test]
async fn a_model_that_needs_the_responses_api_says_how_to_choose_it() {
    let wording = "Function tools with reasoning_effort are not supported in /v1/chat/completions.";
    let outcome = Fixture::start().await.outcome_of(Reply::error(400, wording)).await;
    let ReplyOutcome::Failed(message) = outcome else { panic!("{outcome:?}") };
    assert!(message.ends_with(r#"set the provider's api to "openai-responses""#), "{message}");
}
