//! One tenant's view of the store: typed, with a deadline on every call.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use onbook_protocol::{
    CatalogState, Day, Entry, Error, ErrorCode, Hash, HoldsText, Listing, Record, Result, Seq,
    SessionId, SessionSummary, TenantId, UsageQuery, UsageTotal,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::{
    checksum::StoreLocation,
    codec::{self, LARGE, damaged},
    deadline::StoreDeadline,
    generations,
    inbox::InboxStore,
};
use crate::{
    config::RuntimeDeps,
    interner::Interner,
    limiter::TenantLimiter,
    ports::{
        Batch, Bundle, CatalogId, Clock, Cluster, ExpiryCandidate, Lease, LeaseState, LeaseTerm,
        ListQuery, LogRange, SessionKey, Spending, Store, StoreError, StoreResult, StoredCatalog,
        StoredListing,
    },
    state::{ReplayError, SessionInfo, SessionState, replay},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const MAX_USAGE_TOTALS: usize = 100_000;
/// The most sessions in one page of an expiry, and so in one of its writes.
const EXPIRY_PAGE: usize = 256;

/// Something small that a tenant stores beside its sessions.
pub trait Document: Serialize + DeserializeOwned {
    /// The collection that holds this type and no other. It is stored, so it must never change.
    const COLLECTION: &'static str;
}

pub struct TenantStore {
    pub tenant: TenantId,
    pub(crate) interner: Arc<Interner>,
    pub(super) store: Arc<dyn Store>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) deadline: StoreDeadline,
    keep_generations: usize,
}

impl TenantStore {
    pub(crate) fn new(tenant: TenantId, deps: &RuntimeDeps, limiter: Arc<TenantLimiter>) -> Self {
        let timeout = deps.config.settings.io_timeout;
        Self {
            tenant,
            interner: Arc::default(),
            store: deps.store.clone(),
            clock: deps.clock.clone(),
            deadline: StoreDeadline { timeout, limiter: Some(limiter) },
            keep_generations: deps.config.settings.keep_generations,
        }
    }

    pub(crate) fn is_shared_by_nodes(&self) -> bool {
        self.store.cluster().is_some()
    }

    /// Adds the format version and the current time to `data`.
    pub fn entry<T>(&self, data: T) -> Entry<T> {
        codec::entry(self.clock.now().unix_ms(), data)
    }

