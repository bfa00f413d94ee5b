//! The thread that reads. It has its own connection, so a read never waits for a sync.

use std::{path::Path, str::FromStr};

use onbook_actors::ports::{
    ListQuery, LogRange, SessionKey, StoreError, StoreResult, StoredCatalog, StoredLog,
};
use onbook_protocol::{Error, Generation, Hash, TenantId, Text};
use rusqlite::{Connection, OptionalExtension, Row, types::FromSqlError};
use tokio::sync::{mpsc, oneshot};

use super::{Outcome, chain::Chain, execute, file, roll_back};

pub type Job = Box<dyn FnOnce(Outcome<&Connection>) + Send>;

pub fn job<T: Send + 'static>(
    query: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
) -> (Job, oneshot::Receiver<StoreResult<T>>) {
    let (reply, answer) = oneshot::channel();
    let job: Job = Box::new(move |db| {
        if !reply.is_closed() {
            let _ = reply.send(db.and_then(|db| at_one_moment(db, query)).map_err(Into::into));
        }
    });
    (job, answer)
}

pub fn run(path: &Path, mut queue: mpsc::Receiver<Job>) {
    let mut db = None;
    while let Some(job) = queue.blocking_recv() {
        match db.take().map_or_else(|| file::open_reader(path), Ok) {
            Ok(open) => job(Ok(db.insert(open))),
            Err(error) => job(Err(error.into())),
        }
    }
}

fn at_one_moment<T>(db: &Connection, query: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
    let result = execute(db, "BEGIN").map_err(Into::into).and_then(|()| query(db));
    roll_back(db);
    result
}

pub fn log(db: &Connection, key: &SessionKey, span: LogRange) -> Outcome<StoredLog> {
    let (chain, snapshot) = db
        .prepare_cached(
            "SELECT slot, last, head, snapshot FROM sessions WHERE tenant = ? AND id = ?",
        )?
        .query_row((key.tenant.as_str(), key.session.as_str()), |row| {
            Ok((Chain::of(row)?, row.get(3)?))
        })
        .optional()?
        .ok_or(StoreError::NotFound)?;
    let first = span.first(snapshot);
    let records = chain.map(db, first, |row| Ok((row.get(1)?, body(row)?)))?;
    Ok(StoredLog { first, last: chain.last, records })
}

pub fn listings(db: &Connection, tenant: &TenantId, page: &ListQuery) -> Outcome<Vec<String>> {
    // `~` sorts after every id.
    let (time, id) = page.after.as_ref().map_or((i64::MAX, "~"), |(time, id)| (*time, id.as_str()));
    let narrowest = match (&page.user, &page.cwd) {
        (Some(_), _) => "listings_by_user WHERE user = ?4 AND",
        (None, Some(_)) => "listings_by_cwd WHERE cwd = ?5 AND",
        (None, None) => "listings_by_time WHERE",
    };
    let mut select = db.prepare_cached(&format!(
        "SELECT body FROM listings INDEXED BY {narrowest} tenant = ?1
             AND (updated_ms, id) < (?2, ?3)
             AND (?5 IS NULL OR cwd = ?5) AND (?6 IS NULL OR instr(title, ?6))
         ORDER BY updated_ms DESC, id DESC"
    ))?;
    let cwd = page.cwd.as_ref().map(|cwd| cwd.as_os_str().as_encoded_bytes());
    let search = page.search.as_ref().map(String::as_bytes);
    let bodies = select.query_map((tenant.as_str(), time, id, &page.user, cwd, search), body)?;
    Ok(bodies.take(page.limit).collect::<Result<_, _>>()?)
}

pub fn listing(db: &Connection, key: &SessionKey) -> Outcome<String> {
    let sql = "SELECT body FROM listings
               WHERE slot = (SELECT slot FROM sessions WHERE tenant = ? AND id = ?)";
    let found =
        db.prepare_cached(sql)?.query_row((key.tenant.as_str(), key.session.as_str()), body);
    Ok(found.optional()?.ok_or(StoreError::NotFound)?)
}

pub fn texts(db: &Connection, tenant: &TenantId, hashes: &[Hash]) -> Outcome<Vec<Text>> {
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
    known: Generation,
) -> Outcome<Option<StoredCatalog>> {
    let sql = "SELECT body, generation FROM catalogs WHERE tenant = ? AND generation > ?";
    let read = |row: &Row| Ok(StoredCatalog { generation: row.get(1)?, body: body(row)? });
    Ok(db.prepare_cached(sql)?.query_row((tenant.as_str(), known), read).optional()?)
}

/// The first column. One that is no longer text reads as empty, so that the caller reports it as
/// damaged, by name, rather than the whole store as unavailable.
pub fn body(row: &Row) -> rusqlite::Result<String> {
    let bytes = row.get_ref(0)?.as_bytes().unwrap_or_default();
    Ok(str::from_utf8(bytes).unwrap_or_default().to_owned())
}

/// An id from a column.
pub fn parse<T: FromStr<Err = Error>>(text: String) -> rusqlite::Result<T> {
    Ok(text.parse().map_err(|error: Error| FromSqlError::Other(error.into()))?)
}
