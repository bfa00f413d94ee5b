//! What the log says about one agent.

use std::sync::Arc;

use onbook_protocol::{
    AgentId, AgentSnapshot, Binding, Encoded, Generation, LoadedText, Message, MessageId, Omission,
    RemovedReminder, RequestTools, StepState, Text, TokenCount, ToolSet, ToolsFrom,
};

use super::{transcript::Transcript, window::ContextSize};

/// After this many changes, the tools are sent as one list again.
const MAX_TOOL_LISTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct AgentState {
    pub id: AgentId,
    /// The agent whose `task` call this one works on.
    pub parent: Option<AgentId>,
    pub binding: Arc<Binding>,
    /// The MCP tools that its last request offered. `None` means that it may take any.
    pub mcp_tools: Option<Encoded<ToolSet>>,
    pub transcript: Transcript,
    pub step: StepState,
    /// Messages that arrived during the open step. They join the transcript when it closes.
    pub held: Vec<Message>,
    /// How many leading messages a request has carried. Nothing is inserted among them.
    pub sent: usize,
    /// Whether a message that wants an answer has arrived since the last request.
    pub owes_answer: bool,
    /// Whether it was compacted since the last request, so that there is no prompt cache to keep.
    pub just_compacted: bool,
    pub token_count: Option<TokenCount>,
    /// Kept until the next request, so that the reminders which replace them can give the reason.
    pub removed_reminders: Arc<[RemovedReminder]>,
    /// The skills, commands and hooks whose text it has been given, oldest first.
    pub loaded_texts: Arc<[(MessageId, LoadedText)]>,
    /// The model of its last step.
    pub last_model: Option<Text>,
    /// What its requests leave out, by model.
    pub omitted: Arc<[(Text, Omission)]>,
    /// With native updates, the lists of tools that its history was sent with.
    pub tool_history: Arc<[ToolsFrom]>,
    /// The last rollback whose reminders have been taken out of its history, or 0.
    pub last_rollback: Generation,
}

impl AgentState {
    pub fn new(id: AgentId, parent: Option<AgentId>, binding: Arc<Binding>) -> Self {
        Self {
            id,
            parent,
            binding,
            mcp_tools: None,
            transcript: Transcript::default(),
            step: StepState::Closed,
            held: Vec::new(),
            sent: 0,
            owes_answer: false,
            just_compacted: false,
            token_count: None,
            removed_reminders: Arc::default(),
            loaded_texts: Arc::default(),
            last_model: None,
            omitted: Arc::default(),
            tool_history: Arc::default(),
            last_rollback: 0,
        }
    }

    /// The visible history, then the messages that wait for the open step.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.transcript.iter().chain(&self.held)
    }

    /// The name of its profile, if it is a subagent.
    pub fn subagent_profile(&self) -> Option<Text> {
        self.parent.map(|_| self.binding.profile.clone())
    }

    pub fn tools(&self) -> RequestTools<'_> {
        let mcp = self.mcp_tools.as_deref().map_or(&[][..], |ToolSet(tools)| tools);
        let ToolSet(bound) = &*self.binding.tools;
        RequestTools { bound, mcp }
    }

    pub fn size(&self) -> ContextSize {
        let mcp_tools = self.mcp_tools.as_ref().map_or(0, |tools| tools.text().len());
        ContextSize {
            fixed: self.binding.prompt.len() + self.binding.tools.text().len() + mcp_tools,
            history: self.transcript.weight(),
            counted: self.token_count,
        }
    }

    pub fn all_tools(&self) -> ToolSet {
        let RequestTools { bound, mcp } = self.tools();
        ToolSet([bound, mcp].concat())
    }

    /// Its tool history, as it is once its next step has gone to `model` with native updates.
    pub fn tool_history_for(&self, model: &Text) -> Vec<ToolsFrom> {
        let goes_on =
            self.last_model.as_ref() == Some(model) && self.tool_history.len() < MAX_TOOL_LISTS;
        let mut history = if goes_on { self.tool_history.to_vec() } else { Vec::new() };
        let tools = self.all_tools();
        let is_current =
            |history: &[ToolsFrom]| history.last().is_some_and(|it| *it.tools == tools);
        if !is_current(&history) {
            history.pop_if(|last| last.messages == self.transcript.len());
        }
        if !is_current(&history) {
            let messages = if history.is_empty() { 0 } else { self.transcript.len() };
            history.push(ToolsFrom { messages, tools: Encoded::new(tools) });
        }
        history
    }

    /// Keeps a copy from being charged for a request that its source has under way.
    pub fn disown_request(&mut self) {
        if self.step == StepState::Asking {
            self.last_model = None;
        }
    }
}

impl From<AgentSnapshot> for AgentState {
    fn from(stored: AgentSnapshot) -> Self {
        Self {
            id: stored.id,
            parent: stored.parent,
            binding: stored.binding,
            mcp_tools: stored.served,
            transcript: stored.transcript.into(),
            step: stored.step,
            held: stored.held,
            sent: stored.sent,
            owes_answer: stored.awaited,
            just_compacted: stored.compacted,
            token_count: stored.measured,
            removed_reminders: stored.lost,
            loaded_texts: stored.loaded,
            last_model: stored.last_model,
            omitted: stored.omitted,
            tool_history: stored.tool_history,
            last_rollback: stored.last_rollback.unwrap_or(0),
        }
    }
}

impl From<AgentState> for AgentSnapshot {
    fn from(agent: AgentState) -> Self {
        Self {
            id: agent.id,
            parent: agent.parent,
            binding: agent.binding,
            served: agent.mcp_tools,
            transcript: agent.transcript.to_vec(),
            step: agent.step,
            held: agent.held,
            sent: agent.sent,
            awaited: agent.owes_answer,
            compacted: agent.just_compacted,
            measured: agent.token_count,
            lost: agent.removed_reminders,
            loaded: agent.loaded_texts,
            last_model: agent.last_model,
            omitted: agent.omitted,
            tool_history: agent.tool_history,
            last_rollback: Some(agent.last_rollback).filter(|generation| *generation > 0),
        }
    }
}
