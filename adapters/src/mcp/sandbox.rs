//! Sandboxes the MCP servers of a tenant with a workspace, under the same rules as its shell.
//!
//! A client can name any program as a server, so an unconfined server would bypass the shell's
//! sandbox.

use std::{io, path::Path, process::Stdio, sync::Arc};

use onbook_actors::ports;
use tokio::{io::AsyncWriteExt, process::Command, runtime::Handle};

use crate::{
    process::Process,
    sandbox::{KernelSandbox, Sandbox, SandboxPolicy},
    workspace::ProtectedPaths,
};

/// A script that waits for a line of input before it runs the program. The line is sent once the
/// thread that applied the sandbox has ended.
const WAIT_THEN_EXEC: &str = r#"read -r gate && exec /usr/bin/env -- "$@""#;

/// Builds the sandbox for each tenant's servers.
pub struct ServerSandboxFactory {
    protected: Arc<ProtectedPaths>,
    sandbox: Arc<Sandbox>,
    kernel: Option<KernelSandbox>,
}

/// The sandbox of one tenant's servers.
pub struct ServerSandbox {
    kernel: KernelSandbox,
    policy: SandboxPolicy,
}

impl ServerSandboxFactory {
    pub fn new(protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Self {
        Self { protected, sandbox: sandbox.into(), kernel: KernelSandbox::probe() }
    }

    /// `None` if the tenant has no workspace, or the machine no sandbox.
    pub fn for_tenant(&self, tenant: ports::TenantAccess<'_>) -> Option<Arc<ServerSandbox>> {
        let (kernel, workspace) = self.kernel.zip(tenant.workspace)?;
        let policy = SandboxPolicy {
            protected: self.protected.clone(),
            sandbox: self.sandbox.clone(),
            tenant: tenant.tenant.clone(),
            workspace: Some(workspace.to_owned()),
            // One server may serve sessions anywhere in the workspace.
            cwd: workspace.to_owned(),
            folders: Vec::new(),
            read_only: false,
        };
        Some(Arc::new(ServerSandbox { kernel, policy }))
    }
}

impl ServerSandbox {
    /// Starts a program with three pipes. It may also write `data`. This blocks.
    pub fn spawn(&self, program: &Command, data: Option<&Path>) -> io::Result<Process> {
        let program = program.as_std();
        let mut wrapper = Process::command("/bin/sh");
        wrapper
            .args(["-c", WAIT_THEN_EXEC, "sh"])
            .current_dir(program.get_current_dir().unwrap_or(&self.policy.cwd));
        for (name, value) in program.get_envs().filter_map(|(name, value)| Some((name, value?))) {
            // `LD_*` variables would load code before the script has waited, so only the program
            // gets them.
            if name.as_encoded_bytes().starts_with(b"LD_") {
                wrapper.arg([name, value].join("=".as_ref()));
            } else {
                wrapper.env(name, value);
            }
        }
        wrapper.arg(program.get_program()).args(program.get_args());
        wrapper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let data_folder = data.unwrap_or("/dev/null".as_ref());
        let (mut process, _) = self.kernel.spawn(wrapper, &self.policy, data_folder)?;
        if let Some(input) = &mut process.child.stdin {
            Handle::current().block_on(input.write_all(b"\n"))?;
        }
        Ok(process)
    }
}
