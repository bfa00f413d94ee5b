use std::ops::Range;

use async_trait::async_trait;
use onbook_protocol::{Cost, Day, TenantId, Usage, UsageQuery, UsageTotal};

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

    /// What the tenant, or one of its users, has spent on these days, the last not included.
    ///
    /// This runs before model requests. Its time may grow only with the number of days or, for a user,
    /// with that user's sessions on them.
    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spending {
    /// Input and output together.
    pub tokens: u64,
    pub cost: Cost,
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
