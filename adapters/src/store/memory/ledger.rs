use std::{collections::BTreeMap, ops::Range};

use async_trait::async_trait;
use onbook_actors::ports::{StoreResult, UsageCharge, UsageStore};
use onbook_protocol::{
    Day, SessionId, TenantId, Usage, UsageGroup, UsageKey, UsageQuery, UsageTotal,
};

use super::Memory;

/// One tenant's totals.
#[derive(Default)]
pub struct Totals {
    requests: BTreeMap<UsageKey, (u64, Usage)>,
    tokens: BTreeMap<Day, u64>,
}

impl Totals {
    pub fn add(
        &mut self,
        session: &SessionId,
        UsageCharge { day, user, model, usage }: UsageCharge,
    ) {
        let key = (Some(day), user, Some(session.clone()), Some(model));
        add(self.requests.entry(key).or_default(), (1, usage));
        *self.tokens.entry(day).or_default() += usage.input + usage.output;
    }
}

#[async_trait]
impl UsageStore for Memory {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        let data = self.data()?;
        let all = data.tenants.get(tenant).into_iter().flat_map(|tenant| &tenant.totals.requests);
        let mut groups = BTreeMap::new();
        for (key, sum) in all.filter(|(key, _)| is_counted(key, &query)) {
            add(groups.entry(group(key, &query.group_by)).or_default(), *sum);
        }
        let total = |(key, (requests, usage))| UsageTotal::new(key, requests, usage);
        Ok(groups.into_iter().take(limit).map(total).collect())
    }

    async fn spent(&self, tenant: &TenantId, days: Range<Day>) -> StoreResult<u64> {
        let data = self.data()?;
        let Some(tenant) = data.tenants.get(tenant) else { return Ok(0) };
        Ok(tenant.totals.tokens.range(days).map(|(_, tokens)| tokens).sum())
    }
}

fn is_counted((day, user, session, model): &UsageKey, query: &UsageQuery) -> bool {
    (query.user.is_none() || query.user == *user)
        && (query.session_id.is_none() || query.session_id == *session)
        && (query.model.is_none() || query.model == *model)
        && query.from <= *day
        && (query.to.is_none() || query.to >= *day)
}

fn group((day, user, session, model): &UsageKey, by: &[UsageGroup]) -> UsageKey {
    (
        day.filter(|_| by.contains(&UsageGroup::Day)),
        user.clone().filter(|_| by.contains(&UsageGroup::User)),
        session.clone().filter(|_| by.contains(&UsageGroup::Session)),
        model.clone().filter(|_| by.contains(&UsageGroup::Model)),
    )
}

fn add(sum: &mut (u64, Usage), (requests, usage): (u64, Usage)) {
    sum.0 += requests;
    sum.1 += usage;
}
