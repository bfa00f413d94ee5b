mod chain;
mod file;
mod group;
mod keyring;
mod lane;
mod ledger;
mod owner;
mod paths;
mod reader;
mod shelves;
mod texts;
mod upkeep;
mod whole;
mod writer;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use onbook_actors::ports::{
    Batch, Lease, ListQuery, LogRange, SessionKey, Store, StoreError, StoreResult, StoredCatalog,
    StoredLog,
};
use onbook_protocol::{Generation, Hash, Result, TenantId, Text};
use rusqlite::{Connection, ErrorCode};

#[cfg(feature = "postgres")]
pub(super) use self::file::snapshot;
pub use self::whole::{Snapshot, SqliteFile};
use self::{group::Group, lane::Lane, owner::Owner};

/// A store in one SQLite file, which several processes on one machine can share.
///
/// A write is on disk before it is acknowledged, and the writes of all sessions share commits.
/// While another process holds the file's write lock, writes wait for about ten seconds and then
/// fail. They also fail while the disk is full, and work again once it is not.
///
/// A session belongs to the `Sqlite` that opened it until it is unloaded, the store is closed or
/// dropped, or the process dies. Lock files in a folder beside the database, named like it with
/// `-owners` added, show who is alive. Keep both on a local disk.
///
/// Dropping a store that has not been closed waits for its pending writes.
pub struct Sqlite {
    path: PathBuf,
    birthmark: Vec<u8>,
    // The readers stop first, since the last connection to close writes the log into the file.
    reader: Lane<reader::Job>,
    /// Takes the reads that can be long, so that no session waits behind one.
    scanner: Lane<reader::Job>,
    writer: Lane<writer::Job>,
}

impl Sqlite {
    /// Opens the store at `path`, or creates it. On Unix, a new file and any new folders above it
    /// are private to the user.
    ///
    /// # Errors
    ///
    /// [`FormatTooNew`] if a newer Onbook wrote the file, [`InvalidInput`] if it is not an Onbook
    /// store, [`Damaged`] if it is corrupt, and [`StoreUnavailable`] if it cannot be written. A
    /// file that is refused is left as it was.
    ///
    /// [`FormatTooNew`]: onbook_protocol::ErrorCode::FormatTooNew
    /// [`InvalidInput`]: onbook_protocol::ErrorCode::InvalidInput
    /// [`Damaged`]: onbook_protocol::ErrorCode::Damaged
    /// [`StoreUnavailable`]: onbook_protocol::ErrorCode::StoreUnavailable
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, db) = file::open(path.as_ref())?;
        let (birthmark, owner) = (file::identity(&db, &path)?, Owner::beside(&path));
        let writer = Lane::new("onbook-write");
        writer.start(|| |jobs| writer::run(db, owner, jobs))?;
        Ok(Self {
            path,
            birthmark,
            reader: Lane::new("onbook-read"),
            scanner: Lane::new("onbook-scan"),
            writer,
        })
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.read_on(&self.reader, query).await
    }

    async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.read_on(&self.scanner, query).await
    }

    async fn read_on<T: Send + 'static>(
        &self,
        lane: &Lane<reader::Job>,
        query: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> StoreResult<T> {
        lane.start(|| {
            let path = self.path.clone();
            move |jobs| reader::run(&path, jobs)
        })?;
        let (job, answer) = reader::job(query);
        lane.send(job).await?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("its reader stopped".into())))
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl Fn(&mut Group) -> Outcome<T> + Send + 'static,
    ) -> StoreResult<T> {
        let (job, answer) = writer::job(change);
        self.writer.send(job).await?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Uncertain("its writer stopped".into())))
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        let key = key.clone();
        self.change(move |group| group.create(&key, &batch)).await
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        let key = key.clone();
        self.change(move |group| group.claim(&key)).await
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        let key = key.clone();
        self.change(move |group| group.append(&key, lease, &batch)).await
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        let key = key.clone();
        self.change(move |group| group.release(&key, lease)).await
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        let key = key.clone();
        self.change(move |group| group.delete(&key)).await
    }

    async fn read(&self, key: &SessionKey, span: LogRange) -> StoreResult<StoredLog> {
        let key = key.clone();
        self.query(move |db| reader::log(db, &key, span)).await
    }

    async fn list(&self, tenant: &TenantId, page: ListQuery) -> StoreResult<Vec<String>> {
        let tenant = tenant.clone();
        let lane = if page.search.is_some() { &self.scanner } else { &self.reader };
        self.read_on(lane, move |db| reader::listings(db, &tenant, &page)).await
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        let key = key.clone();
        self.query(move |db| reader::listing(db, &key)).await
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        let tenant = tenant.clone();
        self.query(move |db| reader::texts(db, &tenant, &hashes)).await
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: Generation,
    ) -> StoreResult<Option<StoredCatalog>> {
        let tenant = tenant.clone();
        self.query(move |db| reader::catalog(db, &tenant, known)).await
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.change(move |group| group.put_catalog(&tenant, &catalog, &texts)).await
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.change(move |group| group.purge(&tenant)).await
    }

    fn paths(&self) -> Vec<PathBuf> {
        SqliteFile::paths(&self.path)
    }

    fn identity(&self) -> &[u8] {
        &self.birthmark
    }

    async fn close(&self) {
        tokio::join!(self.reader.close(), self.scanner.close());
        self.writer.close().await;
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").field("path", &self.path).finish_non_exhaustive()
    }
}

type Outcome<T> = Result<T, Failure>;

enum Failure {
    /// The operation broke a rule, and wrote nothing.
    Refused(StoreError),
    /// The operation may be half done, so its transaction must not commit.
    Sql(rusqlite::Error),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) => error,
            Failure::Sql(error) if is_damage(&error) => Self::Damaged(error.to_string()),
            Failure::Sql(error) => Self::Unavailable(explain(&error)),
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
fn explain(error: &rusqlite::Error) -> String {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => "another process keeps it locked; stop it or try again",
        Some(ErrorCode::DiskFull) => "free some space and try again",
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation) => {
            "it is damaged; restore it from a backup"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            file::MAKE_WRITABLE
        }
        Some(ErrorCode::SystemIoFailure) => {
            "check that its disk has free space, is writable and is not failing"
        }
        _ => "check the store's file and its disk",
    };
    format!("{error}: {advice}")
}

/// Runs a statement that takes no parameters, and compiles it only once.
fn execute(db: &Connection, sql: &str) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute([]).map(drop)
}

/// Ends the open transaction, unless SQLite has done so after an error.
fn roll_back(db: &Connection) {
    if !db.is_autocommit()
        && let Err(error) = execute(db, "ROLLBACK")
    {
        tracing::warn!(%error, "the store could not end a transaction");
    }
}
