//! The `shell` tool.

mod lifetime;
mod output;
#[cfg(feature = "cli")]
mod program;
#[cfg(target_os = "linux")]
mod sandbox;

use std::time::Duration;

use onbook::{Session, ToolEnd};
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::support::env::TestEnv;

/// How long to wait before treating a test as hung.
const TIMEOUT: Duration = Duration::from_secs(60);

async fn run(env: &TestEnv, session: &Session, command: &str) -> ToolEnd {
    env.run_tool(session, "shell", json!({ "command": command })).await
}

/// Uses a TCP socket to detect when a command's processes have started, and when all have exited.
struct ProcessMonitor(TcpListener);

impl ProcessMonitor {
    async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// A shell command that opens the socket, which every later child inherits.
    fn connect_command(&self) -> String {
        format!("exec 3<>/dev/tcp/127.0.0.1/{}", self.0.local_addr().unwrap().port())
    }

    /// A shell command that starts a background child that ignores SIGTERM and reports its start.
    fn background_child_command(&self) -> String {
        format!(
            "{}; (trap '' HUP INT TERM; echo >&3; exec sleep 600) & read -r <&3",
            self.connect_command()
        )
    }

    /// Waits for the background child to start, and lets the shell continue.
    async fn wait_for_child(&self) -> TcpStream {
        let (mut socket, _) =
            timeout(TIMEOUT, self.0.accept()).await.expect("no command ran").unwrap();
        socket.read_u8().await.unwrap();
        socket.try_write(b"\n").unwrap();
        socket
    }
}

async fn assert_processes_ended(mut socket: TcpStream) {
    let closed = timeout(TIMEOUT, socket.read_u8()).await;
    assert!(closed.expect("a process is still running").is_err());
}
