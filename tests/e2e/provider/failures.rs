use std::time::Duration;

use onbook::{ErrorCode, FailureKind, OpenAi, Runtime, SessionOptions};
use serde_json::json;

use super::{Fixture, ReplyOutcome, ask};
use crate::support::mock::{DEFAULT_ANSWER, Mock, Reply, finish_frame};

const KEY_SOURCE: &str = "OPENAI_API_KEY (built-in provider only), api_key_env, or the key in code";
const CHECK_URL: &str = "check the base URL, which usually ends in /v1";

#[tokio::test]
async fn a_permanent_error_fails_immediately_with_advice() {
    let fixture = Fixture::start().await;
    let quota = json!({"error": {"message": "Spent.", "code": "insufficient_quota"}});
    let moved = Reply::status(307, "").header("location", "/v1/chat/completions");
    for (reply, message) in [
        (Reply::error(400, "Bad\nfield."), "answered 400 Bad Request: Bad field".into()),
        (
            Reply::error(401, "Who?"),
            format!("answered 401 Unauthorized: Who?; no API key was sent: set {KEY_SOURCE}"),
        ),
        (
            Reply::status(404, ""),
            format!("answered 404 Not Found; {CHECK_URL}, and the model's name"),
        ),
        (
            Reply::status(429, quota),
            "answered 429 Too Many Requests: Spent; check the account's plan and balance".into(),
        ),
        (
            Reply::error(400, "Invalid 'tools': array too long."),
            "answered 400 Bad Request: Invalid 'tools': array too long; offer fewer, with an MCP \
             server's only_tools or a profile's tools"
                .into(),
        ),
        (
            moved,
            "answered 307 Temporary Redirect; redirects are not followed: use the final address \
             as base URL"
                .into(),
        ),
        (
            Reply::status(200, "<html>\n</html>"),
            format!("did not answer with an event stream: <html> </html>; {CHECK_URL}"),
        ),
        (
            Reply::status(400, "é".repeat(1 << 20)),
            format!("answered 400 Bad Request: {}…", "é".repeat(300)),
        ),
    ] {
        assert_eq!(
            fixture.outcome_of(reply).await,
            ReplyOutcome::Failed(format!("MOCK {message}"))
        );
    }
}

#[tokio::test]
async fn a_wrong_key_is_reported_but_never_shown() {
    for key in ["sk-secret/0123456789", "k"] {
        let fixture = Fixture::with(|mock| mock.model().api_key(key)).await;
        let echoed = format!(r#"{{"error":"Unknown key {}"}}"#, key.replace('/', r"\/"));
        let message = format!(
            "MOCK answered 403 Forbidden: Unknown key [hidden]; check the API key: {KEY_SOURCE}"
        );
        assert_eq!(
            fixture.outcome_of(Reply::status(403, &echoed)).await,
            ReplyOutcome::Failed(message)
        );
        let cause = fixture.cause_of_retry(Reply::frames([echoed])).await;
        assert_eq!(cause, "MOCK failed: Unknown key [hidden]");
    }
}

#[tokio::test]
async fn credentials_in_the_url_are_never_shown() {
    let with_secrets = |url: &str| {
        let url = url.replace("//", "//ann:p%40ss@") + "?key=sesame";
        OpenAi::new("m").base_url(&url).unwrap()
    };
    let fixture = Fixture::with(|mock| with_secrets(mock.url())).await;
    let reply = Reply::error(400, "ann p@ss p%40ss YW5uOnBAc3M= sesame");
    let message = format!("MOCK answered 400 Bad Request:{}", " [hidden]".repeat(5));
    assert_eq!(fixture.outcome_of(reply).await, ReplyOutcome::Failed(message));

    let debug = format!("{:?}", with_secrets(fixture.mock.url()).api_key("sk-secret"));
    assert!(!["ann", "p%40ss", "sesame", "sk-secret"].iter().any(|s| debug.contains(s)), "{debug}");
}

#[tokio::test]
async fn a_key_that_cannot_be_a_header_is_not_sent() {
    for key in ["sk-one\nsk-two", "“sk-quoted”"] {
        let fixture = Fixture::with(|mock| mock.model().api_key(key)).await;
        let error = ask(&fixture.session().await, "hi").await.unwrap_err();
        let cause = "the API key holds a line break or another character that cannot be sent";
        assert_eq!(error.to_string(), format!("{cause}: check {KEY_SOURCE}"));
        assert_eq!(fixture.mock.requests().len(), 0);
    }
}

#[tokio::test]
async fn an_unreachable_server_is_reported_with_its_url() {
    // Bound but not listening, so it refuses and no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let fixture = Fixture::with(|mock| mock.model().base_url(&url).unwrap()).await;

    let error = ask(&fixture.session().await, "hi").await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::ModelError);
    let message = error.to_string();
    let start = format!("the model server at {url}/chat/completions cannot be reached: ");
    assert!(message.starts_with(&start), "{message}");
    assert!(message.ends_with("check that it is running and that the base URL is right"));
}

