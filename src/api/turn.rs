use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::Stream;
use onbook_actors::{EventReceiver, TurnHandle};
use onbook_protocol::{
    AgentId, Error, ErrorCode, Event, FailureKind, Outcome, Result, StopReason, TurnId,
};
use serde::de::DeserializeOwned;

/// A turn that has been accepted. Dropping this does not cancel it.
#[derive(Debug)]
pub struct Turn {
    agent: AgentId,
    handle: TurnHandle,
    events: EventReceiver,
}

impl Turn {
    pub(super) fn new(handle: TurnHandle, events: EventReceiver) -> Self {
        Self { agent: handle.agent(), handle, events }
    }

    /// Its id, by which [`Session::turn`](super::Session::turn) finds it in any process.
    pub fn id(&self) -> TurnId {
        self.handle.id()
    }

    /// Waits for the next event, and returns `None` once the turn is over. The events include the
    /// tool calls of subagents.
    pub async fn next(&mut self) -> Option<Event> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Stops this turn and no other. The part of the answer that has arrived is kept.
    pub fn cancel(&self) {
        self.handle.cancel();
    }

    /// Waits for the turn to end, and discards the events that have not been read. Unless the
    /// runtime resumes turns, a call that then needs approval is refused if no subscriber gives it.
    pub async fn finish(self) -> Result<Outcome> {
        drop(self.events);
        self.handle.outcome().await
    }

    /// Like [`finish`](Self::finish), and returns the answer that
    /// [`Prompt::output`](super::Prompt::output) asked for.
    pub async fn output<T: DeserializeOwned>(self) -> Result<T> {
        match self.finish().await? {
            Outcome { output: Some(output), .. } => {
                serde_json::from_value(output).map_err(|error| {
                    let message =
                        format!("the answer fits its schema, but not the Rust type: {error}");
                    Error::bad_answer(FailureKind::InvalidOutput, message)
                })
            }
            Outcome { stop: StopReason::Cancelled, .. } => Err(Error::new(
                ErrorCode::Cancelled,
                "the turn was cancelled before it had an answer",
            )),
            _ => Err(Error::invalid("the turn has no output; ask for one with `Prompt::output`")),
        }
    }
}

impl Stream for Turn {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        while let Some(update) = ready!(self.events.poll_next(cx)) {
            if update.agent == self.agent || update.event.concerns_parent() {
                return Poll::Ready(Some(update.event));
            }
        }
        Poll::Ready(None)
    }
}

/// A turn or a compaction with no event stream of its own, for a caller that is subscribed to the
/// session. Dropping this does not cancel it.
#[cfg(feature = "server")]
pub(crate) struct QueuedTurn {
    pub(super) handle: TurnHandle,
}

#[cfg(feature = "server")]
impl QueuedTurn {
    /// The turn's id. A compaction's means nothing.
    pub fn id(&self) -> TurnId {
        self.handle.id()
    }

    pub async fn finish(self) -> Result<Outcome> {
        self.handle.outcome().await
    }

    /// Waits for the turn to end, and cancels it if `cancelled` completes first.
    pub fn finish_or_cancel(self, cancelled: impl Future) -> impl Future<Output = Result<Outcome>> {
        self.handle.outcome_or_cancel(cancelled)
    }
}
