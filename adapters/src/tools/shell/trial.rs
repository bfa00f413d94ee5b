//! Finds out whether commands start here, and whether they are confined.

use std::{io, sync::Arc, time::Duration};

use onbook_protocol::TenantId;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{GATE, Kernel, Reach, Sandbox, shell};
use crate::{
    process::{Process, describe, merge_output},
    tools::Grounds,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// Has a read-only command try to write in a scratch folder, and fails if it can. `false` if this
/// machine has no sandbox, and commands run without one.
pub async fn try_sandbox(sandbox: Sandbox) -> io::Result<bool> {
    let (cwd, temp, kernel) = (tempfile::tempdir()?, tempfile::tempdir()?, Kernel::probe());
    let access = Reach {
        grounds: Arc::new(Grounds::new(None, Vec::new())),
        sandbox: sandbox.into(),
        tenant: TenantId::default(),
        workspace: None,
        cwd: cwd.path().to_owned(),
        folders: Vec::new(),
        read_only: true,
    };
    let mut command = shell(if kernel.is_some() { "(: >written); true" } else { "exit 0" }, false);
    command.current_dir(&cwd);
    let _output = merge_output(&mut command)?;
    let mut process = match kernel {
        Some(kernel) => kernel.spawn(command, &access, temp.path())?.0,
        None => Process::spawn(command)?,
    };
    if let Some(mut gate) = process.child.stdin.take() {
        // If the shell has gone already, its status says why.
        let _ = gate.write_all(GATE).await;
    }
    match timeout(PATIENCE, process.child.wait()).await?? {
        status if !status.success() => Err(io::Error::other(describe(status))),
        _ if cwd.path().join("written").exists() => {
            Err(io::Error::other("a read-only command could write a file"))
        }
        _ => Ok(kernel.is_some()),
    }
}
