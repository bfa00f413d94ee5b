//! The `shell` tool.

mod command;
mod output;

use std::{num::NonZeroU64, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, RawTool, ToolContext, ToolOutput};
use onbook_protocol::{Effect, Preview, ToolKind};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{command::RunningCommand, output::OutputBuffer};
use super::{Tool, Typed};
use crate::{
    process::describe,
    sandbox::{KernelSandbox, Sandbox, SandboxPolicy},
    workspace::ProtectedPaths,
};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
/// This is below the default timeout of any tool, which would discard the output.
const MAX_TIMEOUT_MS: u64 = 590_000;
/// The longest argument that Linux accepts.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;

/// The tool that runs a command, confined as far as this machine allows.
pub fn shell_tool(protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Arc<dyn RawTool> {
    let kernel = KernelSandbox::probe();
    let mut tool = Typed::new(ShellTool { protected, sandbox: sandbox.into(), kernel });
    tool.info.uses_folder = true;
    tool.info.runs_commands = true;
    tool.info.confinable = kernel.is_some();
    Arc::new(tool)
}

struct ShellTool {
    protected: Arc<ProtectedPaths>,
    sandbox: Arc<Sandbox>,
    kernel: Option<KernelSandbox>,
}

#[derive(Deserialize, JsonSchema)]
struct ShellArgs {
    command: String,
    /// By default 120000, at most 590000.
    timeout_ms: Option<NonZeroU64>,
}

#[async_trait]
impl Tool for ShellTool {
    type Args = ShellArgs;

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

    fn preview(&self, args: &ShellArgs, _: &Path) -> Preview {
        Preview::new(ToolKind::Execute, &args.command)
    }

    async fn call(&self, args: ShellArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        if args.command.len() > MAX_COMMAND_BYTES || args.command.contains('\0') {
            return Ok(ToolOutput::error(format!(
                "A command may have {MAX_COMMAND_BYTES} bytes, and no NUL. Put the data in a file."
            )));
        }
        let limit = args.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, |ms| ms.get().min(MAX_TIMEOUT_MS));
        let policy = SandboxPolicy::of(context.caller(), &self.protected, &self.sandbox);
        let is_untrusted = policy.user_folder.is_some();
        let policy = SandboxPolicy { read_only: context.is_read_only(), is_untrusted, ..policy };
        let command =
            RunningCommand::start(args.command, policy, self.kernel).await.map_err(|error| {
                format!(
                    "The command could not start in {}: {error}",
                    context.caller().cwd().display()
                )
            })?;
        let rules = command.rules;
        let mut output = OutputBuffer::new(context.result_bytes());
        let mut ending =
            match command.run(Duration::from_millis(limit), &mut output, context).await? {
                Some(status) if status.success() => return Ok(output.into_result("").into()),
                Some(status) => format!("[{}]", describe(status)),
                None => format!("[timed out after {limit} ms]"),
            };
        if let Some(rules) = rules.filter(|_| output.mentions_permission_error()) {
            ending = format!("{ending}\n[{rules}]");
        }
        Ok(ToolOutput::error(output.into_result(&ending)))
    }
}
