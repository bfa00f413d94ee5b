//! Reads and parses incoming messages, within limits on their size and shape.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use onbook_protocol::{Error, ErrorCode, Limits};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::error::{INVALID_REQUEST, PARSE_ERROR, RpcError};

/// A JSON value of two bytes takes about this much memory once it is parsed, so the number of
/// values in a message is limited as well as its size.
const BYTES_PER_VALUE: usize = 128;
/// The limit on the number of values is never lower than this.
const MIN_VALUE_LIMIT: usize = 4096;

/// A client's response to one of our requests: its result, or the message of its error.
pub type ClientResponse = Result<Value, String>;

pub enum IncomingMessage {
    Call(IncomingCall),
    Response { id: Value, response: ClientResponse },
}

/// A request, or a notification if it has no id.
pub struct IncomingCall {
    pub id: Option<Value>,
    pub method: String,
    pub params: Params,
}

/// The params of a call, which are parsed only when they are needed.
#[derive(Serialize)]
pub struct Params(Option<Box<RawValue>>);

impl Params {
    /// The size of the params as JSON.
    pub fn bytes(&self) -> usize {
        self.0.as_deref().map_or(0, |raw| raw.get().len())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        let json = self.0.as_deref().map_or("{}", RawValue::get);
        serde_json::from_str(json).map_err(|error| {
            // Tracking the path allocates for each key, so only a failure pays for it.
            let mut parser = serde_json::Deserializer::from_str(json);
            let place = match serde_path_to_error::deserialize::<_, T>(&mut parser) {
                Err(error) if error.path().iter().len() > 0 => format!(" in {}", error.path()),
                _ => String::new(),
            };
            Error::invalid(format!("invalid params{place}: {error}")).into()
        })
    }
}

/// A line that is not a valid message. The client gets one error for it.
pub struct InvalidMessage {
    /// The id to send the error under, or `null`.
    pub id: Value,
    pub error: RpcError,
    /// If the line was a response, the id of our request, which must not be left waiting.
    pub responds_to: Option<u64>,
}

impl InvalidMessage {
    /// Recovers the id from the readable start of `line`, so that neither side waits for ever.
    fn new(line: &[u8], error: RpcError) -> Self {
        let mut partial = PartialEnvelope::default();
        let _ = serde_json::Deserializer::from_slice(line).deserialize_map(&mut partial);
        let id = partial.id.unwrap_or_default();
        if partial.has_outcome && !partial.has_method {
            // The id of a response is one of ours. An error under that id would look like the
            // response to one of the client's own requests.
            Self { id: Value::Null, error, responds_to: id.as_u64() }
        } else {
            Self { id, error, responds_to: None }
        }
    }
}

/// Reads the next line that is not blank. A line longer than `limit` is cut just past the limit.
pub fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Vec<u8>>> {
    const BOM_AND_CRLF_BYTES: u64 = 5;

    let max_read = (limit as u64).saturating_add(BOM_AND_CRLF_BYTES);
    let mut line = Vec::new();
    while input.take(max_read).read_until(b'\n', &mut line)? > 0 {
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        } else if line.len() > limit {
            input.skip_until(b'\n')?;
        }
        let text = strip_bom(&line);
        if text.len() > limit || !text.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
        line.clear();
    }
    Ok(None)
}

/// Parses one line. The line may exceed the size limit by `extra_bytes`.
pub fn parse(
    line: &[u8],
    limits: &Limits,
    extra_bytes: usize,
) -> Result<IncomingMessage, InvalidMessage> {
    let line = strip_bom(line);
    check_limits(line, limits, extra_bytes)
        .and_then(|()| parse_message(line))
        .map_err(|error| InvalidMessage::new(line, error))
}

/// Fails if some JSON is too long, too deep or has too many values.
pub fn check_limits(line: &[u8], limits: &Limits, extra_bytes: usize) -> Result<(), RpcError> {
    let exceeded = |message| Err(RpcError::new(INVALID_REQUEST, ErrorCode::LimitExceeded, message));
    let Limits { message_bytes, message_depth, .. } = *limits;
    if line.len() > message_bytes.saturating_add(extra_bytes) {
        return exceeded(format!("a message may have {message_bytes} bytes; send a shorter one"));
    }
    let shape = JsonShape::measure(line);
    if shape.depth > message_depth {
        return exceeded(format!("a message may be nested {message_depth} levels deep"));
    }
    let max_values = (message_bytes / BYTES_PER_VALUE).max(MIN_VALUE_LIMIT);
    if shape.values > max_values {
        let advice = "send large data as text";
        return exceeded(format!("a message may hold {max_values} JSON values; {advice}"));
    }
    Ok(())
}

