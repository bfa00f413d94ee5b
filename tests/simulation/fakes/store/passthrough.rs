//! The parts of the store that get no faults and no checks.

use std::ops::Range;

use onbook::{Day, SessionId, TenantId, UsageQuery, UsageTotal, async_trait};
use onbook_actors::ports::{
    CatalogReferences, DocumentStore, ExpiryCandidate, MaintenanceStore, Spending, StoreResult,
    StoredToken, TokenCounts, TokenStore, UsageStore,
};
use onbook_protocol::Hash;

use super::connection;
use crate::fakes::FakePorts;

#[async_trait]
impl UsageStore for FakePorts {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        connection(self)?.usage(tenant, query, limit).await
    }

    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending> {
        connection(self)?.spent(tenant, user, days).await
    }
}

#[async_trait]
impl TokenStore for FakePorts {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        connection(self)?.add_token(hash, token).await
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        connection(self)?.token(hash).await
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        connection(self)?.tokens(tenant).await
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        connection(self)?.revoke_token(tenant, id).await
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        connection(self)?.token_counts().await
    }
}

#[async_trait]
impl DocumentStore for FakePorts {
    async fn put_document(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        connection(self)?.put_document(tenant, collection, key, body).await
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        connection(self)?.documents(tenant, collection, before, limit).await
    }
}

#[async_trait]
impl MaintenanceStore for FakePorts {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        connection(self)?.tenants().await
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        connection(self)?.expiry_candidates(tenant, before_ms, after, limit).await
    }

    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>> {
        connection(self)?.used_since(tenant, since_ms, after, limit).await
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        connection(self)?.expire(tenant, sessions).await
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        connection(self)?.free_unused(tenant, needed).await
    }

    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>> {
        connection(self)?.erase_user(tenant, user, forks).await
    }

    async fn remove_remains(&self) -> StoreResult<bool> {
        connection(self)?.remove_remains().await
    }
}
