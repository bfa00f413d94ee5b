//! Turns a successful response into deltas.

use std::{collections::VecDeque, sync::Arc};

use onbook_actors::ports::{Delta, ModelError};
use reqwest::Response;

use super::{
    client::read_rest,
    decoder::{FrameDecoder, StreamProgress},
    endpoint::Endpoint,
    error::ProviderError,
    sse::SseParser,
};

pub struct ResponseReader<D> {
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
    pub fn new(
        endpoint: Arc<Endpoint>,
        response: Result<Response, ModelError>,
        decoder: D,
    ) -> Self {
        let mut reader = Self {
            endpoint,
            response: None,
            frames: SseParser::default(),
            decoder,
            ready: VecDeque::new(),
            stopped: false,
        };
        match response {
            Ok(response) => reader.response = Some(response),
            Err(error) => reader.fail(error),
        }
        reader
    }

    pub async fn next(&mut self) -> Option<Result<Delta, ModelError>> {
        while self.ready.is_empty() {
            let flow = match self.response.as_mut()?.chunk().await {
                Ok(Some(chunk)) => self.decode(&chunk),
                // The answer is complete, so it does not matter how the connection ends.
                Ok(None) | Err(_) if self.stopped => return None,
                Ok(None) => self.end(),
                Err(error) => Err(ProviderError::Transport(error)),
            };
            match flow {
                Ok(StreamProgress::More) if self.ready.is_empty() && self.decoder.is_thinking() => {
                    return Some(Ok(Delta::Thinking));
                }
                Ok(StreamProgress::More) => {}
                Ok(StreamProgress::Done) => self.drain_in_background(),
                Err(error) => self.fail(error.explain(&self.endpoint)),
            }
        }
        self.ready.pop_front()
    }

    fn fail(&mut self, error: ModelError) {
        self.response = None;
        self.ready.push_back(Err(error));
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
