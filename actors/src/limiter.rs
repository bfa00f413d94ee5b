//! Limits that keep one tenant from crowding out the others.
//!
//! The queues of the workers and the store are first come, first served. So while other tenants
//! are active, a tenant may put only a few items into each, and the rest wait for its own permits.
//! A tenant that is alone is not slowed down.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{Error, ErrorCode, Limits, Result, TenantId};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, error::Elapsed, timeout},
};

/// How long a tenant counts as active after its last turn, opening or mutation.
const ACTIVE_FOR: Duration = Duration::from_secs(10);
/// The calls that a tenant which is alone may have in the store. Many at once share a sync to disk.
const STORE_CALLS: u32 = 16_384;
/// How many plain appends, such as those of a convergence, cost a store as much as one other call.
const PLAIN_APPENDS: u32 = 8;
/// The turns and rounds that a tenant that is not alone may start, for each worker, before it must
/// yield to other ready tasks.
const STARTS: usize = 8;
/// The sessions that a tenant that is not alone may be opening.
const OPENINGS: usize = 32;
/// An opening that takes longer is probably waiting for I/O, so it gives up its permit.
const OPENING_SLICE: Duration = Duration::from_millis(100);

/// What all the tenants of a runtime are doing.
pub struct RuntimeLimiter {
    workers: usize,
    running_turns: usize,
    pending_changes: usize,
    /// The part of [`STORE_CALLS`] that a call takes from a tenant that is not alone.
    call_cost: u32,
    /// Locked because the sessions of all tenants, on all workers, share the limits.
    load: Mutex<RuntimeActivity>,
}

#[derive(Default)]
struct RuntimeActivity {
    turns: usize,
    /// The tenants that those belong to.
    tenants: usize,
    /// The two tenants that were active last, the later first.
    last_active: [Option<(TenantId, Instant)>; 2],
}

/// One tenant's permits.
pub struct TenantLimiter {
    tenant: TenantId,
    runtime: Arc<RuntimeLimiter>,
    /// Changed only while the runtime's load is locked.
    turns: AtomicUsize,
    pending: AtomicUsize,
    store: Semaphore,
    starts: Semaphore,
    openings: Semaphore,
}

/// Counts a running turn.
pub struct TurnPermit(Arc<TenantLimiter>);

/// Counts an opening or a mutation.
pub struct ChangePermit(Arc<TenantLimiter>);

impl RuntimeLimiter {
    pub fn new(limits: &Limits, workers: usize) -> Self {
        let Limits { running_turns, pending_changes, shared_store_calls, .. } = *limits;
        let call_cost = (STORE_CALLS as usize / shared_store_calls.max(1)) as u32;
        Self { workers, running_turns, pending_changes, call_cost, load: Mutex::default() }
    }
}

impl RuntimeActivity {
    fn mark_active(&mut self, tenant: &TenantId) {
        match &mut self.last_active[0] {
            Some((last, at)) if last == tenant => *at = Instant::now(),
            last => self.last_active[1] = last.replace((tenant.clone(), Instant::now())),
        }
    }
}

impl TenantLimiter {
    pub fn new(tenant: TenantId, runtime: Arc<RuntimeLimiter>) -> Self {
        Self {
            tenant,
            turns: AtomicUsize::new(0),
            pending: AtomicUsize::new(0),
            store: Semaphore::new(STORE_CALLS as usize),
            starts: Semaphore::new(STARTS * runtime.workers),
            openings: Semaphore::new(OPENINGS),
            runtime,
        }
    }

    /// When the runtime's limit is reached, a tenant that uses less than its fair share can still
    /// start a turn.
    pub fn admit_turn(self: &Arc<Self>, quota: Option<usize>) -> Result<TurnPermit> {
        let mut load = self.runtime.load.lock();
        let own = self.turns.load(Relaxed);
        let limit = self.runtime.running_turns;
        let tenants = load.tenants + usize::from(own == 0);
        if let Some(quota) = quota.filter(|quota| own >= *quota) {
            return Err(exceeded("max_concurrent_turns", quota, "a turn has ended"));
        }
        if load.turns >= limit && own >= limit / tenants {
            return Err(exceeded("running_turns", limit, "a turn has ended"));
        }
        self.turns.store(own + 1, Relaxed);
        load.turns += 1;
        load.tenants = tenants;
        load.mark_active(&self.tenant);
        Ok(TurnPermit(self.clone()))
    }

    pub fn admit_change(self: &Arc<Self>) -> Result<ChangePermit> {
        let limit = self.runtime.pending_changes;
        let admit = |pending| (pending < limit).then(|| pending + 1);
        self.pending.fetch_update(Relaxed, Relaxed, admit).map_err(|_| {
            exceeded("pending_changes", limit, "fewer sessions are opening or plugins changing")
        })?;
        self.runtime.load.lock().mark_active(&self.tenant);
        Ok(ChangePermit(self.clone()))
    }

    pub fn has_pending(&self) -> bool {
        self.pending.load(Relaxed) > 0
    }

    /// Awaited before a turn or a round, so that thousands do not fill a worker's queue at once.
    pub async fn pace(&self) {
        if self.other_tenants_are_active() {
            let _permit = self.starts.acquire().await;
            tokio::task::yield_now().await;
        }
    }

    /// Runs the opening of a session, which also takes threads for its files.
    pub async fn open<T>(&self, opening: impl Future<Output = T>) -> T {
        let mut opening = pin!(opening);
        if self.other_tenants_are_active() {
            let _permit = self.openings.acquire().await;
            if let Ok(opened) = timeout(OPENING_SLICE, &mut opening).await {
                return opened;
            }
        }
        opening.await
    }

