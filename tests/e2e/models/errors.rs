//! The fields of a model's error.

use std::time::Duration;

use onbook::{ErrorCode, FailureKind};

use super::{request_count, run_turn};
use crate::support::{
    chat::{Chat, context_overflow},
    mock::Reply,
};

#[tokio::test]
async fn an_error_has_its_kind_and_status_as_fields() {
    let chat = Chat::with("default", |builder| builder.model_retries(0)).await;
    let cases = [
        (401, "Incorrect API key provided", FailureKind::Auth),
        (400, "Your credit balance is too low to access the Anthropic API.", FailureKind::Billing),
        (429, "You exceeded your current quota, please check your plan.", FailureKind::Billing),
        (404, "The model `mock` does not exist", FailureKind::NotFound),
        (400, "Something about this is wrong.", FailureKind::BadRequest),
        (429, "Rate limit reached for requests", FailureKind::RateLimit),
        (503, "The server is overloaded or not ready yet.", FailureKind::Unavailable),
    ];
    for (status, message, kind) in cases {
        chat.script([Reply::error(status, message)]);
        let error = chat.turn("a").await.unwrap_err();
        let failure = error.model_failure().unwrap();
        let fields = (error.code(), failure.kind, failure.status, failure.retry_after);
        assert_eq!(fields, (ErrorCode::ModelError, kind, Some(status), None), "{message}");
    }
}

#[tokio::test]
async fn a_wait_that_is_longer_than_a_turn_retries_fails_it_at_once_and_is_a_field() {
    let chat = Chat::start("default").await;
    chat.script([Reply::error(429, "Rate limit reached").header("retry-after", 600)]);
    let error = chat.turn("a").await.unwrap_err();
    let failure = error.model_failure().unwrap();
    let expected = (FailureKind::RateLimit, Some(429), Some(Duration::from_secs(600)));
    assert_eq!((failure.kind, failure.status, failure.retry_after), expected);
    assert_eq!(request_count(&chat), 1);
    assert_eq!(chat.ask("b").await, "a, b");
}

#[tokio::test]
async fn a_request_that_cannot_be_made_to_fit_is_too_large() {
    let chat = Chat::start("default").await;
    chat.script([context_overflow()]);
    assert_eq!(run_turn(&chat, "a").await.failure_kind(), FailureKind::TooLarge);
}
