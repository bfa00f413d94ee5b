//! Which of Onbook's own tools may be offered.

use std::collections::BTreeSet;

use onbook_protocol::{Error, Result};
use serde::Deserialize;

const NAMES: [&str; 9] =
    ["read", "write", "edit", "glob", "grep", "shell", "skill", "task", "exit_plan"];

/// The name of one of Onbook's own tools.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct BuiltinToolName(String);

impl TryFrom<String> for BuiltinToolName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        if NAMES.contains(&name.as_str()) {
            return Ok(Self(name));
        }
        let name = Error::quote(&name);
        Err(Error::invalid(format!("{name} is not a built-in tool: use {}", NAMES.join(", "))))
    }
}

impl From<BuiltinToolName> for String {
    fn from(name: BuiltinToolName) -> Self {
        name.0
    }
}

/// By default, all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuiltinTools(Option<BTreeSet<BuiltinToolName>>);

impl BuiltinTools {
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Result<_> = names.into_iter().map(|name| name.into().try_into()).collect();
        Ok(Self(Some(names?)))
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.iter().any(|allowed| allowed.0 == name))
    }
}
