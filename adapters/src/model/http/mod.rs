//! What all providers share: one POST, answered with server-sent events or an error.
//!
//! A provider supplies the headers, the body and a [`FrameDecoder`] for its frames.

mod decoder;
mod endpoint;
mod error;
mod retry_hints;
mod sse;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryFutureExt, stream};
use onbook_actors::ports::{self, Delta, DeltaStream, ModelError};
use reqwest::{
    Method, Request, Response,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue},
};

pub use decoder::{FrameDecoder, Keyword, StreamProgress, non_empty};
pub use endpoint::Endpoint;
use error::MAX_ERROR_BYTES;
pub use error::ProviderError;
use retry_hints::RetryHints;
pub use sse::{MAX_FRAME_BYTES, SseParser};

/// How long to wait for the rest of a response once all that matters has been read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Posts `body`, which is JSON, when the stream is first polled.
pub fn post(
    endpoint: Arc<Endpoint>,
    headers: Result<HeaderMap, ModelError>,
    body: String,
    request: &ports::Request<'_>,
    decoder: impl FrameDecoder,
) -> DeltaStream {
    let has_files = request.messages.iter().any(|message| message.body.has_files());
    let open = async move {
        let response = send(&endpoint, headers?, body).await;
        let response = Some(response.map_err(|error| error.explain_refusal(&endpoint, has_files))?);
        let reader = ResponseReader {
            endpoint,
            response,
            frames: SseParser::default(),
            decoder,
            ready: VecDeque::new(),
            stopped: false,
        };
        Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await?, reader)) }))
    };
    open.try_flatten_stream().boxed()
}

async fn send(
    endpoint: &Endpoint,
    mut headers: HeaderMap,
    body: String,
) -> Result<Response, ProviderError> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    let mut request = Request::new(Method::POST, endpoint.url().clone());
    *request.headers_mut() = headers;
    *request.body_mut() = Some(body.into());

    let client = crate::http::for_url(endpoint.url()).map_err(ProviderError::Setup)?;
    let mut response = client.execute(request).await.map_err(ProviderError::Transport)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    read_rest(&mut response, &mut body).await;
    Err(ProviderError::Refused {
        status: response.status(),
        hints: RetryHints::read(response.headers()),
        body,
    })
}

async fn read_rest(response: &mut Response, body: &mut Vec<u8>) {
    let read = async {
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk.iter().take(MAX_ERROR_BYTES - body.len()));
        }
    };
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, read).await;
}

/// Turns a successful response into deltas.
struct ResponseReader<D> {
    endpoint: Arc<Endpoint>,
    /// `None` once there is no more to read.
    response: Option<Response>,
    frames: SseParser,
    decoder: D,
    /// The deltas of the latest chunk that have not been returned yet.
    ready: VecDeque<Result<Delta, ModelError>>,
    stopped: bool,
}

impl<D: FrameDecoder> ResponseReader<D> {
    async fn next(&mut self) -> Option<Result<Delta, ModelError>> {
        while self.ready.is_empty() {
            let flow = match self.response.as_mut()?.chunk().await {
                Ok(Some(chunk)) => self.decode(&chunk),
                // The answer is complete, so it does not matter how the connection ends.
                Ok(None) | Err(_) if self.stopped => return None,
                Ok(None) => self.end(),
                Err(error) => Err(ProviderError::Transport(error)),
            };
            match flow {
                Ok(StreamProgress::More) => {}
                Ok(StreamProgress::Done) => self.drain_in_background(),
                Err(error) => {
                    self.response = None;
                    self.ready.push_back(Err(error.explain(&self.endpoint)));
                }
            }
        }
        self.ready.pop_front()
    }

    fn decode(&mut self, chunk: &[u8]) -> Result<StreamProgress, ProviderError> {
        self.frames.feed(chunk, |data| {
            self.decoder.decode(data, |delta| {
                self.stopped |= matches!(delta, Delta::Stop(_));
                self.ready.push_back(Ok(delta));
            })
        })
    }

    /// Handles a response that ends before the answer does. The last frame may only lack its
    /// terminator.
    fn end(&mut self) -> Result<StreamProgress, ProviderError> {
        self.decode(b"\n\n")?;
        self.response = None;
        self.frames
            .take_non_event_body()
            .map_or(Ok(StreamProgress::Done), |body| Err(ProviderError::NotAStream(body)))
    }

    /// Drains the response in the background, since a connection returns to the pool only once its
    /// response is read to the end. The turn does not wait, as a server may be slow to end it.
    fn drain_in_background(&mut self) {
        if let Some(mut response) = self.response.take() {
            tokio::spawn(async move { read_rest(&mut response, &mut Vec::new()).await });
        }
    }
}
