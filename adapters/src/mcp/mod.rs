//! The MCP client, over standard input and output or streamable HTTP.
//!
//! Each server has one task, its [`keeper`], which owns the process and the connection. Sessions
//! on any worker ask it for the tools, and then make their calls on the [`line`](mod@line) itself.

mod confined;
mod http;
mod keeper;
mod line;
mod list;
mod names;
mod quoting;
mod recipe;
mod result;
mod schema;
mod stdio;
mod tool;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use onbook_actors::ports::{McpConnection, McpLaunch, McpLauncher, RawTool};

use self::{confined::Confiner, keeper::Handle, recipe::Recipe};
use crate::tools::{Grounds, Sandbox};

type Tools = Arc<[Arc<dyn RawTool>]>;

/// Starts MCP servers.
pub struct Mcp {
    home: Option<PathBuf>,
    confiner: Confiner,
}

impl Mcp {
    /// `home` holds plugins' copies and data.
    pub fn new(home: Option<PathBuf>, grounds: Arc<Grounds>, sandbox: Sandbox) -> Self {
        Self { home, confiner: Confiner::new(grounds, sandbox) }
    }
}

impl McpLauncher for Mcp {
    fn start(&self, launch: McpLaunch<'_>) -> Box<dyn McpConnection> {
        Box::new(Started(
            Recipe::new(self.home.as_deref(), &self.confiner, launch).map(keeper::spawn),
        ))
    }
}

/// An error is one that trying again cannot cure.
struct Started(Result<Handle, String>);

#[async_trait]
impl McpConnection for Started {
    async fn tools(&self) -> Result<Tools, String> {
        self.0.as_ref()?.tools().await
    }

    fn stop(&self) {
        self.0.iter().for_each(Handle::stop);
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.stop();
    }
}
