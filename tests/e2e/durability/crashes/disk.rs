//! Disk fault injection that needs no privileges: `disk.c` is preloaded and wraps libc calls.

use std::{env, fs::File, os::unix::fs::FileExt, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::support::program::Invocation;

/// Numbered as in `disk.c`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Full = 1,
    ReadOnly,
    /// Writes reach the file, but syncs fail.
    FailingSyncs,
    /// The program gets SIGKILL instead of a disk operation.
    Kill,
}

impl Fault {
    /// The faults that do not kill the program.
    pub const OUTAGES: [Self; 3] = [Self::Full, Self::ReadOnly, Self::FailingSyncs];
}

pub struct FaultyDisk {
    home: PathBuf,
    plan: File,
    folder: TempDir,
}

impl FaultyDisk {
    pub fn new(home: PathBuf) -> Self {
        // The system's temporary folder may forbid running code.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/durability/crashes/disk.c");
        let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        compiler.args(["-shared", "-fPIC", source, "-o"]).arg(folder.path().join("disk.so"));
        assert!(compiler.status().expect("a C compiler").success());
        let disk = Self { home, plan: File::create(folder.path().join("plan")).unwrap(), folder };
        disk.heal();
        disk
    }

    pub fn attach(&self, invocation: Invocation) -> Invocation {
        invocation
            .env("LD_PRELOAD", self.folder.path().join("disk.so"))
            .env("DISK_PLAN", self.folder.path().join("plan"))
            .env("DISK_FOLDER", &self.home)
    }

    /// Starts the fault after `delay` more disk operations. It lasts until `heal`.
    pub fn fail(&self, fault: Fault, delay: i32) {
        self.plan.write_all_at(&delay.to_ne_bytes(), 0).unwrap();
        self.plan.write_all_at(&(fault as i32).to_ne_bytes(), 4).unwrap();
    }

    pub fn heal(&self) {
        self.plan.write_all_at(&0i32.to_ne_bytes(), 4).unwrap();
    }
}
