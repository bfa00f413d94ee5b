//! The files that a command may read and write, as Landlock rules.
//!
//! A rule allows something for a whole tree, and no rule can take it back. So a folder that holds
//! a private path is split: it gets no rights, and each of its other entries gets its own.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, RulesetCreated, RulesetCreatedAttr, RulesetError,
};
use rustix::fs::{Mode, OFlags};

use crate::sandbox::SandboxPolicy;

/// The newest Landlock ABI whose file rights are used.
pub const NEWEST_ABI: ABI = ABI::V5;

/// Disks and terminals are here, so only the harmless devices are granted.
const DEV: &str = "/dev";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// The only paths outside its workspace that a confined tenant may read. Any other may be another
/// tenant's.
const SYSTEM_PATHS: &str =
    "/bin /etc /etc/resolv.conf /lib /lib32 /lib64 /nix/store /opt /sbin /sys /usr";
const PROCESSES: &str = "/proc";
const SHARED_MEMORY: &str = "/dev/shm";
/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

type FileRights = BitFlags<AccessFs>;

/// A command's policy, with its paths resolved.
pub struct ResolvedPolicy<'a> {
    policy: &'a SandboxPolicy,
    /// The working directory, then the further folders.
    roots: Vec<PathBuf>,
    /// The folder that the user, or else the tenant, is confined to.
    confined_to: Option<PathBuf>,
    /// The private paths, and the links that lead to them, which must not be replaced either.
    private: Vec<PathBuf>,
    /// The part of the tenant's default workspace that the session may use, if it works there.
    workspace: Option<PathBuf>,
}

impl<'a> ResolvedPolicy<'a> {
    pub fn of(policy: &'a SandboxPolicy) -> io::Result<Self> {
        let confined_to = policy.user_folder.as_deref().or(policy.workspace.as_deref());
        let confined_to = confined_to.map(Path::canonicalize).transpose()?;
        let cwd = policy.cwd.as_deref().map(Path::canonicalize).transpose()?;
        let roots: Vec<_> = cwd.into_iter().chain(policy.folders.iter().filter_map(real)).collect();
        if confined_to.as_ref().is_some_and(|top| !roots.iter().all(|root| root.starts_with(top))) {
            return Err(io::Error::other("a folder of the session leads out of the workspace"));
        }
        let mut private = Vec::new();
        for path in &policy.protected.private() {
            let mut links = Vec::new();
            private.push(resolve(path, &mut links));
            private.append(&mut links);
        }
        let workspace = policy.protected.workspace(&policy.tenant);
        let workspace =
            workspace.and_then(real).filter(|top| roots.iter().any(|root| root.starts_with(top)));
        let workspace = match &confined_to {
            Some(folder) if policy.user_folder.is_some() => workspace.map(|_| folder.clone()),
            _ => workspace,
        };
        Ok(Self { policy, roots, confined_to, private, workspace })
    }

    pub fn splits_cwd(&self) -> bool {
        self.roots.first().is_some_and(|cwd| self.private.iter().any(|path| path.starts_with(cwd)))
    }

