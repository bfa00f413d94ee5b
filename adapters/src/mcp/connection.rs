//! One connection to a server, from its handshake on.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use onbook_actors::ports::ToolContext;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError,
    model::{
        CancelledNotificationParam, ClientCapabilities, ClientConfig, ClientJsonRpcMessage,
        ClientRequest, ErrorCode, ErrorData, Implementation, JsonRpcMessage,
        ProgressNotificationParam, ProtocolVersion, RequestId, ServerJsonRpcMessage,
        ServerNotification,
    },
    service::{ClientInitializeError, PeerRequestOptions, RunningService},
    transport::Transport,
};
use serde_json::Value;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::{http::cause, redactor::Redactor};

/// The largest message that a program may send. It is rmcp's bound for HTTP too.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The most progress reports that wait to be shown. Beyond this, the oldest are skipped.
const MAX_PROGRESS_REPORTS: usize = 32;
/// How long to try to tell a server that a request is cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSED: &str = "it closed the connection";
/// The errors with which a server may reject a kind of [`Handshake`] that it does not support.
const HANDSHAKE_REJECTIONS: [ErrorCode; 5] = [
    ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
    ErrorCode::HEADER_MISMATCH,
    ErrorCode::METHOD_NOT_FOUND,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::INVALID_PARAMS,
];

/// The two ways in which MCP starts a connection.
#[derive(Clone, Copy)]
pub enum Handshake {
    /// With `initialize`, up to version 2025-11-25.
    Initialize,
    /// With `server/discover`, from version 2026-07-28.
    Discover,
}

/// Why a connection could not be opened.
pub enum ConnectError {
    HandshakeRejected(String),
    Failed(String),
}

impl From<String> for ConnectError {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

pub struct ServerConnection {
    service: RunningService<RoleClient, ClientConfig>,
    state: Arc<ConnectionState>,
    redactor: Redactor,
}

/// The connection's state, shared with the transport that receives notifications.
struct ConnectionState {
    list_changed: AtomicBool,
    progress: broadcast::Sender<ProgressNotificationParam>,
    /// Set when a request could not be sent, so that the next one gets a new connection.
    send_failed: AtomicBool,
    closed: CancellationToken,
}

impl ServerConnection {
    pub async fn open(
        transport: impl Transport<RoleClient> + 'static,
        handshake: Handshake,
        redactor: Redactor,
    ) -> Result<Self, ConnectError> {
        let state = Arc::new(ConnectionState {
            list_changed: AtomicBool::new(false),
            progress: broadcast::Sender::new(MAX_PROGRESS_REPORTS),
            send_failed: AtomicBool::new(false),
            closed: CancellationToken::new(),
        });
        let client_info = Implementation::new("onbook", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), client_info)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let lifecycle = match handshake {
            Handshake::Initialize => ClientLifecycleMode::Initialize,
            Handshake::Discover => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        let transport = NotificationInterceptor { transport, state: state.clone() };
        let why = match config.serve_with_lifecycle(transport, lifecycle).await {
            Ok(service) => return Ok(Self { service, state, redactor }),
            Err(ClientInitializeError::JsonRpcError(error))
                if HANDSHAKE_REJECTIONS.contains(&error.code) =>
            {
                return Err(ConnectError::HandshakeRejected(
                    redactor.quote(&describe_error(&error)),
                ));
            }
            Err(ClientInitializeError::JsonRpcError(error)) => describe_error(&error),
            Err(ClientInitializeError::ConnectionClosed(_)) => CLOSED.to_owned(),
            Err(ClientInitializeError::TransportError { error, .. }) => cause(&*error.error),
            Err(error) => error.to_string(),
        };
        Err(redactor.quote(&why).into())
    }

