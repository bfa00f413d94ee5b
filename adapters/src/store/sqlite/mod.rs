//! The SQLite store. One thread writes and two read, each with its own connection.

mod admin;
mod documents;
mod error;
mod log_tail;
mod maintenance;
mod open;
mod owner_lock;
mod paths;
mod reader;
mod remains;
mod statements;
mod texts;
mod tokens;
mod transaction;
mod turns;
mod usage;
mod worker;
mod writer;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use onbook_actors::ports::{
    Batch, CatalogId, Lease, ListQuery, LogRange, SessionKey, Store, StoreError, StoreResult,
    StoredCatalog, StoredLog,
};
use onbook_protocol::{Hash, Result, TenantId, Text};
use rusqlite::Connection;

pub use self::admin::{SqliteFile, SqliteSnapshot};
#[cfg(feature = "postgres")]
pub(super) use self::open::snapshot;
use self::{
    error::SqliteResult, owner_lock::OwnerLock, transaction::WriteTransaction, worker::WorkerThread,
};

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
    /// Random bytes that distinguish this store from one that replaces it.
    identity: Vec<u8>,
    /// The owner of the sessions that this connection has.
    owner_id: i64,
    // The readers are dropped first, since the last connection to close checkpoints the write-ahead
    // log.
    reader: WorkerThread<reader::ReadJob>,
    /// Runs the reads that can be long, so that no session waits behind one.
    scanner: WorkerThread<reader::ReadJob>,
    writer: WorkerThread<writer::WriteJob>,
}

impl Sqlite {
    /// The format that opening a store leaves it in.
    #[doc(hidden)]
    pub const FORMAT_VERSION: i32 = open::VERSION;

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
        let (path, db) = open::open(path.as_ref())?;
        let identity = open::identity(&db, &path)?;
        let owner = OwnerLock::beside(&path);
        let owner_id = owner.id();
        let writer = WorkerThread::new("onbook-write");
        writer.start(|| |jobs| writer::run(db, owner, jobs))?;
        Ok(Self {
            path,
            identity,
            owner_id,
            reader: WorkerThread::new("onbook-read"),
            scanner: WorkerThread::new("onbook-scan"),
            writer,
        })
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> SqliteResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.read_on(&self.reader, query).await
    }

    async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> SqliteResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.read_on(&self.scanner, query).await
    }

    async fn read_on<T: Send + 'static>(
        &self,
        worker: &WorkerThread<reader::ReadJob>,
        query: impl FnOnce(&Connection) -> SqliteResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        worker.start(|| {
            let path = self.path.clone();
            move |jobs| reader::run(&path, jobs)
        })?;
        let (job, answer) = reader::job(query);
        worker.send(job).await?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("its reader stopped".into())))
    }

    async fn write<T: Send + 'static>(
        &self,
        write: impl Fn(&mut WriteTransaction) -> SqliteResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let (job, answer) = writer::job(write);
        self.writer.send(job).await?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Uncertain("its writer stopped".into())))
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        let key = key.clone();
        self.write(move |transaction| transaction.create(&key, &batch)).await
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        let key = key.clone();
        self.write(move |transaction| transaction.claim(&key)).await
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        let key = key.clone();
        self.write(move |transaction| transaction.append(&key, lease, &batch)).await
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        let key = key.clone();
        self.write(move |transaction| transaction.release(&key, lease)).await
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        let key = key.clone();
        self.write(move |transaction| transaction.delete(&key)).await
    }

    async fn read(&self, key: &SessionKey, range: LogRange) -> StoreResult<StoredLog> {
        let key = key.clone();
        self.query(move |db| reader::log(db, &key, range)).await
    }

    async fn list(&self, tenant: &TenantId, query: ListQuery) -> StoreResult<Vec<String>> {
        let tenant = tenant.clone();
        let worker = if query.search.is_some() { &self.scanner } else { &self.reader };
        self.read_on(worker, move |db| reader::listings(db, &tenant, &query)).await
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
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>> {
        let tenant = tenant.clone();
        self.query(move |db| reader::catalog(db, &tenant, known)).await
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.write(move |transaction| transaction.put_catalog(&tenant, previous, &catalog, &texts))
            .await
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.write(move |transaction| transaction.purge(&tenant)).await
    }

    fn paths(&self) -> Vec<PathBuf> {
        SqliteFile::paths(&self.path)
    }

    fn identity(&self) -> &[u8] {
        &self.identity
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
