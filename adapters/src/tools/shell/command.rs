//! One command, from its start to the removal of its temporary folder.

use std::{io, process::ExitStatus, time::Duration};

use onbook_actors::ports::ToolContext;
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    runtime::Handle,
    task::spawn_blocking,
    time::{MissedTickBehavior, interval, timeout},
};

use super::output::OutputBuffer;
use crate::{
    process::{
        Process, merge_output,
        shell::{START_LINE, shell},
    },
    sandbox::{KernelSandbox, SandboxPolicy},
};

/// How long output is buffered before it is shown to the user.
const SHOW_INTERVAL: Duration = Duration::from_millis(50);
/// How long the pipe is read after the shell has exited, if another process holds it open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 64 << 10;

pub struct RunningCommand {
    /// What the sandbox allows, in words for the model.
    pub rules: Option<&'static str>,
    // Fields drop in order: the processes end before their folder is removed.
    process: Process,
    pipe: Box<dyn AsyncRead + Send + Unpin>,
    temp: ScratchFolder,
}

impl RunningCommand {
    pub async fn start(
        script: String,
        policy: SandboxPolicy,
        kernel: Option<KernelSandbox>,
    ) -> io::Result<Self> {
        spawn_blocking(move || Self::spawn(&script, &policy, kernel)).await?
    }

    /// Runs the command to its end. Returns the shell's status, or `None` after a timeout.
    pub async fn run(
        mut self,
        limit: Duration,
        output: &mut OutputBuffer,
        context: &ToolContext,
    ) -> io::Result<Option<ExitStatus>> {
        let mut buffer = vec![0; READ_BYTES];
        let status =
            timeout(limit, self.stream_until_exit(&mut buffer, output, context)).await.ok();
        if status.is_none() {
            self.process.kill();
        }
        let rest = async {
            while let Ok(size @ 1..) = self.pipe.read(&mut buffer).await {
                output.push(&buffer[..size]);
            }
        };
        let _ = timeout(DRAIN_TIMEOUT, rest).await;
        self.process.kill();
        output.close();
        show(output, context).await;
        self.temp.remove().await;
        status.transpose()
    }

    async fn stream_until_exit(
        &mut self,
        buffer: &mut [u8],
        output: &mut OutputBuffer,
        context: &ToolContext,
    ) -> io::Result<ExitStatus> {
        if let Some(mut stdin) = self.process.child.stdin.take() {
            // If the shell has gone already, its status says why.
            let _ = stdin.write_all(START_LINE).await;
        }
        let mut ticks = interval(SHOW_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_open = true;
        loop {
            tokio::select! {
                status = self.process.child.wait() => return status,
                size = self.pipe.read(buffer), if is_open => match size? {
                    0 => is_open = false,
                    size => output.push(&buffer[..size]),
                },
                _ = ticks.tick(), if output.has_unshown() => show(output, context).await,
            }
        }
    }

    fn spawn(
        script: &str,
        policy: &SandboxPolicy,
        kernel: Option<KernelSandbox>,
    ) -> io::Result<Self> {
        let mut temp = tempfile::Builder::new();
        #[cfg(unix)]
        temp.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let temp = temp.prefix("onbook-").tempdir()?;

        let mut command = shell(script, false);
        let cwd =
            policy.cwd.as_ref().ok_or_else(|| io::Error::other("the session has no folder"))?;
        command
            .current_dir(cwd)
            .envs([("TERM", "dumb"), ("GIT_TERMINAL_PROMPT", "0")])
            .envs(policy.sandbox.variables())
            .envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temp.path())));
        let pipe = Box::new(merge_output(&mut command)?);
        let (process, rules) = match kernel {
            Some(kernel) => {
                let (process, rules) = kernel.spawn(command, policy, temp.path())?;
                (process, Some(rules))
            }
            None if policy.read_only || policy.is_untrusted => {
                return Err(io::Error::other("there is no sandbox here"));
            }
            None => (Process::spawn(command)?, None),
        };
        Ok(Self { rules, process, pipe, temp: ScratchFolder(Some(temp)) })
    }
}

async fn show(output: &mut OutputBuffer, context: &ToolContext) {
    if output.has_unshown() {
        context.show(output.take_unshown()).await;
    }
}

/// A temporary folder that is never removed on an actor's thread, since it can be large.
struct ScratchFolder(Option<TempDir>);

impl ScratchFolder {
    async fn remove(&mut self) {
        let folder = self.0.take();
        let _ = spawn_blocking(|| drop(folder)).await;
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        if let (Some(folder), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(folder));
        }
    }
}
