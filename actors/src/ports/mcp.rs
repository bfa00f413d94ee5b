use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_protocol::{McpServer, Plugin};

use super::{access::TenantAccess, tool::RawTool};

pub type McpTools = Arc<[Arc<dyn RawTool>]>;

/// Starts MCP servers.
pub trait McpLauncher: Send + Sync + 'static {
    /// Begins to start one, on the caller's tokio runtime, and returns at once. A server that
    /// `access` forbids is reported as failed.
    fn start(&self, launch: McpLaunch<'_>) -> Box<dyn McpConnection>;
}

#[derive(Clone, Copy)]
pub struct McpLaunch<'a> {
    pub server: &'a McpServer,
    /// Only a plugin's server has variables to fill in.
    pub plugin: Option<&'a Plugin>,
    /// Whether the host has configured it. Only then is it told who calls.
    pub is_hosts: bool,
    /// The working directory of the first session that needs it, if that has one.
    pub cwd: Option<&'a Path>,
    /// The folder that it is confined to, if it serves one confined user.
    pub user_folder: Option<&'a Path>,
    pub access: TenantAccess<'a>,
}

/// A server that sessions on any worker share. Dropping it stops it, with its children.
#[async_trait]
pub trait McpConnection: Send + Sync + 'static {
    /// Its tools, each named with [`McpServer::prefix`], or why it has none. It is asked before
    /// every request, and gives the same `Arc` until the list changes. It waits only for a start,
    /// or for a list that the server has said is changed, and never past the start deadline.
    async fn tools(&self) -> Result<McpTools, String>;

    /// Stops it permanently. Calls under way end in an error.
    fn stop(&self);
}
