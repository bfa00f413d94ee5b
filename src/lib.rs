//! An actor runtime for LLM agent sessions, with one promise: what the model is told always
//! matches what the host has decided.
//!
//! A [`Runtime`] serves [`Tenant`]s. Each tenant has its own [`Plugins`] and [`Sessions`], and
//! a [`Session`] answers prompts in [`Turn`]s. The runtime has its own threads, and its handles
//! work inside any tokio runtime.
//!
//! ```
//! use onbook::{Event, Runtime, SessionOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = Runtime::builder().start().await?;
//! let acme = runtime.tenant("acme").open().await?;
//! let options = SessionOptions::new(std::env::current_dir()?).mode("plan");
//! let session = acme.sessions().create(options).await?;
//!
//! // Every live session has the plugin by the time that this returns.
//! let report = acme.plugins().install("examples/plugins/house-style").await?;
//! assert_eq!(report.converged, 1);
//!
//! let mut turn = session.prompt("Plan the migration").await?;
//! while let Some(event) = turn.next().await {
//!     if let Event::Text(piece) = event {
//!         print!("{piece}");
//!     }
//! }
//! assert!(turn.finish().await?.text.contains("house-style"));
//! runtime.shutdown().await?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

#[cfg(feature = "server")]
mod access;
#[cfg(feature = "server")]
#[doc(hidden)] // Public only for the `onbook` program and the tests.
pub mod acp;
mod api;
#[cfg(feature = "server")]
mod cluster;
#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use api::internal;
pub use api::{
    Agent, Caller, ChangeList, Changes, ConfiguredModel, ContextHook, Expired, Expiry, HookContext,
    HookError, Inputs, InstallSource, Participant, Plan, Plugin, Plugins, Policy, Prompt, Remind,
    Resolver, Runtime, RuntimeBuilder, Session, SessionOptions, Sessions, Steered, Tenant,
    TenantBuilder, Tokens, ToolContext, ToolOutput, ToolRule, Turn, Updates, Verdict, check_plugin,
    model, testing,
};
/// The attribute that implementations of [`Tool`] and the other async traits need.
pub use async_trait::async_trait;
#[cfg(feature = "postgres")]
pub use onbook_adapters::Postgres;
pub use onbook_adapters::{
    Anthropic, Echo, Memory, OpenAi, OpenAiApi, Sandbox, Sqlite, Thinking, Tool,
};
pub use onbook_protocol::{
    Action, AgentId, AgentInspection, Approval, ApprovalOutcome, Approver, Author, Budget,
    BudgetBlock, CallId, CatalogItem, Change, ChangeKind, ChangePreview, ClientTool,
    CommandSummary, Comparison, ConversationApproval, ConversationCall, ConversationFile,
    ConversationItem, ConversationItemKind, ConversationResult, ConversationRole, Cost, Day,
    Diagnostic, Diff, Difference, Effect, Effort, ErasedUser, Error, ErrorCode, Event, Exempt,
    ExemptReason, ExemptSession, ExposedCall, ExposedSession, FailingSession, FailingSessions,
    FailureKind, Identity, Input, InputAnswer, InputId, InputKind, Inspection, ItemChange,
    ItemDifference, Limits, Marketplace, MarketplacePlugin, McpServer, MessageId, Metadata, Mode,
    ModeId, ModelFailure, ModelSettings, Moment, Mutation, OnStale, Origin, Outcome, PastChange,
    PastReport, Period, Permission, PieceChange, PluginFormat, PluginId, PluginList, PluginSetting,
    PluginSummary, PluginUpdates, PrefixBreak, Preview, Price, Profile, ProfileUpdates, Progress,
    PromptChange, PromptPiece, PromptSource, RebuiltRequest, ReminderNote, ReminderReason, Report,
    RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
    RequestTool, Result, Reverted, Role, SessionId, SessionSummary, SettingChange, SettingKind,
    Severity, SharedPrefix, StopReason, Stored, TenantId, Token, ToolChanges, ToolEnd, ToolKind,
    ToolUse, TranscriptMessage, TurnId, TurnStatus, TurnSummary, Update, Usage, UsageGroup,
    UsageQuery, UsageTotal, UsageUpdate, UserRole, Via, Warning, WarningCode,
};
