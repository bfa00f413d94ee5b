//! What several routes take or give.
//!
//! The doc comments and `schemars` names here and in the handlers are published in the OpenAPI description.
//! Clients generate code from those names, so they must not change.

use onbook_protocol::{
    Input, Outcome, SessionId, StopReason, TurnId, TurnStatus, TurnSummary, Usage,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::error::ErrorView;

/// An empty object.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Nothing")]
pub struct EmptyResponse {}

/// A prompt and all that the model does for it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Turn")]
pub struct TurnView {
    pub id: TurnId,
    pub session_id: SessionId,
    pub state: TurnStatus,
    /// The text of its last answer so far.
    pub text: String,
    /// That answer as JSON, once it is done, if it had an output schema.
    pub output: Option<Value>,
    /// Why it ended, if it is done or cancelled.
    pub stop_reason: Option<StopReason>,
    pub usage: Usage,
    /// Why it failed or was interrupted.
    pub error: Option<ErrorView>,
    /// What it waits for.
    pub inputs: Vec<Input>,
}

impl TurnView {
    pub fn ended(id: TurnId, session_id: SessionId, outcome: Outcome) -> Self {
        let Outcome { stop, text, output, usage, .. } = outcome;
        let is_cancelled = stop == StopReason::Cancelled;
        let state = if is_cancelled { TurnStatus::Cancelled } else { TurnStatus::Done };
        Self { state, text, output, stop_reason: Some(stop), usage, ..Self::queued(id, session_id) }
    }

    pub fn queued(id: TurnId, session_id: SessionId) -> Self {
        Self {
            id,
            session_id,
            state: TurnStatus::Queued,
            text: String::new(),
            output: None,
            stop_reason: None,
            usage: Usage::default(),
            error: None,
            inputs: Vec::new(),
        }
    }
}

impl From<TurnSummary> for TurnView {
    fn from(turn: TurnSummary) -> Self {
        Self {
            id: turn.id,
            session_id: turn.session_id,
            state: turn.state,
            text: turn.text,
            output: turn.output,
            stop_reason: turn.stop_reason,
            usage: turn.usage,
            error: turn.error.as_ref().map(ErrorView::from),
            inputs: turn.inputs,
        }
    }
}
