//! The MCP client, over standard input and output or streamable HTTP.
//!
//! Each server has one task, its [`supervisor`], which owns the process and the connection.
//! Sessions on any worker ask the supervisor for the tools, and then make their calls directly on
//! the [`connection`].

mod connection;
mod handle;
mod http;
mod launch;
mod list;
mod names;
mod redactor;
mod result;
mod sandbox;
mod schema;
mod stdio;
mod supervisor;
mod tool;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{McpConnection, McpLaunch, McpLauncher};

use self::{
    handle::{SupervisorHandle, ToolList},
    launch::LaunchPlan,
    sandbox::ServerSandboxFactory,
};
use crate::{sandbox::Sandbox, workspace::ProtectedPaths};

/// Starts MCP servers.
pub struct Mcp {
    home: Option<PathBuf>,
    sandboxes: ServerSandboxFactory,
}

impl Mcp {
    /// `home` holds plugins' copies and data.
    pub fn new(home: Option<PathBuf>, protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Self {
        Self { home, sandboxes: ServerSandboxFactory::new(protected, sandbox) }
    }
}

impl McpLauncher for Mcp {
    fn start(&self, launch: McpLaunch<'_>) -> Box<dyn McpConnection> {
        let plan = LaunchPlan::new(self.home.as_deref(), &self.sandboxes, launch);
        Box::new(SupervisedServer(plan.map(supervisor::spawn)))
    }
}

/// A server's supervisor, or an error in its configuration that a retry cannot cure.
struct SupervisedServer(Result<SupervisorHandle, String>);

#[async_trait]
impl McpConnection for SupervisedServer {
    async fn tools(&self) -> Result<ToolList, String> {
        self.0.as_ref()?.tools().await
    }

    fn stop(&self) {
        if let Ok(handle) = &self.0 {
            handle.stop();
        }
    }
}

impl Drop for SupervisedServer {
    fn drop(&mut self) {
        self.stop();
    }
}
