//! Plugins' MCP servers. A server's command, and the description of each of its tools, is its
//! plugin's marker.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use onbook::{Effect, HookError, Preview, ToolContext, ToolKind, ToolOutput, async_trait};
use onbook_actors::ports::{McpConnection, McpLaunch, McpLauncher, McpTools, RawTool, ToolInfo};
use onbook_protocol::{ToolDefinition, Transport};
use serde_json::json;
use tokio::time::timeout;

use super::{FakePorts, tools::run_call};
use crate::{
    checks::{isolation, mcp},
    faults::{PortCall, with_faults},
    process::Process,
    trace::cover,
    world::{SERVER_START_TIMEOUT, reference, tenant_name, unique_number},
};

const SERVER_TOOLS: [(&str, Effect); 2] = [("read", Effect::Read), ("write", Effect::Unknown)];

struct FakeServer {
    process: Arc<Process>,
    tools: McpTools,
    has_started: AtomicBool,
    is_running: Arc<AtomicBool>,
}

struct ServerTool {
    process: Arc<Process>,
    info: ToolInfo,
    is_server_running: Arc<AtomicBool>,
}

impl McpLauncher for FakePorts {
    fn start(&self, McpLaunch { server, access, .. }: McpLaunch<'_>) -> Box<dyn McpConnection> {
        let Transport::Stdio { command, .. } = &server.transport else {
            unreachable!("every simulated server is a program")
        };
        let tenant = tenant_name(access.tenant);
        trace!("{} starts the server {command}", self.process);
        isolation::check_text(tenant, "an MCP server", command);
        let is_running = Arc::new(AtomicBool::new(true));
        reference(|it| mcp::server_started(it, tenant, self.process.id, &server.name, &is_running));

        let tools = SERVER_TOOLS.map(|(name, effect)| {
            let name = server.prefix() + name;
            let definition = ToolDefinition::new(&name, command, &json!({ "type": "object" }));
            let definition = Arc::new(definition);
            Arc::new(ServerTool {
                process: self.process.clone(),
                info: ToolInfo {
                    definition,
                    effect,
                    uses_folder: false,
                    runs_commands: false,
                    confinable: false,
                },
                is_server_running: is_running.clone(),
            }) as Arc<dyn RawTool>
        });
        Box::new(FakeServer {
            process: self.process.clone(),
            tools: tools.into(),
            has_started: AtomicBool::new(false),
            is_running,
        })
    }
}

#[async_trait]
impl McpConnection for FakeServer {
    async fn tools(&self) -> Result<McpTools, String> {
        if !self.has_started.load(Relaxed) {
            let starting = with_faults(&self.process, PortCall::StartServer, async {});
            if !matches!(timeout(SERVER_START_TIMEOUT, starting).await, Ok(Ok(()))) {
                // A session announces a repeated failure only once, so each has its own text.
                return Err(format!("simulated failure {}", unique_number()));
            }
            self.has_started.store(true, Relaxed);
        }
        Ok(self.tools.clone())
    }

    fn stop(&self) {
        cover("MCP server stopped");
        self.is_running.store(false, Relaxed);
    }
}

impl Drop for FakeServer {
    fn drop(&mut self) {
        self.is_running.store(false, Relaxed);
    }
}

#[async_trait]
impl RawTool for ServerTool {
    fn info(&self) -> &ToolInfo {
        &self.info
    }

    fn preview(&self, _: &str, _: &Path) -> Result<Preview, String> {
        Ok(Preview::new(ToolKind::Other, self.info.name()))
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, HookError> {
        let tenant = tenant_name(context.caller().tenant());
        isolation::check_text(tenant, "an MCP call", &self.info.definition.description());
        if !self.is_server_running.load(Relaxed) {
            return Err("the server has stopped".into());
        }
        cover("MCP tool ran");
        let args = serde_json::from_str(arguments)?;
        run_call(&self.process, self.info.name(), self.info.effect, args, context).await
    }
}
