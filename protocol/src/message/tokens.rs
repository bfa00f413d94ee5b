//! Counts of tokens.

use std::ops::{Add, AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cost::{Cost, Price};

/// The tokens of one or more model requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent, including those that were read from the cache or written to it.
    pub input: u64,
    /// The share of `input` that came from the provider's prompt cache.
    pub cached: u64,
    /// The share of `input` that was written to the provider's prompt cache.
    #[serde(default)]
    pub cache_write: u64,
    /// Tokens generated, including reasoning.
    pub output: u64,
    /// The share of `output` that was reasoning.
    #[serde(default)]
    pub reasoning: u64,
    /// Whether any of it is Onbook's estimate, because the provider did not report it.
    #[serde(default)]
    pub estimated: bool,
    /// What they cost, by the prices at the time of each request. Absent if no request had a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

impl Usage {
    /// Usage with these counts.
    pub fn new(input: u64, cached: u64, output: u64) -> Self {
        Self { input, cached, output, ..Self::default() }
    }

    /// Sets the share of `input` that was written to the cache.
    #[must_use]
    pub fn with_cache_write(self, tokens: u64) -> Self {
        Self { cache_write: tokens, ..self }
    }

    /// Sets the share of `output` that was reasoning.
    #[must_use]
    pub fn with_reasoning(self, tokens: u64) -> Self {
        Self { reasoning: tokens, ..self }
    }

    /// The usage of one request, with its cost at this price.
    #[doc(hidden)]
    #[must_use]
    pub fn priced(self, price: Option<Price>) -> Self {
        let cost =
            price.map(|price| price.of(self.input, self.cached, self.cache_write, self.output));
        Self { cost, ..self }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.output = self.output.saturating_add(other.output);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
        self.estimated = self.estimated || other.estimated;
        self.cost = self.cost.into_iter().chain(other.cost).reduce(Cost::add);
    }
}
