//! Conversions for statement parameters and for the columns of rows.

use std::str::FromStr;

use onbook_actors::ports::{StoreError, StoreResult};
use tokio_postgres::Row;

/// Converts to `bigint`. A number that is too large stands for "no limit".
pub fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn count(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column).try_into().unwrap_or(0)
}

/// Reads a `bytea` column as text. Invalid text reads as empty, so that the caller reports that
/// item as damaged, rather than the whole store as unavailable.
pub fn text(row: &Row, column: usize) -> Option<String> {
    let bytes: Option<&[u8]> = row.get(column);
    bytes.map(|bytes| str::from_utf8(bytes).unwrap_or_default().to_owned())
}

/// The first column.
pub fn body(row: &Row) -> String {
    text(row, 0).unwrap_or_default()
}

pub fn id<T: FromStr>(text: &str) -> StoreResult<T> {
    text.parse().map_err(|_| damaged())
}

/// The row of a statement that always gives one.
pub fn only_row(rows: Vec<Row>) -> StoreResult<Row> {
    rows.into_iter().next().ok_or_else(damaged)
}

fn damaged() -> StoreError {
    StoreError::Damaged("a row is missing or unreadable".to_owned())
}
