//! Sandboxes the MCP servers of a tenant with a workspace, or of a confined user, to the files that its
//! shell may use.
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

    /// `None` if nothing confines the server, or the machine has no sandbox.
    pub fn for_server(
        &self,
        tenant: ports::TenantAccess<'_>,
        user_folder: Option<&Path>,
    ) -> Option<Arc<ServerSandbox>> {
        let (kernel, boundary) = self.kernel.zip(user_folder.or(tenant.workspace))?;
        let policy = SandboxPolicy {
            protected: self.protected.clone(),
            sandbox: self.sandbox.clone(),
            tenant: tenant.tenant.clone(),
            workspace: tenant.workspace.map(Path::to_owned),
            user_folder: user_folder.map(Path::to_owned),
            // One server may serve sessions anywhere within the boundary.
            cwd: Some(boundary.to_owned()),
            folders: Vec::new(),
            read_only: false,
            is_untrusted: false,
        };
        Some(Arc::new(ServerSandbox { kernel, policy }))
    }
}

impl ServerSandbox {
    /// Starts a program with three pipes. It may also write `data`. This blocks.
    pub fn spawn(&self, program: &Command, data: Option<&Path>) -> io::Result<Process> {
        let program = program.as_std();
        let mut wrapper = Process::command("/bin/sh");
        wrapper.args(["-c", WAIT_THEN_EXEC, "sh"]);
        if let Some(folder) = program.get_current_dir() {
            wrapper.current_dir(folder);
        }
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
