//! Helpers for the statements that begin and end transactions.

use rusqlite::Connection;

/// Runs a statement that takes no parameters, and compiles it only once.
pub fn execute(db: &Connection, sql: &str) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute([]).map(drop)
}

/// Ends the open transaction, unless SQLite has done so after an error.
pub fn roll_back(db: &Connection) {
    if !db.is_autocommit()
        && let Err(error) = execute(db, "ROLLBACK")
    {
        tracing::warn!(%error, "the store could not end a transaction");
    }
}
