//! What the log says about one agent.

use std::{borrow::Cow, sync::Arc};

use onbook_protocol::{
    AgentId, AgentSnapshot, Binding, Encoded, LoadedText, Message, MessageId, Purpose,
    RemovedReminder, RequestTools, SessionId, StepState, SummaryRequest, Text, TokenCount, ToolSet,
};

use super::{reminder_tags, transcript::Transcript, window::ContextSize};
use crate::ports::Request;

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

    /// The messages of its next step, or of a `summary` request.
    pub fn request_messages(
        &self,
        summary: Option<&SummaryRequest>,
        is_escaped: bool,
    ) -> Cow<'_, [Message]> {
        let mut messages = match summary {
            Some(summary) => summary.messages(&self.transcript).into(),
            None => Cow::Borrowed(&self.transcript[..]),
        };
        if is_escaped {
            for message in messages.to_mut() {
                if let Some(escaped) = reminder_tags::escaped(&message.body) {
                    message.body = escaped;
                }
            }
        }
        messages
    }

    pub fn request<'a>(
        &'a self,
        session: &'a SessionId,
        messages: &'a [Message],
        summary: Option<&SummaryRequest>,
    ) -> Request<'a> {
        Request {
            session,
            agent: self.id,
            purpose: if summary.is_some() { Purpose::Summary } else { Purpose::Step },
            system: &self.binding.prompt,
            tools: self.tools(),
            messages,
            max_output_tokens: summary.map(|summary| summary.max_output_tokens),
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
        }
    }
}
