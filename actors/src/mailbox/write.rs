//! The commands that `decide` turns into records, and their results.

use std::sync::Arc;

use onbook_protocol::{
    AgentId, Answer, Approver, Binding, Body, ClientTool, Diff, Effort, Error, FileChange, Grant,
    Hash, LoadedText, MessageId, ModelSettings, Omission, Price, Prune, Reminder, Seq,
    SessionStartOutput, Setting, StagedRevert, StoredAnswer, StoredTurn, SummaryRequest, Text,
    ToolCall, ToolDeclarer, ToolResult, ToolUse, TurnEnd, TurnId, TurnProgress, Usage,
};
use tokio_util::sync::CancellationToken;

use super::command::{ParentCall, TurnOptions};
use crate::{
    backoff::EndpointKey,
    context::Reconciliation,
    event_channel::ListenerId,
    plugins::mcp::StepTools,
    ports::{Caller, CatalogId, DeltaStream, Editor},
    prompt::{BindingCache, Project, RefreshGoal, Tool},
    state::{
        RequestSpec,
        window::{ContextSize, Window},
    },
    tenant::TenantSnapshot,
};

pub enum Write {
    Configure(Setting),
    /// Replaces the settings that the session's user has chosen, and keeps the host's.
    SetUserSettings(ModelSettings),
    /// Changes only the effort in those settings.
    SetUserEffort(Option<Effort>),
    SetClientTools(Vec<ClientTool>, ToolDeclarer),
    SetContext(Vec<(String, Option<String>)>),
    /// Stores settings together, without the checks that a client's would get.
    ConfigureAll(Vec<Setting>),
    /// Switches to `frozen`, once the system prompts are up to date.
    Freeze,
    /// Lets a frozen session's agents take the MCP tools of their next request.
    UnfreezeMcpTools {
        has_servers: bool,
    },
    /// Stores a message for the main agent, and what hooks add after it.
    AppendMessage(NewMessage, Option<Body>),
    /// Adds an agent that is rendered from a profile.
    StartAgent {
        profile: String,
        task: Option<ParentCall>,
        project: Arc<Project>,
    },
    /// Adds a subagent with its parent's binding, and so its prompt cache, but no history.
    CopyAgent(ParentCall),
    ForkAgent {
        source: AgentId,
    },
    EndAgent(AgentId),
    StageRevert(StagedRevert),
    ClearRevert,
    CommitRevert,
    UpdateBinding(Box<BindingUpdate>),
    /// Makes the history ready for a request: no open step, staged revert or leftover subagent.
    BeginTurn {
        agent: AgentId,
        prompt: Option<Body>,
    },
    /// The same for a turn, or a subagent's part of one, that goes on from the history.
    ContinueTurn(AgentId),
    AcceptTurn(Box<StoredTurn>),
    ResumeTurn(TurnId),
    SuspendTurn(TurnId),
    EndTurn {
        turn: TurnId,
        end: TurnEnd,
        output: Option<Text>,
    },
    OpenApproval {
        agent: AgentId,
        approver: Approver,
        input: Box<NewInput>,
    },
    /// Each answer with its input's key. Those of inputs that are not open are left out.
    AnswerInputs(Vec<(String, StoredAnswer)>),
    RecordSessionStart(SessionStartOutput),
    /// Notes that a plugin's hooks are about to tell the agent something.
    RecordHookText {
        agent: AgentId,
        text: LoadedText,
    },
    StartRequest(Box<NewRequest>),
    /// The answer's calls get their ids from the record.
    FinishRequest(Box<FinishedRequest>),
    /// `window` is for the listeners, who are told how full it now is.
    Compact {
        agent: AgentId,
        compaction: Box<Compaction>,
        window: u64,
    },
    Prune {
        agent: AgentId,
        what: Prune,
    },
    /// Stores what a command hook or the turn itself has to tell the model.
    TellModel {
        agent: AgentId,
        body: Body,
    },
    /// Takes a refused turn, whose records follow `after`, out of the history, unless it has made calls.
    RetractTurn {
        agent: AgentId,
        after: Seq,
    },
    Grant(Grant),
    /// The last check before a tool runs. A refusal is a `forbidden` error for the model.
    StartCall(Box<CallToStart>),
    ChangeFile {
        change: FileChange,
        cancel: CancellationToken,
    },
    /// Also ends the subagent that has worked on the call.
    FinishCall {
        agent: AgentId,
        result: ToolResult,
        diff: Option<Diff>,
        loaded: Option<LoadedText>,
    },
    /// Stores the plan, the switch of mode and the call's result together.
    ApprovePlan {
        agent: AgentId,
        plan: Text,
        result: ToolResult,
    },
}

impl Write {
    /// Whether it must have a commit to itself. A request's commit carries a catalog check or a
    /// charge. A tool acts right after its commit, so no switch of mode may be stored with it.
    pub fn commits_alone(&self) -> bool {
        matches!(
            self,
            Self::StartRequest(_)
                | Self::FinishRequest(_)
                | Self::StartCall(_)
                | Self::ChangeFile { .. }
        )
    }

    /// Whether its commit is tried again while the store is away. It records something that has
    /// happened and been shown, so failing would lose that.
    pub fn is_retried(&self) -> bool {
        matches!(
            self,
            Self::FinishRequest(_)
                | Self::FinishCall { .. }
                | Self::ApprovePlan { .. }
                | Self::EndTurn { end: TurnEnd::Stopped(_), .. }
        )
    }
}

