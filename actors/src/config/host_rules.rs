//! What the host has decided for every tenant, and can change while the runtime runs.

use onbook_protocol::{Error, ErrorCode, Mode, Result};

use super::{BuiltinTools, ToolRules};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostRules {
    /// The text that opens every system prompt.
    pub instructions: String,
    pub modes: Vec<Mode>,
    pub builtin_tools: BuiltinTools,
    /// They count as a further policy.
    pub tool_rules: ToolRules,
}

impl HostRules {
    pub fn mode(&self, id: &str) -> Result<&Mode> {
        self.modes.iter().find(|mode| mode.id == id).ok_or_else(|| {
            let known: Vec<_> = self.modes.iter().map(|mode| mode.id.as_str()).collect();
            let message = format!("no mode {}: use {}", Error::quote(id), known.join(", "));
            Error::new(ErrorCode::ModeNotFound, message)
        })
    }
}
