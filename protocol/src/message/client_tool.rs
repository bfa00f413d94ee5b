//! Tools that a session's client runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool_set::ToolDefinition;
use crate::mode::Effect;

/// A tool that the client runs. A call of it becomes an input, whose answer is the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct ClientTool {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// Tells the model what it does and when to use it.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, which describes an object.
    #[serde(default = "no_parameters")]
    pub parameters: serde_json::Value,
    /// What it can do. Anything but a read asks for approval, and is refused in plan mode.
    #[serde(default = "unknown")]
    pub effect: Effect,
}

/// A client tool as its session stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredTool {
    pub tool: ClientTool,
    pub by: ToolDeclarer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolDeclarer {
    /// Only an admin changes or answers it.
    Admin,
    User,
    /// The user's own web page, whose tools need no approval from that user.
    Page,
}

fn no_parameters() -> serde_json::Value {
    serde_json::json!({ "type": "object", "properties": {} })
}

fn unknown() -> Effect {
    Effect::Unknown
}

impl ClientTool {
    /// A tool whose effect is unknown.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: serde_json::Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), parameters, effect: unknown() }
    }

    /// Says what it can do.
    pub fn effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    #[doc(hidden)]
    pub fn definition(&self) -> ToolDefinition {
        ToolDefinition::new(&self.name, &self.description, &self.parameters)
    }
}
