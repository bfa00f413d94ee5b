//! The states of a turn, and the events that move it from one to the next.

use std::time::Duration;

use onbook_protocol::{Error, MessageId, Result, Seq, StopReason, SummaryRequest, Text};

use super::{
    answer_checks::ModelReply, compaction::Summariser, recovery::RefusalCause, retry::RetryContext,
    suspects::Trial,
};
use crate::{
    backoff::EndpointPause,
    mailbox::{BegunTurn, Rejection},
    ports::{CatalogId, ModelError, Remind},
    tools::FailedCalls,
};

/// Each state has one piece of work, which ends in a [`TurnEvent`].
#[derive(Clone, Debug, PartialEq)]
pub enum TurnState {
    /// The session is closing what earlier turns left open.
    Starting,
    /// Choosing the model, checking the quota, running hooks, starting MCP servers and asking the
    /// context-hook actor.
    Preparing(AttemptOptions),
    /// Running the hooks and starting the servers of a catalog that arrived during `Preparing`.
    UpdatingTools,
    /// The session is storing the start of the request.
    Requesting(RequestOptions),
    AwaitingCatalog(CatalogWait),
    /// Reading the model's answer, and storing it.
    Streaming {
        is_step: bool,
    },
    /// Waiting before the next attempt at a request.
    BackingOff(Duration),
    /// Listing what a refused request could do without.
    FindingSuspects(RefusalCause),
    /// Telling the model what was wrong with its answer. The turn then goes on, unless it `is_last`.
    Correcting {
        notice: Remind,
        is_last: bool,
    },
    /// The start or the end of a compaction. Its requests go through the states above.
    Compacting(CompactionStage),
    RunningTools,
    /// The agent stops running it, since it only waits for inputs or the runtime is draining. It goes
    /// on from the log. Its calls had seen the records up to `seen`.
    Suspended {
        seen: Seq,
    },
    /// Asking the `Stop` hooks. `again` if they have already kept this turn going.
    Stopping {
        answer: Text,
        again: bool,
    },
    /// Taking a turn that the model refused out of the history.
    Retracting,
    /// Telling hooks of a failure or a cancel.
    Ending(Result<StopReason>),
    Ended(Result<StopReason>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptOptions {
    /// The step's number, from 1. `None` for a summary request.
    pub step: Option<usize>,
    /// Which of the first choice and its fallbacks to use.
    pub model: usize,
    /// Whether another model can be tried if the history does not fit this one.
    pub has_alternative: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestOptions {
    /// `None` for a step of the conversation.
    pub summary: Option<SummaryRequest>,
    pub allow_stale: bool,
    pub may_compact: bool,
    pub may_update_tools: bool,
    pub trial: Trial,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CatalogWait {
    /// For the session to refresh the agent.
    Round,
    /// For the plugin service to load the catalog that has replaced this one.
    Sync(CatalogId),
    /// The refresh has failed, but the store may have a catalog that repairs it, such as one with
    /// the agent's profile. A stale request has no catalog check, so nothing else would notice.
    Repair(CatalogId, Error),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CompactionStage {
    Begin(CompactionKind),
    Finish { kind: CompactionKind, summary: Text, through: MessageId },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompactionKind {
    Manual,
    NearWindow,
    Overflow,
    /// After a further overflow. Summarises the recent history that the first compaction kept, or
    /// else halves the results that the model has not seen.
    HalveResults,
}

#[derive(Debug)]
pub enum TurnEvent {
    /// The state's work is done.
    Done,
    /// The state's work found nothing to do: no history to compact, or no newer catalog.
    Nothing,
    Begun(Box<BegunTurn>),
    Cancelled,
    Failed(Error),
    /// The session did not start the request. `is_late` once the convergence deadline has passed.
    Rejected {
        why: Rejection,
        is_late: bool,
    },
    TimedOut,
    Answered(ModelReply),
    ModelFailed(ModelError, RetryContext),
    /// Other turns have found the model's endpoint failing, so nothing was sent.
    Paused(EndpointPause, RetryContext),
    /// The history would have to be compacted for this fallback, so nothing was sent.
    ModelTooSmall(RetryContext),
    /// The settings allow no further step.
    StepLimit,
    Suspects(Vec<Trial>),
    /// Each of the step's calls has its result.
    CallsEnded(Option<FailedCalls>),
    CompactionPlanned(Box<Summariser>),
    Suspended {
        seen: Seq,
    },
    /// A hook wants the turn to end after its calls.
    StoppedByHook,
    /// A `Stop` hook wants the turn to go on.
    ContinuedByHook,
}