/// Steering or a synthetic message.
pub struct NewMessage {
    pub body: Body,
    pub wakes: bool,
    pub key: Option<Text>,
    pub author: Option<ListenerId>,
    /// A turn to store with it if none would answer it, so that a crash leaves it unanswered nowhere.
    pub turn: Option<Box<StoredTurn>>,
}

pub struct CallToStart {
    pub agent: AgentId,
    /// What is stored if the client runs the tool.
    pub input: NewInput,
    pub tools: StepTools,
    /// Whether its arguments differ from those in the model's answer.
    pub has_new_arguments: bool,
    pub cancel: CancellationToken,
}

/// A call as its checks have left it.
#[derive(Clone)]
pub struct NewInput {
    pub call: Arc<ToolUse>,
    pub is_read_only: bool,
    /// The versions of plugins whose hooks have seen it.
    pub checked_by: Vec<Hash>,
    /// What those hooks add to its result.
    pub note: Option<String>,
}

/// The result of an agent's refresh.
pub struct BindingUpdate {
    pub agent: AgentId,
    /// `None` if the stored one stays.
    pub binding: Option<Binding>,
    pub cache: BindingCache,
    /// The goal that the binding was rendered for.
    pub goal: RefreshGoal,
}

pub struct NewRequest {
    pub agent: AgentId,
    /// The last record from before its turn.
    pub turn_start: Seq,
    pub content: RequestContent,
    pub reminders: Arc<Reconciliation>,
    /// Whether it may go out with an old binding. The session has been warned of that.
    pub allow_stale: bool,
    pub cancel: CancellationToken,
    pub options: Arc<TurnOptions>,
    /// Which of the first choice and its fallbacks to use.
    pub model: usize,
    /// The window of the model with this name, which was the choice a moment ago.
    pub window: Option<(Text, Window)>,
    pub trial: Vec<Omission>,
}

pub struct FinishedRequest {
    pub agent: AgentId,
    pub model: Text,
    pub answer: Option<Answer>,
    pub usage: Option<Usage>,
    /// What the request left out on trial, if the model then took it.
    pub omitted: Vec<Omission>,
    pub is_truncated: bool,
    /// Whether the model has ended its turn with text and no call.
    pub is_final: bool,
    /// For the listeners, who are told how full it now is. `None` tells them nothing.
    pub window: Option<u64>,
}

/// How a history is made smaller.
#[derive(Debug, Default)]
pub struct Compaction {
    /// With the last message that it covers.
    pub summary: Option<(Text, MessageId)>,
    /// The covered messages that stay.
    pub kept: Vec<MessageId>,
    /// New texts for tool results.
    pub shortened: Vec<(MessageId, Text)>,
    pub reminders: Vec<Reminder>,
}

pub enum RequestContent {
    Step(NewStep),
    Summary(NewSummary),
}

pub struct NewSummary {
    pub request: SummaryRequest,
    pub tools: StepTools,
    /// Whether it may be turned back for [`Rejection::ToolsOutdated`].
    pub may_update_tools: bool,
}

pub struct NewStep {
    /// The turn's prompt and what hooks add to it, if they are not stored yet.
    pub prompt: Vec<Body>,
    /// The command or skill whose text that prompt has.
    pub loaded: Option<LoadedText>,
    pub tools: StepTools,
    /// Whether it may be turned back for [`Rejection::NearWindow`].
    pub may_compact: bool,
    /// Whether it may be turned back for [`Rejection::ToolsOutdated`].
    pub may_update_tools: bool,
}

pub enum WriteResult {
    /// The position of the record that was added, or of the last record.
    Stored(Seq),
    /// The session's state is not what the write needs, so nothing was stored.
    Rejected(Rejection),
    Binding(Arc<Binding>),
    Request(Box<StartedRequest>),
    /// `owes_answer` if a message that wants an answer has arrived during the request.
    Answer {
        calls: Vec<ToolCall>,
        owes_answer: bool,
        /// Whether the same commit has ended the turn.
        has_ended_turn: bool,
    },
    Call(Box<AllowedCall>),
    Begun(Box<BegunTurn>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BegunTurn {
    /// The last record from before the turn.
    pub start: Seq,
    /// Whether its prompt is still to be stored.
    pub has_prompt: bool,
    pub point: ResumePoint,
    pub progress: TurnProgress,
    /// The text of its last answer so far.
    pub text: Text,
}

/// What a turn does first.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ResumePoint {
    #[default]
    Step,
    /// These calls have no result yet.
    Calls(Vec<ToolCall>),
    /// Its last answer is stored, and has no calls.
    Answered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The agent must be refreshed from this catalog first.
    Behind(CatalogId),
    /// The store has another catalog than this one.
    CatalogMoved(CatalogId),
    /// The step was prepared with the hooks and servers of an earlier catalog.
    ToolsOutdated,
    NearWindow,
    /// The session has changed its profile, or how it follows plugins, since the refresh began.
    GoalChanged,
    Cancelled,
}

pub struct StartedRequest {
    pub spec: RequestSpec,
    pub stream: DeltaStream,
    pub endpoint: Option<EndpointKey>,
    pub price: Option<Price>,
    pub size: ContextSize,
    pub window: Window,
    /// How many models could have been asked.
    pub candidates: usize,
    /// The snapshot that the request was checked against.
    pub snapshot: Arc<TenantSnapshot>,
    /// Why another model answers than the one that was asked for.
    pub model_error: Option<Error>,
}

pub struct AllowedCall {
    pub tool: Tool,
    pub is_read_only: bool,
    pub caller: Caller,
    pub editor: Option<Arc<dyn Editor>>,
}
