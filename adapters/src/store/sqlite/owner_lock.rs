//! Tells which owners of sessions are alive. Each holds a lock on a file, which the operating
//! system releases when the process dies.
//!
//! An owner registers under the database's write lock, and readers ask only about owners that a
//! committed row names. So nobody sees a lock file between its creation and its locking.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use onbook_actors::ports::{StoreError, StoreResult};
use uuid::Uuid;

use super::paths;

pub struct OwnerLock {
    id: i64,
    folder: PathBuf,
    lock: Option<File>,
}

impl OwnerLock {
    pub fn beside(database: &Path) -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let id = ((high ^ low) >> 1).cast_signed();
        Self { id, folder: paths::beside(database, "-owners"), lock: None }
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    /// Takes the lock if it is not yet held, so that others see this owner as alive. Returns the
    /// owner's id.
    pub fn register(&mut self) -> StoreResult<i64> {
        if self.lock.is_none() {
            self.lock = Some(self.take_lock().map_err(|error| self.unusable(&error))?);
        }
        Ok(self.id)
    }

    /// Whether `id` is another owner that is still running.
    pub fn is_other_live_owner(&self, id: i64) -> StoreResult<bool> {
        Ok(id != self.id && self.is_alive(id).map_err(|error| self.unusable(&error))?)
    }

    fn take_lock(&self) -> io::Result<File> {
        paths::create_private_folders(&self.folder)?;
        self.remove_stale_files()?;
        let lock = File::create(self.path(self.id))?;
        lock.try_lock()?;
        Ok(lock)
    }

    /// Removes the files of owners that died.
    fn remove_stale_files(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        for id in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            if matches!(self.is_alive(id), Ok(false)) {
                let _ = fs::remove_file(self.path(id));
            }
        }
        Ok(())
    }

    fn is_alive(&self, id: i64) -> io::Result<bool> {
        let lock = match File::open(self.path(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            lock => lock?,
        };
        match lock.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn path(&self, id: i64) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn unusable(&self, error: &io::Error) -> StoreError {
        StoreError::Unavailable(format!(
            "cannot use the lock files in {} ({error}): make sure that it is a writable folder",
            self.folder.display()
        ))
    }
}

impl Drop for OwnerLock {
    fn drop(&mut self) {
        if self.lock.take().is_some() {
            // A file that is left behind is unlocked, and the next owner removes it.
            let _ = fs::remove_file(self.path(self.id));
        }
    }
}
