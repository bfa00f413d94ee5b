//! Messages as a host reads them. The types that are stored stay out of the public API, so that
//! they can change.

use std::fmt;

use super::{
    body::{Block, Body, Message, Reminder, ToolResult},
    media::Part,
};
use crate::{
    error::codes,
    ids::{CallId, MessageId},
};

/// A message of a conversation, borrowed from its session.
#[derive(Clone, Copy)]
pub struct MessageView<'a>(&'a Message);

/// One part of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartView<'a> {
    /// Words.
    Text(&'a str),
    /// An image, audio or a file.
    #[non_exhaustive]
    Media {
        /// Such as `image/png`, in lower case.
        media_type: &'a str,
        /// Its bytes.
        base64: &'a str,
        /// The name or address of the file that it was given as.
        name: Option<&'a str>,
    },
    /// A block of the model's reasoning.
    #[non_exhaustive]
    Reasoning {
        /// What it thought, which may be empty.
        text: &'a str,
        /// What its provider needs in order to take the block back.
        seal: Option<&'a str>,
    },
    /// The model's call of a tool.
    #[non_exhaustive]
    Call {
        /// What its result will name.
        id: &'a CallId,
        /// The tool.
        name: &'a str,
        /// JSON, if the model got it right.
        arguments: &'a str,
    },
}

codes! {
    /// The role in which the model reads a message.
    Role {
        /// Prompts, reminders, synthetic messages and checkpoints.
        User = "user",
        /// The model's own answers.
        Assistant = "assistant",
        /// Results of tool calls.
        Tool = "tool",
    }
}

codes! {
    /// Who made a message.
    Origin {
        /// The user.
        User = "user",
        /// The model.
        Model = "model",
        /// A tool.
        Tool = "tool",
        /// The runtime, to keep the model in step.
        Reminder = "reminder",
        /// The host.
        Synthetic = "synthetic",
        /// A compaction.
        Checkpoint = "checkpoint",
    }
}

impl<'a> MessageView<'a> {
    #[doc(hidden)]
    pub fn new(message: &'a Message) -> Self {
        Self(message)
    }

    /// Its id, which a revert takes.
    pub fn id(self) -> MessageId {
        self.0.id
    }

    /// The role in which the model reads it.
    pub fn role(self) -> Role {
        match self.0.body {
            Body::User(_) | Body::Synthetic(_) | Body::Reminder(_) | Body::Checkpoint(_) => {
                Role::User
            }
            Body::Model(_) => Role::Assistant,
            Body::Tool(_) => Role::Tool,
        }
    }

    /// Who made it.
    pub fn origin(self) -> Origin {
        match self.0.body {
            Body::User(_) => Origin::User,
            Body::Synthetic(_) => Origin::Synthetic,
            Body::Reminder(_) => Origin::Reminder,
            Body::Checkpoint(_) => Origin::Checkpoint,
            Body::Model(_) => Origin::Model,
            Body::Tool(_) => Origin::Tool,
        }
    }

    /// The message as people read it, without reasoning or calls.
    pub fn text(self) -> String {
        self.0.body.text()
    }

    /// All that it holds, in order.
    pub fn parts(self) -> impl Iterator<Item = PartView<'a>> {
        let (text, parts, blocks): (_, &[Part], &[Block]) = match &self.0.body {
            Body::User(parts) | Body::Tool(ToolResult { parts, .. }) => (None, parts, &[]),
            Body::Synthetic(text)
            | Body::Checkpoint(text)
            | Body::Reminder(Reminder { text, .. }) => (Some(PartView::Text(text)), &[], &[]),
            Body::Model(answer) => (None, &[], &answer.blocks),
        };
        text.into_iter().chain(parts.iter().map(view_part)).chain(blocks.iter().map(view_block))
    }

    /// For an answer, the name of the model that gave it.
    pub fn model(self) -> Option<&'a str> {
        if let Body::Model(answer) = &self.0.body { Some(&answer.model) } else { None }
    }

    /// For a tool's result, the call that it answers.
    pub fn call(self) -> Option<&'a CallId> {
        if let Body::Tool(result) = &self.0.body { Some(&result.call) } else { None }
    }

    /// Whether it is the result of a call that failed.
    pub fn is_error(self) -> bool {
        matches!(self.0.body, Body::Tool(ToolResult { is_error: true, .. }))
    }
}

impl fmt::Debug for MessageView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn view_part(part: &Part) -> PartView<'_> {
    match part {
        Part::Text(text) => PartView::Text(text),
        Part::Media(media) => PartView::Media {
            media_type: &media.media_type,
            base64: &media.base64,
            name: media.name.as_deref(),
        },
    }
}

fn view_block(block: &Block) -> PartView<'_> {
    match block {
        Block::Text(text) => PartView::Text(text),
        Block::Reasoning { text, seal } => PartView::Reasoning { text, seal: seal.as_deref() },
        Block::Call(call) => {
            PartView::Call { id: &call.id, name: &call.name, arguments: &call.arguments }
        }
    }
}
