//! The files that a command may read and write, as Landlock rules.
//!
//! A rule allows something for a whole tree, and no rule can take it back. So a folder that holds
//! a private path is split: it gets no rights, and each of its other entries gets its own.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use landlock::{
    Access, AccessFs, BitFlags, PathBeneath, RulesetCreated, RulesetCreatedAttr, RulesetError,
};
use rustix::fs::{Mode, OFlags};

use super::{NEWEST, Reach};

/// Disks and terminals are here, so only the harmless devices are granted.
const DEV: &str = "/dev";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// All that is read of the machine from a workspace. Anywhere else may be another tenant's.
const SYSTEM: &str =
    "/bin /etc /etc/resolv.conf /lib /lib32 /lib64 /nix/store /opt /proc /sbin /sys /usr";
const SHARED_MEMORY: &str = "/dev/shm";
/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

type Rights = BitFlags<AccessFs>;

/// A command's reach, with links resolved.
pub struct Paths<'a> {
    access: &'a Reach,
    /// The working directory, then the further folders.
    roots: Vec<PathBuf>,
    /// The workspace that the tenant is confined to.
    fence: Option<PathBuf>,
    /// The private paths, and the links that lead to them, which must not be replaced either.
    private: Vec<PathBuf>,
    /// The tenant's default workspace, if the session works there.
    workspace: Option<PathBuf>,
}

impl<'a> Paths<'a> {
    pub fn of(access: &'a Reach) -> io::Result<Self> {
        let fence = access.workspace.as_deref().map(Path::canonicalize).transpose()?;
        let further = access.folders.iter().filter_map(real);
        let roots: Vec<_> = [access.cwd.canonicalize()?].into_iter().chain(further).collect();
        if fence.as_ref().is_some_and(|top| !roots.iter().all(|root| root.starts_with(top))) {
            return Err(io::Error::other("a folder of the session leads out of the workspace"));
        }
        let mut private = Vec::new();
        for path in access.grounds.private() {
            let mut links = Vec::new();
            private.push(resolve(path, &mut links));
            private.append(&mut links);
        }
        let workspace = access.grounds.workspace(&access.tenant);
        let workspace =
            workspace.and_then(real).filter(|top| roots.iter().any(|root| root.starts_with(top)));
        Ok(Self { access, roots, fence, private, workspace })
    }

    pub fn splits_cwd(&self) -> bool {
        self.private.iter().any(|path| path.starts_with(&self.roots[0]))
    }

    pub fn grant(&self, rules: &mut RulesetCreated, temp: &Path) -> Result<(), RulesetError> {
        let Reach { grounds, sandbox, tenant, read_only, .. } = self.access;
        let read = AccessFs::from_read(NEWEST);
        // A new device node would be a way to the disk.
        let write = AccessFs::from_all(NEWEST) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        let own = if *read_only { read } else { write };
        let private: Vec<_> = self.private.iter().map(PathBuf::as_path).collect();

        let anywhere = if sandbox.confine_writes { read } else { own };
        let top = self.fence.as_deref().unwrap_or(Path::new("/"));
        allow_around(rules, top, anywhere, &self.holes_in(top))?;
        if self.fence.is_some() {
            let further = sandbox.readable.iter().map(PathBuf::as_path);
            for path in SYSTEM.split(' ').map(Path::new).chain(further).filter_map(real) {
                allow_around(rules, &path, read, &private)?;
            }
        }
        for device in DEVICES {
            allow(rules, Path::new(device), AccessFs::ReadFile | AccessFs::WriteFile)?;
        }
        allow(rules, temp, write)?;

        let lent = grounds.lent(tenant).into_iter().filter_map(real);
        for folder in lent.chain(self.workspace.clone()) {
            allow_around(rules, &folder, read, &self.private_within(&folder))?;
        }
        let further = sandbox.writable.iter().map(PathBuf::as_path);
        for path in further.chain([Path::new(SHARED_MEMORY)]).filter_map(real) {
            allow_around(rules, &path, own, &private)?;
        }

        for root in &self.roots {
            let holes = self.holes_in(root);
            if !holes.iter().any(|hole| root.starts_with(hole)) {
                // Hardly any command works without this, though it shows the names in a private folder.
                allow(rules, root, AccessFs::ReadDir.into())?;
            }
            allow_around(rules, root, own, &holes)?;
        }
        Ok(())
    }

    /// The private paths that bind a folder of the session's.
    fn holes_in(&self, folder: &Path) -> Vec<&Path> {
        let open = self.workspace.as_deref().filter(|top| folder.starts_with(top));
        self.private_within(open.unwrap_or(Path::new("/")))
    }

    /// What stays private in a folder that is an exception to the private folder around it.
    fn private_within(&self, folder: &Path) -> Vec<&Path> {
        self.private.iter().map(PathBuf::as_path).filter(|path| path.starts_with(folder)).collect()
    }
}

/// Allows all of a tree but the holes. The root is always split, to leave the devices out.
fn allow_around(
    rules: &mut RulesetCreated,
    path: &Path,
    rights: Rights,
    holes: &[&Path],
) -> Result<(), RulesetError> {
    if holes.iter().any(|hole| path.starts_with(hole)) {
        return Ok(());
    }
    let holes: Vec<_> = holes.iter().copied().filter(|hole| hole.starts_with(path)).collect();
    if holes.is_empty() && path != Path::new("/") {
        return allow(rules, path, rights);
    }
    // The right to list would reach into a hole that is a folder.
    if !holes.iter().any(|hole| hole.is_dir()) {
        allow(rules, path, AccessFs::ReadDir.into())?;
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    entries
        .filter(|entry| entry != Path::new(DEV))
        .try_for_each(|entry| allow_around(rules, &entry, rights, &holes))
}

/// A link is not followed: what it leads to has rights of its own. What has gone needs none.
fn allow(rules: &mut RulesetCreated, path: &Path, rights: Rights) -> Result<(), RulesetError> {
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
