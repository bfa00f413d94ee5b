//! Confinement by Landlock, seccomp and dropped capabilities.
//!
//! All three apply to a thread and what it starts. So a short-lived thread confines itself and
//! starts the command, and no code of ours has to run between `fork` and `exec`.

mod paths;
mod syscalls;

use std::{io, path::Path, thread};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetError, RulesetStatus, Scope,
};
use rustix::thread::{CapabilitySet, capabilities, gettid, set_capabilities};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

use self::paths::{NEWEST_ABI, ResolvedPolicy};
use super::SandboxPolicy;
use crate::process::Process;

/// The oldest Landlock ABI that can stop a file from being truncated.
const OLDEST_ABI: ABI = ABI::V3;

const READ_ONLY_RULES: &str =
    "In this mode, commands can write only $TMPDIR and cannot use the network or other sockets.";
const DEFAULT_RULES: &str = "The sandbox keeps commands from Onbook's own files and others' \
    workspaces, and from writing outside the session's folders, $TMPDIR and those that the user \
    has configured.";
const USER_RULES: &str = "Commands can use only the user's own folder, $TMPDIR and the system's \
    programs. They cannot change the mode or owner of a file, and have no network unless the host \
    allows it.";
const SPLIT_CWD_RULES: &str = "The working directory holds Onbook's own files, so commands \
    cannot add or remove entries in the folders that lead to them. Work in another subfolder, or \
    use `write`.";

/// A kernel that is known to support the sandbox, including read-only commands.
#[derive(Clone, Copy)]
pub struct KernelSandbox {
    scopes_signals: bool,
}

impl KernelSandbox {
    /// Checks the kernel's support. This takes three system calls, and changes nothing.
    pub fn probe() -> Option<Self> {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        strict().handle_access(AccessFs::from_all(OLDEST_ABI)).ok()?;
        rustix::thread::secure_computing_mode().ok()?;
        Some(Self { scopes_signals: strict().scope(Scope::Signal).is_ok() })
    }

    /// Starts the command in the sandbox. Also returns a description of its rules, for the model.
    ///
    /// The command must do nothing until this returns. Landlock keeps it from our memory and
    /// environment, but it could reach them through a thread that shares its sandbox.
    pub fn spawn(
        self,
        command: Command,
        policy: &SandboxPolicy,
        temp: &Path,
    ) -> io::Result<(Process, &'static str)> {
        let paths = ResolvedPolicy::of(policy)?;
        let mut ruleset = ruleset().map_err(io::Error::other)?;
        paths.grant(&mut ruleset, temp).map_err(io::Error::other)?;
        let runtime = Handle::current();
        let process = Process::spawn_by(command, |command| {
            on_temporary_thread(|| {
                let _runtime = runtime.enter();
                self.confine_thread(ruleset, policy)?;
                command.spawn()
            })
        })?;
        let rules = match policy {
            SandboxPolicy { read_only: true, .. } => READ_ONLY_RULES,
            SandboxPolicy { is_untrusted: true, .. } => USER_RULES,
            _ if paths.splits_cwd() => SPLIT_CWD_RULES,
            _ => DEFAULT_RULES,
        };
        Ok((process, rules))
    }

    fn confine_thread(self, ruleset: RulesetCreated, policy: &SandboxPolicy) -> io::Result<()> {
        // This also sets `no_new_privs`, so that no `exec` gives a capability back.
        let status = ruleset.restrict_self().map_err(io::Error::other)?;
        if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
            return Err(io::Error::other("the kernel did not enforce the sandbox"));
        }
        let is_restricted = policy.read_only || policy.is_untrusted;
        drop_capabilities(is_restricted)?;
        if is_restricted {
            syscalls::restrict(policy, self.scopes_signals).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default().handle_access(AccessFs::from_all(NEWEST_ABI))?.scope(Scope::Signal)?.create()
}

/// Drops capabilities. Root keeps those over files, which Landlock limits. The others can bypass
/// Landlock: `CAP_PERFMON` alone would let a command read our environment.
fn drop_capabilities(is_restricted: bool) -> io::Result<()> {
    use CapabilitySet as Set;
    let mut kept = Set::DAC_OVERRIDE;
    if !is_restricted {
        kept |= Set::CHOWN | Set::FOWNER | Set::SETUID | Set::SETGID | Set::NET_BIND_SERVICE;
    }
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= kept;
    }
    Ok(set_capabilities(None, sets)?)
}

/// Runs `spawn` on a new thread, which is gone when this returns.
fn on_temporary_thread(spawn: impl FnOnce() -> io::Result<Child> + Send) -> io::Result<Child> {
    let (id, child) = thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || (gettid(), spawn()))?;
        thread.join().map_err(|_| io::Error::other("the thread that starts commands panicked"))
    })?;
    // A join returns a moment before the kernel has removed the thread.
    let entry = format!("/proc/self/task/{}", id.as_raw_pid());
    while Path::new(&entry).exists() {
        thread::yield_now();
    }
    child
}
