//! What one request held.

use onbook_protocol::{
    AgentState, Message, PromptPiece, Purpose, Record, RequestTool, SessionId, SessionState,
    SummaryRequest, Text, ToolSpec,
};

use super::pieces::pieces;
use crate::ports::Request;

pub struct Sent {
    pub model: Text,
    pub recipe: String,
    pub purpose: Purpose,
    pub agent: AgentState,
    pub pieces: Vec<PromptPiece>,
    /// The messages of a summary request, and its cap on the answer.
    summary: Option<(Vec<Message>, u64)>,
}

impl Sent {
    /// The request that `record` starts in a session with this state.
    pub fn of(state: &SessionState, record: &Record) -> Option<Self> {
        let Record::RequestStarted { agent, purpose, model, recipe, brief, .. } = record else {
            return None;
        };
        let agent = state.agent(*agent)?;
        let unfold =
            |brief: &SummaryRequest| (brief.messages(&agent.transcript), brief.max_output_tokens);
        Some(Self {
            model: model.clone(),
            recipe: recipe.clone(),
            purpose: *purpose,
            agent: agent.clone(),
            pieces: pieces(&agent.binding),
            summary: brief.as_deref().map(unfold),
        })
    }

    pub fn messages(&self) -> &[Message] {
        self.summary.as_ref().map_or(&self.agent.transcript, |(messages, _)| messages)
    }

    pub fn tools(&self) -> impl Iterator<Item = ToolSpec<'_>> {
        self.agent.tools().iter()
    }

    pub fn request<'a>(&'a self, session: &'a SessionId) -> Request<'a> {
        let summary = self.summary.as_ref().map(|(messages, cap)| (&messages[..], *cap));
        Request::of(session, &self.agent, summary)
    }

    pub fn described_tools(&self) -> Vec<RequestTool> {
        let describe = |ToolSpec { name, description, schema, .. }| {
            let description = serde_json::from_str(description).unwrap_or_default();
            let schema = serde_json::from_str(schema).unwrap_or_default();
            RequestTool::new(name.to_owned(), description, schema)
        };
        self.tools().map(describe).collect()
    }
}
