//! Resolves paths, and keeps them inside a workspace or a plugin.

use std::{
    fs,
    path::{self, Component, Path, PathBuf},
};

use onbook_protocol::{Error, ErrorCode, Result};

use super::error::FileError;

/// The most symlinks that one path may pass through, as on Linux.
const MAX_LINKS: u32 = 40;
/// The longest path, as on Linux. Without a bound, resolving one would take quadratic time.
const MAX_PATH_BYTES: usize = 4096;

/// The folder that resolved paths must stay inside. Its own paths have no symlinks.
pub enum PathBoundary {
    Unrestricted,
    Workspace(PathBuf),
    /// `excluded` are Onbook's own files inside the plugin's folder. They are not part of the
    /// plugin.
    Plugin {
        root: PathBuf,
        excluded: Vec<PathBuf>,
    },
}

impl PathBoundary {
    pub fn around(workspace: Option<&Path>) -> Result<Self> {
        match workspace {
            Some(folder) => real_path(folder).map(Self::Workspace),
            None => Ok(Self::Unrestricted),
        }
    }

    pub fn contains(&self, real: &Path) -> bool {
        match self {
            Self::Unrestricted => true,
            Self::Workspace(root) => real.starts_with(root),
            Self::Plugin { root, excluded } => {
                real.starts_with(root)
                    && !excluded.iter().any(|excluded| real.starts_with(excluded))
            }
        }
    }

    /// Resolves `path` from `folder`, which has no symlinks. The path need not exist.
    pub fn resolve(&self, folder: &Path, path: &Path) -> Result<PathBuf, FileError> {
        let mut real = folder.to_owned();
        let is_resolved = follow(&mut real, path, &mut 0);
        match self {
            Self::Unrestricted if !is_resolved => Err(FileError::SymlinkLoop),
            // A loop may lie outside the boundary, where the caller must not learn even that it
            // exists.
            _ if is_resolved && self.contains(&real) => Ok(real),
            Self::Plugin { .. } => Err(FileError::Outside("plugin")),
            _ => Err(FileError::Outside("workspace")),
        }
    }

    /// Resolves a path that a caller gave, and refuses it if it leads outside.
    pub fn check(&self, path: &Path) -> Result<PathBuf> {
        let absolute = path::absolute(path)
            .map_err(|cause| Error::invalid(format!("{path:?} is not a usable path: {cause}")))?;
        self.resolve(Path::new(""), &absolute).map_err(|error| match self {
            Self::Workspace(root) => {
                let path = path.display();
                let root = root.display();
                let message = format!("{path} is outside the workspace; use a folder in {root}");
                Error::new(ErrorCode::Forbidden, message)
            }
            _ => Error::invalid(format!("{} {error}", path.display())),
        })
    }
}

/// The absolute form of `path` with every symlink resolved. The path need not exist.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    PathBoundary::Unrestricted.check(path)
}

/// Appends `path` to `real`, following symlinks. `false` if there are too many, or the path gets
/// too long.
///
/// Unlike `fs::canonicalize`, this goes on through missing folders. So a refusal is the same
/// whether or not something exists outside the boundary.
fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) -> bool {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                real.pop();
            }
            Component::Prefix(_) | Component::RootDir => real.push(part),
            Component::Normal(name) => {
                real.push(name);
                if real.as_os_str().len() > MAX_PATH_BYTES {
                    return false;
                }
                let Ok(target) = fs::read_link(&*real) else { continue };
                real.pop();
                *links += 1;
                if *links > MAX_LINKS || !follow(real, &target, links) {
                    return false;
                }
            }
        }
    }
    true
}
