//! How a model is asked to answer, and which of several settings applies.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, codes};

/// Settings for a model, a profile, a session or one turn. For each field, the most specific of
/// those that sets it wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct ModelSettings {
    /// The sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// How hard the model reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The cap on each answer, in tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u64>,
    /// The most steps in a turn. `Limits::turn_steps` applies too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<usize>,
}

codes! {
    /// How hard a model reasons. Not every API or model takes every level.
    Effort {
        /// No reasoning.
        None = "none",
        /// The least reasoning.
        Minimal = "minimal",
        /// Little reasoning.
        Low = "low",
        /// The usual amount.
        Medium = "medium",
        /// Much reasoning.
        High = "high",
        /// More than `high`.
        Xhigh = "xhigh",
        /// As much as the model can.
        Max = "max",
    }
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_value(text.into()).map_err(|_| {
            Error::invalid(format!(
                "{} is no effort: use none, minimal, low, medium, high, xhigh or max",
                Error::quote(text)
            ))
        })
    }
}

impl ModelSettings {
    /// Sets the sampling temperature.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Sets how hard the model reasons.
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort: Some(effort), ..self }
    }

    /// Caps each answer.
    pub fn max_output_tokens(self, tokens: u64) -> Self {
        Self { max_output_tokens: Some(tokens), ..self }
    }

    /// Limits the steps of a turn.
    pub fn max_steps(self, steps: usize) -> Self {
        Self { max_steps: Some(steps), ..self }
    }
}

/// For Onbook's own crates.
#[doc(hidden)]
impl ModelSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These settings, with those of `base` where they have none.
    pub fn over(self, base: Self) -> Self {
        Self {
            temperature: self.temperature.or(base.temperature),
            effort: self.effort.or(base.effort),
            max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
            max_steps: self.max_steps.or(base.max_steps),
        }
    }

    /// Refuses the values that no model could take.
    pub fn validate(&self) -> Result<()> {
        let problem = if self.temperature.is_some_and(|it| !it.is_finite() || it < 0.0) {
            "temperature must be a number of 0 or more"
        } else if self.max_output_tokens == Some(0) {
            "max_output_tokens (maxOutputTokens) must be at least 1"
        } else if self.max_steps == Some(0) {
            "max_steps (maxSteps) must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// The settings of a session or a turn, by who chose them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChosenSettings {
    #[serde(skip_serializing_if = "ModelSettings::is_empty")]
    pub by_host: ModelSettings,
    /// A client with the `user` role can only lower the cap and the step limit.
    #[serde(skip_serializing_if = "ModelSettings::is_empty")]
    pub by_user: ModelSettings,
}

impl ChosenSettings {
    pub fn by_host(settings: ModelSettings) -> Self {
        Self { by_host: settings, ..Self::default() }
    }

    pub fn by_user(settings: ModelSettings) -> Self {
        Self { by_user: settings, ..Self::default() }
    }

    /// These choices, with those of the less specific `base` where they have none.
    pub fn over(self, base: Self) -> Self {
        let own = self.by_host;
        let inherited = ModelSettings {
            temperature: base.by_user.temperature.filter(|_| own.temperature.is_none()),
            effort: base.by_user.effort.filter(|_| own.effort.is_none()),
            max_output_tokens: base
                .by_user
                .max_output_tokens
                .filter(|_| own.max_output_tokens.is_none()),
            max_steps: base.by_user.max_steps.filter(|_| own.max_steps.is_none()),
        };
        Self { by_host: own.over(base.by_host), by_user: self.by_user.over(inherited) }
    }

    /// The settings that apply, given the model's own.
    pub fn resolve(self, of_model: ModelSettings) -> ModelSettings {
        let host = self.by_host.over(of_model);
        let user = self.by_user;
        ModelSettings {
            max_output_tokens: host
                .max_output_tokens
                .into_iter()
                .chain(user.max_output_tokens)
                .min(),
            max_steps: host.max_steps.into_iter().chain(user.max_steps).min(),
            ..user.over(host)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cap(tokens: u64) -> ModelSettings {
        ModelSettings::default().max_output_tokens(tokens)
    }

    #[test]
    fn the_most_specific_cap_wins_and_a_user_can_only_lower_it() {
        let none = ChosenSettings::default();
        let host = |tokens| ChosenSettings::by_host(cap(tokens));
        let user = |tokens| ChosenSettings::by_user(cap(tokens));
        // The turn's choice and the session's, over a model whose cap is 100.
        let cases = [
            (none, none, 100),
            (none, host(500), 500),
            (host(20), host(500), 20),
            (none, user(500), 100),
            (none, user(50), 50),
            (user(80), user(50), 80),
            (user(900), host(500), 500),
            (host(900), user(50), 900),
        ];
        for (turn, session, expected) in cases {
            assert_eq!(turn.over(session).resolve(cap(100)), cap(expected), "{turn:?} {session:?}");
        }
    }

    #[test]
    fn a_user_chooses_any_temperature_and_effort_but_no_more_steps() {
        let of_model = ModelSettings::default().temperature(0.2).effort(Effort::Low).max_steps(5);
        let wanted = ModelSettings::default().temperature(1.0).effort(Effort::High).max_steps(9);
        assert_eq!(ChosenSettings::by_user(wanted).resolve(of_model), wanted.max_steps(5));
    }

    #[test]
    fn a_value_that_no_model_takes_is_refused_by_name() {
        let none = ModelSettings::default();
        let cases = [
            (none.temperature(f64::NAN), "temperature"),
            (none.temperature(-0.1), "temperature"),
            (none.max_output_tokens(0), "max_output_tokens"),
            (none.max_steps(0), "max_steps"),
        ];
        for (settings, name) in cases {
            assert!(settings.validate().unwrap_err().to_string().starts_with(name));
        }
        assert_eq!(none.temperature(0.0).validate(), Ok(()));
    }
}
