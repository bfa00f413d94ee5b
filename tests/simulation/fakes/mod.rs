//! In-memory ports. Each injects faults, and tells the checks what the runtime asks of it.

mod clock;
mod command_hooks;
mod files;
mod host;
mod mcp;
mod model;
mod plugins;
mod store;
mod tools;

use std::sync::Arc;

pub use self::{
    clock::WallClock,
    files::{MISSING_PLUGIN, SKILL_TEXT, TENANT_SKILL, project_folder},
    model::QUOTED_REMINDER,
    plugins::{PLUGIN_WITH_SERVER, START_SKILL, plugin_id, plugin_source},
    tools::{CallArgs, HOST_TOOLS, HostTool, client_tool},
};
use crate::process::Process;

/// All the ports of one process.
#[derive(Clone)]
pub struct FakePorts {
    process: Arc<Process>,
}

impl FakePorts {
    pub fn new(process: &Arc<Process>) -> Self {
        Self { process: process.clone() }
    }
}
