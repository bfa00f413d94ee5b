//! Runs the built program, with a scratch home and nothing else in its environment.

use std::{ffi::OsStr, path::PathBuf, process::Stdio, time::Duration};

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use super::{acp_client::AcpClient, mock::Mock, scratch::ScratchDir};

pub struct Program {
    pub files: ScratchDir,
    pub mock: Mock,
}

impl Program {
    pub async fn new() -> Self {
        Self { files: ScratchDir::new(), mock: Mock::start().await }
    }

    pub async fn configured(toml: &str) -> Self {
        let program = Self::new().await;
        program.configure(toml);
        program
    }

    /// Writes the home's `onbook.toml`. `MOCK` stands for the mock's URL.
    pub fn configure(&self, toml: &str) -> PathBuf {
        self.files.write("home/onbook.toml", toml.replace("MOCK", self.mock.url()))
    }

    /// Builds a command that runs in the project folder. `line` is split on whitespace.
    pub fn run(&self, line: &str) -> Invocation {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onbook"));
        command.env_clear().env("ONBOOK_HOME", self.files.home()).env("HOME", self.files.path("u"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.current_dir(self.files.project()).args(line.split_whitespace()).kill_on_drop(true);
        Invocation { command, input: Vec::new() }
    }

    /// Like [`run`](Self::run), with the mock as the model.
    pub fn run_with_mock(&self, line: &str) -> Invocation {
        self.run(&format!("--model openai/mock --base-url {} {line}", self.mock.url()))
    }

    /// Starts `onbook acp` with the mock as its model, and returns an initialized client.
    pub async fn acp(&self) -> AcpClient {
        AcpClient::connect(self.run_with_mock("acp"), self.files.project()).await
    }

    /// Runs a first turn with the mock, and returns the session's id.
    pub async fn session(&self, prompt: &str) -> String {
        let result = self.run_with_mock("run --json").arg(prompt).await.json();
        result["sessionId"].as_str().unwrap().to_owned()
    }

    /// Dumps the default tenant's plugin list, and an export of each of its sessions.
    pub async fn dump_state(&self) -> Vec<String> {
        let mut stored = vec![self.run("plugin list --json").await.ok()];
        for id in column(&self.run("session list --json").await.json()["sessions"], "id") {
            stored.push(self.run("session export").arg(id).await.ok());
        }
        stored
    }
}

/// A prepared run of the program. Awaiting it runs the program to completion.
pub struct Invocation {
    pub command: Command,
    input: Vec<u8>,
}

impl Invocation {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn spawn(mut self) -> Child {
        self.command.spawn().unwrap()
    }
}

impl IntoFuture for Invocation {
    type Output = CommandOutput;
    type IntoFuture = BoxFuture<'static, CommandOutput>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let input = std::mem::take(&mut self.input);
            let mut child = self.spawn();
            let mut stdin = child.stdin.take().unwrap();
            // The command may exit without reading its input.
            let feed = async move { _ = stdin.write_all(&input).await };
            tokio::join!(feed, CommandOutput::of(child)).1
        })
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub async fn of(child: Child) -> Self {
        let output = with_timeout(child.wait_with_output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Asserts that the command succeeded, and returns its stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts exit status 1, empty stdout, and one line on stderr that contains `words`.
    #[track_caller]
    pub fn expect_error(self, words: &str) {
        let shape = (self.status, self.stdout.as_str(), self.stderr.lines().count());
        assert_eq!(shape, (Some(1), "", 1), "{self:?}");
        assert!(self.stderr.contains(words), "{words:?} is not in {self:?}");
    }
}

/// One text field of each object in a list.
#[track_caller]
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}

/// Fails the test if `work` takes more than a minute.
pub async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("the program timed out")
}

#[cfg(unix)]
pub fn signal(child: &Child, signal: nix::sys::signal::Signal) {
    let pid = nix::unistd::Pid::from_raw(child.id().unwrap().try_into().unwrap());
    nix::sys::signal::kill(pid, signal).unwrap();
}
