//! Opens, creates or upgrades the database. A file that is not an Onbook store, or is too new, is
//! left unchanged.

use std::{
    fmt::Display,
    fs, io,
    path::{self, Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use onbook_protocol::{Error, ErrorCode, Result};
use rusqlite::{Connection, MAIN_DB, OpenFlags, TransactionBehavior, config::DbConfig};

use super::{
    error::{MAKE_WRITABLE, explain},
    owner_lock::OwnerLock,
    paths::{beside, create_private_folders},
};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Onbk");
pub const VERSION: i32 = 2;

/// How long to wait for another process's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// SQLite's own pauses grow to 100 ms, which lets a busy process starve the others.
const LOCK_POLL: Duration = Duration::from_millis(2);

/// How long an upgrade waits for other processes to close the store. Those that are starting, and
/// want to upgrade it too, hold it only briefly.
const UPGRADE_WAIT: Duration = Duration::from_secs(2);

/// Room for every statement that a connection runs.
const CACHED_STATEMENTS: usize = 96;

/// `fullfsync` is what reaches the disk on macOS. A negative cache size is in KiB.
const WRITER_SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -2048;
    PRAGMA journal_size_limit = 16777216;";
const READER_SETTINGS: &str = "PRAGMA query_only = ON; PRAGMA cache_size = -512;";

/// What an existing database file holds.
#[derive(Clone, Copy, PartialEq)]
enum FileContents {
    Blank,
    Older,
    Current,
    Newer(i32),
    Foreign,
}

/// Opens the store for writing. Returns its canonical path, which is the same for every process,
/// and the connection.
pub fn open(given: &Path) -> Result<(PathBuf, Connection)> {
    let io = |error| unwritable(given, error);
    let sql = |error| failed(given, &error);

    // SQLite gives some relative paths a special meaning, such as `:memory:`.
    let path = path::absolute(given).map_err(io)?;
    if path.is_dir() {
        let message = format!("{} is a folder: give the store a file's path", given.display());
        return Err(Error::invalid(message));
    }
    path.parent().map_or(Ok(()), create_private_folders).map_err(io)?;
    let is_new = !path.exists();
    let mut db = connect(&path, OpenFlags::SQLITE_OPEN_CREATE).map_err(sql)?;
    let path = fs::canonicalize(path).map_err(io)?;
    if is_new {
        make_private(&path);
    }

    // Closing a refused file must not checkpoint its owner's write-ahead log into it.
    let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    db.set_db_config(keep_log, beside(&path, "-wal").exists()).map_err(sql)?;
    let mut found = db.transaction().and_then(|db| inspect(&db)).map_err(sql)?;
    if matches!(found, FileContents::Blank | FileContents::Older | FileContents::Current) {
        if db.is_readonly(MAIN_DB).map_err(sql)? {
            return Err(unwritable(given, "it is read-only"));
        }
        db.execute_batch(WRITER_SETTINGS).map_err(sql)?;
        use_write_ahead_log(&db).map_err(sql)?;
    }
    if found == FileContents::Blank {
        found = initialise(&mut db).map_err(sql)?;
    }
    match found {
        FileContents::Current => {
            db.set_db_config(keep_log, false).map_err(sql)?;
            Ok((path, db))
        }
        FileContents::Older => {
            drop(db);
            upgrade(given, &path)?;
            open(given)
        }
        FileContents::Newer(version) => Err(too_new(given, version)),
        FileContents::Blank | FileContents::Foreign => Err(foreign(given)),
    }
}

pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let db = connect(path, OpenFlags::empty())?;
    db.execute_batch(READER_SETTINGS)?;
    Ok(db)
}

/// Opens a read-only snapshot of the store, with the tables of the current format. Fails if a
/// process owns sessions in it.
#[cfg(feature = "postgres")]
pub fn snapshot(given: &Path) -> Result<Connection> {
    let sql = |error| failed(given, &error);
    let path = fs::canonicalize(given).map_err(|cause| {
        Error::invalid(format!("cannot read {}: {cause}; name the home or store", given.display()))
    })?;
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(sql)?;
    db.execute_batch("BEGIN").map_err(sql)?;
    match inspect(&db).map_err(sql)? {
        FileContents::Older => db.execute_batch(include_str!("format_1_views.sql")).map_err(sql)?,
        FileContents::Current => {}
        FileContents::Newer(version) => return Err(too_new(given, version)),
        FileContents::Blank | FileContents::Foreign => return Err(foreign(given)),
    }
    check_unused(&db, &path)?;
    Ok(db)
}

/// Opens an existing store without writing to it. Returns its canonical path and the connection.
pub fn existing(given: &Path) -> Result<Option<(PathBuf, Connection)>> {
    let sql = |error| failed(given, &error);
    let path = match fs::canonicalize(given) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(path) if path.is_dir() => return Err(foreign(given)),
        path => path.map_err(|cause| unwritable(given, cause))?,
    };
    let mut db = connect(&path, OpenFlags::empty()).map_err(sql)?;
    let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    db.set_db_config(keep_log, beside(&path, "-wal").exists()).map_err(sql)?;
    match db.transaction().and_then(|db| inspect(&db)).map_err(sql)? {
        FileContents::Blank => Ok(None),
        FileContents::Older | FileContents::Current => Ok(Some((path, db))),
        FileContents::Newer(version) => Err(too_new(given, version)),
        FileContents::Foreign => Err(foreign(given)),
    }
}

