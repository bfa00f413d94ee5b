//! Child processes that inherit no secret and do not outlive their owner.

mod environment;
#[cfg(unix)]
mod group;
pub mod shell;

use std::{
    ffi::OsStr,
    io,
    process::{ExitStatus, Stdio},
};

use tokio::{
    io::AsyncRead,
    process::{Child, Command},
};

/// A running program. Dropping this kills it and its process group, and so does the death of our
/// own process. Windows has no groups: there a drop kills the program alone.
pub struct Process {
    /// For its pipes, and for waiting.
    pub child: Child,
    #[cfg(unix)]
    group: group::ProcessGroup,
    shuts_down_gracefully: bool,
}

impl Process {
    /// A command with a clean environment and an empty input. Add variables and pipes to it.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(environment::inherited()).stdin(Stdio::null());
        command
    }

    /// Starts the command. This blocks, and needs a tokio runtime.
    pub fn spawn(command: Command) -> io::Result<Self> {
        Self::spawn_by(command, Command::spawn)
    }

    /// Like [`spawn`](Self::spawn), for a caller that has its own way of starting the program.
    pub fn spawn_by(
        mut command: Command,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Self> {
        #[cfg(unix)]
        let group = group::ProcessGroup::for_command(&mut command)?;
        Ok(Self {
            child: spawn(&mut command)?,
            #[cfg(unix)]
            group,
            shuts_down_gracefully: false,
        })
    }

    /// After this call, a drop or our own death leaves the program a second to exit by itself. Then
    /// its group gets `SIGTERM`, and a second later `SIGKILL`. This does nothing on Windows.
    #[cfg(feature = "mcp")]
    pub fn enable_graceful_shutdown(&mut self) {
        #[cfg(unix)]
        {
            self.shuts_down_gracefully =
                self.shuts_down_gracefully || self.group.enable_graceful_shutdown();
        }
    }

    /// Kills the program and its group. What they wrote can still be read.
    pub fn kill(&mut self) {
        #[cfg(unix)]
        self.group.kill();
        let _ = self.child.start_kill();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.shuts_down_gracefully {
            self.kill();
        }
    }
}

/// Sends the command's output and errors down one pipe, which keeps them in order.
pub fn merge_output(command: &mut Command) -> io::Result<impl AsyncRead + Send + Unpin + use<>> {
    let (reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    cfg_select! {
        unix => tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into()),
        _ => Ok(tokio::fs::File::from_std(std::os::windows::io::OwnedHandle::from(reader).into())),
    }
}

/// How a program ended, such as `exit code 1` or `signal: 9 (SIGKILL)`.
pub fn describe(status: ExitStatus) -> String {
    status.code().map_or_else(|| status.to_string(), |code| format!("exit code {code}"))
}
