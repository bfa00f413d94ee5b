//! The handles with which a tenant's actors reach the store, the files and the newest snapshot.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use onbook_protocol::{Error, ErrorCode, McpServer, Result, SessionId, TenantId};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{barrier::LiveSession, snapshot::TenantSnapshot};
use crate::{
    config::{QuotaHolder, QuotaLimit, RuntimeDeps, Settings, TenantConfig},
    limiter::{RuntimeLimiter, TenantLimiter, TurnPermit},
    metrics::Metrics,
    ports::{Model, StoreError},
    store::TenantStore,
};

/// More permits than there can ever be calls to the files port.
const FILE_CALLS: u32 = 1 << 28;

/// The tenant's session registry, as the modules below it see it.
pub trait SessionIndex: Send + Sync {
    /// The sessions in memory, including those that are being opened.
    fn live(&self) -> Vec<Arc<dyn LiveSession>>;

    /// The MCP servers that a client gave for one session.
    fn client_servers(&self, session: &SessionId) -> Arc<[McpServer]>;
}

pub struct TenantDeps {
    pub runtime: Arc<RuntimeDeps>,
    pub store: Arc<TenantStore>,
    pub sessions: Arc<dyn SessionIndex>,
    pub metrics: Arc<Metrics>,
    pub limiter: Arc<TenantLimiter>,
    /// Cancelled when the tenant's deletion begins.
    pub deleted: CancellationToken,
    snapshots: watch::Receiver<Arc<TenantSnapshot>>,
    /// Each call to the files port holds a permit, so that a deletion can wait for all of them.
    file_calls: Semaphore,
}

impl TenantDeps {
    /// Also returns the channel on which the plugin service publishes snapshots.
    pub fn new(
        id: TenantId,
        runtime: Arc<RuntimeDeps>,
        config: TenantConfig,
        limiter: Arc<RuntimeLimiter>,
        sessions: Arc<dyn SessionIndex>,
    ) -> (Arc<Self>, watch::Sender<Arc<TenantSnapshot>>) {
        let limiter = Arc::new(TenantLimiter::new(id.clone(), limiter));
        let store = Arc::new(TenantStore::new(id.clone(), &runtime, limiter.clone()));
        let first = TenantSnapshot::unloaded(
            id,
            runtime.config.clone(),
            runtime.rules(),
            config,
            store.interner.clone(),
        );
        let (publisher, snapshots) = watch::channel(first.into());
        let deps = Self {
            metrics: Metrics::for_tenant(&runtime.metrics),
            runtime,
            store,
            sessions,
            limiter,
            deleted: CancellationToken::new(),
            snapshots,
            file_calls: Semaphore::new(FILE_CALLS as usize),
        };
        (deps.into(), publisher)
    }

    pub fn id(&self) -> &TenantId {
        &self.store.tenant
    }

    pub fn settings(&self) -> &Settings {
        &self.runtime.config.settings
    }

    /// The newest snapshot that the plugin service has published.
    pub fn snapshot(&self) -> Arc<TenantSnapshot> {
        self.snapshots.borrow().clone()
    }

    /// When a wait for convergence that starts now must end.
    pub fn convergence_deadline(&self) -> Instant {
        Instant::now() + self.settings().convergence_timeout
    }

    pub fn admit_turn(&self) -> Result<TurnPermit> {
        self.check_not_draining()?;
        self.limiter.admit_turn(self.snapshot().config.max_concurrent_turns)
    }

    pub fn check_not_draining(&self) -> Result<()> {
        if self.runtime.is_draining() {
            let message =
                "the runtime is shutting down and starts no turn; send the prompt again later";
            return Err(Error::new(ErrorCode::ShutDown, message));
        }
        Ok(())
    }

    /// Refuses a request to `model` once a quota of the tenant or of `user` is spent. It asks the store
    /// each time, since other processes spend from the same quotas.
    pub async fn check_quotas(&self, user: Option<&str>, model: &dyn Model) -> Result<()> {
        for quota in &self.snapshot().config.quotas {
            let holder = match (quota.holder, user) {
                (QuotaHolder::Tenant, _) => None,
                (QuotaHolder::EachUser, Some(user)) => Some(user),
                (QuotaHolder::EachUser, None) => continue,
            };
            if matches!(quota.limit, QuotaLimit::Cost(_)) && model.options().price.is_none() {
                return Err(Error::invalid(format!(
                    "{quota} cannot count the model {}, which has no price; the host must give it one",
                    model.name()
                )));
            }
            let (first, renewal) = quota.period.around(self.runtime.clock.now().into());
            quota.check(self.store.spent(holder, first..renewal).await?, renewal)?;
        }
        Ok(())
    }

    /// The error for a call that comes after the tenant was deleted or the runtime stopped.
    pub fn closed_error(&self) -> Error {
        if self.deleted.is_cancelled() { StoreError::Purged.into() } else { shut_down() }
    }

    /// Waits for the calls to the files and the store that are under way, and refuses new ones.
    pub async fn close_io(&self) {
        let files = async {
            let _all = self.file_calls.acquire_many(FILE_CALLS).await;
            self.file_calls.close();
        };
        tokio::join!(files, self.limiter.close_store());
    }

    /// The folder that the tenant is confined to.
    pub fn workspace(&self) -> Option<PathBuf> {
        self.snapshot().config.workspace.tenant_boundary().map(Path::to_owned)
    }

    /// Puts the timeout on a call to the files port.
    pub async fn file_io<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.file_io_within(self.settings().io_timeout, call).await
    }

    pub async fn file_io_within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _permit = self.file_calls.acquire().await.map_err(|_| self.closed_error())?;
        timeout(limit, call).await.unwrap_or_else(|_| {
            let message = format!("the file system did not answer within {limit:?}");
            Err(Error::new(ErrorCode::FileUnavailable, message))
        })
    }
}

pub fn shut_down() -> Error {
    Error::new(ErrorCode::ShutDown, "the runtime has shut down")
}