    /// Replaces the references in `data` with their texts.
    pub(super) async fn resolve(
        &self,
        data: &mut (impl HoldsText + ?Sized),
        what: impl Display,
    ) -> Result<()> {
        let mut texts = BTreeMap::new();
        data.visit_text(&mut |text| {
            if text.is_reference() {
                texts.entry(text.hash()).or_insert_with(|| self.interner.find_text(text.hash()));
            }
        });
        if texts.is_empty() {
            return Ok(());
        }
        let absent = texts.iter().filter(|(_, text)| text.is_none());
        let absent: Vec<_> = absent.map(|(hash, _)| *hash).collect();
        if !absent.is_empty() {
            for text in self.deadline.read(self.store.texts(&self.tenant, absent)).await? {
                texts.insert(text.hash(), Some(self.interner.text(text)));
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

    pub fn inboxes(&self) -> InboxStore<'_> {
        InboxStore(self)
    }

    pub(super) fn key(&self, id: &SessionId) -> SessionKey {
        SessionKey { tenant: self.tenant.clone(), session: id.clone() }
    }
}

/// Writing a session's log.
impl TenantStore {
    /// Encodes the records that follow record `after`.
    pub(crate) fn batch<'a>(
        &self,
        id: &SessionId,
        after: Seq,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Result<Batch> {
        let mut batch = Batch { after, ..Batch::default() };
        for (seq, entry) in (after + 1..).zip(entries) {
            if matches!(entry.data, Record::Snapshot(_)) {
                batch.snapshot = Some(seq);
            }
            let location = StoreLocation::Record(&self.tenant, id, seq);
            batch.records.push(codec::encode_record(entry, location, &mut batch.texts)?);
        }
        Ok(batch)
    }

    /// The term under which sessions are claimed now. Without a cluster, there is only one.
    pub(crate) fn term(&self) -> LeaseTerm {
        self.store.cluster().map_or(0, Cluster::term)
    }

    pub(crate) fn lease_state(&self, term: LeaseTerm) -> LeaseState {
        self.store.cluster().map_or(LeaseState::Held, |cluster| cluster.lease_state(term))
    }

    pub(crate) async fn create(&self, id: &SessionId, batch: Batch) -> StoreResult<Lease> {
        self.deadline.write(self.store.create(&self.key(id), batch)).await
    }

    pub(crate) async fn claim(&self, id: &SessionId) -> Result<Lease> {
        // An unanswered claim changes no data, and this process can always claim again.
        self.deadline.read(self.store.claim(&self.key(id))).await.map_err(session_error(id))
    }

    pub(crate) async fn append(
        &self,
        id: &SessionId,
        lease: Lease,
        batch: Batch,
    ) -> StoreResult<()> {
        let is_plain = batch.listing.is_none() && batch.charge.is_none() && batch.pending.is_none();
        self.deadline.append(is_plain, self.store.append(&self.key(id), lease, batch)).await
    }

    /// Tries again while the store is away, until the I/O timeout. That cannot store a batch twice,
    /// since it must follow the last record.
    pub(crate) async fn append_with_retries(
        &self,
        id: &SessionId,
        lease: Lease,
        batch: Batch,
    ) -> StoreResult<()> {
        let began = Instant::now();
        let mut uncertain = None;
        loop {
            let error = match self.append(id, lease, batch.clone()).await {
                Err(error @ StoreError::Unavailable(_)) => uncertain.clone().unwrap_or(error),
                Err(error @ StoreError::Uncertain(_)) => uncertain.insert(error).clone(),
                Err(StoreError::Fenced) if uncertain.is_some() => {
                    match Box::pin(self.has_batch(id, &batch)).await {
                        Ok(true) => return Ok(()),
                        Ok(false) => return Err(StoreError::Fenced),
                        Err(error) => uncertain.clone().unwrap_or(error),
                    }
                }
                result => return result,
            };
            if began.elapsed() >= self.deadline.timeout {
                return Err(error);
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn has_batch(&self, id: &SessionId, batch: &Batch) -> StoreResult<bool> {
        let log = self
            .deadline
            .read(self.store.read(&self.key(id), LogRange::After(batch.after)))
            .await?;
        Ok(log.records.iter().map(|(_, body)| body).take(batch.records.len()).eq(&batch.records))
    }

    pub(crate) async fn release(&self, id: &SessionId, lease: Lease) {
        if let Err(error) = self.deadline.write(self.store.release(&self.key(id), lease)).await {
            tracing::warn!(session = %id, %error, "other processes cannot open the session yet");
        }
    }

    pub(crate) async fn delete(&self, id: &SessionId) -> Result<()> {
        self.deadline.write(self.store.delete(&self.key(id))).await.map_err(session_error(id))
    }
}

/// Reading a session's log. None of this takes the session from its owner.
impl TenantStore {
    pub(crate) async fn replay(&self, id: &SessionId) -> Result<SessionState> {
        let (first, entries) = self.entries(id, LogRange::SinceSnapshot).await?;
        let mut state = replay(first, entries).map_err(session_damaged(id))?;
        for agent in state.agents_mut() {
            let binding = Arc::make_mut(&mut agent.binding);
            binding.tools = self.interner.tools(binding.tools.clone());
            binding.sections = self.interner.fingerprints(binding.sections.clone());
            agent.mcp_tools = agent.mcp_tools.take().map(|tools| self.interner.tools(tools));
        }
        Ok(state)
    }

    pub async fn whole_log(&self, id: &SessionId) -> Result<Vec<Entry>> {
        Ok(self.entries(id, LogRange::All).await?.1)
    }

    pub async fn log_after(&self, id: &SessionId, seq: Seq) -> Result<Vec<Entry>> {
        Ok(self.entries(id, LogRange::After(seq)).await?.1)
    }

    /// Replays all of a session's records, and returns whether its listing is sound too. A session
    /// that has been deleted meanwhile counts as sound.
    pub async fn verify(&self, id: &SessionId) -> Result<bool> {
        let log = self.whole_log(id).await;
        let replayed = log.and_then(|log| replay(1, log).map_err(session_damaged(id)));
        let listing = self.deadline.read(self.store.listing(&self.key(id))).await;
        if listing == Err(StoreError::NotFound) {
            return Ok(true);
        }
        replayed?;
        Ok(self.decode_listing(&listing?)?.is_some_and(|summary| summary.id == *id))
    }

    /// The records in `range`, and the position of the first.
    async fn entries(&self, id: &SessionId, range: LogRange) -> Result<(Seq, Vec<Entry>)> {
        let log = self.deadline.read(self.store.read(&self.key(id), range)).await;
        let log = log.map_err(session_error(id))?;
        let mut found = log.records.into_iter();
        let mut entries = Vec::with_capacity(found.len());
        for seq in log.first..=log.last {
            let location = StoreLocation::Record(&self.tenant, id, seq);
            let Some((_, body)) = found.next().filter(|(at, _)| *at == seq) else {
                return Err(damaged(format!("{location} is missing")));
            };
            entries.push(codec::decode(&body, location)?);
        }
        if let Some((seq, _)) = found.next() {
            return Err(damaged(format!("record {seq} of session {id} lies past its end")));
        }
        if range == LogRange::All && entries.is_empty() {
            return Err(damaged(format!("session {id} has no records")));
        }
        let session = format!("session {id}");
        self.resolve(&mut entries[..], &session).await?;
        codec::decode_amendments(&mut entries)?;
        self.resolve(&mut entries[..], &session).await?;
        Ok((log.first, entries))
    }
}

/// Listings.
impl TenantStore {
    /// Sessions by last use, newest first. A search ignores letter case.
    ///
    /// A damaged listing is left out and the page is filled up, since a short page means the end.
    pub async fn list(&self, mut query: ListQuery) -> Result<Vec<SessionSummary>> {
        query.cwd = query.cwd.as_deref().map(normalise_path);
        query.search = query.search.as_deref().map(fold_case);
        let wanted = query.limit;
        loop {
            let bodies = self.deadline.read(self.store.list(&self.tenant, query.clone())).await?;
            let sound = bodies.iter().filter_map(|body| self.decode_listing(body).transpose());
            let summaries: Vec<_> = sound.take(wanted).collect::<Result<_>>()?;
            if summaries.len() == wanted || bodies.len() < query.limit {
                return Ok(summaries);
            }
            query.limit = query.limit.saturating_mul(2);
        }
    }

    /// One session's summary. It replays the session only if its listing is damaged.
    pub async fn find(&self, id: &SessionId) -> Result<SessionSummary> {
        let body = self.deadline.read(self.store.listing(&self.key(id))).await;
        match self.decode_listing(&body.map_err(session_error(id))?)? {
            Some(summary) if summary.id == *id => Ok(summary),
            _ => Ok(self.replay(id).await?.info.summary(id)),
        }
    }

    /// The next page of the sessions that were last used before `before_ms`.
    pub async fn expiry_candidates(
        &self,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
    ) -> Result<Vec<ExpiryCandidate>> {
        let read = self.store.expiry_candidates(&self.tenant, before_ms, after, EXPIRY_PAGE);
        Ok(self.deadline.read(read).await?)
    }

    /// See [`MaintenanceStore::used_since`](crate::ports::MaintenanceStore::used_since).
    pub(crate) async fn used_since(
        &self,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> Result<Vec<SessionId>> {
        Ok(self.deadline.read(self.store.used_since(&self.tenant, since_ms, after, limit)).await?)
    }

    pub(crate) fn encode_listing(
        &self,
        id: &SessionId,
        info: &SessionInfo,
    ) -> Result<StoredListing> {
        let updated_ms = info.updated.unix_ms();
        let entry = codec::entry(updated_ms, info.listing(id));
        Ok(StoredListing {
            updated_ms,
            user: info.header.user.clone(),
            cwd: normalise_path(info.header.cwd_or_empty()),
            title: fold_case(info.title.as_deref().unwrap_or_default()),
            body: codec::encode(&entry, StoreLocation::Listing(&self.tenant))?,
        })
    }

    /// `None` if the listing is damaged. The session's next prompt writes it again.
    pub(super) fn decode_listing(&self, body: &str) -> Result<Option<SessionSummary>> {
        match codec::decode::<Listing>(body, StoreLocation::Listing(&self.tenant)) {
            Err(error) if error.code() == ErrorCode::Damaged => {
                tracing::warn!(tenant = %self.tenant, %error, "a session cannot be listed");
                Ok(None)
            }
            decoded => Ok(Some(decoded?.data.into())),
        }
    }
}

/// The catalog.
impl TenantStore {
    /// The stored catalog. It is empty if the tenant has none.
    pub async fn catalog(&self) -> Result<(CatalogId, CatalogState)> {
        Ok(self.changed_catalog(CatalogId::default()).await?.unwrap_or_default())
    }

    /// The stored catalog, unless it is the one that is `known`.
    pub async fn changed_catalog(
        &self,
        known: CatalogId,
    ) -> Result<Option<(CatalogId, CatalogState)>> {
        let Some(mut stored) = self.raw_catalog(known).await? else { return Ok(None) };
        loop {
            match self.decode_catalog(&stored).await {
                // A catalog's texts can be freed as soon as another has replaced it.
                Err(error) if error.code() == ErrorCode::Damaged => {
                    let message =
                        format!("{error}, or replace the catalog with `onbook plugin repair`");
                    let replacement = self.raw_catalog(stored.id).await?;
                    stored = replacement.ok_or(Error::new(ErrorCode::Damaged, message))?;
                }
                decoded => return decoded.map(|state| Some((stored.id, state))),
            }
        }
    }

    /// The id of the stored catalog, if that is damaged.
    pub(crate) async fn damaged_catalog(&self) -> Result<Option<CatalogId>> {
        let Some(stored) = self.raw_catalog(CatalogId::default()).await? else { return Ok(None) };
        match self.decode_catalog(&stored).await {
            Err(error) if error.code() == ErrorCode::Damaged => Ok(Some(stored.id)),
            decoded => decoded.map(|_| None),
        }
    }

    /// Stores `state` as the generation after `previous`, and gives it back as it was stored. That keeps the
    /// state that it has `replaced`, if that is known. `None` if the store has another catalog by now.
    pub async fn put_catalog(
        &self,
        previous: CatalogId,
        replaced: Option<&CatalogState>,
        mut state: CatalogState,
    ) -> Result<Option<(CatalogId, CatalogState)>> {
        let mut texts = Vec::new();
        if let Some(replaced) = replaced {
            let limit = self.keep_generations;
            texts.extend(generations::keep(&mut state, replaced, previous.generation, limit)?);
        }
        state.past.committed_ms = self.clock.now().unix_ms();
        state.past.rollbacks.note_commit(previous.generation + 1, state.past.committed_ms);
        let entry = self.entry(codec::extract_texts(state.clone(), LARGE, &mut texts));
        let catalog = codec::encode_catalog(&self.tenant, previous.generation + 1, &entry)?;
        let id = catalog.id;
        match self
            .deadline
            .write(self.store.put_catalog(&self.tenant, previous, catalog, texts))
            .await
        {
            Err(StoreError::CatalogMoved) => Ok(None),
            result => Ok(result.map(|()| Some((id, state)))?),
        }
    }

    async fn raw_catalog(&self, known: CatalogId) -> StoreResult<Option<StoredCatalog>> {
        self.deadline.read(self.store.catalog(&self.tenant, known)).await
    }

    async fn decode_catalog(&self, stored: &StoredCatalog) -> Result<CatalogState> {
        let entry = codec::decode_catalog(&self.tenant, stored)?;
        let mut state = entry.map(|entry| entry.data).unwrap_or_default();
        let location = StoreLocation::Catalog(&self.tenant, stored.id.generation);
        self.resolve(&mut state, location).await?;
        Ok(state)
    }
}

/// Usage.
impl TenantStore {
    /// The totals by day, then user, session and model.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageTotal>> {
        if let Some((from, to)) = query.from.zip(query.to).filter(|(from, to)| from > to) {
            return Err(Error::invalid(format!("{from} is after {to}: swap the two days")));
        }
        let read = self.store.usage(&self.tenant, query, MAX_USAGE_TOTALS + 1);
        let mut totals = self.deadline.read(read).await?;
        if totals.len() > MAX_USAGE_TOTALS {
            let message =
                format!("a query may give {MAX_USAGE_TOTALS} totals: ask for fewer days or groups");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        totals.sort_unstable();
        Ok(totals)
    }

    /// What the tenant, or one of its users, has spent on these days.
    pub async fn spent(&self, user: Option<&str>, days: Range<Day>) -> Result<Spending> {
        Ok(self.deadline.read(self.store.spent(&self.tenant, user, days)).await?)
    }

    /// See [`MaintenanceStore::erase_user`](crate::ports::MaintenanceStore::erase_user).
    pub(crate) async fn erase_user(
        &self,
        user: &str,
        forks: &[SessionId],
    ) -> Result<Vec<SessionId>> {
        Ok(self.deadline.write(self.store.erase_user(&self.tenant, user, forks)).await?)
    }
}

/// Documents and bundles.
impl TenantStore {
    /// Stores a document, replacing any other with its key.
    pub async fn put_document<T: Document>(&self, key: String, document: &T) -> Result<()> {
        let body = codec::encode(&self.entry(document), self.document_location::<T>(&key))?;
        self.put_raw(T::COLLECTION, key, Some(body)).await
    }

    /// The same for a document that keeps its time.
    pub(crate) async fn put_entry<T: Document>(&self, key: String, entry: &Entry<T>) -> Result<()> {
        let body = codec::encode(entry, self.document_location::<T>(&key))?;
        self.put_raw(T::COLLECTION, key, Some(body)).await
    }

    pub async fn delete_document<T: Document>(&self, key: String) -> Result<()> {
        self.put_raw(T::COLLECTION, key, None).await
    }

    /// Keys and documents by descending key, starting below `before`.
    pub async fn documents<T: Document>(
        &self,
        before: Option<String>,
        limit: usize,
    ) -> Result<Vec<(String, Entry<T>)>> {
        let read = self.store.documents(&self.tenant, T::COLLECTION, before, limit);
        let decode = |(key, body): (String, String)| {
            codec::decode(&body, self.document_location::<T>(&key)).map(|entry| (key, entry))
        };
        self.deadline.read(read).await?.into_iter().map(decode).collect()
    }

    /// Its parts need no checksum, since they are stored under their hashes.
    pub(crate) async fn put_bundle(&self, content: Hash, bundle: &Bundle) -> Result<()> {
        for (key, body) in bundle.documents(content) {
            self.put_raw(Bundle::COLLECTION, key, Some(body)).await?;
        }
        Ok(())
    }

    /// `None` if the bundle or one of its parts is missing or altered.
    pub(crate) async fn bundle(&self, content: Hash) -> Result<Option<Bundle>> {
        let Some(hashes) = self.bundle_parts(content).await? else { return Ok(None) };
        let mut whole = String::new();
        for hash in hashes {
            match self.bundle_document(&hash).await? {
                Some(part) if Hash::of(part.as_bytes()).to_string() == hash => whole += &part,
                _ => return Ok(None),
            }
        }
        Ok(Some(Bundle(whole)))
    }

    /// The keys of a stored bundle's parts.
    pub async fn bundle_parts(&self, content: Hash) -> Result<Option<Vec<String>>> {
        let list = self.bundle_document(&Bundle::key(content)).await?;
        Ok(list.map(|list| list.split(' ').map(str::to_owned).collect()))
    }

    async fn bundle_document(&self, key: &str) -> Result<Option<String>> {
        // Keys hold no NUL, so none lies between `key` and this one.
        let before = Some(format!("{key}\u{1}"));
        let read = self.store.documents(&self.tenant, Bundle::COLLECTION, before, 1);
        let found = self.deadline.read(read).await?.pop();
        Ok(found.filter(|(found, _)| found == key).map(|(_, text)| text))
    }

    async fn put_raw(
        &self,
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> Result<()> {
        Ok(self
            .deadline
            .write(self.store.put_document(&self.tenant, collection, key, body))
            .await?)
    }

    pub(super) fn document_location<'a, T: Document>(&'a self, key: &'a str) -> StoreLocation<'a> {
        StoreLocation::Document { tenant: &self.tenant, collection: T::COLLECTION, key }
    }
}

/// Adds the session's id to a store's error.
pub fn session_error(id: &SessionId) -> impl Fn(StoreError) -> Error {
    move |error| Error::from(error).context(format_args!("session {id}"))
}

pub fn session_damaged(id: &SessionId) -> impl Fn(ReplayError) -> Error {
    move |error| damaged(format!("in session {id}, {error}"))
}

/// Stores compare bytes, so equal paths must be spelt alike.
fn normalise_path(path: &Path) -> PathBuf {
    path.components().collect()
}

/// Converting to capitals first makes `ß` equal to `ss`, and a final sigma equal to any other.
fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
