//! Encodes everything that a client is sent, in order and no faster than the client reads.

use std::collections::VecDeque;

use onbook_protocol::{Event, Update};
use serde_json::Value;

use super::{
    client::Client,
    notifications::UpdateEncoder,
    outgoing_requests::OutgoingRequests,
    relay::Relay,
    rpc::{ClientResponse, Outbox, Reply, RpcError, RpcResult},
};
use crate::api::Updates;

/// Once this many bytes are encoded, further updates and responses wait for the client to read.
const MAX_BUFFERED_BYTES: usize = 64 * 1024;

/// The sending side of one connection.
pub struct ConnectionWriter<'a> {
    pub outbox: Outbox,
    pub requests: OutgoingRequests,
    encoder: UpdateEncoder,
    client: &'a Client,
    relay: Option<&'a Relay<'a>>,
    updates: Updates,
    /// How many updates have been taken from `updates`.
    updates_taken: usize,
    responses: VecDeque<QueuedResponse>,
    response_bytes: usize,
}

/// A response that waits until the updates that came before it have been encoded.
struct QueuedResponse {
    /// The value that [`ConnectionWriter::updates_taken`] must reach first.
    after_updates: usize,
    /// `None` for a notification. It gets no response, but if it asked for a replay, it holds its
    /// permit until the replay has been encoded.
    id: Option<Value>,
    outcome: RpcResult,
}

impl<'a> ConnectionWriter<'a> {
    pub fn new(client: &'a Client, relay: Option<&'a Relay<'a>>, updates: Updates) -> Self {
        Self {
            outbox: Outbox::default(),
            requests: OutgoingRequests::default(),
            encoder: UpdateEncoder::default(),
            client,
            relay,
            updates,
            updates_taken: 0,
            responses: VecDeque::new(),
            response_bytes: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.outbox.bytes.len() < MAX_BUFFERED_BYTES
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbox.bytes.len() + self.response_bytes
    }

    /// Passes the client's response to whatever waits for it.
    pub fn handle_response(&mut self, id: &Value, response: ClientResponse) {
        self.requests.handle_response(id, response, self.client);
    }

    /// Queues the response to a call behind the updates that are already waiting.
    pub fn queue_response(&mut self, id: Option<Value>, outcome: RpcResult) {
        let outcome = if self.client.access.is_user() {
            outcome.map_err(RpcError::for_user)
        } else {
            outcome
        };
        let outcome = match (&id, outcome) {
            (None, Err(error)) => {
                tracing::info!("a notification failed: {}", error.message());
                return;
            }
            (None, Ok(Reply { large_response_permit: None, .. })) => return,
            (_, Err(error)) if self.client.is_peer => Err(error.for_peer()),
            (_, outcome) => outcome,
        };
        let after_updates = self.updates_taken + self.updates.queued();
        let response = QueuedResponse { after_updates, id, outcome };
        self.response_bytes += response.bytes();
        self.responses.push_back(response);
    }

    /// Encodes queued responses, and the updates ahead of them, while there is room.
    pub fn encode_ready_responses(&mut self) {
        while self.has_room() && !self.responses.is_empty() {
            let taken = self.updates_taken;
            if let Some(response) = self.responses.pop_front_if(|next| next.after_updates <= taken)
            {
                self.encode_response(response);
            } else if let Some(update) = self.updates.try_next() {
                self.encode_merged(update);
            }
        }
    }

    /// Waits for an update and encodes it. Returns `None` if there will be no more.
    pub async fn encode_next_update(&mut self) -> Option<()> {
        let update = self.updates.next().await?;
        self.encode_merged(update);
        Some(())
    }

    /// Encodes one update. An update that no session has sent may be passed directly.
    pub fn encode_update(&mut self, update: Update) {
        self.encoder.encode(update, self.client, &mut self.requests, &mut self.outbox);
    }

    fn encode_response(&mut self, response: QueuedResponse) {
        self.response_bytes -= response.bytes();
        let Some(id) = &response.id else { return };
        match &response.outcome {
            Ok(reply) => {
                self.outbox.respond(id, Ok(&reply.result));
                self.outbox.bytes.extend_from_slice(&reply.notifications.bytes);
            }
            Err(error) => self.outbox.respond(id, Err(error)),
        }
    }

    /// Encodes an update that was taken from `updates`. If it is text, the pieces of the same answer
    /// that are queued behind it are merged into it.
    fn encode_merged(&mut self, mut update: Update) {
        self.count_taken(&update);
        while let Event::Text(text) = &mut update.event
            && text.len() < MAX_BUFFERED_BYTES
            && !self.is_response_ready()
            && let Some(next) = self.updates.try_next()
        {
            self.count_taken(&next);
            let is_same_answer = update.session == next.session
                && update.agent == next.agent
                && update.cursor == next.cursor;
            if is_same_answer && let Event::Text(more) = &next.event {
                text.push_str(more);
                continue;
            }
            self.encode_update(update);
            update = next;
            if !self.has_room() {
                break;
            }
        }
        self.encode_update(update);
    }

    fn is_response_ready(&self) -> bool {
        self.responses.front().is_some_and(|next| next.after_updates <= self.updates_taken)
    }

    fn count_taken(&mut self, update: &Update) {
        self.updates_taken += 1;
        if let Some(relay) = self.relay {
            relay.subscriptions.record_local_update(update);
        }
    }
}

impl QueuedResponse {
    /// About how much memory the response holds.
    fn bytes(&self) -> usize {
        let id_bytes = self.id.as_ref().and_then(Value::as_str).map_or(0, str::len);
        let outcome_bytes = match &self.outcome {
            Ok(reply) => reply.result.get().len() + reply.notifications.bytes.len(),
            Err(error) => error.message().len(),
        };
        size_of::<Self>() + id_bytes + outcome_bytes
    }
}
