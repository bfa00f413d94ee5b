//! The platforms that have no sandbox.

use std::{io, path::Path};

use tokio::process::Command;

use super::SandboxPolicy;
use crate::process::Process;

#[derive(Clone, Copy)]
pub enum KernelSandbox {}

impl KernelSandbox {
    pub fn probe() -> Option<Self> {
        None
    }

    pub fn spawn(
        self,
        _: Command,
        _: &SandboxPolicy,
        _: &Path,
    ) -> io::Result<(Process, &'static str)> {
        match self {}
    }
}
