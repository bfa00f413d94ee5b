//! The thread that reads. It has its own connection, so a read never waits for a sync.

use std::{path::Path, str::FromStr};

use onbook_actors::ports::{
    CatalogId, ListQuery, LogRange, SessionKey, StoreError, StoreResult, StoredCatalog, StoredLog,
};
use onbook_protocol::{Error, Hash, TenantId, Text};
use rusqlite::{Connection, OptionalExtension, Row, types::FromSqlError};
use tokio::sync::{mpsc, oneshot};

use super::{
    error::SqliteResult,
    log_tail::LogTail,
    open,
    statements::{execute, roll_back},
};

pub type ReadJob = Box<dyn FnOnce(SqliteResult<&Connection>) + Send>;

pub fn job<T: Send + 'static>(
    query: impl FnOnce(&Connection) -> SqliteResult<T> + Send + 'static,
) -> (ReadJob, oneshot::Receiver<StoreResult<T>>) {
    let (reply, answer) = oneshot::channel();
    let job: ReadJob = Box::new(move |db| {
        if !reply.is_closed() {
            let _ =
                reply.send(db.and_then(|db| in_read_transaction(db, query)).map_err(Into::into));
        }
    });
    (job, answer)
}

pub fn run(path: &Path, mut queue: mpsc::Receiver<ReadJob>) {
    let mut db = None;
    while let Some(job) = queue.blocking_recv() {
        match db.take().map_or_else(|| open::open_reader(path), Ok) {
            Ok(connection) => job(Ok(db.insert(connection))),
            Err(error) => job(Err(error.into())),
        }
    }
}

fn in_read_transaction<T>(
    db: &Connection,
    query: impl FnOnce(&Connection) -> SqliteResult<T>,
) -> SqliteResult<T> {
    let result = execute(db, "BEGIN").map_err(Into::into).and_then(|()| query(db));
    roll_back(db);
    result
}

pub fn log(db: &Connection, key: &SessionKey, range: LogRange) -> SqliteResult<StoredLog> {
    let (tail, snapshot) = db
        .prepare_cached(
            "SELECT slot, last, head, snapshot FROM sessions WHERE tenant = ? AND id = ?",
        )?
        .query_row((key.tenant.as_str(), key.session.as_str()), |row| {
            Ok((LogTail::of(row)?, row.get(3)?))
        })
        .optional()?
        .ok_or(StoreError::NotFound)?;
    let first = range.first(snapshot);
    let records = tail.map_records(db, first, |row| Ok((row.get(1)?, body(row)?)))?;
    Ok(StoredLog { first, last: tail.last, records })
}

pub fn listings(
    db: &Connection,
    tenant: &TenantId,
    query: &ListQuery,
) -> SqliteResult<Vec<String>> {
    // `~` sorts after every id.
    let (time, id) =
        query.after.as_ref().map_or((i64::MAX, "~"), |(time, id)| (*time, id.as_str()));
    let index_clause = match (&query.user, &query.cwd) {
        (Some(_), _) => "listings_by_user WHERE user = ?4 AND",
        (None, Some(_)) => "listings_by_cwd WHERE cwd = ?5 AND",
        (None, None) => "listings_by_time WHERE",
    };
    let mut select = db.prepare_cached(&format!(
        "SELECT body FROM listings INDEXED BY {index_clause} tenant = ?1
             AND (updated_ms, id) < (?2, ?3)
             AND (?5 IS NULL OR cwd = ?5) AND (?6 IS NULL OR instr(title, ?6))
         ORDER BY updated_ms DESC, id DESC"
    ))?;
    let cwd = query.cwd.as_ref().map(|cwd| cwd.as_os_str().as_encoded_bytes());
    let search = query.search.as_ref().map(String::as_bytes);
    let bodies = select.query_map((tenant.as_str(), time, id, &query.user, cwd, search), body)?;
    Ok(bodies.take(query.limit).collect::<Result<_, _>>()?)
}

pub fn listing(db: &Connection, key: &SessionKey) -> SqliteResult<String> {
    let sql = "SELECT body FROM listings
               WHERE slot = (SELECT slot FROM sessions WHERE tenant = ? AND id = ?)";
    let found =
        db.prepare_cached(sql)?.query_row((key.tenant.as_str(), key.session.as_str()), body);
    Ok(found.optional()?.ok_or(StoreError::NotFound)?)
}

pub fn texts(db: &Connection, tenant: &TenantId, hashes: &[Hash]) -> SqliteResult<Vec<Text>> {
    let mut select = db.prepare_cached("SELECT body FROM texts WHERE tenant = ? AND hash = ?")?;
    let mut texts = Vec::new();
    for hash in hashes {
        let found = select.query_row((tenant.as_str(), hash.as_bytes()), body).optional()?;
        texts.extend(found.map(Text::from));
    }
    Ok(texts)
}

pub fn catalog(
    db: &Connection,
    tenant: &TenantId,
    known: CatalogId,
) -> SqliteResult<Option<StoredCatalog>> {
    let sql = "SELECT CASE WHEN (generation, hash) <> (?2, ?3) THEN body END, generation, hash
               FROM catalogs WHERE tenant = ?1";
    let read = |row: &Row| {
        let id = CatalogId { generation: row.get(1)?, hash: row.get(2)? };
        Ok(StoredCatalog { id, body: body(row)? })
    };
    let params = (tenant.as_str(), known.generation, known.hash);
    let found = db.prepare_cached(sql)?.query_row(params, read).optional()?;
    Ok(Some(found.unwrap_or_else(|| StoredCatalog::purged(0))).filter(|found| found.id != known))
}

/// Reads a column as text. Invalid text reads as empty, so that the caller reports that item as
/// damaged, rather than the whole store as unavailable.
pub fn text(row: &Row, column: usize) -> rusqlite::Result<Option<String>> {
    let bytes = row.get_ref(column)?.as_bytes_or_null().unwrap_or(Some(&[]));
    Ok(bytes.map(|bytes| str::from_utf8(bytes).unwrap_or_default().to_owned()))
}

/// The first column.
pub fn body(row: &Row) -> rusqlite::Result<String> {
    Ok(text(row, 0)?.unwrap_or_default())
}

/// An id from a column.
pub fn parse<T: FromStr<Err = Error>>(text: String) -> rusqlite::Result<T> {
    Ok(text.parse().map_err(|error: Error| FromSqlError::Other(error.into()))?)
}
