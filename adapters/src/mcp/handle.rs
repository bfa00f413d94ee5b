//! The handle through which sessions and tools reach a server's supervisor.

use std::sync::Arc;

use onbook_actors::ports::RawTool;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::connection::ServerConnection;

/// Further callers wait while this many requests are queued.
const MAX_QUEUED_REQUESTS: usize = 16;
pub const STOPPED: &str = "it was stopped";

pub type ToolList = Arc<[Arc<dyn RawTool>]>;

#[derive(Clone)]
pub struct SupervisorHandle {
    requests: mpsc::Sender<SupervisorRequest>,
    stop: CancellationToken,
}

pub enum SupervisorRequest {
    Tools(oneshot::Sender<Result<ToolList, String>>),
    Connection(oneshot::Sender<Result<Arc<ServerConnection>, String>>),
}

impl SupervisorHandle {
    /// A handle, and the receiver from which the supervisor takes its requests.
    pub fn new() -> (Self, mpsc::Receiver<SupervisorRequest>) {
        let (requests, inbox) = mpsc::channel(MAX_QUEUED_REQUESTS);
        (Self { requests, stop: CancellationToken::new() }, inbox)
    }

    pub async fn tools(&self) -> Result<ToolList, String> {
        self.ask(SupervisorRequest::Tools).await
    }

    pub async fn connection(&self) -> Result<Arc<ServerConnection>, String> {
        self.ask(SupervisorRequest::Connection).await
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    pub fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
    }

    async fn ask<T>(
        &self,
        request: fn(oneshot::Sender<Result<T, String>>) -> SupervisorRequest,
    ) -> Result<T, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply)).await;
        answer.await.unwrap_or_else(|_| Err(STOPPED.to_owned()))
    }
}

impl SupervisorRequest {
    pub fn refuse(self, why: &str) {
        // The caller may have stopped waiting.
        match self {
            Self::Tools(reply) => {
                let _ = reply.send(Err(why.to_owned()));
            }
            Self::Connection(reply) => {
                let _ = reply.send(Err(why.to_owned()));
            }
        }
    }
}
