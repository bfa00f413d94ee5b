//! The headers of streamable HTTP.

use axum::http::{HeaderName, request::Parts};

use crate::server::error::HttpError;

pub const CONNECTION_ID_HEADER: HeaderName = HeaderName::from_static("acp-connection-id");
const SESSION_ID_HEADER: HeaderName = HeaderName::from_static("acp-session-id");

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// The limit on the id of a request or a session. Both stay in memory until the response is sent.
const MAX_ID_BYTES: usize = 256;

pub fn header_text<'a>(request: &'a Parts, name: &HeaderName) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

/// The value of `Acp-Session-Id`.
pub fn session_id(request: &Parts) -> Result<Option<&str>, HttpError> {
    let id = header_text(request, &SESSION_ID_HEADER);
    if let Some(id) = id {
        check_id_length(id)?;
    }
    Ok(id)
}

pub fn check_id_length(id: &str) -> Result<(), HttpError> {
    if id.len() > MAX_ID_BYTES {
        return Err(HttpError::bad_request(format!("an id may have {MAX_ID_BYTES} bytes")));
    }
    Ok(())
}
