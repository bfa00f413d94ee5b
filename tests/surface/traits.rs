//! The traits that a host implements, and the traits that the public types implement.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    ops::{Add, AddAssign},
    path::Path,
    str::FromStr,
};

use axum::http::request::Parts;
use futures_util::Stream;
use onbook::{model::*, server::*, *};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

/// Implements each trait with only its required methods, so that a new one fails to compile.
struct MinimalImpl;

#[async_trait]
impl Authenticate for MinimalImpl {
    async fn authenticate(&self, _: &Parts) -> Result<Option<Identity>> {
        unimplemented!()
    }
}

#[async_trait]
impl ContextHook for MinimalImpl {
    fn name(&self) -> &str {
        unimplemented!()
    }

    async fn remind(&self, _: &HookContext) -> Result<Option<Remind>, HookError> {
        unimplemented!()
    }
}

impl Model for MinimalImpl {
    fn name(&self) -> &str {
        unimplemented!()
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        unimplemented!()
    }
}

#[async_trait]
impl Participant for MinimalImpl {
    fn name(&self) -> &str {
        unimplemented!()
    }

    async fn converge(&self, _: &Change) -> Result<(), HookError> {
        unimplemented!()
    }
}

#[async_trait]
impl Policy for MinimalImpl {
    async fn decide(&self, _: &Caller, _: &ToolUse) -> Result<Verdict, HookError> {
        unimplemented!()
    }
}

#[async_trait]
impl Resolver for MinimalImpl {
    async fn resolve(&self, _: &TenantId, _: TenantBuilder) -> Result<TenantBuilder> {
        unimplemented!()
    }
}

#[async_trait]
impl Tool for MinimalImpl {
    type Args = String;

    fn name(&self) -> &str {
        unimplemented!()
    }

    fn description(&self) -> &str {
        unimplemented!()
    }

    fn effect(&self) -> Effect {
        unimplemented!()
    }

    async fn call(&self, _: String, _: &ToolContext) -> Result<ToolOutput, HookError> {
        unimplemented!()
    }
}

fn provided_model_methods(model: &impl Model, request: Request<'_>) -> (Option<String>, String) {
    (model.body(request), model.recipe())
}

async fn provided_tool_methods<T: Tool>(
    tool: &T,
    args: T::Args,
    cwd: &Path,
    context: &ToolContext,
) -> (bool, Preview, Option<Diff>) {
    (tool.is_idempotent(), tool.preview(&args, cwd), tool.proposal(args, context).await)
}

/// Checks that each type meets the bounds in brackets.
macro_rules! implements {
    ([$($bounds:tt)*]: $($type:ty),* $(,)?) => {
        const _: () = {
            const fn check<T: $($bounds)*>() {}
            $(check::<$type>();)*
        };
    };
}

