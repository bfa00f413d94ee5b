//! Errors with their HTTP statuses, and how ACP's transports send them.

use std::collections::BTreeMap;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use onbook_protocol::{Error, ErrorCode, ErrorDetail};
use parking_lot::Mutex;
use serde_json::{Value, json};

const RPC_AUTH_REQUIRED: i32 = -32000;
const RPC_INVALID_REQUEST: i32 = -32600;
const RPC_INTERNAL_ERROR: i32 = -32603;

/// An error with its status. As a response, it has a JSON-RPC error as its body, which the HTTP API does not use.
#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub error: Error,
}

impl HttpError {
    pub fn invalid(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, error: Error::invalid(message) }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::invalid(StatusCode::BAD_REQUEST, message)
    }

    pub fn unauthorized() -> Self {
        let message =
            "the token is missing, wrong, expired or revoked; send `Authorization: Bearer TOKEN`";
        Self { status: StatusCode::UNAUTHORIZED, error: Error::new(ErrorCode::Forbidden, message) }
    }

    pub fn too_large(limit: usize) -> Self {
        let message = format!("a message may have {limit} bytes; send a shorter one");
        let error = Error::new(ErrorCode::LimitExceeded, message);
        Self { status: StatusCode::PAYLOAD_TOO_LARGE, error }
    }

    /// The error as a JSON-RPC response to the request `id`.
    pub fn to_json_rpc(&self, id: &Value) -> String {
        let rpc_code = match self.status {
            StatusCode::UNAUTHORIZED => RPC_AUTH_REQUIRED,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::FORBIDDEN => RPC_INTERNAL_ERROR,
            status if status.is_client_error() => RPC_INVALID_REQUEST,
            _ => RPC_INTERNAL_ERROR,
        };
        let error = json!({
            "code": rpc_code,
            "message": self.error.to_string(),
            "data": { "code": self.error.code() },
        });
        json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string()
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        use ErrorCode::*;
        let status = match error.code() {
            InvalidInput | ModeNotFound | ProfileNotFound | PluginInvalid | ExportInvalid => {
                StatusCode::BAD_REQUEST
            }
            Forbidden => StatusCode::FORBIDDEN,
            SessionNotFound | AgentNotFound | MessageNotFound | RequestNotFound | TurnNotFound
            | InputNotFound | PluginNotFound | TokenNotFound | TenantNotFound | TenantDeleted
            | GenerationNotFound => StatusCode::NOT_FOUND,
            SessionExists | InputExpired | InputAnswered | KeyReused | Interrupted | Busy
            | Cancelled | Conflict | FileUnavailable => StatusCode::CONFLICT,
            LimitExceeded if error.detail() == Some(ErrorDetail::TooLarge) => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
            ModelError => StatusCode::BAD_GATEWAY,
            StoreUnavailable | ShutDown | SessionOwned | OwnerLost | StaleBinding => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let json = [(header::CONTENT_TYPE, "application/json")];
        let mut response = (self.status, json, self.to_json_rpc(&Value::Null)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, POST, DELETE"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// A store error that is safe to show before authentication: it omits the store's path or address.
pub fn store_unavailable() -> Error {
    Error::new(ErrorCode::StoreUnavailable, "the store cannot be read; try again later")
}

/// Counts refused requests by error code, for the metrics.
#[derive(Default)]
pub struct RefusedRequests(Mutex<BTreeMap<&'static str, u64>>);

impl RefusedRequests {
    /// Logs and counts a refused request.
    pub fn record(&self, refusal: &HttpError) {
        let status = refusal.status.as_u16();
        let code = refusal.error.code().as_str();
        tracing::info!(status, code, "a request was refused: {}", refusal.error);
        *self.0.lock().entry(code).or_default() += 1;
    }

    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        self.0.lock().clone().into_iter().collect()
    }
}
