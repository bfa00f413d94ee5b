//! Which paths a call may use.

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook_actors::ports::Caller;

use super::error::FileToolResult;
use crate::{
    fs::{PathBoundary, real::resolve, repository},
    workspace::ProtectedPaths,
};

/// Decides which paths one call may use. It holds the call's folders as real paths.
pub struct PathGuard {
    pub cwd: PathBuf,
    /// The working directory, then the further folders.
    roots: Vec<SessionFolder>,
    /// The user's folder, or else the tenant's workspace.
    boundary: PathBoundary,
    private: Vec<PathBuf>,
    /// The tenant's default workspace, if the session works in it.
    workspace: Option<PathBuf>,
    /// The tenant's skills and plugins, which may be read.
    readable_assets: Vec<PathBuf>,
}

struct SessionFolder {
    real: PathBuf,
    /// As the client names it.
    named: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AccessMode {
    Read,
    Write,
}

/// A path that may be used.
#[derive(Clone)]
pub struct AllowedPath {
    pub real: PathBuf,
    /// As the client names it, if it lies in one of the session's folders.
    pub named: Option<PathBuf>,
}

impl PathGuard {
    pub fn new(protected: &ProtectedPaths, caller: &Caller) -> FileToolResult<Self> {
        // The boundary is checked on the very paths that are used, so no link can be swapped in
        // between.
        let boundary =
            PathBoundary::around(caller.boundary()).map_err(|error| error.to_string())?;
        let root = |named: &Path| {
            let real = boundary.check(named).ok().filter(|real| real.is_dir())?;
            Some(SessionFolder { real, named: named.to_owned() })
        };
        let Some(first) = root(caller.cwd()) else {
            let cwd = caller.cwd().display();
            return Err(format!("The working directory {cwd} is gone. Tell the user."));
        };
        let cwd = first.real.clone();
        let further = caller.folders().iter().filter_map(|folder| root(folder));
        let roots: Vec<_> = [first].into_iter().chain(further).collect();
        let real = |paths: &[PathBuf]| paths.iter().filter_map(|path| resolve(path)).collect();
        let workspace = protected.workspace(caller.tenant()).and_then(|path| resolve(&path));
        let workspace = workspace.filter(|top| roots.iter().any(|root| root.real.starts_with(top)));
        let private = real(&protected.private());
        let readable_assets =
            real(&protected.readable_assets(caller.tenant(), caller.user_folder().is_some()));
        Ok(Self { cwd, roots, boundary, private, workspace, readable_assets })
    }

    /// Resolves a path that the model gave, or refuses it. A refusal is the same whether or not the
    /// path exists.
    pub fn check(&self, path: &str, access: AccessMode) -> FileToolResult<AllowedPath> {
        if path.contains('\0') {
            return Err("A path cannot hold a NUL character. Check the path.".to_owned());
        }
        let real = resolve(&self.cwd.join(path)).filter(|_| !path.starts_with("~/"));
        let Some(real) =
            real.filter(|real| self.named(real).is_some() || self.is_readable_asset(real))
        else {
            let cwd = self.roots[0].named.display();
            return Err(format!(
                "{path} does not lead to a place in the working directory. Use a path in {cwd}."
            ));
        };
        let named = self.named(&real);
        if self.is_private(&real, AccessMode::Read) {
            return Err(format!("{path} is private to the host. Carry on without it."));
        }
        if access == AccessMode::Write && (named.is_none() || self.is_private(&real, access)) {
            return Err(format!("{path} may only be read. Make a copy in the working directory."));
        }
        Ok(AllowedPath { named, real })
    }

    /// Whether `real` is private. An exception, such as the tenant's skills, overrides only the
    /// private folders that contain it.
    pub fn is_private(&self, real: &Path, access: AccessMode) -> bool {
        let readable_assets = self.readable_assets.iter().filter(|_| access == AccessMode::Read);
        let exception =
            readable_assets.chain(&self.workspace).filter(|exception| real.starts_with(exception));
        self.private.iter().filter(|private| lies_in(real, private)).any(|private| {
            !exception
                .clone()
                .any(|exception| exception.starts_with(private) && exception != private)
        })
    }

    /// How results name a real path.
    pub fn display(&self, real: &Path) -> String {
        let shown = real.strip_prefix(&self.cwd).unwrap_or(real).to_string_lossy();
        // A line break in a name would pass for another line of the result.
        if shown.contains(char::is_control) { format!("{shown:?}") } else { shown.into_owned() }
    }

    /// The root of the repository around a folder.
    pub fn project<'a>(&self, folder: &'a Path) -> Option<&'a Path> {
        let top = self.workspace.as_ref().filter(|top| folder.starts_with(top));
        repository(folder, |above| {
            self.boundary.contains(above) && top.is_none_or(|top| above.starts_with(top))
        })
    }

    fn named(&self, real: &Path) -> Option<PathBuf> {
        self.roots
            .iter()
            .find_map(|root| Some(root.named.join(real.strip_prefix(&root.real).ok()?)))
    }

    fn is_readable_asset(&self, real: &Path) -> bool {
        // The host made the links in the tenant's folders, so they may lead anywhere.
        let entries =
            self.readable_assets.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten();
        let linked = entries.filter_map(|entry| resolve(&entry.ok()?.path()));
        // Anyone may have made a project's links, so they must stay in the project.
        let skills = self.project(&self.cwd).and_then(|root| {
            let skills = resolve(&root.join(".agents/skills"))?;
            (skills.starts_with(root) && !self.cwd.starts_with(&skills)).then_some(skills)
        });
        self.readable_assets
            .iter()
            .cloned()
            .chain(skills)
            .chain(linked)
            .any(|readable_assets| real.starts_with(readable_assets))
    }
}

/// Off Linux, file systems commonly take any letter case for the same name.
fn lies_in(path: &Path, folder: &Path) -> bool {
    if cfg!(target_os = "linux") {
        return path.starts_with(folder);
    }
    let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    lower(path).starts_with(lower(folder))
}
