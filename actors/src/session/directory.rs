//! Which of a tenant's sessions are in memory.
//!
//! Calls are sent while the directory is locked. So once a session has left it, no new call
//! can reach that session's mailbox.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use actix::{
    Actor, Addr, Context, Handler, Message,
    dev::channel::{AddressReceiver, channel},
};
use onbook_protocol::{Error, SessionId};
use parking_lot::Mutex;

use crate::{
    plugins::{Barrier, Followers, Ticket},
    scope::{EventSender, Reader},
};

pub struct Directory<A: Actor>(Mutex<Slots<A>>);

struct Slots<A: Actor> {
    live: BTreeMap<SessionId, Slot<A>>,
    /// The subscribers of sessions that are out of memory.
    parked: BTreeMap<SessionId, Vec<EventSender>>,
    /// The size at which `parked` is next swept for readers who have left.
    sweep_at: usize,
    closed: bool,
}

struct Slot<A: Actor> {
    address: Addr<A>,
    phase: Phase,
}

enum Phase {
    /// Being created or replayed. Its messages wait in its mailbox, and barriers pass it by.
    Opening {
        fate: Fate,
        missed_change: bool,
    },
    Live,
}

/// Why an opening failed, for those whose messages were waiting.
pub type Fate = Arc<OnceLock<Error>>;

/// Barrier to session: converge, then hand this back.
pub struct Converge(pub Ticket);

crate::messages!(Converge);

impl<A: Actor<Context = Context<A>>> Directory<A> {
    pub fn new() -> Self {
        let (live, parked) = Default::default();
        Self(Mutex::new(Slots { live, parked, sweep_at: 64, closed: false }))
    }

    /// Sends to a session. If it is not in memory, the caller gets the job of opening it.
    /// `None` once the directory is closed.
    pub fn send<M>(
        self: &Arc<Self>,
        id: &SessionId,
        message: M,
    ) -> Option<(Option<Fate>, Option<Vacancy<A>>)>
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
    {
        let mut slots = self.0.lock();
        if slots.closed {
            return None;
        }
        let mut vacancy = None;
        let slot = slots.live.entry(id.clone()).or_insert_with(|| {
            let (sender, mailbox) = channel(0);
            let fate = Fate::default();
            let (directory, id) = (self.clone(), id.clone());
            vacancy = Some(Vacancy { directory, id, fate: fate.clone(), mailbox: Some(mailbox) });
            Slot {
                address: Addr::new(sender),
                phase: Phase::Opening { fate, missed_change: false },
            }
        });
        slot.address.do_send(message);
        let fate = match &slot.phase {
            Phase::Opening { fate, .. } => Some(fate.clone()),
            Phase::Live => None,
        };
        Some((fate, vacancy))
    }

    /// Sends to a session if it is in memory, or on its way there.
    pub fn send_if_present<M>(&self, id: &SessionId, message: M)
    where
        A: Handler<M>,
        M: Message<Result = ()> + Send + 'static,
    {
        if let Some(slot) = self.0.lock().live.get(id) {
            slot.address.do_send(message);
        }
    }

    /// Stops sessions from opening, and lists those that are in memory.
    pub fn close(&self) -> Vec<SessionId> {
        let mut slots = self.0.lock();
        slots.closed = true;
        slots.parked.clear();
        slots.live.keys().cloned().collect()
    }
}

impl<A: Actor> Directory<A> {
    /// Takes a session out, and keeps its subscribers for when it returns.
    pub fn leave(&self, id: &SessionId, subscribers: Vec<EventSender>) {
        let mut slots = self.0.lock();
        slots.live.remove(id);
        if !subscribers.is_empty() && !slots.closed {
            slots.parked.insert(id.clone(), subscribers);
        }
        if slots.parked.len() >= slots.sweep_at {
            slots.parked.retain(|_, sinks| sinks.iter().any(EventSender::is_open));
            slots.sweep_at = slots.sweep_at.max(slots.parked.len() * 2);
        }
    }

    pub fn is_live(&self, id: &SessionId) -> bool {
        self.0.lock().live.get(id).is_some_and(|slot| matches!(slot.phase, Phase::Live))
    }

    /// Whether no session is in memory, and nobody waits for one to return.
    pub fn is_unused(&self) -> bool {
        let slots = self.0.lock();
        slots.live.is_empty() && !slots.parked.values().flatten().any(EventSender::is_open)
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().closed
    }

    /// Drops one subscriber of a session that is out of memory.
    pub fn dismiss(&self, id: &SessionId, reader: &Reader) {
        let parked = &mut self.0.lock().parked;
        let others = parked.remove(id).into_iter().flatten().filter(|it| it.reader() != reader);
        let others: Vec<_> = others.collect();
        if !others.is_empty() {
            parked.insert(id.clone(), others);
        }
    }

    /// Drops the subscribers of a session that has been deleted.
    pub fn forget(&self, id: &SessionId) {
        self.0.lock().parked.remove(id);
    }
}

impl<A: Actor<Context = Context<A>> + Handler<Converge>> Followers for Directory<A> {
    fn converge(&self, barrier: &Barrier) {
        let mut live = Vec::new();
        for (id, slot) in &mut self.0.lock().live {
            match &mut slot.phase {
                Phase::Opening { missed_change, .. } => *missed_change = true,
                Phase::Live => live.push((slot.address.clone(), barrier.ticket(id.clone()))),
            }
        }
        // One that leaves meanwhile drops its ticket.
        barrier.spread(live, |(session, ticket)| session.do_send(Converge(ticket)));
    }
}

/// A place in the directory that waits for its actor. Dropping it gives the place up.
pub struct Vacancy<A: Actor> {
    directory: Arc<Directory<A>>,
    id: SessionId,
    fate: Fate,
    mailbox: Option<AddressReceiver<A>>,
}

/// What a session takes over when it moves in.
pub struct Welcome<A: Actor> {
    pub directory: Arc<Directory<A>>,
    pub subscribers: Vec<EventSender>,
    /// Whether a barrier passed the session by while it was opening.
    pub missed_change: bool,
}

impl<A: Actor<Context = Context<A>>> Vacancy<A> {
    pub fn fill(mut self, build: impl FnOnce(Welcome<A>, &mut Context<A>) -> A) {
        let Some(mailbox) = self.mailbox.take() else { return };
        let mut slots = self.directory.0.lock();
        let before = slots
            .live
            .get_mut(&self.id)
            .map(|slot| std::mem::replace(&mut slot.phase, Phase::Live));
        let welcome = Welcome {
            directory: self.directory.clone(),
            subscribers: slots.parked.remove(&self.id).unwrap_or_default(),
            missed_change: matches!(before, Some(Phase::Opening { missed_change: true, .. })),
        };
        drop(slots);
        let mut ctx = Context::with_receiver(mailbox);
        let actor = build(welcome, &mut ctx);
        ctx.run(actor);
    }

    pub fn fail(self, cause: Error) {
        let _ = self.fate.set(cause);
    }
}

impl<A: Actor> Drop for Vacancy<A> {
    fn drop(&mut self) {
        if self.mailbox.is_some() {
            self.directory.leave(&self.id, Vec::new());
        }
    }
}
