//! What a handler returns. Each type both makes a response and describes it.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::Operation;
use crate::server::http::JSON;

pub trait RouteOutput {
    fn into_response(self) -> Response;

    fn describe(operation: &mut Operation<'_>);
}

pub struct Json<T>(pub T);

impl<T: Serialize + JsonSchema> RouteOutput for Json<T> {
    fn into_response(self) -> Response {
        json_response(StatusCode::OK, &self.0)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.json::<T>(StatusCode::OK);
    }
}

/// `None` is a 204.
impl<T: RouteOutput> RouteOutput for Option<T> {
    fn into_response(self) -> Response {
        self.map_or_else(|| StatusCode::NO_CONTENT.into_response(), T::into_response)
    }

    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
        operation.response(StatusCode::NO_CONTENT);
    }
}

pub fn json_response(status: StatusCode, body: &impl Serialize) -> Response {
    let headers = [(header::CONTENT_TYPE, JSON), (header::CACHE_CONTROL, "no-store")];
    match serde_json::to_vec(body) {
        Ok(json) => (status, headers, json).into_response(),
        // A path that is not UTF-8 is the only such value.
        Err(error) => {
            tracing::error!("a response cannot be written as JSON: {error}");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
