//! Checking a home, backing it up and expiring its sessions.

mod backup;
pub mod doctor;
pub mod expiry;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use crate::support::program::Program;

impl Program {
    fn database(&self) -> PathBuf {
        self.files.home().join("onbook.db")
    }

    fn sql(&self, sql: &str) {
        Connection::open(self.database()).unwrap().execute_batch(sql).unwrap();
    }

    /// Overwrites a page of an index that no command reads when it starts.
    fn corrupt(&self) {
        let sql = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size
                   WHERE name = 'listings_by_cwd'";
        let db = Connection::open(self.database()).unwrap();
        let at: usize = db.query_row(sql, [], |row| row.get(0)).unwrap();
        drop(db);
        let mut bytes = fs::read(self.database()).unwrap();
        bytes[at..at + 64].fill(0xff);
        fs::write(self.database(), bytes).unwrap();
    }
}

/// Everything below a folder: a file's bytes, a symlink's target, and no bytes for other entries.
fn tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let path = entry.path();
            let kind = entry.file_type().unwrap();
            let content = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if kind.is_file() => fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            all.insert(path.strip_prefix(root).unwrap().to_owned(), content);
            if kind.is_dir() {
                folders.push(path);
            }
        }
    }
    all
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
