//! The messages of a conversation, in a form that belongs to no provider.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    media::{Media, Part},
    tool_use::StoredDiff,
};
use crate::{
    error::codes,
    ids::{CallId, MessageId, PluginId},
    text::{HoldsText, Text},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub body: Body,
}

/// A message's content, by who made it. The origin is stored and never inferred from the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    User(Box<[Part]>),
    /// A message of the host's, in the user's role.
    Synthetic(Text),
    Reminder(Reminder),
    /// The summary that replaces all earlier messages.
    Checkpoint(Text),
    Model(Answer),
    Tool(ToolResult),
}

/// A message that tells the model one piece of the host's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reminder {
    pub topic: Topic,
    /// The state that the reminder announces.
    pub state: Text,
    /// The whole message, tags included.
    pub text: Text,
    pub reason: ReminderReason,
    /// Whether it has no text from a project or from the conversation, so that it may be sent in a
    /// role that outranks the user's. Format 1 did not record this.
    #[serde(rename = "trusted", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_trusted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Mode,
    Date,
    Plugins,
    /// The folders that the session has beside its working directory.
    Folders,
    /// The approved plan, once a compaction has taken it out of view.
    Plan,
    /// The skills that plugins start every session with.
    Opening,
    /// The output of a plugin's `SessionStart` hooks.
    #[serde(rename = "greeting")]
    SessionStart(PluginId),
    /// The context hook of the host with this name.
    Host(Arc<str>),
    /// The text with this name in the session's context.
    Context(Arc<str>),
    /// The text in the history from the skill, command or hooks with this description.
    Loaded(Arc<str>),
    /// The text of the loaded skill with this description, once a compaction has taken it out of view.
    Skill(Arc<str>),
    /// The schema that the turn's answer must fit.
    Output,
    /// Something that has just happened in the turn. It is said once, and has no state.
    Notice,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mode => f.write_str("mode"),
            Self::Date => f.write_str("date"),
            Self::Plugins => f.write_str("plugins"),
            Self::Folders => f.write_str("folders"),
            Self::Plan => f.write_str("plan"),
            Self::Opening => f.write_str("opening"),
            Self::SessionStart(plugin) => write!(f, "greeting:{plugin}"),
            Self::Host(hook) => write!(f, "host:{hook}"),
            Self::Context(name) => write!(f, "context:{name}"),
            Self::Loaded(source) => write!(f, "loaded:{source}"),
            Self::Skill(source) => write!(f, "kept:{source}"),
            Self::Output => f.write_str("output"),
            Self::Notice => f.write_str("notice"),
        }
    }
}

codes! {
    /// Why a reminder was added.
    ReminderReason {
        /// The agent had been told nothing on its topic.
        First = "first",
        /// The mode was switched.
        Switch = "switch",
        /// What the agent had been told no longer held.
        Changed = "changed",
        /// A compaction had taken what it says out of view.
        Compaction = "compaction",
        /// A revert had taken what it says out of view.
        Revert = "revert",
    }
}

/// What the model said in one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The model that answered. Its reasoning is sent back to no other model.
    pub model: Text,
    pub blocks: Box<[Block]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Text(Text),
    Reasoning {
        text: Text,
        /// The provider's signature or encrypted form of the block, needed to send it back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seal: Option<Text>,
    },
    Call(ToolCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: CallId,
    pub name: Text,
    /// JSON, if the model got it right.
    pub arguments: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call: CallId,
    pub parts: Box<[Part]>,
    pub is_error: bool,
    /// The change that the call made. It is for people, and no request has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Arc<StoredDiff>>,
    /// How many bytes hooks have added to the end of its text.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hook_bytes: u32,
    /// Whether a client with the `user` role may read it even though it is an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_public_error: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl ToolResult {
    pub fn new(call: CallId, parts: Box<[Part]>, is_error: bool) -> Self {
        Self { call, parts, is_error, diff: None, hook_bytes: 0, is_public_error: false }
    }

    /// Its text, without what hooks have added.
    pub fn own_text(&self) -> String {
        let texts = self.parts.iter().filter(|part| matches!(part, Part::Text(_)));
        let mut text = Vec::from_iter(texts.map(Part::as_str)).join("\n");
        let own_bytes = text.len().saturating_sub(self.hook_bytes as usize);
        text.truncate(text.floor_char_boundary(own_bytes));
        text
    }

    /// Whether a client with the `user` role may read its own text.
    pub fn is_public(&self) -> bool {
        !self.is_error || self.is_public_error
    }
}

