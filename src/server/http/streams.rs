//! The server-sent event streams of one connection: its own, and one for each session.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, http::StatusCode};
use futures_util::{StreamExt, stream};
use onbook_protocol::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::{envelope::RoutingEnvelope, headers::check_id_length};
use crate::server::{connection, error::HttpError};

/// The name of the connection's own stream. The others are named by their sessions' ids.
pub const CONNECTION_STREAM: &str = "";
/// Once this many bytes are unread, routing waits, which in turn holds back the protocol.
const MAX_UNREAD_BYTES: usize = 1024 * 1024;
const MAX_READERS: usize = 4096;
const MAX_EXPECTED_RESPONSES: usize = 32_768;
/// An empty comment, which clients ignore.
const KEEP_ALIVE: &[u8] = b":\n\n";

#[derive(Default)]
pub struct EventStreams {
    state: Mutex<StreamsState>,
    /// Notified when a reader has taken events or has disconnected.
    reader_progress: Notify,
}

#[derive(Default)]
struct StreamsState {
    /// The streams that have a reader or unread events, by name.
    queues: HashMap<String, EventQueue>,
    /// The route of the response to each open request, by the request's id as JSON.
    expected_responses: HashMap<String, ResponseRoute>,
    unread_bytes: usize,
    reader_count: usize,
    last_reader_left: Option<Instant>,
    is_closed: bool,
}

#[derive(Default)]
struct EventQueue {
    /// Encoded events.
    events: Vec<u8>,
    /// Wakes the stream's reader, if it has one.
    reader: Option<Arc<Notify>>,
}

struct ResponseRoute {
    session: String,
    /// ACP requires the response to `session/load` on the connection's stream, not the session's.
    is_load: bool,
}

impl EventStreams {
    /// Records which stream the response to a client's message belongs on, if it is a request.
    pub fn expect_response(
        &self,
        message: &RoutingEnvelope,
        stream: &str,
    ) -> Result<(), HttpError> {
        let (Some(id), Some(method)) = (&message.id, &message.method) else { return Ok(()) };
        if stream == CONNECTION_STREAM {
            return Ok(());
        }
        let id = id.to_string();
        check_id_length(&id)?;
        let mut state = self.state.lock();
        if state.expected_responses.len() >= MAX_EXPECTED_RESPONSES {
            let message = format!("{MAX_EXPECTED_RESPONSES} requests are open; wait for an answer");
            return Err(Error::new(ErrorCode::LimitExceeded, message).into());
        }
        let route = ResponseRoute { session: stream.to_owned(), is_load: method == "session/load" };
        state.expected_responses.insert(id, route);
        Ok(())
    }

    /// Queues each outgoing message on its stream. Returns `None` if the client has stopped reading.
    pub async fn route(&self, chunk: &[u8], read_timeout: Duration) -> Option<()> {
        for line in connection::lines(chunk) {
            let message: RoutingEnvelope = serde_json::from_str(line).ok()?;
            let stream = match (&message.id, &message.method) {
                (Some(id), None) => self.response_stream(id.to_string(), read_timeout).await?,
                _ => message.session_id().unwrap_or_else(|| CONNECTION_STREAM.to_owned()),
            };
            self.wait_until(read_timeout, |state| state.unread_bytes < MAX_UNREAD_BYTES).await?;
            self.state.lock().push(stream, line);
        }
        Some(())
    }

    /// Completes when no stream has had a reader for `idle_timeout`.
    pub async fn wait_until_abandoned(&self, idle_timeout: Duration) {
        let mut idle_since = Instant::now();
        loop {
            sleep_until(idle_since + idle_timeout).await;
            let state = self.state.lock();
            if state.reader_count > 0 {
                idle_since = Instant::now();
            } else if let Some(left) = state.last_reader_left
                && left > idle_since
            {
                idle_since = left;
            } else {
                return;
            }
        }
    }