#[tokio::test]
async fn an_error_has_its_kind_and_status() {
    use FailureKind::*;
    let mock = Mock::start().await;
    let runtime = Runtime::builder().model_retries(0).start().await.unwrap();
    let cases = [
        (400, "No", BadRequest),
        (400, "Your credit balance is too low to send this image_url", Billing),
        (401, "No", Auth),
        (402, "No", Billing),
        (404, "No", NotFound),
        (418, "No", Other),
        (429, "No", RateLimit),
        (500, "Insufficient balance", Billing),
        (503, "No", Unavailable),
    ];
    for (index, (status, message, kind)) in cases.into_iter().enumerate() {
        // Each has a key of its own, so that none waits for another's outage.
        let model = mock.model().api_key(format!("key-{index}"));
        let tenant = runtime.tenant("default").model(model).open().await.unwrap();
        let session =
            tenant.sessions().create(SessionOptions::new(std::env::temp_dir())).await.unwrap();
        mock.script([Reply::error(status, message)]);
        let error = ask(&session, "hi").await.unwrap_err();
        let failure = error.model_failure().unwrap();
        assert_eq!((failure.kind, failure.status), (kind, Some(status)), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_has_answered_before_is_retried_for_longer_than_one_that_has_not() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    // The mocks are reached by address, so none of them can have had this origin.
    let url = format!("http://localhost:{}/v1", socket.local_addr().unwrap().port());
    let builder = Runtime::builder().model(OpenAi::new("m").base_url(&url).unwrap());
    let runtime = builder.context_window(100_000).start().await.unwrap();
    let tenant = runtime.tenant("default").open().await.unwrap();
    let session =
        tenant.sessions().create(SessionOptions::new(std::env::temp_dir())).await.unwrap();
    let failure = |error: onbook::Error| error.model_failure().map(|it| (it.kind, it.status));

    let failed = tokio::time::timeout(Duration::from_secs(30), ask(&session, "hi")).await.unwrap();
    assert_eq!(failure(failed.unwrap_err()), Some((FailureKind::Unreachable, None)));

    let listener = socket.listen(1).unwrap();
    let mut turn = session.prompt("hi").await.unwrap();
    drop(listener.accept().await.unwrap());
    drop(listener);
    // A server that was never reached gets three retries.
    let mut retries = 0;
    while retries < 5 {
        retries += usize::from(matches!(turn.next().await.unwrap(), onbook::Event::Warning(_)));
    }
    turn.cancel();
    assert_eq!(turn.finish().await.unwrap().stop, onbook::StopReason::Cancelled);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_silent_host_fails_in_seconds() {
    // Linux ignores further connections once the queue of a listener is full.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _queued = tokio::net::TcpStream::connect(address).await.unwrap();
    let model = OpenAi::new("m").base_url(&format!("http://localhost:{}/v1", address.port()));
    let builder = Runtime::builder().model(model.unwrap()).context_window(100_000);
    let runtime = builder.model_retries(0).start().await.unwrap();
    let tenant = runtime.tenant("default").open().await.unwrap();
    let session =
        tenant.sessions().create(SessionOptions::new(std::env::temp_dir())).await.unwrap();
    let failed = tokio::time::timeout(Duration::from_secs(20), ask(&session, "hi")).await.unwrap();
    assert_eq!(failed.unwrap_err().model_failure().unwrap().kind, FailureKind::Unreachable);
}

#[tokio::test]
async fn transient_errors_are_retried_up_to_a_limit() {
    let fixture = Fixture::start().await;
    for status in [408, 409, 429, 500, 503, 529] {
        let busy = Reply::error(status, "Busy").header("retry-after", 0);
        fixture.mock.script([busy.clone(), busy.clone(), busy]);
        let session = fixture.session().await;
        assert_eq!(ask(&session, "hi").await.unwrap_err().code(), ErrorCode::ModelError);
        assert_eq!(ask(&session, "hi").await.unwrap().text, DEFAULT_ANSWER, "{status}");
    }
}

#[tokio::test]
async fn retry_after_is_obeyed_unless_it_is_too_long() {
    let limited = |name, value| {
        Reply::status(429, "").header("date", "Sun, 06 Nov 1994 08:49:00 GMT").header(name, value)
    };
    let content = "MOCK answered 429 Too Many Requests";
    let asks = |wait| format!("{content}; it asks for a wait of {wait}");
    let retried = |wait, cause| ReplyOutcome::Retried(format!("trying again in {wait}: {cause}"));
    for (name, value, reply_outcome) in [
        ("retry-after", "2", retried("2.0s", asks("2s"))),
        ("retry-after", "1.5", retried("1.5s", asks("1s"))),
        ("retry-after-ms", "250", retried("250.0ms", content.into())),
        ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", retried("37.0s", asks("37s"))),
        ("retry-after", "86400", ReplyOutcome::Failed(asks("86400s"))),
        ("retry-after", "1e30", ReplyOutcome::Failed(asks("more than a day"))),
        ("retry-after-ms", "inf", ReplyOutcome::Failed(asks("more than a day"))),
    ] {
        // A runtime of its own, since a wait applies to all its turns.
        let fixture = Fixture::start().await;
        assert_eq!(fixture.outcome_of(limited(name, value)).await, reply_outcome, "{value}");
    }
    let fixture = Fixture::start().await;
    for nonsense in ["-1", "NaN", "soon", "", "Sun, 06 Nov 1994 08:00:00 GMT"] {
        assert_eq!(fixture.cause_of_retry(limited("retry-after", nonsense)).await, content);
    }
}

#[tokio::test]
async fn an_overflow_in_any_wording_leads_to_a_compaction() {
    let fixture = Fixture::with(|mock| mock.model().overflow_wording("Cup Runneth Over")).await;
    let gemini = "The input token count (9) exceeds the maximum number of tokens allowed (8).";
    let llama = "request (9 tokens) exceeds the available context size (8 tokens)";
    let vllm = "The prompt (length 9) is longer than the maximum model length of 8.";
    let replies = [
        Reply::error(400, "This model's maximum context length is 8 tokens."),
        Reply::status(400, json!({"error": {"message": "No", "code": "context_length_exceeded"}})),
        Reply::error(400, llama),
        Reply::error(500, "Context size has been exceeded."),
        Reply::status(400, json!({"object": "error", "message": vllm})),
        Reply::error(400, "prompt is too long: 9 tokens > 8 maximum"),
        Reply::status(400, json!([{"error": {"code": 400, "message": gemini}}])),
        Reply::status(400, json!({"error": "the input length exceeds the context length"})),
        Reply::status(413, "<html>"),
        Reply::frames([json!({"error": {"message": llama}})]),
        Reply::status(400, json!({"error": "prompt too long; exceeded max context length by 1"})),
        Reply::error(400, "Range of input length should be [1, 8]"),
        Reply::frames([finish_frame("model_context_window_exceeded")]),
        Reply::error(422, "My cup runneth over"),
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        assert_eq!(fixture.outcome_of(reply).await, ReplyOutcome::Compacted, "reply {index}");
    }
}

#[tokio::test]
async fn a_rate_limit_is_neither_an_overflow_nor_a_spent_quota() {
    let fixture = Fixture::with(|mock| mock.model().overflow_wording(" ")).await;
    for content in
        ["Input tokens exceed the limit per minute", "You exceeded your current quota, retry in 3s"]
    {
        let cause = fixture.cause_of_retry(Reply::error(429, content)).await;
        assert_eq!(cause, format!("MOCK answered 429 Too Many Requests: {content}"));
    }
}

#[tokio::test]
async fn the_should_retry_header_overrides_the_status() {
    let fixture = Fixture::start().await;
    let hinted = |status, word| Reply::status(status, "").header("x-should-retry", word);
    let failed = ReplyOutcome::Failed("MOCK answered 503 Service Unavailable".into());
    assert_eq!(fixture.outcome_of(hinted(503, "false")).await, failed);
    assert_eq!(fixture.cause_of_retry(hinted(400, "true")).await, "MOCK answered 400 Bad Request");
    assert_eq!(fixture.cause_of_retry(hinted(502, "maybe")).await, "MOCK answered 502 Bad Gateway");
}
