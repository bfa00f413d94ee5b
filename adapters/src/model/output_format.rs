//! Fits a turn's output schema to what each API takes.
//!
//! The runtime also tells the model the schema and checks the answer, so it is safe to send a looser
//! schema, or none.

use serde::Serialize;
use serde_json::{Map, Value};

/// The keywords that OpenAI's strict mode takes.
const STRICT_KEYWORDS: &[&str] = &[
    "$defs",
    "$ref",
    "$schema",
    "additionalProperties",
    "anyOf",
    "const",
    "description",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "items",
    "maxItems",
    "maximum",
    "minItems",
    "minimum",
    "multipleOf",
    "pattern",
    "properties",
    "required",
    "title",
    "type",
];
/// The formats that both vendors know.
const FORMATS: &[&str] =
    &["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"];
/// A schema without one of these allows any value, which neither vendor can enforce.
const TYPING_KEYWORDS: &[&str] = &["type", "anyOf", "oneOf", "$ref", "enum", "const"];

/// An output schema for either of OpenAI's APIs.
#[derive(Serialize)]
pub struct NamedSchema {
    name: &'static str,
    strict: bool,
    schema: Value,
}

impl NamedSchema {
    /// `None` unless the schema is for an object.
    pub fn new(schema: &str) -> Option<Self> {
        let schema = object_schema(schema)?;
        let strict = schema.get("anyOf").is_none() && is_strict(&schema);
        Some(Self { name: "output", strict, schema })
    }
}

/// The schema in the subset that the Messages API takes. `None` if that would forbid every sensible
/// answer, as it would for a map.
pub fn for_messages(schema: &str) -> Option<Value> {
    closed(&object_schema(schema)?)
}

fn object_schema(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(|schema: &Value| schema["type"] == "object")
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || list(&schema["type"]).iter().any(|it| it == name)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn values(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_object().into_iter().flat_map(Map::values)
}

fn is_known_format(format: &Value) -> bool {
    format.as_str().is_some_and(|format| FORMATS.contains(&format))
}

fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let mut names = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    let is_closed = schema["additionalProperties"] == false
        && schema["properties"].is_object()
        && names.all(|name| list(&schema["required"]).iter().any(|it| it == name));
    let inner = values(&schema["properties"]).chain(values(&schema["$defs"]));
    keywords.keys().all(|keyword| STRICT_KEYWORDS.contains(&keyword.as_str()))
        && ["type", "anyOf", "$ref"].iter().any(|keyword| keywords.contains_key(*keyword))
        && (!keywords.contains_key("$ref") || keywords.len() == 1)
        && keywords.get("format").is_none_or(is_known_format)
        && (!has_type(schema, "object") || is_closed)
        && (!has_type(schema, "array") || keywords.contains_key("items"))
        && inner.chain(list(&schema["anyOf"])).chain(keywords.get("items")).all(is_strict)
}

/// Drops the constraints that the API refuses, and forbids fields that the schema does not name.
fn closed(schema: &Value) -> Option<Value> {
    let keywords = schema.as_object()?;
    if !TYPING_KEYWORDS.iter().any(|keyword| keywords.contains_key(*keyword)) {
        return None;
    }
    let mut kept = Map::new();
    for (keyword, value) in keywords {
        let (keyword, value) = match keyword.as_str() {
            "allOf" | "patternProperties" | "prefixItems" => return None,
            "additionalProperties" if *value != false => return None,
            "anyOf" | "oneOf" => ("anyOf", list(value).iter().map(closed).collect::<Option<_>>()?),
            name @ ("properties" | "$defs" | "definitions") => {
                let inner = value.as_object()?.iter().map(|(name, it)| Some((name, closed(it)?)));
                (name, inner.collect::<Option<_>>()?)
            }
            "items" => ("items", closed(value)?),
            "format" if is_known_format(value) => ("format", value.clone()),
            "minItems" if *value == 0 || *value == 1 => ("minItems", value.clone()),
            name @ ("type" | "$ref" | "enum" | "const" | "required" | "title" | "description") => {
                (name, value.clone())
            }
            _ => continue,
        };
        kept.insert(keyword.to_owned(), value);
    }
    if has_type(schema, "object") {
        let properties = schema["properties"].as_object()?;
        let mut required = list(&schema["required"]).iter().filter_map(Value::as_str);
        let has_variants = kept.contains_key("anyOf") || kept.contains_key("$ref");
        if has_variants || !required.all(|name| properties.contains_key(name)) {
            return None;
        }
        kept.insert("additionalProperties".to_owned(), false.into());
    }
    Some(kept.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_field(field: Value) -> Value {
        json!({
            "type": "object", "properties": {"a": field}, "required": ["a"],
            "additionalProperties": false,
        })
    }

    #[test]
    fn openai_is_strict_only_where_the_schema_qualifies() {
        let text = || json!({"type": "string"});
        let optional =
            json!({"type": "object", "properties": {"a": text()}, "additionalProperties": false});
        let cases = [
            (with_field(text()), Some(true)),
            (with_field(json!({"type": "array", "items": with_field(text())})), Some(true)),
            (with_field(json!({"anyOf": [text(), {"type": "null"}]})), Some(true)),
            (with_field(json!({"type": "integer", "format": "uint32"})), Some(false)),
            (with_field(json!({"type": "object", "properties": {}})), Some(false)),
            (with_field(json!({"oneOf": [text()]})), Some(false)),
            (with_field(json!(true)), Some(false)),
            (optional, Some(false)),
            (json!({"type": "array", "items": text()}), None),
        ];
        for (schema, expected) in cases {
            let strict = NamedSchema::new(&schema.to_string()).map(|named| named.strict);
            assert_eq!(strict, expected, "{schema}");
        }
    }

    #[test]
    fn the_messages_api_gets_closed_objects_without_the_constraints_that_it_refuses() {
        let number = || json!({"type": "integer"});
        let open = json!({"type": "object", "properties": {"a": number()}, "required": ["a"]});
        let cases = [
            (json!({"type": "integer", "format": "uint32", "minimum": 0}), Some(number())),
            (open, Some(with_field(number()))),
            (json!({"oneOf": [number()]}), Some(json!({"anyOf": [number()]}))),
            (json!({"type": "object", "additionalProperties": number()}), None),
            (json!({"type": "object"}), None),
            (json!({}), None),
        ];
        for (field, expected) in cases {
            let schema = with_field(field).to_string();
            assert_eq!(for_messages(&schema), expected.map(with_field), "{schema}");
        }
    }
}
