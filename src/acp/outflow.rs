//! What a client is sent, in order and at the pace at which it reads.

use std::{collections::VecDeque, future::poll_fn};

use onbook_actors::EventReceiver;
use onbook_protocol::{Event, Update};
use serde_json::Value;

use super::{
    client::Client,
    rpc::{Answered, Outbox, Refusal, Reply},
    updates::Live,
};

/// With this many bytes encoded, updates and responses wait for the reader.
const PACE_BYTES: usize = 64 * 1024;

pub struct Outflow<'a> {
    pub outbox: Outbox,
    pub live: Live,
    client: &'a Client,
    feed: EventReceiver,
    /// How many updates have been taken from the feed.
    taken: usize,
    due: VecDeque<Due>,
    due_bytes: usize,
}

/// A response that waits for the updates which came before it.
struct Due {
    after: usize,
    /// A notification gets no response, but a replay that it asked for takes as much room.
    id: Option<Value>,
    outcome: Result<Reply, Refusal>,
}

impl<'a> Outflow<'a> {
    pub fn new(client: &'a Client, feed: EventReceiver) -> Self {
        let (outbox, live, due) = Default::default();
        Self { outbox, live, client, feed, taken: 0, due, due_bytes: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.outbox.0.len() < PACE_BYTES
    }

    pub fn unsent(&self) -> usize {
        self.outbox.0.len() + self.due_bytes
    }

    pub fn answer(&mut self, (id, outcome): Answered) {
        match (id, outcome) {
            (None, Err(refusal)) => tracing::info!("a notification failed: {}", refusal.message()),
            (None, Ok(Reply { _room: None, .. })) => {}
            (id, outcome) => {
                let due = Due { after: self.taken + self.feed.waiting(), id, outcome };
                self.due_bytes += due.bytes();
                self.due.push_back(due);
            }
        }
    }

    /// Encodes the responses that are due, and the updates ahead of them, while there is room.
    pub fn fill(&mut self) {
        while self.has_room() && !self.due.is_empty() {
            if let Some(due) = self.due.pop_front_if(|due| due.after <= self.taken) {
                self.due_bytes -= due.bytes();
                let Some(id) = &due.id else { continue };
                self.outbox.respond(id, due.outcome.as_ref().map(|reply| &*reply.result));
                self.outbox.0.extend(due.outcome.iter().flat_map(|reply| &reply.sequel.0));
            } else if let Some(update) = self.feed.try_next() {
                self.forward(update);
            }
        }
    }

    /// Waits for an update, and encodes it.
    pub async fn forward_next(&mut self) -> Option<()> {
        let update = poll_fn(|cx| self.feed.poll_next(cx)).await?;
        self.forward(update);
        Some(())
    }

    fn take(&mut self, update: &Update) {
        self.taken += 1;
        self.client.relay().inspect(|relay| relay.trails.hear(update));
    }

    /// Pieces of one answer that waited together are joined.
    fn forward(&mut self, mut update: Update) {
        self.take(&update);
        while let Event::Text(text) = &mut update.event
            && text.len() < PACE_BYTES
            && self.due.front().is_none_or(|due| due.after > self.taken)
            && let Some(next) = self.feed.try_next()
        {
            self.take(&next);
            match &next.event {
                Event::Text(more)
                    if (&update.session, update.agent, update.cursor)
                        == (&next.session, next.agent, next.cursor) =>
                {
                    text.push_str(more);
                }
                _ => {
                    self.live.tell(self.client, update, &mut self.outbox);
                    update = next;
                    if !self.has_room() {
                        break;
                    }
                }
            }
        }
        self.live.tell(self.client, update, &mut self.outbox);
    }
}

impl Due {
    fn bytes(&self) -> usize {
        let outcome = match &self.outcome {
            Ok(reply) => reply.result.get().len() + reply.sequel.0.len(),
            Err(refusal) => refusal.message().len(),
        };
        size_of::<Self>() + self.id.as_ref().and_then(Value::as_str).map_or(0, str::len) + outcome
    }
}
