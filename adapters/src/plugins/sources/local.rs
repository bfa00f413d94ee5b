//! Repositories on this machine.

use std::path::PathBuf;

use onbook_protocol::{Error, ErrorCode, Result};
use walkdir::WalkDir;

use crate::fs::PathBoundary;

/// The files that point git to another folder.
const POINTER_FILES: [&str; 2] = ["commondir", "objects/info/alternates"];

/// Returns the folder to give git, and whether it has been checked. A repository can point git
/// anywhere, so one in a workspace must hold all its data itself.
pub fn check_repository(real: PathBuf, workspace: &PathBoundary) -> Result<(PathBuf, bool)> {
    if matches!(workspace, PathBoundary::Unrestricted) {
        return Ok((real, false));
    }
    let inner = real.join(".git");
    let path = if inner.symlink_metadata().is_ok() { inner } else { real };
    let may_lead_outside = |entry: &walkdir::DirEntry| {
        let kind = entry.file_type();
        !kind.is_dir() && (!kind.is_file() || entry.depth() == 0)
    };
    let entries = WalkDir::new(&path).follow_root_links(false).into_iter();
    // Git never reads hooks here, and people do link them.
    let mut entries =
        entries.filter_entry(|it| it.depth() != 1 || it.file_name() != "hooks").flatten();
    let pointer =
        POINTER_FILES.iter().map(|name| path.join(name)).find(|it| it.symlink_metadata().is_ok());
    match entries.find(may_lead_outside).map(walkdir::DirEntry::into_path).or(pointer) {
        None => Ok((path, true)),
        Some(found) => {
            let found = found.display();
            let message = format!("{found} may lead outside the workspace; use a plain clone");
            Err(Error::new(ErrorCode::Forbidden, message))
        }
    }
}
