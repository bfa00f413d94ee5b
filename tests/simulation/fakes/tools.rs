//! The host's tools, one for each effect, and the client's tool.

use std::sync::Arc;

use onbook::{ClientTool, Effect, HookError, Tool, ToolContext, ToolOutput, async_trait};
use serde_json::json;

use crate::{
    checks::calls::{self, StartedCall},
    faults::{PortCall, with_faults},
    process::Process,
    world::reference,
};

pub const HOST_TOOLS: [(&str, Effect); 4] = [
    ("read", Effect::Read),
    ("write", Effect::Write),
    ("execute", Effect::Execute),
    ("unknown", Effect::Unknown),
];

/// The only tool that declares itself idempotent.
const IDEMPOTENT_TOOL: &str = "write";
pub const CLIENT_TOOL: &str = "client";

pub struct HostTool {
    process: Arc<Process>,
    name: &'static str,
    effect: Effect,
}

// The number is unique to the call. This is no doc comment, because the model would be sent that.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct CallArgs {
    pub number: u32,
}

impl CallArgs {
    pub fn number_in(arguments: &str) -> Option<u32> {
        serde_json::from_str(arguments).ok().map(|args: Self| args.number)
    }
}

impl HostTool {
    pub fn all(process: &Arc<Process>) -> [Self; 4] {
        HOST_TOOLS.map(|(name, effect)| Self { process: process.clone(), name, effect })
    }
}

#[async_trait]
impl Tool for HostTool {
    type Args = CallArgs;

    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        ""
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn is_idempotent(&self) -> bool {
        self.name == IDEMPOTENT_TOOL
    }

    async fn call(&self, args: CallArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        run_call(&self.process, self.name, self.effect, args, context).await
    }
}

pub fn client_tool() -> ClientTool {
    ClientTool::new(CLIENT_TOOL, "", json!({ "type": "object" }))
}

/// The work of any tool, the host's or an MCP server's.
pub async fn run_call(
    process: &Process,
    tool: &str,
    effect: Effect,
    CallArgs { number }: CallArgs,
    context: &ToolContext,
) -> Result<ToolOutput, HookError> {
    if process.is_alive() {
        let call = StartedCall {
            caller: context.caller(),
            id: context.call_id(),
            process: process.id,
            number,
            tool,
            effect,
            is_idempotent: tool == IDEMPOTENT_TOOL,
        };
        reference(|reference| calls::call_started(reference, &call));
    }
    with_faults(process, PortCall::Tool, async {}).await.or(Err("simulated"))?;
    Ok(format!("result {number}").into())
}
