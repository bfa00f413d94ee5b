//! The channel that carries a session's events to one listener. A slow listener blocks nobody, and
//! its unread events take bounded memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use onbook_protocol::{Diff, Event, Seq, Update, Warning, WarningCode};
use tokio::sync::mpsc;

use crate::ports::Editor;

/// An update, and the bytes that it counts for while it is unread.
type QueuedUpdate = (Update, usize);

/// The reading end. It ends when every [`EventSender`] is gone.
#[derive(Debug)]
pub struct EventReceiver {
    updates: mpsc::UnboundedReceiver<QueuedUpdate>,
    listener: ListenerId,
}

/// The writing end. Each session has its own clone.
#[derive(Clone, Debug)]
pub struct EventSender {
    updates: mpsc::UnboundedSender<QueuedUpdate>,
    listener: ListenerId,
    /// The listener already has the events of all records up to this one.
    pub(crate) min_cursor: Seq,
    lagging: bool,
    pub(crate) may_reconnect: bool,
    pub(crate) editor: Option<Arc<dyn Editor>>,
}

/// Identifies the receiver of a channel.
#[derive(Clone, Debug)]
pub struct ListenerId(Arc<UnreadBytes>);

#[derive(Debug)]
struct UnreadBytes {
    bytes: AtomicUsize,
    limit: usize,
}

impl EventReceiver {
    /// A channel that holds about `limit` bytes of live updates.
    pub fn new(limit: usize) -> (EventSender, Self) {
        let (sender, updates) = mpsc::unbounded_channel();
        let listener = ListenerId(UnreadBytes { bytes: 0.into(), limit }.into());
        let sender = EventSender {
            updates: sender,
            listener: listener.clone(),
            min_cursor: 0,
            lagging: false,
            may_reconnect: false,
            editor: None,
        };
        (sender, Self { updates, listener })
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.updates.poll_recv(cx).map(|queued| queued.map(|queued| self.take(queued)))
    }

    /// How many updates can be taken at once.
    pub fn waiting(&self) -> usize {
        self.updates.len()
    }

    pub fn try_next(&mut self) -> Option<Update> {
        self.updates.try_recv().ok().map(|queued| self.take(queued))
    }

    fn take(&self, (update, cost): QueuedUpdate) -> Update {
        self.listener.0.bytes.fetch_sub(cost, Relaxed);
        update
    }
}

impl EventSender {
    /// Makes the file tools of the sessions that it follows go through the listener's editor.
    pub fn with_editor(self, editor: Arc<dyn Editor>) -> Self {
        Self { editor: Some(editor), ..self }
    }

    /// Marks a listener that may disconnect and come back. Calls wait for its permission meanwhile.
    pub fn may_reconnect(self) -> Self {
        Self { may_reconnect: true, ..self }
    }

    pub fn listener(&self) -> &ListenerId {
        &self.listener
    }

    /// Delivers `update`, or drops it if the listener is too far behind. The listener is warned once
    /// for each gap, which lasts until it has caught up.
    pub(crate) fn send(&mut self, mut update: Update) {
        if update.event == Event::Waiting && !self.may_reconnect {
            return;
        }
        let UnreadBytes { bytes, limit } = &*self.listener.0;
        let unread = bytes.load(Relaxed);
        // A turn waits for the answer to an input, so that is sent during a gap too.
        let must_send = match update.event {
            Event::Input(_) | Event::Permission(_) => unread / 2 <= *limit,
            Event::Waiting => true,
            _ => false,
        };
        if !must_send {
            if self.lagging && unread > 0 {
                return;
            }
            self.lagging = unread > *limit;
            if self.lagging {
                let message = "updates were dropped because they were not read in time; \
                               catch up from this update's cursor, or load the session again";
                update.event = Event::Warning(Warning::new(WarningCode::Lagged, message));
            }
        }
        update.cursor = update.cursor.max(self.min_cursor);
        let cost = cost(&update.event);
        bytes.fetch_add(cost, Relaxed);
        // The listener may have left; its sender is removed later.
        let _ = self.updates.send((update, cost));
    }

    /// Delivers a part of a replay. The listener asked for that and paces it, so it is never dropped.
    pub(crate) fn replay(&self, update: Update) {
        let _ = self.updates.send((update, 0));
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.updates.is_closed()
    }
}

impl PartialEq for ListenerId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

fn cost(event: &Event) -> usize {
    let diff = |diff: &Option<Diff>| {
        diff.as_ref().map_or(0, |diff| diff.old.as_ref().map_or(0, String::len) + diff.new.len())
    };
    let text = match event {
        Event::Text(text) | Event::Reasoning(text) | Event::ToolOutput(_, text) => text.len(),
        Event::Stored(stored) => stored.message.body.weight() + stored.message.body.media_bytes(),
        Event::ToolCall(call) => call.arguments.len() + diff(&call.preview.diff),
        Event::Input(input) => input.call().arguments.len() + diff(&input.call().preview.diff),
        Event::ToolEnded(end) => end.text.len() + diff(&end.diff),
        Event::Warning(warning) => warning.message.len(),
        _ => 0,
    };
    size_of::<QueuedUpdate>() + text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MAIN, id};

    fn send(sender: &mut EventSender, cursor: Seq, text: &str) {
        sender.send(Update::new(id("s1"), MAIN, cursor, Event::Text(text.to_owned())));
    }

    #[test]
    fn a_slow_listener_is_warned_once_and_hears_again_when_it_has_caught_up() {
        let (mut sender, mut receiver) = EventReceiver::new(10);
        for cursor in 1..=4 {
            send(&mut sender, cursor, "more than ten bytes");
        }
        assert_eq!(receiver.try_next().unwrap().cursor, 1);
        let gap = receiver.try_next().unwrap();
        assert_eq!(gap.cursor, 2);
        assert!(matches!(gap.event, Event::Warning(it) if it.code == WarningCode::Lagged));
        assert_eq!(receiver.try_next(), None);

        send(&mut sender, 5, "again");
        assert_eq!(receiver.try_next().unwrap().event, Event::Text("again".to_owned()));
    }
}
