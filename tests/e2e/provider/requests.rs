use std::sync::Arc;

use onbook::{
    Echo, ErrorCode, OpenAi, OpenAiApi, Prompt,
    model::{DeltaStream, Model, Request},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{Fixture, ask};
use crate::support::mock::{DEFAULT_ANSWER, Reply, finish_frame, text_frame};

#[tokio::test]
async fn the_request_body_matches_exactly() {
    let fixture =
        Fixture::with(|mock| mock.model().api_key(" sk-test\r\n").max_output_tokens(50)).await;
    let session = fixture.session().await;
    fixture.mock.script([Reply::say("One.")]);
    ask(&session, "First").await.unwrap();
    ask(&session, Prompt::from("Second").text("and third")).await.unwrap();

    let [first, second] = &fixture.mock.requests()[..] else { panic!("expected two requests") };
    let expected = concat!(
        r#"{"model":"mock","stream":true,"stream_options":{"include_usage":true},"#,
        r#""max_tokens":50,"tools":[…],"messages":[{"role":"system","content":"Be \"brief\"."},"#,
        r#"{"role":"user","content":"First"},{"role":"assistant","content":"One."},"#,
        r#"{"role":"user","content":"Second\nand third"}]}"#,
    );
    let (head, rest) = second.text().split_once(r#"{"type":"function""#).unwrap();
    assert_eq!(format!("{head}…{}", &rest[rest.find(r#"],"messages""#).unwrap()..]), expected);
    assert_eq!(second.header("authorization"), Some("Bearer sk-test"));
    assert_eq!(second.header("content-type"), Some("application/json"));
    assert!(second.extends(first) && !first.extends(second));
}

#[tokio::test]
async fn special_characters_survive_a_round_trip() {
    let controls = String::from_iter('\0'..' ');
    let text =
        format!(r#"a{controls} "}}],\u0041\ data: [DONE] {} é 🦀"#, "\u{2028}\u{feff}\u{7f}");
    let fixture = Fixture::start().await;
    let session = fixture.session().await;
    fixture.mock.script([Reply::say(&text)]);
    assert_eq!(ask(&session, &text).await.unwrap().text, text);
    ask(&session, "again").await.unwrap();
    assert_eq!(fixture.mock.last().texts(), [&text, &text, "again"]);
}

#[tokio::test]
async fn an_image_makes_the_content_a_list() {
    let fixture = Fixture::start().await;
    ask(&fixture.session().await, Prompt::from("See").image("image/png", "AAAA")).await.unwrap();
    let content = json!([
        {"type": "text", "text": "See"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]);
    assert_eq!(
        fixture.mock.last().json()["messages"][1],
        json!({"role": "user", "content": content})
    );
}

#[tokio::test]
async fn reasoning_is_sent_back_only_to_the_same_model() {
    let fixture = Fixture::start().await;
    let session = fixture.session().await;
    let thought = json!({"choices": [{"delta": {"reasoning_content": "Hm."}}]}).to_string();
    fixture.mock.script([Reply::frames([thought, text_frame("Yes."), finish_frame("stop")])]);
    ask(&session, "Well?").await.unwrap();
    let answer = || fixture.mock.last().json()["messages"][2].clone();

    session.unload().await;
    ask(&session, "Sure?").await.unwrap();
    assert_eq!(
        answer(),
        json!({"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."})
    );

    session.set_model("other").await.unwrap();
    ask(&session, "And you?").await.unwrap();
    assert_eq!(answer(), json!({"role": "assistant", "content": "Yes."}));
}

#[tokio::test]
async fn a_blank_answer_is_omitted_from_later_requests() {
    let fixture = Fixture::start().await;
    let session = fixture.session().await;
    let thought = json!({"choices": [{"delta": {"reasoning": "Hm."}}]}).to_string();
    fixture.mock.script([Reply::frames([thought, text_frame(" \n"), finish_frame("stop")])]);
    ask(&session, "one").await.unwrap();
    ask(&session, "two").await.unwrap();
    let [one, notice, answer, two] = &fixture.mock.last().texts()[..] else { panic!() };
    assert_eq!([one, answer, two], ["one", DEFAULT_ANSWER, "two"]);
    assert!(notice.contains("was empty"), "{notice}");
}

#[tokio::test]
async fn a_base_url_may_have_a_slash_and_a_login() {
    let fixture = Fixture::with(|mock| {
        let url = format!(" {}/ ", mock.url().replace("//", "//ann:p%40ss@"));
        mock.model().base_url(&url).unwrap().api_key(" ")
    })
    .await;
    assert_eq!(ask(&fixture.session().await, "hi").await.unwrap().text, DEFAULT_ANSWER);
    assert_eq!(fixture.mock.last().header("authorization"), Some("Basic YW5uOnBAc3M="));
}

#[test]
fn a_bad_base_url_is_refused_without_showing_its_password() {
    for url in ["", "localhost:8080/v1", "127.0.0.1/v1", "file:///v1", "http://ann:hunter2@:x/v1"] {
        let error = OpenAi::new("m").base_url(url).unwrap_err();
        assert_eq!(error.code(), ErrorCode::InvalidInput);
        let message = error.to_string();
        assert!(message.contains("write it like") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn turns_share_a_connection() {
    let fixture = Fixture::start().await;
    let session = fixture.session().await;
    for _ in 0..20 {
        ask(&session, "hi").await.unwrap();
    }
    // A turn can start just before the last one's connection is back in the pool.
    assert!(fixture.mock.connections() <= 5, "{} connections", fixture.mock.connections());
}

/// Records the body that the model would send, and answers with `Echo` so that no server is
/// contacted.
struct BodyRecorder(OpenAi, Arc<Mutex<String>>);

impl Model for BodyRecorder {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        *self.1.lock() = self.0.body(request).unwrap();
        Echo::new().stream(request)
    }
}

#[tokio::test]
async fn the_host_decides_the_api_and_the_name_of_the_cap() {
    let chat = Some(OpenAiApi::ChatCompletions);
    for (base, api, field) in [
        ("api.openai.com/v1", None, "max_output_tokens"),
        ("eu.api.openai.com/v1", None, "max_output_tokens"),
        ("acme.openai.azure.com/openai/v1", None, "max_output_tokens"),
        ("acme.cognitiveservices.azure.com/openai/v1", None, "max_output_tokens"),
        ("acme.services.ai.azure.com/openai/v1", None, "max_output_tokens"),
        ("acme.openai.azure.com/openai/deployments/m", None, "max_completion_tokens"),
        ("api.openai.com/v1", chat, "max_completion_tokens"),
        ("not-api.openai.com/v1", None, "max_tokens"),
        ("localhost/v1", None, "max_tokens"),
        ("localhost/v1", Some(OpenAiApi::Responses), "max_output_tokens"),
    ] {
        let model = api.into_iter().fold(OpenAi::new("m"), OpenAi::api);
        let model = model.base_url(&format!("https://{base}")).unwrap();
        let body = Arc::default();
        let fixture =
            Fixture::with(|_| BodyRecorder(model.max_output_tokens(70), Arc::clone(&body))).await;
        ask(&fixture.session().await, "hi").await.unwrap();
        let body = body.lock();
        assert!(body.contains(&format!(r#""{field}":70,"#)), "{base}");
        assert_eq!(body.contains(r#","input":["#), field == "max_output_tokens", "{base}");
    }
}
