//! What a catalog stores about the generations before it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::Plugin;
use crate::{
    ids::{Generation, PluginId},
    mode::PluginUpdates,
    text::Hash,
};

/// A hash for each of some files, by path.
pub type FileVersions = BTreeMap<String, Hash>;

/// Format 1 stored none of this, so its catalogs have the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogPast {
    /// When the catalog was committed, in milliseconds since the Unix epoch.
    pub committed_ms: i64,
    /// The generations just before it, oldest first and without gaps.
    pub kept: Vec<KeptGeneration>,
    pub rollbacks: LastRollbacks,
    /// The versions that the tenant's files had when they were last read. Each node of a cluster notes
    /// its own in its home instead.
    pub files_read: FileVersions,
    /// Whether a rollback has put other versions of those files in force.
    pub has_rolled_back_files: bool,
}

/// The last rollback that led to a catalog, and the last one with `force`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRollbacks {
    pub last: RollbackId,
    pub last_forced: RollbackId,
}

/// Identifies a rollback. The generation that it made does not, since that repeats if the store goes back in
/// time, as after a failover. The default stands for no rollback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollbackId {
    pub generation: Generation,
    pub committed_ms: i64,
}

/// An earlier generation. It names only what the generation after it no longer had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptGeneration {
    pub generation: Generation,
    pub committed_ms: i64,
    /// The stored text that says how it differs from the generation after it.
    pub difference: Hash,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PluginFiles>,
    /// The files of the tenant's skills.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills: Option<Hash>,
}

/// Where the files of one version of a plugin are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginFiles {
    pub id: PluginId,
    pub content: Hash,
    pub copy: Option<String>,
}

impl CatalogPast {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl LastRollbacks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a rollback must rewrite a binding that has `followed` those, in a session with this choice.
    pub fn is_pending(&self, followed: &Self, choice: PluginUpdates) -> bool {
        let (last, followed) = match choice {
            PluginUpdates::Live | PluginUpdates::Append => (self.last, followed.last),
            PluginUpdates::Frozen => (self.last_forced, followed.last_forced),
        };
        last.generation > 0 && last != followed
    }

    /// Notes when `generation` is committed, if a rollback has made it.
    pub fn note_commit(&mut self, generation: Generation, committed_ms: i64) {
        for rollback in [&mut self.last, &mut self.last_forced] {
            if rollback.generation == generation {
                rollback.committed_ms = committed_ms;
            }
        }
    }
}

impl From<&Plugin> for PluginFiles {
    fn from(plugin: &Plugin) -> Self {
        Self { id: plugin.id.clone(), content: plugin.content, copy: plugin.copy.clone() }
    }
}
