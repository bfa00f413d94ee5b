//! The settings that a plugin's manifest declares.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, codes};

const MAX_VALUE_BYTES: usize = 4096;

/// A setting that a plugin asks its installer for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PluginSetting {
    /// Its key.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// What its value must be.
    pub kind: SettingKind,
    /// Whether the plugin needs a value.
    pub required: bool,
    /// Whether only the host can give its value, which is then never stored or put in a prompt.
    pub secret: bool,
    /// The environment variable in which the plugin's programs get it.
    pub variable: String,
    /// Its value unless one is set. A secret has none.
    pub default: Option<String>,
    /// The value that has been set. A secret has none.
    pub value: Option<String>,
}

/// A setting whose value a change has replaced. Its default counts as its value, and a secret has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SettingChange {
    /// Its key.
    pub name: String,
    /// Its value before.
    pub from: Option<String>,
    /// Its value now.
    pub to: Option<String>,
}

impl SettingChange {
    /// The settings of `after` that have another value than in `before`.
    #[doc(hidden)]
    pub fn between(before: &[PluginSetting], after: &[PluginSetting]) -> Vec<Self> {
        let value = |setting: &PluginSetting| setting.value_or_default().map(str::to_owned);
        let changes = after.iter().map(|new| Self {
            name: new.name.clone(),
            from: before.iter().find(|old| old.name == new.name).and_then(value),
            to: value(new),
        });
        changes.filter(|it| it.from != it.to).collect()
    }
}

impl fmt::Display for SettingChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<String>| match value {
            Some(value) => format!("{value:?}"),
            None => "unset".to_owned(),
        };
        write!(f, "{}: {} -> {}", self.name, show(&self.from), show(&self.to))
    }
}

codes! {
    /// What the value of a [`PluginSetting`] must be.
    SettingKind {
        /// Any text.
        String = "string",
        /// A number.
        Number = "number",
        /// `true` or `false`.
        Boolean = "boolean",
    }
}

#[doc(hidden)]
impl PluginSetting {
    /// The name by which a plugin's texts and commands refer to it, within `${…}`.
    pub fn placeholder(&self) -> String {
        format!("user_config.{}", self.name)
    }

    pub fn value_or_default(&self) -> Option<&str> {
        self.value.as_deref().or(self.default.as_deref())
    }

    /// Refuses a value that cannot be stored for this setting.
    pub fn check(&self, value: &str) -> Result<()> {
        let problem = match self.kind {
            _ if self.secret => "is a secret, so only the host can give it, in plugin_secrets",
            _ if value.len() > MAX_VALUE_BYTES => "may have 4096 bytes",
            // A value goes into an agent's template, which would read that as a variable.
            _ if value.contains("${") || value.contains('\0') => "cannot hold `${` or a NUL",
            SettingKind::Number if !value.parse().is_ok_and(f64::is_finite) => "must be a number",
            SettingKind::Boolean if !matches!(value, "true" | "false") => "must be true or false",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the setting {} {problem}", Error::quote(&self.name))))
    }
}

crate::constructors! {
    PluginSetting {
        name: String, description: String, kind: SettingKind, required: bool, secret: bool,
        variable: String, default: Option<String>, value: Option<String>
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_must_fit_its_kind_and_a_secret_takes_none() {
        let long = "x".repeat(MAX_VALUE_BYTES + 1);
        let cases = [
            (SettingKind::String, false, "eu west", true),
            (SettingKind::String, true, "key", false),
            (SettingKind::String, false, "${cwd}", false),
            (SettingKind::String, false, &long, false),
            (SettingKind::Number, false, "-1.5", true),
            (SettingKind::Number, false, "NaN", false),
            (SettingKind::Boolean, false, "false", true),
            (SettingKind::Boolean, false, "yes", false),
        ];
        for (kind, secret, value, is_valid) in cases {
            let text = String::new;
            let setting =
                PluginSetting::new(text(), text(), kind, false, secret, text(), None, None);
            assert_eq!(setting.check(value).is_ok(), is_valid, "{kind} {value:.10}");
        }
    }
}
