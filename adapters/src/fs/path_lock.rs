//! A lock for each path, so that a slow disk delays only those who want the same file.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use parking_lot::{Condvar, Mutex};

/// The mutex is never held during I/O.
static LOCKED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

/// Keeps the other threads of this process from locking a path, until it is dropped.
pub struct PathLock<'a>(&'a Path);

impl<'a> PathLock<'a> {
    /// Blocks until the path is free.
    pub fn acquire(real: &'a Path) -> Self {
        let mut locked = LOCKED.lock();
        while !locked.insert(real.to_owned()) {
            RELEASED.wait(&mut locked);
        }
        Self(real)
    }
}

impl Drop for PathLock<'_> {
    fn drop(&mut self) {
        LOCKED.lock().remove(self.0);
        RELEASED.notify_all();
    }
}
