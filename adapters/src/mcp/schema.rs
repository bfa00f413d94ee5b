//! Rewrites a server's schema so that strict providers accept it, since one that they refuse would
//! fail every request. The result only ever allows more: the server still checks its own arguments.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::names;

const NOT_AT_ROOT: [&str; 8] =
    ["$schema", "$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"];
/// Keywords that hold one schema or a list of them.
const NESTED: [&str; 7] =
    ["items", "prefixItems", "additionalProperties", "not", "allOf", "anyOf", "oneOf"];
/// Keywords that hold schemas by name.
const NAMED: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// Makes the schema a plain object with properties.
pub fn normalize(schema: Value) -> Value {
    let mut root = if schema.is_object() { schema } else { json!({}) };
    let (properties, required) = flatten(&root);
    if let Value::Object(root) = &mut root {
        root.retain(|key, _| !NOT_AT_ROOT.contains(&&**key));
    }
    root["type"] = "object".into();
    root["properties"] = properties.into();
    root["required"] = required.into();
    repair(&mut root);
    root
}

/// Renames the properties of a [`normalize`] schema that Anthropic would refuse, such as `$filter`.
/// Gives the server's name for each new one.
pub fn rename(schema: &mut Value) -> BTreeMap<String, String> {
    let Some(properties) = schema["properties"].as_object_mut() else { return BTreeMap::new() };
    let given: Vec<_> = properties.keys().cloned().collect();
    let accepted = names::sanitize(given.iter().map(String::as_str), "", ".-");
    let renamed: BTreeMap<_, _> =
        given.into_iter().zip(accepted).filter(|(old, new)| old != new).collect();
    for (old, new) in &renamed {
        let property = properties.remove(old).unwrap_or_default();
        properties.insert(new.clone(), property);
    }
    for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(new) = name.as_str().and_then(|old| renamed.get(old)) {
            *name = new.as_str().into();
        }
    }
    renamed.into_iter().map(|(old, new)| (new, old)).collect()
}

/// The properties of a schema and of its branches, and those that are required in every case.
fn flatten(root: &Value) -> (Map<String, Value>, Vec<Value>) {
    let branches = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(|key| list(&root[key]).iter().map(move |branch| (branch, key == "allOf")));
    let mut choices = BTreeMap::<_, Vec<_>>::new();
    let mut required = Vec::new();
    let mut followed = BTreeSet::new();
    for (part, always) in [(root, true)].into_iter().chain(branches) {
        let pointer = part["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        let pointer = pointer.filter(|pointer| followed.insert(*pointer));
        for part in [part].into_iter().chain(pointer.and_then(|it| root.pointer(it))) {
            for (name, schema) in part["properties"].as_object().into_iter().flatten() {
                choices.entry(name).or_default().push(schema);
            }
            required.extend(list(&part["required"]).iter().filter(|_| always).cloned());
        }
    }
    let property = |(name, mut choices): (&String, Vec<&Value>)| {
        choices.dedup();
        let schema =
            if let [one] = choices[..] { one.clone() } else { json!({ "anyOf": choices }) };
        (name.clone(), schema)
    };
    (choices.into_iter().map(property).collect(), required)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn repair(schema: &mut Value) {
    let object = match schema {
        Value::Object(object) => object,
        Value::Array(schemas) => {
            for schema in schemas {
                repair(schema);
            }
            return;
        }
        _ => return,
    };
    repair_keywords(object);
    for (key, value) in object {
        match value {
            Value::Object(named) if NAMED.contains(&&**key) => {
                for schema in named.values_mut() {
                    repair(schema);
                }
            }
            _ if NESTED.contains(&&**key) => repair(value),
            _ => {}
        }
    }
}

fn repair_keywords(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        let mut seen = BTreeSet::new();
        names.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
    }
    // Older drafts have flags where today's has a list or a number.
    schema.retain(|key, value| match &**key {
        "required" => value.as_array().is_some_and(|names| !names.is_empty()),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "description" | "title" => value.is_string(),
        _ => true,
    });
    let is_array = schema
        .get("type")
        .is_some_and(|kind| kind == "array" || list(kind).iter().any(|it| it == "array"));
    if is_array {
        let items = schema.entry("items").or_insert(Value::Null);
        match items {
            Value::Object(_) => {}
            Value::Array(tuple) if !tuple.is_empty() => *items = json!({ "anyOf": items.take() }),
            _ => *items = json!({}),
        }
    }
}
