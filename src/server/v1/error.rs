//! Why a handler gives no response of its own, and the body of an error.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use onbook_protocol::{Error, ErrorFields, SessionId};
use schemars::JsonSchema;
use serde::Serialize;

use super::output::json_response;
use crate::server::error::HttpError;

pub type ApiResult<T> = Result<T, ApiError>;

pub enum ApiError {
    Failed(HttpError),
    /// The request must run on another node.
    Elsewhere(SessionOwner),
}

/// The node that has a session.
pub struct SessionOwner {
    pub session: SessionId,
    pub address: String,
}

/// The body of every response that is an error.
#[derive(Serialize, JsonSchema)]
pub struct ErrorBody {
    error: ErrorView,
}

/// What has gone wrong.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorView {
    #[serde(flatten)]
    fields: ErrorFields,
    message: String,
}

impl From<&Error> for ErrorView {
    fn from(error: &Error) -> Self {
        Self { fields: ErrorFields::of(error), message: error.to_string() }
    }
}

impl From<HttpError> for ApiError {
    fn from(error: HttpError) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

pub fn error_response(HttpError { status, error }: &HttpError) -> Response {
    let mut response = json_response(*status, &ErrorBody { error: error.into() });
    if *status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
