//! Reads the store's count of revoked tokens. Concurrent callers share one read.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use onbook_protocol::Result;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::error::store_unavailable;
use crate::api::Runtime;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A connection need only check its token again when this count has changed.
pub struct RevocationCounter {
    runtime: Runtime,
    reads_started: AtomicU64,
    /// The number of the last read that finished. The lock is held during a read, so that callers
    /// who arrive meanwhile wait and then share the next one.
    last_finished_read: tokio::sync::Mutex<u64>,
    /// The result of the last read, or `None` if it failed.
    count: watch::Sender<Option<u64>>,
    poll_task: parking_lot::Mutex<Weak<AbortOnDropHandle<()>>>,
}

/// A subscription to the count. The store is polled for as long as one exists.
pub struct RevocationWatch {
    pub count: watch::Receiver<Option<u64>>,
    _poll_task: Arc<AbortOnDropHandle<()>>,
}

impl RevocationCounter {
    pub fn new(runtime: Runtime) -> Self {
        Self {
            runtime,
            reads_started: AtomicU64::new(0),
            last_finished_read: tokio::sync::Mutex::new(0),
            count: watch::Sender::new(Some(0)),
            poll_task: parking_lot::Mutex::default(),
        }
    }

    /// Returns the count from a read of the store that starts after this call does.
    pub async fn read(&self) -> Result<u64> {
        let started_before_call = self.reads_started.load(SeqCst);
        let mut last_finished = self.last_finished_read.lock().await;
        if *last_finished <= started_before_call {
            let number = self.reads_started.fetch_add(1, SeqCst) + 1;
            self.publish(self.runtime.revocation_count().await);
            *last_finished = number;
        }
        self.count.borrow().ok_or_else(store_unavailable)
    }

    /// A count that the store has reached or passed. This does not read the store.
    pub fn last_seen(&self) -> u64 {
        self.count.borrow().unwrap_or_default()
    }

    pub fn watch(self: &Arc<Self>) -> RevocationWatch {
        let mut poll_task = self.poll_task.lock();
        let running = poll_task
            .upgrade()
            .unwrap_or_else(|| Arc::new(AbortOnDropHandle::new(tokio::spawn(self.clone().poll()))));
        *poll_task = Arc::downgrade(&running);
        RevocationWatch { count: self.count.subscribe(), _poll_task: running }
    }

    async fn poll(self: Arc<Self>) {
        loop {
            sleep(POLL_INTERVAL).await;
            let _ = self.read().await;
        }
    }

    /// Notifies watchers if the result has changed. Only the first failure of a series is logged.
    fn publish(&self, result: Result<u64>) {
        let new = result.as_ref().ok().copied();
        let has_changed = self.count.send_if_modified(|count| std::mem::replace(count, new) != new);
        if has_changed && let Err(error) = result {
            tracing::warn!("clients are refused until their tokens can be checked: {error}");
        }
    }
}
