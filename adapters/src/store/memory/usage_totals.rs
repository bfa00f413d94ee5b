//! One tenant's usage, summed by day, user, session and model.

use std::{collections::BTreeMap, ops::Range};

use onbook_actors::ports::UsageCharge;
use onbook_protocol::{Day, SessionId, Usage, UsageGroup, UsageKey, UsageQuery, UsageTotal};

#[derive(Default)]
pub struct UsageTotals {
    /// The number of requests, and their usage.
    requests: BTreeMap<UsageKey, (u64, Usage)>,
    tokens: BTreeMap<Day, u64>,
}

impl UsageTotals {
    pub fn add(&mut self, session: &SessionId, charge: UsageCharge) {
        let UsageCharge { day, user, model, usage } = charge;
        let key = (Some(day), user, Some(session.clone()), Some(model));
        add(self.requests.entry(key).or_default(), (1, usage));
        *self.tokens.entry(day).or_default() += usage.input + usage.output;
    }

    pub fn query(&self, query: &UsageQuery, limit: usize) -> Vec<UsageTotal> {
        let mut groups = BTreeMap::new();
        for (key, sum) in &self.requests {
            if matches_filters(key, query) {
                add(groups.entry(group_key(key, &query.group_by)).or_default(), *sum);
            }
        }
        let total = |(key, (requests, usage))| UsageTotal::new(key, requests, usage);
        groups.into_iter().take(limit).map(total).collect()
    }

    /// The input and output tokens of these days.
    pub fn spent(&self, days: Range<Day>) -> u64 {
        self.tokens.range(days).map(|(_, tokens)| tokens).sum()
    }
}

fn matches_filters((day, user, session, model): &UsageKey, query: &UsageQuery) -> bool {
    (query.user.is_none() || query.user == *user)
        && (query.session_id.is_none() || query.session_id == *session)
        && (query.model.is_none() || query.model == *model)
        && query.from <= *day
        && (query.to.is_none() || query.to >= *day)
}

fn group_key((day, user, session, model): &UsageKey, by: &[UsageGroup]) -> UsageKey {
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
