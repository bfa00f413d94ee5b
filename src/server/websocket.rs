//! ACP over a WebSocket, with one message in each frame.

use std::{
    future::poll_fn,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use axum::{
    body::Body,
    http::{Method, StatusCode, header, request::Parts},
    response::Response,
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::{
    connection::{self, CloseReason, Connection, ConnectionResources, NewConnection},
    credentials::subprotocols,
    error::HttpError,
    http::{CONNECTION_ID_HEADER, new_connection_id},
    state::{CLOSE_TIMEOUT, HEARTBEATS_PER_TIMEOUT, ServerState},
};

/// This is small because even an idle connection keeps its read buffer.
const READ_BUFFER_BYTES: usize = 4 * 1024;
const WRITE_BUFFER_BYTES: usize = 16 * 1024;
/// Messages that have already arrived share one check of the token, up to about this size.
const MAX_BATCH_BYTES: usize = 64 * 1024;
/// Pongs are queued even for a client that reads nothing, so pings are read no faster than this.
const MIN_PING_INTERVAL: Duration = Duration::from_millis(10);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub fn is_upgrade_request(request: &Parts) -> bool {
    let upgrade = request.headers.get(header::UPGRADE);
    request.method == Method::CONNECT
        || upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub async fn accept_client(state: &ServerState, request: Parts) -> Result<Response, HttpError> {
    let admitted = Connection::admit_client(state, &request).await?;
    upgrade(request, admitted)
}

/// Completes the WebSocket handshake and spawns the connection's task.
///
/// This does not use axum's WebSocket, which hides the underlying stream. A client that sends too
/// large a message can read the error only if the server drains that stream.
pub fn upgrade(mut request: Parts, admitted: NewConnection) -> Result<Response, HttpError> {
    let malformed = || HttpError::bad_request("this is not a WebSocket version 13 handshake");
    let on_upgrade = request.extensions.remove::<OnUpgrade>().ok_or_else(malformed)?;
    let headers = &request.headers;
    if headers.get(header::SEC_WEBSOCKET_VERSION).is_none_or(|version| version != "13") {
        return Err(malformed());
    }

    let mut response = Response::builder().header(CONNECTION_ID_HEADER, new_connection_id());
    // An HTTP/2 client sends CONNECT, and gets a plain 200.
    if request.method != Method::CONNECT {
        let key = headers.get(header::SEC_WEBSOCKET_KEY).ok_or_else(malformed)?;
        response = response
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    }
    // A browser requires the server to choose one of its subprotocols. If `acp` is not among them,
    // the shortest is the least likely to be the token.
    if let Some(name) = subprotocols(headers).min_by_key(|name| (*name != "acp", name.len())) {
        response = response.header(header::SEC_WEBSOCKET_PROTOCOL, name);
    }
    let response = response.body(Body::empty()).map_err(|_| malformed())?;
    let NewConnection { connection, resources, output } = admitted;
    let tasks = connection.state.shared.connection_tasks.clone();
    tasks.spawn(run(on_upgrade, connection, resources, output));
    Ok(response)
}

async fn run(
    on_upgrade: OnUpgrade,
    connection: Connection,
    resources: ConnectionResources,
    mut output: mpsc::Receiver<Vec<u8>>,
) {
    let state = &connection.state;
    let Ok(Ok(io)) = timeout(state.options.client_timeout, on_upgrade).await else { return };
    let limit = connection.max_message_bytes().saturating_add(resources.role.extra_message_bytes());
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(WRITE_BUFFER_BYTES)
        .max_frame_size(Some(limit))
        .max_message_size(Some(limit));
    let socket = Socket::from_raw_socket(TokioIo::new(io), Role::Server, Some(config)).await;
    let (mut sink, mut stream) = socket.split();
    // Set by the reader for each frame, and cleared by the writer on each heartbeat.
    let has_received = AtomicBool::new(true);
    let transport = async {
        tokio::select! {
            reason = read_messages(&mut stream, &connection, &has_received) => reason,
            finished = write_messages(&mut sink, &mut output, state, &has_received) => {
                if finished.is_some() { CloseReason::Finished } else { CloseReason::Lost }
            }
        }
    };
    let reason = connection.run(resources, transport).await;
    if let Ok(socket) = stream.reunite(sink) {
        let _ = Box::pin(timeout(CLOSE_TIMEOUT, close(socket, reason, &connection))).await;
    }
}

/// Delivers the client's messages in batches, until the connection must close.
async fn read_messages(
    stream: &mut SplitStream<Socket>,
    connection: &Connection,
    has_received: &AtomicBool,
) -> CloseReason {
    let mut next_ping_allowed = Instant::now();
    loop {
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        let mut close_reason = None;
        // Wait for the first frame, and then take only those that have already arrived.
        let mut next = Poll::Ready(stream.next().await);
        while let Poll::Ready(frame) = next {
            has_received.store(true, Relaxed);
            match frame {
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    batch_bytes += message.len() + size_of::<Vec<u8>>();
                    batch.push(Vec::from(message.into_data()));
                }
                Some(Ok(Message::Close(_))) => close_reason = Some(CloseReason::ClientClosed),
                Some(Ok(Message::Ping(_))) => {
                    Box::pin(sleep_until(next_ping_allowed)).await;
                    next_ping_allowed = Instant::now() + MIN_PING_INTERVAL;
                    break;
                }
                Some(Ok(_)) => {}
                Some(Err(tungstenite::Error::Capacity(_))) => {
                    close_reason = Some(CloseReason::MessageTooLarge);
                }
                Some(Err(_)) | None => close_reason = Some(CloseReason::Lost),
            }
            if close_reason.is_some() || batch_bytes >= MAX_BATCH_BYTES {
                break;
            }
            next = poll_fn(|cx| Poll::Ready(stream.poll_next_unpin(cx))).await;
        }
        if !batch.is_empty()
            && let Err(reason) = connection.deliver(batch).await
        {
            return reason;
        }
        if let Some(reason) = close_reason {
            // This lets the protocol handle a cancel that the client sent just before it closed.
            tokio::task::yield_now().await;
            return reason;
        }
    }
}

/// Sends the output and heartbeats until the output ends. Returns `None` if the client is gone or
/// has stopped reading.
async fn write_messages(
    sink: &mut SplitSink<Socket, Message>,
    output: &mut mpsc::Receiver<Vec<u8>>,
    state: &ServerState,
    has_received: &AtomicBool,
) -> Option<()> {
    let client_timeout = state.options.client_timeout;
    let interval = state.heartbeat_interval();
    let mut heartbeats = interval_at(Instant::now() + interval, interval);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut silent_heartbeats = 0;
    loop {
        tokio::select! {
            chunk = output.recv() => {
                let Some(chunk) = chunk else { return Some(()) };
                for line in connection::lines(&chunk) {
                    timeout(client_timeout, sink.feed(Message::text(line))).await.ok()?.ok()?;
                }
                timeout(client_timeout, sink.flush()).await.ok()?.ok()?;
            }
            _ = heartbeats.tick() => {
                if has_received.swap(false, Relaxed) {
                    silent_heartbeats = 0;
                } else {
                    silent_heartbeats += 1;
                }
                if silent_heartbeats >= HEARTBEATS_PER_TIMEOUT {
                    return None;
                }
                let ping = Message::Ping(Default::default());
                timeout(client_timeout, sink.send(ping)).await.ok()?.ok()?;
            }
        }
    }
}

async fn close(
    mut socket: Socket,
    reason: CloseReason,
    connection: &Connection,
) -> tungstenite::Result<()> {
    let (code, text) = match reason {
        CloseReason::Lost => return Ok(()),
        CloseReason::ClientClosed => return socket.flush().await,
        CloseReason::Revoked => (CloseCode::Policy, "the token was revoked"),
        CloseReason::Finished => (CloseCode::Away, "connect again"),
        CloseReason::MessageTooLarge => {
            let error = HttpError::too_large(connection.max_message_bytes());
            connection.state.shared.refused_requests.record(&error);
            socket.feed(Message::text(error.to_json_rpc(&Value::Null))).await?;
            (CloseCode::Size, "limit-exceeded")
        }
    };
    socket.close(Some(CloseFrame { code, reason: text.into() })).await?;
    // Closing with unread bytes would reset the connection, and lose what was just written.
    let io = socket.get_mut();
    io.shutdown().await?;
    tokio::io::copy(io, &mut tokio::io::sink()).await?;
    Ok(())
}
