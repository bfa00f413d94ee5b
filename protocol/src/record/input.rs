//! What a call waits for from outside, as it is stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    ids::{AgentId, CallId, TurnId},
    message::tool_use::ToolUse,
    text::{Hash, Text},
    views::input::{Approver, InputKind},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredInput {
    pub turn: TurnId,
    pub agent: AgentId,
    /// With the arguments that will run.
    pub call: Arc<ToolUse>,
    pub kind: InputKind,
    pub approver: Approver,
    /// Whether the call was put to the approver as one that only reads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_read_only: bool,
    /// The versions of plugins whose hooks have seen the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checked_by: Vec<Hash>,
    /// What those hooks add to its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// In milliseconds since the Unix epoch.
    pub created_ms: i64,
    pub expires_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<StoredAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAnswer {
    pub value: AnswerValue,
    /// Who gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerValue {
    Allow {
        always: bool,
    },
    Reject {
        reason: Option<String>,
    },
    Result {
        text: Text,
        is_error: bool,
    },
    /// Every listener has dropped the request.
    Abandoned,
    TimedOut,
}

impl StoredInput {
    /// Its id within its session. A call has at most one input of each kind for each approver, so
    /// the id is the same however often the turn is resumed.
    pub fn key(&self) -> String {
        Self::key_for(&self.call.id, self.kind, self.approver)
    }

    fn key_for(call: &CallId, kind: InputKind, approver: Approver) -> String {
        match kind {
            InputKind::Tool => format!("{call}-tool"),
            InputKind::Approval => format!("{call}-{approver}"),
        }
    }
}
