//! A connection to `onbook acp` that concurrent callers share, and that tolerates a kill.

use std::{collections::BTreeMap, os::unix::process::ExitStatusExt, process::Stdio, sync::Arc};

use nix::sys::signal::Signal::SIGKILL;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
};

use crate::support::program::{Invocation, signal, with_timeout};

pub struct Connection {
    child: Child,
    outbox: mpsc::UnboundedSender<Value>,
    /// The pending requests. `None` once the program's output has ended.
    open: Arc<Mutex<Option<Requests>>>,
}

#[derive(Default)]
struct Requests {
    last_id: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Value>>,
}

/// Why a request was not acknowledged.
#[derive(Debug, PartialEq)]
pub enum RequestFailure {
    ProcessDied,
    Refused { code: String, message: String },
}

pub type RequestResult<T = ()> = Result<T, RequestFailure>;

impl Connection {
    pub fn start(mut call: Invocation) -> Self {
        call.command.stderr(Stdio::null());
        let mut child = call.spawn();
        let (outbox, frames) = mpsc::unbounded_channel();
        let open = Arc::new(Mutex::new(Some(Requests::default())));
        tokio::spawn(write(child.stdin.take().unwrap(), frames));
        tokio::spawn(read(child.stdout.take().unwrap(), outbox.clone(), open.clone()));
        Self { child, outbox, open }
    }

    /// Sends a request. A response written before the program died counts as an acknowledgement.
    pub async fn call(&self, method: &str, params: Value) -> RequestResult<Value> {
        let (reply, response) = oneshot::channel();
        if let Some(Requests { last_id: id, waiting }) = &mut *self.open.lock() {
            *id += 1;
            waiting.insert(*id, reply);
            let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
            let _ = self.outbox.send(request);
        } else {
            return Err(RequestFailure::ProcessDied);
        }
        let mut frame = with_timeout(response).await.map_err(|_| RequestFailure::ProcessDied)?;
        let Some(error) = frame.get("error") else { return Ok(frame["result"].take()) };
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Err(RequestFailure::Refused {
            code: text(&error["data"]["code"]),
            message: text(&error["message"]),
        })
    }

    pub fn kill(&self) {
        signal(&self.child, SIGKILL);
    }

    /// Waits for the process to exit, and asserts that SIGKILL was the cause.
    pub async fn wait_for_kill(mut self) {
        let status = with_timeout(self.child.wait()).await.unwrap();
        assert_eq!(status.signal(), Some(SIGKILL as i32), "{status}");
    }
}

async fn write(mut input: ChildStdin, mut frames: mpsc::UnboundedReceiver<Value>) {
    while let Some(frame) = frames.recv().await {
        let _ = input.write_all(format!("{frame}\n").as_bytes()).await;
    }
}

/// Routes responses to their callers, and allows every tool call.
async fn read(
    output: ChildStdout,
    outbox: mpsc::UnboundedSender<Value>,
    open: Arc<Mutex<Option<Requests>>>,
) {
    let mut lines = BufReader::new(output).lines();
    // A kill may cut the last line short.
    while let Ok(Some(line)) = lines.next_line().await
        && let Ok(frame) = serde_json::from_str::<Value>(&line)
    {
        if frame["method"] == "session/request_permission" {
            let result = json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}});
            let _ = outbox.send(json!({"jsonrpc": "2.0", "id": frame["id"], "result": result}));
        } else if frame["method"].is_null() {
            let id = frame["id"].as_u64().unwrap();
            let _ = open.lock().as_mut().unwrap().waiting.remove(&id).unwrap().send(frame);
        }
    }
    *open.lock() = None;
}
