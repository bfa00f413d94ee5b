//! Deletes the plugin copies that crashes have left in a tenant's folder.

use std::{
    collections::BTreeSet,
    fs::{self, DirEntry},
    path::{self, Path},
    time::Duration,
};

use onbook_actors::ports::Store;

/// No install takes this long, so nothing this old can still be added to a catalog.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// The suffix of the names of a store's copies. Stores can share a home, and the catalog of one
/// says nothing about another's copies.
pub fn copy_suffix(store: &dyn Store) -> Option<String> {
    let hash = match store.cluster() {
        // Every node must get the same suffix, whatever its URL for the database.
        Some(cluster) => blake3::derive_key("onbook 1 copies", cluster.secret().as_bytes()).into(),
        None => {
            let path = path::absolute(store.paths().first()?).ok()?;
            blake3::hash(&[store.identity(), path.as_os_str().as_encoded_bytes()].concat())
        }
    };
    Some(format!(".{:.8}", blake3::Hash::to_hex(&hash).as_str()))
}

/// Deletes old staging folders, and old copies that have this `copy_suffix` and are not `used`.
pub fn sweep(plugins: &Path, copy_suffix: Option<&str>, used: &BTreeSet<String>) {
    let is_abandoned = |entry: &DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_staging = name.starts_with(".staging-") || name.starts_with(".tmp");
        let is_orphan = copy_suffix.is_some_and(|copy_suffix| name.ends_with(copy_suffix))
            && !used.contains(&name);
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        Some((is_staging || is_orphan) && age()? > ABANDONED_AFTER)
    };
    for entry in fs::read_dir(plugins).into_iter().flatten().flatten() {
        if is_abandoned(&entry) == Some(true)
            && let Err(error) = fs::remove_dir_all(entry.path())
        {
            tracing::warn!(%error, path = ?entry.path(), "an abandoned folder stays behind");
        }
    }
}
