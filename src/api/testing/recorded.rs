use onbook_actors::ports::Request;
use onbook_protocol::{
    AgentId, MessageView, ModelSettings, Origin, PartView, Purpose, Role, SessionId, ToolSpec,
};
use serde_json::Value;

/// A request that a [`ScriptedModel`](super::ScriptedModel) has had.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedRequest {
    /// The session that asked.
    pub session: SessionId,
    /// Its agent that asked.
    pub agent: AgentId,
    /// What it asked for.
    pub purpose: Purpose,
    /// The system prompt.
    pub system: String,
    /// The conversation, oldest first, with its reminders.
    pub messages: Vec<RecordedMessage>,
    /// The tools that were offered.
    pub tools: Vec<RecordedTool>,
    /// The temperature, effort and cap that applied. A model is not told the step limit.
    pub settings: ModelSettings,
    /// The JSON Schema that the answer had to fit.
    pub output_schema: Option<Value>,
}

/// A message of a [`RecordedRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedMessage {
    /// The role in which the model read it.
    pub role: Role,
    /// Who made it.
    pub origin: Origin,
    /// Its words, without reasoning or calls.
    pub text: String,
    /// The type of each of its images, audio and files, such as `image/png`.
    pub media_types: Vec<String>,
    /// In an answer, the calls that the model made.
    pub calls: Vec<RecordedCall>,
    /// Whether it is the result of a call that failed or was refused.
    pub is_error: bool,
}

/// A call in a [`RecordedMessage`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedCall {
    /// The tool.
    pub name: String,
    /// Its arguments.
    pub arguments: Value,
}

/// A tool that a [`RecordedRequest`] offered.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RecordedTool {
    /// Its name.
    pub name: String,
    /// What the model was told about it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

impl RecordedRequest {
    pub(super) fn new(request: Request<'_>) -> Self {
        let mut settings = ModelSettings::default();
        settings.temperature = request.temperature;
        settings.effort = request.effort;
        settings.max_output_tokens = request.max_output_tokens;
        Self {
            session: request.session.clone(),
            agent: request.agent,
            purpose: request.purpose,
            system: request.system().collect(),
            messages: request.messages().map(record_message).collect(),
            tools: request.tools().map(record_tool).collect(),
            settings,
            output_schema: request.output_schema.map(json_or_string),
        }
    }

    /// The names of the tools that were offered.
    pub fn tool_names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    /// The text of each message that `origin` made, such as the reminders or the tools' results.
    pub fn texts(&self, origin: Origin) -> Vec<&str> {
        let messages = self.messages.iter().filter(|message| message.origin == origin);
        messages.map(|message| message.text.as_str()).collect()
    }
}

fn record_message(message: MessageView<'_>) -> RecordedMessage {
    let mut media_types = Vec::new();
    let mut calls = Vec::new();
    for part in message.parts() {
        match part {
            PartView::Media { media_type, .. } => media_types.push(media_type.to_owned()),
            PartView::Call { name, arguments, .. } => {
                calls.push(RecordedCall {
                    name: name.to_owned(),
                    arguments: json_or_string(arguments),
                });
            }
            _ => {}
        }
    }
    RecordedMessage {
        role: message.role(),
        origin: message.origin(),
        text: message.text(),
        media_types,
        calls,
        is_error: message.is_error(),
    }
}

fn record_tool(tool: ToolSpec<'_>) -> RecordedTool {
    RecordedTool {
        name: tool.name.to_owned(),
        description: serde_json::from_str(tool.description).unwrap_or_default(),
        schema: json_or_string(tool.schema),
    }
}

/// An imported history may hold arguments that are not JSON.
fn json_or_string(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