/// Fails if a live process owns sessions in the store at this canonical path.
pub fn check_unused(db: &Connection, path: &Path) -> Result<()> {
    let sql = |error| failed(path, &error);
    let owners = db
        .prepare("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL")
        .and_then(|mut select| select.query_map([], |row| row.get(0))?.collect());
    let owners: Vec<i64> = owners.map_err(sql)?;
    let observer = OwnerLock::beside(path);
    for owner in owners {
        if observer.is_other_live_owner(owner)? {
            let message = format!("{} is in use; stop every process on it", path.display());
            return Err(Error::new(ErrorCode::Busy, message));
        }
    }
    Ok(())
}

pub fn identity(db: &Connection, path: &Path) -> Result<Vec<u8>> {
    let select = db.query_row("SELECT bytes FROM birthmark", [], |row| row.get(0));
    select.map_err(|error| failed(path, &error))
}

pub fn version(db: &Connection) -> rusqlite::Result<i32> {
    db.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))
}

/// Restricts the file to its user. This goes by path, because closing a handle of our own would
/// drop SQLite's locks on the file.
#[cfg_attr(not(unix), expect(unused_variables))]
fn make_private(path: &Path) {
    // This fails only on file systems that have no permissions.
    #[cfg(unix)]
    let _ = fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600));
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    let mut since = Instant::now();
    db.busy_handler(Some(move |attempts| {
        if attempts == 0 {
            since = Instant::now();
        }
        wait_for_lock(since)
    }))?;
    Ok(db)
}

/// Sleeps briefly, and returns whether to retry.
fn wait_for_lock(since: Instant) -> bool {
    thread::sleep(LOCK_POLL);
    since.elapsed() < LOCK_TIMEOUT
}

fn inspect(db: &Connection) -> rusqlite::Result<FileContents> {
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i32>(0));
    Ok(match (number("PRAGMA application_id")?, version(db)?) {
        (APPLICATION_ID, VERSION) => FileContents::Current,
        (APPLICATION_ID, version) if version > VERSION => FileContents::Newer(version),
        (APPLICATION_ID, 1..) => FileContents::Older,
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => FileContents::Blank,
        _ => FileContents::Foreign,
    })
}

/// Switches to WAL mode, with retries: when two processes switch at once, SQLite fails one of them
/// instead of making it wait.
fn use_write_ahead_log(db: &Connection) -> rusqlite::Result<()> {
    let since = Instant::now();
    loop {
        match db.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0)) {
            // SQLite answers with the old mode if it cannot switch.
            Ok(mode) if mode != "wal" => {
                let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_IOERR);
                let cause = "its file system does not support a write-ahead log".to_owned();
                return Err(rusqlite::Error::SqliteFailure(code, Some(cause)));
            }
            Err(error)
                if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
                    && wait_for_lock(since) => {}
            result => return result.map(drop),
        }
    }
}

/// Creates the tables, unless another process got there first.
fn initialise(db: &mut Connection) -> rusqlite::Result<FileContents> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = inspect(&db)?;
    if found != FileContents::Blank {
        return Ok(found);
    }
    db.execute_batch(include_str!("schema.sql"))?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", VERSION)?;
    db.commit().map(|()| FileContents::Current)
}

/// Upgrades the store in one transaction, so an upgrade that is killed changes nothing.
fn upgrade(given: &Path, path: &Path) -> Result<()> {
    let since = Instant::now();
    // Each process pauses for another time, so that two which start together do not keep colliding.
    let pause = LOCK_POLL * (1 + std::process::id() % 8);
    loop {
        match try_upgrade(path) {
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {}
            result => return result.map_err(|error| failed(given, &error)),
        }
        if since.elapsed() > UPGRADE_WAIT {
            let message = format!(
                "the store {} must be upgraded to format {VERSION}, but a process of an earlier \
                 Onbook has it open: stop every such process, and start this one again",
                given.display()
            );
            return Err(Error::new(ErrorCode::Busy, message));
        }
        thread::sleep(pause);
    }
}

/// Fails as busy while any other connection is open, even an idle one: each holds a shared lock on
/// the file, which the exclusive locking mode cannot get past.
fn try_upgrade(path: &Path) -> rusqlite::Result<()> {
    let mut db = connect(path, OpenFlags::empty())?;
    db.execute_batch(WRITER_SETTINGS)?;
    if inspect(&db)? != FileContents::Older {
        return Ok(());
    }
    db.busy_timeout(Duration::ZERO)?;
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    let db = db.transaction_with_behavior(TransactionBehavior::Exclusive)?;
    if inspect(&db)? == FileContents::Older {
        db.execute_batch(include_str!("upgrade.sql"))?;
        db.pragma_update(None, "user_version", VERSION)?;
    }
    db.commit()
}

fn failed(path: &Path, error: &rusqlite::Error) -> Error {
    let code = match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::NotADatabase) => return foreign(path),
        Some(rusqlite::ErrorCode::DatabaseCorrupt) => ErrorCode::Damaged,
        _ => ErrorCode::StoreUnavailable,
    };
    Error::new(code, format!("cannot open the store {}: {}", path.display(), explain(error)))
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    let message = format!("cannot open the store {}: {cause}: {MAKE_WRITABLE}", path.display());
    Error::new(ErrorCode::StoreUnavailable, message)
}

fn foreign(path: &Path) -> Error {
    let path = path.display();
    Error::invalid(format!("{path} is not an Onbook store: move it away, or choose another path"))
}

fn too_new(path: &Path, version: i32) -> Error {
    let message = format!(
        "the store {} has format version {version}, and this Onbook reads up to {VERSION}: \
         upgrade Onbook",
        path.display()
    );
    Error::new(ErrorCode::FormatTooNew, message)
}
