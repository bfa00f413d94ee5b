//! What callers learn about the model requests that a session has made.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::session::TranscriptMessage;
use crate::{
    error::codes,
    ids::{AgentId, CallId, Generation, MessageId, Seq},
    message::tokens::Usage,
    record::entry::Purpose,
    time::{Moment, as_text},
};

/// One attempt at a model request. A retry is a request of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestSummary {
    /// The position of its record in the session's log.
    pub id: Seq,
    /// When it started.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub at: Moment,
    /// The agent that made it.
    pub agent: AgentId,
    /// What it asked for.
    pub purpose: Purpose,
    /// The name of the model that it went to.
    pub model: String,
    /// The catalog generation of its system prompt. Under `append`, reminders carry later ones.
    pub generation: Generation,
    /// Its tokens, unless the server refused it or it has not ended.
    pub usage: Option<Usage>,
    /// The answer or checkpoint that it led to, if any.
    pub answer: Option<MessageId>,
}

/// A past request, rebuilt from the session's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RebuiltRequest {
    /// What a listing says of it.
    #[serde(flatten)]
    pub summary: RequestSummary,
    /// The pieces of its system prompt. Their texts, joined, are exactly that prompt.
    pub system: Vec<PromptPiece>,
    /// The tools that it offered.
    pub tools: Vec<RequestTool>,
    /// Its messages.
    pub messages: Vec<RequestMessage>,
    /// How it differs from its agent's request before.
    pub change: RequestChange,
    /// How much of its start it shares with that request.
    pub cache: SharedPrefix,
    /// The bytes that the provider was sent, unless its model has none or cannot give them again.
    pub body: Option<String>,
}

codes! {
    /// Where a piece of a system prompt came from.
    PromptSource {
        /// The host's instructions.
        Instructions = "instructions",
        /// Onbook's own template.
        Builtin = "builtin",
        /// `SYSTEM.md` or a profile's template. The piece is named for the agent's profile.
        Template = "template",
        /// An AGENTS.md file, named by its path, or the nameless heading above such files.
        AgentsMd = "agents_md",
        /// The skills listing.
        Skills = "skills",
        /// A plugin's block, named by its id, or the nameless heading above such blocks.
        Plugin = "plugin",
    }
}

/// A stretch of a system prompt from one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PromptPiece {
    /// The kind of source.
    pub source: PromptSource,
    /// Which one of that kind.
    pub name: Option<String>,
    /// What it says.
    pub text: String,
}

/// A tool as a request offered it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestTool {
    /// Its name.
    pub name: String,
    /// What the model is told of it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: serde_json::Value,
}

/// A message of a request. One that was made for a summary request alone has the id `m0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestMessage {
    /// The message, as a transcript shows it.
    #[serde(flatten)]
    pub message: TranscriptMessage,
    /// The tool calls of an answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<RequestCall>,
    /// Whether the request before lacked it, or had it in another form.
    pub added: bool,
}

/// A tool call in a request's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestCall {
    /// Its id.
    pub id: CallId,
    /// The tool's name.
    pub name: String,
    /// Its arguments, as JSON text.
    pub arguments: String,
}

/// The difference from the same agent's request before. In an agent's first, all is added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RequestChange {
    /// The id of the request before.
    pub previous: Option<Seq>,
    /// The sources whose text in the system prompt differs.
    pub system: Vec<PieceChange>,
    /// The names of new tools.
    pub tools_added: Vec<String>,
    /// The names of tools that have gone.
    pub tools_removed: Vec<String>,
    /// The names of tools with another description or schema.
    pub tools_changed: Vec<String>,
    /// How many messages both have.
    pub messages_kept: usize,
    /// How many only the request before has.
    pub messages_removed: usize,
    /// How many only this one has.
    pub messages_added: usize,
}

codes! {
    /// What became of a source's text.
    Difference {
        /// It is new.
        Added = "added",
        /// It has gone.
        Removed = "removed",
        /// It says something else.
        Changed = "changed",
    }
}

/// A source whose text in the system prompt differs between two requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PieceChange {
    /// The kind of source.
    pub source: PromptSource,
    /// Which one of that kind.
    pub name: Option<String>,
    /// What became of its text.
    pub change: Difference,
    /// All that it said before, unless it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
}

/// The start that a request shares with the one before, which is what a prompt cache can serve.
///
/// Content counts in the order in which providers read it: tools, system prompt, messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SharedPrefix {
    /// The bytes of content that are shared.
    pub shared_bytes: usize,
    /// The bytes of content in the request.
    pub total_bytes: usize,
    /// The first item that is not wholly shared, unless all are.
    pub ends_at: Option<RequestPlace>,
    /// Why the request does not begin with the whole of the one before, if it does not.
    pub broken_by: Option<PrefixBreak>,
}

/// An item of a [`RebuiltRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestPlace {
    /// The list that it is in.
    pub section: RequestSection,
    /// Its place in that list, from 0. This is the list's length if only the list's end has gone.
    pub index: usize,
}

codes! {
    /// One of a request's lists.
    RequestSection {
        /// Its tools.
        Tools = "tools",
        /// The pieces of its system prompt.
        System = "system",
        /// Its messages.
        Messages = "messages",
    }
}

codes! {
    /// What kept a request from beginning with the one before. Of several, the earliest counts.
    PrefixBreak {
        /// It went to another model.
        ModelSwitch = "model_switch",
        /// The tools changed.
        Tools = "tools",
        /// The system prompt changed.
        Rebind = "rebind",
        /// A checkpoint took the place of older history.
        Compaction = "compaction",
        /// History was reverted.
        Revert = "revert",
        /// A rollback removed reminders.
        Rollback = "rollback",
        /// Media or sealed reasoning were dropped, since the provider would not take them.
        Eviction = "eviction",
        /// One of the two asked for a summary, and so had only a part of the history.
        Summary = "summary",
    }
}

crate::constructors! {
    RequestSummary {
        id: Seq, at: Moment, agent: AgentId, purpose: Purpose, model: String,
        generation: Generation, usage: Option<Usage>, answer: Option<MessageId>
    }
    RebuiltRequest {
        summary: RequestSummary, system: Vec<PromptPiece>, tools: Vec<RequestTool>,
        messages: Vec<RequestMessage>, change: RequestChange, cache: SharedPrefix,
        body: Option<String>
    }
    PromptPiece { source: PromptSource, name: Option<String>, text: String }
    RequestTool { name: String, description: String, schema: serde_json::Value }
    RequestMessage { message: TranscriptMessage, calls: Vec<RequestCall>, added: bool }
    RequestCall { id: CallId, name: String, arguments: String }
    RequestChange {
        previous: Option<Seq>, system: Vec<PieceChange>, tools_added: Vec<String>,
        tools_removed: Vec<String>, tools_changed: Vec<String>, messages_kept: usize,
        messages_removed: usize, messages_added: usize
    }
    PieceChange {
        source: PromptSource, name: Option<String>, change: Difference, before: Option<String>
    }
    SharedPrefix {
        shared_bytes: usize, total_bytes: usize, ends_at: Option<RequestPlace>,
        broken_by: Option<PrefixBreak>
    }
    RequestPlace { section: RequestSection, index: usize }
}
