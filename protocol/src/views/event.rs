//! The events of a live session.

use std::{fmt, path::Path, sync::Arc};

use super::{
    input::{Input, InputId},
    session::SessionSummary,
};
use crate::{
    catalog::report::CommandSummary,
    error::{Result, codes},
    ids::{AgentId, CallId, ModeId, Seq, SessionId, TurnId},
    message::{
        body::{Body, Message},
        permission::Permission,
        tokens::Usage,
        tool_use::{Diff, ToolEnd, ToolUse},
        view::MessageView,
    },
    record::snapshot::SessionHeader,
};

/// An event, with where it happened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// The session.
    pub session: SessionId,
    /// The agent. Events of the whole session name the main one.
    pub agent: AgentId,
    /// Where to [catch up](Event::Stored) from, if this is the last update that arrives. It counts
    /// records. The updates that carry this very number may come again, so drop them first.
    pub cursor: Seq,
    /// What happened.
    pub event: Event,
}

impl Update {
    #[doc(hidden)]
    pub fn new(session: SessionId, agent: AgentId, cursor: Seq, event: Event) -> Self {
        Self { session, agent, cursor, event }
    }
}

/// Something that happened in a session.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A turn has begun. Only subscribers are told.
    Started,
    /// A whole message, for subscribers: what a user or the host has just said, or any message
    /// that was stored before a subscriber caught up.
    Stored(Box<Stored>),
    /// The history has changed other than by growing, as by a revert. Read it again.
    Reset,
    /// The next piece of the answer.
    Text(String),
    /// The next piece of the model's reasoning.
    Reasoning(String),
    /// The text and reasoning of the answer so far are void: the attempt has failed, and they are not
    /// stored. Any that follow belong to a new answer.
    Void,
    /// The model has called a tool. Every call gets a [`ToolEnded`](Self::ToolEnded), unless the
    /// store fails.
    ToolCall(Arc<ToolUse>),
    /// A call waits for an input: an approval, or the result of a tool that the client runs.
    Input(Arc<Input>),
    /// Follows an [`Input`](Self::Input) that is an approval, as a way to answer it.
    Permission(Permission),
    /// An input has been answered, or is no longer needed.
    InputClosed(InputId),
    /// The turn can go on only when an input is answered. Only a listener who may reconnect is told.
    Waiting,
    /// A call has been allowed, and is running.
    ToolStarted(CallId),
    /// More of a running call's output.
    ToolOutput(CallId, String),
    /// A call is over.
    ToolEnded(Box<ToolEnd>),
    /// A model request has finished.
    Usage(UsageUpdate),
    /// Something went wrong, and the session goes on.
    Warning(Warning),
    /// The mode was switched.
    Mode(ModeId),
    /// The mode, model, settings, profile or way of following plugins was changed.
    Configured(Box<SessionSummary>),
    /// The commands that users can type have changed.
    Commands(Arc<[CommandSummary]>),
    /// The session got a title.
    Title(String),
    /// Earlier history was replaced by a checkpoint.
    Compacted,
    /// The turn is over.
    Ended(Result<StopReason>),
}

impl Event {
    /// Whether a subagent's event is shown in its parent's turn. Calls and warnings are. Its
    /// messages and the size of its context are not.
    #[doc(hidden)]
    pub fn concerns_parent(&self) -> bool {
        !matches!(
            self,
            Self::Stored(_)
                | Self::Text(_)
                | Self::Reasoning(_)
                | Self::Void
                | Self::Usage(_)
                | Self::Compacted
        )
    }
}

/// A message that has joined the history.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    #[doc(hidden)]
    pub message: Message,
    header: Arc<SessionHeader>,
}

impl Stored {
    #[doc(hidden)]
    pub fn event(message: Message, header: &Arc<SessionHeader>) -> Event {
        Event::Stored(Self { message, header: header.clone() }.into())
    }

    /// The message.
    pub fn message(&self) -> MessageView<'_> {
        MessageView::new(&self.message)
    }

    /// For a tool's result, the change that its call made, unless that was too large to store.
    pub fn diff(&self) -> Option<Diff> {
        let Body::Tool(result) = &self.message.body else { return None };
        result.diff.as_deref().map(Diff::from)
    }

    /// For a tool's result, how its call ended.
    #[doc(hidden)]
    pub fn tool_end(&self) -> Option<ToolEnd> {
        let Body::Tool(result) = &self.message.body else { return None };
        Some(ToolEnd { diff: self.diff(), ..ToolEnd::of(result) })
    }

    /// The folder at which the relative paths in its tool calls start. It is empty if the session has none.
    pub fn cwd(&self) -> &Path {
        self.header.cwd_or_empty()
    }
}

