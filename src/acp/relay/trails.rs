//! The sessions that a client follows: where, and how far it has been told.

use std::{collections::BTreeMap, sync::Arc};

use onbook_actors::ports::SessionKey;
use onbook_protocol::{AgentId, Entry, Event, Record, Seq, SessionId, TenantId, Update};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{Nodes, Place, errands::Presence, nodes::Stirs};
use crate::{
    Session,
    acp::{client::Client, convert::Servers, request::Request, rpc::Reply},
};

pub struct Trails {
    nodes: Arc<Nodes>,
    tenant: TenantId,
    by_session: Mutex<BTreeMap<SessionId, Trail>>,
    stirs: Arc<Stirs>,
    _news: Arc<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
pub struct Trail {
    /// Where the client's subscription is, though the session may have left.
    pub place: Place,
    /// 0 until one is known.
    pub cursor: Seq,
    /// Whether the client has been told of something that is not finished.
    pub is_midway: bool,
    pub servers: Option<Servers>,
}

impl Trails {
    pub fn new(nodes: &Arc<Nodes>, tenant: &TenantId) -> Self {
        let (by_session, stirs) = Default::default();
        let (nodes, tenant, _news) = (nodes.clone(), tenant.clone(), nodes.read_news());
        Self { nodes, tenant, by_session, stirs, _news }
    }

    /// Waits for a session that may have moved.
    pub async fn stirred(&self) -> SessionId {
        self.stirs.next().await
    }

    /// Notes an update from this node.
    pub fn hear(&self, update: &Update) {
        let is_midway = match update.event {
            _ if update.agent != AgentId::MAIN => None,
            Event::Started | Event::Text(_) | Event::Reasoning(_) | Event::Stored(_) => Some(true),
            Event::Ended(_) => Some(false),
            Event::Warning(_) => return,
            _ => None,
        };
        self.advance(&update.session, update.cursor, is_midway);
    }

    /// A replay's cursors are behind that of the response which follows it, and change nothing.
    pub fn advance(&self, id: &SessionId, cursor: Seq, is_midway: Option<bool>) {
        if let Some(trail) = self.by_session.lock().get_mut(id).filter(|it| it.cursor <= cursor) {
            (trail.cursor, trail.is_midway) = (cursor, is_midway.unwrap_or(trail.is_midway));
        }
    }

    pub(super) fn get(&self, id: &SessionId) -> Option<Trail> {
        self.by_session.lock().get(id).cloned()
    }

    pub(super) fn place(&self, id: &SessionId) -> Option<Place> {
        self.by_session.lock().get(id).map(|trail| trail.place.clone())
    }

    pub(super) fn start(&self, id: &SessionId, place: &Place) {
        self.by_session.lock().entry(id.clone()).or_insert_with(|| {
            self.nodes.watch(self.key(id), &self.stirs);
            Trail { place: place.clone(), cursor: 0, is_midway: false, servers: None }
        });
    }

    /// Notes the response to a request that opens a session, or subscribes to one.
    pub(super) fn opened(&self, request: &Request, reply: &Reply, place: &Place) {
        let result: Value = serde_json::from_str(reply.result.get()).unwrap_or_default();
        let named = SessionId::deserialize(&result["sessionId"]).ok();
        let asked = request.session.as_ref().map(Session::id);
        let Some(id) = named.as_ref().or(asked) else { return };
        let last_seq = result["lastSeq"].as_u64().or(result["_meta"]["onbook"]["lastSeq"].as_u64());
        let (last_seq, is_running) = (last_seq.unwrap_or_default(), result["running"] == true);
        self.start(id, place);
        self.moved(id, place, &Presence { is_live: true, is_running, last_seq, generation: None });

        let given = request.params.parse().ok().filter(Servers::is_given);
        let servers = given.or_else(|| self.get(asked?)?.servers).filter(|it| !it.is_empty());
        self.by_session.lock().entry(id.clone()).and_modify(|trail| trail.servers = servers);
    }

    pub(super) fn moved(&self, id: &SessionId, place: &Place, found: &Presence) {
        let mut trails = self.by_session.lock();
        let Some(trail) = trails.get_mut(id) else { return };
        trail.place = place.clone();
        if trail.cursor < found.last_seq {
            (trail.cursor, trail.is_midway) = (found.last_seq, found.is_running);
        }
    }

    pub(super) fn end(&self, id: &SessionId) -> Option<Trail> {
        self.nodes.unwatch(self.key(id), &self.stirs);
        self.by_session.lock().remove(id)
    }

    pub(super) fn stir_all_at(&self, place: &Place) {
        let trails = self.by_session.lock();
        trails.iter().filter(|(_, it)| it.place == *place).for_each(|(id, _)| self.stirs.add(id));
    }

    fn key(&self, id: &SessionId) -> SessionKey {
        SessionKey { tenant: self.tenant.clone(), session: id.clone() }
    }
}

impl Drop for Trails {
    fn drop(&mut self) {
        self.by_session.lock().keys().for_each(|id| self.nodes.unwatch(self.key(id), &self.stirs));
    }
}

impl Trail {
    /// Whether the client may not have been told all that a dormant session has to tell.
    pub async fn is_behind(&self, client: &Client, id: &SessionId) -> bool {
        let is_silent =
            |it: &Entry| matches!(it.data, Record::BindingUpdated { .. } | Record::Snapshot(_));
        if self.is_midway || self.cursor == 0 {
            return true;
        }
        let missed = client.tenant.0.archive().log_after(id, self.cursor).await;
        !missed.is_ok_and(|missed| missed.iter().all(is_silent))
    }

    pub fn leave(&self, session: &Session) {
        self.place.leave(session, self.servers.is_some());
    }
}
