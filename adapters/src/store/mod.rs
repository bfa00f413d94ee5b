//! The stores. Each keeps bytes that it never interprets, and lets one owner at a time append to a
//! session.

mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

pub use memory::Memory;
use onbook_actors::ports::StoreError;
#[cfg(feature = "postgres")]
pub use postgres::{CopyProgress, Postgres, copy_to_postgres};
pub use sqlite::{Sqlite, SqliteFile, SqliteSnapshot};

fn closed() -> StoreError {
    StoreError::Unavailable("it has been closed".to_owned())
}
