//! Usage queries in memory.

use std::ops::Range;

use async_trait::async_trait;
use onbook_actors::ports::{Spending, StoreResult, UsageStore};
use onbook_protocol::{Day, TenantId, UsageQuery, UsageTotal};

use super::Memory;

#[async_trait]
impl UsageStore for Memory {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        let data = self.data()?;
        let Some(tenant) = data.tenants.get(tenant) else { return Ok(Vec::new()) };
        Ok(tenant.totals.query(&query, limit))
    }

    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending> {
        let data = self.data()?;
        let Some(tenant) = data.tenants.get(tenant) else { return Ok(Spending::default()) };
        Ok(tenant.totals.spent(user, days))
    }
}
