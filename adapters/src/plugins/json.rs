//! Reads the JSON of manifests, hooks and MCP servers.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::fs::FileError;

/// Parses a file that must hold one JSON object.
pub fn parse_object(text: &str) -> Result<Map<String, Value>, FileError> {
    serde_json::from_str(text).map_err(FileError::Json)
}

/// Deserializes an object. The error names the key that is wrong.
pub fn from_object<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    if !value.is_object() {
        return Err("it is not an object".into());
    }
    serde_path_to_error::deserialize(value).map_err(|cause| cause.to_string())
}

/// Whether a value is anything but null, `false` or an empty collection.
pub fn declares_something(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}
