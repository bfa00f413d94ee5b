use std::path::PathBuf;

use async_trait::async_trait;
use onbook_protocol::{Fingerprint, Generation, Hash, Seq, SessionId, TenantId, Text};

use super::{
    Cluster, DocumentStore, Lease, MaintenanceStore, PendingWork, SessionKey, StoreResult,
    TokenStore, TurnStore, UsageCharge, UsageStore,
};

/// One process's connection to durable storage. It stores bytes and does not interpret them.
///
/// Every write is atomic, and is on disk when it returns. The connection is also the owner of
/// the sessions that it creates or claims, until it releases them, closes or dies.
#[doc(hidden)]
#[async_trait]
pub trait Store:
    TokenStore + UsageStore + DocumentStore + TurnStore + MaintenanceStore + 'static
{
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease>;

    /// Takes a session under a new epoch, unless another live connection owns it.
    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease>;

    /// Appends if `lease` is the newest and `batch` follows the last record.
    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()>;

    /// Releases a session and invalidates the lease. An old lease releases nothing.
    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()>;

    /// Deletes a session, unless another live connection owns it.
    async fn delete(&self, key: &SessionKey) -> StoreResult<()>;

    async fn read(&self, key: &SessionKey, range: LogRange) -> StoreResult<StoredLog>;

    /// The bodies of a tenant's listings, by falling time and then id.
    async fn list(&self, tenant: &TenantId, query: ListQuery) -> StoreResult<Vec<String>>;

    /// The body of one session's listing.
    async fn listing(&self, key: &SessionKey) -> StoreResult<String>;

    /// Those of the texts that exist, in any order.
    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>>;

    /// The tenant's catalog, unless it is the one that is `known`. A tenant that has never had one
    /// has [`StoredCatalog::purged`] at generation 0.
    async fn catalog(
        &self,
        tenant: &TenantId,
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>>;

    /// Replaces the catalog `previous`, or fails with `CatalogMoved` if the store has another.
    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()>;

    /// Removes all that a tenant has, and invalidates the leases on its sessions whoever holds them.
    /// It leaves the next generation of the catalog, as [`StoredCatalog::purged`], so that every
    /// process which knows an earlier one finds that it has moved.
    async fn purge(&self, tenant: &TenantId) -> StoreResult<()>;

    /// Finishes pending writes and releases every session.
    async fn close(&self);

    /// The files and folders that it keeps on this machine, which no tool may read.
    fn paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Bytes that distinguish this store from any other at the same path, now or later.
    fn identity(&self) -> &[u8] {
        &[]
    }

    /// The other nodes, if the store is one that several machines can share.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

/// Records that commit together.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The number of records before these.
    pub after: Seq,
    pub records: Vec<String>,
    /// The texts that the records refer to by hash.
    pub texts: Vec<Text>,
    /// The record that restores should start at from now on.
    pub snapshot: Option<Seq>,
    pub listing: Option<StoredListing>,
    /// Fails the batch with `CatalogMoved` unless this is the tenant's catalog.
    pub catalog: Option<CatalogId>,
    /// Fails a creation with `Full` if the tenant has this many sessions already.
    pub max_sessions: Option<usize>,
    pub charge: Option<UsageCharge>,
    pub pending: Option<PendingWork>,
}

/// A session's entry in listings, with the fields that lists filter on. Those may hold any character.
#[derive(Clone, Debug, Default)]
pub struct StoredListing {
    pub updated_ms: i64,
    pub user: Option<String>,
    pub cwd: PathBuf,
    pub title: String,
    pub body: String,
}

/// Which listings are wanted. A store compares bytes.
///
/// A user's page reads only that user's listings. Without a search, a page by user or by folder
/// costs the same however many sessions there are.
#[derive(Clone, Debug, Default)]
pub struct ListQuery {
    /// The time and id of the last listing on the page before.
    pub after: Option<(i64, SessionId)>,
    pub limit: usize,
    pub user: Option<String>,
    pub cwd: Option<PathBuf>,
    /// A part of the title.
    pub search: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogRange {
    All,
    SinceSnapshot,
    After(Seq),
}

impl LogRange {
    /// The first record wanted from a session whose restores start at `snapshot`.
    pub fn first(self, snapshot: Option<Seq>) -> Seq {
        match self {
            Self::All => 1,
            Self::SinceSnapshot => snapshot.unwrap_or(1),
            Self::After(seq) => seq + 1,
        }
    }
}

/// Records as they were found, with the range that they should cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredLog {
    pub first: Seq,
    pub last: Seq,
    pub records: Vec<(Seq, String)>,
}

/// Identifies a stored catalog. The generation alone does not, since it repeats if the store goes
/// back in time, as after a failover. The default stands for no catalog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CatalogId {
    pub generation: Generation,
    /// A hash of the body as it was written. It is only ever compared.
    pub hash: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredCatalog {
    pub id: CatalogId,
    pub body: String,
}

impl StoredCatalog {
    /// The body that a purge leaves. It is not empty, because a damaged body can be.
    pub const PURGED: &str = "purged";

    pub fn new(generation: Generation, body: String) -> Self {
        let hash = Fingerprint::of(&body).0.cast_signed();
        Self { id: CatalogId { generation, hash }, body }
    }

    pub fn purged(generation: Generation) -> Self {
        Self { id: CatalogId { generation, hash: 0 }, body: Self::PURGED.to_owned() }
    }
}