/// The top-level fields of any JSON-RPC message.
#[derive(Deserialize)]
struct MessageEnvelope<'a> {
    jsonrpc: String,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn parse_message(line: &[u8]) -> Result<IncomingMessage, RpcError> {
    let text = str::from_utf8(line).map_err(|error| parse_error("UTF-8", error))?;
    let envelope = parse_envelope(text)?;
    if envelope.jsonrpc != "2.0" {
        return Err(invalid_request("`jsonrpc` must be \"2.0\""));
    }
    let invalid_id = || invalid_request("`id` must be text or a number");
    let id = envelope.id.map(|id| parse_id(id).ok_or_else(invalid_id)).transpose()?;

    if let Some(method) = envelope.method {
        let params = Params(envelope.params);
        return Ok(IncomingMessage::Call(IncomingCall { id, method, params }));
    }
    let response = match (envelope.error, envelope.result) {
        (Some(error), _) => Err(client_error_message(error)),
        (None, Some(result)) => {
            Ok(serde_json::from_str(result.get()).map_err(|error| parse_error("JSON", error))?)
        }
        (None, None) => return Err(invalid_request("it has no `method`")),
    };
    Ok(IncomingMessage::Response { id: id.unwrap_or_default(), response })
}

fn parse_envelope(text: &str) -> Result<MessageEnvelope<'_>, RpcError> {
    // Serde would also accept an array of the fields.
    let problem = if text.trim_ascii_start().starts_with('{') {
        match serde_json::from_str(text) {
            Ok(envelope) => return Ok(envelope),
            Err(error) => error.to_string(),
        }
    } else {
        "send one object on each line".to_owned()
    };
    // JSON-RPC has one code for text that is not JSON, and another for JSON that is not a request.
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Err(invalid_request(&problem)),
        Err(error) => Err(parse_error("JSON", error)),
    }
}

fn parse_error(format: &str, error: impl fmt::Display) -> RpcError {
    let message = format!("this is not {format} ({error}); send one object on each line");
    RpcError::new(PARSE_ERROR, ErrorCode::InvalidInput, message)
}

fn invalid_request(problem: &str) -> RpcError {
    let message = format!("this is not a JSON-RPC 2.0 request: {problem}");
    RpcError::new(INVALID_REQUEST, ErrorCode::InvalidInput, message)
}

fn strip_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// Reads a `null` field as `Some`, so that it differs from a missing one.
fn keep_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// Returns `None` unless the id is a string, a number or `null`.
fn parse_id(id: &RawValue) -> Option<Value> {
    if id.get().starts_with(['[', '{', 't', 'f']) {
        return None;
    }
    serde_json::from_str(id.get()).ok()
}

fn client_error_message(error: &RawValue) -> String {
    #[derive(Deserialize)]
    struct ClientError {
        message: String,
    }

    match serde_json::from_str::<ClientError>(error.get()) {
        Ok(error) => error.message,
        Err(_) => "the client failed".to_owned(),
    }
}

/// The nesting depth of some JSON and its number of values, measured without parsing it.
struct JsonShape {
    depth: usize,
    /// An empty array or object counts twice.
    values: usize,
}

impl JsonShape {
    fn measure(json: &[u8]) -> Self {
        let mut shape = Self { depth: 0, values: 1 };
        let mut level = 0_usize;
        let mut in_string = false;
        let mut bytes = json.iter();
        while let Some(byte) = bytes.next() {
            match (in_string, byte) {
                (true, b'\\') => {
                    bytes.next();
                }
                (_, b'"') => in_string = !in_string,
                (false, b'[' | b'{') => {
                    level += 1;
                    shape.depth = shape.depth.max(level);
                    shape.values += 1;
                }
                (false, b']' | b'}') => level = level.saturating_sub(1),
                (false, b',') => shape.values += 1,
                _ => {}
            }
        }
        shape
    }
}

/// The top-level fields of an invalid message, up to the point where parsing it fails.
#[derive(Default)]
struct PartialEnvelope {
    id: Option<Value>,
    has_method: bool,
    /// Whether it has a `result` or an `error`.
    has_outcome: bool,
}

impl<'de> Visitor<'de> for &mut PartialEnvelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.has_method |= key == "method";
            self.has_outcome |= key == "result" || key == "error";
            if key == "id" {
                self.id = parse_id(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
