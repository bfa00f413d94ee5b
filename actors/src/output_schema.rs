//! The JSON Schema that a turn's answer must fit.

use std::sync::Arc;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use onbook_protocol::{Error, Result, Text};
use serde_json::Value;

const MAX_SCHEMA_BYTES: usize = 256 * 1024;
const MAX_PROBLEM_BYTES: usize = 2000;
/// How many pairs of a subschema and a value one check may visit, and how deep it may nest them.
const MAX_VISITS: usize = 1_000_000;
const MAX_DEPTH: usize = 200;
const LOCATION: &str = "onbook:///output";

/// Keywords whose subschemas apply to the value itself, and to its items or fields.
const IN_PLACE: &[&str] = &["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const IN_PLACE_BY_NAME: &[&str] = &["dependentSchemas", "dependencies"];
const FOR_CHILDREN: &[&str] = &[
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
];

/// A schema that is known to be valid.
#[derive(Clone)]
pub struct OutputSchema {
    text: Text,
    compiled: Arc<(Value, Schemas, SchemaIndex)>,
}

impl OutputSchema {
    pub fn new(schema: Value) -> Result<Self> {
        let invalid = |problem: String| Error::invalid(format!("the output schema {problem}"));
        let text = Text::from(schema.to_string());
        if !schema.is_object() {
            return Err(invalid("must be a JSON object".to_owned()));
        }
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(invalid(format!("may have {MAX_SCHEMA_BYTES} bytes")));
        }
        check_references(&schema, &schema).map_err(invalid)?;
        if !is_cheap(&schema, &Value::Null) {
            return Err(invalid("refers to itself without end, or too often".to_owned()));
        }
        let mut compiler = Compiler::new();
        // The default loader would read this machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut schemas = Schemas::new();
        let not_valid = |error| invalid(format!("is not valid: {}", brief(&format!("{error:#}"))));
        compiler.add_resource(LOCATION, schema.clone()).map_err(not_valid)?;
        let index = compiler.compile(LOCATION, &mut schemas).map_err(not_valid)?;
        Ok(Self { text, compiled: (schema, schemas, index).into() })
    }

    pub fn text(&self) -> &Text {
        &self.text
    }

    /// The value in a model's answer, or what is wrong with it.
    pub fn check(&self, answer: &str) -> Result<Value, String> {
        let value: Value = serde_json::from_str(without_fence(answer.trim()))
            .map_err(|error| format!("it is not one JSON value: {error}"))?;
        let (schema, schemas, index) = &*self.compiled;
        if !is_cheap(schema, &value) {
            return Err("it is too large or too deeply nested to be checked".to_owned());
        }
        match schemas.validate(&value, *index) {
            Ok(()) => Ok(value),
            Err(error) => {
                let problems = Vec::from_iter(error.causes.iter().map(ToString::to_string));
                Err(brief(&problems.join("; ")))
            }
        }
    }
}

impl std::fmt::Debug for OutputSchema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.text.fmt(f)
    }
}

/// The content of a Markdown code block that is the whole answer.
fn without_fence(answer: &str) -> &str {
    let inner = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inner.and_then(|inner| inner.split_once('\n')).map_or(answer, |(_language, code)| code)
}

fn brief(problem: &str) -> String {
    let line = Vec::from_iter(problem.split_whitespace()).join(" ").replace(LOCATION, "");
    line[..line.floor_char_boundary(MAX_PROBLEM_BYTES)].to_owned()
}

/// Allows only references to a place in the schema itself, since those are what [`is_cheap`] follows.
fn check_references(root: &Value, part: &Value) -> Result<(), String> {
    let is_draft_4 = root["$schema"].as_str().is_some_and(|draft| draft.contains("draft-04"));
    for (keyword, value) in part.as_object().into_iter().flatten() {
        let Some(target) = value.as_str() else { continue };
        let is_allowed = match keyword.as_str() {
            "$ref" => resolve(root, target).is_some(),
            "$dynamicRef" | "$recursiveRef" => false,
            "$id" => std::ptr::eq(root, part),
            "id" => std::ptr::eq(root, part) || !is_draft_4,
            _ => true,
        };
        if !is_allowed {
            return Err(format!(
                "has `{keyword}` {}; only a `$ref` to a place in the schema, such as \
                 \"#/$defs/name\", can be followed",
                Error::quote(target)
            ));
        }
    }
    children(part).try_for_each(|child| check_references(root, child))
}

fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8().ok()?)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten())
}

/// Whether validating `value` takes bounded time. A small schema can take exponential time through
/// its references, and a user may send one.
fn is_cheap(root: &Value, value: &Value) -> bool {
    let mut pending = vec![(root, value, 0)];
    let mut visits = 0;
    while let Some((schema, value, depth)) = pending.pop() {
        let one_or_many = |keyword: &&str| match &schema[*keyword] {
            Value::Array(all) => all.as_slice(),
            Value::Null => &[],
            one => std::slice::from_ref(one),
        };
        let referenced = schema["$ref"].as_str().and_then(|target| resolve(root, target));
        let by_name = IN_PLACE_BY_NAME.iter().flat_map(|keyword| children(&schema[*keyword]));
        let in_place = IN_PLACE.iter().flat_map(one_or_many).chain(by_name).chain(referenced);
        let for_children =
            FOR_CHILDREN.iter().flat_map(one_or_many).chain(children(&schema["patternProperties"]));
        let fields = value.as_object().into_iter().flatten();
        let next = in_place
            .map(|inner| (inner, value))
            .chain(for_children.flat_map(|inner| children(value).map(move |child| (inner, child))))
            .chain(fields.map(|(name, field)| (&schema["properties"][name], field)));
        for (inner, value) in next {
            visits += 1;
            if visits > MAX_VISITS || depth > MAX_DEPTH {
                return false;
            }
            if inner.is_object() {
                pending.push((inner, value, depth + 1));
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_one_value_that_fits_with_or_without_a_code_fence() {
        let schema = json!({
            "type": "object",
            "properties": { "count": { "$ref": "#/$defs/count" } },
            "required": ["count"],
            "$defs": { "count": { "type": "integer" } },
        });
        let schema = OutputSchema::new(schema).unwrap();
        for answer in [" {\"count\": 2}\n", "```json\n{\"count\": 2}\n```"] {
            assert_eq!(schema.check(answer), Ok(json!({ "count": 2 })));
        }
        for (answer, problem) in [
            ("Sure: {\"count\": 2}", "not one JSON value"),
            ("{}", "missing properties 'count'"),
            ("{\"count\": \"two\"}", "/count"),
        ] {
            let found = schema.check(answer).unwrap_err();
            assert!(found.contains(problem), "{found}");
        }
    }

    #[test]
    fn a_bad_schema_is_refused_with_its_fault() {
        let cases = [
            (json!("object"), "must be a JSON object"),
            (json!({ "type": "text" }), "/type"),
            (json!({ "properties": { "a": { "pattern": "(" } } }), "pattern"),
            (json!({ "$ref": "file:///schema.json" }), "`$ref` \"file:///schema.json\""),
            (json!({ "$schema": "file:///schema.json" }), "is not valid"),
            (json!({ "items": { "$ref": "#/$defs/none" } }), "#/$defs/none"),
            (json!({ "items": { "$id": "other" } }), "`$id`"),
            (json!({ "allOf": [{ "$ref": "#" }] }), "without end"),
        ];
        for (schema, fault) in cases {
            let error = OutputSchema::new(schema).unwrap_err().to_string();
            assert!(error.starts_with("the output schema ") && error.contains(fault), "{error}");
        }
    }

    #[test]
    fn a_check_that_would_take_exponential_time_is_refused() {
        let nested = json!({ "items": { "$ref": "#" } });
        let schema = OutputSchema::new(json!({ "allOf": [nested, nested] })).unwrap();
        assert!(schema.check("[[[]]]").is_ok());
        let deep = "[".repeat(50) + &"]".repeat(50);
        assert!(schema.check(&deep).unwrap_err().contains("too deeply nested"));
    }
}
