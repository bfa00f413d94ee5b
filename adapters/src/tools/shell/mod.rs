//! The `shell` tool.

mod job;
mod output;
mod sandbox;
mod trial;

use std::{num::NonZeroU64, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, RawTool, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{job::Job, output::Output};
pub use self::{
    job::{GATE, shell, shell_name},
    sandbox::{Kernel, Reach, Sandbox},
    trial::try_sandbox,
};
use super::{Grounds, Tool, Typed};
use crate::process::describe;

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
/// Under the default deadline of any tool, which would lose the output.
const MAX_TIMEOUT_MS: u64 = 590_000;
/// Linux takes no longer argument.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;

/// The tool that runs a command, confined as far as this machine allows.
pub fn shell_tool(grounds: Arc<Grounds>, sandbox: Sandbox) -> Arc<dyn RawTool> {
    let kernel = Kernel::probe();
    let mut tool = Typed::new(Shell { grounds, sandbox: sandbox.into(), kernel });
    tool.info.runs_commands = true;
    tool.info.confinable = kernel.is_some();
    Arc::new(tool)
}

struct Shell {
    grounds: Arc<Grounds>,
    sandbox: Arc<Sandbox>,
    kernel: Option<Kernel>,
}

#[derive(Deserialize, JsonSchema)]
struct Args {
    command: String,
    /// By default 120000, at most 590000.
    timeout_ms: Option<NonZeroU64>,
}

#[async_trait]
impl Tool for Shell {
    type Args = Args;

    fn name(&self) -> &str {
        "shell"
    }

    fn description(&self) -> &str {
        "Runs a command in a new shell in the working directory, with no input, and gives its \
         output. Background processes end with the call. Put scratch files in $TMPDIR, which \
         lasts for the call."
    }

    fn effect(&self) -> Effect {
        Effect::Execute
    }

    fn preview(&self, args: &Args, _: &Path) -> Preview {
        Preview::new(ToolKind::Execute, &args.command)
    }

    async fn call(&self, args: Args, context: &ToolContext) -> Result<ToolOutput, HookError> {
        if args.command.len() > MAX_COMMAND_BYTES || args.command.contains('\0') {
            return Ok(ToolOutput::error(format!(
                "A command may have {MAX_COMMAND_BYTES} bytes, and no NUL. Put the data in a file."
            )));
        }
        let limit = args.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, |ms| ms.get().min(MAX_TIMEOUT_MS));
        let access = Reach::of(context.caller(), &self.grounds, &self.sandbox);
        let access = Reach { read_only: context.is_read_only(), ..access };
        let job = Job::start(args.command, access, self.kernel).await.map_err(|error| {
            format!("The command could not start in {}: {error}", context.caller().cwd().display())
        })?;
        let rules = job.rules;
        let mut output = Output::new(context.result_bytes());
        let mut ending = match job.run(Duration::from_millis(limit), &mut output, context).await? {
            Some(status) if status.success() => return Ok(output.into_result("").into()),
            Some(status) => format!("[{}]", describe(status)),
            None => format!("[timed out after {limit} ms]"),
        };
        if let Some(rules) = rules.filter(|_| output.tells_of_refusal()) {
            ending = format!("{ending}\n[{rules}]");
        }
        Ok(ToolOutput::error(output.into_result(&ending)))
    }
}
