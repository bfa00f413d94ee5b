//! The one message type of the session actor.

use std::{path::PathBuf, sync::Arc};

use actix::{Message, Recipient};
use onbook_protocol::{
    AgentId, Body, CallId, ChosenSettings, ClientTool, Effort, Entry, Error, Event, LoadedText,
    MessageId, ModelSettings, Outcome, Result, Reverted, Seq, SessionHeader, SessionId, Setting,
    StoredTurn, ToolDeclarer, TurnId, Usage,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    view::{SessionStatus, SessionView},
    write::{NewMessage, Write, WriteResult},
};
use crate::{
    convergence::RoundWaiter,
    event_channel::{EventSender, ListenerId},
    output_schema::OutputSchema,
    plugins::mcp::RunningServer,
    ports::StoreResult,
    prompt::{Project, RefreshKind},
    store::Inbox,
    tenant::barrier::{LiveSession, Ticket},
};

pub type Reply<T> = oneshot::Sender<Result<T>>;

/// A pure function of the session's state, which sends its own result.
pub type ReadFn = Box<dyn FnOnce(Result<&SessionView<'_>>) + Send>;

/// Only `Write`, and what a client command makes into one, waits in the session's queue. The rest
/// is handled at once, even during a commit.
pub enum Command {
    Client(ClientCommand),
    Converge(RefreshKind, Option<RoundWaiter>),
    /// A caller has cancelled a turn's token. Only a running turn notices that by itself.
    TurnCancelled,

    // From agents and tasks.
    Write(Write, Reply<WriteResult>),
    Read(ReadFn),
    Emit(AgentId, Event),
    /// Replies once a record after `seen` has answered an input.
    AwaitAnswer {
        seen: Seq,
        reply: Reply<()>,
    },
    RunAgent(AgentId, RunRequest),
    Refreshed(AgentId, Result<()>),
    /// The agent stored nothing, because the session's policy changed during its refresh.
    RefreshAgain(AgentId),
    /// Asks where to read the project from, and for that read's number.
    BeginProjectRead(Reply<(Arc<SessionHeader>, u32)>),
    /// A slow read never replaces one that started later. Without `replace`, it replaces only one that is out of date.
    SetProject {
        project: Arc<Project>,
        read: u32,
        replace: bool,
    },
    /// Command hooks have run, so `SessionEnd` hooks are due when the session leaves memory.
    HooksRan,
    /// The MCP servers to keep running between requests.
    KeepServers(Vec<Arc<RunningServer>>),
    /// Why servers have no tools. Each cause is announced once.
    ServerFailures(AgentId, Vec<String>),

    // From the session's own work.
    Committed(StoreResult<()>),
    /// The write at the head of the queue has finished its I/O.
    Prepared(Result<Write>, Reply<WriteResult>),
    /// The records that a subscriber has missed have been read. `None` if they are too many.
    CaughtUp(Subscription, Result<Option<Vec<Entry>>>, Reply<SessionStatus>),
    /// The tenant's limiter lets the round begin.
    RoundAdmitted,
    /// The task replies to its caller once the sender is dropped.
    TaskEnded(TaskEnd, oneshot::Sender<()>),
    /// An agent or a task has panicked.
    Crashed,
}

impl Message for Command {
    type Result = ();
}

pub enum ClientCommand {
    QueueTurn(Box<TurnRequest>, Reply<TurnReceipt>),
    SendMessage(NewMessage, Reply<(MessageId, Steered)>),
    Configure(Setting, Reply<()>),
    SetUserSettings(ModelSettings, Reply<()>),
    SetUserEffort(Option<Effort>, Reply<()>),
    SetClientTools(Vec<ClientTool>, ToolDeclarer, Reply<()>),
    /// Each name with its new text, or with `None` to remove it.
    SetContext(Vec<(String, Option<String>)>, Reply<()>),
    ChangeFolder(FolderChange, Reply<()>),
    Reload(Reply<()>),
    Revert(RevertAction, Reply<Reverted>),
    AddAgent(NewAgent, Reply<AgentId>),
    EndAgent(AgentId, Reply<()>),
    HasCommand(String, Reply<bool>),
    Subscribe(Subscription, Reply<SessionStatus>),
    /// Acts on the answers and cancels that are stored for the session. This does not count as use.
    CheckInbox(Reply<()>),

    // These neither wake a session nor keep it in memory.
    Read(ReadFn),
    /// Cancels one turn, or all. Replies with those that another process would otherwise go on with
    /// after a crash, or with `None` if the session does not have the turn.
    Cancel(Option<TurnId>, Reply<Option<Vec<TurnId>>>),
    /// The reply is dropped once another process could claim the session.
    Close(Reply<()>),
    /// Like `Close`, but leaves the turns that another process can go on with.
    HandOver(Reply<()>),
    /// Closes the session if it still has the permit with this number, and has stayed idle.
    Evict(u64, Reply<()>),
}

impl ClientCommand {
    pub fn wakes_session(&self) -> bool {
        !matches!(self, Self::Read(_)) && !self.only_stops_work()
    }

    /// Such a command is allowed while the lease is in doubt, so it must return no session state.
    pub fn only_stops_work(&self) -> bool {
        matches!(self, Self::Cancel(..) | Self::Close(_) | Self::HandOver(_) | Self::Evict(..))
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::CheckInbox(reply)
            | Self::SetClientTools(.., reply)
            | Self::Configure(_, reply)
            | Self::SetUserSettings(_, reply)
            | Self::SetUserEffort(_, reply)
            | Self::SetContext(_, reply)
            | Self::ChangeFolder(_, reply)
            | Self::Reload(reply)
            | Self::EndAgent(_, reply)
            | Self::Close(reply)
            | Self::HandOver(reply)
            | Self::Evict(_, reply) => _ = reply.send(Err(error)),
            Self::SendMessage(_, reply) => _ = reply.send(Err(error)),
            Self::Revert(_, reply) => _ = reply.send(Err(error)),
            Self::AddAgent(_, reply) => _ = reply.send(Err(error)),
            Self::QueueTurn(_, reply) => _ = reply.send(Err(error)),
            Self::HasCommand(_, reply) => _ = reply.send(Err(error)),
            Self::Cancel(_, reply) => _ = reply.send(Err(error)),
            Self::Subscribe(_, reply) => _ = reply.send(Err(error)),
            Self::Read(read) => read(Err(error)),
        }
    }
}

