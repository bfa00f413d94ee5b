//! Reads the fields of a JSON-RPC message that decide which event stream it belongs to.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::server::error::HttpError;

#[derive(Deserialize)]
pub struct RoutingEnvelope<'a> {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RoutingParams {
    session_id: String,
}

impl<'a> RoutingEnvelope<'a> {
    /// Parses a message from the client.
    pub fn parse(message: &'a [u8]) -> Result<Self, HttpError> {
        let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
        if message.trim_ascii_start().starts_with(b"[") {
            let message = "batches are not supported; send one message in each request";
            return Err(HttpError::invalid(StatusCode::NOT_IMPLEMENTED, message));
        }
        serde_json::from_slice(message).map_err(|error| {
            HttpError::bad_request(format!("this is not a JSON-RPC message: {error}"))
        })
    }

    pub fn is_request(&self, method: &str) -> bool {
        self.id.is_some() && self.method.as_deref() == Some(method)
    }

    /// The `sessionId` in the message's params.
    pub fn session_id(&self) -> Option<String> {
        let params: RoutingParams = serde_json::from_str(self.params?.get()).ok()?;
        Some(params.session_id)
    }
}
