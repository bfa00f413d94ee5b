//! A session's conversation as people read it. The model's view is the transcript.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{
    input::Approver,
    turn::{TurnFailure, as_fields},
};
use crate::{
    error::{Error, codes},
    ids::{CallId, MessageId, Seq, TurnId},
    message::{
        body::{Block, Body, Message, ToolCall, ToolResult},
        media::Part,
        tool_use::{Diff, ToolUse},
    },
    record::input::{AnswerValue, StoredAnswer},
    time::{Moment, as_text},
};

codes! {
    /// What an item of a conversation is.
    ConversationItemKind {
        /// Something that was said.
        Message = "message",
        /// Earlier messages were summarised for the model here.
        Compaction = "compaction",
        /// A turn ended with an error.
        Failed = "failed",
        /// A turn's process ended, and no other went on with it.
        Interrupted = "interrupted",
    }
}

codes! {
    /// Whom an item of a conversation comes from.
    ConversationRole {
        /// The user.
        User = "user",
        /// The model.
        Assistant = "assistant",
        /// The host, in a synthetic message.
        Host = "host",
        /// The runtime, in any item that is not a message.
        System = "system",
    }
}

codes! {
    /// What became of a request for approval.
    ApprovalOutcome {
        /// It is still open.
        Pending = "pending",
        /// The call was allowed.
        Allowed = "allowed",
        /// The call was allowed, and so were later calls of its tool.
        AllowedAlways = "allowed_always",
        /// The call was rejected.
        Rejected = "rejected",
        /// Its time ran out, or its turn stopped waiting.
        Unanswered = "unanswered",
    }
}

/// A message of a conversation, or a mark between its messages.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConversationItem {
    /// Its id, which never changes. A later item has a higher one.
    pub id: u64,
    /// What it is.
    pub kind: ConversationItemKind,
    /// Whom it comes from.
    pub role: ConversationRole,
    /// The words of a message, or why a turn failed or was interrupted.
    pub text: String,
    /// When it was stored.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub at: Moment,
    /// Its turn, if it is part of one. Sessions of format 1 have no stored turns.
    pub turn_id: Option<TurnId>,
    /// A message's id in the transcript, which a revert takes.
    pub message_id: Option<MessageId>,
    /// What the model thought before it answered.
    pub reasoning: Option<String>,
    /// The images, audio and other files of a user's message.
    pub files: Vec<ConversationFile>,
    /// The calls in the model's answer.
    pub calls: Vec<ConversationCall>,
    /// Why a turn failed or was interrupted.
    #[schemars(with = "Option<TurnFailure>")]
    #[serde(serialize_with = "as_fields")]
    pub error: Option<Error>,
    /// The prompt of such a turn, if the turn ended before that became a message.
    pub unsent_prompt: Option<String>,
}

/// A file in a conversation, without its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConversationFile {
    /// The name or address that it was given as.
    pub name: Option<String>,
    /// Such as `image/png`.
    pub media_type: String,
}

/// A call of a tool in a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ConversationCall {
    /// Its id, which is unique in the session.
    pub id: CallId,
    /// The tool's name.
    pub tool: String,
    /// The arguments that the model gave.
    pub arguments: Value,
    /// Its requests for approval and, if it started a subagent, those of the subagent's calls.
    pub approvals: Vec<ConversationApproval>,
    /// `None` until the call has ended.
    pub result: Option<ConversationResult>,
}

/// How a call in a conversation ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConversationResult {
    /// What the model was told, without what hooks added.
    pub text: String,
    /// Whether the call failed, was refused or was interrupted.
    pub is_error: bool,
    /// The images that it returned.
    pub files: Vec<ConversationFile>,
    /// The change that it made, unless that was too large to store.
    pub diff: Option<Diff>,
    /// When it was stored.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub at: Moment,
    /// Whether a client with the `user` role may read the text.
    #[serde(skip)]
    pub(super) is_public: bool,
}

