//! Counts a runtime's live sessions, and unloads the one that is idle longest to make room.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use onbook_protocol::Result;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    commands::{ClientCommand, Command, SessionAddress},
    limiter::exceeded,
};

pub struct SessionLru {
    limit: usize,
    /// Locked because the sessions of all tenants, on all workers, share the limit.
    entries: Mutex<LruEntries>,
}

#[derive(Default)]
struct LruEntries {
    live: usize,
    last_number: u64,
    /// By permit number, the one that is idle longest first.
    idle: LinkedHashMap<u64, Arc<SessionAddress>>,
}

/// A session's right to be in memory.
pub struct LivePermit {
    lru: Arc<SessionLru>,
    number: u64,
    is_idle: bool,
}

impl SessionLru {
    pub fn new(limit: usize) -> Self {
        Self { limit, entries: Mutex::default() }
    }

    pub async fn acquire(self: &Arc<Self>) -> Result<LivePermit> {
        loop {
            let (number, session) = {
                let mut entries = self.entries.lock();
                if entries.live < self.limit {
                    entries.live += 1;
                    entries.last_number += 1;
                    return Ok(LivePermit {
                        lru: self.clone(),
                        number: entries.last_number,
                        is_idle: false,
                    });
                }
                entries
                    .idle
                    .pop_front()
                    .ok_or_else(|| exceeded("live_sessions", self.limit, "a session is idle"))?
            };
            // The session may have been used meanwhile, so the count is checked again.
            let (reply, answer) = oneshot::channel();
            session.send(Command::Client(ClientCommand::Evict(number, reply)));
            let _ = answer.await;
        }
    }
}

impl LivePermit {
    /// Marks the session as evictable or not. One that becomes idle is the last to be evicted.
    pub fn set_idle(&mut self, is_idle: bool, session: &Arc<SessionAddress>) {
        match (std::mem::replace(&mut self.is_idle, is_idle), is_idle) {
            (false, true) => _ = self.lru.entries.lock().idle.insert(self.number, session.clone()),
            (true, false) => _ = self.lru.entries.lock().idle.remove(&self.number),
            _ => {}
        }
    }

    /// Whether it is the permit `number`, which was picked for eviction, and has stayed idle since.
    pub fn is_picked(&self, number: u64) -> bool {
        self.number == number && self.is_idle && !self.lru.entries.lock().idle.contains_key(&number)
    }
}

impl Drop for LivePermit {
    fn drop(&mut self) {
        let mut entries = self.lru.entries.lock();
        entries.idle.remove(&self.number);
        entries.live -= 1;
    }
}
