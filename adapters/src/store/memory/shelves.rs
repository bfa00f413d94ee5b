use std::ops::Bound;

use async_trait::async_trait;
use onbook_actors::ports::{DocumentStore, StoreResult};
use onbook_protocol::TenantId;

use super::Memory;

#[async_trait]
impl DocumentStore for Memory {
    async fn put_document(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        let mut data = self.data()?;
        let shelf = data.tenants.entry(tenant.clone()).or_default().shelves.entry(shelf);
        match body {
            Some(body) => shelf.or_default().insert(key, body),
            None => shelf.or_default().remove(&key),
        };
        Ok(())
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        let data = self.data()?;
        let shelf = data.tenants.get(tenant).and_then(|tenant| tenant.shelves.get(shelf));
        let Some(shelf) = shelf else { return Ok(Vec::new()) };
        let below =
            shelf.range((Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded)));
        Ok(below.rev().take(limit).map(|(key, body)| (key.clone(), body.clone())).collect())
    }
}
