use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::Stream;
use onbook_actors::{EventReceiver, TurnHandle};
use onbook_protocol::{AgentId, Event, Outcome, Part, Result};

/// A turn that is running or waits in its session's queue. Dropping this does not cancel it.
#[derive(Debug)]
pub struct Turn {
    pub(super) agent: AgentId,
    pub(super) running: TurnHandle,
    pub(super) events: EventReceiver,
}

impl Turn {
    /// The next event, or `None` once the turn is over. Its subagents' calls are among them.
    pub async fn next(&mut self) -> Option<Event> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Stops this turn and no other. What the model has said so far is kept.
    pub fn cancel(&self) {
        self.running.cancel();
    }

    /// Waits for the end, and skips the events that have not been read. From here on, a call
    /// that needs permission is refused unless a subscriber gives it.
    pub async fn finish(self) -> Result<Outcome> {
        drop(self.events);
        self.running.outcome().await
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

/// What a user says: text, images, audio and files, in order. Any string converts into one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Prompt(pub(super) Vec<Part>);

impl Prompt {
    /// Adds text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.0.push(Part::Text(text.into().into()));
        self
    }

    /// Adds an image of a type such as `image/png`.
    pub fn image(mut self, media_type: &str, base64: impl Into<String>) -> Self {
        self.0.push(Part::media(None, media_type, base64));
        self
    }

    /// Adds audio of a type such as `audio/wav`. A model that cannot hear it is told so.
    pub fn audio(mut self, media_type: &str, base64: impl Into<String>) -> Self {
        self.0.push(Part::media(None, media_type, base64));
        self
    }

    /// Adds a file of a type such as `application/pdf`. A model that cannot read it is told so.
    pub fn file(mut self, name: &str, media_type: &str, base64: impl Into<String>) -> Self {
        self.0.push(Part::media(Some(name), media_type, base64));
        self
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::default().text(text)
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        Self::default().text(text)
    }
}
