//! What a tenant's model requests have cost.

use std::ops::Range;

use onbook_protocol::{Day, Error, ErrorCode, Result, Usage, UsageQuery, UsageTotal};

use super::archive::TenantStore;
use crate::ports::UsageCharge;

const MAX_TOTALS: usize = 100_000;

impl TenantStore {
    /// The totals by day, then user, session and model.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageTotal>> {
        if let Some((from, to)) = query.from.zip(query.to).filter(|(from, to)| from > to) {
            return Err(Error::invalid(format!("{from} is after {to}: swap the two days")));
        }
        let read = self.store.usage(&self.tenant, query, MAX_TOTALS + 1);
        let mut totals = self.deadline.read(read).await?;
        if totals.len() > MAX_TOTALS {
            let message =
                format!("a query may give {MAX_TOTALS} totals: ask for fewer days or groups");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        totals.sort_unstable();
        Ok(totals)
    }

    /// The input and output tokens of these days.
    pub async fn spent(&self, days: Range<Day>) -> Result<u64> {
        Ok(self.deadline.read(self.store.spent(&self.tenant, days)).await?)
    }

    /// The charge for a request that has just ended.
    pub(super) fn charge(&self, user: Option<String>, model: &str, usage: Usage) -> UsageCharge {
        // No true count comes near this, and a false one must not overflow the store's sums.
        let cap = |count: u64| count.min(u32::MAX.into());
        let usage = Usage::new(cap(usage.input), cap(usage.cached), cap(usage.output));
        UsageCharge { day: self.clock.now().into(), user, model: model.to_owned(), usage }
    }
}
