//! Runs a hook's command, and gathers what it writes.

use std::{
    io,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use onbook_actors::ports::HookInvocation;
use onbook_protocol::PluginFormat;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Child,
    task::spawn_blocking,
    time::sleep,
};

use super::script;
use crate::{
    plugins::PluginVariables,
    process::{
        Process,
        shell::{START_LINE, shell},
    },
    sandbox::{KernelSandbox, Sandbox, SandboxPolicy},
    workspace::ProtectedPaths,
};

/// The most that a hook may write to each of its two outputs.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// How long a hook's pipes are read after it has exited, if another process holds them open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

pub struct HookCommandRunner {
    protected: Arc<ProtectedPaths>,
    sandbox: Arc<Sandbox>,
    kernel: Option<KernelSandbox>,
}

pub struct FinishedCommand {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl HookCommandRunner {
    pub fn new(protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Self {
        // Hooks keep state where their own agent programs do, which may be anywhere.
        let sandbox = sandbox.confine_writes(false).into();
        Self { protected, sandbox, kernel: KernelSandbox::probe() }
    }

    /// Runs the hook. Dropping the future kills the command and everything that it has started.
    pub async fn run(
        &self,
        invocation: HookInvocation<'_>,
        variables: PluginVariables,
        input: String,
    ) -> Result<FinishedCommand, String> {
        let paths = Vec::from_iter(variables.paths());
        let mut command =
            shell(&script::prepare(&invocation.hook.command, &paths, &variables.settings), true);
        let folder = match invocation.plugin.format {
            PluginFormat::Kimi => variables.root.clone(),
            // The user could put code where the hook's programs look for it.
            _ if invocation.caller.user_folder().is_some() => variables.root.clone(),
            _ => variables.project.clone(),
        };
        command.current_dir(&folder).envs(variables.environment());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let kernel = self.kernel;
        let policy = SandboxPolicy::of(invocation.caller, &self.protected, &self.sandbox);
        let starting = spawn_blocking(move || {
            variables.create_data_folder()?;
            let started = match kernel {
                Some(kernel) => {
                    let data_folder = variables.data.as_deref().unwrap_or("/dev/null".as_ref());
                    kernel.spawn(command, &policy, data_folder).map(|(process, _)| process)
                }
                None => Process::spawn(command),
            };
            started.map_err(|cause| format!("it could not start in {}: {cause}", folder.display()))
        });
        let mut process = starting.await.map_err(|cause| cause.to_string())??;
        communicate(&mut process.child, &input).await.map_err(|cause| cause.to_string())
    }
}

async fn communicate(child: &mut Child, input: &str) -> io::Result<FinishedCommand> {
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let mut stdout_bytes = Vec::new();
    let mut stderr_bytes = Vec::new();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // A hook need not read its input.
            let _ = stdin.write_all(START_LINE).await;
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(())
    };
    let exchange = async {
        tokio::try_join!(
            feed,
            read_limited(stdout, &mut stdout_bytes),
            read_limited(stderr, &mut stderr_bytes)
        )
    };
    let drain_timeout = async {
        let _ = child.wait().await;
        sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        result = exchange => result.map(drop)?,
        () = drain_timeout => {}
    }
    let stdout = String::from_utf8_lossy(&stdout_bytes).into_owned();
    let stderr = String::from_utf8_lossy(&stderr_bytes).into_owned();
    Ok(FinishedCommand { status: child.wait().await?, stdout, stderr })
}

async fn read_limited(pipe: Option<impl AsyncRead + Unpin>, all: &mut Vec<u8>) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    while pipe.read_buf(all).await? > 0 {
        if all.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!("it wrote over {} MiB", MAX_OUTPUT_BYTES >> 20)));
        }
    }
    Ok(())
}
