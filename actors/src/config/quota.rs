//! Limits on what a tenant, or each of its users, may spend.

use std::{fmt, mem::discriminant};

use onbook_protocol::{Cost, Day, Error, ErrorCode, Period, Result};

use crate::ports::Spending;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub holder: QuotaHolder,
    pub limit: QuotaLimit,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QuotaHolder {
    Tenant,
    EachUser,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QuotaLimit {
    /// Input and output together.
    Tokens(u64),
    Cost(Cost),
}

impl Quota {
    /// Whether the two limit the same thing, so that the later replaces the earlier.
    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.holder == other.holder && discriminant(&self.limit) == discriminant(&other.limit)
    }

    /// Fails if `spent`, in the period that ends before `renewal`, has reached the limit.
    pub(crate) fn check(&self, spent: Spending, renewal: Day) -> Result<()> {
        let Spending { tokens, cost } = spent;
        let period = self.period;
        let state = match self.limit {
            QuotaLimit::Tokens(limit) if tokens >= limit => {
                format!("is {limit} a {period}, and {tokens} are spent")
            }
            // Users see this too, and a tenant's budget is not theirs to know.
            QuotaLimit::Cost(limit) if cost >= limit && self.holder == QuotaHolder::Tenant => {
                format!("is spent for this {period}")
            }
            QuotaLimit::Cost(limit) if cost >= limit => {
                format!("is {limit} a {period}, and {cost} is spent")
            }
            _ => return Ok(()),
        };
        let message = format!("{self} {state}; it renews on {renewal} at 00:00 UTC");
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }
}

/// Its key in the configuration.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.holder, self.limit) {
            (QuotaHolder::Tenant, QuotaLimit::Tokens(_)) => "token_quota",
            (QuotaHolder::Tenant, QuotaLimit::Cost(_)) => "cost_quota",
            (QuotaHolder::EachUser, QuotaLimit::Tokens(_)) => "user_quota.tokens",
            (QuotaHolder::EachUser, QuotaLimit::Cost(_)) => "user_quota.cost",
        })
    }
}
