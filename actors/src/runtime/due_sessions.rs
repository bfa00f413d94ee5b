//! Polls the store for sessions that have work for this process: turns that have lost their own
//! process, and answers or cancels that others have stored.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use onbook_protocol::{Error, ErrorCode, TenantId};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::tenant_opener::TenantOpener;
use crate::ports::{DueQuery, SessionKey};

/// Large, because the store may go through all that is due to find each page.
const PAGE: usize = 4096;
/// How many sessions are woken at once, and how many tenants are opened.
const AT_ONCE: usize = 32;
/// How long a session that cannot be woken, or a tenant that cannot be opened, is left alone.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A claim or a release that fails can leave a session owned by this process and not in its memory. One
/// poll in this many looks for those. It is rare, because it lists every turn that is running here.
const POLLS_PER_SWEEP: u32 = 20;

struct DueSessionPoller {
    tenants: Arc<TenantOpener>,
    /// By slot, with the end of each pause.
    paused_sessions: BTreeMap<u64, Instant>,
    /// The tenants that have work and are not open, with the task that is opening each. Polls skip them.
    closed_tenants: BTreeMap<TenantId, Option<AbortOnDropHandle<()>>>,
    opening_permits: Rc<Semaphore>,
}

/// Runs on a worker until that stops.
pub async fn poll(tenants: Arc<TenantOpener>) {
    let deps = tenants.deps.clone();
    let mut poller = DueSessionPoller {
        tenants,
        paused_sessions: BTreeMap::new(),
        closed_tenants: BTreeMap::new(),
        opening_permits: Semaphore::new(AT_ONCE).into(),
    };
    for number in (1..=POLLS_PER_SWEEP).cycle() {
        sleep(deps.config.settings.poll_interval).await;
        if deps.is_resuming() || deps.metrics.has_unfinished_turns() {
            poller.poll_once(number == POLLS_PER_SWEEP).await;
        }
    }
}

impl DueSessionPoller {
    async fn poll_once(&mut self, is_sweep: bool) {
        let deps = self.tenants.deps.clone();
        self.paused_sessions.retain(|_, until| Instant::now() < *until);
        self.closed_tenants.retain(|id, opening| {
            self.tenants.registry.if_open(id).is_none()
                && opening.as_ref().is_none_or(|task| !task.is_finished())
        });
        let mut after = 0;
        loop {
            let query = DueQuery {
                now_ms: deps.clock.now().unix_ms(),
                includes_unowned: deps.is_resuming(),
                includes_own_due: is_sweep,
                skipped_tenants: &Vec::from_iter(self.closed_tenants.keys().cloned()),
                after,
                limit: PAGE,
            };
            let reading = timeout(deps.config.settings.io_timeout, deps.store.due_sessions(query));
            // If the store is away, the turns that are running report that.
            let Ok(Ok(page)) = reading.await else { return };
            let last = page.last().filter(|_| page.len() == PAGE).map(|(slot, _)| *slot);
            self.wake(page, is_sweep).await;
            let Some(last) = last else { return };
            after = last;
        }
    }

    async fn wake(&mut self, sessions: Vec<(u64, SessionKey)>, is_sweep: bool) {
        let mut waking = Vec::new();
        for (slot, key) in sessions {
            if self.paused_sessions.contains_key(&slot)
                || self.closed_tenants.contains_key(&key.tenant)
            {
                continue;
            }
            match self.tenants.registry.if_open(&key.tenant) {
                Some(tenant) if is_sweep && tenant.handle(key.session.clone()).is_live() => {}
                Some(tenant) => waking.push(async move {
                    (tenant.handle(key.session.clone()).check_inbox().await, slot, key)
                }),
                None => _ = self.closed_tenants.insert(key.tenant.clone(), self.open_tenant(key)),
            }
        }
        let mut woken = stream::iter(waking).buffer_unordered(AT_ONCE);
        while let Some((result, slot, key)) = woken.next().await {
            if let Some(error) = result.err().filter(is_lasting) {
                tracing::warn!(tenant = %key.tenant, session = %key.session, "its turns cannot be resumed yet: {error}");
                self.paused_sessions.insert(slot, Instant::now() + PAUSE_AFTER_FAILURE);
            }
        }
    }

    /// Opens a session's tenant in a task, so that a slow resolver delays no other tenant. Without a
    /// resolver, only the host can give a tenant its model, tools and policy, by opening it.
    fn open_tenant(&self, key: SessionKey) -> Option<AbortOnDropHandle<()>> {
        if !self.tenants.defaults.has_resolver() {
            return None;
        }
        let tenants = self.tenants.clone();
        let permits = self.opening_permits.clone();
        Some(AbortOnDropHandle::new(actix::spawn(async move {
            let permit = permits.acquire().await;
            let opened = tenants.get_or_open(&key.tenant, None).await;
            drop(permit);
            match opened {
                // The live session keeps its tenant open until the next poll, which reports any failure.
                Ok((tenant, _)) => _ = tenant.handle(key.session).check_inbox().await,
                Err(error) if is_lasting(&error) => {
                    tracing::warn!(tenant = %key.tenant, "its turns cannot be resumed yet: {error}");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                Err(_) => {}
            }
        })))
    }
}

/// Whether the next poll would probably fail in the same way.
fn is_lasting(error: &Error) -> bool {
    !matches!(
        error.code(),
        ErrorCode::SessionOwned | ErrorCode::StoreUnavailable | ErrorCode::ShutDown
    )
}
