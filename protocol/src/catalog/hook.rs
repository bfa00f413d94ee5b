//! Commands that a plugin wants run when something happens in a session.

use serde::{Deserialize, Serialize};

/// One command hook, as its plugin wrote it. Its variables are filled in when it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandHook {
    /// The event's name in the plugin's own format.
    pub name: String,
    /// `None` if Onbook has no such event, and so never runs it.
    pub event: Option<HookEvent>,
    pub matcher: Option<String>,
    /// A rule such as `Bash(git *)`, which a call must match as well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    pub command: String,
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookEvent {
    SessionStart,
    SessionEnd,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    /// Someone is about to be asked for permission.
    Notification,
    PostToolUse,
    PostToolUseFailure,
    /// Either of the two above, for formats that have one event for both.
    AfterTool,
    Stop,
    StopFailure,
    Interrupt,
    SubagentStart,
    SubagentStop,
    PreCompact,
    PostCompact,
}
