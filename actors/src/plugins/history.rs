//! The history of who changed which plugin. It is written after a mutation has returned, so it can
//! neither fail nor slow one.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{
    Action, Author, ChangeKind, Entry, Generation, Moment, PastChange, PastReport, PluginId,
    Report, Result,
};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};

use crate::store::{Document, TenantStore};

/// The history reaches back this many generations.
const KEPT_GENERATIONS: Generation = 1000;
/// The most old entries that one change removes. More than one makes up for removals that failed.
const MAX_REMOVED: usize = 8;
/// How long a reader, or a shutdown, waits for entries that are being written.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ChangeHistory {
    store: Arc<TenantStore>,
    /// Has a receiver for each entry that is being written.
    writing: watch::Sender<()>,
}

#[derive(Serialize, Deserialize)]
struct StoredChange {
    by: Author,
    action: Action,
    plugin: Option<PluginId>,
    report: PastReport,
}

impl Document for StoredChange {
    const COLLECTION: &'static str = "changes";
}

impl ChangeHistory {
    pub fn new(store: Arc<TenantStore>) -> Self {
        Self { store, writing: watch::Sender::new(()) }
    }

    /// Starts to store a mutation, if it changed anything.
    pub fn record(&self, by: Author, report: &Report) {
        if report.kind == ChangeKind::None {
            return;
        }
        let (action, plugin) = Action::of(&report.mutation);
        let change = StoredChange { by, action, plugin, report: PastReport::of(report) };
        let store = self.store.clone();
        let writing = self.writing.subscribe();
        actix::spawn(async move {
            if let Err(error) = write(&store, &change).await {
                let generation = change.report.generation;
                tracing::warn!(tenant = %store.tenant, generation, %error, "cannot update the plugins' history");
            }
            drop(writing);
        });
    }

    pub async fn written(&self) {
        let _ = timeout(WRITE_TIMEOUT, self.writing.closed()).await;
    }

    /// Takes a user's name out of the entries.
    pub async fn erase_author(&self, user: &str) -> Result<()> {
        self.written().await;
        for (key, mut entry) in self.store.documents::<StoredChange>(None, usize::MAX).await? {
            if entry.data.by.user.take_if(|name| name == user).is_some() {
                self.store.put_entry(key, &entry).await?;
            }
        }
        Ok(())
    }

    /// Changes from just below generation `before`, newest first.
    pub async fn read(&self, before: Option<Generation>, limit: usize) -> Result<Vec<PastChange>> {
        self.written().await;
        let entries =
            self.store.documents(before.map(key), limit.min(KEPT_GENERATIONS as usize)).await?;
        let to_view = |(_, Entry { at, data, .. }): (String, Entry<StoredChange>)| {
            let StoredChange { by, action, plugin, report } = data;
            PastChange::new(report.generation, Moment::new(at, 0), by, action, plugin, report)
        };
        Ok(entries.into_iter().map(to_view).collect())
    }
}

async fn write(store: &TenantStore, change: &StoredChange) -> Result<()> {
    let generation = change.report.generation;
    store.put_document(key(generation), change).await?;
    if generation > KEPT_GENERATIONS {
        for (old, _) in store
            .documents::<StoredChange>(Some(key(generation - KEPT_GENERATIONS + 1)), MAX_REMOVED)
            .await?
        {
            store.delete_document::<StoredChange>(old).await?;
        }
    }
    Ok(())
}

/// Only one process makes each generation, so keys never collide.
fn key(generation: Generation) -> String {
    format!("{generation:020}")
}
