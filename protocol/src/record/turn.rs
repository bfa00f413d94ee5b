//! Turns as they are stored, from their acceptance to their end.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{encodings::compact_usage, input::StoredInput};
use crate::{
    error::{Error, ErrorCode, FailureKind, ModelFailure},
    ids::{AgentId, CallId, Seq, TurnId},
    message::{body::Body, tokens::Usage},
    model_settings::ChosenSettings,
    text::{HoldsText, Text},
    views::event::StopReason,
};

/// A turn that has been accepted and has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredTurn {
    pub id: TurnId,
    pub agent: AgentId,
    pub work: TurnWork,
    /// A hash of its prompt, by which a repeated request is recognised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_hash: Option<u64>,
    /// The caller's idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Arc<ChosenSettings>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Text>,
    /// Whether the process that accepted it resumes turns, so that others may go on with it.
    #[serde(rename = "resumable", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_resumable: bool,
    /// The last record from before its first request. `None` while it is queued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Seq>,
    #[serde(default, skip_serializing_if = "TurnProgress::is_empty")]
    pub progress: TurnProgress,
}

/// What a turn has to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnWork {
    /// Add this prompt to the history, and answer it.
    Prompt {
        body: Body,
        /// Whether a leading `/name` invokes a command.
        expands_command: bool,
    },
    /// Answer the messages that are stored, unless another turn has.
    Wake,
    /// Go on from the history.
    Continue,
}

/// What the records since a turn's acceptance add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnProgress {
    pub steps: usize,
    #[serde(serialize_with = "compact_usage")]
    pub usage: Usage,
    /// Whether a process is running it, or was when that crashed.
    pub is_active: bool,
    pub crashes: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Stopped(StopReason),
    Failed(StoredError),
    /// Its process ended, and no other went on with it. With the reason.
    Interrupted(Text),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredError {
    pub code: ErrorCode,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FailureKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

/// A call that may have taken effect, and has no result yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartedCall {
    pub call: CallId,
    /// Its arguments, if they are not those in the model's answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Text>,
    /// The subagent that works on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<AgentId>,
    /// That subagent's parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<AgentId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_read_only: bool,
}

/// All that a session has accepted and not finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnfinishedWork {
    pub turns: Vec<StoredTurn>,
    /// The inputs of calls that have no result yet.
    pub inputs: Vec<StoredInput>,
    pub started_calls: Vec<StartedCall>,
    /// The record of the latest answer to an input, or 0.
    pub last_answer: Seq,
    /// When a turn last made progress, in milliseconds since the Unix epoch.
    pub updated_ms: i64,
}

/// Hashes of a turn's key and of its prompt, and the turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnKey(pub u64, pub u64, pub TurnId);

impl TurnProgress {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl TurnEnd {
    pub fn of(result: Result<StopReason, &Error>) -> Self {
        let error = match result {
            Ok(stop) => return Self::Stopped(stop),
            Err(error) => error,
        };
        let failure = error.model_failure();
        let wait = failure.and_then(|it| it.retry_after);
        Self::Failed(StoredError {
            code: error.code(),
            message: error.to_string(),
            kind: failure.map(|it| it.kind),
            status: failure.and_then(|it| it.status),
            retry_after_ms: wait.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX)),
        })
    }

    /// What the turn's caller is told.
    pub fn result(&self) -> Result<StopReason, Error> {
        let error = match self {
            Self::Stopped(stop) => return Ok(*stop),
            Self::Interrupted(why) => Error::new(
                ErrorCode::Interrupted,
                format!("the turn was interrupted: {why}; resume it, or send a new prompt"),
            ),
            Self::Failed(StoredError { code, message, kind, status, retry_after_ms }) => {
                let error = Error::new(*code, message);
                let wait = retry_after_ms.map(Duration::from_millis);
                match kind {
                    Some(kind) => error.with_model_failure(ModelFailure::new(*kind, *status, wait)),
                    None => error,
                }
            }
        };
        Err(error)
    }
}

impl HoldsText for StoredTurn {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        if let TurnWork::Prompt { body, .. } = &mut self.work {
            body.visit_text(visit);
        }
        self.output_schema.visit_text(visit);
    }
}
