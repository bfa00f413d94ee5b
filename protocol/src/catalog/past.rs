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
    /// The generations that the last rollback made, and the last one with `force`. 0 if none did.
    pub last_rollback: Generation,
    pub last_forced_rollback: Generation,
    /// The versions that the tenant's files had when they were last read. Each node of a cluster notes
    /// its own in its home instead.
    pub files_read: FileVersions,
    /// Whether a rollback has put other versions of those files in force.
    pub has_rolled_back_files: bool,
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

    /// The last rollback that must rewrite a system prompt which this choice would keep, or 0.
    pub fn last_rewrite(&self, choice: PluginUpdates) -> Generation {
        match choice {
            PluginUpdates::Live => 0,
            PluginUpdates::Append => self.last_rollback,
            PluginUpdates::Frozen => self.last_forced_rollback,
        }
    }
}

impl From<&Plugin> for PluginFiles {
    fn from(plugin: &Plugin) -> Self {
        Self { id: plugin.id.clone(), content: plugin.content, copy: plugin.copy.clone() }
    }
}