    /// Sends a request, and shows its progress through `progress_to`. If this future is dropped
    /// before the answer, the server is told to cancel.
    ///
    /// The answer is plain JSON, since rmcp's types refuse a whole list for one odd entry.
    pub async fn ask(
        &self,
        request: ClientRequest,
        progress_to: Option<&ToolContext>,
    ) -> Result<Value, String> {
        let mut reports = self.state.progress.subscribe();
        let sending =
            self.service.send_cancellable_request(request, PeerRequestOptions::no_options());
        let sent = sending.await.map_err(|error| self.explain(error))?;
        let token = sent.progress_token.clone();
        let mut guard = CancelOnDrop { connection: self, request: Some(sent.id.clone()) };
        let show = async |report: ProgressNotificationParam| {
            if let Some(context) = progress_to.filter(|_| report.progress_token == token) {
                context.show(self.redactor.quote(&progress(report)) + "\n").await;
            }
        };
        let mut answer = std::pin::pin!(sent.await_response());
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut answer => break answer,
                () = self.closed() => break Err(ServiceError::TransportClosed),
                report = reports.recv() => if let Ok(report) = report {
                    show(report).await;
                },
            }
        };
        guard.request = None;
        for _ in 0..reports.len().min(MAX_PROGRESS_REPORTS) {
            if let Ok(report) = reports.try_recv() {
                show(report).await;
            }
        }
        let answer = answer.map_err(|error| self.explain(error))?;
        serde_json::to_value(answer).map_err(|error| error.to_string())
    }

    /// `None` if the server does not say that it has tools, else whether their list can change.
    pub fn list_can_change(&self) -> Option<bool> {
        let info = self.service.peer_info()?;
        info.capabilities.tools.as_ref().map(|tools| tools.list_changed == Some(true))
    }

    pub fn set_stale(&self) {
        self.state.list_changed.store(true, SeqCst);
    }

    /// Whether the list of tools must be read again. This clears the flag, so the caller must then
    /// read it. A server with the newer handshake announces changes only to subscribers, so its
    /// list is always stale if it can change.
    pub fn take_stale(&self) -> bool {
        let uses_discover =
            self.service.peer_info().is_some_and(|info| !info.protocol_version.has_initialize());
        self.state.list_changed.swap(false, SeqCst)
            || (uses_discover && self.list_can_change() == Some(true))
    }

    pub fn is_usable(&self) -> bool {
        !self.state.send_failed.load(SeqCst) && !self.state.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.state.closed.cancelled().await;
    }

    /// Ends the requests that are under way.
    pub fn close(&self) {
        self.state.closed.cancel();
    }

    fn explain(&self, error: ServiceError) -> String {
        self.redactor.quote(&match error {
            ServiceError::McpError(error) => describe_error(&error),
            ServiceError::ResponseTooLarge { .. } => {
                format!("its answer is larger than {MAX_MESSAGE_BYTES} bytes")
            }
            ServiceError::TransportSend(error) => {
                self.state.send_failed.store(true, SeqCst);
                cause(&*error.error)
            }
            ServiceError::TransportClosed => {
                self.state.send_failed.store(true, SeqCst);
                CLOSED.to_owned()
            }
            other => other.to_string(),
        })
    }
}

fn describe_error(error: &ErrorData) -> String {
    format!("it answered with error {}: {}", error.code.0, error.message)
}

fn progress(report: ProgressNotificationParam) -> String {
    match (report.message, report.total) {
        (Some(message), _) => message,
        (None, Some(total)) => format!("{} of {total}", report.progress),
        (None, None) => report.progress.to_string(),
    }
}

/// Tells the server to cancel a request, if dropped before the answer has arrived.
struct CancelOnDrop<'a> {
    connection: &'a ServerConnection,
    request: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(id) = self.request.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let peer = self.connection.service.peer().clone();
        let notice = CancelledNotificationParam::new(Some(id), None);
        runtime.spawn(async move {
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, peer.notify_cancelled(notice)).await;
        });
    }
}

/// A transport that handles notifications as they are read. rmcp would give each a task of its own,
/// and a response could then overtake a notification that came before it.
struct NotificationInterceptor<T> {
    transport: T,
    state: Arc<ConnectionState>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for NotificationInterceptor<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while let Some(message) = self.transport.receive().await {
            let JsonRpcMessage::Notification(message) = message else { return Some(message) };
            match message.notification {
                ServerNotification::ToolListChangedNotification(_) => {
                    self.state.list_changed.store(true, SeqCst);
                }
                ServerNotification::ProgressNotification(report) => {
                    let _ = self.state.progress.send(report.params);
                }
                _ => {}
            }
        }
        self.state.closed.cancel();
        None
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
