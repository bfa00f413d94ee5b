//! The ACP methods, the role that may call each, and every leaf of the schema of Onbook's
//! extensions.

use onbook::acp::{Method, schema};
use serde_json::{Value, json};

use super::snapshot::Facts;

pub fn facts() -> Facts {
    let allowed = |method: &Method| format!("{} is for {}", method.name(), json!(method.role()));
    let mut facts = Method::ALL.iter().map(allowed).collect();
    add_leaves(&mut facts, "", &schema());
    facts
}

/// Adds a fact for each leaf of `value`, ignoring descriptions and the order of arrays.
fn add_leaves(facts: &mut Facts, path: &str, value: &Value) {
    match value {
        Value::Object(fields) => {
            let is_prose = |name: &str, value: &Value| name == "description" && value.is_string();
            for (name, value) in fields.iter().filter(|(name, value)| !is_prose(name, value)) {
                add_leaves(facts, &format!("{path}/{name}"), value);
            }
        }
        Value::Array(items) => {
            for item in items {
                add_leaves(facts, path, item);
            }
        }
        leaf => {
            facts.insert(format!("{path} = {leaf}"));
        }
    }
}
