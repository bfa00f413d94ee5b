//! Polls the store for changes in the cluster, once for all of a node's connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use onbook_protocol::{SessionId, TenantId};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, futures::Notified},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use crate::api::Runtime;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Tells connections when nodes join or leave, and when a session that they watch is loaded on any
/// node. It polls only while a [`SessionWatch`] exists.
pub struct ClusterWatcher {
    runtime: Runtime,
    nodes_changed: Notify,
    watches: Mutex<BTreeMap<WatchKey, Arc<MovedSessions>>>,
    poll_task: Mutex<Weak<AbortOnDropHandle<()>>>,
}

/// A watched session, and the address of a [`MovedSessions`] to tell its watchers apart.
type WatchKey = (TenantId, SessionId, usize);

impl ClusterWatcher {
    /// Returns `None` if the runtime is not a node of a cluster.
    pub fn new(runtime: &Runtime) -> Option<Arc<Self>> {
        runtime.cluster()?;
        Some(Arc::new(Self {
            runtime: runtime.clone(),
            nodes_changed: Notify::new(),
            watches: Mutex::default(),
            poll_task: Mutex::default(),
        }))
    }

    /// Completes the next time that a node joins, leaves or is found dead.
    pub fn nodes_changed(&self) -> Notified<'_> {
        self.nodes_changed.notified()
    }

    /// Starts the polling task unless it is running. It stops when its last handle is dropped.
    fn start_polling(self: &Arc<Self>) -> Arc<AbortOnDropHandle<()>> {
        let mut poll_task = self.poll_task.lock();
        if let Some(running) = poll_task.upgrade() {
            return running;
        }
        let started = Arc::new(AbortOnDropHandle::new(tokio::spawn(self.clone().poll())));
        *poll_task = Arc::downgrade(&started);
        started
    }

    async fn poll(self: Arc<Self>) {
        let Some(cluster) = self.runtime.cluster() else { return };
        let mut cursor = None;
        let mut nodes = Vec::new();
        loop {
            // A failed read keeps the cursor, so the next one returns what this one would have.
            if let Ok(changes) = cluster.changes_since(cursor.as_deref()).await {
                for (tenant, session) in changes.loaded_sessions {
                    self.notify_watchers(tenant, session);
                }
                if nodes != changes.nodes {
                    self.nodes_changed.notify_waiters();
                }
                cursor = Some(changes.cursor);
                nodes = changes.nodes;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn notify_watchers(&self, tenant: TenantId, session: SessionId) {
        let first = (tenant.clone(), session.clone(), 0);
        let last = (tenant, session, usize::MAX);
        for ((_, session, _), moved) in self.watches.lock().range(first..=last) {
            moved.insert(session);
        }
    }
}

/// One connection's interest in some of a tenant's sessions.
///
/// The owner must [`remove`](Self::remove) each session that it has added before dropping this.
pub struct SessionWatch {
    watcher: Arc<ClusterWatcher>,
    tenant: TenantId,
    moved: Arc<MovedSessions>,
    _poll_task: Arc<AbortOnDropHandle<()>>,
}

impl SessionWatch {
    pub fn new(watcher: &Arc<ClusterWatcher>, tenant: &TenantId) -> Self {
        Self {
            watcher: watcher.clone(),
            tenant: tenant.clone(),
            moved: Arc::default(),
            _poll_task: watcher.start_polling(),
        }
    }

    /// Marks `session` as moved whenever any node loads it.
    pub fn add(&self, session: &SessionId) {
        self.watcher.watches.lock().insert(self.key(session), self.moved.clone());
    }

    pub fn remove(&self, session: &SessionId) {
        self.watcher.watches.lock().remove(&self.key(session));
    }

    pub fn mark_moved(&self, session: &SessionId) {
        self.moved.insert(session);
    }

    /// Waits for a session that may have moved to another node.
    pub async fn next_moved(&self) -> SessionId {
        self.moved.next().await
    }

    fn key(&self, session: &SessionId) -> WatchKey {
        (self.tenant.clone(), session.clone(), Arc::as_ptr(&self.moved).addr())
    }
}

/// A queue without duplicates of the sessions that may have moved.
#[derive(Default)]
struct MovedSessions {
    sessions: Mutex<BTreeSet<SessionId>>,
    inserted: Notify,
}

impl MovedSessions {
    fn insert(&self, session: &SessionId) {
        self.sessions.lock().insert(session.clone());
        self.inserted.notify_one();
    }

    async fn next(&self) -> SessionId {
        loop {
            if let Some(session) = self.sessions.lock().pop_first() {
                return session;
            }
            self.inserted.notified().await;
        }
    }
}
