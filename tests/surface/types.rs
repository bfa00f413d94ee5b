//! The public fields, enum variants, constants and type aliases.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::stream::BoxStream;
use onbook::{model::*, testing::*, *};
use serde_json::{Map, Value};

/// Checks that a struct has public fields of these types.
macro_rules! fields {
    ($owner:ty: $($field:ident: $type:ty),* $(,)?) => {
        const _: () = {
            fn check(value: $owner) {
                $(let _: $type = value.$field;)*
            }
        };
    };
}

/// Checks that an enum has these variants. A tuple variant's fields are named by position.
macro_rules! variants {
    ($owner:ty: $($variant:ident $({ $($field:tt: $type:ty),* })?),* $(,)?) => {
        const _: () = {
            type Owner = $owner;
            fn check(value: fn() -> Owner) {
                $(
                    let _ = matches!(value(), Owner::$variant { .. });
                    $($(if let Owner::$variant { $field: field, .. } = value() {
                        let _: $type = field;
                    })*)?
                )*
            }
        };
    };
}

variants!(Action: Apply, Configure, Rollback, Disable, Enable, Install, Reload, Remove, SetMcp);
fields! { AgentInspection:
    generation: u64, id: AgentId, profile: String, system_prompt: String, tools: Vec<String>,
}
variants!(Approval: AllowAlways, AllowOnce, Reject);
variants!(ApprovalOutcome: Allowed, AllowedAlways, Pending, Rejected, Unanswered);
variants!(Approver: Admin, User);
fields!(Author: token: Option<String>, user: Option<String>, via: Via);
fields!(Budget: blocks: Vec<BudgetBlock>, limit: usize, used: usize);
fields!(BudgetBlock: bytes: usize, plugin: PluginId, skipped: bool);
fields!(Change: generation: u64, kind: ChangeKind, mutation: Mutation);
variants!(ChangeKind: Catalog, Mcp, None);
fields!(ClientTool: description: String, effect: Effect, name: String, parameters: Value);
fields!(CommandSummary: description: String, hint: Option<String>, name: String);
fields! { ConversationApproval:
    approver: Approver, arguments: Value, at: Moment, by: Option<String>, outcome: ApprovalOutcome,
    reason: Option<String>, tool: String,
}
fields! { ConversationCall:
    approvals: Vec<ConversationApproval>, arguments: Value, id: CallId,
    result: Option<ConversationResult>, tool: String,
}
fields!(ConversationFile: media_type: String, name: Option<String>);
fields! { ConversationItem:
    at: Moment, calls: Vec<ConversationCall>, error: Option<Error>, files: Vec<ConversationFile>,
    id: u64, kind: ConversationItemKind, message_id: Option<MessageId>, reasoning: Option<String>,
    role: ConversationRole, text: String, turn_id: Option<TurnId>, unsent_prompt: Option<String>,
}
variants!(ConversationItemKind: Compaction, Failed, Interrupted, Message);
fields! { ConversationResult:
    at: Moment, diff: Option<Diff>, files: Vec<ConversationFile>, is_error: bool, text: String,
}
variants!(ConversationRole: Assistant, Host, System, User);
variants!(ApprovalOutcome: Allowed, AllowedAlways, Pending, Rejected, Unanswered);
fields! { ConversationApproval:
    approver: Approver, arguments: Value, at: Moment, by: Option<String>, outcome: ApprovalOutcome,
    reason: Option<String>, tool: String,
}
fields! { ConversationCall:
    approvals: Vec<ConversationApproval>, arguments: Value, id: CallId,
    result: Option<ConversationResult>, tool: String,
}
fields!(ConversationFile: media_type: String, name: Option<String>);
fields! { ConversationItem:
    at: Moment, calls: Vec<ConversationCall>, error: Option<Error>, files: Vec<ConversationFile>,
    id: u64, kind: ConversationItemKind, message_id: Option<MessageId>, reasoning: Option<String>,
    role: ConversationRole, text: String, turn_id: Option<TurnId>, unsent_prompt: Option<String>,
}
variants!(ConversationItemKind: Compaction, Failed, Interrupted, Message);
fields! { ConversationResult:
    at: Moment, diff: Option<Diff>, files: Vec<ConversationFile>, is_error: bool, text: String,
}
variants!(ConversationRole: Assistant, Host, System, User);
fields!(Diagnostic: code: String, file: String, message: String, severity: Severity);
fields!(Diff: new: String, old: Option<String>, path: PathBuf);
variants!(Difference: Added, Changed, Removed);
variants!(Effect: Execute, Read, Unknown, Write);
variants!(Effort: High, Low, Max, Medium, Minimal, None, Xhigh);
variants! { ErrorCode:
    AgentNotFound, Busy, Cancelled, Damaged, ExportInvalid, FileUnavailable, Forbidden,
    FormatTooNew, Internal, InvalidInput, LimitExceeded, MessageNotFound, ModeNotFound, ModelError,
    OwnerLost, PluginInvalid, PluginNotFound, ProfileNotFound, RequestNotFound, SessionExists,
    SessionNotFound, SessionOwned, ShutDown, StaleBinding, StoreUnavailable, TenantDeleted,
    TokenNotFound, InputAnswered, InputExpired, InputNotFound, Interrupted, KeyReused, TurnNotFound,
    TenantNotFound, Conflict, GenerationNotFound,
}
variants! { Event:
    Commands { 0: Arc<[CommandSummary]> }, Compacted, Configured { 0: Box<SessionSummary> },
    Ended { 0: Result<StopReason> }, Mode { 0: ModeId }, Permission { 0: Permission },
    Reasoning { 0: String }, Reset, Started, Stored { 0: Box<Stored> }, Text { 0: String },
    Title { 0: String }, ToolCall { 0: Arc<ToolUse> }, ToolEnded { 0: Box<ToolEnd> },
    ToolOutput { 0: CallId, 1: String }, ToolStarted { 0: CallId }, Usage { 0: UsageUpdate },
    Warning { 0: Warning }, Input { 0: Arc<Input> }, InputClosed { 0: InputId }, Void, Waiting,
}
fields!(Expired: in_use: u64, sessions: u64);
variants! { FailureKind:
    Auth, BadRequest, Billing, EmptyAnswer, InvalidOutput, NotFound, Other, RateLimit, Refusal,
    RepeatedCall, TooLarge, Unavailable, Unreachable,
}
fields! { Input:
    approver: Approver, arguments: Value, created: Moment, expires: Moment, kind: InputKind,
    session_id: SessionId, tool: String, turn_id: TurnId,
}
variants!(InputKind: Approval, Tool);
fields!(Inspection: agents: Vec<AgentInspection>, last_seq: u64, mode: ModeId);
fields! { Limits:
    file_bytes: usize, idle_tenants: usize, live_sessions: usize, message_bytes: usize,
    message_depth: usize, pending_changes: usize, plugin_bytes: usize, plugin_files: usize,
    queued_prompts: usize, request_bytes: usize, running_turns: usize, session_agents: usize,
    shared_store_calls: usize, subagent_depth: usize, tool_result_bytes: usize, turn_steps: usize,
    unsent_bytes: usize,
}
fields!(Mode: effects: Vec<Effect>, enter: String, id: ModeId, leave: String, name: String);
fields!(ModelFailure: kind: FailureKind, retry_after: Option<Duration>, status: Option<u16>);
fields! { ModelSettings:
    effort: Option<Effort>, max_output_tokens: Option<u64>, max_steps: Option<usize>,
    temperature: Option<f64>,
}
variants!(CatalogItem: File, Plugin);
fields!(Exempt: count: usize, sessions: Vec<ExemptSession>);
variants!(ExemptReason: Frozen, Pinned, Template);
fields!(ExemptSession: reason: ExemptReason, session_id: SessionId);
fields! { ItemChange:
    change: ItemDifference, from_version: Option<String>, kind: CatalogItem, name: String,
    commit: Option<String>, settings: Vec<SettingChange>,
    previous_source: Option<String>, source: Option<String>, to_version: Option<String>,
}
variants!(ItemDifference: Added, Changed, Disabled, Enabled, Removed);
variants! { Mutation:
    Disable { 0: PluginId }, Elsewhere, Enable { 0: PluginId }, Install { 0: PluginId }, Reload,
    Remove { 0: PluginId }, Repair, SetMcp { plugin: PluginId, server: String, enabled: bool },
    Apply, Configure { 0: PluginId }, Rollback { 0: u64 },
}
variants!(OnStale: Fail, Proceed);
variants!(OpenAiApi: ChatCompletions, Responses);
variants!(Origin: Checkpoint, Model, Reminder, Synthetic, Tool, User);
fields! { Outcome:
    output: Option<Value>, stop: StopReason, text: String, turn: Option<TurnId>, usage: Usage,
}
fields! { PastChange:
    action: Action, at: Moment, by: Author, key: u64, plugin: Option<PluginId>, report: PastReport,
}
fields! { PastReport:
    changes: Vec<ItemChange>, exempt: usize, restored: Option<u64>,
    converged: usize, elapsed_ms: u64, failed: Vec<SessionId>, failed_count: usize, generation: u64,
    kind: ChangeKind, late: Vec<SessionId>, late_count: usize,
}
variants!(Period: Day, Month, Week);
fields! { PieceChange:
    before: Option<String>, change: Difference, name: Option<String>, source: PromptSource,
}
variants!(PluginFormat: Claude, Codex, Gemini, Kimi, Memory, Skills);
fields! { PluginList:
    budget: Budget, conflicts: Vec<Diagnostic>, generation: u64, plugins: Vec<PluginSummary>,
    oldest_generation: u64,
}
fields! { PluginSummary:
    agents: Vec<String>, commands: Vec<String>, diagnostics: Vec<Diagnostic>, enabled: bool,
    format: PluginFormat, has_instructions: bool, hook_events: Vec<String>, id: PluginId,
    mcp_servers: Vec<String>, skills: Vec<String>, version: Option<String>,
    commit: Option<String>, listed_as: Option<String>, settings: Vec<PluginSetting>, source: Option<String>,
}
fields! { SettingChange: from: Option<String>, name: String, to: Option<String>, }
fields! { PluginSetting:
    default: Option<String>, description: String, kind: SettingKind, name: String, required: bool,
    secret: bool, value: Option<String>, variable: String,
}
variants!(SettingKind: Boolean, Number, String);
fields! { ChangePreview:
    budget: Budget, cached_tokens_lost: u64, changes: Vec<ItemChange>, diagnostics: Vec<Diagnostic>,
    digest: String, exempt: Exempt, failing: FailingSessions, generation: u64, prompts: Vec<PromptChange>,
    reminded: usize, sessions: usize, start_skills: Option<String>, tools: ToolChanges,
}
fields!(PromptChange: diff: String, session_ids: Vec<SessionId>, sessions: usize);
fields!(ToolChanges: changed: Vec<String>, gained: Vec<String>, lost: Vec<String>);
fields!(FailingSessions: count: usize, sessions: Vec<FailingSession>);
fields!(FailingSession: reason: String, session_id: SessionId);
fields! { Comparison:
    changes: Vec<ItemChange>, prompt: Option<String>, start_skills: Option<String>, tools: ToolChanges,
}
fields! { ExposedSession:
    calls: Vec<ExposedCall>, error: Option<String>, requests: Vec<RequestSummary>, session_id: SessionId,
    user: Option<String>,
}
fields!(ExposedCall: arguments: String, id: CallId, is_error: Option<bool>, request_id: u64, tool: String);
fields!(Marketplace: plugins: Vec<MarketplacePlugin>);
fields! { MarketplacePlugin:
    description: Option<String>, name: String, problem: Option<String>, version: Option<String>,
}
variants!(PluginUpdates: Append, Frozen, Live);
variants!(PrefixBreak: Compaction, Eviction, ModelSwitch, Rebind, Revert, Rollback, Summary, Tools);
fields! { Preview:
    detail: Option<String>, diff: Option<Diff>, kind: ToolKind, locations: Vec<PathBuf>,
    title: String,
}
variants! { Progress:
    Copying, Downloading { bytes: u64 }, Reading, Unpacking { files: usize, bytes: u64 },
}
fields!(PromptPiece: name: Option<String>, source: PromptSource, text: String);
variants!(PromptSource: AgentsMd, Builtin, Instructions, Plugin, Skills, Template);
variants!(ProfileUpdates: Follow, Pinned);
fields! { RebuiltRequest:
    body: Option<String>, cache: SharedPrefix, change: RequestChange, messages: Vec<RequestMessage>,
    summary: RequestSummary, system: Vec<PromptPiece>, tools: Vec<RequestTool>,
}
fields!(ReminderNote: reason: ReminderReason, topic: String);
variants!(ReminderReason: Changed, Compaction, First, Revert, Switch);
fields! { Report:
    changes: Vec<ItemChange>, exempt: Exempt,
    converged: usize, diagnostics: Vec<Diagnostic>, elapsed_ms: u64, failed: Vec<SessionId>,
    generation: u64, kind: ChangeKind, late: Vec<SessionId>, mutation: Mutation,
}
fields!(RequestCall: arguments: String, id: CallId, name: String);
fields! { RequestChange:
    messages_added: usize, messages_kept: usize, messages_removed: usize, previous: Option<u64>,
    system: Vec<PieceChange>, tools_added: Vec<String>, tools_changed: Vec<String>,
    tools_removed: Vec<String>,
}
fields!(RequestMessage: added: bool, calls: Vec<RequestCall>, message: TranscriptMessage);
fields!(RequestPlace: index: usize, section: RequestSection);
variants!(RequestSection: Messages, System, Tools);
fields! { RequestSummary:
    agent: AgentId, answer: Option<MessageId>, at: Moment, generation: u64, id: u64, model: String,
    purpose: Purpose, usage: Option<Usage>,
}
fields!(RequestTool: description: String, name: String, schema: Value);
fields!(Reverted: conflicts: Vec<PathBuf>, restored: Vec<PathBuf>);
variants!(Role: Assistant, Tool, User);
fields! { SessionSummary:
    alias: Option<String>,
    created: Moment, cwd: PathBuf, folders: Vec<PathBuf>, id: SessionId, metadata: Metadata,
    mode: ModeId, model: Option<String>, plugin_updates: PluginUpdates, title: Option<String>,
    settings: ModelSettings, updated: Moment, user: Option<String>,
}
variants!(Severity: Error, Info, Warning);
fields! { SharedPrefix:
    broken_by: Option<PrefixBreak>, ends_at: Option<RequestPlace>, shared_bytes: usize,
    total_bytes: usize,
}
variants!(Steered: Joined, Started);
variants!(StopReason: Cancelled, EndTurn, MaxSteps, MaxTokens, Refusal);
variants!(Thinking: Adaptive, Budget { 0: u64 });
fields!(Token: created: Moment, expires: Option<Moment>, id: String, identity: Identity);
fields!(ToolEnd: diff: Option<Diff>, id: CallId, is_error: bool, text: String);
variants!(ToolKind: Edit, Execute, Other, Read, Search, SwitchMode, Think);
variants!(ToolRule: Admin, Allow, Ask, Deny);
fields!(ToolUse: arguments: String, effect: Effect, id: CallId, name: String, preview: Preview);
fields! { TranscriptMessage:
    id: MessageId, origin: Origin, reminder: Option<ReminderNote>, role: Role, text: String,
}
variants!(TurnStatus: Cancelled, Done, Failed, Interrupted, Queued, Running, Waiting);
fields! { TurnSummary:
    agent: AgentId, created: Moment, error: Option<Error>, id: TurnId, inputs: Vec<Input>,
    key: Option<String>, output: Option<Value>, session_id: SessionId, state: TurnStatus,
    stop_reason: Option<StopReason>, text: String, usage: Usage,
}
fields!(Update: agent: AgentId, cursor: u64, event: Event, session: SessionId);
fields! { Usage:
    cache_write: u64, cached: u64, estimated: bool, input: u64, output: u64, reasoning: u64,
    cost: Option<Cost>,
}
variants!(UsageGroup: Day, Model, Session, User);
fields! { UsageQuery:
    from: Option<Day>, group_by: Vec<UsageGroup>, model: Option<String>,
    session_id: Option<SessionId>, to: Option<Day>, user: Option<String>,
}
fields! { UsageTotal:
    cached: u64, day: Option<Day>, input: u64, model: Option<String>, output: u64, requests: u64,
    session_id: Option<SessionId>, user: Option<String>, cache_write: u64, estimated: bool,
    reasoning: u64, cost: Option<Cost>,
}
fields!(ErasedUser: needs_vacuum: bool, sessions: u64, tokens: u64);
fields!(UsageUpdate: context_used: u64, context_window: u64, request: Usage);
variants!(UserRole: Admin, Operator, User);
variants!(Verdict: Allow, Ask, AskAdmin, Deny { 0: String }, Usual);
variants!(Via: Client, CommandLine, Host);
fields!(Warning: code: WarningCode, message: String);
variants! { WarningCode:
    CompactionFailed, ContextHookFailed, ConvergenceTimeout, HookFailed, HookNotice, ImagesDropped,
    Lagged, McpServerFailed, ModelRetry, ModelUnavailable, PermissionUnanswered,
    PluginSectionsOversized, PluginStateUnavailable, PolicyFailed, ProfileMissing,
    ProjectConflict, ProjectFileSkipped, RefreshFailed, ContentOmitted, ContextShortened,
    InputTruncated, ModelFallback, RefusedAfterCalls, TurnInterrupted, UnusableAnswer,
}
variants! { Delta:
    Call { index: usize, name: String, arguments: String }, Reasoning { 0: String },
    Seal { 0: String }, Stop { 0: StopReason }, Text { 0: String }, Thinking, Usage { 0: Usage },
}
variants! { Failure:
    BadMedia, BadSeal, Overflow, Permanent, TooLarge, Transient { retry_after: Option<Duration> },
    BadRequest, BadTool, Unreachable,
}
fields!(ModelError: failure: Failure, kind: FailureKind, message: String, status: Option<u16>);
fields! { ModelOptions:
    context_window: Option<u64>, fallbacks: Vec<Arc<dyn Model>>, settings: ModelSettings,
    price: Option<Price>,
}
variants! { PartView<'static>:
    Call { id: &'static CallId, name: &'static str, arguments: &'static str },
    Media { media_type: &'static str, base64: &'static str, name: Option<&'static str> },
    Reasoning { text: &'static str, seal: Option<&'static str> }, Text { 0: &'static str },
}
variants!(Purpose: Step, Summary);
fields! { Request<'static>:
    agent: AgentId, max_output_tokens: Option<u64>, purpose: Purpose, session: &'static SessionId,
    effort: Option<Effort>, forbids_calls: bool, output_schema: Option<&'static str>,
    temperature: Option<f64>,
}
fields!(ToolSpec<'static>: description: &'static str, name: &'static str, schema: &'static str);
fields!(RecordedCall: arguments: Value, name: String);
fields! { RecordedMessage:
    calls: Vec<RecordedCall>, is_error: bool, media_types: Vec<String>, origin: Origin, role: Role,
    text: String,
}
fields! { RecordedRequest:
    agent: AgentId, messages: Vec<RecordedMessage>, output_schema: Option<Value>, purpose: Purpose,
    session: SessionId, settings: ModelSettings, system: String, tools: Vec<RecordedTool>,
}
fields!(RecordedTool: description: String, name: String, schema: Value);

const _: &[Effort] = Effort::ALL;
const _: AgentId = AgentId::MAIN;
const _: &[PluginUpdates] = PluginUpdates::ALL;
const _: &str = Profile::DEFAULT;

const _: fn(DeltaStream) -> BoxStream<'static, Result<Delta, ModelError>> = |alias| alias;
const _: fn(HookError) -> Box<dyn std::error::Error + Send + Sync> = |alias| alias;
const _: fn(Metadata) -> Map<String, Value> = |alias| alias;
const _: fn(Result<()>) -> std::result::Result<(), Error> = |alias| alias;
