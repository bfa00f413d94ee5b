//! Opens and replaces files by their real paths, which have no symlinks.
//!
//! A check of a real path is a check of the file: each component is opened without following links,
//! so a link that appears after the check causes an error and never leads elsewhere.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, ErrorKind, Read, Write},
    path::{Component, Path, PathBuf},
};

use cap_fs_ext::{AccessType, DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_primitives::fs::AccessModes;
use cap_std::fs::{Dir, OpenOptions};
use uuid::Uuid;

use super::{boundary::real_path, path_lock::PathLock};

/// The largest file that is changed. Both of its versions are held in memory and stored.
pub const MAX_CHANGE_BYTES: usize = 16 << 20;

/// The real path of `path`, which need not exist. `None` if it cannot be resolved.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    real_path(path).ok()
}

/// The real path of `path`, or `path` itself if it cannot be resolved.
pub fn resolve_or_keep(path: &Path) -> PathBuf {
    resolve(path).unwrap_or_else(|| path.to_owned())
}

pub fn open_folder(real: &Path) -> io::Result<Dir> {
    let top = real.ancestors().last().unwrap_or(real);
    let top = Dir::open_ambient_dir(top, cap_std::ambient_authority())?;
    let mut names = real.components().filter(|part| matches!(part, Component::Normal(_)));
    names.try_fold(top, |folder, name| folder.open_dir_nofollow(name))
}

/// Opens a regular file, and nothing else.
pub fn open(real: &Path) -> io::Result<File> {
    let (parent, name) = split(real)?;
    open_in(&open_folder(parent)?, name)
}

pub fn open_in(folder: &Dir, name: &OsStr) -> io::Result<File> {
    let irregular = || io::Error::other("it is not a regular file");
    match folder.symlink_metadata(name)? {
        found if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        found if !found.is_file() => return Err(irregular()),
        _ => {}
    }
    // If a FIFO has just replaced the file, a non-blocking open does not wait for a writer.
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    let file = folder.open_with(name, &options)?.into_std();
    if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
}

/// A file's bytes, or `None` if there is no such file.
pub fn load(real: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(open(real))?.map(read_all).transpose()
}

pub fn read_all(file: File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let limit = MAX_CHANGE_BYTES as u64;
    if size <= limit {
        let mut bytes = Vec::with_capacity(size as usize);
        if file.take(limit + 1).read_to_end(&mut bytes)? <= MAX_CHANGE_BYTES {
            return Ok(bytes);
        }
    }
    Err(ErrorKind::FileTooLarge.into())
}

/// Checks the file's own permission, since renaming over it needs only the folder's.
pub fn check_writable(real: &Path) -> io::Result<()> {
    let (parent, name) = split(real)?;
    let folder = open_folder(parent)?;
    let write = AccessModes { readable: false, writable: true, executable: false };
    let denied = |cause: io::Error| cause.kind() == ErrorKind::PermissionDenied;
    if folder.symlink_metadata(name)?.permissions().readonly()
        || folder.access(name, AccessType::Access(write)).is_err_and(denied)
    {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    Ok(())
}

/// How many of the folders above a file do not exist.
pub fn missing_folders(real: &Path) -> usize {
    let is_missing = |folder: &&Path| matches!(if_present(open_folder(folder)), Ok(None));
    real.ancestors().skip(1).take_while(is_missing).count()
}

/// Opens the folder of a file, making as much of it as is missing.
pub fn make_folders(real: &Path) -> io::Result<Dir> {
    let missing = missing_folders(real);
    let ancestors: Vec<_> = real.ancestors().skip(1).take(missing + 1).collect();
    let (base, missing) = ancestors.split_last().ok_or(ErrorKind::IsADirectory)?;
    missing.iter().rev().try_fold(open_folder(base)?, |folder, path| {
        let (_, name) = split(path)?;
        match folder.create_dir(name) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => folder.open_dir_nofollow(name),
        }
    })
}

/// Removes those of the `count` folders above a file that are empty.
pub fn remove_folders(real: &Path, count: usize) {
    for path in real.ancestors().skip(1).take(count) {
        let _ = split(path).and_then(|(parent, name)| open_folder(parent)?.remove_dir(name));
    }
}

/// Atomically replaces a file's bytes with `after`. `None` stands for no file.
///
/// Returns `false` and changes nothing, unless at the last moment the file holds `before` and
/// `is_wanted` returns `true`.
pub fn replace(
    real: &Path,
    before: Option<&[u8]>,
    after: Option<&[u8]>,
    is_wanted: impl Fn() -> bool,
) -> io::Result<bool> {
    let name = split(real)?.1;
    let missing = missing_folders(real);
    let temp = format!(".onbook-{}.tmp", Uuid::new_v4().simple());
    let replace_in = |folder: &Dir| -> io::Result<bool> {
        if let Some(bytes) = after {
            write_temp(folder, &temp, bytes, if_present(open_in(folder, name))?)?;
        }
        // Of two sessions that change the file at once, one must find that it has changed.
        let _lock = PathLock::acquire(real);
        let found = if_present(open_in(folder, name))?.map(read_all).transpose()?;
        if found.as_deref() != before || !is_wanted() {
            return Ok(false);
        }
        if after.is_some() {
            folder.rename(&temp, folder, name)?;
        } else {
            if_present(folder.remove_file(name))?;
        }
        Ok(true)
    };
    let replaced = match make_folders(real) {
        Ok(folder) => {
            let replaced = replace_in(&folder);
            if matches!(replaced, Ok(true)) {
                // The change is made, even on a file system that cannot sync a folder.
                let _ = folder.open(".").and_then(|folder| folder.sync_all());
            } else {
                let _ = folder.remove_file(&temp);
            }
            replaced
        }
        Err(error) => Err(error),
    };
    if after.is_none() || !matches!(replaced, Ok(true)) {
        remove_folders(real, missing);
    }
    replaced
}

fn write_temp(folder: &Dir, name: &str, bytes: &[u8], original: Option<File>) -> io::Result<()> {
    let original = original.map(|file| file.metadata()).transpose()?;
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if original.is_some() {
        // The temporary file must not be readable by anyone who could not read the original.
        cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let mut temp = folder.open_with(name, &options)?.into_std();
    temp.write_all(bytes)?;
    if let Some(original) = original {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may change a file's owner, but a member of its group may keep the group.
            let _ = fchown(&temp, Some(original.uid()), Some(original.gid()))
                .or_else(|_| fchown(&temp, None, Some(original.gid())));
        }
        temp.set_permissions(original.permissions())?;
    }
    temp.sync_all()
}

fn split(real: &Path) -> io::Result<(&Path, &OsStr)> {
    real.parent().zip(real.file_name()).ok_or_else(|| ErrorKind::IsADirectory.into())
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use super::*;

    #[test]
    fn a_stalled_replacement_delays_no_other_file_and_wins_over_a_later_one_of_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let [slow, other] =
            ["slow", "other"].map(|name| resolve_or_keep(&folder.path().join(name)));
        let stall = Barrier::new(2);
        thread::scope(|scope| {
            let stalled = scope.spawn(|| {
                let wait = || {
                    stall.wait();
                    stall.wait();
                    true
                };
                replace(&slow, None, Some(b"first"), wait).unwrap()
            });
            stall.wait();
            let later = scope.spawn(|| replace(&slow, None, Some(b"second"), || true).unwrap());
            assert!(replace(&other, None, Some(b"other"), || true).unwrap());
            stall.wait();
            assert_eq!([stalled.join().unwrap(), later.join().unwrap()], [true, false]);
        });
        assert_eq!(load(&slow).unwrap().unwrap(), b"first");
    }
}
