//! Tracks which copies of plugins' files are still in use in this process.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use tokio_util::sync::{CancellationToken, DropGuard};

/// Keeps one copy from being deleted. Snapshots and running MCP servers hold these.
pub type CopyGuard = Arc<DropGuard>;

#[derive(Clone, Default)]
pub struct PluginCopies {
    /// The copies that one catalog keeps.
    pub current: BTreeMap<String, CopyGuard>,
    /// Those, and earlier ones that were still in use. A token is cancelled when its copy is free.
    tracked: BTreeMap<String, (Weak<DropGuard>, CancellationToken)>,
}

impl PluginCopies {
    /// The copies for the next catalog, which uses `names`.
    pub fn next<'a>(&self, names: impl Iterator<Item = &'a String>) -> Self {
        let mut next = Self { current: BTreeMap::new(), tracked: self.tracked.clone() };
        next.tracked.retain(|_, (_, released)| !released.is_cancelled());
        for name in names {
            let known = next.tracked.get(name).and_then(|(guard, _)| guard.upgrade());
            let guard = known.unwrap_or_else(|| {
                let released = CancellationToken::new();
                let guard = Arc::new(released.clone().drop_guard());
                next.tracked.insert(name.clone(), (Arc::downgrade(&guard), released));
                guard
            });
            next.current.insert(name.clone(), guard);
        }
        next
    }

    pub fn in_use(&self) -> BTreeSet<String> {
        self.tracked.keys().filter(|name| self.released(name).is_some()).cloned().collect()
    }

    /// The signal that a copy has become free, or `None` if it is free already.
    pub fn released(&self, name: &str) -> Option<CancellationToken> {
        let (_, released) = self.tracked.get(name)?;
        (!released.is_cancelled()).then(|| released.clone())
    }
}
