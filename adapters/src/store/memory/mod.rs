//! The in-memory store.

mod documents;
mod inboxes;
mod listings;
mod maintenance;
mod tokens;
mod turns;
mod usage;
mod usage_totals;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use async_trait::async_trait;
use onbook_actors::ports::{
    Batch, CatalogId, Lease, ListQuery, LogRange, SessionKey, Store, StoreError, StoreResult,
    StoredCatalog, StoredLog, StoredToken, TokenCounts,
};
use onbook_protocol::{Hash, Seq, SessionId, TenantId, Text};
use parking_lot::{Mutex, MutexGuard};

use self::{inboxes::Inboxes, listings::Listings, usage_totals::UsageTotals};
use super::closed;

/// A store that keeps everything in memory, for tests and for sessions that need not last.
///
/// It follows the same rules as [`Sqlite`](crate::Sqlite). It starts no threads, and the same
/// calls always give the same answers.
pub struct Memory {
    data: Arc<Mutex<MemoryData>>,
    owner: u64,
}

#[derive(Default)]
struct MemoryData {
    tenants: BTreeMap<TenantId, TenantData>,
    tokens: BTreeMap<Hash, StoredToken>,
    token_counts: TokenCounts,
    inboxes: Inboxes,
    live_owners: BTreeSet<u64>,
    last_owner: u64,
    last_slot: u64,
}

#[derive(Default)]
struct TenantData {
    sessions: BTreeMap<SessionId, SessionData>,
    listings: Listings,
    /// Each text with its reference count. All of the tenant's catalogs together count as one
    /// reference.
    texts: BTreeMap<Hash, (Text, usize)>,
    catalog_texts: BTreeSet<Hash>,
    catalog: Option<StoredCatalog>,
    totals: UsageTotals,
    /// The hash of each token, by its id.
    tokens: BTreeMap<String, Hash>,
    collections: BTreeMap<&'static str, BTreeMap<String, String>>,
}

struct SessionData {
    lease: Lease,
    owner: Option<u64>,
    records: Vec<String>,
    snapshot: Option<Seq>,
    texts: BTreeSet<Hash>,
}

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::join(Arc::default())
    }

    /// Another connection to the same data, such as a second process would have.
    ///
    /// A connection owns the sessions that it opens until it is closed or dropped. The data lasts
    /// as long as any connection to it, even a closed one.
    pub fn connect(&self) -> Self {
        Self::join(self.data.clone())
    }

    fn join(data: Arc<Mutex<MemoryData>>) -> Self {
        let owner = {
            let MemoryData { last_owner, live_owners, .. } = &mut *data.lock();
            *last_owner += 1;
            live_owners.insert(*last_owner);
            *last_owner
        };
        Self { data, owner }
    }

    fn data(&self) -> StoreResult<MutexGuard<'_, MemoryData>> {
        let data = self.data.lock();
        if data.live_owners.contains(&self.owner) { Ok(data) } else { Err(closed()) }
    }

    fn disconnect(&self) {
        self.data.lock().live_owners.remove(&self.owner);
    }
}