/// The cost of one model request, and how full it left the context window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageUpdate {
    /// The request's tokens.
    pub request: Usage,
    /// The tokens now in the context window.
    pub context_used: u64,
    /// The size of the context window.
    pub context_window: u64,
}

impl UsageUpdate {
    #[doc(hidden)]
    pub fn new(request: Usage, context_used: u64, context_window: u64) -> Self {
        Self { request, context_used, context_window }
    }
}

/// Something that a session's user should know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// What kind of warning this is.
    pub code: WarningCode,
    /// What happened, and what to do.
    pub message: String,
}

impl Warning {
    #[doc(hidden)]
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

codes! {
    /// The kinds of [`Warning`].
    WarningCode {
        /// Some plugins' instructions did not fit in the system prompt.
        PluginSectionsOversized = "plugin-sections-oversized",
        /// The tenant's plugins could not be read, so a session started without them or a call was refused.
        PluginStateUnavailable = "plugin-state-unavailable",
        /// The system prompt could not be refreshed and stays as it was.
        RefreshFailed = "system-prompt-refresh-failed",
        /// The agent's profile is gone, so its system prompt stays as it was.
        ProfileMissing = "system-prompt-refresh-profile-missing",
        /// The request went ahead before the agent had caught up with the catalog.
        ConvergenceTimeout = "convergence-timeout",
        /// A skill, agent file or AGENTS.md of the project was left out.
        ProjectFileSkipped = "project-file-skipped",
        /// A name in the project is shadowed, shadows another, or matches no tool.
        ProjectConflict = "project-conflict",
        /// A context hook of the host failed or hung, and was skipped.
        ContextHookFailed = "context-hook-failed",
        /// The history is near the context window and could not be summarised.
        CompactionFailed = "compaction-failed",
        /// A model request failed and will be tried again. Text streamed for it is void.
        ModelRetry = "model-retry",
        /// The tenant has no model of the name asked for, so its usual one answers.
        ModelUnavailable = "model-unavailable",
        /// A model has failed, so one of its fallbacks answers. Text streamed for it is void.
        ModelFallback = "model-fallback",
        /// Images, audio or files are left out, because the request could not carry them.
        ImagesDropped = "images-dropped",
        /// A tool, earlier text or the output schema is left out for a model that refuses it.
        ContentOmitted = "content-omitted",
        /// A request, a result or a skill did not fit the context window, so it was shortened or
        /// summarised.
        ContextShortened = "context-shortened",
        /// The server dropped part of a request, because its context window is smaller than was known.
        InputTruncated = "input-truncated",
        /// An answer was empty, was cut off in a call, or did not fit the output schema.
        UnusableAnswer = "unusable-answer",
        /// A turn was refused after some of its calls had run.
        RefusedAfterCalls = "refused-after-calls",
        /// A call was refused because nobody answered its request for permission.
        PermissionUnanswered = "permission-unanswered",
        /// A call was refused because the host's policy failed or hung.
        PolicyFailed = "policy-failed",
        /// A plugin's hook failed or hung. A guard then refuses, and any other hook is skipped.
        HookFailed = "hook-failed",
        /// A plugin's hook has something to tell the user.
        HookNotice = "hook-notice",
        /// An MCP server did not start, is not allowed or has failed, so its tools are not offered.
        McpServerFailed = "mcp-server-failed",
        /// A turn's process ended, and no other went on with it. It can be resumed by hand.
        TurnInterrupted = "turn-interrupted",
        /// The reader fell behind and missed events. It can catch up from this warning's cursor.
        Lagged = "lagged",
    }
}

codes! {
    /// Why a turn ended.
    StopReason {
        /// The model finished.
        EndTurn = "end_turn",
        /// The model ran out of output tokens.
        MaxTokens = "max_tokens",
        /// The turn reached its limit of steps.
        MaxSteps = "max_turn_requests",
        /// The model or its provider refused. Unless a call has run, the prompt leaves the history.
        Refusal = "refusal",
        /// The turn was cancelled.
        Cancelled = "cancelled",
    }
}

/// How a turn ended. Everything that it did is stored by now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The turn. A compaction has no id.
    pub turn: Option<TurnId>,
    /// Why it ended.
    pub stop: StopReason,
    /// The text of the last answer.
    pub text: String,
    /// That answer as JSON, if the prompt had an output schema. It is valid by that schema.
    pub output: Option<serde_json::Value>,
    /// The tokens of all its requests.
    pub usage: Usage,
}

impl Outcome {
    #[doc(hidden)]
    pub fn new(stop: StopReason, text: String, usage: Usage) -> Self {
        Self { turn: None, stop, text, output: None, usage }
    }

    /// The outcome of a turn that was cancelled before it began.
    #[doc(hidden)]
    pub fn cancelled() -> Self {
        Self::new(StopReason::Cancelled, String::new(), Usage::default())
    }
}
