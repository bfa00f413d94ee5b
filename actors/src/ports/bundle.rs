use std::iter;

use async_trait::async_trait;
use onbook_protocol::{Hash, Library, Result, TenantId};

/// Moves folders between a node's home and a store that other machines share.
#[async_trait]
pub trait BundleFiles: Send + Sync {
    /// Packs one of the tenant's copies.
    async fn pack_copy(&self, tenant: &TenantId, copy: &str) -> Result<Bundle>;

    /// Packs the tenant's own skills, with the files beside them.
    async fn pack_skills(&self, tenant: &TenantId, library: &Library) -> Result<Bundle>;

    async fn has_copy(&self, tenant: &TenantId, copy: &str) -> Result<bool>;

    /// Makes a copy, whole or not at all.
    async fn unpack(&self, tenant: &TenantId, copy: &str, bundle: Bundle) -> Result<()>;

    /// The version of its own tenant files that this home last knew the store to have.
    async fn last_shared(&self, tenant: &TenantId) -> Result<Option<Hash>>;

    async fn set_last_shared(&self, tenant: &TenantId, version: Hash) -> Result<()>;
}

/// A folder and its contents, packed as text.
pub struct Bundle(pub String);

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

    /// The name of the copy that a tenant's skills are unpacked into.
    pub fn skills_copy(content: Hash) -> String {
        format!(".skills-{content}")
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
