//! One client's connections to other nodes.

use std::{collections::BTreeMap, sync::Arc};

use onbook_protocol::SessionId;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::peer::{Peer, RelayEvent};
use crate::acp::{client::Client, methods::Method};

/// Opens a connection to a node when it is first needed.
pub struct PeerPool<'a> {
    client: &'a Client,
    events: mpsc::Sender<RelayEvent>,
    by_address: Mutex<BTreeMap<String, Arc<Peer>>>,
    /// The params of the client's `initialize`, which each new connection starts with.
    initialize_params: Mutex<Option<Box<RawValue>>>,
}

impl<'a> PeerPool<'a> {
    pub fn new(client: &'a Client, events: mpsc::Sender<RelayEvent>) -> Self {
        Self { client, events, by_address: Mutex::default(), initialize_params: Mutex::default() }
    }

    /// Sends `initialize` on every connection, now and later.
    pub fn initialize(&self, params: Box<RawValue>) {
        for peer in self.by_address.lock().values() {
            peer.notify(Method::Initialize.name(), &params);
        }
        *self.initialize_params.lock() = Some(params);
    }

    pub fn get_or_connect(&self, address: &str) -> Arc<Peer> {
        let mut by_address = self.by_address.lock();
        if let Some(peer) = by_address.get(address) {
            return peer.clone();
        }
        let peer = Peer::connect(self.client, address, self.events.clone());
        if let Some(params) = &*self.initialize_params.lock() {
            peer.notify(Method::Initialize.name(), params);
        }
        by_address.insert(address.to_owned(), peer.clone());
        peer
    }

    /// The node on which the client has an open request for `session`, if there is one.
    pub fn with_open_request(&self, session: &SessionId) -> Option<Arc<Peer>> {
        self.by_address.lock().values().find(|peer| peer.has_open_request(session)).cloned()
    }

    pub fn remove(&self, address: &str) {
        self.by_address.lock().remove(address);
    }
}
