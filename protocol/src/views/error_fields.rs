//! An error as ACP and the command line send it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, ErrorCode, FailureKind};
use crate::ids::TurnId;

/// What a program can act on in an error.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorFields {
    code: ErrorCode,
    /// Present if a model or its server is the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<FailureKind>,
    /// The HTTP status of the model server's last answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    /// How long that server asked to be left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    /// The turn that has failed or, with `owner-lost`, that goes on in another process.
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_id: Option<TurnId>,
}

impl ErrorFields {
    /// The fields of an error that no model has caused.
    pub fn new(code: ErrorCode) -> Self {
        Self { code, kind: None, status: None, retry_after_ms: None, turn_id: None }
    }

    /// The fields of this error.
    pub fn of(error: &Error) -> Self {
        let failure = error.model_failure();
        let wait = failure.and_then(|failure| failure.retry_after);
        Self {
            code: error.code(),
            kind: failure.map(|failure| failure.kind),
            status: failure.and_then(|failure| failure.status),
            retry_after_ms: wait.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX)),
            turn_id: error.turn(),
        }
    }
}
