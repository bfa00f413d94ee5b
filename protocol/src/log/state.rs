//! A session as its log leaves it.

use std::{collections::VecDeque, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::binding::Binding;
use crate::{
    conversation::{
        message::{Message, ReminderReason, Topic, Usage},
        tool::{FileChange, ToolSet, Tools},
        transcript::Transcript,
    },
    ids::{AgentId, CallId, MessageId, ModeId, PluginId, Seq},
    mode::PluginUpdates,
    plugins::catalog::Plugin,
    text::{Hash, HoldsText, Text},
    time::Moment,
};

/// The host's own notes on a session. Onbook stores them and hands them back.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// Everything durable about a session. A snapshot record holds exactly this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionState {
    pub header: Arc<SessionHeader>,
    pub title: Option<Text>,
    /// When it was last prompted, woken or configured.
    pub updated: Moment,
    pub mode: ModeId,
    pub plugin_updates: PluginUpdates,
    /// The model chosen for this session, if not the tenant's.
    pub model: Option<Text>,
    /// The folders that tools may use beside the working directory.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub folders: Arc<[PathBuf]>,
    pub main: AgentState,
    pub others: Vec<AgentState>,
    pub staged: Option<StagedRevert>,
    /// The latest keys that made a synthetic message idempotent, oldest first.
    pub keys: VecDeque<(Text, MessageId)>,
    pub usage: Usage,
    /// The tools that need no permission.
    pub allowed: Vec<Text>,
    /// The latest approved plans, the one in force last. A revert can bring an earlier one back.
    pub plans: Vec<ApprovedPlan>,
    pub greetings: Vec<SessionStartOutput>,
    /// The last record of a file change, or 0. Only a revert reads the changes themselves.
    pub last_change: Seq,
}

/// What one version of a plugin said when the session started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionStartOutput {
    pub plugin: PluginId,
    pub content: Hash,
    pub text: Option<Text>,
}

impl SessionStartOutput {
    pub fn is_from(&self, plugin: &Plugin) -> bool {
        self.plugin == plugin.id && self.content == plugin.content
    }
}

/// A plan that the user has approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedPlan {
    pub text: Text,
    /// The answer that proposed it.
    pub at: MessageId,
    /// Whether that answer is out of the model's view.
    pub hidden: bool,
}

/// What never changes about a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionHeader {
    pub cwd: PathBuf,
    pub user: Option<String>,
    pub metadata: Metadata,
    pub created: Moment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentState {
    pub id: AgentId,
    /// The agent whose `task` it works on.
    pub parent: Option<AgentId>,
    pub binding: Binding,
    /// The tools of MCP servers that its last request offered, or `None` if it may take any.
    pub served: Option<ToolSet>,
    pub transcript: Transcript,
    pub step: StepState,
    /// Messages that arrived during the open step. They join the transcript when it closes.
    pub held: Vec<Message>,
    /// How many leading messages a request has carried. Nothing is ever put among them.
    pub sent: usize,
    /// Whether a message that wants an answer has come since the last request.
    pub awaited: bool,
    /// Whether a compaction has come since the last request, leaving no prompt cache to keep.
    pub compacted: bool,
    pub measured: Option<TokenCount>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub lost: Box<[RemovedReminder]>,
}

/// What an agent believed on a topic until a compaction or a revert took that reminder away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedReminder {
    pub topic: Topic,
    pub state: Text,
    pub to: ReminderReason,
}

/// A step is one request, its answer, and the results of the answer's tool calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Closed,
    Asking,
    /// These calls have no result yet.
    Calling(Vec<CallId>),
}

/// The provider's token count for a context of a known weight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenCount {
    pub tokens: u64,
    pub weight: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedRevert {
    /// The first message that goes.
    pub at: MessageId,
    /// The history before it, if a checkpoint hides that.
    pub earlier: Option<Vec<Message>>,
    /// What staging does to files, and clearing undoes.
    pub files: Vec<FileChange>,
}

impl SessionState {
    /// The agents, main one first.
    pub fn agents(&self) -> impl Iterator<Item = &AgentState> {
        std::iter::once(&self.main).chain(&self.others)
    }

    pub fn agents_mut(&mut self) -> impl Iterator<Item = &mut AgentState> {
        std::iter::once(&mut self.main).chain(&mut self.others)
    }

    pub fn agent(&self, id: AgentId) -> Option<&AgentState> {
        self.agents().find(|agent| agent.id == id)
    }

    /// An agent, then its parent, and so on up.
    pub fn lineage(&self, id: AgentId) -> impl Iterator<Item = &AgentState> {
        // A parent is older than its child. Insisting on that ends the walk in any log.
        let up = |child: &&AgentState| self.agent(child.parent.filter(|id| *id < child.id)?);
        std::iter::successors(self.agent(id), up)
    }

    /// A copy that leaves out everything that grows with use.
    pub fn without_history(&self) -> Self {
        let blank = |agent: &AgentState| AgentState::new(agent.id, agent.binding.clone());
        Self {
            header: self.header.clone(),
            title: self.title.clone(),
            mode: self.mode.clone(),
            model: self.model.clone(),
            folders: self.folders.clone(),
            main: blank(&self.main),
            others: self.others.iter().map(blank).collect(),
            staged: None,
            keys: VecDeque::new(),
            allowed: Vec::new(),
            plans: Vec::new(),
            greetings: Vec::new(),
            ..*self
        }
    }
}

impl AgentState {
    pub fn new(id: AgentId, binding: Binding) -> Self {
        Self {
            id,
            parent: None,
            served: None,
            binding,
            transcript: Transcript::default(),
            step: StepState::Closed,
            held: Vec::new(),
            sent: 0,
            awaited: false,
            compacted: false,
            measured: None,
            lost: Box::default(),
        }
    }

    pub fn tools(&self) -> Tools<'_> {
        Tools::new(&self.binding.tools, self.served.as_ref())
    }

    /// The weight of the system prompt and the tools, which no compaction can lessen.
    pub fn fixed_weight(&self) -> usize {
        let served = self.served.as_ref().map_or(0, |served| served.0.len());
        self.binding.prompt.len() + self.binding.tools.0.len() + served
    }

    /// The weight of the whole next request.
    pub fn weight(&self) -> usize {
        self.fixed_weight() + self.transcript.weight()
    }
}

impl HoldsText for SessionState {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for agent in self.agents_mut() {
            agent.binding.visit_text(visit);
            agent.served.visit_text(visit);
            agent.transcript.visit_text(visit);
            agent.held.visit_text(visit);
        }
        self.plans.iter_mut().for_each(|plan| visit(&mut plan.text));
        self.greetings.iter_mut().for_each(|greeting| greeting.text.visit_text(visit));
        self.staged.visit_text(visit);
    }
}

impl HoldsText for StagedRevert {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.earlier.iter_mut().for_each(|messages| messages.visit_text(visit));
        self.files.visit_text(visit);
    }
}