pub enum FolderChange {
    /// Confines the session to its user's folder.
    Confine,
    MoveTo(PathBuf),
    /// Moves it only if its working directory no longer exists, or is out of its bounds.
    MoveIfGone(PathBuf),
}

/// A turn for the session's queue.
pub struct TurnRequest {
    pub agent: AgentId,
    /// `None` for a compaction.
    pub stored: Option<StoredTurn>,
    pub intent: TurnIntent,
    pub options: Arc<TurnOptions>,
    pub events: Option<EventSender>,
    pub author: Option<ListenerId>,
    pub reply: Reply<Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TurnIntent {
    New,
    /// Goes on by hand with a turn that was interrupted. The log was read after the record `seen`.
    Resume {
        seen: Seq,
    },
    /// Joins a turn that was unfinished. It never starts one, since that turn may have ended since.
    Follow,
}

/// What a session replies to a request for a turn.
pub enum TurnReceipt {
    /// The request is a new turn, or has joined one that has not ended.
    Unfinished(Option<TurnId>, TurnCanceller),
    /// Its key is that of a turn which this process does not run.
    Known(TurnId, Box<TurnRequest>),
}

#[derive(Clone)]
pub struct TurnCanceller {
    pub token: CancellationToken,
    pub session: Arc<SessionAddress>,
}

impl TurnCanceller {
    pub fn cancel(&self) {
        self.token.cancel();
        self.session.send(Command::TurnCancelled);
    }
}

/// A turn for an agent.
pub struct RunRequest {
    pub kind: TurnKind,
    pub options: Arc<TurnOptions>,
    pub cancel: CancellationToken,
    /// For a subagent, the span of the call that it works on.
    pub caller_span: Span,
    pub reply: Reply<RunEnd>,
}

#[derive(Clone, Debug)]
pub enum RunEnd {
    Finished(Outcome),
    /// It waits for an input, or is being handed over. Its calls had seen the records up to `seen`.
    Suspended {
        usage: Usage,
        seen: Seq,
    },
}

#[derive(Clone)]
pub struct FinishedRun {
    pub end: Result<RunEnd>,
    /// Why that end could not be stored.
    pub unsaved: Option<Error>,
}

/// What applies to one turn alone.
#[derive(Clone, Debug, Default)]
pub struct TurnOptions {
    pub settings: ChosenSettings,
    pub output: Option<OutputSchema>,
    /// The caller's idempotency key.
    pub key: Option<String>,
    /// Whether it is in the log by the time that it is accepted, for a caller who does not wait for it.
    pub is_stored_at_once: bool,
}

impl TurnOptions {
    pub(crate) fn of(turn: &StoredTurn) -> Result<Self> {
        let schema =
            turn.output_schema.as_ref().map(|json| serde_json::from_str(json).unwrap_or_default());
        Ok(Self {
            settings: turn.settings.as_deref().copied().unwrap_or_default(),
            output: schema.map(OutputSchema::new).transpose()?,
            ..Self::default()
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum TurnKind {
    /// With the command or skill whose text it has, if any.
    Prompt(Body, Option<LoadedText>),
    /// Answers the messages that are already stored.
    Wake,
    /// Goes on from the history.
    Resume,
    Compact,
}

#[derive(Clone, Copy)]
pub enum RevertAction {
    Stage { at: MessageId, restores_files: bool },
    Clear,
    Commit,
}

pub enum NewAgent {
    Start { profile: String, task: Option<ParentCall> },
    Copy(ParentCall),
    Fork { source: AgentId },
}

/// The call that a subagent works on.
pub struct ParentCall {
    pub agent: AgentId,
    pub call: CallId,
}

pub struct Subscription {
    pub sender: Option<EventSender>,
    /// The last record that the listener knows of. `Some(0)` asks for the visible history, and
    /// `None` for nothing that is past.
    pub after: Option<Seq>,
}

/// Where a steering message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steered {
    /// It joins the running turn at its next step.
    Joined,
    /// No turn was running, so it starts one.
    Started,
}

/// What the end of a task means for its session.
pub enum TaskEnd {
    Plain,
    /// A revert or an agent's removal, during which no turn may run.
    Exclusive,
    Message {
        wakes: bool,
        /// The turn that was offered to answer it.
        turn: Option<Box<StoredTurn>>,
    },
    /// The write that accepts a queued turn. With its error, if it failed.
    Accepted(TurnId, Option<Error>),
    /// The write that ends a turn which is not running. With its error, if it failed.
    Dismissed(Option<Error>),
    /// The inbox has been read. With all in it but the answers that have gone to the log.
    InboxRead(Box<Inbox>),
    Turn(Box<FinishedRun>),
}

pub struct SessionAddress {
    pub id: SessionId,
    pub mailbox: Recipient<Command>,
}

impl SessionAddress {
    pub fn send(&self, command: Command) {
        self.mailbox.do_send(command);
    }
}

impl LiveSession for SessionAddress {
    fn id(&self) -> &SessionId {
        &self.id
    }

    fn converge(&self, ticket: Ticket) {
        self.send(Command::Converge(RefreshKind::Follow, Some(RoundWaiter::barrier(ticket))));
    }
}

/// A function of the session's view, and the receiver of its result.
pub fn read_fn<T: Send + 'static>(
    read: impl FnOnce(&SessionView<'_>) -> Result<T> + Send + 'static,
) -> (ReadFn, oneshot::Receiver<Result<T>>) {
    let (reply, answer) = oneshot::channel();
    (Box::new(|view| _ = reply.send(view.and_then(read))), answer)
}
