//! Counts a runtime's live sessions, and unloads the one that is idle longest to make room.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use onbook_protocol::Result;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    limiter::exceeded,
    mailbox::{ClientCommand, Command, SessionAddress},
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

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use onbook_protocol::ErrorCode;

    use super::*;
    use crate::fixtures::{TestMailbox, error_code};

    fn acquire(lru: &Arc<SessionLru>) -> Result<LivePermit> {
        lru.acquire().now_or_never().expect("no session is idle, so there is nothing to wait for")
    }

    fn eviction(mailbox: &mut TestMailbox) -> Option<u64> {
        let Command::Client(ClientCommand::Evict(number, _)) = mailbox.take()? else { return None };
        Some(number)
    }

    #[test]
    fn a_full_runtime_with_no_idle_session_refuses_another() {
        let lru = Arc::new(SessionLru::new(1));
        let permit = acquire(&lru).unwrap();
        assert_eq!(error_code(acquire(&lru)), Some(ErrorCode::LimitExceeded));
        drop(permit);
        assert!(acquire(&lru).is_ok());
    }

    #[test]
    fn the_session_that_is_idle_longest_makes_room() {
        let lru = Arc::new(SessionLru::new(2));
        let mut mailbox = TestMailbox::new();
        let mut used_again = acquire(&lru).unwrap();
        let mut idle_longest = acquire(&lru).unwrap();
        used_again.set_idle(true, &mailbox.address);
        idle_longest.set_idle(true, &mailbox.address);
        used_again.set_idle(false, &mailbox.address);
        used_again.set_idle(true, &mailbox.address);

        let mut third = pin!(lru.acquire());
        assert!((&mut third).now_or_never().is_none());
        let number = eviction(&mut mailbox).unwrap();
        assert!(idle_longest.is_picked(number));
        assert!(!used_again.is_picked(number));
        drop(idle_longest);
        assert!(third.now_or_never().unwrap().is_ok());
    }

    #[test]
    fn a_session_that_is_used_after_it_was_picked_stays() {
        let lru = Arc::new(SessionLru::new(1));
        let mut mailbox = TestMailbox::new();
        let mut permit = acquire(&lru).unwrap();
        permit.set_idle(true, &mailbox.address);
        assert!(lru.acquire().now_or_never().is_none());
        let number = eviction(&mut mailbox).unwrap();
        for is_idle in [false, true] {
            permit.set_idle(is_idle, &mailbox.address);
            assert!(!permit.is_picked(number));
        }
    }
}
