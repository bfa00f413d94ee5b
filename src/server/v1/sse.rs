//! Responses that are streams of server-sent events.
//!
//! A source is polled only as fast as its client reads. What is unread meanwhile stays in the session's
//! channel to it, which is bounded.

use std::{
    convert::Infallible,
    io::Write,
    mem,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use axum::{
    body::{Body, BodyDataStream},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::call::ApiRequest;
use crate::server::http::EVENT_STREAM;

const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// Encoded events.
#[derive(Default)]
pub struct EncodedEvents(Vec<u8>);

/// Whether a stream has more events.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamStatus {
    Continue,
    End,
}

pub trait EventSource: Send + 'static {
    /// Waits until something happens, and adds any events for that to `frames`.
    fn next(&mut self, frames: &mut EncodedEvents) -> impl Future<Output = StreamStatus> + Send;
}

/// The source of a stream that is complete from the start.
pub struct NoEvents;

impl EventSource for NoEvents {
    async fn next(&mut self, _: &mut EncodedEvents) -> StreamStatus {
        StreamStatus::End
    }
}

impl EncodedEvents {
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
pub fn respond(first: EncodedEvents, source: impl EventSource, keep_alive: Duration) -> Response {
    let rest = stream::unfold(Some(source), async |source| {
        let mut source = source?;
        let mut frames = EncodedEvents::default();
        while source.next(&mut frames).await == StreamStatus::Continue {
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

/// A stream's body, which its watchdog can take away even while nobody reads it.
struct WatchedBody {
    chunks: Option<BodyDataStream>,
    reader: Option<Waker>,
    was_polled: bool,
}

/// Makes a stream count as its client's connection. It is broken off when the client's token ends, and when the
/// client has read nothing for its timeout.
pub fn end_with_call(response: Response, call: Arc<ApiRequest>) -> Response {
    if !is_stream(&response) {
        return response;
    }
    response.map(|body| {
        let body =
            WatchedBody { chunks: Some(body.into_data_stream()), reader: None, was_polled: true };
        let body = Arc::new(Mutex::new(body));
        let tasks = call.state.shared.connection_tasks.clone();
        let watchdog = AbortOnDropHandle::new(tasks.spawn(watch(call, body.clone())));
        Body::from_stream(stream::poll_fn(move |cx| {
            let _watchdog = &watchdog;
            let mut body = body.lock();
            body.was_polled = true;
            body.reader = Some(cx.waker().clone());
            match &mut body.chunks {
                Some(chunks) => chunks.poll_next_unpin(cx),
                // An error keeps the client from taking the response for complete.
                None => Poll::Ready(Some(Err(axum::Error::new("the stream was broken off")))),
            }
        }))
    })
}

async fn watch(call: Arc<ApiRequest>, body: Arc<Mutex<WatchedBody>>) {
    // Keep-alives have a body polled several times in each timeout, unless its client has stopped reading.
    let stalled = async {
        while mem::take(&mut body.lock().was_polled) {
            sleep(call.state.options.client_timeout).await;
        }
    };
    tokio::select! {
        _ = call.ended() => {}
        () = stalled => {}
    }
    let mut body = body.lock();
    body.chunks = None;
    if let Some(reader) = body.reader.take() {
        reader.wake();
    }
}
