//! One tenant's view of the store: typed, with a deadline on every call.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use onbook_protocol::{
    CatalogState, Entry, Error, ErrorCode, Generation, HoldsText, Record, Result, Seq, SessionId,
    TenantId, Text,
};

use super::{
    amendments,
    checksum::StoreLocation,
    codec::{self, LARGE, LARGE_IF_SHARED, damaged},
    deadline::Deadline,
    pool::Pool,
    replay::{Replayed, replay},
};
use crate::{
    host::{RuntimeDeps, Share},
    ports::{
        Batch, Clock, Cluster, Lease, LeaseState, LeaseTerm, LogRange, SessionKey, Store,
        StoreError, StoreResult, StoredCatalog,
    },
};

pub struct TenantStore {
    pub tenant: TenantId,
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) deadline: Deadline,
    pool: Pool,
}

impl TenantStore {
    pub(crate) fn new(tenant: TenantId, host: &RuntimeDeps, share: Arc<Share>) -> Self {
        let (store, clock) = (host.store.clone(), host.clock.clone());
        Self {
            tenant,
            store,
            clock,
            deadline: Deadline(host.settings.io_timeout, Some(share)),
            pool: Pool::default(),
        }
    }

    /// The copy of `text` that the tenant's sessions share.
    pub fn share(&self, text: impl Into<Text>) -> Text {
        self.pool.share(text.into())
    }

    pub fn entry<T>(&self, data: T) -> Entry<T> {
        codec::entry(self.clock.now().unix_ms(), data)
    }

    /// Encodes the records that follow record `after`.
    pub(super) fn batch(&self, id: &SessionId, after: Seq, entries: &[Entry]) -> Result<Batch> {
        let mut batch = Batch { after, ..Batch::default() };
        for (seq, entry) in (after + 1..).zip(entries) {
            if matches!(entry.data, Record::Snapshot(_)) {
                batch.snapshot = Some(seq);
            }
            let is_shared = matches!(entry.data, Record::BindingUpdated { .. });
            let large = if is_shared { LARGE_IF_SHARED } else { LARGE };
            let mut entry = codec::set_aside(entry.clone(), large, &mut batch.texts);
            amendments::fold(&mut entry.data, &mut batch.texts)?;
            batch
                .records
                .push(codec::encode(&entry, StoreLocation::Record(&self.tenant, id, seq))?);
        }
        Ok(batch)
    }

    /// The term under which sessions are taken now. Without a cluster, there is only one.
    pub(super) fn term(&self) -> LeaseTerm {
        self.store.cluster().map_or(0, Cluster::term)
    }

    pub(super) fn lease_state(&self, term: LeaseTerm) -> LeaseState {
        self.store.cluster().map_or(LeaseState::Held, |cluster| cluster.lease_state(term))
    }

    pub(super) async fn create(&self, id: &SessionId, batch: Batch) -> StoreResult<Lease> {
        self.deadline.write(self.store.create(&self.key(id), batch)).await
    }

    pub(super) async fn claim(&self, id: &SessionId) -> Result<Lease> {
        // An unanswered claim changes no data, and this process can always claim again.
        self.deadline.read(self.store.claim(&self.key(id))).await.map_err(about(id))
    }

    pub(super) async fn append(
        &self,
        id: &SessionId,
        lease: Lease,
        batch: Batch,
    ) -> StoreResult<()> {
        let is_plain = batch.listing.is_none() && batch.charge.is_none();
        self.deadline.append(is_plain, self.store.append(&self.key(id), lease, batch)).await
    }

    pub(super) async fn release(&self, id: &SessionId, lease: Lease) {
        if let Err(error) = self.deadline.write(self.store.release(&self.key(id), lease)).await {
            tracing::warn!(session = %id, %error, "other processes cannot open the session yet");
        }
    }

    pub async fn delete(&self, id: &SessionId) -> Result<()> {
        self.deadline.write(self.store.delete(&self.key(id))).await.map_err(about(id))
    }

    /// Reads a session without taking it from its owner.
    pub async fn replay(&self, id: &SessionId) -> Result<Replayed> {
        let (first, entries) = self.entries(id, LogRange::SinceSnapshot).await?;
        replay(first, entries).map_err(|misfit| misfit.in_session(id))
    }

