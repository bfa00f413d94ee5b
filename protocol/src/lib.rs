//! The vocabulary of Onbook: ids, messages, events, stored records and error codes.
//!
//! This crate is data only. It does no I/O and knows nothing of actors, providers or SQL.
//! Everything reachable from [`Record`] or [`CatalogState`] is a stored format: changing its
//! serialised shape needs a new [`FORMAT_VERSION`] and a migration.

mod conversation;
mod error;
mod identity;
mod ids;
mod limits;
mod log;
mod mode;
mod plugins;
mod text;
mod time;
mod views;

pub use conversation::{
    brief::SummaryRequest,
    media::{Media, Part},
    message::{
        Answer, Block, Body, Message, Reminder, ReminderReason, ToolCall, ToolResult, Topic, Usage,
    },
    message_view::{MessageView, Origin, PartView, Role},
    permission::{Approval, Permission},
    tool::{
        Blob, Diff, FileChange, Preview, ToolEnd, ToolFilter, ToolKind, ToolSet, ToolSpec, ToolUse,
        Tools,
    },
    transcript::Transcript,
};
pub use error::{Error, ErrorCode, ErrorDetail, Result};
pub use identity::{Identity, Token, UserRole};
pub use ids::{AgentId, CallId, Generation, MessageId, ModeId, PluginId, Seq, SessionId, TenantId};
pub use limits::Limits;
pub use log::{
    binding::{Binding, CatalogVersion, Rebinding, Segment, SegmentSource, SystemPrompt},
    record::{Entry, FORMAT_VERSION, Placement, Prune, Purpose, Record, Setting},
    state::{
        AgentState, ApprovedPlan, Metadata, RemovedReminder, SessionHeader, SessionStartOutput,
        SessionState, StagedRevert, StepState, TokenCount,
    },
};
pub use mode::{Effect, Mode, OnStale, PluginUpdates};
pub use plugins::{
    catalog::{CatalogState, Library, Plugin, PluginCommand, PluginFormat, Profile, Skill},
    changes::{Action, Author, PastChange, PastReport, Via},
    diagnostic::{Diagnostic, Severity},
    hook::{CommandHook, HookEvent},
    mcp::{McpServer, Transport},
    progress::Progress,
    report::{
        Budget, BudgetBlock, Change, ChangeKind, CommandSummary, Mutation, PluginList,
        PluginSummary, Report,
    },
};
pub use text::{Hash, HoldsText, Text, WeakText};
pub use time::{Day, Moment};
pub use views::{
    event::{Event, Outcome, StopReason, Stored, Update, UsageUpdate, Warning, WarningCode},
    requests::{
        Difference, PieceChange, PrefixBreak, PromptPiece, PromptSource, RebuiltRequest,
        RequestCall, RequestChange, RequestMessage, RequestPlace, RequestSection, RequestSummary,
        RequestTool, SharedPrefix,
    },
    session::{
        AgentInspection, Inspection, ReminderNote, Reverted, SessionSummary, TranscriptMessage,
    },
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
