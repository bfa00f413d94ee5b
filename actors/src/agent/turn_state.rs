//! The states of a turn, and the events that move it from one to the next.

use std::time::Duration;

use onbook_protocol::{Error, MessageId, Result, StopReason, SummaryRequest, Text};

use super::{compaction::Summariser, prune::PruneCause};
use crate::{
    mailbox::Rejection,
    ports::{CatalogId, ModelError},
};

/// Each state has one piece of work, which ends in a [`TurnEvent`].
#[derive(Clone, Debug, PartialEq)]
pub enum TurnState {
    /// The session is closing what earlier turns left open.
    Starting,
    /// Checking the quota and asking the context-hook actor. For a step, also running hooks and
    /// starting MCP servers.
    Preparing {
        is_step: bool,
    },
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
    /// Removing from the history what a provider will not take.
    Pruning(PruneCause),
    /// The start or the end of a compaction. Its requests go through the states above.
    Compacting(CompactionStage),
    RunningTools,
    /// Every call that could run is waiting for approval.
    Waiting,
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

#[derive(Clone, Debug, PartialEq)]
pub struct RequestOptions {
    /// `None` for a step of the conversation.
    pub summary: Option<SummaryRequest>,
    pub allow_stale: bool,
    pub may_compact: bool,
    pub may_update_tools: bool,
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
    Begin { is_manual: bool },
    Finish { is_manual: bool, summary: Text, through: MessageId },
}

#[derive(Debug)]
pub enum TurnEvent {
    /// The state's work is done.
    Done,
    /// The state's work found nothing to do: no history to compact or prune, or no newer catalog.
    Nothing,
    Cancelled,
    Failed(Error),
    /// The session did not start the request. `is_late` once the convergence deadline has passed.
    Rejected {
        why: Rejection,
        is_late: bool,
    },
    TimedOut,
    Answered(ModelReply),
    /// `jitter` is a random number.
    ModelFailed {
        error: ModelError,
        jitter: u64,
    },
    CompactionPlanned(Box<Summariser>),
    CallsWaiting,
    /// A hook wants the turn to end after its calls.
    StoppedByHook,
    /// A `Stop` hook wants the turn to go on.
    ContinuedByHook,
}

#[derive(Debug)]
pub struct ModelReply {
    pub stop: StopReason,
    pub text: Text,
    pub has_calls: bool,
    /// Whether steering or a synthetic message has arrived that wants an answer.
    pub owes_answer: bool,
}
