//! Copies a SQLite store and its home into PostgreSQL, in one transaction.

mod source;
mod tables;

use std::{collections::BTreeMap, path::Path, pin::pin, sync::Arc};

use futures_util::TryStreamExt;
use onbook_protocol::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_postgres::{
    Transaction,
    binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream},
    types::Type,
};

use self::{
    source::CopySource,
    tables::{RowCells, RowsDigest, TABLES, TableMapping},
};
use super::{
    pool::{Database, explain},
    schema,
    url::PostgresUrl,
};
use crate::disk::Disk;

/// How far the reading of the source may run ahead.
const MAX_QUEUED_ROWS: usize = 32;

/// How far a copy has come, in rows. The total is an estimate.
#[derive(Clone, Copy, Debug)]
pub struct CopyProgress {
    pub is_comparing: bool,
    pub done: u64,
    pub total: u64,
}

/// Copies the store at `from`, with the files that `disk` has for it, and gives each table's rows.
///
/// Nothing is committed unless both sides read back alike. A target that has data is only compared.
pub async fn copy_to_postgres(
    from: &Path,
    disk: Disk,
    url: &str,
    progress: impl Fn(CopyProgress),
) -> Result<BTreeMap<&'static str, u64>> {
    let source = CopySource::open(from, disk)?;
    let total = source.size()?;
    let source = Arc::new(Mutex::new(source));
    let database = Arc::new(Database::new(PostgresUrl::parse(url)?));
    schema::prepare(&database).await?;
    let (mut client, _task) = database.connect(false).await.map_err(failed)?;
    let disable_timeouts = "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
                    SELECT set_config('transaction_timeout', '0', false)
                        WHERE current_setting('transaction_timeout', true) IS NOT NULL";
    client.batch_execute(disable_timeouts).await.map_err(failed)?;
    let db = client.transaction().await.map_err(failed)?;
    let is_empty = lock_target(&db).await?;
    let counter = |is_comparing| {
        let mut done = 0;
        let progress = &progress;
        move || {
            done += 1;
            progress(CopyProgress { is_comparing, done, total: total.max(done) });
        }
    };
    if is_empty {
        fill(&db, &source, counter(false)).await?;
    }

    let mut counts = BTreeMap::new();
    let mut count = counter(true);
    for table in &TABLES {
        let mut expected = RowsDigest::default();
        let add = async |row: RowCells| {
            expected.add(&row);
            count();
            Ok(())
        };
        let ((), found) = tokio::try_join!(read(&source, table, add), digest(&db, table))?;
        if found != expected {
            return Err(if is_empty {
                mismatch(table, expected, found)
            } else {
                target_not_empty()
            });
        }
        counts.insert(table.name, found.rows);
    }
    db.commit().await.map_err(failed)?;
    Ok(counts)
}

/// Locks the target's tables against other writers, and returns whether they are empty.
async fn lock_target(db: &Transaction<'_>) -> Result<bool> {
    let ask = async |sql: &str| db.query_one(sql, &[]).await.map(|row| row.get(0)).map_err(failed);
    if ask("SELECT EXISTS (SELECT FROM nodes WHERE expires > clock_timestamp())").await? {
        return Err(Error::new(ErrorCode::Busy, "a node is running on the target; stop it first"));
    }
    let names = TABLES.each_ref().map(|table| table.name);
    db.batch_execute(&format!("LOCK {} IN EXCLUSIVE MODE", names.join(", ")))
        .await
        .map_err(failed)?;
    let has_none = names.map(|name| match name {
        "token_counts" => "NOT EXISTS (SELECT FROM token_counts WHERE added > 0)".to_owned(),
        _ => format!("NOT EXISTS (SELECT FROM {name})"),
    });
    ask(&format!("SELECT {}", has_none.join(" AND "))).await
}

async fn fill(
    db: &Transaction<'_>,
    source: &Arc<Mutex<CopySource>>,
    mut count: impl FnMut(),
) -> Result<()> {
    db.batch_execute("DELETE FROM token_counts").await.map_err(failed)?;
    for table in &TABLES {
        let (sql, types) = copy(table, "FROM STDIN");
        let sink = db.copy_in(&sql).await.map_err(failed)?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
        let write = async |row: RowCells| {
            count();
            writer.as_mut().write_raw(row).await.map_err(failed)
        };
        read(source, table, write).await?;
        writer.finish().await.map_err(failed)?;
    }
    let advance_sequences =
        "SELECT setval(pg_get_serial_sequence('sessions', 'slot'), max(slot)) FROM sessions;
                 SELECT setval(pg_get_serial_sequence('texts', 'id'), max(id)) FROM texts";
    db.batch_execute(advance_sequences).await.map_err(failed)?;
    // The first nodes would otherwise plan their statements with no idea of the data.
    let names = TABLES.each_ref().map(|table| table.name);
    db.batch_execute(&format!("ANALYZE {}", names.join(", "))).await.map_err(failed)
}

/// Reads the source's rows for a table on a blocking thread, and passes each to `on_row`.
async fn read(
    source: &Arc<Mutex<CopySource>>,
    table: &'static TableMapping,
    mut on_row: impl AsyncFnMut(RowCells) -> Result<()>,
) -> Result<()> {
    let stopped =
        || Error::new(ErrorCode::Internal, "the thread that reads the source has stopped");
    let source = source.clone();
    let (sender, mut rows) = mpsc::channel(MAX_QUEUED_ROWS);
    let reading = tokio::task::spawn_blocking(move || {
        source.lock().read(table, &mut |row| sender.blocking_send(row).map_err(|_| stopped()))
    });
    while let Some(row) = rows.recv().await {
        on_row(row).await?;
    }
    reading.await.map_err(|_| stopped())?
}

async fn digest(db: &Transaction<'_>, table: &TableMapping) -> Result<RowsDigest> {
    let (sql, types) = copy(table, "TO STDOUT");
    let mut rows = pin!(BinaryCopyOutStream::new(db.copy_out(&sql).await.map_err(failed)?, &types));
    let mut digest = RowsDigest::default();
    while let Some(row) = rows.try_next().await.map_err(failed)? {
        let cells = (0..types.len()).map(|column| row.try_get(column));
        digest.add(&cells.collect::<Result<_, _>>().map_err(failed)?);
    }
    Ok(digest)
}

/// The `COPY` statement and its column types. A binary `COPY` names no types, so every cell can be
/// sent as raw bytes.
fn copy(table: &TableMapping, direction: &str) -> (String, Vec<Type>) {
    let columns: Vec<_> = table.columns.iter().map(|column| column.0).collect();
    let sql = format!("COPY {} ({}) {direction} BINARY", table.name, columns.join(", "));
    (sql, vec![Type::BYTEA; columns.len()])
}

fn mismatch(table: &TableMapping, expected: RowsDigest, found: RowsDigest) -> Error {
    let name = table.name;
    let expected = expected.rows;
    let found = found.rows;
    let message = format!(
        "the copy of {name} differs from its source ({found} rows for {expected}), so nothing was \
         kept; see that nothing changes the home or the target, and copy again"
    );
    Error::new(ErrorCode::Damaged, message)
}

fn target_not_empty() -> Error {
    Error::invalid("the target has other data already; name an empty schema with schema=NAME")
}

fn failed(error: tokio_postgres::Error) -> Error {
    let message = format!("the copy has stopped ({}); run it again", explain(&error));
    Error::new(ErrorCode::StoreUnavailable, message)
}
