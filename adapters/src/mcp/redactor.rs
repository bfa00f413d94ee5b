//! Removes a server's secrets from its error text.

use std::sync::Arc;

use serde_json::Value;

use crate::secrets;

/// The most of a server's text that is quoted in a message.
const MAX_QUOTE_BYTES: usize = 2000;

/// Redacts the secrets that one server was given.
#[derive(Clone)]
pub struct Redactor(pub Arc<[String]>);

impl Redactor {
    pub fn redact(&self, text: &str) -> String {
        secrets::redact(text, &*self.0)
    }

    /// Redacts every string and key in `value`.
    pub fn redact_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redact(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.redact_json(item)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, value)| (self.redact(&key), self.redact_json(value)))
                .collect(),
            other => other,
        }
    }

    /// The start of a server's text, redacted and on one line.
    pub fn quote(&self, text: &str) -> String {
        let mut text = self.redact(text.trim());
        text.truncate(text.floor_char_boundary(MAX_QUOTE_BYTES));
        text.replace(char::is_control, " ")
    }
}