impl Answer {
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            Block::Text(_) | Block::Reasoning { .. } => None,
        })
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Text(text) => Some(text),
            Block::Call(_) | Block::Reasoning { .. } => None,
        })
    }

    pub fn text(&self) -> String {
        self.texts().map(Text::as_str).collect()
    }
}

impl Body {
    /// The message as people read it.
    pub fn text(&self) -> String {
        match self {
            Self::User(parts) | Self::Tool(ToolResult { parts, .. }) => {
                parts.iter().map(Part::as_str).collect::<Vec<_>>().join("\n")
            }
            Self::Synthetic(text)
            | Self::Checkpoint(text)
            | Self::Reminder(Reminder { text, .. }) => text.to_string(),
            Self::Model(answer) => answer.text(),
        }
    }

    /// The message's share of a context window, in bytes of text. Media count as an estimate.
    pub fn weight(&self) -> usize {
        const FRAMING: usize = 16;
        let content = match self {
            Self::User(parts) | Self::Tool(ToolResult { parts, .. }) => {
                parts.iter().map(Part::weight).sum()
            }
            Self::Synthetic(text)
            | Self::Checkpoint(text)
            | Self::Reminder(Reminder { text, .. }) => text.len(),
            Self::Model(answer) => answer.blocks.iter().map(Block::weight).sum(),
        };
        FRAMING + content
    }

    /// The bytes of its images, audio and files.
    pub fn media_bytes(&self) -> usize {
        self.media().map(|media| media.base64.len()).sum()
    }

    /// Whether it has any media but images.
    pub fn has_files(&self) -> bool {
        self.media().any(|media| !media.is_image())
    }

    /// Replaces its media with placeholders, in order, until `excess` bytes have been removed.
    pub fn drop_media(&mut self, excess: &mut usize) {
        self.drop_where(|media| {
            let is_dropped = *excess > 0;
            *excess = excess.saturating_sub(media.base64.len());
            is_dropped
        });
    }

    /// Replaces all media except images with placeholders.
    pub fn drop_files(&mut self) {
        self.drop_where(|media| !media.is_image());
    }

    /// Replaces the media that `is_dropped` picks with placeholders.
    pub fn drop_where(&mut self, mut is_dropped: impl FnMut(&Media) -> bool) {
        let (Self::User(parts) | Self::Tool(ToolResult { parts, .. })) = self else { return };
        for part in parts {
            if let Part::Media(media) = part
                && is_dropped(media)
            {
                *part = Part::Text(media.placeholder());
            }
        }
    }

    pub fn media(&self) -> impl DoubleEndedIterator<Item = &Media> {
        self.parts().iter().filter_map(|part| match part {
            Part::Media(media) => Some(media),
            Part::Text(_) => None,
        })
    }

    fn parts(&self) -> &[Part] {
        let (Self::User(parts) | Self::Tool(ToolResult { parts, .. })) = self else { return &[] };
        parts
    }

    /// Drops the reasoning blocks that have a seal.
    pub fn drop_sealed_reasoning(&mut self) {
        if let Self::Model(Answer { blocks, .. }) = self {
            *blocks = blocks.iter().filter(|block| !block.is_sealed()).cloned().collect();
        }
    }

    pub fn has_sealed_reasoning(&self) -> bool {
        matches!(self, Self::Model(answer) if answer.blocks.iter().any(Block::is_sealed))
    }
}

impl Block {
    fn is_sealed(&self) -> bool {
        matches!(self, Self::Reasoning { seal: Some(_), .. })
    }

    fn weight(&self) -> usize {
        match self {
            Self::Text(text) | Self::Reasoning { text, .. } => text.len(),
            Self::Call(call) => call.name.len() + call.arguments.len(),
        }
    }
}

impl HoldsText for Message {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.body.visit_text(visit);
    }
}

impl HoldsText for Body {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        match self {
            Self::User(parts) => parts.visit_text(visit),
            Self::Tool(ToolResult { parts, diff, .. }) => {
                parts.visit_text(visit);
                if let Some(diff) = diff {
                    Arc::make_mut(diff).visit_text(visit);
                }
            }
            Self::Synthetic(text)
            | Self::Checkpoint(text)
            | Self::Reminder(Reminder { text, .. }) => visit(text),
            Self::Model(answer) => answer.visit_text(visit),
        }
    }
}

impl HoldsText for Answer {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for block in &mut self.blocks {
            let (Block::Text(text)
            | Block::Reasoning { text, .. }
            | Block::Call(ToolCall { arguments: text, .. })) = block;
            visit(text);
        }
    }
}
