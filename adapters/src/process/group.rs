//! A process group that is killed when this process ends, however it ends.

use std::{
    io::{self, PipeWriter},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// The script of the watcher, which kills the group. Its input ends when the kernel closes our end
/// of the pipe. A line before that asks for a graceful shutdown.
const WATCHER_SCRIPT: &str = "trap '' HUP INT QUIT TERM TSTP TTIN TTOU
    if read -r _; then read -r _; sleep 1; kill -s TERM 0; sleep 1; fi
    kill -s KILL 0";

/// A process group whose leader is a watcher. The watcher starts first, so no member is ever
/// unwatched. It is not reaped before this is dropped, so the group's id cannot be reused by
/// another process.
pub struct ProcessGroup {
    id: Pid,
    #[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "it is only held open"))]
    watcher_input: PipeWriter,
    _watcher: Child,
}

impl ProcessGroup {
    /// A new group, which the command will join.
    pub fn for_command(command: &mut Command) -> io::Result<Self> {
        let (input, watcher_input) = io::pipe()?;
        let watcher = Command::new("/bin/sh")
            .args(["-c", WATCHER_SCRIPT])
            .env_clear()
            .current_dir("/")
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = watcher.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or_else(|| io::Error::other("the watcher has no process id"))?;
        command.process_group(id.as_raw_pid());
        Ok(Self { id, watcher_input, _watcher: watcher })
    }

    /// Asks the watcher to end the group gracefully. `false` if it cannot be told.
    #[cfg(feature = "mcp")]
    pub fn enable_graceful_shutdown(&mut self) -> bool {
        io::Write::write_all(&mut self.watcher_input, b"\n").is_ok()
    }

    pub fn kill(&self) {
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}
