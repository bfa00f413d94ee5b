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
use crate::tenant::shut_down;

pub struct TenantRegistry {
    /// Locked because callers on any thread look tenants up, and only one may open each.
    slots: Mutex<TenantSlots>,
}

#[derive(Default)]
struct TenantSlots {
    tenants: BTreeMap<TenantId, TenantSlot>,
    /// Counts look-ups. It numbers the guards, and shows which tenant was asked for last.
    lookups: u64,
    idle_limit: usize,
    /// With more tenants than this, the next opening looks for idle ones.
    sweep_at: usize,
    closed: bool,
}

enum TenantSlot {
    /// Everyone who needs the tenant drives this one attempt, which ends if they all give up.
    Opening(u64, WeakShared<BoxFuture<'static, Result<TenantHandle>>>),
    Open(u64, TenantHandle),
    Deleting(u64, CancellationToken),
}

enum Lookup {
    Nothing,
    Opening(Shared<BoxFuture<'static, Result<TenantHandle>>>),
    Open(TenantHandle),
    Deleting(CancellationToken),
}

/// Reserves a slot for an opening or a deletion. Dropping it frees the slot, unless the tenant
/// has opened.
pub struct SlotGuard {
    registry: Arc<TenantRegistry>,
    id: TenantId,
    number: u64,
    done: CancellationToken,
}

impl TenantRegistry {
    pub fn new(idle_limit: usize) -> Self {
        Self {
            slots: Mutex::new(TenantSlots {
                idle_limit,
                sweep_at: idle_limit,
                ..TenantSlots::default()
            }),
        }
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
                let mut slots = self.slots.lock();
                match slots.look_up(id)? {
                    Lookup::Open(tenant) => return Ok(tenant),
                    Lookup::Opening(opening) => break opening,
                    Lookup::Deleting(done) => done,
                    Lookup::Nothing => {
                        let guard = self.guard(&slots, id);
                        let opening = open();
                        let number = guard.number;
                        let opening =
                            async move { guard.finish_opening(opening.await?) }.boxed().shared();
                        let slot =
                            opening.downgrade().map(|weak| TenantSlot::Opening(number, weak));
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
        self.slots.lock().tenants.get(id).and_then(TenantSlot::open)
    }

    /// Like [`if_open`](Self::if_open), but first waits for an opening that is under way.
    pub async fn once_open(&self, id: &TenantId) -> Option<TenantHandle> {
        let opening = match self.slots.lock().tenants.get(id)? {
            TenantSlot::Opening(_, opening) => opening.upgrade()?,
            slot => return slot.open(),
        };
        opening.await.ok()
    }

    /// Those that are open, or are being opened or deleted.
    pub fn ids(&self) -> Vec<TenantId> {
        self.slots.lock().tenants.keys().cloned().collect()
    }

    pub fn all_open(&self) -> Vec<TenantHandle> {
        self.slots.lock().tenants.values().filter_map(TenantSlot::open).collect()
    }

    pub fn has(&self, id: &TenantId) -> bool {
        self.slots.lock().tenants.contains_key(id)
    }

    /// Takes a tenant out if it is open. Nobody opens it until the guard is dropped.
    pub async fn take(
        self: &Arc<Self>,
        id: &TenantId,
    ) -> Result<(Option<TenantHandle>, SlotGuard)> {
        loop {
            let other = {
                let mut slots = self.slots.lock();
                let take = |slots: &mut TenantSlots, tenant| {
                    let guard = self.guard(slots, id);
                    let slot = TenantSlot::Deleting(guard.number, guard.done.clone());
                    slots.tenants.insert(id.clone(), slot);
                    Ok((tenant, guard))
                };
                match slots.look_up(id)? {
                    Lookup::Nothing => return take(&mut slots, None),
                    Lookup::Open(tenant) => return take(&mut slots, Some(tenant)),
                    Lookup::Opening(opening) => opening.map(drop).left_future(),
                    Lookup::Deleting(done) => done.cancelled_owned().right_future(),
                }
            };
            other.await;
        }
    }

    fn guard(self: &Arc<Self>, slots: &TenantSlots, id: &TenantId) -> SlotGuard {
        let done = CancellationToken::new();
        SlotGuard { registry: self.clone(), id: id.clone(), number: slots.lookups, done }
    }

    /// Stops tenants from opening. Those that are open stay, so that every caller can wait for them.
    pub fn close(&self) -> Vec<TenantHandle> {
        self.slots.lock().closed = true;
        self.all_open()
    }

    pub fn clear(&self) {
        let _tenants = std::mem::take(&mut self.slots.lock().tenants);
    }
}

impl TenantSlot {
    fn open(&self) -> Option<TenantHandle> {
        if let Self::Open(_, tenant) = self { Some(tenant.clone()) } else { None }
    }
}

impl TenantSlots {
    fn look_up(&mut self, id: &TenantId) -> Result<Lookup> {
        self.lookups += 1;
        Ok(match self.tenants.get_mut(id) {
            _ if self.closed => return Err(shut_down()),
            None => Lookup::Nothing,
            Some(TenantSlot::Opening(_, opening)) => {
                opening.upgrade().map_or(Lookup::Nothing, Lookup::Opening)
            }
            Some(TenantSlot::Open(asked, tenant)) => {
                *asked = self.lookups;
                Lookup::Open(tenant.clone())
            }
            Some(TenantSlot::Deleting(_, done)) => Lookup::Deleting(done.clone()),
        })
    }

    /// Takes out the idle tenants that are past the limit. Sweeping only after some growth keeps
    /// the cost of an opening about constant.
    fn sweep(&mut self) -> Vec<TenantSlot> {
        if self.tenants.len() <= self.sweep_at {
            return Vec::new();
        }
        let idle = self.tenants.iter().filter_map(|(id, slot)| match slot {
            TenantSlot::Open(asked, tenant) if tenant.is_idle() => Some((*asked, id.clone())),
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

impl SlotGuard {
    fn finish_opening(&self, tenant: TenantHandle) -> Result<TenantHandle> {
        let mut slots = self.registry.slots.lock();
        if slots.closed {
            return Err(shut_down());
        }
        slots.tenants.insert(self.id.clone(), TenantSlot::Open(self.number, tenant.clone()));
        let swept = slots.sweep();
        // Dropping a tenant drops the host's tools and models, whose code must not run in the lock.
        drop(slots);
        drop(swept);
        Ok(tenant)
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        let tenants = &mut self.registry.slots.lock().tenants;
        if let Some(TenantSlot::Opening(number, _) | TenantSlot::Deleting(number, _)) =
            tenants.get(&self.id)
            && *number == self.number
        {
            tenants.remove(&self.id);
        }
        self.done.cancel();
    }
}
