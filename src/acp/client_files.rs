//! Lets the file tools read and write through the client, which may have unsaved changes.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use agent_client_protocol_schema::v1::{FileSystemCapabilities, ReadTextFileResponse};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::rpc::ClientResponse;
use crate::api::{Caller, Editor};

/// An `fs/*` request that a tool wants the connection to send.
pub struct FileRequest {
    pub method: &'static str,
    pub params: Value,
    pub response: oneshot::Sender<ClientResponse>,
}

/// The client's `fs/*` methods, for tools that run on other threads.
#[derive(Debug)]
pub struct ClientFiles {
    can_read: AtomicBool,
    can_write: AtomicBool,
    requests: mpsc::Sender<FileRequest>,
}

impl ClientFiles {
    pub fn new() -> (Self, mpsc::Receiver<FileRequest>) {
        let (requests, receiver) = mpsc::channel(1);
        (Self { can_read: false.into(), can_write: false.into(), requests }, receiver)
    }

    pub fn set_capabilities(&self, capabilities: &FileSystemCapabilities) {
        self.can_read.store(capabilities.read_text_file, Relaxed);
        self.can_write.store(capabilities.write_text_file, Relaxed);
    }

    async fn call(&self, method: &'static str, params: Value) -> ClientResponse {
        let (sender, receiver) = oneshot::channel();
        let _ = self.requests.send(FileRequest { method, params, response: sender }).await;
        receiver.await.unwrap_or_else(|_| Err("the client has disconnected".to_owned()))
    }
}

#[async_trait]
impl Editor for ClientFiles {
    async fn read(&self, caller: &Caller, path: &Path) -> Option<Result<String, String>> {
        if !self.can_read.load(Relaxed) {
            return None;
        }
        let params = json!({ "sessionId": caller.session(), "path": path.to_str()? });
        Some(self.call("fs/read_text_file", params).await.and_then(file_content))
    }

    async fn write(&self, caller: &Caller, path: &Path, text: &str) -> Option<Result<(), String>> {
        if !self.can_write.load(Relaxed) {
            return None;
        }
        let path = path.to_str()?;
        let params = json!({ "sessionId": caller.session(), "path": path, "content": text });
        Some(self.call("fs/write_text_file", params).await.map(drop))
    }
}

fn file_content(result: Value) -> Result<String, String> {
    match serde_json::from_value::<ReadTextFileResponse>(result) {
        Ok(response) => Ok(response.content),
        Err(error) => Err(format!("the client's response is invalid: {error}")),
    }
}
