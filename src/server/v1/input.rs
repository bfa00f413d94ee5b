//! What a handler takes from a request. Each type both parses itself and describes itself.

use onbook_protocol::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{call::ApiRequest, openapi::Operation};

pub trait RouteInput: Sized {
    fn parse(call: &ApiRequest) -> Result<Self>;

    fn describe(operation: &mut Operation<'_>);
}

/// The query string.
pub struct Query<T>(pub T);

/// The body. An empty one counts as `{}`.
pub struct Body<T>(pub T);

/// The body on a web stream, where a query string is ignored.
pub struct WebBody<T>(pub T);

/// Nothing, on a web stream.
pub struct IgnoredInput;

impl RouteInput for IgnoredInput {
    fn parse(_: &ApiRequest) -> Result<Self> {
        Ok(Self)
    }

    fn describe(_: &mut Operation<'_>) {}
}

/// A request with no query string, and no field in its body.
impl RouteInput for () {
    fn parse(call: &ApiRequest) -> Result<Self> {
        let body: Map<String, Value> = parse_body(call)?;
        refuse_any(&query_fields(call)?, "query")?;
        refuse_any(&body, "body")
    }

    fn describe(_: &mut Operation<'_>) {}
}

impl<T: DeserializeOwned + JsonSchema> RouteInput for Query<T> {
    fn parse(call: &ApiRequest) -> Result<Self> {
        deserialize(Value::Object(query_fields(call)?), "query").map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

impl<T: DeserializeOwned + JsonSchema> RouteInput for Body<T> {
    fn parse(call: &ApiRequest) -> Result<Self> {
        refuse_any(&query_fields(call)?, "query")?;
        parse_body(call).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>();
    }
}

impl<T: DeserializeOwned + JsonSchema> RouteInput for WebBody<T> {
    fn parse(call: &ApiRequest) -> Result<Self> {
        parse_body(call).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>();
    }
}

fn parse_body<T: DeserializeOwned>(call: &ApiRequest) -> Result<T> {
    let json = call.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&call.body).trim_ascii();
    let json = if json.is_empty() { b"{}" } else { json };
    // Serde would also accept an array of the fields.
    if !json.starts_with(b"{") {
        return Err(Error::invalid("the body must be a JSON object"));
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    let parsed = deserialize(&mut parser, "body")?;
    parser.end().map_err(|error| Error::invalid(format!("invalid body: {error}")))?;
    Ok(parsed)
}

fn deserialize<'de, T: DeserializeOwned>(from: impl Deserializer<'de>, what: &str) -> Result<T> {
    serde_path_to_error::deserialize(from)
        .map_err(|error| Error::invalid(format!("invalid {what}: {error}")))
}

/// The fields of any query that can be numbers.
const NUMBERS: [&str; 4] = ["from", "generation", "limit", "to"];

/// `groupBy` is the only list.
fn query_fields(call: &ApiRequest) -> Result<Map<String, Value>> {
    let mut fields = Map::new();
    for (name, text) in form_urlencoded::parse(call.head.uri.query().unwrap_or_default().as_bytes())
    {
        if name == "groupBy" {
            if let Value::Array(list) = fields.entry(name).or_insert(Value::Array(Vec::new())) {
                list.extend(text.split(',').map(Value::from));
            }
            continue;
        }
        let number = text.parse::<u64>().ok().filter(|_| NUMBERS.contains(&&*name));
        if fields.insert(name.to_string(), number.map_or(text.into(), Value::from)).is_some() {
            return Err(Error::invalid(format!("the query has {} twice", Error::quote(&name))));
        }
    }
    Ok(fields)
}

fn refuse_any(fields: &Map<String, Value>, what: &str) -> Result<()> {
    match fields.keys().next() {
        Some(name) => {
            Err(Error::invalid(format!("invalid {what}: unknown field {}", Error::quote(name))))
        }
        None => Ok(()),
    }
}
