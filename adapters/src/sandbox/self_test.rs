//! Checks that commands start on this machine, and that the sandbox confines them.

use std::{io, sync::Arc, time::Duration};

use onbook_protocol::TenantId;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{KernelSandbox, Sandbox, SandboxPolicy};
use crate::{
    process::{
        Process, describe, merge_output,
        shell::{START_LINE, shell},
    },
    workspace::ProtectedPaths,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs a read-only command that tries to write a file, and fails if it can. Returns `false` if
/// this machine has no sandbox, so that commands run without one.
pub async fn try_sandbox(sandbox: Sandbox) -> io::Result<bool> {
    let cwd = tempfile::tempdir()?;
    let temp = tempfile::tempdir()?;
    let kernel = KernelSandbox::probe();
    let policy = SandboxPolicy {
        protected: Arc::new(ProtectedPaths::new(None, Vec::new())),
        sandbox: sandbox.into(),
        tenant: TenantId::default(),
        workspace: None,
        user_folder: None,
        cwd: Some(cwd.path().to_owned()),
        folders: Vec::new(),
        read_only: true,
        is_untrusted: false,
    };
    let mut command = shell(if kernel.is_some() { "(: >written); true" } else { "exit 0" }, false);
    command.current_dir(&cwd);
    let _output = merge_output(&mut command)?;
    let mut process = match kernel {
        Some(kernel) => kernel.spawn(command, &policy, temp.path())?.0,
        None => Process::spawn(command)?,
    };
    if let Some(mut stdin) = process.child.stdin.take() {
        // If the shell has gone already, its status says why.
        let _ = stdin.write_all(START_LINE).await;
    }
    match timeout(TIMEOUT, process.child.wait()).await?? {
        status if !status.success() => Err(io::Error::other(describe(status))),
        _ if cwd.path().join("written").exists() => {
            Err(io::Error::other("a read-only command could write a file"))
        }
        _ => Ok(kernel.is_some()),
    }
}
