use std::ops::Range;

use async_trait::async_trait;
use onbook_protocol::{Day, TenantId, Usage, UsageQuery, UsageTotal};

use super::StoreResult;

/// The totals of every [`UsageCharge`] that a batch has carried. Deleting a session leaves them.
#[doc(hidden)]
#[async_trait]
pub trait UsageStore: Send + Sync {
    /// At most `limit` of the query's totals, in any order. A group with no request has none.
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>>;

    /// The tenant's input and output tokens on these days, the last not included.
    ///
    /// This runs before model requests, so its cost may grow only with the number of days.
    async fn spent(&self, tenant: &TenantId, days: Range<Day>) -> StoreResult<u64>;
}

/// One model request of the session whose batch carries it.
#[derive(Clone, Debug)]
pub struct UsageCharge {
    pub day: Day,
    pub user: Option<String>,
    pub model: String,
    /// Each count fits in 32 bits, so that sums fit in a database's integers.
    pub usage: Usage,
}
