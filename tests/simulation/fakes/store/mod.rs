//! The store: [`Memory`] behind faults. The checks see each write at the moment that it is stored.

mod passthrough;
mod turns;

use std::sync::Arc;

use onbook::{Memory, TenantId, async_trait};
use onbook_actors::ports::{
    Batch, CatalogId, Lease, ListQuery, LogRange, SessionKey, Store, StoreError, StoreResult,
    StoredCatalog, StoredLog,
};
use onbook_protocol::{Hash, Text};
use tokio::time::{Instant, sleep};

use super::FakePorts;
use crate::{
    checks::{
        loading,
        mutations::{self, CatalogWrite},
        rounds,
        writes::{self, AppendTimer, LogWrite},
    },
    faults::{InjectedFailure, PortCall, hang, should_fail, with_faults},
    operations::Client,
    random::{millis_below, one_in},
    trace::cover,
    world::{IO_TIMEOUT, TICK, options, reference, tenant_name, versions, world},
};

#[async_trait]
impl Store for FakePorts {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        let log_write = LogWrite::new(self.process.id, key, &batch);
        let create = async {
            let lease = connection(self)?.create(key, batch).await?;
            reference(|reference| writes::session_created(reference, &log_write));
            Ok(lease)
        };
        let lease = write(self, PortCall::CreateSession, create).await?;
        if self.process.is_serving() {
            reference(|it| loading::created(it, &key.session, self.process.id, lease));
        }
        Ok(lease)
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        reference(|it| loading::claim_started(it, &key.session, self.process.id));
        let claim = async {
            // Gives the last owner's actors time to be dropped, which takes less than a tick.
            sleep(TICK).await;
            let lease = connection(self)?.claim(key).await?;
            let project = versions(tenant_name(&key.tenant), |versions| versions.project);
            reference(|it| loading::restoring(it, &key.session, self.process.id, project));
            if reference(|it| loading::has_turns_to_resume(it, &key.session, self.process.id)) {
                Client::subscribe_soon(self.process.id, tenant_name(&key.tenant), &key.session);
            }
            Ok(lease)
        };
        let lease = write(self, PortCall::ClaimSession, claim).await?;
        if self.process.is_serving() {
            reference(|it| loading::claimed(it, &key.session, self.process.id, lease));
        }
        Ok(lease)
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        let log_write = LogWrite::new(self.process.id, key, &batch);
        if self.process.is_alive() {
            reference(|reference| writes::append_started(reference, &log_write, lease));
        }
        let _timer = AppendTimer::start(&key.session, &batch.records);
        let ports = self.clone();
        let key = key.clone();
        let append = async move {
            if let Err(error) = connection(&ports)?.append(&key, lease, batch).await {
                trace!("{} is refused: {error:?}", key.session);
                if matches!(error, StoreError::CatalogMoved) {
                    cover("generation check refused a request");
                }
                return Err(error);
            }
            reference(|reference| writes::append_stored(reference, &log_write));
            Ok(())
        };
        write_maybe_late(self, PortCall::Append, append).await
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        reference(|reference| loading::released(reference, &key.session, lease));
        let release = async { connection(self)?.release(key, lease).await };
        write(self, PortCall::ReleaseSession, release).await
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        write(self, PortCall::DeleteSession, async { connection(self)?.delete(key).await }).await
    }

    async fn read(&self, key: &SessionKey, range: LogRange) -> StoreResult<StoredLog> {
        // This is how an append that may have been stored finds out whether it was.
        let _timer =
            matches!(range, LogRange::After(1..)).then(|| AppendTimer::start(&key.session, &[]));
        let reading = async { connection(self)?.read(key, range).await };
        let log = read(self, PortCall::ReadLog, reading).await?;
        reference(|it| loading::log_read(it, &key.session, self.process.id));
        Ok(log)
    }

    async fn list(&self, tenant: &TenantId, page: ListQuery) -> StoreResult<Vec<String>> {
        let reading = async { connection(self)?.list(tenant, page).await };
        read(self, PortCall::ReadListing, reading).await
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        read(self, PortCall::ReadListing, async { connection(self)?.listing(key).await }).await
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        let reading = async { connection(self)?.texts(tenant, hashes).await };
        read(self, PortCall::ReadTexts, reading).await
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>> {
        if world(|world| world.faults.catalog_outages > 0) {
            return Err(unavailable());
        }
        let reading = async { connection(self)?.catalog(tenant, known).await };
        read(self, PortCall::ReadCatalog, reading).await
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let name = tenant_name(tenant);
        let id = catalog.id;
        let ports = self.clone();
        let tenant = tenant.clone();
        let put = async move {
            connection(&ports)?
                .put_catalog(&tenant, previous, catalog.clone(), texts.clone())
                .await?;
            let allows_commands = options().allows_commands(name);
            let plugin_versions = versions(name, |versions| versions.plugins);
            let process = ports.process.id;
            let write = CatalogWrite {
                tenant: name,
                process,
                catalog,
                texts,
                allows_commands,
                plugin_versions,
            };
            reference(|reference| mutations::catalog_stored(reference, write));
            Ok(())
        };
        write_maybe_late(self, PortCall::StoreCatalog, put).await?;
        reference(|it| rounds::catalog_committed(it, name, self.process.id, id));
        Ok(())
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        connection(self)?.purge(tenant).await
    }

    async fn close(&self) {
        if let Ok(connection) = connection(self) {
            connection.close().await;
        }
    }
}

async fn read<T>(
    ports: &FakePorts,
    call: PortCall,
    work: impl Future<Output = StoreResult<T>>,
) -> StoreResult<T> {
    with_faults(&ports.process, call, work).await.unwrap_or_else(|_| Err(unavailable()))
}

async fn write<T>(
    ports: &FakePorts,
    call: PortCall,
    work: impl Future<Output = StoreResult<T>>,
) -> StoreResult<T> {
    match with_faults(&ports.process, call, work).await {
        Ok(result) => return result,
        Err(InjectedFailure { took_effect: true }) => cover("uncertain write that was stored"),
        Err(_) if one_in(2) => cover("uncertain write that was lost"),
        Err(_) => return Err(unavailable()),
    }
    Err(StoreError::Uncertain("simulated".to_owned()))
}

/// A write that may also be stored after the runtime has stopped waiting for it.
async fn write_maybe_late(
    ports: &FakePorts,
    call: PortCall,
    work: impl Future<Output = StoreResult<()>> + Send + 'static,
) -> StoreResult<()> {
    if !(should_fail() && one_in(6)) {
        return write(ports, call, work).await;
    }
    trace!("{} is late with {call:?}", ports.process);
    let delay = sleep(IO_TIMEOUT + millis_below(40));
    tokio::spawn(async {
        delay.await;
        if work.await.is_ok() {
            cover("late write");
        }
    });
    hang(call, Instant::now() + IO_TIMEOUT).await
}

fn connection(ports: &FakePorts) -> StoreResult<Arc<Memory>> {
    ports.process.connection().ok_or_else(unavailable)
}

fn unavailable() -> StoreError {
    StoreError::Unavailable("simulated".to_owned())
}
