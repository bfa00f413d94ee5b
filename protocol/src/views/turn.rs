//! Turns as callers see them, whether they are running or long over.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::{error_fields::ErrorFields, event::StopReason, input::Input};
use crate::{
    error::{Error, codes},
    ids::{AgentId, SessionId, TurnId},
    message::tokens::Usage,
    time::{Moment, as_text},
};

codes! {
    /// How far a turn has got.
    TurnStatus {
        /// It waits for the turns before it.
        Queued = "queued",
        /// It is under way, or will be resumed.
        Running = "running",
        /// It can go on only when an input is answered.
        Waiting = "waiting",
        /// It has ended with a stop reason.
        Done = "done",
        /// It has ended with an error.
        Failed = "failed",
        /// It was cancelled.
        Cancelled = "cancelled",
        /// Its process ended, and no other went on with it. It can be resumed by hand.
        Interrupted = "interrupted",
    }
}

/// A stored turn.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TurnSummary {
    /// Its id.
    pub id: TurnId,
    /// Its session.
    pub session_id: SessionId,
    /// The agent that answers.
    pub agent: AgentId,
    /// How far it has got.
    pub state: TurnStatus,
    /// The key that its prompt was sent with.
    pub key: Option<String>,
    /// When it was accepted.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub created: Moment,
    /// The text of its last answer so far.
    pub text: String,
    /// That answer as JSON, once it is done, if it had an output schema.
    pub output: Option<serde_json::Value>,
    /// Why it ended, if it is done or cancelled.
    pub stop_reason: Option<StopReason>,
    /// The tokens of its requests so far.
    pub usage: Usage,
    /// Why it failed or was interrupted.
    #[schemars(with = "Option<TurnFailure>")]
    #[serde(serialize_with = "as_fields")]
    pub error: Option<Error>,
    /// What it waits for.
    pub inputs: Vec<Input>,
}

impl TurnSummary {
    /// A turn that has just been accepted.
    #[doc(hidden)]
    pub fn new(id: TurnId, session_id: SessionId, agent: AgentId, created: Moment) -> Self {
        Self {
            id,
            session_id,
            agent,
            state: TurnStatus::Queued,
            key: None,
            created,
            text: String::new(),
            output: None,
            stop_reason: None,
            usage: Usage::default(),
            error: None,
            inputs: Vec::new(),
        }
    }
}

/// Why a turn failed.
#[derive(Serialize, JsonSchema)]
pub(super) struct TurnFailure {
    message: String,
    #[serde(flatten)]
    fields: ErrorFields,
}

pub(super) fn as_fields<S: serde::Serializer>(
    error: &Option<Error>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let failure =
        |error: &Error| TurnFailure { message: error.to_string(), fields: ErrorFields::of(error) };
    error.as_ref().map(failure).serialize(serializer)
}
