//! The limits on reading plugins, tenants' files and projects, and the paths that are never read.

use std::path::{Path, PathBuf};

use onbook_protocol::{Error, ErrorCode, Limits, Result};

use super::{
    boundary::{PathBoundary, real_path},
    key_files::KeyFiles,
};
use crate::folders;

#[derive(Clone, Debug)]
pub struct ReadPolicy {
    pub limits: Limits,
    /// The absolute path of Onbook's home, which is never part of a plugin.
    pub home: Option<PathBuf>,
    /// Real paths that are never opened. Besides exposing secrets, opening and closing one of a
    /// store's files would release this process's locks on it.
    pub private: Vec<PathBuf>,
    pub key_files: KeyFiles,
}

impl ReadPolicy {
    /// The boundary around a plugin's source folder.
    pub fn plugin_boundary(&self, root: &Path) -> PathBoundary {
        let excluded = self.private_paths(root).chain(self.home_inside(root)).collect();
        PathBoundary::Plugin { root: root.to_owned(), excluded }
    }

    /// The paths that are private when reading from `root`. A private folder that contains `root`
    /// does not count, since someone has named `root` on purpose.
    pub fn private_paths(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        let key_files = self.key_files.list().into_iter().filter_map(|path| real_path(&path).ok());
        self.private
            .iter()
            .cloned()
            .chain(key_files)
            .filter(move |private| !root.starts_with(private))
    }

    /// Whether `path`, as found from `root`, leads to something private.
    pub fn is_private(&self, root: &Path, path: &Path) -> Result<bool> {
        let root = real_path(root)?;
        let real = real_path(path)?;
        Ok(self.private_paths(&root).any(|private| real.starts_with(private)))
    }

    pub fn refuse_private(&self, root: &Path, path: &Path) -> Result<()> {
        if self.is_private(root, path)? {
            let message = format!("{} is a file that the host keeps private", path.display());
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        Ok(())
    }

    /// The part of the home that lies inside `root`, and would otherwise be copied into itself.
    fn home_inside(&self, root: &Path) -> Option<PathBuf> {
        let home = real_path(self.home.as_ref()?).ok()?;
        let part = if home == root { folders::tenants(&home) } else { home };
        part.starts_with(root).then_some(part)
    }
}
