//! The code that plugins bring: command hooks and MCP servers.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_protocol::{CommandHook, HookEvent, McpServer, Plugin, TenantId, ToolUse};

use super::{host::Caller, tool::RawTool};

/// What a tenant's plugins, servers and sources may use of this machine and beyond it.
#[derive(Clone, Copy, PartialEq)]
pub struct TenantAccess<'a> {
    pub tenant: &'a TenantId,
    /// The folder that its sources and working directories must lie inside.
    pub workspace: Option<&'a Path>,
    pub commands: bool,
    /// `None` allows every host.
    pub hosts: Option<&'a [String]>,
    /// The only variables that a plugin's `${NAME}` can read, and that its programs get.
    pub env: &'a BTreeMap<String, String>,
}

impl TenantAccess<'_> {
    /// An entry is a host, `host:port`, or `*.domain` for every host below a domain.
    pub fn allows_host(&self, host: &str, port: Option<u16>) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let spellings = [Some(host.clone()), port.map(|port| format!("{host}:{port}"))];
        let allows = |entry: &String| {
            let entry = entry.to_ascii_lowercase();
            spellings.iter().flatten().any(|host| match entry.strip_prefix('*') {
                Some(domain) if domain.starts_with('.') => host.ends_with(domain),
                _ => *host == entry,
            })
        };
        self.hosts.is_none_or(|hosts| hosts.iter().any(allows))
    }
}

/// Runs plugins' command hooks.
#[async_trait]
pub trait HookRunner: Send + Sync + 'static {
    /// Runs one hook if its matcher fits, and reads its answer in its plugin's format. It is
    /// dropped at its deadline. An error is announced, and blocks nothing.
    async fn run(&self, firing: HookInvocation<'_>) -> Result<HookOutput, String>;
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

/// What a hook asks for. Each event heeds only the parts that make sense for it.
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
    /// Whether an objection to a call's result takes that result's place.
    pub withholds_result: bool,
}

/// Of several rulings, the greatest counts.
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

/// Starts MCP servers.
pub trait McpLauncher: Send + Sync + 'static {
    /// Begins to start one, on the caller's tokio runtime, and returns at once. A server that
    /// `access` forbids is one that has failed.
    fn start(&self, launch: McpLaunch<'_>) -> Box<dyn McpConnection>;
}

#[derive(Clone, Copy)]
pub struct McpLaunch<'a> {
    pub server: &'a McpServer,
    /// Only a plugin's server has variables to fill in.
    pub plugin: Option<&'a Plugin>,
    /// The working directory of the first session that needs it.
    pub cwd: &'a Path,
    pub access: TenantAccess<'a>,
}

/// A server that sessions on any worker share. Dropping it stops it, with its children.
#[async_trait]
pub trait McpConnection: Send + Sync + 'static {
    /// Its tools, each named with [`McpServer::prefix`], or why it has none. It is asked before
    /// every request, and gives the same `Arc` until the list changes. It waits only for a start,
    /// or for a list that the server has said is changed, and never past the start deadline.
    async fn tools(&self) -> Result<Arc<[Arc<dyn RawTool>]>, String>;

    /// Stops it now and for good. Calls under way end in an error.
    fn stop(&self);
}
