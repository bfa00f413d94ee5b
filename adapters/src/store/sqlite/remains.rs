//! Removes what deleted rows leave in the store's files.
//!
//! SQLite overwrites a row when it is deleted. Earlier versions of its page stay in the write-ahead log,
//! though, and a page that was split can keep a copy of a row that has moved. Only a vacuum removes those.

use std::{path::Path, time::Duration};

use onbook_actors::ports::StoreError;
use rusqlite::{Connection, OpenFlags};

use super::error::SqliteResult;

/// A vacuum holds up all writes, so a larger store is left for the operator to vacuum.
const MAX_VACUUM_BYTES: u64 = 64 << 20;
/// Writes wait too while the log waits for its readers.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Returns whether the store was small enough to vacuum.
pub fn remove(path: &Path) -> SqliteResult<bool> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.busy_timeout(MAX_WAIT)?;
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY",
    )?;
    let size = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let is_small = db.query_row(size, [], |row| row.get::<_, u64>(0))? <= MAX_VACUUM_BYTES;
    if is_small {
        db.execute_batch("VACUUM")?;
    }
    let is_busy: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if is_busy {
        let cause = "a long read, such as a backup, keeps its write-ahead log from being emptied";
        return Err(StoreError::Unavailable(cause.to_owned()).into());
    }
    Ok(is_small)
}
