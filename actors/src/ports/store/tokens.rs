use async_trait::async_trait;
use onbook_protocol::{Hash, TenantId};

use super::StoreResult;

/// The access tokens of all tenants, each under the hash of its secret.
#[doc(hidden)]
#[async_trait]
pub trait TokenStore: Send + Sync {
    /// Fails with `Exists` if the hash, or the tenant's id, is taken.
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()>;

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>>;

    /// A tenant's tokens, in any order.
    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>>;

    /// Forgets a token, or fails with `NotFound`.
    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()>;

    /// One cheap read, since servers poll it.
    async fn token_counts(&self) -> StoreResult<TokenCounts>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredToken {
    pub tenant: TenantId,
    pub id: String,
    pub body: String,
}

/// Totals over the life of a store. Neither ever decreases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenCounts {
    pub added: u64,
    /// Those that went with a purged tenant count too.
    pub revoked: u64,
}
