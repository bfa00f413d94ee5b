//! What all the relays of a node share: one reader of the cluster's news.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use onbook_actors::ports::{Cluster, SessionKey};
use onbook_protocol::SessionId;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::Runtime;

const POLL: Duration = Duration::from_millis(250);

pub struct Nodes {
    runtime: Runtime,
    /// Rings when a node joins, leaves or is found dead.
    pub(super) roll_changed: Notify,
    /// Who follows each session, told apart by address.
    followers: Mutex<BTreeMap<(SessionKey, usize), Arc<Stirs>>>,
    reader: Mutex<Weak<AbortOnDropHandle<()>>>,
}

/// The sessions of one client that may have moved.
#[derive(Default)]
pub struct Stirs {
    sessions: Mutex<BTreeSet<SessionId>>,
    bell: Notify,
}

impl Nodes {
    /// `None` if the runtime's store is not one that nodes share.
    pub fn of(runtime: &Runtime) -> Option<Arc<Self>> {
        runtime.cluster()?;
        let (roll_changed, followers, reader) = Default::default();
        Some(Arc::new(Self { runtime: runtime.clone(), roll_changed, followers, reader }))
    }

    pub(super) fn cluster(&self) -> Option<&dyn Cluster> {
        self.runtime.cluster()
    }

    /// Stirs a follower whenever the session wakes, on any node.
    pub(super) fn watch(&self, key: SessionKey, stirs: &Arc<Stirs>) {
        self.followers.lock().insert((key, Arc::as_ptr(stirs).addr()), stirs.clone());
    }

    pub(super) fn unwatch(&self, key: SessionKey, stirs: &Arc<Stirs>) {
        self.followers.lock().remove(&(key, Arc::as_ptr(stirs).addr()));
    }

    /// The news is read for as long as one of these exists.
    pub(super) fn read_news(self: &Arc<Self>) -> Arc<AbortOnDropHandle<()>> {
        let mut running = self.reader.lock();
        let start = || Arc::new(AbortOnDropHandle::new(tokio::spawn(self.clone().keep_reading())));
        let reader = running.upgrade().unwrap_or_else(start);
        *running = Arc::downgrade(&reader);
        reader
    }

    async fn keep_reading(self: Arc<Self>) {
        let Some(cluster) = self.cluster() else { return };
        let (mut since, mut roll) = (None, Vec::new());
        loop {
            // After a failure, the next reading has what this one would have had.
            if let Ok(news) = cluster.updates_since(since.as_deref()).await {
                news.claimed.into_iter().for_each(|key| self.stir(key));
                if roll != news.nodes {
                    self.roll_changed.notify_waiters();
                }
                (since, roll) = (Some(news.cursor), news.nodes);
            }
            sleep(POLL).await;
        }
    }

    fn stir(&self, key: SessionKey) {
        for ((key, _), stirs) in self.followers.lock().range((key.clone(), 0)..=(key, usize::MAX)) {
            stirs.add(&key.session);
        }
    }
}

impl Stirs {
    pub fn add(&self, id: &SessionId) {
        self.sessions.lock().insert(id.clone());
        self.bell.notify_one();
    }

    pub async fn next(&self) -> SessionId {
        loop {
            if let Some(id) = self.sessions.lock().pop_first() {
                return id;
            }
            self.bell.notified().await;
        }
    }
}