    pub fn grant(&self, rules: &mut RulesetCreated, temp: &Path) -> Result<(), RulesetError> {
        let SandboxPolicy { protected, sandbox, tenant, read_only, is_untrusted, .. } = self.policy;
        let read = AccessFs::from_read(NEWEST_ABI);
        // A new device node would be a way to the disk.
        let write = AccessFs::from_all(NEWEST_ABI) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        let own = if *read_only { read } else { write };
        let is_users = self.policy.user_folder.is_some();
        // The workspace has other users' folders, and may lie in a folder that all commands can read.
        let of_others = self.policy.workspace.as_ref().filter(|_| is_users).and_then(real);
        let private: Vec<_> = self.private.iter().chain(&of_others).map(PathBuf::as_path).collect();

        let anywhere = if sandbox.confine_writes { read } else { own };
        let top = self.confined_to.as_deref().unwrap_or(Path::new("/"));
        allow_except(rules, top, anywhere, &self.excluded_in(top))?;
        if self.confined_to.is_some() {
            let further = sandbox.readable.iter().map(PathBuf::as_path);
            for path in SYSTEM_PATHS.split(' ').map(Path::new).chain(further).filter_map(real) {
                allow_except(rules, &path, read, &private)?;
            }
            for path in readable_in_proc(is_users) {
                allow(rules, &path, read)?;
            }
        }
        for device in DEVICES {
            allow(rules, Path::new(device), AccessFs::ReadFile | AccessFs::WriteFile)?;
        }
        allow(rules, temp, write)?;

        let readable_assets =
            protected.readable_assets(tenant, *is_untrusted).into_iter().filter_map(real);
        for folder in readable_assets.chain(self.workspace.clone()) {
            allow_except(rules, &folder, read, &self.private_within(&folder))?;
        }
        let further = sandbox.writable.iter().map(PathBuf::as_path);
        let shared_memory = (!is_users).then_some(Path::new(SHARED_MEMORY));
        for path in further.chain(shared_memory).filter_map(real) {
            allow_except(rules, &path, own, &private)?;
        }

        for root in &self.roots {
            let excluded = self.excluded_in(root);
            if !excluded.iter().any(|it| root.starts_with(it)) {
                // Hardly any command works without this, though it shows the names in a private
                // folder.
                allow(rules, root, AccessFs::ReadDir.into())?;
            }
            allow_except(rules, root, own, &excluded)?;
        }
        Ok(())
    }

    /// The private paths that apply inside one of the session's folders.
    fn excluded_in(&self, folder: &Path) -> Vec<&Path> {
        let open = self.workspace.as_deref().filter(|top| folder.starts_with(top));
        self.private_within(open.unwrap_or(Path::new("/")))
    }

    /// What stays private in a folder that is an exception to the private folder around it.
    fn private_within(&self, folder: &Path) -> Vec<&Path> {
        self.private.iter().map(PathBuf::as_path).filter(|path| path.starts_with(folder)).collect()
    }
}

/// A confined user gets no process's folder, since those show the commands of other users.
fn readable_in_proc(is_users: bool) -> Vec<PathBuf> {
    if !is_users {
        return vec![PROCESSES.into()];
    }
    let entries = fs::read_dir(PROCESSES).into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    entries.filter(|entry| !is_process(entry)).map(|entry| entry.path()).collect()
}

/// Allows all of a tree except the `excluded`. The root is always split, to leave the devices out.
fn allow_except(
    rules: &mut RulesetCreated,
    path: &Path,
    rights: FileRights,
    excluded: &[&Path],
) -> Result<(), RulesetError> {
    if excluded.iter().any(|it| path.starts_with(it)) {
        return Ok(());
    }
    let excluded: Vec<_> = excluded.iter().copied().filter(|it| it.starts_with(path)).collect();
    if excluded.is_empty() && path != Path::new("/") {
        return allow(rules, path, rights);
    }
    // The right to list would extend into an excluded folder.
    if !excluded.iter().any(|it| it.is_dir()) {
        allow(rules, path, AccessFs::ReadDir.into())?;
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    for entry in entries {
        if entry != Path::new(DEV) {
            allow_except(rules, &entry, rights, &excluded)?;
        }
    }
    Ok(())
}

/// Allows a tree. A link is not followed, since its target has rights of its own. A missing path is
/// skipped.
fn allow(rules: &mut RulesetCreated, path: &Path, rights: FileRights) -> Result<(), RulesetError> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Ok(file) = rustix::fs::open(path, flags, Mode::empty()) else { return Ok(()) };
    rules.add_rule(PathBeneath::new(file, rights)).map(drop)
}

fn real(path: impl AsRef<Path>) -> Option<PathBuf> {
    path.as_ref().canonicalize().ok()
}

/// Where a path leads, even if nothing is there yet. The links on the way are added to `links`.
fn resolve(path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if let Some(target) = fs::read_link(&real).ok().filter(|_| links.len() < MAX_LINKS) {
            links.push(real.clone());
            real.pop();
            real = resolve(&real.join(target), links);
        }
    }
    real
}
