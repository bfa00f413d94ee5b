//! Reads arguments as the model meant them, where the tool's schema leaves only one meaning.

use serde_json::Value;

/// The arguments with each quoted number, boolean, list or object unquoted where the schema allows
/// that and no string. `None` if there is none.
pub fn unquoted(arguments: &str, schema_json: &str) -> Option<String> {
    let mut arguments: Value = serde_json::from_str(arguments).ok()?;
    if !has_quoted_value(&arguments) {
        return None;
    }
    let schema: Value = serde_json::from_str(schema_json).ok()?;
    unquote(&mut arguments, &[&schema], &schema).then(|| arguments.to_string())
}

fn quoted_value(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(|value: &Value| !value.is_string() && !value.is_null())
}

fn has_quoted_value(value: &Value) -> bool {
    match value {
        Value::String(text) => quoted_value(text).is_some(),
        Value::Array(items) => items.iter().any(has_quoted_value),
        Value::Object(fields) => fields.values().any(has_quoted_value),
        _ => false,
    }
}

/// Returns whether anything changed. `value` may fit any of `schemas`.
fn unquote(value: &mut Value, schemas: &[&Value], root: &Value) -> bool {
    let schemas = alternatives(schemas, root);
    let mut has_changed = false;
    if let Some(meant) = value.as_str().and_then(quoted_value) {
        let allows_string = schemas.iter().any(|it| it["type"].is_null() || has_type(it, "string"));
        if !allows_string && schemas.iter().any(|schema| fits(&meant, schema)) {
            *value = meant;
            has_changed = true;
        }
    }
    let inner = |pick: &dyn for<'s> Fn(&'s Value) -> &'s Value| {
        Vec::from_iter(schemas.iter().map(|schema| pick(schema)).filter(|it| it.is_object()))
    };
    match value {
        Value::Array(items) => {
            let schemas = inner(&|schema| &schema["items"]);
            for item in items {
                has_changed |= unquote(item, &schemas, root);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                has_changed |= unquote(field, &inner(&|schema| &schema["properties"][name]), root);
            }
        }
        _ => {}
    }
    has_changed
}

/// The schemas with one level of `anyOf` and `oneOf` spread out, and local references followed.
fn alternatives<'a>(schemas: &[&'a Value], root: &'a Value) -> Vec<&'a Value> {
    let follow = |schema: &'a Value| {
        let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        pointer.and_then(|pointer| root.pointer(pointer)).unwrap_or(schema)
    };
    let mut all: Vec<&Value> = Vec::new();
    for schema in schemas.iter().map(|schema| follow(schema)) {
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        for option in options.map_or(std::slice::from_ref(schema), Vec::as_slice).iter().map(follow)
        {
            if !all.iter().any(|known| std::ptr::eq(*known, option)) {
                all.push(option);
            }
        }
    }
    all
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name
        || schema["type"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
}

fn fits(value: &Value, schema: &Value) -> bool {
    match value {
        Value::Number(number) => {
            has_type(schema, "number") || (!number.is_f64() && has_type(schema, "integer"))
        }
        Value::Bool(_) => has_type(schema, "boolean"),
        Value::Array(_) => has_type(schema, "array"),
        Value::Object(_) => has_type(schema, "object"),
        Value::String(_) | Value::Null => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quoted_value_is_unquoted_only_where_no_string_is_allowed() {
        let integer = json!({ "type": "integer" });
        let cases = [
            (json!({ "type": ["integer", "null"] }), json!("20"), Some(json!(20))),
            (json!({ "type": "number" }), json!(" 1.5"), Some(json!(1.5))),
            (json!({ "type": "boolean" }), json!("true"), Some(json!(true))),
            (json!({ "anyOf": [integer, { "type": "null" }] }), json!("2"), Some(json!(2))),
            (json!({ "$ref": "#/$defs/count" }), json!("2"), Some(json!(2))),
            (
                json!({ "type": "array", "items": integer }),
                json!("[\"1\", 2]"),
                Some(json!([1, 2])),
            ),
            (integer.clone(), json!("1.5"), None),
            (integer.clone(), json!("twenty"), None),
            (integer.clone(), json!(20), None),
            (json!({ "type": "string" }), json!("20"), None),
            (json!({ "type": ["string", "integer"] }), json!("20"), None),
            (json!({}), json!("20"), None),
        ];
        for (field, given, expected) in cases {
            let schema = json!({ "properties": { "a": field }, "$defs": { "count": integer } });
            let found = unquoted(&json!({ "a": given }).to_string(), &schema.to_string());
            assert_eq!(found, expected.map(|it| json!({ "a": it }).to_string()), "{field} {given}");
        }
    }
}
