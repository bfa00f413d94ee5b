//! Builds the command that runs a script in this machine's shell.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use tokio::process::Command;

use super::Process;

/// The input that a [`shell`] command waits for before its script starts.
pub const START_LINE: &[u8] = if cfg!(unix) { b"\n" } else { b"" };

static BASH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.chain(["/bin".into()]).map(|folder| folder.join("bash")).find(|bash| bash.is_file())
});

/// The shell that runs commands on this machine.
pub fn shell_name() -> &'static str {
    if cfg!(windows) {
        "cmd"
    } else if BASH.is_some() {
        "bash"
    } else {
        "sh"
    }
}

/// A command that runs `script` once it has read [`START_LINE`]. So the script does not start if
/// the call was cancelled meanwhile, nor while it could still reach the thread that applied its
/// sandbox.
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
