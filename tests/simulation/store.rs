//! The store port: [`Memory`] behind faults. The checks see each write at the moment it lands.

use std::{ops::Range, sync::Arc};

use onbook::{Day, Memory, SessionId, TenantId, UsageQuery, UsageTotal, async_trait};
use onbook_actors::ports::{
    Batch, CatalogReferences, DocumentStore, ExpiryCandidate, Lease, ListQuery, LogRange,
    MaintenanceStore, SessionKey, Store, StoreError, StoreResult, StoredCatalog, StoredLog,
    StoredToken, TokenCounts, TokenStore, UsageStore,
};
use onbook_protocol::{Generation, Hash, Text};
use tokio::time::{Instant, sleep};

use crate::{
    checks::{Stopwatch, Write},
    faults::{Broke, disturb, hang, strikes},
    ports::Ports,
    trace::reach,
    world::{IO_TIMEOUT, TICK, millis_below, one_in, reference, world},
};

impl Ports {
    async fn reading<T>(
        &self,
        what: &str,
        call: impl Future<Output = StoreResult<T>>,
    ) -> StoreResult<T> {
        disturb(&self.0, what, IO_TIMEOUT, call).await.unwrap_or_else(|_| Err(unavailable()))
    }

    async fn writing<T>(
        &self,
        what: &str,
        call: impl Future<Output = StoreResult<T>>,
    ) -> StoreResult<T> {
        match disturb(&self.0, what, IO_TIMEOUT, call).await {
            Ok(result) => return result,
            Err(Broke { took_effect: true }) => reach("uncertain write that landed"),
            Err(_) if one_in(2) => reach("uncertain write that was lost"),
            Err(_) => return Err(unavailable()),
        }
        Err(StoreError::Uncertain("simulated".to_owned()))
    }

    /// A write that may also land after the runtime has stopped waiting for it.
    async fn straggling(
        &self,
        what: &str,
        call: impl Future<Output = StoreResult<()>> + Send + 'static,
    ) -> StoreResult<()> {
        if !(strikes() && one_in(6)) {
            return self.writing(what, call).await;
        }
        note!("{} is late with {what}", self.0);
        let lateness = sleep(IO_TIMEOUT + millis_below(40));
        tokio::spawn(async {
            lateness.await;
            call.await.inspect(|()| reach("late write"))
        });
        hang(what, Instant::now() + IO_TIMEOUT).await
    }

    fn data(&self) -> StoreResult<Arc<Memory>> {
        self.0.connection().ok_or_else(unavailable)
    }

    fn arrive(&self, key: &SessionKey, lease: Lease, replays: bool) {
        if self.0.is_serving() {
            reference(|reference| reference.arrived(&key.session, self.0.id, lease, replays));
        }
    }
}

#[async_trait]
impl Store for Ports {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        let write = world(|world| Write::new(world, &key.session, &batch));
        let create = async {
            let lease = self.data()?.create(key, batch).await?;
            reference(|reference| reference.created(write));
            Ok(lease)
        };
        self.writing("a creation", create).await.inspect(|lease| self.arrive(key, *lease, false))
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        let claim = async {
            // The actors of the last owner are dropped in the instant in which it lets go.
            sleep(TICK).await;
            self.data()?.claim(key).await
        };
        self.writing("a claim", claim).await.inspect(|lease| self.arrive(key, *lease, true))
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        let write = world(|world| Write::new(world, &key.session, &batch));
        if self.0.is_alive() {
            reference(|reference| reference.appending(&write, lease));
        }
        let _stopwatch = Stopwatch::start(&key.session);
        let (ports, key) = (self.clone(), key.clone());
        let append = async move {
            let result = ports.data()?.append(&key, lease, batch).await;
            match &result {
                Ok(()) => world(|world| world.reference.appended(write, world.on_stale)),
                Err(StoreError::CatalogMoved) => reach("fence held a request back"),
                Err(_) => {}
            }
            result.inspect_err(|error| note!("{} is refused: {error:?}", key.session))
        };
        self.straggling("an append", append).await
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        reference(|reference| reference.left(&key.session, lease));
        self.writing("a release", async { self.data()?.release(key, lease).await }).await
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        self.writing("a deletion", async { self.data()?.delete(key).await }).await
    }

    async fn read(&self, key: &SessionKey, span: LogRange) -> StoreResult<StoredLog> {
        self.reading("reading a log", async { self.data()?.read(key, span).await }).await
    }

    async fn list(&self, tenant: &TenantId, page: ListQuery) -> StoreResult<Vec<String>> {
        self.reading("a listing", async { self.data()?.list(tenant, page).await }).await
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        self.reading("reading texts", async { self.data()?.texts(tenant, hashes).await }).await
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: Generation,
    ) -> StoreResult<Option<StoredCatalog>> {
        if world(|world| world.outages > 0) {
            return Err(unavailable());
        }
        let read = async { self.data()?.catalog(tenant, known).await };
        self.reading("reading the catalog", read).await
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let (ports, tenant, generation) = (self.clone(), tenant.clone(), catalog.generation);
        let put = async move {
            ports.data()?.put_catalog(&tenant, catalog.clone(), texts.clone()).await?;
            reference(|reference| reference.catalog_stored(&catalog, &texts));
            Ok(())
        };
        self.straggling("storing the catalog", put).await?;
        reference(|reference| reference.committed(self.0.id, generation));
        Ok(())
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        self.reading("a listing", async { self.data()?.listing(key).await }).await
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        self.data()?.purge(tenant).await
    }

    async fn close(&self) {
        if let Ok(data) = self.data() {
            data.close().await;
        }
    }
}

#[async_trait]
impl UsageStore for Ports {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        self.data()?.usage(tenant, query, limit).await
    }

    async fn spent(&self, tenant: &TenantId, days: Range<Day>) -> StoreResult<u64> {
        self.data()?.spent(tenant, days).await
    }
}

#[async_trait]
impl TokenStore for Ports {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        self.data()?.add_token(hash, token).await
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        self.data()?.token(hash).await
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        self.data()?.tokens(tenant).await
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        self.data()?.revoke_token(tenant, id).await
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        self.data()?.token_counts().await
    }
}

#[async_trait]
impl DocumentStore for Ports {
    async fn put_document(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        self.data()?.put_document(tenant, shelf, key, body).await
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        self.data()?.documents(tenant, shelf, before, limit).await
    }
}

#[async_trait]
impl MaintenanceStore for Ports {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        self.data()?.tenants().await
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        self.data()?.expiry_candidates(tenant, before_ms, after, limit).await
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        self.data()?.expire(tenant, sessions).await
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        self.data()?.free_unused(tenant, needed).await
    }
}

fn unavailable() -> StoreError {
    StoreError::Unavailable("simulated".to_owned())
}
