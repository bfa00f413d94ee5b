use async_trait::async_trait;
use onbook_protocol::{CommandHook, HookEvent, Plugin, ToolUse};

use super::{access::TenantAccess, host::Caller};

/// Runs plugins' command hooks.
#[async_trait]
pub trait HookRunner: Send + Sync + 'static {
    /// Runs one hook if its matcher fits, and reads its answer in its plugin's format. It is
    /// dropped at its deadline. An error means that the hook could not run or was killed.
    async fn run(&self, invocation: HookInvocation<'_>) -> Result<HookOutput, String>;
}

#[derive(Clone, Copy)]
pub struct HookInvocation<'a> {
    pub plugin: &'a Plugin,
    pub hook: &'a CommandHook,
    pub payload: HookPayload<'a>,
    pub caller: &'a Caller,
    pub access: TenantAccess<'a>,
}

/// An event, with what a hook is told about it.
#[derive(Clone, Copy, Debug)]
pub enum HookPayload<'a> {
    /// `source` is `startup`, `resume` or `compact`.
    SessionStart {
        source: &'a str,
    },
    SessionEnd,
    UserPromptSubmit {
        prompt: &'a str,
    },
    PreToolUse {
        call: &'a ToolUse,
    },
    PermissionRequest {
        call: &'a ToolUse,
    },
    Notification {
        call: &'a ToolUse,
    },
    PostToolUse {
        call: &'a ToolUse,
        result: &'a str,
        is_error: bool,
    },
    /// `again` if a hook has already kept this turn from stopping.
    Stop {
        answer: &'a str,
        again: bool,
    },
    StopFailure {
        code: &'a str,
        error: &'a str,
    },
    Interrupt,
    SubagentStart {
        profile: &'a str,
        prompt: &'a str,
    },
    SubagentStop {
        profile: &'a str,
        answer: &'a str,
        again: bool,
    },
    /// `trigger` is `manual` or `auto`.
    PreCompact {
        trigger: &'a str,
    },
    PostCompact {
        trigger: &'a str,
        summary: &'a str,
    },
}

impl HookPayload<'_> {
    pub fn is(&self, event: HookEvent) -> bool {
        event
            == match self {
                Self::PostToolUse { .. } if event == HookEvent::AfterTool => return true,
                Self::PostToolUse { is_error: true, .. } => HookEvent::PostToolUseFailure,
                Self::PostToolUse { .. } => HookEvent::PostToolUse,
                Self::SessionStart { .. } => HookEvent::SessionStart,
                Self::SessionEnd => HookEvent::SessionEnd,
                Self::UserPromptSubmit { .. } => HookEvent::UserPromptSubmit,
                Self::PreToolUse { .. } => HookEvent::PreToolUse,
                Self::PermissionRequest { .. } => HookEvent::PermissionRequest,
                Self::Notification { .. } => HookEvent::Notification,
                Self::Stop { .. } => HookEvent::Stop,
                Self::StopFailure { .. } => HookEvent::StopFailure,
                Self::Interrupt => HookEvent::Interrupt,
                Self::SubagentStart { .. } => HookEvent::SubagentStart,
                Self::SubagentStop { .. } => HookEvent::SubagentStop,
                Self::PreCompact { .. } => HookEvent::PreCompact,
                Self::PostCompact { .. } => HookEvent::PostCompact,
            }
    }
}

/// What a hook asks for. Each event uses only the fields that apply to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HookOutput {
    pub decision: HookDecision,
    /// Text for the model.
    pub context: Option<String>,
    /// A JSON object to run a call with, in place of the model's arguments.
    pub arguments: Option<String>,
    /// Text for the user.
    pub notice: Option<String>,
    /// Ends the turn, for this reason.
    pub end_turn: Option<String>,
    /// What the model is shown in place of a call's result.
    pub result: Option<String>,
    /// How the hook failed, where its format says that this blocks nothing.
    pub failure: Option<String>,
    /// Whether an objection to a call's result replaces that result.
    pub withholds_result: bool,
}

/// When hooks disagree, the greatest decision wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookDecision {
    #[default]
    None,
    /// Run the call without asking.
    Allow,
    Ask,
    /// Refuse the prompt or the call, object to a result, or keep the turn from stopping.
    Block(String),
}
