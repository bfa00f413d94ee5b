//! The methods, who may call each, and every leaf of the schema of Onbook's own.

use onbook::acp::{Method, schema};
use serde_json::{Value, json};

use super::Facts;

pub fn facts() -> Facts {
    let allowed = |method: &Method| format!("{} is for {}", method.name(), json!(method.role()));
    let mut facts = Method::ALL.iter().map(allowed).collect();
    add_leaves(&mut facts, "", &schema());
    facts
}

/// Leaves out prose, and the order of lists.
fn add_leaves(facts: &mut Facts, path: &str, value: &Value) {
    match value {
        Value::Object(fields) => {
            let is_prose = |name: &str, value: &Value| name == "description" && value.is_string();
            for (name, value) in fields.iter().filter(|(name, value)| !is_prose(name, value)) {
                add_leaves(facts, &format!("{path}/{name}"), value);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| add_leaves(facts, path, item)),
        leaf => _ = facts.insert(format!("{path} = {leaf}")),
    }
}
