//! The results of the checks. Without `--json`, each is printed as soon as it is known.

use onbook::Error;
use serde::Serialize;
use serde_json::json;

use crate::{error::CliResult, output::Output};

/// The area that a finding is about.
#[derive(Clone, Copy)]
pub enum Check {
    Config,
    Store,
    Sessions,
    Plugins,
    Sandbox,
    Model,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: &'static str,
    message: String,
    /// What to do about it. Every warning and failure has advice.
    advice: Option<String>,
}

/// Collects and prints findings.
pub struct Findings {
    pub output: Output,
    all: Vec<Finding>,
    failures: Vec<Error>,
}

impl Findings {
    pub fn new(output: Output) -> Self {
        Self { output, all: Vec::new(), failures: Vec::new() }
    }

    pub fn ok(&mut self, check: Check, message: impl Into<String>) {
        self.add(check, "ok", message.into(), None);
    }

    pub fn skip(&mut self, check: Check, reason: &str) {
        self.add(check, "skipped", reason.to_owned(), None);
    }

    pub fn warn(&mut self, check: Check, message: String, advice: impl Into<String>) {
        self.add(check, "warning", message, Some(advice.into()));
    }

    pub fn fail(&mut self, check: Check, error: Error, advice: impl Into<String>) {
        self.add(check, "failure", error.to_string(), Some(advice.into()));
        self.failures.push(error);
    }

    pub fn failure_count(&self) -> usize {
        self.failures.len()
    }

    /// Prints the JSON report, if any. Returns an error with the code of the first failure, even if
    /// standard output is closed.
    pub fn finish(self) -> CliResult {
        let json = json!({ "healthy": self.failures.is_empty(), "findings": self.all });
        let printed = self.output.result(&json, Vec::new);
        let Some(first) = self.failures.first() else { return printed };
        let count = self.failure_count();
        let all = self.all.len();
        Err(Error::new(first.code(), format!("{count} of {all} checks failed")).into())
    }

    fn add(&mut self, check: Check, status: &'static str, message: String, advice: Option<String>) {
        let check = match check {
            Check::Config => "config",
            Check::Store => "store",
            Check::Sessions => "sessions",
            Check::Plugins => "plugins",
            Check::Sandbox => "sandbox",
            Check::Model => "model",
        };
        if !self.output.json {
            // Newlines are removed, so that a plugin's text cannot look like another finding.
            let line = |status, check, text: &str| {
                format!("{status:9}{check:10}{}\n", text.replace('\n', " "))
            };
            let advice = advice.as_deref().map(|advice| line("", "", advice)).unwrap_or_default();
            let _ = self.output.text(&(line(status, check, &message) + &advice));
        }
        self.all.push(Finding { check, status, message, advice });
    }
}

/// Prefixes an error's message with what it is about.
pub fn with_subject(subject: String, error: Error) -> Error {
    Error::new(error.code(), format!("{subject}: {error}"))
}
