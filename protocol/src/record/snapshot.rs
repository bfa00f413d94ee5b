//! The record that holds a session's whole state. The live state documents each field.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    binding::Binding,
    encodings::compact_usage,
    file_change::FileChange,
    loaded_text::LoadedText,
    request_params::{Omission, ToolsFrom},
    turn::{TurnKey, UnfinishedWork},
};
use crate::{
    catalog::state::Plugin,
    encoded::Encoded,
    ids::{AgentId, CallId, Generation, MessageId, ModeId, PluginId, Seq},
    message::{
        body::{Message, ReminderReason, Topic},
        client_tool::DeclaredTool,
        tokens::Usage,
        tool_set::ToolSet,
    },
    mode::PluginUpdates,
    model_settings::ChosenSettings,
    text::{Hash, HoldsText, Text},
    time::Moment,
};

/// The host's own notes on a session. Onbook stores them and hands them back.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub header: Arc<SessionHeader>,
    pub title: Option<Text>,
    pub updated: Moment,
    pub mode: ModeId,
    pub plugin_updates: PluginUpdates,
    pub model: Option<Text>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub folders: Arc<[PathBuf]>,
    /// Only if it differs from that of the main agent's binding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Arc<ChosenSettings>>,
    pub main: AgentSnapshot,
    pub others: Vec<AgentSnapshot>,
    pub staged: Option<StagedRevert>,
    pub keys: VecDeque<(Text, MessageId)>,
    #[serde(serialize_with = "compact_usage")]
    pub usage: Usage,
    pub allowed: Vec<Grant>,
    pub plans: Vec<ApprovedPlan>,
    #[serde(rename = "greetings")]
    pub session_start_outputs: Vec<SessionStartOutput>,
    pub last_change: Seq,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub client_tools: Arc<[DeclaredTool]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Box<UnfinishedWork>>,
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub turn_keys: VecDeque<TurnKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_turn: Option<(AgentId, Seq)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failures: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Arc<SessionContext>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentSnapshot {
    pub id: AgentId,
    pub parent: Option<AgentId>,
    pub binding: Arc<Binding>,
    pub served: Option<Encoded<ToolSet>>,
    pub transcript: Vec<Message>,
    pub step: StepState,
    pub held: Vec<Message>,
    pub sent: usize,
    pub awaited: bool,
    pub compacted: bool,
    pub measured: Option<TokenCount>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub lost: Arc<[RemovedReminder]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub loaded: Arc<[(MessageId, LoadedText)]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_model: Option<Text>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub omitted: Arc<[(Text, Omission)]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub tool_history: Arc<[ToolsFrom]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_rollback: Option<Generation>,
}

/// Whose a session is, and where it works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionHeader {
    /// `None` if it has no folder.
    pub cwd: Option<PathBuf>,
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Confinement::is_default")]
    pub confinement: Confinement,
    /// The other users whose sessions it was forked from. Their text is in its log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_users: Vec<String>,
    /// The id that a client has chosen for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    pub metadata: Metadata,
    pub created: Moment,
}

/// Whether a session is confined to its user's folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    /// From when a client with the `user` role first uses it. Format 1 did not record who made a
    /// session, so all of its sessions have this.
    #[default]
    OnFirstUse,
    Always,
    /// The host has chosen its folders.
    Never,
}

impl Confinement {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl SessionHeader {
    /// The user to whose folder the session is confined.
    pub fn confined_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|_| self.confinement == Confinement::Always)
    }

    /// The working directory, or an empty path.
    pub fn cwd_or_empty(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new(""))
    }
}

/// The texts that the host has given a session, by name.
pub type SessionContext = BTreeMap<String, Text>;

/// An answer of "always allow".
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grant {
    pub tool: String,
    /// A grant that was given in a read-only mode covers only read-only runs.
    pub is_read_only: bool,
    /// Whose MCP server has the tool. The grant ends with that plugin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<PluginInstance>,
}

/// A plugin, from when it was enabled until it is disabled or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginInstance {
    pub id: PluginId,
    pub enabled_at: Generation,
}

/// What the `SessionStart` hooks of one version of a plugin returned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionStartOutput {
    pub plugin: PluginId,
    pub content: Hash,
    pub text: Option<Text>,
}

impl SessionStartOutput {
    pub fn is_from(&self, plugin: &Plugin) -> bool {
        self.plugin == plugin.id && self.content == plugin.revision()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedPlan {
    pub text: Text,
    /// The answer that proposed it.
    pub at: MessageId,
    /// Whether that answer has left the visible history.
    pub hidden: bool,
}

/// A reminder that a compaction or a revert removed from the visible history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedReminder {
    pub topic: Topic,
    pub state: Text,
    #[serde(rename = "to")]
    pub cause: ReminderReason,
}

/// A step is one request, its answer, and the results of the answer's tool calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Closed,
    /// The request has no answer yet.
    Asking,
    /// These calls have no result yet.
    Calling(Vec<CallId>),
}

/// The provider's token count for a request of a known weight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenCount {
    pub tokens: u64,
    pub weight: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedRevert {
    /// The first message to remove.
    pub at: MessageId,
    /// The history before that message, if a checkpoint hides it.
    pub earlier: Option<Vec<Message>>,
    /// The file changes that staging makes and clearing undoes.
    pub files: Vec<FileChange>,
}

impl HoldsText for Snapshot {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for agent in std::iter::once(&mut self.main).chain(&mut self.others) {
            agent.binding.visit_text(visit);
            agent.served.visit_text(visit);
            agent.transcript.visit_text(visit);
            agent.held.visit_text(visit);
            for list in Arc::make_mut(&mut agent.tool_history) {
                list.tools.visit_text(visit);
            }
        }
        for plan in &mut self.plans {
            visit(&mut plan.text);
        }
        for output in &mut self.session_start_outputs {
            output.text.visit_text(visit);
        }
        self.staged.visit_text(visit);
        for turn in self.unfinished.iter_mut().flat_map(|work| &mut work.turns) {
            turn.visit_text(visit);
        }
    }
}

impl HoldsText for StagedRevert {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.earlier.as_deref_mut().unwrap_or_default().visit_text(visit);
        self.files.visit_text(visit);
    }
}
