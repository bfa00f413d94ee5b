use std::time::Duration;

use onbook::{Event, Runtime, SessionOptions, StopReason, Usage};
use serde_json::json;

use super::{Fixture, ReplyOutcome, ask, history};
use crate::support::mock::{Mock, Reply, finish_frame, text_frame};

const HARMLESS: [&str; 9] = [
    "{}",
    "",
    "null",
    r#"{"choices":[]}"#,
    r#"{"choices":null,"usage":null,"error":null}"#,
    r#"{"choices":[null]}"#,
    r#"{"choices":[{"index":0,"finish_reason":""}],"usage":{}}"#,
    r#"{"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}]}"#,
    r#"{"choices":[{"delta":{"content":null,"tool_calls":[{"function":{"arguments":null}}]}}]}"#,
];

#[tokio::test]
async fn empty_frames_are_skipped_and_usage_is_kept() {
    let fixture = Fixture::start().await;
    let usage = json!({"usage": {"prompt_tokens": 9, "completion_tokens": 2}}).to_string();
    let real = [text_frame("A"), usage, text_frame("B"), finish_frame("stop")];
    let frames = real.iter().flat_map(|frame| [frame.as_str()].into_iter().chain(HARMLESS));
    fixture.mock.script([Reply::frames(frames)]);
    let outcome = ask(&fixture.session().await, "hi").await.unwrap();
    assert_eq!((&*outcome.text, outcome.usage), ("AB", Usage::new(9, 0, 2)));
    assert_eq!(fixture.mock.requests().len(), 1);
}

#[tokio::test]
async fn events_are_parsed_with_any_line_ending_and_chunking() {
    let fixture = Fixture::start().await;
    let stream = format!(
        "\u{feff}data:{}\n\n: ping\n\nid: 1\nevent: message\ndata: {{\"choices\":\n\
         data: [{{\"delta\":{{\"content\":\"b\"}}}}]}}\n\ndata: [DONE]",
        text_frame("🦀"),
    );
    for line_end in ["\n", "\r\n", "\r"] {
        for size in [1, 7, 1000] {
            let reply = Reply::raw(stream.replace('\n', line_end).as_bytes().chunks(size));
            let reply_outcome = fixture.outcome_of(reply).await;
            assert_eq!(
                reply_outcome,
                ReplyOutcome::Answered("🦀b".into()),
                "{line_end:?} in {size}s"
            );
        }
    }
}

#[tokio::test]
async fn cached_tokens_are_read_from_usage_or_timings() {
    let fixture = Fixture::start().await;
    let llama =
        json!({"usage": {"prompt_tokens": 90, "completion_tokens": 5}, "timings": {"cache_n": 64}});
    let llama = Reply::frames([text_frame("A"), finish_frame("stop"), llama.to_string()]);
    for reply in [Reply::say("A").usage(90, 64, 5), llama] {
        fixture.mock.script([reply]);
        assert_eq!(ask(&fixture.session().await, "hi").await.unwrap().usage, Usage::new(90, 64, 5));
    }
}

