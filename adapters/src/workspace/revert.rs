//! Reads and replaces files for a revert.

use std::path::Path;

use onbook_protocol::{Blob, Error, ErrorCode, FileChange, Result};

use crate::fs::{ReadPolicy, real, real_path, to_blob, to_bytes, unavailable};

pub fn read(policy: &ReadPolicy, cwd: &Path, path: &Path) -> Result<Option<Blob>> {
    folders_within(cwd, path)?;
    policy.refuse_private(cwd, path)?;
    Ok(real::load(path).map_err(|cause| unavailable("read", path, &cause))?.map(to_blob))
}

pub fn apply(policy: &ReadPolicy, cwd: &Path, change: &FileChange) -> Result<bool> {
    let path = &change.path;
    let own_folders = change.own_folders.min(folders_within(cwd, path)?);
    policy.refuse_private(cwd, path)?;
    let before = change.before.as_ref().map(to_bytes).transpose()?;
    let after = change.after.as_ref().map(to_bytes).transpose()?;
    let is_made = real::replace(path, before.as_deref(), after.as_deref(), || true)
        .map_err(|cause| unavailable("change", path, &cause))?;
    if is_made && after.is_none() {
        real::remove_folders(path, own_folders);
    }
    Ok(is_made)
}

/// How many folders lie between `cwd` and a file in it.
///
/// A change names its file by its real path. If that has become a link, it leads to another file.
fn folders_within(cwd: &Path, path: &Path) -> Result<usize> {
    match path.strip_prefix(real_path(cwd)?) {
        Ok(inside) if real_path(path)? == path => Ok(inside.iter().skip(1).count()),
        _ => {
            let path = path.display();
            let cwd = cwd.display();
            Err(Error::new(ErrorCode::Forbidden, format!("{path} is no longer a file in {cwd}")))
        }
    }
}
