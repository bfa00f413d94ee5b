//! What a tenant has spent: the questions that can be asked, and their answers.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::codes,
    ids::SessionId,
    message::{cost::Cost, tokens::Usage},
    time::Day,
};

/// Which model requests to add up, and how to group them.
///
/// The default adds up all of a tenant's requests in one total.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
#[must_use]
pub struct UsageQuery {
    /// Only the sessions of this user.
    pub user: Option<String>,
    /// Only this session, which may have been deleted since.
    pub session_id: Option<SessionId>,
    /// Only the requests to this model.
    pub model: Option<String>,
    /// The first day to count.
    pub from: Option<Day>,
    /// The last day to count.
    pub to: Option<Day>,
    /// What the totals are kept apart by.
    pub group_by: Vec<UsageGroup>,
}

impl UsageQuery {
    /// Totals that are kept apart by each of `groups`.
    pub fn by(groups: impl IntoIterator<Item = UsageGroup>) -> Self {
        Self { group_by: groups.into_iter().collect(), ..Self::default() }
    }

    /// Counts only the sessions of this user.
    pub fn user(self, name: impl Into<String>) -> Self {
        Self { user: Some(name.into()), ..self }
    }

    /// Counts only this session.
    pub fn session(self, id: &SessionId) -> Self {
        Self { session_id: Some(id.clone()), ..self }
    }

    /// Counts only the requests to this model.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Counts nothing before this day.
    pub fn from(self, first: Day) -> Self {
        Self { from: Some(first), ..self }
    }

    /// Counts nothing after this day.
    pub fn to(self, last: Day) -> Self {
        Self { to: Some(last), ..self }
    }
}

codes! {
    /// Something that usage can be grouped by.
    UsageGroup {
        /// The day, in UTC, on which a request ended.
        Day = "day",
        /// The user who owns the session.
        User = "user",
        /// The session.
        Session = "session",
        /// The model's name.
        Model = "model",
    }
}

/// The sum of a group of model requests. What they were not grouped by is `None`.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageTotal {
    /// The day, in UTC, on which they ended.
    pub day: Option<Day>,
    /// The user who owns their sessions. It is also `None` for sessions that have no user, or an erased one.
    pub user: Option<String>,
    /// Their session.
    pub session_id: Option<SessionId>,
    /// Their model.
    pub model: Option<String>,
    /// How many there were, failed ones included.
    pub requests: u64,
    /// Tokens sent, cached ones included.
    pub input: u64,
    /// The share of `input` that came from the provider's prompt cache.
    pub cached: u64,
    /// The share of `input` that was written to the provider's prompt cache.
    #[serde(default)]
    pub cache_write: u64,
    /// Tokens generated.
    pub output: u64,
    /// The share of `output` that was reasoning.
    #[serde(default)]
    pub reasoning: u64,
    /// Whether the tokens of any of them are Onbook's estimate.
    #[serde(default)]
    pub estimated: bool,
    /// What they cost, by the prices at the time of each. Absent if none had a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

impl UsageTotal {
    /// The total of one group.
    #[doc(hidden)]
    pub fn new(
        (day, user, session_id, model): UsageKey,
        requests: u64,
        Usage { input, cached, cache_write, output, reasoning, estimated, cost }: Usage,
    ) -> Self {
        Self {
            day,
            user,
            session_id,
            model,
            requests,
            input,
            cached,
            cache_write,
            output,
            reasoning,
            estimated,
            cost,
        }
    }
}

/// A group's day, user, session and model.
pub type UsageKey = (Option<Day>, Option<String>, Option<SessionId>, Option<String>);

codes! {
    /// A stretch of the calendar in UTC, after which a quota renews.
    Period {
        /// From midnight.
        Day = "day",
        /// From Monday.
        Week = "week",
        /// From the first of the month.
        Month = "month",
    }
}

impl Period {
    /// The first day of the period that holds `day`, and the first day of the next.
    #[doc(hidden)]
    pub fn around(self, day: Day) -> (Day, Day) {
        let date = day.date();
        let (elapsed, length) = match self {
            Self::Day => (0, 1),
            Self::Week => (date.weekday().to_monday_zero_offset(), 7),
            Self::Month => (date.day() - 1, date.days_in_month()),
        };
        let first = day.number() - i32::from(elapsed);
        (Day::numbered(first), Day::numbered(first + i32::from(length)))
    }
}
