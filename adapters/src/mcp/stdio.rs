//! A server that runs as a child process, over standard input and output.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::{RoleClient, transport::async_rw::AsyncRwTransport};
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{connection::MAX_MESSAGE_BYTES, redactor::Redactor, sandbox::ServerSandbox};
use crate::{
    plugins::PluginVariables,
    process::{Process, describe},
};

/// How much of standard error is kept. It is more than is shown, so that a secret is redacted
/// before it could be cut in two.
const STDERR_KEPT_BYTES: usize = 16 * 1024;
const STDERR_SHOWN_BYTES: usize = 1000;
/// How long to wait for a process's exit code and the end of its output.
pub const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// Longer than a process can live after its handle is dropped.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub type StdioTransport = AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>;

#[derive(Clone)]
pub struct StdioServer {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Without one, each process gets an empty folder.
    pub cwd: Option<PathBuf>,
    pub variables: Option<PluginVariables>,
    pub per_project: bool,
    pub sandbox: Option<Arc<ServerSandbox>>,
}

/// A running server. Dropping it ends the process and its children, in the steps that MCP
/// specifies.
pub struct ServerProcess {
    process: Process,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    /// The task that reads standard error. It outlives a drop, so that the process can still write
    /// while it shuts down.
    reader: JoinHandle<()>,
    _empty_folder: Option<TempDir>,
}

impl StdioServer {
    /// Starts the server. This blocks.
    pub fn spawn(&self) -> Result<(ServerProcess, StdioTransport), String> {
        let mut command = Process::command(&self.command);
        if let Some(variables) = &self.variables {
            variables.create_data_folder()?;
            // A server that all projects share must not get the first project's folder.
            let names_project =
                |name: &str| name.ends_with("_PROJECT_DIR") || name == "workspacePath";
            let environment = variables.environment();
            command.envs(environment.filter(|(name, _)| self.per_project || !names_project(name)));
        }
        let (cwd, empty_folder) = match &self.cwd {
            Some(cwd) => (cwd.clone(), None),
            None => {
                let folder = TempDir::with_prefix("onbook-")
                    .map_err(|cause| format!("cannot make a folder for it: {cause}"))?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        command.args(&self.args).envs(&self.env).current_dir(&cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let data = self.variables.as_ref().and_then(|variables| variables.data.as_deref());
        let started = match &self.sandbox {
            Some(sandbox) => {
                sandbox.spawn(&command, data.or(empty_folder.as_ref().map(TempDir::path)))
            }
            None => Process::spawn(command),
        };
        let mut process = started.map_err(|cause| match cwd.is_dir() {
            true => format!("cannot run {}: {cause}", self.command.display()),
            false => format!("its folder {} does not exist", cwd.display()),
        })?;
        process.enable_graceful_shutdown();
        let child = &mut process.child;
        let (Some(input), Some(output), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its pipes could not be opened".to_owned());
        };
        let stderr_tail = Arc::default();
        let reader = tokio::spawn(keep_tail(stderr, Arc::clone(&stderr_tail)));
        let pipes = StdioTransport::new(output, input).with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((ServerProcess { process, stderr_tail, reader, _empty_folder: empty_folder }, pipes))
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // A child that has left the group could hold the pipe for ever.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let reader = self.reader.abort_handle();
            runtime.spawn(async move {
                sleep(SHUTDOWN_TIMEOUT).await;
                reader.abort();
            });
        }
    }
}

impl ServerProcess {
    /// Waits for the program to exit, then ends what it leaves behind, which may hold its pipes.
    pub async fn exited(&mut self) {
        let _ = self.process.child.wait().await;
        self.process.kill();
    }

    /// Ends a process that has failed for the reason `why`. Returns a message with its exit status
    /// and the end of its standard error.
    pub async fn explain(mut self, why: String, redactor: &Redactor) -> String {
        let why = match timeout(EXIT_TIMEOUT, self.process.child.wait()).await {
            Ok(Ok(status)) => format!("it ended with {}", describe(status)),
            _ => why,
        };
        self.process.kill();
        let _ = timeout(EXIT_TIMEOUT, &mut self.reader).await;
        let stderr_tail = redactor.redact(String::from_utf8_lossy(&self.stderr_tail.lock()).trim());
        match &stderr_tail
            [stderr_tail.ceil_char_boundary(stderr_tail.len().saturating_sub(STDERR_SHOWN_BYTES))..]
        {
            "" => why,
            tail => format!(
                "{why}; its standard error ended with: {}",
                tail.replace(char::is_control, " ")
            ),
        }
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = [0; 4096];
    while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = tail.lock();
        tail.extend_from_slice(&chunk[..read]);
        let excess = tail.len().saturating_sub(STDERR_KEPT_BYTES);
        tail.drain(..excess);
    }
}