#[tokio::test]
async fn each_finish_reason_maps_to_a_stop_reason() {
    let fixture = Fixture::start().await;
    let refusal = json!({"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]});
    for (last, stop) in [
        (finish_frame("stop"), StopReason::EndTurn),
        (finish_frame("length"), StopReason::MaxTokens),
        (finish_frame("content_filter"), StopReason::Refusal),
        (refusal.to_string(), StopReason::Refusal),
    ] {
        fixture.mock.script([Reply::frames([text_frame("A"), last, "[DONE]".into()])]);
        assert_eq!(ask(&fixture.session().await, "hi").await.unwrap().stop, stop);
    }
}

#[tokio::test]
async fn an_error_in_mid_stream_fails_the_attempt_with_its_message() {
    let fixture = Fixture::start().await;
    for event in [
        r#"data: {"error":{"message":"GPU lost"}}"#,
        r#"data: {"error":"GPU lost"}"#,
        r#"data: {"object":"error","message":"GPU lost"}"#,
        r#"error: {"code":500,"message":"GPU lost"}"#,
        "event: error\ndata: GPU lost",
    ] {
        let reply =
            Reply::raw([format!("data: {}\n\n{event}\n\ndata: [DONE]\n\n", text_frame("A"))]);
        assert_eq!(fixture.cause_of_retry(reply).await, "MOCK failed: GPU lost", "{event}");
    }
    let refused = Reply::frames([r#"{"error":{"message":"Bad","type":"invalid_request_error"}}"#]);
    assert_eq!(fixture.outcome_of(refused).await, ReplyOutcome::Failed("MOCK failed: Bad".into()));
}

#[tokio::test]
async fn a_truncated_answer_is_retried_and_not_stored() {
    let fixture = Fixture::start().await;
    let half = || text_frame("Half");
    for broken in [
        Reply::frames([half()]),
        Reply::frames([half()]).cut(),
        Reply::frames([half(), r#"{"choices":[{"del"#.into(), "[DONE]".into()]),
        Reply::frames([half(), finish_frame("error"), "[DONE]".into()]),
        Reply::frames(["[DONE]"]),
    ] {
        let session = fixture.session().await;
        fixture.mock.script([broken, Reply::say("Whole.")]);
        assert_eq!(ask(&session, "hi").await.unwrap().text, "Whole.");
        assert_eq!(fixture.mock.last().texts(), ["hi"]);
        assert_eq!(history(&session).await, ["hi", "Whole."]);
    }
}

#[tokio::test]
async fn a_finished_answer_is_kept_however_the_connection_ends() {
    let fixture = Fixture::start().await;
    let cut = Reply::frames([text_frame("A"), finish_frame("stop")]).cut();
    assert_eq!(fixture.outcome_of(cut).await, ReplyOutcome::Answered("A".into()));

    let _never_released = fixture.mock.hold();
    fixture.mock.script([Reply::raw([format!("data: {}\n\ndata: [DONE]\n\n", text_frame("B"))])]);
    assert_eq!(ask(&fixture.session().await, "hi").await.unwrap().text, "B");
}

#[tokio::test]
async fn text_is_shown_before_the_answer_ends() {
    let fixture = Fixture::start().await;
    let gate = fixture.mock.hold();
    fixture.mock.script([Reply::say("First second")]);
    let mut turn = fixture.session().await.prompt("hi").await.unwrap();
    gate.reached().await;
    while turn.next().await.unwrap() != Event::Text("First ".into()) {}
    gate.release();
    assert_eq!(turn.finish().await.unwrap().text, "First second");
}

#[tokio::test]
async fn empty_frames_do_not_reset_the_timeout() {
    let mock = Mock::start().await;
    let folder = tempfile::tempdir().unwrap();
    let builder = Runtime::builder().model(mock.model()).model_retries(0);
    let runtime = builder.model_timeout(Duration::from_millis(50)).start().await.unwrap();
    let tenant = runtime.tenant("default").open().await.unwrap();
    let session = tenant.sessions().create(SessionOptions::new(folder.path())).await.unwrap();
    let idle = HARMLESS.map(|frame| format!(": ping\n\ndata: {frame}\n\n")).concat();
    mock.script([Reply::frames([text_frame("A")]).then_forever(idle)]);
    let error = ask(&session, "hi").await.unwrap_err();
    assert_eq!(error.to_string(), "the model said nothing for 50ms");
}

#[tokio::test]
async fn an_oversized_frame_fails_the_request() {
    let fixture = Fixture::start().await;
    let endless = Reply::raw(vec![format!("data: {}\n", "x".repeat(1 << 20)); 9]);
    let failed = ReplyOutcome::Failed("MOCK sent a frame of more than 8388608 bytes".into());
    assert_eq!(fixture.outcome_of(endless).await, failed);
}
