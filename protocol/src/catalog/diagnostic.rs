//! Problems found in plugins, skills and agent files.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::codes;

codes! {
    /// How much a [`Diagnostic`] matters.
    Severity {
        /// Nothing is lost.
        Info = "info",
        /// A part was left out; the rest works.
        Warning = "warning",
        /// The whole could not be used.
        Error = "error",
    }
}

/// A finding about a plugin, skill or agent file, or about a change to them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name for this kind of finding.
    pub code: String,
    /// The file concerned, relative to its plugin if it has one. Empty if there is none.
    pub file: String,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Diagnostic {
    #[doc(hidden)]
    pub fn new(severity: Severity, code: &str, file: impl fmt::Display, message: String) -> Self {
        Self { severity, code: code.to_owned(), file: file.to_string(), message }
    }

    #[doc(hidden)]
    pub fn warning(code: &str, file: impl fmt::Display, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, file, message.into())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "{}: ", self.file)?;
        }
        f.write_str(&self.message)
    }
}
