//! ACP over streamable HTTP: the client POSTs each message, and reads ours from event streams.

mod body;
mod envelope;
mod headers;
mod streams;

use std::{collections::HashMap, sync::Arc};

use axum::{
    body::Body,
    http::{HeaderName, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::{
    body::BodyReader,
    headers::{CONNECTION_ID_HEADER, EVENT_STREAM, JSON},
};
use self::{
    envelope::RoutingEnvelope,
    headers::{header_text, session_id},
    streams::{CONNECTION_STREAM, EventStreams},
};
use super::{
    connection::{CloseReason, Connection, ConnectionResources, NewConnection},
    credentials::Credentials,
    error::HttpError,
    state::ServerState,
};

/// The open streamable HTTP connections, by id.
#[derive(Default)]
pub struct HttpConnections {
    by_id: Mutex<HashMap<String, Arc<HttpConnection>>>,
}

/// An ACP connection that spans many HTTP requests.
struct HttpConnection {
    inner: Connection,
    streams: Arc<EventStreams>,
    body_reader: BodyReader,
    /// Cancelled by a DELETE.
    deleted: CancellationToken,
}

pub fn new_connection_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Handles a request to `/acp` that is not a WebSocket handshake.
pub async fn handle(
    state: &ServerState,
    connections: &Arc<HttpConnections>,
    request: Parts,
    body: Body,
) -> Result<Response, HttpError> {
    let Some(id) = header_text(&request, &CONNECTION_ID_HEADER) else {
        if request.method == Method::POST {
            return initialize(state, connections, &request, body).await;
        }
        Credentials::authenticate(state, &request).await?;
        return Err(missing_connection_id());
    };
    let found = connections.by_id.lock().get(id).cloned();
    let connection = match found {
        Some(found) if found.inner.credentials.matches(state, &request).await? => found,
        // Another client's connection gives the same error as one that does not exist.
        _ => {
            Credentials::authenticate(state, &request).await?;
            let message = "there is no such connection; send `initialize` again";
            return Err(HttpError::invalid(StatusCode::NOT_FOUND, message));
        }
    };
    // A POST checks for revocation when it delivers its message.
    if request.method == Method::POST {
        return connection.post(&request, body).await;
    }
    if !connection.inner.credentials.is_valid(state).await? {
        return Err(HttpError::unauthorized());
    }
    match request.method {
        Method::GET => connection.open_stream(&request),
        Method::DELETE => {
            connections.by_id.lock().remove(id);
            connection.deleted.cancel();
            Ok(StatusCode::ACCEPTED.into_response())
        }
        _ => Err(HttpError::invalid(StatusCode::METHOD_NOT_ALLOWED, "use GET, POST or DELETE")),
    }
}

/// Opens a connection. `initialize` is the only request that is answered in its own HTTP response.
async fn initialize(
    state: &ServerState,
    connections: &Arc<HttpConnections>,
    request: &Parts,
    body: Body,
) -> Result<Response, HttpError> {
    let NewConnection { connection, resources, output } =
        Connection::admit_client(state, request).await?;
    let body_reader = BodyReader::new(connection.max_message_bytes(), state.options.client_timeout);
    let (message, _) = body_reader.read(request, body).await?;
    if !RoutingEnvelope::parse(&message)?.is_request("initialize") {
        return Err(missing_connection_id());
    }

    let id = new_connection_id();
    let connection = Arc::new(HttpConnection {
        inner: connection,
        streams: Arc::default(),
        body_reader,
        deleted: CancellationToken::new(),
    });
    connections.by_id.lock().insert(id.clone(), connection.clone());
    let (response_sender, response) = oneshot::channel();
    state.shared.connection_tasks.spawn({
        let connections = connections.clone();
        let connection = connection.clone();
        let id = id.clone();
        async move {
            let reason = connection.run(resources, output, response_sender).await;
            connections.by_id.lock().remove(&id);
            connection.streams.close(reason == CloseReason::Finished);
        }
    });
    connection.inner.deliver(vec![message]).await.map_err(|_| HttpError::unauthorized())?;
    let Ok(response) = response.await else {
        // The connection has ended already, because of a drain or a revocation.
        state.check_accepting()?;
        return Err(HttpError::unauthorized());
    };
    Ok(([(header::CONTENT_TYPE, JSON), (CONNECTION_ID_HEADER, &id)], response).into_response())
}

impl HttpConnection {
    async fn run(
        &self,
        resources: ConnectionResources,
        output: mpsc::Receiver<Vec<u8>>,
        initialize_response: oneshot::Sender<Vec<u8>>,
    ) -> CloseReason {
        let client_timeout = self.inner.state.options.client_timeout;
        let transport = async {
            tokio::select! {
                reason = self.route_output(output, initialize_response) => reason,
                () = self.streams.wait_until_abandoned(client_timeout) => CloseReason::Lost,
                () = self.deleted.cancelled() => CloseReason::ClientClosed,
            }
        };
        self.inner.run(resources, transport).await
    }

    /// Sends the first output as the response to `initialize`, and the rest to the event streams.
    async fn route_output(
        &self,
        mut output: mpsc::Receiver<Vec<u8>>,
        mut initialize_response: oneshot::Sender<Vec<u8>>,
    ) -> CloseReason {
        let first = tokio::select! {
            Some(first) = output.recv() => first,
            () = initialize_response.closed() => return CloseReason::Lost,
        };
        let _ = initialize_response.send(first);
        let client_timeout = self.inner.state.options.client_timeout;
        while let Some(chunk) = output.recv().await {
            if self.streams.route(&chunk, client_timeout).await.is_none() {
                return CloseReason::Lost;
            }
        }
        CloseReason::Finished
    }

    async fn post(&self, request: &Parts, body: Body) -> Result<Response, HttpError> {
        let (message, _permit) = self.body_reader.read(request, body).await?;
        let envelope = RoutingEnvelope::parse(&message)?;
        let stream = match (session_id(request)?, envelope.session_id()) {
            (Some(in_header), Some(in_message)) if in_header != in_message => {
                let message = "`Acp-Session-Id` differs from the message's `sessionId`";
                return Err(HttpError::bad_request(message));
            }
            (None, Some(_)) => {
                let message = "a message about a session needs `Acp-Session-Id`";
                return Err(HttpError::bad_request(message));
            }
            (in_header, _) => in_header.unwrap_or(CONNECTION_STREAM),
        };
        if envelope.is_request("initialize") {
            return Err(HttpError::bad_request("this connection is initialized already"));
        }
        self.streams.expect_response(&envelope, stream)?;
        self.inner.deliver(vec![message]).await.map_err(|_| HttpError::unauthorized())?;
        Ok(StatusCode::ACCEPTED.into_response())
    }

    fn open_stream(&self, request: &Parts) -> Result<Response, HttpError> {
        let accept = header_text(request, &header::ACCEPT).unwrap_or_default();
        if !accept.to_ascii_lowercase().contains(EVENT_STREAM) {
            let message = format!("send `Accept: {EVENT_STREAM}`, or upgrade to a WebSocket");
            return Err(HttpError::invalid(StatusCode::NOT_ACCEPTABLE, message));
        }
        let stream = session_id(request)?.unwrap_or(CONNECTION_STREAM);
        let body = self.streams.open(stream, self.inner.state.heartbeat_interval())?;
        let headers = [
            (header::CONTENT_TYPE, EVENT_STREAM),
            (header::CACHE_CONTROL, "no-store"),
            // Without this, nginx buffers the events.
            (HeaderName::from_static("x-accel-buffering"), "no"),
        ];
        Ok((headers, body).into_response())
    }
}

fn missing_connection_id() -> HttpError {
    HttpError::bad_request(
        "send `Acp-Connection-Id`, which comes with the response to `initialize`",
    )
}
