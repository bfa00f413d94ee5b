//! Onbook's shared types: ids, messages, events, stored records and error codes.
//!
//! This crate is data only. It does no I/O and knows nothing of actors, providers or SQL.
//! Everything reachable from [`Record`] or [`CatalogState`] is a stored format: changing its
//! serialised shape needs a new [`FORMAT_VERSION`] and a migration.

mod catalog;
mod encoded;
mod error;
mod identity;
mod ids;
mod limits;
mod message;
mod mode;
mod model_settings;
mod record;
mod text;
mod time;
mod views;

pub use catalog::{
    diagnostic::{Diagnostic, Severity},
    history::{Action, Author, PastChange, PastReport, Via},
    hook::{CommandHook, HookEvent},
    marketplace::{Marketplace, MarketplacePlugin},
    mcp::{McpServer, Transport},
    past::{CatalogPast, FileVersions, KeptGeneration, LastRollbacks, PluginFiles, RollbackId},
    plan::{ChangePreview, Comparison, FailingSession, FailingSessions, PromptChange, ToolChanges},
    progress::Progress,
    report::{
        Budget, BudgetBlock, CatalogItem, Change, ChangeKind, CommandSummary, Exempt, ExemptReason,
        ExemptSession, ItemChange, ItemDifference, Mutation, PluginList, PluginSummary, Report,
    },
    setting::{PluginSetting, SettingChange, SettingKind},
    state::{CatalogState, Library, Plugin, PluginCommand, PluginFormat, Profile, Skill},
};
pub use encoded::{Encoded, EncodedValue, TextEncoding};
pub use error::{Error, ErrorCode, ErrorDetail, FailureKind, ModelFailure, Result};
pub use identity::{Identity, Token, UserRole};
pub use ids::{
    AgentId, CallId, Generation, MessageId, ModeId, PluginId, Seq, SessionId, TenantId, TurnId,
};
pub use limits::Limits;
pub use message::{
    body::{Answer, Block, Body, Message, Reminder, ReminderReason, ToolCall, ToolResult, Topic},
    client_tool::{ClientTool, DeclaredTool, ToolDeclarer},
    cost::{Cost, Price},
    media::{Media, Part},
    permission::{Approval, InputAddress, Permission},
    tokens::Usage,
    tool_set::{RequestTools, ToolDefinition, ToolFilter, ToolSet, ToolSpec},
    tool_use::{Diff, Preview, StoredDiff, ToolEnd, ToolKind, ToolUse},
    view::{MessageView, Origin, PartView, Role},
};
pub use mode::{Effect, Mode, OnStale, PluginUpdates, ProfileUpdates};
pub use model_settings::{ChosenSettings, Effort, ModelSettings};
pub use record::{
    binding::{Binding, CatalogVersion, Rebinding, Segment, SegmentSource, SystemPrompt},
    encodings::{FILE_ANNOTATION, PLUGIN_ANNOTATION, named_blocks},
    entry::{Entry, FORMAT_VERSION, Placement, Prune, Purpose, Record, Setting},
    file_change::{Blob, FileChange},
    fingerprints::{Fingerprint, Fingerprints, Section},
    input::{AnswerValue, StoredAnswer, StoredInput},
    listing::Listing,
    loaded_text::{LoadedText, TextSource},
    request_params::{Omission, RequestParams, ToolsFrom},
    snapshot::{
        AgentSnapshot, ApprovedPlan, Confinement, Grant, Metadata, PluginInstance, RemovedReminder,
        SessionContext, SessionHeader, SessionStartOutput, Snapshot, StagedRevert, StepState,
        TokenCount,
    },
    summary_request::SummaryRequest,
    turn::{
        StartedCall, StoredError, StoredTurn, TurnEnd, TurnKey, TurnProgress, TurnWork,
        UnfinishedWork,
    },
};
pub use text::{Hash, HoldsText, Text, TextValue};
pub use time::{Day, Moment};
pub use views::{
    conversation::{
        ApprovalOutcome, ConversationApproval, ConversationCall, ConversationFile,
        ConversationItem, ConversationItemKind, ConversationResult, ConversationRole,
    },
    erasure::ErasedUser,
    error_fields::ErrorFields,
    event::{Event, Outcome, StopReason, Stored, Update, UsageUpdate, Warning, WarningCode},
    exposure::{ExposedCall, ExposedSession},
    input::{Approver, Input, InputAnswer, InputId, InputKind},
    requests::{
        Difference, PieceChange, PrefixBreak, PromptPiece, PromptSource, RebuiltRequest,
        RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
        RequestTool, SharedPrefix,
    },
    session::{
        AgentInspection, Inspection, ReminderNote, Reverted, SessionSummary, TranscriptMessage,
    },
    turn::{TurnStatus, TurnSummary},
    usage::{Period, UsageGroup, UsageKey, UsageQuery, UsageTotal},
};

/// Lets the other crates make structs that users can only read.
macro_rules! constructors {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        impl $name {
            #[doc(hidden)]
            #[allow(clippy::too_many_arguments)]
            pub fn new($($field: $type),*) -> Self {
                Self { $($field),* }
            }
        }
    )*};
}
pub(crate) use constructors;
