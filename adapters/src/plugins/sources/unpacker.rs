//! Writes untrusted entries inside one folder, and within the limits.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use onbook_protocol::{Progress, Result};

use super::staging::SourceStaging;

/// The longest name of an entry, and the longest target of a link.
pub const MAX_NAME_BYTES: usize = 1024;
const PROGRESS_INTERVAL_FILES: usize = 500;

/// Links are made last, when every folder exists, so that nothing is ever written through one.
pub(super) struct Unpacker<'a> {
    staging: &'a SourceStaging,
    files: usize,
    folders: usize,
    bytes: u64,
    links: Vec<PendingLink>,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum EntryKind {
    Folder,
    File { executable: bool },
    Link,
}

pub struct PendingLink {
    pub name: Vec<u8>,
    pub path: PathBuf,
    target: PathBuf,
}

impl<'a> Unpacker<'a> {
    pub fn new(staging: &'a SourceStaging) -> Self {
        staging.source.report_progress(Progress::Unpacking { files: 0, bytes: 0 });
        Self { staging, files: 0, folders: 0, bytes: 0, links: vec![], buffer: vec![0; 64 << 10] }
    }

    pub fn add(&mut self, name: &[u8], kind: EntryKind, content: &mut dyn Read) -> Result<()> {
        let staging = self.staging;
        let relative = relative(name).map_err(|problem| staging.invalid_entry(name, problem))?;
        // Neither is part of a plugin, and macOS adds the second beside an archive's top folder.
        if relative.iter().any(|part| part.eq_ignore_ascii_case(".git") || part == "__MACOSX") {
            return Ok(());
        }
        let path = staging.files().join(relative);
        let folder =
            if matches!(kind, EntryKind::Folder) { &path } else { path.parent().unwrap_or(&path) };
        self.make_folders(folder).map_err(|cause| staging.write_error(name, &cause))?;
        if !matches!(kind, EntryKind::Folder) {
            self.files += 1;
        }
        staging.check_count(self.files.max(self.folders), name)?;
        match kind {
            EntryKind::Folder => return Ok(()),
            EntryKind::File { executable } => {
                let file = os::create(&path, executable);
                self.write_file(
                    name,
                    file.map_err(|cause| staging.write_error(name, &cause))?,
                    content,
                )?;
            }
            EntryKind::Link => {
                let mut target = String::new();
                let read = content.take(MAX_NAME_BYTES as u64 + 1).read_to_string(&mut target);
                if !matches!(read, Ok(1..=MAX_NAME_BYTES)) || target.contains('\0') {
                    return Err(
                        staging.invalid_entry(name, "is a link with no usable target; remove it")
                    );
                }
                self.links.push(PendingLink { name: name.to_owned(), path, target: target.into() });
            }
        }
        if self.files.is_multiple_of(PROGRESS_INTERVAL_FILES) {
            self.report_progress();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<PendingLink>> {
        for PendingLink { name, path, target } in &self.links {
            os::link(target, path).map_err(|cause| self.staging.write_error(name, &cause))?;
        }
        self.report_progress();
        Ok(self.links)
    }

    fn make_folders(&mut self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.is_dir()).collect();
        self.folders += missing.len();
        for folder in missing.iter().rev() {
            fs::create_dir(folder)?;
        }
        Ok(())
    }

    /// Writes a file. This counts the bytes that are actually read, whatever size the entry claims.
    fn write_file(&mut self, name: &[u8], mut file: File, content: &mut dyn Read) -> Result<()> {
        let staging = self.staging;
        let limit = self.staging.limits.plugin_bytes;
        loop {
            let count = content.read(&mut self.buffer).map_err(|cause| {
                staging.invalid_entry(name, &format!("is damaged ({cause}); get the plugin again"))
            })?;
            self.bytes += count as u64;
            if self.bytes > limit as u64 {
                return Err(staging.over_limit(name, "plugin_bytes", limit));
            } else if count == 0 {
                return Ok(());
            }
            file.write_all(&self.buffer[..count]).map_err(|cause| staging.unwritable(&cause))?;
        }
    }

    fn report_progress(&self) {
        self.staging
            .source
            .report_progress(Progress::Unpacking { files: self.files, bytes: self.bytes });
    }
}

/// Validates an entry's name, and converts it to a relative path. Some archivers on Windows write
/// backslashes.
fn relative(name: &[u8]) -> Result<PathBuf, &'static str> {
    let name = str::from_utf8(name).map_err(|_| "has a name that is not UTF-8; rename it")?;
    if name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err("has no usable name; rename it");
    }
    let parts = || name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
    let has_drive = name.get(1..2) == Some(":") || cfg!(windows) && name.contains(':');
    if name.starts_with(['/', '\\']) || has_drive || parts().any(|part| part == "..") {
        return Err("leads out of the plugin; give it a path inside");
    }
    Ok(parts().collect())
}

#[cfg(unix)]
mod os {
    pub use std::os::unix::fs::symlink as link;
    use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path};

    pub fn create(path: &Path, executable: bool) -> io::Result<File> {
        let mode = if executable { 0o755 } else { 0o644 };
        File::options().write(true).create_new(true).mode(mode).open(path)
    }
}

#[cfg(windows)]
mod os {
    pub use std::os::windows::fs::symlink_file as link;
    use std::{fs::File, io, path::Path};

    pub fn create(path: &Path, _executable: bool) -> io::Result<File> {
        File::create_new(path)
    }
}
