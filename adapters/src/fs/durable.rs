//! Makes what has been written survive a crash.

use std::{fs::File, io, path::Path};

use walkdir::WalkDir;

/// Syncs every file and folder in a folder.
pub fn sync_all(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            sync_names(entry.path());
        } else if entry.file_type().is_file() {
            // Windows syncs only what is open for writing.
            File::options().read(true).write(cfg!(windows)).open(entry.path())?.sync_all()?;
        }
    }
    Ok(())
}

/// Syncs a folder's entries, where the file system can.
pub fn sync_names(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}
