use async_trait::async_trait;
use onbook_protocol::{Hash, Seq, SessionId, TenantId};

use super::{CatalogId, Lease, StoreResult};

/// Finds what is old or unused, and removes it. Each write is small, and safe beside any other.
#[doc(hidden)]
#[async_trait]
pub trait MaintenanceStore: Send + Sync {
    /// The tenants that have sessions, a catalog, tokens, documents or usage, in order.
    async fn tenants(&self) -> StoreResult<Vec<TenantId>>;

    /// Up to `limit` sessions whose listings are older than `before_ms`, by rising time and then
    /// id, from just above `after`.
    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>>;

    /// Up to `limit` sessions whose listings are not older than `since_ms`, by rising id from just above
    /// `after`. So a session that is used between two pages is neither missed nor repeated.
    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>>;

    /// Deletes those of the sessions whose lease and last record are still as they were found, and
    /// names them.
    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>>;

    /// Frees some of what only earlier catalogs needed, and returns whether there may be more.
    /// It does nothing if the catalog has moved on.
    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool>;

    /// Deletes some of a user's sessions and of `forks`, whoever owns them, and names them. Once there are
    /// none left, it takes the user's name off the usage instead, and names none.
    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>>;

    /// Removes the remains of deleted data from the store's own files, as far as the store can.
    /// Returns whether none can be left.
    async fn remove_remains(&self) -> StoreResult<bool>;
}

/// A session as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpiryCandidate {
    pub id: SessionId,
    pub updated_ms: i64,
    /// The body of its listing.
    pub listing: String,
    pub lease: Lease,
    pub last: Seq,
    /// Whether a live connection owns it, including this one.
    pub is_owned: bool,
    /// Whether it has turns that a process will resume.
    pub has_due_time: bool,
}

/// All that one catalog refers to.
#[derive(Clone, Debug, Default)]
pub struct CatalogReferences {
    pub catalog: CatalogId,
    pub texts: Vec<Hash>,
    /// Keys in the collection of bundles, which only a cluster's store has. A bundle is stored
    /// before a catalog refers to it, so any that was stored in the last day is kept too.
    pub bundles: Vec<String>,
}
