//! Responses that are streams of server-sent events.
//!
//! A source is polled only as fast as its client reads. What is unread meanwhile stays in the session's
//! channel to it, which is bounded.

use std::{convert::Infallible, io::Write, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::time::timeout;

use super::call::Call;
use crate::server::http::EVENT_STREAM;

const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// Encoded events.
#[derive(Default)]
pub struct Frames(Vec<u8>);

/// Whether a stream has more events.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Continue,
    End,
}

pub trait EventSource: Send + 'static {
    /// Waits until something happens, and adds any events for that to `frames`.
    fn next(&mut self, frames: &mut Frames) -> impl Future<Output = Flow> + Send;
}

/// The source of a stream that is complete from the start.
pub struct NoEvents;

impl EventSource for NoEvents {
    async fn next(&mut self, _: &mut Frames) -> Flow {
        Flow::End
    }
}

impl Frames {
    /// JSON has no raw line break, so no text in it can end the event.
    pub fn push(&mut self, data: &impl Serialize) {
        let start = self.0.len();
        self.0.extend_from_slice(b"data: ");
        match serde_json::to_writer(&mut self.0, data) {
            Ok(()) => self.0.extend_from_slice(b"\n\n"),
            Err(error) => {
                tracing::error!("an event cannot be written as JSON: {error}");
                self.0.truncate(start);
            }
        }
    }

    pub fn push_with_id(&mut self, id: u64, data: &impl Serialize) {
        let _ = writeln!(self.0, "id: {id}");
        self.push(data);
    }

    pub fn push_line(&mut self, data: &'static str) {
        let _ = write!(self.0, "data: {data}\n\n");
    }
}

/// Sends `first` and then the events of `source`, with a comment whenever it has been quiet for `keep_alive`.
pub fn respond(first: Frames, source: impl EventSource, keep_alive: Duration) -> Response {
    let rest = stream::unfold(Some(source), async |source| {
        let mut source = source?;
        let mut frames = Frames::default();
        while source.next(&mut frames).await == Flow::Continue {
            if !frames.0.is_empty() {
                return Some((frames.0, Some(source)));
            }
        }
        Some((frames.0, None))
    });
    let events = stream::iter([first.0]).chain(rest).boxed();
    let chunks = stream::unfold(events, move |mut events| async move {
        let chunk =
            timeout(keep_alive, events.next()).await.unwrap_or(Some(KEEP_ALIVE.to_vec()))?;
        Some((Ok::<_, Infallible>(chunk), events))
    });
    let headers = [
        (header::CONTENT_TYPE.as_str(), EVENT_STREAM),
        (header::CACHE_CONTROL.as_str(), "no-store"),
        // Keeps nginx from holding events back.
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

pub fn is_stream(response: &Response<impl Sized>) -> bool {
    response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|media_type| media_type == EVENT_STREAM)
}

/// Makes a stream count as its client's connection, and end when the client's token does.
pub fn end_with_call(response: Response, call: Arc<Call>) -> Response {
    if !is_stream(&response) {
        return response;
    }
    let in_progress = call.state.shared.connection_tasks.token();
    let ended = Box::pin(async move {
        let refusal = call.ended().await;
        drop(in_progress);
        axum::Error::new(refusal.error)
    });
    response.map(|body| {
        let chunks = stream::unfold(Some((body.into_data_stream(), ended)), async |open| {
            let (mut chunks, mut ended) = open?;
            tokio::select! {
                biased;
                // An error breaks the response off, so that the client does not take it for complete.
                error = &mut ended => Some((Err(error), None)),
                chunk = chunks.next() => Some((chunk?, Some((chunks, ended)))),
            }
        });
        Body::from_stream(chunks)
    })
}