    /// Every record of a session.
    pub async fn whole_log(&self, id: &SessionId) -> Result<Vec<Entry>> {
        Ok(self.entries(id, LogRange::All).await?.1)
    }

    /// The records that follow record `seq`.
    pub async fn log_after(&self, id: &SessionId, seq: Seq) -> Result<Vec<Entry>> {
        Ok(self.entries(id, LogRange::After(seq)).await?.1)
    }

    /// The stored catalog, if its generation is above `known`.
    pub async fn catalog(&self, known: Generation) -> Result<Option<(Generation, CatalogState)>> {
        let above = |known| self.deadline.read(self.store.catalog(&self.tenant, known));
        let Some(mut stored) = above(known).await? else { return Ok(None) };
        loop {
            let mut state = stored.decode(&self.tenant)?.map(|it| it.data).unwrap_or_default();
            match self
                .resolve(&mut state, StoreLocation::Catalog(&self.tenant, stored.generation))
                .await
            {
                // Its texts can be freed as soon as a newer generation has replaced it.
                Err(error) if error.code() == ErrorCode::Damaged => {
                    stored = above(stored.generation).await?.ok_or(error)?;
                }
                resolved => return resolved.map(|()| Some((stored.generation, state))),
            }
        }
    }

    /// Stores a generation. `false` if another process stored that one first.
    pub async fn put_catalog(&self, generation: Generation, state: &CatalogState) -> Result<bool> {
        let mut texts = Vec::new();
        let entry = self.entry(codec::set_aside(state.clone(), LARGE, &mut texts));
        let catalog = StoredCatalog::encode(&self.tenant, generation, &entry)?;
        match self.deadline.write(self.store.put_catalog(&self.tenant, catalog, texts)).await {
            Err(StoreError::CatalogMoved) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    async fn entries(&self, id: &SessionId, span: LogRange) -> Result<(Seq, Vec<Entry>)> {
        let log =
            self.deadline.read(self.store.read(&self.key(id), span)).await.map_err(about(id))?;
        let mut found = log.records.into_iter();
        let mut entries = Vec::with_capacity(found.len());
        for seq in log.first..=log.last {
            let address = StoreLocation::Record(&self.tenant, id, seq);
            let (_, body) = (found.next().filter(|(at, _)| *at == seq))
                .ok_or_else(|| damaged(format!("{address} is missing")))?;
            entries.push(codec::decode(&body, address)?);
        }
        if let Some((seq, _)) = found.next() {
            return Err(damaged(format!("record {seq} of session {id} lies past its end")));
        }
        if span == LogRange::All && entries.is_empty() {
            return Err(damaged(format!("session {id} has no records")));
        }
        let session = format!("session {id}");
        self.resolve(&mut entries[..], &session).await?;
        amendments::unfold(&mut entries)?;
        self.resolve(&mut entries[..], &session).await?;
        Ok((log.first, entries))
    }

    /// Puts the texts back in place of their references.
    async fn resolve(
        &self,
        data: &mut (impl HoldsText + ?Sized),
        what: impl Display,
    ) -> Result<()> {
        let mut texts = BTreeMap::new();
        data.visit_text(&mut |text| {
            if text.is_reference() {
                texts.entry(text.hash()).or_insert_with(|| self.pool.get(text.hash()));
            }
        });
        let absent = texts.iter().filter(|(_, text)| text.is_none());
        let absent: Vec<_> = absent.map(|(hash, _)| *hash).collect();
        if !absent.is_empty() {
            for text in self.deadline.read(self.store.texts(&self.tenant, absent)).await? {
                texts.insert(text.hash(), Some(self.pool.share(text)));
            }
        }
        if let Some((hash, _)) = texts.iter().find(|(_, text)| text.is_none()) {
            return Err(damaged(format!("text {hash} of {what} is missing or altered")));
        }
        data.visit_text(&mut |text| {
            if text.is_reference()
                && let Some(Some(found)) = texts.get(&text.hash())
            {
                *text = found.clone();
            }
        });
        Ok(())
    }

    pub(super) fn key(&self, id: &SessionId) -> SessionKey {
        SessionKey { tenant: self.tenant.clone(), session: id.clone() }
    }
}

/// Names the session in a store's error.
pub fn about(id: &SessionId) -> impl Fn(StoreError) -> Error {
    move |error| Error::from(error).context(format_args!("session {id}"))
}
