//! A temporary folder that is filled, and then renamed to its destination.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use onbook_protocol::{Error, Result};
use tempfile::TempDir;

use super::{
    error::failed,
    manifest::{FileDigests, key},
};
use crate::fs::{
    durable, os,
    real::{self, resolve_or_keep},
};

/// Each level holds a folder open.
const MAX_DEPTH: usize = 128;

/// Whether a path in the new folder is to be copied.
type PathFilter<'a> = &'a dyn Fn(&Path) -> bool;

/// A folder being built. Dropping it before it is published deletes it.
pub struct StagingFolder<'a> {
    folder: TempDir,
    destination: PathBuf,
    digests: FileDigests,
    bytes: u64,
    progress: &'a dyn Fn(u64),
}

impl<'a> StagingFolder<'a> {
    /// `destination` must be new, or an empty folder. Only this user can enter what is made.
    pub fn beside(destination: &Path, progress: &'a dyn Fn(u64)) -> Result<Self> {
        let destination = resolve_or_keep(destination);
        let is_free = match fs::read_dir(&destination) {
            Ok(mut entries) => entries.next().is_none(),
            Err(_) => destination.symlink_metadata().is_err(),
        };
        let Some((parent, name)) =
            destination.parent().zip(destination.file_name()).filter(|_| is_free)
        else {
            return Err(already_exists(&destination));
        };
        let prefix = format!("{}.partial-", name.display());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder =
            fs::create_dir_all(parent).and_then(|()| builder.prefix(&prefix).tempdir_in(parent));
        let folder = folder.map_err(|cause| failed("write to", parent, &cause))?;
        Ok(Self { folder, destination, digests: FileDigests::new(), bytes: 0, progress })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn digests(&self) -> &FileDigests {
        &self.digests
    }

    /// Copies the file or folder at the real path `from`, if there is one, as `name`.
    ///
    /// Links below it are copied as links, even those that appear meanwhile, so nothing outside is
    /// read. Sockets, pipes, devices and files that vanish are left out.
    pub fn copy(&mut self, from: &Path, name: &Path, wanted: PathFilter) -> Result<()> {
        if self.path().starts_with(from) {
            let destination = self.destination.display();
            let from = from.display();
            return Err(Error::invalid(format!(
                "{destination} lies inside {from}; choose another folder"
            )));
        }
        let Some((parent, file_name)) = from.parent().zip(from.file_name()) else { return Ok(()) };
        let failed = |cause| failed("copy", from, &cause);
        self.make_parents(name).map_err(failed)?;
        let parent = Dir::open_ambient_dir(parent, cap_std::ambient_authority());
        match real::if_present(parent).map_err(failed)? {
            Some(parent) => self.copy_entry(&parent, file_name, from, name, wanted),
            None => Ok(()),
        }
    }

    /// Creates a private file and lets `write` fill it. `write` reports the bytes that it adds as
    /// it goes.
    pub fn fill<T>(
        &mut self,
        name: &Path,
        write: impl FnOnce(&Path, &mut dyn FnMut(u64)) -> Result<T>,
    ) -> Result<T> {
        let path = self.path().join(name);
        let unwritable = |cause| failed("write", &path, &cause);
        self.make_parents(name).map_err(unwritable)?;
        os::create(&path, 0o600).map_err(unwritable)?;
        let written = write(&path, &mut |bytes| self.count(bytes))?;
        self.digest(name).map_err(unwritable)?;
        Ok(written)
    }

    /// Removes a folder that was copied, completely or in part.
    pub fn remove(&mut self, name: &Path) -> Result<()> {
        let path = self.path().join(name);
        let below = key(name) + "/";
        self.digests.retain(|file, _| !file.starts_with(&below));
        let removed = real::if_present(fs::remove_dir_all(&path));
        removed.map(drop).map_err(|cause| failed("delete", &path, &cause))
    }

    /// Syncs the folder and renames it to its destination. Returns the number of its files and
    /// their bytes.
    pub fn publish(mut self) -> Result<(usize, u64)> {
        durable::sync_all(self.path()).map_err(|cause| failed("write", self.path(), &cause))?;
        // Only an empty folder is removed, and a rename replaces no other.
        let _ = fs::remove_dir(&self.destination);
        fs::rename(self.path(), &self.destination).map_err(|cause| match cause.kind() {
            ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
                already_exists(&self.destination)
            }
            ErrorKind::ResourceBusy => {
                let destination = self.destination.display();
                Error::invalid(format!(
                    "{destination} is a mount point; name a new folder inside it"
                ))
            }
            _ => failed("make", &self.destination, &cause),
        })?;
        self.folder.disable_cleanup(true);
        if let Some(parent) = self.destination.parent() {
            durable::sync_names(parent);
        }
        Ok((self.digests.len(), self.bytes))
    }

