//! Carries events to readers. A slow reader stalls nobody and holds bounded memory.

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
type Parcel = (Update, usize);

/// The reading end. It ends when every [`EventSender`] is gone.
#[derive(Debug)]
pub struct EventReceiver {
    updates: mpsc::UnboundedReceiver<Parcel>,
    reader: Reader,
}

/// The writing end. Each session has its own clone.
#[derive(Clone, Debug)]
pub struct EventSender {
    updates: mpsc::UnboundedSender<Parcel>,
    reader: Reader,
    /// The reader has all that the records up to this one say.
    pub(crate) floor: Seq,
    lagging: bool,
    pub(crate) returns: bool,
    pub(crate) editor: Option<Arc<dyn Editor>>,
}

/// Whoever is behind a feed.
#[derive(Clone, Debug)]
pub struct Reader(Arc<Backlog>);

#[derive(Debug)]
struct Backlog {
    bytes: AtomicUsize,
    limit: usize,
}

impl EventReceiver {
    /// A feed that holds about `limit` bytes of live updates.
    pub fn new(limit: usize) -> (EventSender, Self) {
        let (sender, updates) = mpsc::unbounded_channel();
        let reader = Reader(Backlog { bytes: 0.into(), limit }.into());
        let sink = EventSender {
            updates: sender,
            reader: reader.clone(),
            floor: 0,
            lagging: false,
            returns: false,
            editor: None,
        };
        (sink, Self { updates, reader })
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.updates.poll_recv(cx).map(|parcel| parcel.map(|parcel| self.open(parcel)))
    }

    /// How many updates can be taken at once.
    pub fn waiting(&self) -> usize {
        self.updates.len()
    }

    pub fn try_next(&mut self) -> Option<Update> {
        self.updates.try_recv().ok().map(|parcel| self.open(parcel))
    }

    fn open(&self, (update, cost): Parcel) -> Update {
        self.reader.0.bytes.fetch_sub(cost, Relaxed);
        update
    }
}

impl EventSender {
    /// Lends the reader's open files to the tools of the sessions that it follows.
    pub fn with_editor(self, editor: Arc<dyn Editor>) -> Self {
        Self { editor: Some(editor), ..self }
    }

    /// Says that the reader may leave and come back, so that calls wait for its permission.
    pub fn returning(self) -> Self {
        Self { returns: true, ..self }
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Delivers `update`, or drops it if the reader is too far behind. The reader is warned once
    /// for each gap, which lasts until it has caught up.
    pub(crate) fn send(&mut self, mut update: Update) {
        let Backlog { bytes, limit } = &*self.reader.0;
        let unread = bytes.load(Relaxed);
        // A turn waits for the answer to a question, so that gets through a gap.
        let is_due = matches!(update.event, Event::Permission(_)) && unread / 2 <= *limit;
        if !is_due {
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
        update.cursor = update.cursor.max(self.floor);
        let cost = cost(&update.event);
        bytes.fetch_add(cost, Relaxed);
        // The reader may have left; its sink is dropped at the next chance.
        let _ = self.updates.send((update, cost));
    }

    /// Delivers a part of a replay. The reader asked for that and paces it, so it is never dropped.
    pub(crate) fn replay(&self, update: Update) {
        let _ = self.updates.send((update, 0));
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.updates.is_closed()
    }
}

impl PartialEq for Reader {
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
        Event::Stored(stored) => stored.message.body.weight() + stored.message.body.media(),
        Event::ToolCall(call) => call.arguments.len() + diff(&call.preview.diff),
        Event::Permission(asked) => asked.call().arguments.len() + diff(&asked.call().preview.diff),
        Event::ToolEnded(end) => end.text.len() + diff(&end.diff),
        Event::Warning(warning) => warning.message.len(),
        _ => 0,
    };
    size_of::<Parcel>() + text
}
