//! The errors of operations on SQLite, and how they become [`StoreError`]s.

use onbook_actors::ports::StoreError;
use rusqlite::ErrorCode;

pub const MAKE_WRITABLE: &str = "make the file and its folder writable, or choose another path";

pub type SqliteResult<T> = Result<T, SqliteError>;

pub enum SqliteError {
    /// The operation broke a rule, and wrote nothing.
    Refused(StoreError),
    /// The operation may be half done, so its transaction must not commit.
    Sql(rusqlite::Error),
}

impl From<StoreError> for SqliteError {
    fn from(error: StoreError) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for SqliteError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<SqliteError> for StoreError {
    fn from(failure: SqliteError) -> Self {
        match failure {
            SqliteError::Refused(error) => error,
            SqliteError::Sql(error) if is_damage(&error) => Self::Damaged(error.to_string()),
            SqliteError::Sql(error) => Self::Unavailable(explain(&error)),
        }
    }
}

/// Whether a page is corrupt, or a column holds what Onbook never puts there.
fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};
    matches!(
        error,
        FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)
    ) || error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
}

/// SQLite's error with what to do about it.
pub fn explain(error: &rusqlite::Error) -> String {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => "another process keeps it locked; stop it or try again",
        Some(ErrorCode::DiskFull) => "free some space and try again",
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation) => {
            "it is damaged; restore it from a backup"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            MAKE_WRITABLE
        }
        Some(ErrorCode::SystemIoFailure) => {
            "check that its disk has free space, is writable and is not failing"
        }
        _ => "check the store's file and its disk",
    };
    format!("{error}: {advice}")
}
