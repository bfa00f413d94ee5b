//! Which tenants are open, being opened or being deleted.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use onbook_protocol::{Result, TenantId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::tenant::TenantHandle;
use crate::realm::shut_down;

pub struct Roster(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    tenants: BTreeMap<TenantId, Slot>,
    /// Counts look-ups, which numbers the attempts and tells who was asked for last.
    clock: u64,
    idle_limit: usize,
    /// With more tenants than this, the next opening looks for idle ones.
    sweep_at: usize,
    closed: bool,
}

enum Slot {
    /// Everyone who needs the tenant drives this one attempt, which ends if they all give up.
    Opening(u64, WeakShared<BoxFuture<'static, Result<TenantHandle>>>),
    Open(u64, TenantHandle),
    Deleting(u64, CancellationToken),
}

enum Found {
    Nothing,
    Opening(Shared<BoxFuture<'static, Result<TenantHandle>>>),
    Open(TenantHandle),
    Deleting(CancellationToken),
}

/// An opening's or a deletion's hold on its slot. Dropping it frees the slot, unless the tenant
/// has opened.
pub struct Attempt {
    roster: Arc<Roster>,
    id: TenantId,
    number: u64,
    done: CancellationToken,
}

impl Roster {
    pub fn new(idle_limit: usize) -> Self {
        Self(Mutex::new(Slots { idle_limit, sweep_at: idle_limit, ..Slots::default() }))
    }

    /// Calls `open` only if the tenant is neither open nor opening.
    pub async fn get_or_open<F>(
        self: &Arc<Self>,
        id: &TenantId,
        open: impl FnOnce() -> F,
    ) -> Result<TenantHandle>
    where
        F: Future<Output = Result<TenantHandle>> + Send + 'static,
    {
        let opening = loop {
            let deleted = {
                let mut slots = self.0.lock();
                match slots.look_up(id)? {
                    Found::Open(tenant) => return Ok(tenant),
                    Found::Opening(opening) => break opening,
                    Found::Deleting(done) => done,
                    Found::Nothing => {
                        let (attempt, opening) = (self.attempt(&slots, id), open());
                        let number = attempt.number;
                        let opening = async move { attempt.admit(opening.await?) }.boxed().shared();
                        let slot = opening.downgrade().map(|weak| Slot::Opening(number, weak));
                        slots.tenants.extend(slot.map(|slot| (id.clone(), slot)));
                        break opening;
                    }
                }
            };
            deleted.cancelled().await;
        };
        opening.await
    }

    pub fn if_open(&self, id: &TenantId) -> Option<TenantHandle> {
        self.0.lock().tenants.get(id).and_then(Slot::open)
    }

    pub fn all_open(&self) -> Vec<TenantHandle> {
        self.0.lock().tenants.values().filter_map(Slot::open).collect()
    }

    pub fn has(&self, id: &TenantId) -> bool {
        self.0.lock().tenants.contains_key(id)
    }

    /// Takes a tenant out if it is open. Nobody opens it until the attempt is dropped.
    pub async fn take(self: &Arc<Self>, id: &TenantId) -> Result<(Option<TenantHandle>, Attempt)> {
        loop {
            let other = {
                let mut slots = self.0.lock();
                let take = |slots: &mut Slots, tenant| {
                    let attempt = self.attempt(slots, id);
                    let slot = Slot::Deleting(attempt.number, attempt.done.clone());
                    slots.tenants.insert(id.clone(), slot);
                    Ok((tenant, attempt))
                };
                match slots.look_up(id)? {
                    Found::Nothing => return take(&mut slots, None),
                    Found::Open(tenant) => return take(&mut slots, Some(tenant)),
                    Found::Opening(opening) => opening.map(drop).left_future(),
                    Found::Deleting(done) => done.cancelled_owned().right_future(),
                }
            };
            other.await;
        }
    }

    fn attempt(self: &Arc<Self>, slots: &Slots, id: &TenantId) -> Attempt {
        let done = CancellationToken::new();
        Attempt { roster: self.clone(), id: id.clone(), number: slots.clock, done }
    }

    /// Stops tenants from opening. Those that are open stay, so that every caller can wait for them.
    pub fn close(&self) -> Vec<TenantHandle> {
        self.0.lock().closed = true;
        self.all_open()
    }

    pub fn clear(&self) {
        let _tenants = std::mem::take(&mut self.0.lock().tenants);
    }
}

impl Slot {
    fn open(&self) -> Option<TenantHandle> {
        if let Self::Open(_, tenant) = self { Some(tenant.clone()) } else { None }
    }
}

impl Slots {
    fn look_up(&mut self, id: &TenantId) -> Result<Found> {
        self.clock += 1;
        Ok(match self.tenants.get_mut(id) {
            _ if self.closed => return Err(shut_down()),
            None => Found::Nothing,
            Some(Slot::Opening(_, opening)) => {
                opening.upgrade().map_or(Found::Nothing, Found::Opening)
            }
            Some(Slot::Open(asked, tenant)) => {
                *asked = self.clock;
                Found::Open(tenant.clone())
            }
            Some(Slot::Deleting(_, done)) => Found::Deleting(done.clone()),
        })
    }

    /// Takes out the idle tenants that are past the limit. Sweeping only after some growth keeps
    /// the cost of an opening about constant.
    fn sweep(&mut self) -> Vec<Slot> {
        if self.tenants.len() <= self.sweep_at {
            return Vec::new();
        }
        let idle = self.tenants.iter().filter_map(|(id, slot)| match slot {
            Slot::Open(asked, tenant) if tenant.is_idle() => Some((*asked, id.clone())),
            _ => None,
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable();
        idle.truncate(idle.len().saturating_sub(self.idle_limit));
        let swept = idle.iter().filter_map(|(_, id)| self.tenants.remove(id)).collect();
        self.sweep_at = self.tenants.len() + self.tenants.len() / 8;
        swept
    }
}

impl Attempt {
    fn admit(&self, tenant: TenantHandle) -> Result<TenantHandle> {
        let mut slots = self.roster.0.lock();
        if slots.closed {
            return Err(shut_down());
        }
        slots.tenants.insert(self.id.clone(), Slot::Open(self.number, tenant.clone()));
        let swept = slots.sweep();
        // Dropping a tenant drops the host's tools and models, whose code must not run in the lock.
        drop(slots);
        drop(swept);
        Ok(tenant)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let tenants = &mut self.roster.0.lock().tenants;
        if let Some(Slot::Opening(number, _) | Slot::Deleting(number, _)) = tenants.get(&self.id)
            && *number == self.number
        {
            tenants.remove(&self.id);
        }
        self.done.cancel();
    }
}
