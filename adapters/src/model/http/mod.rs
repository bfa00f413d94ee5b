//! What all providers share: one POST, answered with server-sent events or an error.
//!
//! A provider supplies the headers, the body and a [`FrameDecoder`] for its frames.

mod adaptation;
mod client;
mod culprit;
mod decoder;
mod endpoint;
mod error;
mod error_body;
mod reader;
mod retry_hints;
mod sse;
mod wordings;

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use onbook_actors::ports::{DeltaStream, ModelError};
use reqwest::{
    Body, Method, Request, Response,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue},
};

pub use adaptation::{LearnedOptions, OptionLearner};
pub use client::{execute, read_up_to};
pub use decoder::{FrameDecoder, Keyword, StreamProgress, non_empty};
pub use endpoint::Endpoint;
pub use error::ProviderError;
use error_body::ErrorBody;
use reader::ResponseReader;
use retry_hints::RetryHints;
pub use sse::{MAX_FRAME_BYTES, SseParser};

use super::think_tags::ThinkTagDecoder;

pub struct ModelPost {
    pub endpoint: Arc<Endpoint>,
    pub headers: Result<HeaderMap, ModelError>,
    /// JSON.
    pub body: String,
    pub adaptation: Option<OptionLearner>,
}

impl ModelPost {
    /// Sends the request when the stream is first polled.
    pub fn stream(self, decoder: impl FrameDecoder) -> DeltaStream {
        let open = async move {
            let endpoint = self.endpoint.clone();
            let reader =
                ResponseReader::new(endpoint, self.send().await, ThinkTagDecoder::new(decoder));
            stream::unfold(reader, |mut reader| async { Some((reader.next().await?, reader)) })
        };
        open.flatten_stream().boxed()
    }

    async fn send(self) -> Result<Response, ModelError> {
        let Self { endpoint, headers, body, adaptation } = self;
        let mut headers = headers?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        let mut request = Request::new(Method::POST, endpoint.url().clone());
        *request.body_mut() = Some(body.into());
        // This shares the body's bytes. An error may point into them.
        let sent = request.try_clone();
        *request.headers_mut() = headers;

        let mut response = execute(request).await.map_err(|error| error.explain(&endpoint))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut body = Vec::new();
        client::read_rest(&mut response, &mut body).await;
        let body = ErrorBody::read(&body);
        let hints = RetryHints::read(response.headers());
        let mut error = body.with_status(response.status(), hints, &endpoint);
        if !adaptation.is_some_and(|adaptation| adaptation.apply(&body, &mut error)) {
            let sent = sent.as_ref().and_then(Request::body).and_then(Body::as_bytes);
            culprit::identify(&body, sent.unwrap_or_default(), &mut error);
        }
        Err(error)
    }
}
