//! Operations on the whole database file: integrity check, backup and vacuum.

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook_actors::{StoreLocation, ports::StoredCatalog};
use onbook_protocol::{Error, ErrorCode, Hash, Result, TenantId};
use rusqlite::{
    Connection, MAIN_DB, Row,
    backup::{Backup, StepResult},
};

use super::{
    error::{MAKE_WRITABLE, explain},
    open, paths,
    reader::{body, parse},
    statements::roll_back,
    turns,
};

const PAGES_PER_STEP: i32 = 4096;

/// The file of a SQLite store that exists. Opening it changes nothing. Its methods block.
pub struct SqliteFile {
    path: PathBuf,
    db: Connection,
}

/// An open read transaction: it sees the store as it was at the start, whatever is written
/// meanwhile.
pub struct SqliteSnapshot<'a>(&'a SqliteFile);

impl SqliteFile {
    /// `None` if there is no store yet. It refuses what [`Sqlite::open`](super::Sqlite::open) does.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(open::existing(path)?.map(|(path, db)| Self { path, db }))
    }

    /// Every file and folder of a store at `path`.
    pub fn paths(path: &Path) -> Vec<PathBuf> {
        ["", "-wal", "-shm", "-owners"].map(|suffix| paths::beside(path, suffix)).into()
    }

    /// It may be older than the one that this program writes, until the store is next opened.
    pub fn format_version(&self) -> Result<i32> {
        open::version(&self.db).map_err(self.failed("read"))
    }

    /// Reads every page, and compares each index with its table.
    pub fn check_integrity(&self) -> Result<()> {
        check_integrity(&self.db, &self.path)
    }

    /// Takes the write lock, and gives it back unused.
    pub fn check_writable(&self) -> Result<()> {
        if self.db.is_readonly(MAIN_DB).map_err(self.failed("write"))? {
            let path = self.path.display();
            let message = format!("the store {path} is read-only: {MAKE_WRITABLE}");
            return Err(Error::new(ErrorCode::StoreUnavailable, message));
        }
        self.db.execute_batch("BEGIN IMMEDIATE; ROLLBACK").map_err(self.failed("write"))
    }

    /// Returns free pages to the file system, and gives the store's size in bytes before and after.
    /// It refuses a store in use, because it would hold the write lock for too long.
    pub fn vacuum(self) -> Result<(u64, u64)> {
        open::check_unused(&self.db, &self.path)?;
        let before = self.bytes();
        let sql = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; VACUUM;";
        self.db.execute_batch(sql).map_err(self.failed("vacuum"))?;
        let checkpoint = self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        checkpoint.map_err(self.failed("vacuum"))?;
        Ok((before, self.bytes()))
    }

    /// Starts a snapshot, and reads each tenant's catalog in it.
    pub(crate) fn snapshot(&self) -> Result<(SqliteSnapshot<'_>, Vec<(TenantId, StoredCatalog)>)> {
        let snapshot = SqliteSnapshot(self);
        let read = || {
            self.db.execute_batch("BEGIN")?;
            let mut select = self.db.prepare("SELECT body, generation, tenant FROM catalogs")?;
            let read =
                |row: &Row| Ok((parse(row.get(2)?)?, StoredCatalog::new(row.get(1)?, body(row)?)));
            select.query_map([], read)?.collect()
        };
        let catalogs: rusqlite::Result<_> = read();
        Ok((snapshot, catalogs.map_err(self.failed("read"))?))
    }

    fn bytes(&self) -> u64 {
        let size =
            |suffix| fs::metadata(paths::beside(&self.path, suffix)).map_or(0, |it| it.len());
        size("") + size("-wal")
    }

    fn failed(&self, action: &'static str) -> impl Fn(rusqlite::Error) -> Error {
        move |error| failed(action, &self.path, &error)
    }
}

impl SqliteSnapshot<'_> {
    /// Copies the snapshot into the empty file `to`, and checks the copy. Returns how many records
    /// and texts do not match their checksums. `on_progress` gets the bytes that each step adds.
    ///
    /// The copy's unfinished turns are interrupted, since the original may go on to run their calls.
    pub fn copy(self, to: &Path, mut on_progress: impl FnMut(u64)) -> Result<u64> {
        let SqliteFile { path, db } = self.0;
        let failed = self.0.failed("copy");
        let mut copy = Connection::open(to).map_err(&failed)?;
        // A copy that fails is thrown away, and the caller syncs one that does not.
        let settings = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;";
        copy.execute_batch(settings).map_err(&failed)?;
        let backup = Backup::new(db, &mut copy).map_err(&failed)?;
        let mut reported = 0;
        loop {
            let step = backup.step(PAGES_PER_STEP).map_err(&failed)?;
            let size = fs::metadata(to).map_or(reported, |it| it.len().max(reported));
            on_progress(size - reported);
            reported = size;
            match step {
                StepResult::More => {}
                StepResult::Done => break,
                _ => return Err(Error::new(ErrorCode::Busy, "the store is locked; try again")),
            }
        }
        drop(backup);
        drop(self);
        check_integrity(&copy, path)?;
        interrupt_all_turns(&copy, path).map_err(&failed)?;
        count_damaged(&copy).map_err(failed)
    }
}

impl Drop for SqliteSnapshot<'_> {
    fn drop(&mut self) {
        roll_back(&self.0.db);
    }
}

fn check_integrity(db: &Connection, path: &Path) -> Result<()> {
    let report = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
    match report.map_err(|error| failed("read", path, &error))? {
        report if report == "ok" => Ok(()),
        report => {
            let path = path.display();
            let first = report.lines().last().unwrap_or_default();
            let message =
                format!("the store {path} is damaged ({first}): restore it from a backup");
            Err(Error::new(ErrorCode::Damaged, message))
        }
    }
}

fn interrupt_all_turns(copy: &Connection, original: &Path) -> rusqlite::Result<()> {
    // Format 1 stores no turns.
    if open::version(copy)? == 1 {
        return Ok(());
    }
    turns::interrupt_copy(copy, original)?;
    // Closing would do this too, but would not report a failure.
    copy.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}

fn count_damaged(db: &Connection) -> rusqlite::Result<u64> {
    let count = |sql, is_intact: fn(&Row) -> rusqlite::Result<bool>| {
        let mut select = db.prepare(sql)?;
        let results = select.query_map([], is_intact)?;
        results.map(|intact| intact.map(|intact| u64::from(!intact))).sum::<rusqlite::Result<u64>>()
    };
    let records = "SELECT body, tenant, s.id, seq FROM records CROSS JOIN sessions s USING (slot)";
    let records = count(records, |row| {
        let tenant = parse(row.get(1)?)?;
        let session = parse(row.get(2)?)?;
        Ok(StoreLocation::Record(&tenant, &session, row.get(3)?).matches(&body(row)?) == Some(true))
    })?;
    let texts = count("SELECT body, hash FROM texts", |row| {
        Ok(Hash::of(body(row)?.as_bytes()).as_bytes() == row.get::<_, Vec<u8>>(1)?)
    })?;
    Ok(records + texts)
}

fn failed(action: &str, path: &Path, error: &rusqlite::Error) -> Error {
    let is_corrupt = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseCorrupt);
    let code = if is_corrupt { ErrorCode::Damaged } else { ErrorCode::StoreUnavailable };
    Error::new(code, format!("cannot {action} the store {}: {}", path.display(), explain(error)))
}
