//! The host's own fields in a request's body.

use std::{fmt, sync::Arc};

use onbook_protocol::{Error, Hash, Result};
use serde::Serialize;
use serde_json::{Map, Value};

/// Fields that carry the conversation, or that would change how it is stored or answered.
const RESERVED: &[&str] = &[
    "background",
    "conversation",
    "input",
    "instructions",
    "messages",
    "model",
    "n",
    "previous_response_id",
    "store",
    "stream",
    "system",
    "tool_choice",
    "tools",
];
/// Onbook plans compactions by the cap, so it must know it.
const CAPS: &[&str] = &["max_completion_tokens", "max_output_tokens", "max_tokens"];
const DIGEST_CHARS: usize = 12;

#[derive(Clone, Default, PartialEq)]
pub struct ExtraBody(Option<Arc<ExtraFields>>);

#[derive(PartialEq)]
struct ExtraFields {
    fields: Map<String, Value>,
    digest: String,
}

impl ExtraBody {
    pub fn extend(&mut self, more: Map<String, Value>) -> Result<()> {
        for key in more.keys().map(String::as_str) {
            let advice = match key {
                _ if CAPS.contains(&key) => "set max_output_tokens for the model instead",
                _ if RESERVED.contains(&key) => "Onbook decides that field, so remove it",
                _ => continue,
            };
            return Err(Error::invalid(format!("extra_body cannot have `{key}`: {advice}")));
        }
        let mut fields = self.0.as_ref().map(|it| it.fields.clone()).unwrap_or_default();
        fields.extend(more);
        if !fields.is_empty() {
            let mut digest =
                Hash::of(Value::from(fields.clone()).to_string().as_bytes()).to_string();
            digest.truncate(DIGEST_CHARS);
            self.0 = Some(ExtraFields { fields, digest }.into());
        }
        Ok(())
    }

    /// A short hash of the fields, which may be too long or too private to store with each request.
    pub fn digest(&self) -> Option<&str> {
        self.0.as_ref().map(|extra| extra.digest.as_str())
    }

    /// The start of a body: the fields of `head` and these, in an object that is not yet closed.
    pub fn open_object(&self, head: &impl Serialize) -> String {
        let json = match &self.0 {
            None => serde_json::to_string(head),
            Some(extra) => serde_json::to_value(head).map(|mut head| {
                for (key, value) in &extra.fields {
                    merge(&mut head[key], value);
                }
                head.to_string()
            }),
        };
        let mut json = json.expect("a request's settings are a struct of plain values");
        json.pop();
        json
    }
}

/// Where both have a field, objects are joined key by key and lists item by item. Otherwise Onbook's
/// value stays, since a session's or a turn's setting is more specific than a provider's.
fn merge(own: &mut Value, extra: &Value) {
    match (own, extra) {
        (own @ Value::Null, extra) => *own = extra.clone(),
        (Value::Object(own), Value::Object(extra)) => {
            for (key, value) in extra {
                own.entry(key).or_insert_with(|| value.clone());
            }
        }
        (Value::Array(own), Value::Array(extra)) => {
            for item in extra {
                if !own.contains(item) {
                    own.push(item.clone());
                }
            }
        }
        _ => {}
    }
}

impl fmt::Debug for ExtraBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().flat_map(|extra| extra.fields.keys())).finish()
    }
}
