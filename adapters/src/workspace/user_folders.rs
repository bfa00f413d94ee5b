//! Creates and deletes the folders of users in a workspace.
//!
//! The host may have made the workspace itself a link. No link below it is followed, since anyone who can
//! write there may have made that.

use std::path::{Path, PathBuf};

use onbook_protocol::{Error, ErrorCode, Result};

use crate::fs::{durable, real, real_path, unavailable};

pub fn make(workspace: &Path, folder: &Path) -> Result<()> {
    let top = real_path(workspace)?;
    if !top.is_dir() {
        let message = format!("the workspace {} is not a folder; create it", workspace.display());
        return Err(Error::new(ErrorCode::FileUnavailable, message));
    }
    let real = without_links(workspace, folder)?;
    if !real.is_dir() {
        // This makes the folders above a file.
        real::make_folders(&real.join("file"))
            .map_err(|cause| unavailable("create", folder, &cause))?;
    }
    Ok(())
}

pub fn erase(workspace: &Path, folder: &Path) -> Result<()> {
    let Some((parent, name)) = folder.parent().zip(folder.file_name()) else { return Ok(()) };
    let parent = without_links(workspace, parent)?;
    let removed = real::open_folder(&parent).and_then(|parent| {
        if parent.symlink_metadata(name)?.is_dir() {
            parent.remove_dir_all(name)
        } else {
            parent.remove_file(name)
        }
    });
    real::if_present(removed).map_err(|cause| unavailable("delete", folder, &cause))?;
    durable::sync_names(&parent);
    Ok(())
}

/// The real path of `folder`, unless a link below `workspace` leads to it.
fn without_links(workspace: &Path, folder: &Path) -> Result<PathBuf> {
    let top = real_path(workspace)?;
    let real = real_path(folder)?;
    if folder.strip_prefix(workspace).is_ok_and(|inside| top.join(inside) == real) {
        return Ok(real);
    }
    let message = format!("a link leads to {}, so it cannot be a user's folder", folder.display());
    Err(Error::new(ErrorCode::Forbidden, message))
}
