//! One command, from its start to the removal of its temporary folder.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::LazyLock,
    time::Duration,
};

use onbook_actors::ports::ToolContext;
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    runtime::Handle,
    task::spawn_blocking,
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    output::Output,
    sandbox::{Kernel, Reach},
};
use crate::process::{Process, merge_output};

/// How long output gathers before people are shown it.
const SHOW_EVERY: Duration = Duration::from_millis(50);
/// How long the pipe is read after the shell has ended, if something else holds it open.
const LINGER: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 64 << 10;
/// What a [`shell`] must be sent before its script starts.
pub const GATE: &[u8] = if cfg!(unix) { b"\n" } else { b"" };

static BASH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.chain(["/bin".into()]).map(|folder| folder.join("bash")).find(|bash| bash.is_file())
});

/// The shell that runs commands on this machine.
pub fn shell_name() -> &'static str {
    match () {
        () if cfg!(windows) => "cmd",
        () if BASH.is_some() => "bash",
        () => "sh",
    }
}

pub struct Job {
    /// What the sandbox allows, in words for the model.
    pub rules: Option<&'static str>,
    // Fields drop in order: the processes end before their folder goes.
    process: Process,
    pipe: Box<dyn AsyncRead + Send + Unpin>,
    temp: Temp,
}

impl Job {
    pub async fn start(script: String, access: Reach, kernel: Option<Kernel>) -> io::Result<Self> {
        spawn_blocking(move || Self::spawn(&script, &access, kernel)).await?
    }

    /// Gives the shell's status, or `None` if the time ran out.
    pub async fn run(
        mut self,
        limit: Duration,
        output: &mut Output,
        context: &ToolContext,
    ) -> io::Result<Option<ExitStatus>> {
        let mut buffer = vec![0; READ_BYTES];
        let status = timeout(limit, self.follow(&mut buffer, output, context)).await.ok();
        if status.is_none() {
            self.process.end();
        }
        let rest = async {
            while let Ok(size @ 1..) = self.pipe.read(&mut buffer).await {
                output.push(&buffer[..size]);
            }
        };
        let _ = timeout(LINGER, rest).await;
        self.process.end();
        output.close();
        show(output, context).await;
        self.temp.remove().await;
        status.transpose()
    }

    async fn follow(
        &mut self,
        buffer: &mut [u8],
        output: &mut Output,
        context: &ToolContext,
    ) -> io::Result<ExitStatus> {
        if let Some(mut gate) = self.process.child.stdin.take() {
            // If the shell has gone already, its status says why.
            let _ = gate.write_all(GATE).await;
        }
        let mut beat = interval(SHOW_EVERY);
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_open = true;
        loop {
            tokio::select! {
                status = self.process.child.wait() => return status,
                size = self.pipe.read(buffer), if is_open => match size? {
                    0 => is_open = false,
                    size => output.push(&buffer[..size]),
                },
                _ = beat.tick(), if output.has_news() => show(output, context).await,
            }
        }
    }

    fn spawn(script: &str, access: &Reach, kernel: Option<Kernel>) -> io::Result<Self> {
        let mut temp = tempfile::Builder::new();
        #[cfg(unix)]
        temp.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let temp = temp.prefix("onbook-").tempdir()?;

        let mut command = shell(script, false);
        command
            .current_dir(&access.cwd)
            .envs([("TERM", "dumb"), ("GIT_TERMINAL_PROMPT", "0")])
            .envs(access.sandbox.variables())
            .envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temp.path())));
        let pipe = Box::new(merge_output(&mut command)?);
        let (process, rules) = match kernel {
            Some(kernel) => {
                let (process, rules) = kernel.spawn(command, access, temp.path())?;
                (process, Some(rules))
            }
            None if access.read_only => return Err(io::Error::other("there is no sandbox here")),
            None => (Process::spawn(command)?, None),
        };
        Ok(Self { rules, process, pipe, temp: Temp(Some(temp)) })
    }
}

async fn show(output: &mut Output, context: &ToolContext) {
    if output.has_news() {
        context.show(output.take_news()).await;
    }
}

/// The script waits at a gate, for a line on its input. So it does not start if the call was
/// cancelled meanwhile, nor while the thread that confined it is still within its reach.
#[cfg(unix)]
pub fn shell(script: &str, has_input: bool) -> Command {
    let mut command = Process::command("/bin/sh");
    let input = if has_input { "" } else { "</dev/null" };
    command.args(["-c", &format!(r#"read -r _ && exec "$@" {input}"#), "sh"]);
    command.arg(BASH.as_deref().unwrap_or(Path::new("/bin/sh")));
    command.args(["-c", "--", script, shell_name()]).stdin(std::process::Stdio::piped());
    command
}

#[cfg(windows)]
pub fn shell(script: &str, _has_input: bool) -> Command {
    let mut command = Process::command(Path::new("cmd"));
    // With /s, cmd takes off the outer quotes and leaves the rest as it is.
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{script}\""));
    command
}

/// A temporary folder that is never removed on an actor's thread, since it can be large.
struct Temp(Option<TempDir>);

impl Temp {
    async fn remove(&mut self) {
        let folder = self.0.take();
        let _ = spawn_blocking(|| drop(folder)).await;
    }
}

impl Drop for Temp {
    fn drop(&mut self) {
        if let (Some(folder), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(folder));
        }
    }
}
