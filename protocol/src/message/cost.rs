//! Prices of models, and the cost of requests.

use std::{borrow::Cow, fmt, ops::Add};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const BILLIONTHS: f64 = 1e9;
/// The largest amount that can be given. As billionths, it fits a database's integers.
const MAX_AMOUNT: f64 = 1e9;

/// An amount of money, in whatever currency the host's prices are in.
///
/// It is a whole number of billionths, so sums are exact. In JSON it is a plain number, such as `0.25`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Cost(u64);

impl Cost {
    /// Rounds to a billionth. Fails unless `amount` is from 0 to 1,000,000,000.
    pub fn new(amount: f64) -> Result<Self> {
        if !(0.0..=MAX_AMOUNT).contains(&amount) {
            return Err(Error::invalid(format!(
                "{amount} is not an amount of money: give a number from 0 to {MAX_AMOUNT}"
            )));
        }
        Ok(Self((amount * BILLIONTHS).round() as u64))
    }

    /// This many billionths.
    pub fn from_billionths(count: u64) -> Self {
        Self(count)
    }

    /// The exact amount, in billionths.
    pub fn billionths(self) -> u64 {
        self.0
    }

    /// The amount.
    pub fn amount(self) -> f64 {
        self.0 as f64 / BILLIONTHS
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl TryFrom<f64> for Cost {
    type Error = Error;

    fn try_from(amount: f64) -> Result<Self> {
        Self::new(amount)
    }
}

impl From<Cost> for f64 {
    fn from(cost: Cost) -> Self {
        cost.amount()
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.amount().fmt(f)
    }
}

impl JsonSchema for Cost {
    fn schema_name() -> Cow<'static, str> {
        "Cost".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "description": "An amount of money.", "type": "number", "minimum": 0 })
    }
}

/// What a model costs for a million tokens of each kind.
///
/// ```
/// # use onbook_protocol::Price;
/// let price = Price::new(2.0, 8.0)?.cached(0.2)?.cache_write(2.5)?;
/// # Ok::<(), onbook_protocol::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: Cost,
    cached: Option<Cost>,
    cache_write: Option<Cost>,
    output: Cost,
}

impl Price {
    /// Reads from the prompt cache, and writes to it, cost the same as other input unless they are set.
    pub fn new(input: f64, output: f64) -> Result<Self> {
        Ok(Self {
            input: Cost::new(input)?,
            cached: None,
            cache_write: None,
            output: Cost::new(output)?,
        })
    }

    /// Sets the price of input that is read from the prompt cache.
    pub fn cached(self, price: f64) -> Result<Self> {
        Ok(Self { cached: Some(Cost::new(price)?), ..self })
    }

    /// Sets the price of input that is written to the prompt cache.
    pub fn cache_write(self, price: f64) -> Result<Self> {
        Ok(Self { cache_write: Some(Cost::new(price)?), ..self })
    }

    /// The cost of one request, rounded to a billionth. `input` includes `cached` and `cache_write`.
    pub(super) fn of(self, input: u64, cached: u64, cache_write: u64, output: u64) -> Cost {
        const MILLION: u128 = 1_000_000;
        /// A million. It keeps a provider's absurd count from overflowing the stored totals.
        const MAX_REQUEST_COST: u128 = 1_000_000_000_000_000;
        let uncached = input.saturating_sub(cached).saturating_sub(cache_write);
        let parts = [
            (uncached, self.input),
            (cached, self.cached.unwrap_or(self.input)),
            (cache_write, self.cache_write.unwrap_or(self.input)),
            (output, self.output),
        ];
        let total: u128 =
            parts.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price.0)).sum();
        Cost(((total + MILLION / 2) / MILLION).min(MAX_REQUEST_COST) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_price() {
        let plain = Price::new(2.0, 8.0).unwrap();
        let caching = plain.cached(0.2).unwrap().cache_write(2.5).unwrap();
        let cases = [
            (caching, (1_000_000, 0, 0, 0), 2.0),
            (caching, (1000, 600, 300, 50), 0.001_47),
            (plain, (1000, 600, 300, 50), 0.002_4),
            // A provider that leaves the cached tokens out of its input.
            (caching, (100, 600, 0, 0), 0.000_12),
            (caching, (u64::MAX, 0, 0, u64::MAX), 1e6),
        ];
        for (price, (input, cached, written, output), expected) in cases {
            assert_eq!(price.of(input, cached, written, output).amount(), expected);
        }
    }

    #[test]
    fn an_amount_is_a_plain_number_in_json_and_never_negative() {
        for text in ["0.0", "1e-9", "0.1", "123456.789012345"] {
            let cost: Cost = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&cost).unwrap(), text);
        }
        for amount in [-0.01, f64::NAN, f64::INFINITY, 1e10] {
            assert!(Cost::new(amount).is_err(), "{amount}");
        }
    }
}
