//! The addresses of a tenant's live sessions, and what is kept for those that are out of memory.

use std::{collections::BTreeMap, sync::Arc};

use onbook_protocol::{McpServer, SessionId};
use parking_lot::Mutex;

use crate::{
    event_channel::{EventSender, ListenerId},
    mailbox::{ClientCommand, Command, SessionAddress},
    tenant::{SessionIndex, barrier::LiveSession},
};

#[derive(Default)]
pub struct SessionRegistry {
    /// Locked because handles on any thread look sessions up. Commands are sent under the lock, so
    /// none can reach a session's mailbox once that session has left the registry.
    entries: Mutex<RegistryEntries>,
}

#[derive(Default)]
struct RegistryEntries {
    /// Each with whether it has finished opening.
    live: BTreeMap<SessionId, (Arc<SessionAddress>, bool)>,
    /// The subscribers of sessions that are out of memory.
    parked: BTreeMap<SessionId, Vec<EventSender>>,
    /// The size at which `parked` is next swept for listeners who have left.
    sweep_at: usize,
    /// The servers that clients gave for their sessions. They may hold keys, so they are not stored.
    client_servers: BTreeMap<SessionId, Arc<[McpServer]>>,
    is_closed: bool,
}

impl SessionRegistry {
    /// Sends to a session. If it is not in memory, `start` is asked for the address of a new actor.
    /// The command is given back if the registry is closed or there is no new actor.
    pub fn send_or_start(
        &self,
        id: &SessionId,
        command: ClientCommand,
        start: impl FnOnce() -> Option<Arc<SessionAddress>>,
    ) -> Option<ClientCommand> {
        let mut entries = self.entries.lock();
        if entries.is_closed {
            return Some(command);
        }
        if let Some((address, _)) = entries.live.get(id) {
            address.send(Command::Client(command));
            return None;
        }
        let Some(address) = start() else { return Some(command) };
        address.send(Command::Client(command));
        entries.live.insert(id.clone(), (address, false));
        None
    }

    /// Sends to a session if it is in memory or opening, and otherwise drops the command.
    pub fn send_if_live(&self, id: &SessionId, command: ClientCommand) {
        if let Some((address, _)) = self.entries.lock().live.get(id) {
            address.send(Command::Client(command));
        }
    }

    /// Marks a session as open, and returns the subscribers that were waiting for it.
    pub fn mark_open(&self, id: &SessionId) -> Vec<EventSender> {
        let mut entries = self.entries.lock();
        if let Some((_, is_open)) = entries.live.get_mut(id) {
            *is_open = true;
        }
        entries.parked.remove(id).unwrap_or_default()
    }

    /// Takes a session out, and keeps the subscribers that `stop` gives for when it returns.
    ///
    /// `stop` runs under the lock and must not use the registry. So a caller whom it tells of a failure
    /// cannot send its next command to this actor, which after a panic would never read it.
    pub fn remove(&self, id: &SessionId, stop: impl FnOnce() -> Vec<EventSender>) {
        let mut entries = self.entries.lock();
        let subscribers = stop();
        entries.live.remove(id);
        if !subscribers.is_empty() && !entries.is_closed {
            entries.parked.insert(id.clone(), subscribers);
        }
        if entries.parked.len() > entries.sweep_at {
            entries.parked.retain(|_, senders| senders.iter().any(EventSender::is_open));
            entries.sweep_at = entries.sweep_at.max(entries.parked.len() * 2);
        }
    }

    /// Stops sessions from opening, and lists those that are in memory.
    pub fn close(&self) -> Vec<SessionId> {
        let mut entries = self.entries.lock();
        entries.is_closed = true;
        entries.parked.clear();
        entries.live.keys().cloned().collect()
    }

    pub fn is_closed(&self) -> bool {
        self.entries.lock().is_closed
    }

    pub fn is_open(&self, id: &SessionId) -> bool {
        self.entries.lock().live.get(id).is_some_and(|(_, is_open)| *is_open)
    }

    /// Whether it has nothing that would be lost if the tenant closed.
    pub fn is_unused(&self) -> bool {
        let entries = self.entries.lock();
        entries.live.is_empty()
            && entries.client_servers.is_empty()
            && !entries.parked.values().flatten().any(EventSender::is_open)
    }

    /// Drops one subscriber of a session that is out of memory, or all of them with `None`.
    pub fn unsubscribe(&self, id: &SessionId, listener: Option<&ListenerId>) {
        let parked = &mut self.entries.lock().parked;
        let mut senders = parked.remove(id).unwrap_or_default();
        senders.retain(|sender| listener.is_some_and(|gone| sender.listener() != gone));
        if !senders.is_empty() {
            parked.insert(id.clone(), senders);
        }
    }

    /// Returns whether the session had any before.
    pub fn set_client_servers(&self, id: &SessionId, servers: Vec<McpServer>) -> bool {
        let all = &mut self.entries.lock().client_servers;
        let before = if servers.is_empty() {
            all.remove(id)
        } else {
            all.insert(id.clone(), servers.into())
        };
        before.is_some()
    }
}

impl SessionIndex for SessionRegistry {
    fn live(&self) -> Vec<Arc<dyn LiveSession>> {
        self.entries.lock().live.values().map(|(address, _)| address.clone() as _).collect()
    }

    fn client_servers(&self, session: &SessionId) -> Arc<[McpServer]> {
        self.entries.lock().client_servers.get(session).cloned().unwrap_or_default()
    }
}
