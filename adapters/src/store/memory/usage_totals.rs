//! One tenant's usage, summed by day, user, session and model.

use std::{collections::BTreeMap, ops::Range};

use onbook_actors::ports::{Spending, UsageCharge};
use onbook_protocol::{Day, SessionId, Usage, UsageGroup, UsageKey, UsageQuery, UsageTotal};

#[derive(Default)]
pub struct UsageTotals {
    /// The number of requests, and their usage.
    requests: BTreeMap<UsageKey, (u64, Usage)>,
    /// Of each user, and under `None` of the whole tenant.
    spending: BTreeMap<(Option<String>, Day), Spending>,
}

impl UsageTotals {
    pub fn add(&mut self, session: &SessionId, charge: UsageCharge) {
        let UsageCharge { day, user, model, usage } = charge;
        let spent =
            Spending { tokens: usage.input + usage.output, cost: usage.cost.unwrap_or_default() };
        for holder in [None].into_iter().chain(user.clone().map(Some)) {
            let sum = self.spending.entry((holder, day)).or_default();
            *sum = add_spending(*sum, &spent);
        }
        let key = (Some(day), user, Some(session.clone()), Some(model));
        add(self.requests.entry(key).or_default(), (1, usage));
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Takes a user's name off the usage.
    pub fn erase_user(&mut self, user: &str) {
        self.spending.retain(|(holder, _), _| holder.as_deref() != Some(user));
        let named = self.requests.extract_if(.., |key, _| key.1.as_deref() == Some(user));
        for ((day, _, session, model), sum) in Vec::from_iter(named) {
            add(self.requests.entry((day, None, session, model)).or_default(), sum);
        }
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

    pub fn spent(&self, user: Option<&str>, days: Range<Day>) -> Spending {
        let key = |day| (user.map(str::to_owned), day);
        let days = self.spending.range(key(days.start)..key(days.end));
        days.map(|(_, spent)| spent).fold(Spending::default(), add_spending)
    }
}

fn add_spending(sum: Spending, more: &Spending) -> Spending {
    Spending { tokens: sum.tokens + more.tokens, cost: sum.cost + more.cost }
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
