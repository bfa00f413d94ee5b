//! A private PostgreSQL server that a test can stop, start and configure.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::Database;

/// The uid and gid to use when the tests run as root, since PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    pub port: u16,
    folder: TempDir,
    is_root: bool,
}

impl Server {
    /// Initialises a server that trusts the user `onbook` on loopback. Does not start it.
    pub fn new() -> Self {
        let server = Self::without_data();
        server.make_data("initdb -D data -U onbook -A trust --no-locale --no-sync");
        server
    }

    /// Copies a running `primary`, to be its standby. Does not start it, so it falls behind.
    pub fn copy_from(&self, primary: &Self) {
        self.make_data(&format!(
            "pg_basebackup -D data -h 127.0.0.1 -p {} -U onbook --write-recovery-conf \
             --checkpoint fast --no-sync",
            primary.port
        ));
    }

    /// A folder and a port for a standby.
    pub fn without_data() -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { port, folder, is_root }
    }

    /// Runs a program that makes the folder `data`, and sets where the server listens.
    fn make_data(&self, line: &str) {
        self.run(line);
        self.configure(&format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''",
            self.port
        ));
    }

    pub fn database(&self) -> Database {
        Database::on(&format!("postgres://onbook@127.0.0.1:{}/postgres", self.port))
    }

    /// A path in the server's folder, such as `data/pg_hba.conf`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Appends lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let file = fs::OpenOptions::new().append(true).open(self.path("data/postgresql.conf"));
        writeln!(file.unwrap(), "{lines}").unwrap();
    }

    /// Starts the server, and waits until it accepts connections.
    pub fn start(&self) {
        self.run("pg_ctl start -D data -l log --wait");
    }

    /// Makes a running standby the primary.
    pub fn promote(&self) {
        self.run("pg_ctl promote -D data --wait");
    }

    /// Stops the server abruptly, so that it must recover from its write-ahead log.
    pub fn crash(&self) {
        self.run("pg_ctl stop -D data -m immediate --wait");
    }

    /// Runs a program from PostgreSQL's binary folder, as the server's user and in its folder.
    pub fn run(&self, line: &str) {
        let output = self.command(line).output().unwrap();
        let log = fs::read_to_string(self.path("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{line}: {}{log}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn command(&self, line: &str) -> Command {
        let programs = std::env::var("ONBOOK_TEST_POSTGRES_BIN").expect("PostgreSQL's programs");
        let mut words = line.split_whitespace();
        let mut command = Command::new(Path::new(&programs).join(words.next().unwrap()));
        command.args(words).current_dir(self.folder.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl stop -D data -m immediate --wait").output();
    }
}
