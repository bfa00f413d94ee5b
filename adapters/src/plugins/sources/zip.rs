//! Zip files.

use std::{
    fmt::Display,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use flate2::read::DeflateDecoder;
use onbook_protocol::{ErrorCode, Result};
use rawzip::{CompressionMethod, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ZipArchive};

use super::{
    staging::SourceStaging,
    unpacker::{EntryKind, Unpacker},
};
use crate::fs::{PathBoundary, real, real_path};

/// A plugin may consist of one of these alone, so none is taken for a wrapper around it.
const COMPONENT_FOLDERS: [&str; 4] = ["agents", "commands", "hooks", "skills"];

/// Unpacks a zip file, and returns the plugin's root.
pub(super) fn unpack(file: &Path, staging: &SourceStaging) -> Result<PathBuf> {
    let damaged = |cause: &dyn Display| {
        let problem = format!("it is not a whole zip file ({cause}); get it again");
        staging.error(ErrorCode::PluginInvalid, problem)
    };
    let file = real::open(file).map_err(|cause| {
        staging.error(ErrorCode::FileUnavailable, format!("{cause}; check its permissions"))
    })?;
    let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer).map_err(|cause| damaged(&cause))?;
    let mut entries = archive.entries(&mut buffer);
    let mut unpacker = Unpacker::new(staging);
    let mut unread = archive.directory_offset();
    while let Some(header) = entries.next_entry().map_err(|cause| damaged(&cause))? {
        let name = header.file_path().as_bytes();
        let mode = header.mode();
        // Entries that share their data could have us read a small file for hours.
        unread = (unread.checked_sub(header.compressed_size_hint())).ok_or_else(|| {
            staging.invalid_entry(name, "overlaps another; pack the plugin again")
        })?;
        let kind = match name.last() {
            Some(b'/' | b'\\') => EntryKind::Folder,
            _ if mode.is_symlink() => EntryKind::Link,
            _ => EntryKind::File { executable: mode.permissions() & 0o100 != 0 },
        };
        let entry = archive.get_entry(header.wayfinder()).map_err(|cause| damaged(&cause))?;
        let content: Box<dyn Read> = match header.compression_method() {
            _ if header.flags().is_encrypted() => {
                return Err(staging.invalid_entry(name, "is encrypted; unpack the file yourself"));
            }
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            _ => {
                return Err(
                    staging.invalid_entry(name, "is not deflated; unpack the file yourself")
                );
            }
        };
        unpacker.add(name, kind, &mut entry.verifying_reader(content))?;
    }
    let links = unpacker.finish()?;

    let root = real_path(&wrapper_folder(&staging.files()).unwrap_or(staging.files()))?;
    let boundary = PathBoundary::Plugin { root: root.clone(), excluded: Vec::new() };
    match links.iter().find(|link| boundary.resolve(Path::new(""), &link.path).is_err()) {
        Some(link) => {
            Err(staging.invalid_entry(&link.name, "is a link out of the plugin; remove it"))
        }
        None => Ok(root),
    }
}

/// The single folder that holds everything else.
fn wrapper_folder(files: &Path) -> Option<PathBuf> {
    let entries = fs::read_dir(files).ok()?.flatten();
    let mut entries = entries.filter(|entry| entry.file_name() != ".DS_Store");
    let (only, None) = (entries.next()?, entries.next()) else { return None };
    let name = only.file_name().into_string().ok()?;
    let is_part = name.starts_with('.') || COMPONENT_FOLDERS.contains(&name.as_str());
    (only.file_type().ok()?.is_dir() && !is_part).then(|| only.path())
}
