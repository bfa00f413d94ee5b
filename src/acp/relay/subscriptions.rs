//! Tracks a client's subscriptions, so that each can follow its session to another node.

use std::collections::BTreeMap;

use onbook_protocol::{AgentId, Event, Seq, SessionId, Update};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::location::Location;
use crate::{
    acp::{convert::McpServersParam, request::AcpRequest, rpc::Reply},
    api::Session,
    cluster::SessionWatch,
};

/// The sessions that one client is subscribed to.
pub struct Subscriptions {
    by_session: Mutex<BTreeMap<SessionId, Subscription>>,
    /// Watches the same sessions as `by_session`.
    watch: SessionWatch,
}

#[derive(Clone)]
pub struct Subscription {
    /// The node on which the client is subscribed. The session may have left it.
    pub location: Location,
    /// The cursor of the last update that the client was sent, or 0 until there is one.
    pub cursor: Seq,
    /// Whether the client has been sent part of a turn and not its end.
    is_mid_turn: bool,
    /// The MCP servers that the client gave the session.
    pub servers: Option<McpServersParam>,
}

impl Subscriptions {
    pub fn new(watch: SessionWatch) -> Self {
        Self { by_session: Mutex::default(), watch }
    }

    /// Waits for a session that may have moved to another node.
    pub async fn next_moved(&self) -> SessionId {
        self.watch.next_moved().await
    }

    /// Records that the client is being sent an update from this node.
    pub fn record_local_update(&self, update: &Update) {
        let is_mid_turn = match update.event {
            _ if update.agent != AgentId::MAIN => None,
            Event::Started | Event::Text(_) | Event::Reasoning(_) | Event::Stored(_) => Some(true),
            Event::Ended(_) => Some(false),
            Event::Warning(_) => return,
            _ => None,
        };
        self.advance(&update.session, update.cursor, is_mid_turn);
    }

    /// Records that the client is being sent an update. If `is_mid_turn` is `None`, the update does
    /// not say. Older cursors, such as those of a replay, are ignored.
    pub fn advance(&self, id: &SessionId, cursor: Seq, is_mid_turn: Option<bool>) {
        if let Some(subscription) = self.by_session.lock().get_mut(id)
            && subscription.cursor <= cursor
        {
            subscription.cursor = cursor;
            subscription.is_mid_turn = is_mid_turn.unwrap_or(subscription.is_mid_turn);
        }
    }

    pub(super) fn get(&self, id: &SessionId) -> Option<Subscription> {
        self.by_session.lock().get(id).cloned()
    }

    pub(super) fn location(&self, id: &SessionId) -> Option<Location> {
        self.by_session.lock().get(id).map(|subscription| subscription.location.clone())
    }

    /// Adds a subscription, unless the session already has one.
    pub(super) fn add(&self, id: &SessionId, location: &Location) {
        let mut by_session = self.by_session.lock();
        if !by_session.contains_key(id) {
            self.watch.add(id);
            let location = location.clone();
            let subscription =
                Subscription { location, cursor: 0, is_mid_turn: false, servers: None };
            by_session.insert(id.clone(), subscription);
        }
    }

    /// Records the reply to a request that has opened a session or subscribed to one.
    pub(super) fn record_open(&self, request: &AcpRequest, reply: &Reply, location: &Location) {
        let result: Value = serde_json::from_str(reply.result.get()).unwrap_or_default();
        let created_id = SessionId::deserialize(&result["sessionId"]).ok();
        let requested_id = request.session.as_ref().map(Session::id);
        let Some(id) = created_id.as_ref().or(requested_id) else { return };
        let last_seq = result["lastSeq"].as_u64().or(result["_meta"]["onbook"]["lastSeq"].as_u64());
        self.add(id, location);
        self.record_move(id, location, last_seq.unwrap_or_default(), result["running"] == true);

        // If the request has no list, the session keeps its servers and a fork inherits them.
        let servers = match request.params.parse::<McpServersParam>() {
            Ok(servers) if servers.is_present() => Some(servers),
            _ => requested_id.and_then(|id| self.get(id)?.servers),
        };
        if let Some(subscription) = self.by_session.lock().get_mut(id) {
            subscription.servers = servers.filter(|servers| !servers.is_empty());
        }
    }

    /// Records that the client is now subscribed at `location`, and is up to date with `last_seq`.
    pub(super) fn record_move(
        &self,
        id: &SessionId,
        location: &Location,
        last_seq: Seq,
        is_running: bool,
    ) {
        let mut by_session = self.by_session.lock();
        let Some(subscription) = by_session.get_mut(id) else { return };
        subscription.location = location.clone();
        if subscription.cursor < last_seq {
            subscription.cursor = last_seq;
            subscription.is_mid_turn = is_running;
        }
    }

    pub(super) fn remove(&self, id: &SessionId) -> Option<Subscription> {
        self.watch.remove(id);
        self.by_session.lock().remove(id)
    }

    /// Has every session that is subscribed to at `location` looked up again.
    pub(super) fn mark_all_moved(&self, location: &Location) {
        for (id, subscription) in self.by_session.lock().iter() {
            if subscription.location == *location {
                self.watch.mark_moved(id);
            }
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for id in self.by_session.get_mut().keys() {
            self.watch.remove(id);
        }
    }
}

impl Subscription {
    /// The cursor from which the subscription can continue on another node.
    ///
    /// There is none in the middle of a turn. The other node would send the step again from its
    /// start, and only the client can discard the part that it has already shown.
    pub fn resume_cursor(&self) -> Option<Seq> {
        if self.cursor == 0 || self.is_mid_turn { None } else { Some(self.cursor) }
    }

    /// Removes the subscription and the client's MCP servers from the node that they are on.
    pub fn leave(&self, session: &Session) {
        self.location.leave(session, self.servers.is_some());
    }
}