    /// A permit for one call to the store. `Err` past the deadline, and `None` once it is closed.
    pub async fn store_call(
        &self,
        is_plain: bool,
        deadline: Duration,
    ) -> Result<Option<SemaphorePermit<'_>>, Elapsed> {
        let cost = if self.other_tenants_are_active() { self.runtime.call_cost } else { 0 };
        let cost = (cost / if is_plain { PLAIN_APPENDS } else { 1 }).max(1);
        if let Ok(permit) = self.store.try_acquire_many(cost) {
            return Ok(Some(permit));
        }
        let waited = Box::pin(timeout(deadline, self.store.acquire_many(cost))).await;
        waited.map(Result::ok)
    }

    /// Waits for the tenant's calls to the store, and lets no more begin.
    pub async fn close_store(&self) {
        let _all = self.store.acquire_many(STORE_CALLS).await;
        self.store.close();
    }

    /// Whether another tenant is running a turn, or was active recently.
    pub fn other_tenants_are_active(&self) -> bool {
        let load = self.runtime.load.lock();
        let mut last_active = load.last_active.iter().flatten();
        load.turns > self.turns.load(Relaxed)
            || last_active.any(|(tenant, at)| *tenant != self.tenant && at.elapsed() < ACTIVE_FOR)
    }
}

impl Drop for TurnPermit {
    fn drop(&mut self) {
        let mut load = self.0.runtime.load.lock();
        load.turns -= 1;
        load.tenants -= usize::from(self.0.turns.fetch_sub(1, Relaxed) == 1);
        load.mark_active(&self.0.tenant);
    }
}

impl Drop for ChangePermit {
    fn drop(&mut self) {
        self.0.pending.fetch_sub(1, Relaxed);
    }
}

pub fn exceeded(name: &str, limit: usize, until: &str) -> Error {
    Error::new(ErrorCode::LimitExceeded, format!("{name} is {limit}; try again when {until}"))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::fixtures::{error_code, id};

    fn tenants<const N: usize>(change: impl FnOnce(&mut Limits)) -> [Arc<TenantLimiter>; N] {
        let mut limits = Limits::default();
        change(&mut limits);
        let runtime = Arc::new(RuntimeLimiter::new(&limits, 1));
        std::array::from_fn(|index| {
            TenantLimiter::new(id(&format!("t{index}")), runtime.clone()).into()
        })
    }

    /// Starts turns until one is refused.
    fn fill(tenant: &Arc<TenantLimiter>, quota: Option<usize>) -> Vec<TurnPermit> {
        (0..100).map_while(|_| tenant.admit_turn(quota).ok()).collect()
    }

    #[test]
    fn the_lower_of_the_quota_and_the_runtimes_limit_counts_and_is_named() {
        let cases = [
            (Some(2), 2, "max_concurrent_turns is 2"),
            (Some(9), 6, "running_turns is 6"),
            (None, 6, "running_turns is 6"),
        ];
        for (quota, admitted, message) in cases {
            let [tenant] = tenants(|limits| limits.running_turns = 6);
            let mut running = fill(&tenant, quota);
            assert_eq!(running.len(), admitted);
            let error = tenant.admit_turn(quota).err().unwrap();
            assert_eq!(error.code(), ErrorCode::LimitExceeded);
            assert!(error.to_string().starts_with(message), "{error}");
            running.pop();
            assert!(tenant.admit_turn(quota).is_ok());
        }
    }

    #[test]
    fn a_full_runtime_admits_each_tenant_up_to_an_equal_part() {
        let [first, second, third] = tenants(|limits| limits.running_turns = 6);
        let running = [&first, &second, &third].map(|tenant| fill(tenant, None));
        assert_eq!(running.each_ref().map(Vec::len), [6, 3, 2]);

        // A tenant whose turns have ended no longer takes a part.
        let [_first, second_turns, _third] = running;
        drop(second_turns);
        assert_eq!(fill(&third, None).len(), 1);
    }

    #[test]
    fn pending_changes_are_counted_for_each_tenant() {
        let [busy, quiet] = tenants(|limits| limits.pending_changes = 1);
        let permit = busy.admit_change().unwrap();
        assert!(busy.has_pending());
        assert_eq!(error_code(busy.admit_change()), Some(ErrorCode::LimitExceeded));
        assert!(quiet.admit_change().is_ok());
        drop(permit);
        assert!(!busy.has_pending());
    }

    #[test]
    fn a_tenant_is_alone_until_another_is_active() {
        let [one, other] = tenants(|_| {});
        let _turn = one.admit_turn(None).unwrap();
        assert!(!one.other_tenants_are_active());
        assert!(other.other_tenants_are_active());

        drop(other.admit_change().unwrap());
        for _ in 0..3 {
            drop(one.admit_turn(None).unwrap());
        }
        assert!(one.other_tenants_are_active());
    }

    #[test]
    fn store_calls_are_limited_only_while_another_tenant_is_active() {
        let [tenant, other] = tenants(|limits| limits.shared_store_calls = 32);
        let calls_that_fit = |is_plain| {
            let permit = tenant.store_call(is_plain, Duration::ZERO).now_or_never().unwrap();
            STORE_CALLS as usize / permit.unwrap().unwrap().num_permits()
        };
        assert_eq!(calls_that_fit(false), STORE_CALLS as usize);
        let _turn = other.admit_turn(None).unwrap();
        assert_eq!(calls_that_fit(false), 32);
        assert_eq!(calls_that_fit(true), 32 * PLAIN_APPENDS as usize);
    }
}
