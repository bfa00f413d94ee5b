//! The records of a session's log.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    binding::{Binding, CatalogVersion, Rebinding},
    file_change::FileChange,
    loaded_text::LoadedText,
    snapshot::{Grant, SessionStartOutput, Snapshot, StagedRevert},
    summary_request::SummaryRequest,
};
use crate::{
    encoded::Encoded,
    ids::{AgentId, MessageId, ModeId},
    message::{
        body::{Answer, Body, Usage},
        tool_set::ToolSet,
    },
    mode::PluginUpdates,
    text::{HoldsText, Text},
};

/// The version of stored records, catalogs and exports.
pub const FORMAT_VERSION: u32 = 2;

/// Stored data with its format version and the time at which it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<T = Record> {
    pub v: u32,
    /// Milliseconds since the Unix epoch.
    pub at: i64,
    pub data: T,
}

/// One fact about a session. The record's position in the log is the id of what it adds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The whole state. A log starts with one, and a restore starts at the last.
    Snapshot(Box<Snapshot>),
    Configured(Setting),
    AgentStarted {
        binding: Arc<Binding>,
        parent: Option<AgentId>,
    },
    /// A new agent with the binding and history of `source`.
    AgentForked {
        source: AgentId,
    },
    AgentEnded {
        agent: AgentId,
    },
    #[serde(rename = "bound")]
    BindingUpdated {
        agent: AgentId,
        binding: Rebinding,
    },
    /// The agent's tools from MCP servers have changed. `None` lets a frozen agent take new ones.
    #[serde(rename = "equipped")]
    McpToolsChanged {
        agent: AgentId,
        tools: Option<Encoded<ToolSet>>,
    },
    #[serde(rename = "greeted")]
    SessionStartRan(SessionStartOutput),
    /// Any message but an answer or a checkpoint.
    #[serde(rename = "said")]
    MessageAppended {
        agent: AgentId,
        body: Body,
        #[serde(default, skip_serializing_if = "Placement::is_end")]
        placement: Placement,
        /// Whether it asks for an answer.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        wakes: bool,
        /// The caller's idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<Text>,
    },
    /// A model request is about to be sent.
    #[serde(rename = "requested")]
    RequestStarted {
        agent: AgentId,
        purpose: Purpose,
        model: Text,
        /// The newest catalog for which the binding is known to be right.
        catalog: CatalogVersion,
        /// The model's own description of the settings that affect a request's bytes.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        recipe: String,
        /// What a summary request sends instead of the visible history.
        #[serde(rename = "brief", default, skip_serializing_if = "Option::is_none")]
        summary: Option<Box<SummaryRequest>>,
        /// Whether reminder tags in other people's text are escaped. Format 1 never did that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        escaped: bool,
    },
    /// The agent's next message has text from this source.
    TextLoaded {
        agent: AgentId,
        text: LoadedText,
    },
    /// The request is over, with or without an answer for the history.
    #[serde(rename = "answered")]
    RequestFinished {
        agent: AgentId,
        answer: Option<Answer>,
        usage: Option<Usage>,
    },
    /// `summary` replaces the visible history up to and including `through`.
    Compacted {
        agent: AgentId,
        summary: Text,
        through: MessageId,
    },
    /// Removes something that a provider refuses from the history.
    Pruned {
        agent: AgentId,
        what: Prune,
    },
    /// Calls of this tool need no permission from now on.
    #[serde(rename = "allowed")]
    ToolAllowed {
        #[serde(rename = "tool")]
        grant: Grant,
    },
    /// The user has approved the plan in the main agent's last answer.
    PlanApproved {
        plan: Text,
    },
    /// A tool is about to change a file.
    #[serde(rename = "changed")]
    FileChanged(FileChange),
    RevertStaged(StagedRevert),
    RevertCleared,
    RevertCommitted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prune {
    /// The oldest media, until those that are left have at most `keep` bytes.
    Media { keep: usize },
    /// All media but images.
    Files,
    /// Sealed reasoning.
    Seals,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Mode(ModeId),
    PluginUpdates(PluginUpdates),
    Model(Text),
    Folders(Arc<[PathBuf]>),
    /// The main agent takes this profile at its next refresh.
    Profile(Text),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    #[default]
    End,
    BeforeLast,
}

impl Placement {
    fn is_end(&self) -> bool {
        *self == Self::End
    }
}

/// What a model request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// A step of the conversation.
    Step,
    /// A summary for a checkpoint.
    Summary,
}

impl Record {
    /// A message at the end of the history that asks for no answer.
    pub fn message(agent: AgentId, body: Body) -> Self {
        Self::MessageAppended { agent, body, placement: Placement::End, wakes: false, key: None }
    }
}

impl<T: HoldsText> HoldsText for Entry<T> {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.data.visit_text(visit);
    }
}

impl HoldsText for Record {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        match self {
            Self::Snapshot(state) => state.visit_text(visit),
            Self::AgentStarted { binding, .. } => binding.visit_text(visit),
            Self::BindingUpdated { binding, .. } => binding.visit_text(visit),
            Self::MessageAppended { body, .. } => body.visit_text(visit),
            Self::RequestFinished { answer, .. } => answer.visit_text(visit),
            Self::Compacted { summary: text, .. } | Self::PlanApproved { plan: text } => {
                visit(text)
            }
            Self::RequestStarted { summary: Some(request), .. } => request.visit_text(visit),
            Self::McpToolsChanged { tools, .. } => tools.visit_text(visit),
            Self::SessionStartRan(output) => output.text.visit_text(visit),
            Self::FileChanged(change) => change.visit_text(visit),
            Self::RevertStaged(staged) => staged.visit_text(visit),
            Self::Configured(_)
            | Self::RequestStarted { .. }
            | Self::TextLoaded { .. }
            | Self::AgentForked { .. }
            | Self::AgentEnded { .. }
            | Self::Pruned { .. }
            | Self::ToolAllowed { .. }
            | Self::RevertCleared
            | Self::RevertCommitted => {}
        }
    }
}
