//! The replacement for the MCP client in a build without the feature `mcp`.

use std::sync::Arc;

use async_trait::async_trait;
use onbook_actors::ports::{McpConnection, McpLaunch, McpLauncher, RawTool};

/// Reports every server as failed.
pub struct NoMcp;

impl McpLauncher for NoMcp {
    fn start(&self, _: McpLaunch<'_>) -> Box<dyn McpConnection> {
        Box::new(Self)
    }
}

#[async_trait]
impl McpConnection for NoMcp {
    async fn tools(&self) -> Result<Arc<[Arc<dyn RawTool>]>, String> {
        Err("this build has no MCP client; turn on the Cargo feature `mcp`".to_owned())
    }

    fn stop(&self) {}
}