#[async_trait]
impl Store for Memory {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        let data = &mut *self.data()?;
        let tenant = data.tenants.entry(key.tenant.clone()).or_default();
        tenant.check_catalog(batch.catalog)?;
        if tenant.sessions.contains_key(&key.session) {
            return Err(StoreError::Exists);
        }
        if let Some(limit) = batch.max_sessions.filter(|limit| tenant.sessions.len() >= *limit) {
            return Err(StoreError::Full(limit));
        }
        if batch.after != 0 {
            return Err(StoreError::Fenced);
        }
        data.last_slot += 1;
        let lease = Lease { slot: data.last_slot, epoch: 1 };
        let session = SessionData {
            lease,
            owner: Some(self.owner),
            records: Vec::new(),
            snapshot: None,
            texts: BTreeSet::new(),
        };
        tenant.sessions.insert(key.session.clone(), session);
        tenant.append(&key.session, lease, batch)?;
        Ok(lease)
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        let mut data = self.data()?;
        let session = data.session_for(self.owner, key)?;
        session.owner = Some(self.owner);
        session.lease.epoch += 1;
        Ok(session.lease)
    }

    async fn append(&self, key: &SessionKey, lease: Lease, mut batch: Batch) -> StoreResult<()> {
        let mut data = self.data()?;
        let tenant = data.tenants.get_mut(&key.tenant).ok_or(StoreError::Fenced)?;
        // `CatalogMoved` would tell a caller who repeats a stored batch that it was not stored.
        let session = tenant.sessions.get(&key.session).filter(|it| it.lease.slot == lease.slot);
        if session.is_some_and(|it| it.records.len() as Seq > batch.after) {
            return Err(StoreError::Fenced);
        }
        tenant.check_catalog(batch.catalog)?;
        let pending = batch.pending.take();
        tenant.append(&key.session, lease, batch)?;
        if let Some(pending) = pending {
            data.inboxes.apply(key, lease.slot, pending);
        }
        Ok(())
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        if let Ok(session) = self.data()?.session(key)
            && session.lease == lease
        {
            session.owner = None;
            session.lease.epoch += 1;
        }
        Ok(())
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        let mut data = self.data()?;
        data.session_for(self.owner, key)?;
        if let Some(tenant) = data.tenants.get_mut(&key.tenant) {
            tenant.delete(&key.session);
        }
        data.inboxes.remove_session(key);
        Ok(())
    }

    async fn read(&self, key: &SessionKey, range: LogRange) -> StoreResult<StoredLog> {
        let mut data = self.data()?;
        let SessionData { records, snapshot, .. } = data.session(key)?;
        let first = range.first(*snapshot);
        let wanted = records.iter().skip(first.saturating_sub(1) as usize).cloned();
        Ok(StoredLog {
            first,
            last: records.len() as Seq,
            records: (first..).zip(wanted).collect(),
        })
    }

    async fn list(&self, tenant: &TenantId, query: ListQuery) -> StoreResult<Vec<String>> {
        let data = self.data()?;
        Ok(data.tenants.get(tenant).map(|tenant| tenant.listings.list(query)).unwrap_or_default())
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        let data = self.data()?;
        let tenant = data.tenants.get(&key.tenant);
        tenant.and_then(|tenant| tenant.listings.get(&key.session)).ok_or(StoreError::NotFound)
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        let data = self.data()?;
        let Some(tenant) = data.tenants.get(tenant) else { return Ok(Vec::new()) };
        Ok(hashes.iter().filter_map(|hash| Some(tenant.texts.get(hash)?.0.clone())).collect())
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>> {
        let data = self.data()?;
        let catalog = data.tenants.get(tenant).and_then(|tenant| tenant.catalog.as_ref());
        let none = StoredCatalog::purged(0);
        Ok(Some(catalog.unwrap_or(&none)).filter(|catalog| catalog.id != known).cloned())
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let mut data = self.data()?;
        let tenant = data.tenants.entry(tenant.clone()).or_default();
        tenant.check_catalog(Some(previous))?;
        tenant.catalog = Some(catalog);
        for text in texts {
            if tenant.catalog_texts.insert(text.hash()) {
                tenant.texts.entry(text.hash()).or_insert((text, 0)).1 += 1;
            }
        }
        Ok(())
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        let mut data = self.data()?;
        let old = data.tenants.remove(tenant).unwrap_or_default();
        for hash in old.tokens.values() {
            data.revoke(hash);
        }
        for session in old.sessions.keys() {
            let key = SessionKey { tenant: tenant.clone(), session: session.clone() };
            data.inboxes.remove_session(&key);
        }
        let tombstone = StoredCatalog::purged(old.catalog_id().generation + 1);
        data.tenants.entry(tenant.clone()).or_default().catalog = Some(tombstone);
        Ok(())
    }

    async fn close(&self) {
        self.disconnect();
    }
}

impl MemoryData {
    fn revoke(&mut self, token: &Hash) {
        self.tokens.remove(token);
        self.token_counts.revoked += 1;
    }

    fn session(&mut self, key: &SessionKey) -> StoreResult<&mut SessionData> {
        let tenant = self.tenants.get_mut(&key.tenant);
        tenant.and_then(|tenant| tenant.sessions.get_mut(&key.session)).ok_or(StoreError::NotFound)
    }

    /// The live connection that owns the session, if any does.
    fn live_owner(&self, key: &SessionKey) -> Option<u64> {
        let session = self.tenants.get(&key.tenant)?.sessions.get(&key.session)?;
        session.owner.filter(|owner| self.live_owners.contains(owner))
    }

    /// Whether the session's turns will go on, because it has a due time or a live owner.
    fn will_continue(&self, key: &SessionKey) -> bool {
        self.inboxes.has_due_time(key) || self.live_owner(key).is_some()
    }

    /// The session, unless a live connection other than `claimant` owns it.
    fn session_for(&mut self, claimant: u64, key: &SessionKey) -> StoreResult<&mut SessionData> {
        let owner = self.session(key)?.owner;
        if owner.is_some_and(|owner| owner != claimant && self.live_owners.contains(&owner)) {
            return Err(StoreError::Owned);
        }
        self.session(key)
    }
}

impl TenantData {
    fn catalog_id(&self) -> CatalogId {
        self.catalog.as_ref().map(|catalog| catalog.id).unwrap_or_default()
    }

    fn check_catalog(&self, known: Option<CatalogId>) -> StoreResult<()> {
        match known {
            Some(known) if self.catalog_id() != known => Err(StoreError::CatalogMoved),
            _ => Ok(()),
        }
    }

    fn append(&mut self, id: &SessionId, lease: Lease, batch: Batch) -> StoreResult<()> {
        let session = (self.sessions.get_mut(id))
            .filter(|session| session.lease == lease && session.records.len() as Seq == batch.after)
            .ok_or(StoreError::Fenced)?;
        session.records.extend(batch.records);
        session.snapshot = batch.snapshot.or(session.snapshot);
        for text in batch.texts {
            if session.texts.insert(text.hash()) {
                self.texts.entry(text.hash()).or_insert((text, 0)).1 += 1;
            }
        }
        if let Some(listing) = batch.listing {
            self.listings.put(id, listing);
        }
        if let Some(charge) = batch.charge {
            self.totals.add(id, charge);
        }
        Ok(())
    }

    fn delete(&mut self, id: &SessionId) {
        let Some(session) = self.sessions.remove(id) else { return };
        self.listings.remove(id);
        for hash in &session.texts {
            self.release_text(hash);
        }
    }

    fn release_text(&mut self, text: &Hash) {
        match self.texts.get_mut(text) {
            Some((_, references @ 2..)) => *references -= 1,
            _ => {
                self.texts.remove(text);
            }
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("owner", &self.owner).finish_non_exhaustive()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.disconnect();
    }
}
