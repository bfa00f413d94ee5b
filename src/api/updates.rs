use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::Stream;
use onbook_actors::EventReceiver;
use onbook_protocol::Update;

/// A subscription to a session's events. It continues if the session is unloaded and loaded again.
///
/// A reader that falls too far behind does not slow the session down. It misses events, and gets a
/// [`Lagged`](crate::WarningCode::Lagged) warning in their place.
#[derive(Debug)]
pub struct Updates {
    pub(super) receiver: EventReceiver,
}

impl Updates {
    /// Waits for the next event. Returns `None` once the session is deleted or the runtime has
    /// stopped.
    pub async fn next(&mut self) -> Option<Update> {
        poll_fn(|cx| self.receiver.poll_next(cx)).await
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Updates {
    /// The next event, if one is queued.
    pub(crate) fn try_next(&mut self) -> Option<Update> {
        self.receiver.try_next()
    }

    /// How many events are queued.
    pub(crate) fn queued(&self) -> usize {
        self.receiver.waiting()
    }
}

impl Stream for Updates {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.receiver.poll_next(cx)
    }
}

/// One client that can subscribe to many sessions and reads all their events from one [`Updates`].
#[cfg(feature = "server")]
pub(crate) struct Subscriber {
    pub(super) sender: onbook_actors::EventSender,
}

#[cfg(feature = "server")]
impl Subscriber {
    /// Makes a subscriber that may leave about `max_unread_bytes` of events unread. The file tools
    /// of its sessions go through `editor`. If it `may_reconnect`, requests for permission keep
    /// waiting while it is disconnected.
    pub fn new(
        max_unread_bytes: usize,
        editor: std::sync::Arc<dyn onbook_actors::ports::Editor>,
        may_reconnect: bool,
    ) -> (Self, Updates) {
        let (sender, receiver) = EventReceiver::new(max_unread_bytes);
        let mut sender = sender.with_editor(editor);
        if may_reconnect {
            sender = sender.may_reconnect();
        }
        (Self { sender }, Updates { receiver })
    }
}
