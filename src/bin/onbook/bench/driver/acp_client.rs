//! A client of ACP over WebSocket.

use std::{cell::Cell, collections::HashMap, sync::Arc, time::Duration};

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use onbook::{Error, ErrorCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{self, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};
use tokio_util::task::AbortOnDropHandle;

use crate::bench::error::BenchResult;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// One ACP connection. Its queues are bounded by the calls in flight and their answers.
pub struct AcpClient {
    calls: mpsc::UnboundedSender<String>,
    /// `None` once the connection has ended.
    pending: Arc<Mutex<Option<PendingCalls>>>,
    last_id: Cell<u64>,
    _io_task: AbortOnDropHandle<()>,
}

/// The channels of the calls in flight, by call id and by session id.
#[derive(Default)]
struct PendingCalls {
    by_call: HashMap<u64, mpsc::UnboundedSender<Value>>,
    by_session: HashMap<String, mpsc::WeakUnboundedSender<Value>>,
}

impl AcpClient {
    pub async fn connect(server: &str, token: &str) -> BenchResult<Self> {
        let address = server.strip_prefix("http://").or(server.strip_prefix("ws://"));
        let address = address.ok_or("a server's URL must start with http:// or ws://")?;
        let address = address.trim_end_matches('/').trim_end_matches("/acp");
        let mut request = format!("ws://{address}/acp").into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        let connecting = connect_async_with_config(request, Some(config), true);
        let (socket, _) = match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => {
                connected.map_err(|error| format!("cannot connect to {server}: {error}"))
            }
            Err(_) => Err(format!("{server} did not answer within {CONNECT_TIMEOUT:?}")),
        }?;

        let (sink, stream) = socket.split();
        let (calls, queue) = mpsc::unbounded_channel();
        let pending = Arc::new(Mutex::new(Some(PendingCalls::default())));
        let shared = pending.clone();
        let io_task = tokio::spawn(async move {
            tokio::select! {
                _ = send(queue, sink) => {}
                _ = receive(stream, &shared) => {}
            }
            shared.lock().take();
        });
        let client =
            Self { calls, pending, last_id: 0.into(), _io_task: AbortOnDropHandle::new(io_task) };
        client.call("initialize", json!({ "protocolVersion": 1 })).await?;
        Ok(client)
    }

    pub async fn call(&self, method: &str, params: Value) -> BenchResult<Value> {
        self.call_streaming(method, params, |_| Ok(())).await
    }

    /// Makes a call, and passes `on_text` each chunk of the model's answer in the session that
    /// `params` names.
    pub async fn call_streaming(
        &self,
        method: &str,
        params: Value,
        mut on_text: impl FnMut(&str) -> BenchResult,
    ) -> BenchResult<Value> {
        let closed = "the server closed the connection";
        let id = self.last_id.get() + 1;
        let session = params["sessionId"].as_str();
        self.last_id.set(id);
        let (sender, mut messages) = mpsc::unbounded_channel();
        {
            let mut pending = self.pending.lock();
            let pending = pending.as_mut().ok_or(closed)?;
            if let Some(session) = session {
                pending.by_session.insert(session.to_owned(), sender.downgrade());
            }
            pending.by_call.insert(id, sender);
        }
        let call = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.calls.send(call.to_string()).map_err(|_| closed)?;

        let mut response = loop {
            let message = messages.recv().await.ok_or(closed)?;
            let update = &message["params"]["update"];
            if message["method"].is_null() {
                break message;
            } else if update["sessionUpdate"] == "agent_message_chunk" {
                on_text(update["content"]["text"].as_str().unwrap_or_default())?;
            }
        };
        if let Some((session, pending)) = session.zip(self.pending.lock().as_mut()) {
            pending.by_session.remove(session);
        }
        let Some(error) = response.get("error") else { return Ok(response["result"].take()) };
        let is_limit = error["data"]["code"] == ErrorCode::LimitExceeded.as_str();
        let code = if is_limit { ErrorCode::LimitExceeded } else { ErrorCode::Internal };
        let message = error["message"].as_str().unwrap_or_default();
        Err(Error::new(code, format!("{method}: {message}")).into())
    }
}

async fn send(
    mut queue: mpsc::UnboundedReceiver<String>,
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
) -> BenchResult {
    while let Some(call) = queue.recv().await {
        sink.feed(Message::text(call)).await?;
        if queue.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}

async fn receive(
    mut stream: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    pending: &Mutex<Option<PendingCalls>>,
) -> BenchResult {
    while let Some(frame) = stream.next().await {
        let Message::Text(text) = frame? else { continue };
        let message: Value = serde_json::from_str(&text)?;
        let mut pending = pending.lock();
        let Some(PendingCalls { by_call, by_session }) = pending.as_mut() else { break };
        let listener = match message["params"]["sessionId"].as_str() {
            Some(session) => by_session.get(session).and_then(|listener| listener.upgrade()),
            None => message["id"].as_u64().and_then(|id| by_call.remove(&id)),
        };
        if let Some(listener) = listener {
            // The receiver is gone if its call has failed.
            let _ = listener.send(message);
        }
    }
    Ok(())
}
