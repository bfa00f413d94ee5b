//! What was done under one generation of a catalog.

use schemars::JsonSchema;
use serde::Serialize;

use super::requests::RequestSummary;
use crate::ids::{CallId, Seq, SessionId};

/// A session that has made requests under a generation.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExposedSession {
    /// The session.
    pub session_id: SessionId,
    /// Whose it is.
    pub user: Option<String>,
    /// Those requests, oldest first.
    pub requests: Vec<RequestSummary>,
    /// The tool calls in their answers.
    pub calls: Vec<ExposedCall>,
    /// Why its log could not be read, if that is so. It may then have made any request.
    pub error: Option<String>,
}

/// A tool call that a model made under a generation.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExposedCall {
    /// The call.
    pub id: CallId,
    /// The request whose answer has it.
    pub request_id: Seq,
    /// The tool's name.
    pub tool: String,
    /// The first 1,000 bytes of its arguments' JSON.
    pub arguments: String,
    /// Whether it failed or was refused. `None` while it has no result.
    pub is_error: Option<bool>,
}

crate::constructors! {
    ExposedSession {
        session_id: SessionId, user: Option<String>, requests: Vec<RequestSummary>,
        calls: Vec<ExposedCall>, error: Option<String>
    }
    ExposedCall {
        id: CallId, request_id: Seq, tool: String, arguments: String, is_error: Option<bool>
    }
}