    /// Copies the entry `file_name` of `parent`, whose path is `from`.
    fn copy_entry(
        &mut self,
        parent: &Dir,
        file_name: &OsStr,
        from: &Path,
        name: &Path,
        wanted: PathFilter,
    ) -> Result<()> {
        let failed = |cause| failed("copy", from, &cause);
        let shallow =
            real::if_present(self.copy_shallow(parent, file_name, from, name)).map_err(failed)?;
        let Some(folder) = shallow.flatten() else { return Ok(()) };
        for entry in real::if_present(folder.entries()).map_err(failed)?.into_iter().flatten() {
            let file_name = entry.map_err(failed)?.file_name();
            if wanted(&name.join(&file_name)) {
                self.copy_entry(
                    &folder,
                    &file_name,
                    &from.join(&file_name),
                    &name.join(&file_name),
                    wanted,
                )?;
            }
        }
        Ok(())
    }

    /// Copies a file or a link. A folder is made empty, and its original is opened.
    fn copy_shallow(
        &mut self,
        parent: &Dir,
        file_name: &OsStr,
        from: &Path,
        name: &Path,
    ) -> io::Result<Option<Dir>> {
        let kind = parent.symlink_metadata(file_name)?.file_type();
        let to = self.path().join(name);
        if kind.is_dir() {
            if name.iter().count() > MAX_DEPTH {
                return Err(io::Error::other(format!("folders may be {MAX_DEPTH} deep")));
            }
            let folder = parent.open_dir_nofollow(file_name)?;
            return fs::create_dir_all(to).map(|()| Some(folder));
        }
        if kind.is_symlink() {
            let target = parent.read_link_contents(file_name)?;
            os::link(&target, &to, from)?;
            let digest = blake3::hash(target.as_os_str().as_encoded_bytes());
            self.digests.insert(key(name), format!("link {digest}"));
        } else if kind.is_file() {
            let file = real::open_in(parent, file_name)?;
            let found = file.metadata()?;
            // The copy stops at the size seen at the start, in case the file keeps growing.
            let mut copy = os::create(&to, os::mode(&found))?;
            let bytes = io::copy(&mut file.take(found.len()), &mut copy)?;
            self.count(bytes);
            self.digest(name)?;
        }
        Ok(None)
    }

    /// Hashes what was written, since its original may have changed again.
    fn digest(&mut self, name: &Path) -> io::Result<()> {
        let file = File::open(self.path().join(name))?;
        let digest = blake3::Hasher::new().update_reader(file)?.finalize();
        self.digests.insert(key(name), digest.to_string());
        Ok(())
    }

    fn make_parents(&self, name: &Path) -> io::Result<()> {
        name.parent().map_or(Ok(()), |parent| fs::create_dir_all(self.path().join(parent)))
    }

    fn count(&mut self, bytes: u64) {
        self.bytes += bytes;
        (self.progress)(self.bytes);
    }
}

fn already_exists(destination: &Path) -> Error {
    let destination = destination.display();
    Error::invalid(format!(
        "{destination} is there already; move it away, or name a new or empty folder"
    ))
}