    /// Returns the response body that reads the stream `name`. A stream has one reader at a time.
    pub fn open(self: &Arc<Self>, name: &str, heartbeat: Duration) -> Result<Body, HttpError> {
        let mut state = self.state.lock();
        if state.reader_count >= MAX_READERS {
            let message = format!("a connection may have {MAX_READERS} streams open; close one");
            return Err(Error::new(ErrorCode::LimitExceeded, message).into());
        }
        let queue = state.queues.entry(name.to_owned()).or_default();
        if queue.reader.is_some() {
            let message = "this stream has a reader already";
            return Err(HttpError::invalid(StatusCode::CONFLICT, message));
        }
        let wake = queue.reader.insert(Arc::default()).clone();
        state.reader_count += 1;
        let reader = StreamReader { streams: self.clone(), name: name.to_owned(), wake };
        let events = stream::unfold(reader, move |reader| async move {
            let events = match timeout(heartbeat, reader.next()).await {
                Ok(events) => events?,
                Err(_) => KEEP_ALIVE.to_vec(),
            };
            Some((events, reader))
        });
        // Some proxies pass on the headers only with the first bytes of the body.
        let events = stream::iter([KEEP_ALIVE.to_vec()]).chain(events);
        Ok(Body::from_stream(events.map(Ok::<_, Infallible>)))
    }

    /// Ends all streams. If `flush` is set, their readers get the unread events first.
    pub fn close(&self, flush: bool) {
        let mut state = self.state.lock();
        state.is_closed = true;
        for queue in state.queues.values_mut() {
            if !flush {
                queue.events = Vec::new();
            }
            queue.wake_reader();
        }
    }

    /// The stream for the response to request `id`. Returns `None` if the client stops reading.
    async fn response_stream(&self, id: String, read_timeout: Duration) -> Option<String> {
        let route = self.state.lock().expected_responses.remove(&id);
        match route {
            Some(ResponseRoute { session, is_load: false }) => return Some(session),
            Some(ResponseRoute { session, is_load: true }) => {
                // The response must not overtake the history, which is on the session's stream.
                let is_history_sent = |state: &StreamsState| {
                    let queue = state.queues.get(&session);
                    queue.is_none_or(|queue| queue.reader.is_none() || queue.events.is_empty())
                };
                self.wait_until(read_timeout, is_history_sent).await?;
            }
            None => {}
        }
        Some(CONNECTION_STREAM.to_owned())
    }

    /// Returns `None` if no reader makes progress for `read_timeout` while `condition` is false.
    async fn wait_until(
        &self,
        read_timeout: Duration,
        condition: impl Fn(&StreamsState) -> bool,
    ) -> Option<()> {
        while !condition(&self.state.lock()) {
            timeout(read_timeout, self.reader_progress.notified()).await.ok()?;
        }
        Some(())
    }
}

impl StreamsState {
    fn push(&mut self, stream: String, line: &str) {
        let queue = self.queues.entry(stream).or_default();
        for part in ["data: ", line, "\n\n"] {
            queue.events.extend_from_slice(part.as_bytes());
            self.unread_bytes += part.len();
        }
        queue.wake_reader();
    }
}

impl EventQueue {
    fn wake_reader(&self) {
        if let Some(reader) = &self.reader {
            reader.notify_one();
        }
    }
}

/// The reader of one stream, for as long as its HTTP response is open.
struct StreamReader {
    streams: Arc<EventStreams>,
    name: String,
    wake: Arc<Notify>,
}

impl StreamReader {
    /// Waits for events, and takes all that are queued. Returns `None` when the stream has ended.
    async fn next(&self) -> Option<Vec<u8>> {
        loop {
            {
                let mut state = self.streams.state.lock();
                let events = std::mem::take(&mut state.queues.get_mut(&self.name)?.events);
                if !events.is_empty() {
                    state.unread_bytes -= events.len();
                    self.streams.reader_progress.notify_one();
                    return Some(events);
                }
                if state.is_closed {
                    return None;
                }
            }
            self.wake.notified().await;
        }
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        let mut state = self.streams.state.lock();
        state.reader_count -= 1;
        state.last_reader_left = Some(Instant::now());
        match state.queues.get_mut(&self.name) {
            Some(queue) if !queue.events.is_empty() => queue.reader = None,
            _ => {
                state.queues.remove(&self.name);
            }
        }
        self.streams.reader_progress.notify_one();
    }
}
