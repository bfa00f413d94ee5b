use std::{
    collections::BTreeMap,
    iter,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use onbook_protocol::{Hash, Library, Result, TenantId};
use serde_json::value::RawValue;

/// Packs and unpacks a home's folders, to copy them or to move them through a store that machines share.
#[async_trait]
pub trait BundleFiles: Send + Sync {
    /// Packs one of the tenant's copies.
    async fn pack_copy(&self, tenant: &TenantId, copy: &str) -> Result<Bundle>;

    /// Packs the tenant's own skills, with the files beside them.
    async fn pack_skills(&self, tenant: &TenantId, library: &Library) -> Result<PackedSkills>;

    async fn has_copy(&self, tenant: &TenantId, copy: &str) -> Result<bool>;

    /// Makes a copy, whole or not at all.
    async fn unpack(&self, tenant: &TenantId, copy: &str, bundle: Bundle) -> Result<()>;

    /// The note of which versions of its own tenant files this home last shared.
    async fn last_shared(&self, tenant: &TenantId) -> Result<Option<String>>;

    async fn set_last_shared(&self, tenant: &TenantId, note: String) -> Result<()>;
}

pub struct PackedSkills {
    pub bundle: Bundle,
    /// A link that the bundle lacks because it leads out of its skill's folder, if there is one.
    pub outside_link: Option<PathBuf>,
}

/// A folder and its contents, packed as a JSON object whose keys are paths.
pub struct Bundle(pub String);

type BundleItems<'a> = BTreeMap<PathBuf, &'a RawValue>;

impl Bundle {
    /// Holds each part under its hash, and each bundle's list of parts under [`Self::key`].
    pub const COLLECTION: &str = "files";
    const PART_BYTES: usize = 1 << 20;

    pub fn hash(&self) -> Hash {
        Hash::of(self.0.as_bytes())
    }

    pub fn key(content: Hash) -> String {
        format!("parts-of-{content}")
    }

    /// The entry of a tenant's folder of skills that holds `path`, such as `skills/review`.
    pub fn entry_of(path: &Path) -> String {
        path.iter().take(2).collect::<PathBuf>().to_string_lossy().into_owned()
    }

    /// One bundle for each such entry.
    pub fn split(&self) -> BTreeMap<String, Self> {
        let mut entries = BTreeMap::<_, BundleItems>::new();
        for (path, item) in self.items() {
            entries.entry(Self::entry_of(&path)).or_default().insert(path, item);
        }
        entries.into_iter().map(|(entry, items)| (entry, Self::of(&items))).collect()
    }

    pub fn join<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        Self::of(&parts.flat_map(Self::items).collect())
    }

    /// A bundle has been checked against its hash, so it always parses.
    fn items(&self) -> BundleItems<'_> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    fn of(items: &BundleItems<'_>) -> Self {
        Self(serde_json::to_string(items).unwrap_or_default())
    }

    /// The keys and bodies to store. The list comes last, so a reader that finds it finds every part.
    pub fn documents(&self, content: Hash) -> impl Iterator<Item = (String, String)> {
        let mut rest = self.0.as_str();
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(Self::PART_BYTES));
            parts.push((Hash::of(part.as_bytes()).to_string(), part));
            rest = after;
        }
        let list = parts.iter().map(|(hash, _)| hash.as_str()).collect::<Vec<_>>().join(" ");
        let parts = parts.into_iter().map(|(hash, part)| (hash, part.to_owned()));
        parts.chain(iter::once((Self::key(content), list)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_splits_by_entry_and_joins_to_the_same_bytes() {
        // Paths sort by their components, so `a/x` comes before `a-b`.
        let whole = r#"{"skills/a":"folder","skills/a/deep/x":{"z":1,"y":2},"skills/a-b":"folder","skills/c.md":3}"#;
        let parts = Bundle(whole.to_owned()).split();
        let expected = [
            ("skills/a", r#"{"skills/a":"folder","skills/a/deep/x":{"z":1,"y":2}}"#),
            ("skills/a-b", r#"{"skills/a-b":"folder"}"#),
            ("skills/c.md", r#"{"skills/c.md":3}"#),
        ];
        assert_eq!(Vec::from_iter(parts.iter().map(|(entry, it)| (&**entry, &*it.0))), expected);
        assert_eq!(Bundle::join(parts.values().rev()).0, whole);
    }
}
