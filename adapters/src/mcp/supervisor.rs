//! The task that starts one server, keeps its list of tools up to date, and restarts it after a
//! failure.

use std::{future::pending, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    connection::{ConnectError, Handshake, ServerConnection},
    handle::{SupervisorHandle, SupervisorRequest, ToolList},
    launch::{LaunchPlan, ServerTransport},
    list::{self, ListedTool},
    stdio::{EXIT_TIMEOUT, ServerProcess},
    tool,
};

/// The pause after a failed start. It doubles with each further one.
const INITIAL_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

struct ServerSupervisor {
    plan: Arc<LaunchPlan>,
    handle: SupervisorHandle,
    listed: Vec<ListedTool>,
    /// The tools outlive a connection, so a restart that lists the same tools changes nothing.
    tools: ToolList,
}

struct RunningServer {
    connection: Arc<ServerConnection>,
    child: Option<ServerProcess>,
}

pub fn spawn(plan: LaunchPlan) -> SupervisorHandle {
    let (handle, inbox) = SupervisorHandle::new();
    let stop = handle.stop_token();
    let supervisor = ServerSupervisor {
        plan: Arc::new(plan),
        handle: handle.clone(),
        listed: Vec::new(),
        tools: Arc::new([]),
    };
    tokio::spawn(stop.run_until_cancelled_owned(Box::pin(supervisor.run(inbox))));
    handle
}

impl ServerSupervisor {
    async fn run(mut self, mut inbox: mpsc::Receiver<SupervisorRequest>) {
        let mut waiting: Option<SupervisorRequest> = None;
        loop {
            let mut started = self.start().await;
            let mut backoff = INITIAL_BACKOFF;
            let running = loop {
                let why = match started {
                    Ok(running) => break running,
                    Err(why) => why,
                };
                if let Some(request) = waiting.take() {
                    request.refuse(&why);
                }
                // While the server is down, requests fail at once, even during a restart.
                let refuse = async {
                    while let Some(request) = inbox.recv().await {
                        request.refuse(&why);
                    }
                };
                let retry = async {
                    sleep(backoff).await;
                    self.start().await
                };
                started = tokio::select! { started = retry => started, () = refuse => return };
                backoff = (backoff * 2).min(MAX_BACKOFF);
            };
            waiting = match self.serve(running, waiting, &mut inbox).await {
                Some(unanswered) => Some(unanswered),
                None => inbox.recv().await,
            };
        }
    }

    /// Answers requests until the connection becomes unusable. Returns the request that found this
    /// out, if any.
    async fn serve(
        &mut self,
        RunningServer { connection, mut child }: RunningServer,
        waiting: Option<SupervisorRequest>,
        inbox: &mut mpsc::Receiver<SupervisorRequest>,
    ) -> Option<SupervisorRequest> {
        // The request that caused this start is answered even if the connection has already failed,
        // so that one request causes at most one start.
        if let Some(request) = waiting {
            self.answer(request, &connection);
        }
        let serving = async {
            loop {
                let request = inbox.recv().await?;
                if matches!(request, SupervisorRequest::Tools(_)) && connection.take_stale() {
                    self.refresh_tools(&connection).await;
                }
                if !connection.is_usable() {
                    return Some(request);
                }
                self.answer(request, &connection);
            }
        };
        // This future never ends, so `serving` is never dropped while it holds a request.
        let watching = async {
            tokio::select! {
                () = connection.closed() => {}
                () = exited(&mut child) => {
                    let _ = timeout(EXIT_TIMEOUT, connection.closed()).await;
                }
            }
            connection.close();
            child = None;
            pending().await
        };
        tokio::select! { unanswered = serving => unanswered, never = watching => never }
    }

    fn answer(&self, request: SupervisorRequest, connection: &Arc<ServerConnection>) {
        // The caller may have stopped waiting.
        match request {
            SupervisorRequest::Tools(reply) => {
                let _ = reply.send(Ok(self.tools.clone()));
            }
            SupervisorRequest::Connection(reply) => {
                let _ = reply.send(Ok(connection.clone()));
            }
        }
    }

    async fn start(&mut self) -> Result<RunningServer, String> {
        let mut child = None;
        let deadline = self.plan.server.start_deadline();
        let started = timeout(deadline, connect(&self.plan, &mut child)).await;
        match started.unwrap_or_else(|_| Err(format!("it had not started after {deadline:?}"))) {
            Ok((connection, listed)) => {
                self.update_tools(listed);
                Ok(RunningServer { connection: connection.into(), child })
            }
            Err(why) => Err(match child {
                Some(child) => child.explain(why, &self.plan.redactor).await,
                None => why,
            }),
        }
    }

    /// Reads the list of tools again. On failure the old list stays, since other sessions' calls
    /// may be in progress.
    async fn refresh_tools(&mut self, connection: &ServerConnection) {
        let server = &self.plan.server;
        let listed = timeout(server.start_deadline(), list::read(connection, &self.plan)).await;
        match listed.unwrap_or_else(|_| Err("it did not answer in time".to_owned())) {
            Ok(listed) => self.update_tools(listed),
            Err(why) => tracing::warn!(server = server.name, "its tools stay as they were: {why}"),
        }
    }

    fn update_tools(&mut self, listed: Vec<ListedTool>) {
        if listed != self.listed {
            self.tools = tool::all(&listed, &self.plan, &self.handle);
            self.listed = listed;
        }
    }
}

/// Connects and lists the tools. A started process is left in `child`, so that the caller can
/// report its exit status and errors.
///
/// The older handshake goes first, since an older server may never answer the newer one.
async fn connect(
    plan: &LaunchPlan,
    child: &mut Option<ServerProcess>,
) -> Result<(ServerConnection, Vec<ListedTool>), String> {
    match connect_with(Handshake::Initialize, plan, child).await {
        Ok(connected) => Ok(connected),
        Err(ConnectError::Failed(why)) => Err(why),
        Err(ConnectError::HandshakeRejected(first)) => {
            connect_with(Handshake::Discover, plan, child).await.map_err(|second| match second {
                ConnectError::HandshakeRejected(_) => first,
                ConnectError::Failed(second) => {
                    format!("{first}; with the newer handshake, {second}")
                }
            })
        }
    }
}

async fn connect_with(
    handshake: Handshake,
    plan: &LaunchPlan,
    child: &mut Option<ServerProcess>,
) -> Result<(ServerConnection, Vec<ListedTool>), ConnectError> {
    let redactor = plan.redactor.clone();
    let list = async |connection: ServerConnection| {
        let listed = list::read(&connection, plan).await?;
        Ok::<_, ConnectError>((connection, listed))
    };
    match &plan.transport {
        ServerTransport::Stdio(program) => {
            let program = program.clone();
            let spawned = blocking(move || program.spawn()).await;
            let (started, pipes) = spawned.map_err(|why| redactor.quote(&why))?;
            let child = child.insert(started);
            let opening =
                async { list(ServerConnection::open(pipes, handshake, redactor).await?).await };
            tokio::select! {
                listed = opening => listed,
                () = child.exited() => Err("it ended".to_owned().into()),
            }
        }
        ServerTransport::Http(remote) => {
            let remote = remote.clone();
            let redactor_copy = redactor.clone();
            let transport = blocking(move || remote.transport(redactor_copy)).await?;
            list(ServerConnection::open(transport, handshake, redactor).await?).await
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(work).await.map_err(|cause| cause.to_string())?
}

async fn exited(child: &mut Option<ServerProcess>) {
    match child {
        Some(child) => child.exited().await,
        None => pending().await,
    }
}