/// A request for approval in a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ConversationApproval {
    /// The tool that was to run.
    pub tool: String,
    /// The arguments that it was to run with.
    pub arguments: Value,
    /// Who could answer.
    pub approver: Approver,
    /// What became of it.
    pub outcome: ApprovalOutcome,
    /// Who answered, if they were named.
    pub by: Option<String>,
    /// The reason that was given for a rejection.
    pub reason: Option<String>,
    /// When it was answered or, without an answer, when it was asked.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub at: Moment,
}

#[doc(hidden)]
impl ConversationItem {
    /// An item that is not a message.
    pub fn mark(id: Seq, kind: ConversationItemKind, at: Moment) -> Self {
        Self {
            id,
            kind,
            role: ConversationRole::System,
            text: String::new(),
            at,
            turn_id: None,
            message_id: None,
            reasoning: None,
            files: Vec::new(),
            calls: Vec::new(),
            error: None,
            unsent_prompt: None,
        }
    }

    /// `None` for a reminder, and for a result, which belongs to its call.
    pub fn of(message: &Message, at: Moment) -> Option<Self> {
        let id = message.id.seq();
        let mut item = Self::mark(id, ConversationItemKind::Message, at);
        match &message.body {
            Body::Reminder(_) | Body::Tool(_) => return None,
            Body::Checkpoint(_) => {
                return Some(Self::mark(id, ConversationItemKind::Compaction, at));
            }
            Body::User(parts) => {
                item.role = ConversationRole::User;
                item.text = text_of(parts);
                item.files = files_of(parts);
            }
            Body::Synthetic(text) => {
                item.role = ConversationRole::Host;
                item.text = text.to_string();
            }
            Body::Model(answer) => {
                item.role = ConversationRole::Assistant;
                item.text = answer.text();
                item.calls = answer.calls().map(ConversationCall::of).collect();
                let thoughts = answer.blocks.iter().filter_map(|block| match block {
                    Block::Reasoning { text, .. } if !text.is_blank() => Some(text.as_str()),
                    _ => None,
                });
                let thoughts = Vec::from_iter(thoughts);
                item.reasoning = (!thoughts.is_empty()).then(|| thoughts.join("\n"));
            }
        }
        item.message_id = Some(message.id);
        Some(item)
    }
}

impl ConversationCall {
    fn of(call: &ToolCall) -> Self {
        Self {
            id: call.id.clone(),
            tool: call.name.to_string(),
            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
            approvals: Vec::new(),
            result: None,
        }
    }
}

#[doc(hidden)]
impl ConversationResult {
    pub fn of(result: &ToolResult, at: Moment) -> Self {
        Self {
            text: result.own_text(),
            is_error: result.is_error,
            files: files_of(&result.parts),
            diff: result.diff.as_deref().map(Diff::from),
            at,
            is_public: result.is_public(),
        }
    }
}

#[doc(hidden)]
impl ConversationApproval {
    /// A request that has no answer.
    pub fn new(call: &ToolUse, approver: Approver, at: Moment) -> Self {
        Self {
            tool: call.name.clone(),
            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
            approver,
            outcome: ApprovalOutcome::Unanswered,
            by: None,
            reason: None,
            at,
        }
    }

    pub fn set_answer(&mut self, answer: &StoredAnswer, at: Moment) {
        self.outcome = match &answer.value {
            AnswerValue::Allow { always: true } if self.approver == Approver::User => {
                ApprovalOutcome::AllowedAlways
            }
            AnswerValue::Allow { .. } => ApprovalOutcome::Allowed,
            AnswerValue::Reject { reason } => {
                self.reason = reason.clone();
                ApprovalOutcome::Rejected
            }
            AnswerValue::Result { .. } | AnswerValue::Abandoned | AnswerValue::TimedOut => return,
        };
        self.by = answer.by.clone();
        self.at = at;
    }
}

fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().filter(|part| matches!(part, Part::Text(_)));
    Vec::from_iter(texts.map(Part::as_str)).join("\n")
}

fn files_of(parts: &[Part]) -> Vec<ConversationFile> {
    let file = |part: &Part| match part {
        Part::Text(_) => None,
        Part::Media(media) => Some(ConversationFile {
            name: media.name.as_ref().map(ToString::to_string),
            media_type: media.media_type.to_string(),
        }),
    };
    parts.iter().filter_map(file).collect()
}
