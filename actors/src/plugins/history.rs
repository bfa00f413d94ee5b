//! Keeps who changed what. It is written after a mutation has answered, so it can neither fail nor
//! slow one.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{
    Action, Author, ChangeKind, Entry, Generation, Moment, PastChange, PastReport, PluginId,
    Report, Result,
};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};

use crate::log::{Document, TenantStore};

/// The history reaches back this many generations.
const LENGTH: Generation = 1000;
/// The most old notes that one change removes. More than one makes up for removals that failed.
const SWEPT: usize = 8;
/// How long a reader, or a shutdown, waits for notes that are being written.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct History {
    archive: Arc<TenantStore>,
    /// Has a receiver for each note that is being written.
    writing: watch::Sender<()>,
}

/// It holds nothing of a source, so no credentials either.
#[derive(Serialize, Deserialize)]
struct Note {
    by: Author,
    action: Action,
    plugin: Option<PluginId>,
    report: PastReport,
}

impl Document for Note {
    const COLLECTION: &'static str = "changes";
}

impl History {
    pub fn new(archive: Arc<TenantStore>) -> Self {
        Self { archive, writing: watch::Sender::new(()) }
    }

    /// Starts to note a mutation, if that changed anything.
    pub fn note(&self, by: Author, report: &Report) {
        if report.kind == ChangeKind::None {
            return;
        }
        let (action, plugin) = Action::of(&report.mutation);
        let note = Note { by, action, plugin, report: PastReport::of(report) };
        let (archive, writing) = (self.archive.clone(), self.writing.subscribe());
        actix::spawn(async move {
            if let Err(error) = store(&archive, &note).await {
                let (tenant, generation) = (&archive.tenant, note.report.generation);
                tracing::warn!(%tenant, generation, %error, "cannot update the plugins' history");
            }
            drop(writing);
        });
    }

    pub async fn written(&self) {
        let _ = timeout(PATIENCE, self.writing.closed()).await;
    }

    /// Changes from just below generation `before`, newest first.
    pub async fn read(&self, before: Option<Generation>, limit: usize) -> Result<Vec<PastChange>> {
        self.written().await;
        let notes = self.archive.documents(before.map(key), limit.min(LENGTH as usize)).await?;
        let change = |(_, Entry { at, data, .. }): (String, Entry<Note>)| {
            let Note { by, action, plugin, report } = data;
            PastChange::new(report.generation, Moment::new(at, 0), by, action, plugin, report)
        };
        Ok(notes.into_iter().map(change).collect())
    }
}

async fn store(archive: &TenantStore, note: &Note) -> Result<()> {
    let generation = note.report.generation;
    archive.put_document(key(generation), note).await?;
    if generation > LENGTH {
        for (old, _) in archive.documents::<Note>(Some(key(generation - LENGTH + 1)), SWEPT).await?
        {
            archive.delete_document::<Note>(old).await?;
        }
    }
    Ok(())
}

/// Each generation is made once, whichever process makes it.
fn key(generation: Generation) -> String {
    format!("{generation:020}")
}
