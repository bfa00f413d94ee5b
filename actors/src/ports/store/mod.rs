mod cluster;
mod keyring;
mod ledger;
mod shelves;
mod upkeep;

use std::path::PathBuf;

use async_trait::async_trait;
use onbook_protocol::{
    Error, ErrorCode, ErrorDetail, Generation, Hash, Seq, SessionId, TenantId, Text,
};

pub use self::{
    cluster::{
        BarrierRequest, BarrierResult, Cluster, ClusterEvent, ClusterUpdate, LeaseState, LeaseTerm,
    },
    keyring::{StoredToken, TokenCounts, TokenStore},
    ledger::{UsageCharge, UsageStore},
    shelves::DocumentStore,
    upkeep::{CatalogReferences, ExpiryCandidate, MaintenanceStore},
};

pub type StoreResult<T> = Result<T, StoreError>;

/// One process's connection to durable storage. It keeps bytes and never reads them.
///
/// Every write is atomic, and is on disk when it returns. The connection is also the owner of
/// the sessions that it creates or claims, until it releases them, closes or dies.
#[doc(hidden)]
#[async_trait]
pub trait Store: TokenStore + UsageStore + DocumentStore + MaintenanceStore + 'static {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease>;

    /// Takes a session under a new epoch, unless another live connection owns it.
    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease>;

    /// Appends if `lease` is the newest and `batch` follows the last record.
    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()>;

    /// Gives a session up and voids the lease. An old lease releases nothing.
    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()>;

    /// Deletes a session, unless another live connection owns it.
    async fn delete(&self, key: &SessionKey) -> StoreResult<()>;

    async fn read(&self, key: &SessionKey, span: LogRange) -> StoreResult<StoredLog>;

    /// The bodies of a tenant's listings, by falling time and then id.
    async fn list(&self, tenant: &TenantId, page: ListQuery) -> StoreResult<Vec<String>>;

    /// The body of one session's listing.
    async fn listing(&self, key: &SessionKey) -> StoreResult<String>;

    /// Those of the texts that exist, in any order.
    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>>;

    /// The tenant's catalog, if its generation is above `known`.
    async fn catalog(
        &self,
        tenant: &TenantId,
        known: Generation,
    ) -> StoreResult<Option<StoredCatalog>>;

    /// Stores the generation that follows the current one, or fails with `CatalogMoved`.
    async fn put_catalog(
        &self,
        tenant: &TenantId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()>;

    /// Removes all that a tenant has, and voids the leases on its sessions whoever holds them.
    /// It leaves the next generation of the catalog, as [`StoredCatalog::purged`], so that every
    /// process which knows an earlier one finds that it has moved.
    async fn purge(&self, tenant: &TenantId) -> StoreResult<()>;

    /// Finishes pending writes and gives up every session.
    async fn close(&self);

    /// The files and folders that it keeps on this machine, which no tool may read.
    fn paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What tells it from any other store that has the same path, now or later.
    fn identity(&self) -> &[u8] {
        &[]
    }

    /// The other nodes, if the store is one that several machines can share.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionKey {
    pub tenant: TenantId,
    pub session: SessionId,
}

/// The right to append to one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The store's own number for the session, never used again.
    pub slot: u64,
    pub epoch: u64,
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
    /// Fails the batch with `CatalogMoved` if the tenant's catalog is newer than this.
    pub generation: Option<Generation>,
    /// Fails a creation with `Full` if the tenant has this many sessions already.
    pub max_sessions: Option<usize>,
    pub charge: Option<UsageCharge>,
}

/// A session's entry in listings, with what it is found by. Those texts may hold any character.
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredCatalog {
    pub generation: Generation,
    pub body: String,
}

impl StoredCatalog {
    /// The body that a purge leaves. It is not empty, since damage can leave a body so.
    pub const PURGED: &str = "purged";

    pub fn purged(generation: Generation) -> Self {
        Self { generation, body: Self::PURGED.to_owned() }
    }
}

/// Why a store refused. Only after `Uncertain` may anything have been written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[doc(hidden)]
pub enum StoreError {
    #[error("there is no such session; list the sessions to see their ids")]
    NotFound,
    #[error("it exists already; delete it first")]
    Exists,
    #[error("another running process has it open; close it there first")]
    Owned,
    #[error("another owner has taken it over or deleted it; try again")]
    Fenced,
    #[error("the tenant's plugins keep changing; try again")]
    CatalogMoved,
    #[error("max_sessions is {0}, and the tenant has that many; delete a session first")]
    Full(usize),
    #[error("the tenant has been deleted; open it again to start afresh")]
    Purged,
    #[error("the store is damaged ({0}): restore it from a backup")]
    Damaged(String),
    #[error("the store is unavailable and nothing was changed: {0}")]
    Unavailable(String),
    #[error("the store failed, and the last change may or may not be saved: {0}")]
    Uncertain(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::NotFound => ErrorCode::SessionNotFound,
            StoreError::Exists => ErrorCode::SessionExists,
            StoreError::Owned | StoreError::Fenced => ErrorCode::SessionOwned,
            StoreError::Full(_) => ErrorCode::LimitExceeded,
            StoreError::CatalogMoved => ErrorCode::Busy,
            StoreError::Purged => ErrorCode::TenantDeleted,
            StoreError::Damaged(_) => ErrorCode::Damaged,
            StoreError::Unavailable(_) | StoreError::Uncertain(_) => ErrorCode::StoreUnavailable,
        };
        let converted = Self::new(code, error.to_string());
        match error {
            StoreError::Owned => converted.with_detail(ErrorDetail::Misrouted),
            _ => converted,
        }
    }
}
