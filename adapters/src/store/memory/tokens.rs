//! API tokens in memory.

use async_trait::async_trait;
use onbook_actors::ports::{StoreError, StoreResult, StoredToken, TokenCounts, TokenStore};
use onbook_protocol::{Hash, TenantId};

use super::Memory;

#[async_trait]
impl TokenStore for Memory {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        let data = &mut *self.data()?;
        let ids = &mut data.tenants.entry(token.tenant.clone()).or_default().tokens;
        if data.tokens.contains_key(&hash) || ids.contains_key(&token.id) {
            return Err(StoreError::Exists);
        }
        ids.insert(token.id.clone(), hash);
        data.tokens.insert(hash, token);
        data.token_counts.added += 1;
        Ok(())
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        Ok(self.data()?.tokens.get(&hash).cloned())
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        let data = self.data()?;
        let hashes = data.tenants.get(tenant).into_iter().flat_map(|tenant| tenant.tokens.values());
        Ok(hashes.filter_map(|hash| data.tokens.get(hash).cloned()).collect())
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        let mut data = self.data()?;
        let hash = data.tenants.get_mut(tenant).and_then(|tenant| tenant.tokens.remove(id));
        data.revoke(&hash.ok_or(StoreError::NotFound)?);
        Ok(())
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        Ok(self.data()?.token_counts)
    }
}
