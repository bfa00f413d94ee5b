//! Inputs as callers see and answer them.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    error::{Error, ErrorCode, codes},
    ids::{SessionId, TurnId, serde_as_string},
    message::{permission::Approval, tool_use::ToolUse},
    record::input::{AnswerValue, StoredAnswer, StoredInput},
    time::{Moment, as_text},
};

/// Identifies an input within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InputId {
    session: SessionId,
    key: String,
}

codes! {
    /// What an input asks for.
    InputKind {
        /// Whether a call may run.
        Approval = "approval",
        /// The result of a tool that the client runs.
        Tool = "tool",
    }
}

codes! {
    /// Who may answer an input.
    Approver {
        /// The session's user, or an admin.
        User = "user",
        /// Only an admin.
        Admin = "admin",
    }
}

/// Something that a turn waits for: an approval, or the result of a tool that the client runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Input {
    id: InputId,
    /// The session that waits.
    pub session_id: SessionId,
    /// Its turn.
    pub turn_id: TurnId,
    /// What it asks for.
    pub kind: InputKind,
    /// The tool's name.
    pub tool: String,
    /// The arguments of the call.
    pub arguments: serde_json::Value,
    /// Who may answer.
    pub approver: Approver,
    /// When it was asked.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub created: Moment,
    /// When the call is refused if nobody has answered.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub expires: Moment,
    #[serde(skip)]
    call: Arc<ToolUse>,
}

/// An answer to an [`Input`]. An [`Approval`] converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct InputAnswer(#[doc(hidden)] pub StoredAnswer);

impl Input {
    #[doc(hidden)]
    pub fn new(session: &SessionId, stored: &StoredInput) -> Self {
        Self {
            id: InputId::new(session, stored.key()),
            session_id: session.clone(),
            turn_id: stored.turn,
            kind: stored.kind,
            tool: stored.call.name.clone(),
            arguments: serde_json::from_str(&stored.call.arguments).unwrap_or_default(),
            approver: stored.approver,
            created: Moment::new(stored.created_ms, 0),
            expires: Moment::new(stored.expires_ms, 0),
            call: stored.call.clone(),
        }
    }

    /// The id to answer it by. It never changes.
    pub fn id(&self) -> &InputId {
        &self.id
    }

    /// The call, with its preview.
    pub fn call(&self) -> &ToolUse {
        &self.call
    }
}

impl InputAnswer {
    /// Refuses a call, and tells the model why.
    pub fn reject(reason: impl Into<String>) -> Self {
        AnswerValue::Reject { reason: Some(reason.into()) }.into()
    }

    /// The result of a tool that the client has run.
    pub fn result(text: impl Into<String>) -> Self {
        AnswerValue::Result { text: text.into().into(), is_error: false }.into()
    }

    /// The failure of such a tool.
    pub fn error(text: impl Into<String>) -> Self {
        AnswerValue::Result { text: text.into().into(), is_error: true }.into()
    }

    /// Names who gave the answer. That is stored with it.
    pub fn by(self, name: impl Into<String>) -> Self {
        Self(StoredAnswer { by: Some(name.into()), ..self.0 })
    }
}

#[doc(hidden)]
impl From<AnswerValue> for InputAnswer {
    fn from(value: AnswerValue) -> Self {
        Self(StoredAnswer { value, by: None })
    }
}

impl From<Approval> for InputAnswer {
    fn from(approval: Approval) -> Self {
        Self::from(match approval {
            Approval::AllowOnce => AnswerValue::Allow { always: false },
            Approval::AllowAlways => AnswerValue::Allow { always: true },
            Approval::Reject => AnswerValue::Reject { reason: None },
        })
    }
}

impl InputId {
    #[doc(hidden)]
    pub fn new(session: &SessionId, key: String) -> Self {
        Self { session: session.clone(), key }
    }

    /// The session that it belongs to.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    /// Its id within that session.
    #[doc(hidden)]
    pub fn key(&self) -> &str {
        &self.key
    }

    #[doc(hidden)]
    pub fn not_found(text: &str) -> Error {
        let message =
            format!("no input {}; list the open inputs to see their ids", Error::quote(text));
        Error::new(ErrorCode::InputNotFound, message)
    }
}

impl fmt::Display for InputId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.session, self.key))
    }
}

impl FromStr for InputId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (session, key) = text.split_once('.')?;
            // A key has the same letters as a call's id.
            key.parse::<crate::ids::CallId>().ok()?;
            Some(Self { session: session.parse().ok()?, key: key.to_owned() })
        };
        parse().ok_or_else(|| Self::not_found(text))
    }
}

serde_as_string!(InputId);
