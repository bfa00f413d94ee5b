//! JSON-RPC errors.

use agent_client_protocol_schema::v1::Error as WireError;
use onbook_protocol::{Error, ErrorCode, ErrorDetail, ErrorFields};
use serde::Deserialize;
use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const REQUEST_CANCELLED: i32 = -32800;
const RESOURCE_NOT_FOUND: i32 = -32002;

/// The key in an error's `data` under which nodes send each other its [`ErrorDetail`].
const DETAIL_KEY: &str = "detail";

/// A JSON-RPC error, with [`ErrorFields`] as its `data`.
#[derive(Clone)]
pub struct RpcError {
    wire: Box<WireError>,
    /// Kept outside `wire`, so that clients never see it.
    detail: Option<ErrorDetail>,
    /// What a client with the `user` role is told instead, if that differs.
    user_message: Option<Box<str>>,
}

impl RpcError {
    pub(super) fn new(rpc_code: i32, code: ErrorCode, message: String) -> Self {
        let wire = WireError::new(rpc_code, message).data(json!(ErrorFields::new(code)));
        Self { wire: wire.into(), detail: None, user_message: None }
    }

    pub fn method_not_found(method: &str) -> Self {
        let message = format!("there is no method {}", Error::quote(method));
        Self::new(METHOD_NOT_FOUND, ErrorCode::InvalidInput, message)
    }

    pub fn cancelled() -> Self {
        Self::new(REQUEST_CANCELLED, ErrorCode::Cancelled, "the request was cancelled".to_owned())
    }

    /// Reads an error that another node has sent, and moves its detail out of `data`.
    pub fn from_peer(mut wire: WireError) -> Self {
        let data = wire.data.as_mut().and_then(Value::as_object_mut);
        let detail = data.and_then(|data| data.remove(DETAIL_KEY));
        let detail = detail.and_then(|detail| serde_json::from_value(detail).ok());
        Self { wire: wire.into(), detail, user_message: None }
    }

    /// Copies the detail into `data`, for sending to another node.
    pub fn for_peer(mut self) -> Self {
        if let (Some(detail), Some(Value::Object(data))) = (self.detail, &mut self.wire.data) {
            data.insert(DETAIL_KEY.to_owned(), json!(detail));
        }
        self
    }

    /// See [`Error::for_user`]. The message that is replaced goes to the log.
    pub fn for_user(mut self) -> Self {
        if let Some(message) = self.user_message.take() {
            tracing::warn!(told = &*message, "a user's request failed: {}", self.wire.message);
            self.wire.message = message.into();
        }
        self
    }

    pub(super) fn wire(&self) -> &WireError {
        &self.wire
    }

    pub fn message(&self) -> &str {
        &self.wire.message
    }

    pub fn code(&self) -> Option<ErrorCode> {
        ErrorCode::deserialize(self.wire.data.as_ref()?.get("code")?).ok()
    }

    pub fn is_session_not_found(&self) -> bool {
        self.code() == Some(ErrorCode::SessionNotFound)
    }

    /// See [`ErrorDetail::Misrouted`].
    pub fn is_misrouted(&self) -> bool {
        self.detail == Some(ErrorDetail::Misrouted)
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let rpc_code = match error.code() {
            ErrorCode::SessionNotFound
            | ErrorCode::PluginNotFound
            | ErrorCode::GenerationNotFound
            | ErrorCode::AgentNotFound
            | ErrorCode::TurnNotFound
            | ErrorCode::InputNotFound
            | ErrorCode::RequestNotFound => RESOURCE_NOT_FOUND,
            ErrorCode::InvalidInput
            | ErrorCode::Conflict
            | ErrorCode::KeyReused
            | ErrorCode::MessageNotFound
            | ErrorCode::ModeNotFound
            | ErrorCode::ProfileNotFound
            | ErrorCode::PluginInvalid => INVALID_PARAMS,
            _ => INTERNAL_ERROR,
        };
        let wire = WireError::new(rpc_code, error.to_string()).data(json!(ErrorFields::of(&error)));
        let detail = error.detail();
        let user_message =
            Some(error.for_user().to_string()).filter(|shown| *shown != wire.message);
        Self { wire: wire.into(), detail, user_message: user_message.map(String::into_boxed_str) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use onbook_protocol::{FailureKind, ModelFailure};

    use super::*;

    fn send(error: &RpcError) -> WireError {
        serde_json::from_value(json!(error.wire())).unwrap()
    }

    #[test]
    fn the_detail_reaches_another_node_but_no_client() {
        let owned = Error::new(ErrorCode::SessionOwned, "any wording");
        let at_owner = RpcError::from(owned.with_detail(ErrorDetail::Misrouted));
        let at_forwarder = RpcError::from_peer(send(&at_owner.clone().for_peer()));
        for error in [at_owner, at_forwarder] {
            assert!(error.is_misrouted());
            assert_eq!(send(&error).data, Some(json!({ "code": "session-owned" })));
        }
    }

    #[test]
    fn a_models_failure_reaches_the_client_of_another_node() {
        let wait = Some(Duration::from_secs(7));
        let failure = ModelFailure::new(FailureKind::RateLimit, Some(429), wait);
        let error = Error::new(ErrorCode::ModelError, "slow down").with_model_failure(failure);
        let at_forwarder = RpcError::from_peer(send(&RpcError::from(error).for_peer()));
        let expected = json!({ "code": "model-error", "kind": "rate-limit", "status": 429, "retryAfterMs": 7000 });
        assert_eq!(send(&at_forwarder).data, Some(expected));
    }

    #[test]
    fn the_code_alone_does_not_make_an_error_misrouted() {
        let at_owner = RpcError::from(Error::new(ErrorCode::SessionOwned, "any wording"));
        assert!(!at_owner.is_misrouted());
        assert!(!RpcError::from_peer(send(&at_owner.for_peer())).is_misrouted());
    }
}