implements! { [Debug + Send + Sync]:
    Action, Agent, AgentId, AgentInspection, Anthropic, Approval, Author, Budget, BudgetBlock,
    CallId, Caller, Change, ChangeKind, Changes, CommandSummary, Day, Diagnostic, Diff, Difference,
    Echo, Effect, Error, ErrorCode, Event, Expired, HookContext, Identity, Inspection, Limits,
    McpServer, Memory, MessageId, Mode, ModeId, Moment, Mutation, OnStale, OpenAi, Origin, Outcome,
    PastChange, PastReport, Period, Permission, PieceChange, Plugin, PluginFormat, PluginId,
    PluginList, PluginSummary, PluginUpdates, Plugins, PrefixBreak, Preview, Profile, Progress,
    Prompt, PromptPiece, PromptSource, RebuiltRequest, Remind, ReminderNote, ReminderReason, Report,
    RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
    RequestTool, Reverted, Role, Runtime, RuntimeBuilder, Sandbox, Session, SessionId,
    SessionOptions, SessionSummary, Sessions, Severity, SharedPrefix, Sqlite, Steered, StopReason,
    Stored, Tenant, TenantBuilder, TenantId, Thinking, Token, Tokens, ToolEnd, ToolKind, ToolOutput,
    ToolUse, TranscriptMessage, Turn, Update, Updates, Usage, UsageGroup, UsageQuery, UsageTotal,
    UsageUpdate, UserRole, Verdict, Via, Warning, WarningCode, Delta, Failure, MessageView<'static>,
    ModelError, PartView<'static>, Purpose, Request<'static>, ToolSpec<'static>,
}
implements!([AddAssign]: Usage);
implements!([Copy + Debug + Eq + Send + Sync]: Cost, ErasedUser, Price);
implements!([Add + Default + Display + Ord + Serialize + DeserializeOwned]: Cost);
implements! { [Clone + Debug + Send + Sync]:
    Approver, ClientTool, ConversationItem, Input, InputAnswer, InputId, InputKind, Inputs,
    ToolRule, TurnId, TurnStatus, TurnSummary,
}
implements!([Display + FromStr + Eq + Hash + DeserializeOwned]: InputId, TurnId);
implements!([From<Approval>]: InputAnswer);
implements! { [JsonSchema + Serialize]:
    Approver, ClientTool, ConversationItem, Input, InputId, InputKind, TurnId, TurnStatus,
    TurnSummary,
}
implements!([AsRef<str>]: CallId, ModeId, PluginId, SessionId, TenantId);
implements! { [Clone]:
    Action, Agent, AgentId, AgentInspection, Anthropic, Approval, Author, Budget, BudgetBlock,
    CallId, Caller, Change, ChangeKind, CommandSummary, Day, Diagnostic, Diff, Difference, Echo,
    Effect, Error, ErrorCode, Event, Expired, HookContext, Identity, Inspection, Limits, McpServer,
    MessageId, Mode, ModeId, Moment, Mutation, OnStale, OpenAi, Origin, Outcome, PastChange,
    PastReport, Period, Permission, PieceChange, Plugin, PluginFormat, PluginId, PluginList,
    PluginSummary, PluginUpdates, Plugins, PrefixBreak, Preview, Profile, Progress, Prompt,
    PromptPiece, PromptSource, RebuiltRequest, Remind, ReminderNote, ReminderReason, Report,
    RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
    RequestTool, Reverted, Role, Runtime, Sandbox, Session, SessionId, SessionOptions,
    SessionSummary, Sessions, Severity, SharedPrefix, Steered, StopReason, Stored, Tenant, TenantId,
    Thinking, Token, Tokens, ToolEnd, ToolKind, ToolOutput, ToolUse, TranscriptMessage, Update,
    Usage, UsageGroup, UsageQuery, UsageTotal, UsageUpdate, UserRole, Verdict, Via, Warning,
    WarningCode, Delta, Failure, MessageView<'static>, ModelError, PartView<'static>, Purpose,
    Request<'static>, ToolSpec<'static>, Server,
}
implements! { [Copy]:
    Action, AgentId, Approval, ChangeKind, Day, Difference, Echo, Effect, ErrorCode, Expired,
    MessageId, Moment, OnStale, Origin, Period, PluginFormat, PluginUpdates, PrefixBreak, Progress,
    PromptSource, ReminderReason, RequestPlace, RequestSection, Role, Severity, Steered, StopReason,
    Thinking, ToolKind, Usage, UsageGroup, UsageUpdate, UserRole, Via, WarningCode, Failure,
    MessageView<'static>, PartView<'static>, Purpose, Request<'static>, ToolSpec<'static>,
}
implements!([Debug]: Expiry<'static>);
implements! { [Default]:
    Echo, Expired, Limits, Memory, ModeId, Moment, OnStale, PluginUpdates, Prompt, Reverted,
    Sandbox, TenantId, ToolOutput, Usage, UsageQuery, UsageTotal, Verdict,
}
implements! { [DeserializeOwned]:
    Action, AgentId, Author, CallId, ChangeKind, Day, Diagnostic, Difference, Effect, ErrorCode,
    Limits, McpServer, MessageId, ModeId, Moment, OnStale, Origin, PastReport, Period, PluginFormat,
    PluginId, PluginUpdates, PrefixBreak, Profile, PromptSource, ReminderReason, RequestSection,
    Role, Sandbox, SessionId, SessionSummary, Severity, StopReason, TenantId, Thinking, ToolKind,
    Usage, UsageGroup, UsageQuery, UsageTotal, UserRole, Via, WarningCode, Purpose,
}
implements! { [Display]:
    Action, AgentId, Author, CallId, ChangeKind, Day, Diagnostic, Difference, Effect, Error,
    ErrorCode, MessageId, ModeId, Moment, OnStale, Origin, Period, PluginFormat, PluginId,
    PluginUpdates, PrefixBreak, PromptSource, ReminderReason, RequestSection, Role, SessionId,
    Severity, StopReason, TenantId, ToolKind, UsageGroup, UserRole, Via, WarningCode, ModelError,
}
implements! { [Eq]:
    Action, AgentId, AgentInspection, Approval, Author, Budget, BudgetBlock, CallId, Change,
    ChangeKind, CommandSummary, Day, Diagnostic, Diff, Difference, Effect, Error, ErrorCode,
    Expired, Identity, Inspection, Limits, McpServer, MessageId, Mode, ModeId, Moment, Mutation,
    OnStale, Origin, Outcome, PastChange, PastReport, Period, PieceChange, PluginFormat, PluginId,
    PluginList, PluginSummary, PluginUpdates, PrefixBreak, Preview, Progress, PromptPiece,
    PromptSource, RebuiltRequest, Remind, ReminderNote, ReminderReason, Report, RequestCall,
    RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary, RequestTool,
    Reverted, Role, SessionId, Severity, SharedPrefix, Steered, StopReason, TenantId, Thinking,
    Token, ToolEnd, ToolKind, ToolUse, TranscriptMessage, Usage, UsageGroup, UsageQuery, UsageTotal,
    UsageUpdate, UserRole, Verdict, Via, Warning, WarningCode, Failure, ModelError,
    PartView<'static>, Purpose, ToolSpec<'static>,
}
implements!([From<&'static String>]: Prompt);
implements!([From<&'static str>]: Prompt, ToolOutput);
implements!([From<Moment>]: Day);
implements!([From<String>]: Prompt, ToolOutput);
implements!([From<Via>]: Author);
implements! { [Hash]:
    Action, AgentId, CallId, ChangeKind, Day, Difference, Effect, ErrorCode, MessageId, ModeId,
    OnStale, Origin, Period, PluginFormat, PluginId, PluginUpdates, PrefixBreak, PromptSource,
    ReminderReason, RequestSection, Role, SessionId, Severity, StopReason, TenantId, ToolKind,
    UsageGroup, UserRole, Via, WarningCode,
}
implements! { [JsonSchema]:
    Action, AgentId, AgentInspection, Author, Budget, BudgetBlock, CallId, ChangeKind, Day,
    Diagnostic, Difference, Effect, ErrorCode, Inspection, MessageId, ModeId, OnStale, Origin,
    PastChange, PastReport, Period, PieceChange, PluginFormat, PluginId, PluginList, PluginSummary,
    PluginUpdates, PrefixBreak, PromptPiece, PromptSource, RebuiltRequest, ReminderNote,
    ReminderReason, Report, RequestCall, RequestChange, RequestMessage, RequestPlace,
    RequestSection, RequestSummary, RequestTool, Reverted, Role, SessionId, Severity, SharedPrefix,
    StopReason, TenantId, ToolKind, TranscriptMessage, Usage, UsageGroup, UsageQuery, UsageTotal,
    UserRole, Via, WarningCode, Purpose,
}
implements!([Model]: Anthropic, Echo, OpenAi);
implements! { [Ord]:
    AgentId, CallId, Day, MessageId, ModeId, PluginId, SessionId, TenantId, UsageTotal,
}
implements! { [PartialEq]:
    Action, AgentId, AgentInspection, Approval, Author, Budget, BudgetBlock, CallId, Change,
    ChangeKind, CommandSummary, Day, Diagnostic, Diff, Difference, Effect, Error, ErrorCode, Event,
    Expired, Identity, Inspection, Limits, McpServer, MessageId, Mode, ModeId, Moment, Mutation,
    OnStale, Origin, Outcome, PastChange, PastReport, Period, Permission, PieceChange, PluginFormat,
    PluginId, PluginList, PluginSummary, PluginUpdates, PrefixBreak, Preview, Profile, Progress,
    PromptPiece, PromptSource, RebuiltRequest, Remind, ReminderNote, ReminderReason, Report,
    RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
    RequestTool, Reverted, Role, SessionId, SessionSummary, Severity, SharedPrefix, Steered,
    StopReason, Stored, TenantId, Thinking, Token, ToolEnd, ToolKind, ToolOutput, ToolUse,
    TranscriptMessage, Update, Usage, UsageGroup, UsageQuery, UsageTotal, UsageUpdate, UserRole,
    Verdict, Via, Warning, WarningCode, Delta, Failure, ModelError, PartView<'static>, Purpose,
    ToolSpec<'static>,
}
implements!([PartialEq<&'static str>]: CallId, ModeId, PluginId, SessionId, TenantId);
implements! { [PartialOrd]:
    AgentId, CallId, Day, MessageId, ModeId, PluginId, SessionId, TenantId, UsageTotal,
}
implements!([Send]: Expiry<'static>, ToolContext, Server);
implements! { [Serialize]:
    Action, AgentId, AgentInspection, Author, Budget, BudgetBlock, CallId, ChangeKind,
    CommandSummary, Day, Diagnostic, Difference, Effect, ErrorCode, Inspection, McpServer,
    MessageId, ModeId, Moment, OnStale, Origin, PastChange, PastReport, Period, PieceChange,
    PluginFormat, PluginId, PluginList, PluginSummary, PluginUpdates, PrefixBreak, Profile,
    PromptPiece, PromptSource, RebuiltRequest, ReminderNote, ReminderReason, Report, RequestCall,
    RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary, RequestTool,
    Reverted, Role, SessionId, SessionSummary, Severity, SharedPrefix, StopReason, TenantId,
    ToolKind, TranscriptMessage, Usage, UsageGroup, UsageQuery, UsageTotal, UserRole, Via,
    WarningCode, Purpose,
}
implements!([Sync]: ToolContext, Server);
implements!([Unpin]: Turn, Updates);
implements!([std::error::Error]: Error, ModelError);
implements!([Stream<Item = Event>]: Turn);
implements!([Stream<Item = Update>]: Updates);
implements! { [FromStr<Err = Error>]:
    AgentId, CallId, Day, MessageId, ModeId, PluginId, PluginUpdates, SessionId, TenantId,
}
#[cfg(feature = "postgres")]
implements!([Debug + Send + Sync]: Postgres);
