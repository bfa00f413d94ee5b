//! The sandbox for commands, hooks and MCP servers: what each may access, and how the kernel
//! enforces that.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use onbook_actors::ports::Caller;
use onbook_protocol::TenantId;
use serde::Deserialize;

use crate::workspace::ProtectedPaths;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/mod.rs"]
mod kernel;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "unsupported.rs"]
mod kernel;

mod self_test;

pub use kernel::KernelSandbox;
pub use self_test::try_sandbox;

/// What the `shell` tool's commands get beyond the default, which is to write only the session's
/// folders and a temporary one, and to inherit only well-known harmless variables.
///
/// No setting makes a private path readable, or anything writable in a read-only mode.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Sandbox {
    writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    pass_env: Vec<String>,
    confine_writes: bool,
    user_network: bool,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            writable: Vec::new(),
            readable: Vec::new(),
            pass_env: Vec::new(),
            confine_writes: true,
            user_network: false,
        }
    }
}

impl Sandbox {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets commands write a further folder, file or device, whenever it exists.
    pub fn writable(mut self, path: impl Into<PathBuf>) -> Self {
        self.writable.push(path.into());
        self
    }

    /// Lets the commands of a tenant with a workspace read a further folder or file, such as a
    /// toolchain. Beside the workspace they otherwise read only the system's folders.
    pub fn readable(mut self, path: impl Into<PathBuf>) -> Self {
        self.readable.push(path.into());
        self
    }

    /// Passes a further variable of this process on to commands, and so to the model.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.pass_env.push(name.into());
        self
    }

    /// With `false`, commands may write whatever is not private, within any workspace.
    pub fn confine_writes(self, confine_writes: bool) -> Self {
        Self { confine_writes, ..self }
    }

    /// With `true`, the commands of confined users may use the network, and so reach whatever this
    /// machine can.
    pub fn user_network(self, user_network: bool) -> Self {
        Self { user_network, ..self }
    }

    /// Resolves the paths as those of a configuration file in `folder`.
    #[doc(hidden)]
    pub fn written_in(mut self, folder: &Path) -> Self {
        for path in self.writable.iter_mut().chain(&mut self.readable) {
            *path = match (path.strip_prefix("~"), env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
        }
        self
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, OsString)> {
        self.pass_env.iter().filter_map(|name| Some((name.as_str(), env::var_os(name)?)))
    }
}

/// Everything that decides what one command may access.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct SandboxPolicy {
    pub protected: Arc<ProtectedPaths>,
    pub sandbox: Arc<Sandbox>,
    pub tenant: TenantId,
    pub workspace: Option<PathBuf>,
    /// The folder that the session's user is confined to.
    pub user_folder: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub read_only: bool,
    /// Whether a confined user can have chosen the command.
    pub is_untrusted: bool,
}

impl SandboxPolicy {
    pub fn of(caller: &Caller, protected: &Arc<ProtectedPaths>, sandbox: &Arc<Sandbox>) -> Self {
        Self {
            protected: protected.clone(),
            sandbox: sandbox.clone(),
            tenant: caller.tenant().clone(),
            workspace: caller.workspace().map(Path::to_owned),
            user_folder: caller.user_folder().map(Path::to_owned),
            cwd: caller.has_folder().then(|| caller.cwd().to_owned()),
            folders: caller.folders().to_vec(),
            read_only: false,
            is_untrusted: false,
        }
    }
}
