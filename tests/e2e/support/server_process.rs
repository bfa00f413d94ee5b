//! `onbook serve` on a free port, with the mock as its model.

use std::{fs::File, ops::Deref};

use onbook::{Runtime, Sqlite, UserRole};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{
    acp_client::AcpClient,
    program::{Invocation, Program, with_timeout},
    socket::Socket,
};

/// Derefs to its [`Program`], for the mock, the files and other commands on the same home.
pub struct ServerProcess {
    pub child: Child,
    /// As in `127.0.0.1:41234`. A restart changes it.
    pub address: String,
    pub stdout: Lines<BufReader<ChildStdout>>,
    program: Program,
}

impl ServerProcess {
    /// Starts with this `onbook.toml`, in which `MOCK` stands for the mock's URL.
    pub async fn start(config: &str) -> Self {
        Self::with(Program::configured(config).await, |invocation| invocation).await
    }

    /// `adjust` may add arguments and variables.
    pub async fn with(program: Program, adjust: impl FnOnce(Invocation) -> Invocation) -> Self {
        let (child, address, stdout) = spawn(&program, adjust).await;
        Self { child, address, stdout, program }
    }

    /// Kills the server if it is running, and starts it again on the same home.
    pub async fn restart(&mut self) {
        self.kill().await;
        (self.child, self.address, self.stdout) =
            spawn(&self.program, |invocation| invocation).await;
    }

    pub async fn kill(&mut self) {
        let _ = self.child.kill().await;
    }

    #[cfg(unix)]
    pub fn terminate(&self) {
        super::program::signal(&self.child, nix::sys::signal::Signal::SIGTERM);
    }

    #[cfg(unix)]
    pub fn hang_up(&self) {
        super::program::signal(&self.child, nix::sys::signal::Signal::SIGHUP);
    }

    /// Sends SIGHUP, and waits until the server has reloaded.
    #[cfg(unix)]
    pub async fn reload(&mut self) {
        self.hang_up();
        let line = with_timeout(self.stdout.next_line()).await.unwrap();
        assert_eq!(line.as_deref(), Some("reloaded the configuration"), "{}", self.log());
    }

    /// Waits for the server to exit, and returns its exit code.
    pub async fn wait_for_exit(&mut self) -> Option<i32> {
        with_timeout(self.child.wait()).await.unwrap().code()
    }

    /// The server's stderr since it last started.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.files.path("serve.log")).unwrap()
    }

    /// A new token for an admin of `tenant`.
    pub async fn admin(&self, tenant: &str) -> String {
        self.token(tenant, UserRole::Admin, None).await
    }

    /// A new token for a user of `tenant`.
    pub async fn user(&self, tenant: &str, name: &str) -> String {
        self.token(tenant, UserRole::User, Some(name)).await
    }

    pub async fn operator(&self) -> String {
        self.token("default", UserRole::Operator, None).await
    }

    async fn token(&self, tenant: &str, role: UserRole, user: Option<&str>) -> String {
        let runtime = self.second_runtime().await;
        let tokens = runtime.tenant(tenant).open().await.unwrap().tokens();
        let (secret, _) = tokens.create(role, user).await.unwrap();
        runtime.shutdown().await.unwrap();
        secret
    }

    /// Starts an embedded runtime on the server's store.
    async fn second_runtime(&self) -> Runtime {
        let store = Sqlite::open(self.files.home().join("onbook.db")).unwrap();
        Runtime::builder().store(store).start().await.unwrap()
    }

    /// Revokes a token of `tenant`, from another process.
    pub async fn revoke(&self, tenant: &str, token: &str) {
        let runtime = self.second_runtime().await;
        let id = runtime.authenticate(token).await.unwrap().unwrap().id;
        runtime.tenant(tenant).open().await.unwrap().tokens().revoke(&id).await.unwrap();
        runtime.shutdown().await.unwrap();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Opens a raw WebSocket with these headers, or returns the HTTP status of the refusal.
    pub async fn socket(&self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        Socket::open(&format!("ws://{}/acp", self.address), headers).await
    }

    /// An initialized client, whose sessions work in the project until its `cwd` is changed.
    pub async fn connect(&self, token: &str) -> AcpClient {
        let socket = self.socket(&[("authorization", &format!("Bearer {token}"))]).await;
        AcpClient::over(socket.expect("the token was refused"), self.files.project()).await
    }
}

impl Deref for ServerProcess {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

async fn spawn(
    program: &Program,
    adjust: impl FnOnce(Invocation) -> Invocation,
) -> (Child, String, Lines<BufReader<ChildStdout>>) {
    let mut invocation = adjust(program.run_with_mock("serve --listen 127.0.0.1:0"));
    let log = program.files.path("serve.log");
    invocation.command.stderr(File::create(&log).unwrap());
    let mut child = invocation.spawn();
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let Some(line) = with_timeout(stdout.next_line()).await.unwrap() else {
        panic!("the server did not start: {}", std::fs::read_to_string(log).unwrap());
    };
    (child, line.strip_prefix("listening on http://").unwrap().to_owned(), stdout)
}
