//! Encodes outgoing messages.

use agent_client_protocol_schema::v1::Error as WireError;
use onbook_protocol::{Error, ErrorCode};
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::OwnedSemaphorePermit;

use super::error::RpcError;

/// The outcome of a method.
pub type RpcResult<T = Reply> = Result<T, RpcError>;

/// The encoded result of a method that has succeeded.
pub struct Reply {
    pub result: Box<RawValue>,
    /// Notifications to send straight after the response.
    pub notifications: Outbox,
    /// Held until a large response has been encoded. It limits how many exist at once.
    pub large_response_permit: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub fn from_raw(result: Box<RawValue>) -> Self {
        Self { result, notifications: Outbox::default(), large_response_permit: None }
    }

    pub fn json(result: impl Serialize) -> RpcResult {
        let result = serde_json::value::to_raw_value(&result).map_err(|error| {
            Error::new(ErrorCode::Internal, format!("the result cannot be encoded: {error}"))
        })?;
        Ok(Self::from_raw(result))
    }

    /// The result of a method that returns nothing: `{}`.
    pub fn empty() -> RpcResult {
        Self::json(serde_json::Map::new())
    }
}

/// A buffer of encoded messages, each ending in a newline.
#[derive(Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
}

#[derive(Serialize)]
struct RequestFrame<'a, T> {
    jsonrpc: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: T,
}

#[derive(Serialize)]
struct ResponseFrame<'a> {
    jsonrpc: &'a str,
    id: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a WireError>,
}

impl Outbox {
    pub fn notify(&mut self, method: &str, params: &impl Serialize) {
        self.push(&RequestFrame { jsonrpc: "2.0", id: None, method, params });
    }

    pub fn request(&mut self, id: u64, method: &str, params: &impl Serialize) {
        self.push(&RequestFrame { jsonrpc: "2.0", id: Some(id), method, params });
    }

    pub fn respond(&mut self, id: &Value, outcome: Result<&RawValue, &RpcError>) {
        let error = outcome.err().map(RpcError::wire);
        self.push(&ResponseFrame { jsonrpc: "2.0", id, result: outcome.ok(), error });
    }

    /// Adds a message that is already encoded.
    pub fn push_line(&mut self, line: &str) {
        self.bytes.extend_from_slice(line.as_bytes());
        self.bytes.push(b'\n');
    }

    fn push(&mut self, message: &impl Serialize) {
        let start = self.bytes.len();
        match serde_json::to_writer(&mut self.bytes, message) {
            Ok(()) => self.bytes.push(b'\n'),
            Err(error) => {
                self.bytes.truncate(start);
                tracing::error!("a message to the client could not be encoded: {error}");
            }
        }
    }
}
