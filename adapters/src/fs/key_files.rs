//! Private files that become known only while the runtime runs.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use parking_lot::RwLock;

/// The absolute paths of the key files that tenants' stored settings name. Clones share them. A
/// path is never removed, since a key that is no longer used may still be valid.
#[derive(Clone, Debug, Default)]
pub struct KeyFiles(Arc<RwLock<BTreeSet<PathBuf>>>);

impl KeyFiles {
    pub fn add(&self, path: PathBuf) {
        self.0.write().insert(path);
    }

    pub fn list(&self) -> Vec<PathBuf> {
        self.0.read().iter().cloned().collect()
    }
}
