//! What one past request contained.

use onbook_protocol::{
    Binding, Message, PromptPiece, PromptSource, Record, RequestTool, SegmentSource,
    ToolDefinition, ToolsFrom, named_blocks,
};

use crate::state::{AgentState, OutgoingRequest, RequestSpec, SessionState};

pub struct PastRequest {
    pub spec: RequestSpec,
    pub agent: AgentState,
    pub pieces: Vec<PromptPiece>,
    pub messages: Vec<Message>,
    tools: Vec<ToolDefinition>,
    pub tool_history: Vec<ToolsFrom>,
}

impl PastRequest {
    /// The request that `record` starts in a session with this state.
    pub fn new(state: &SessionState, record: &Record) -> Option<Self> {
        let Record::RequestStarted { agent, .. } = record else { return None };
        let agent = state.agent(*agent).ok()?;
        let spec = RequestSpec::of(record)?;
        let request = OutgoingRequest::new(agent, &spec);
        Some(Self {
            agent: agent.clone(),
            pieces: pieces(&agent.binding),
            tools: request.tools().definitions().cloned().collect(),
            messages: request.messages.into_owned(),
            tool_history: request.tool_history,
            spec,
        })
    }

    pub fn tools(&self) -> impl Iterator<Item = &ToolDefinition> {
        self.tools.iter()
    }

    pub fn tool_views(&self) -> Vec<RequestTool> {
        let view =
            |it: &ToolDefinition| RequestTool::new(it.name.clone(), it.description(), it.schema());
        self.tools().map(view).collect()
    }
}

/// Splits a system prompt by source.
fn pieces(binding: &Binding) -> Vec<PromptPiece> {
    let mut pieces: Vec<PromptPiece> = Vec::new();
    for segment in &binding.prompt.0 {
        for (name, text) in named_blocks(segment) {
            let (source, name) = match segment.0 {
                SegmentSource::Instructions => (PromptSource::Instructions, None),
                SegmentSource::Builtin => (PromptSource::Builtin, None),
                SegmentSource::Template => (PromptSource::Template, Some(&*binding.profile)),
                SegmentSource::Skills => (PromptSource::Skills, None),
                SegmentSource::AgentsMd => (PromptSource::AgentsMd, name),
                SegmentSource::Plugins => (PromptSource::Plugin, name),
            };
            match pieces.last_mut() {
                Some(last) if (last.source, last.name.as_deref()) == (source, name) => {
                    last.text.push_str(text);
                }
                _ => pieces.push(PromptPiece::new(source, name.map(Into::into), text.into())),
            }
        }
    }
    pieces
}
