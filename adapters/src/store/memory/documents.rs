//! Collections of documents in memory.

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
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        let mut data = self.data()?;
        let collections = &mut data.tenants.entry(tenant.clone()).or_default().collections;
        let documents = collections.entry(collection).or_default();
        match body {
            Some(body) => documents.insert(key, body),
            None => documents.remove(&key),
        };
        Ok(())
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        let data = self.data()?;
        let documents =
            data.tenants.get(tenant).and_then(|tenant| tenant.collections.get(collection));
        let Some(documents) = documents else { return Ok(Vec::new()) };
        let below =
            documents.range((Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded)));
        Ok(below.rev().take(limit).map(|(key, body)| (key.clone(), body.clone())).collect())
    }
}
