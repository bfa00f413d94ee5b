//! Holds the programs of a tenant with a workspace to what its shell may touch.
//!
//! A client can name any program as a server, so one that ran free would undo the shell's sandbox.

use std::{io, path::Path, process::Stdio, sync::Arc};

use onbook_actors::ports;
use tokio::{io::AsyncWriteExt, process::Command, runtime::Handle};

use crate::{
    process::Process,
    tools::{
        Grounds, Sandbox,
        shell::{Kernel, Reach},
    },
};

/// Waits for a line, which comes once the thread that confined it has gone.
const GATE: &str = r#"read -r gate && exec /usr/bin/env -- "$@""#;

pub struct Confiner {
    grounds: Arc<Grounds>,
    sandbox: Arc<Sandbox>,
    kernel: Option<Kernel>,
}

pub struct Confined {
    kernel: Kernel,
    access: Reach,
}

impl Confiner {
    pub fn new(grounds: Arc<Grounds>, sandbox: Sandbox) -> Self {
        Self { grounds, sandbox: sandbox.into(), kernel: Kernel::probe() }
    }

    /// `None` if the tenant has no workspace, or the machine no sandbox.
    pub fn confine(&self, tenant: ports::TenantAccess<'_>) -> Option<Arc<Confined>> {
        let (kernel, workspace) = self.kernel.zip(tenant.workspace)?;
        let access = Reach {
            grounds: self.grounds.clone(),
            sandbox: self.sandbox.clone(),
            tenant: tenant.tenant.clone(),
            workspace: Some(workspace.to_owned()),
            // One server may serve sessions all over it.
            cwd: workspace.to_owned(),
            folders: Vec::new(),
            read_only: false,
        };
        Some(Arc::new(Confined { kernel, access }))
    }
}

impl Confined {
    /// Starts a program with three pipes. It may also write `data`. This blocks.
    pub fn spawn(&self, program: &Command, data: Option<&Path>) -> io::Result<Process> {
        let (program, mut gated) = (program.as_std(), Process::command("/bin/sh"));
        gated
            .args(["-c", GATE, "sh"])
            .current_dir(program.get_current_dir().unwrap_or(&self.access.cwd));
        for (name, value) in program.get_envs().filter_map(|(name, value)| Some((name, value?))) {
            // These would have code loaded before the gate.
            if name.as_encoded_bytes().starts_with(b"LD_") {
                gated.arg([name, value].join("=".as_ref()));
            } else {
                gated.env(name, value);
            }
        }
        gated.arg(program.get_program()).args(program.get_args());
        gated.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let own = data.unwrap_or("/dev/null".as_ref());
        let (mut process, _) = self.kernel.spawn(gated, &self.access, own)?;
        if let Some(input) = &mut process.child.stdin {
            Handle::current().block_on(input.write_all(b"\n"))?;
        }
        Ok(process)
    }
}
