//! The workers and the open tenants of one runtime.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use onbook_protocol::{Error, ErrorCode, Result, SessionId, TenantId};
use tokio::{sync::oneshot, time::timeout};

use super::{roster::Roster, summons, tenant::TenantHandle};
use crate::{
    host::{RuntimeDeps, Share, TenantConfig, TenantDefaults, Traffic, guarded},
    log::{Expired, TenantStore},
    realm::{Realm, shut_down},
    session::Census,
    worker::{Threads, Workers},
};

/// A change to a tenant's settings.
pub type ConfigChange = Arc<dyn Fn(&mut TenantConfig) + Send + Sync>;

/// Dropping this stops the actors where they stand, which is as safe as a crash.
pub struct Engine {
    host: Arc<RuntimeDeps>,
    workers: Arc<Workers>,
    traffic: Arc<Traffic>,
    census: Arc<Census>,
    defaults: Arc<dyn TenantDefaults>,
    tenants: Arc<Roster>,
}

impl Engine {
    pub fn start(
        host: RuntimeDeps,
        defaults: Arc<dyn TenantDefaults>,
        threads: Threads,
    ) -> Result<Self> {
        let host = Arc::new(host);
        let workers = Arc::new(Workers::start(&host, threads)?);
        let limits = &host.settings.limits;
        let traffic = Traffic::new(limits, workers.count()).into();
        let census = Census::new(limits.live_sessions).into();
        let tenants = Arc::new(Roster::new(limits.idle_tenants));
        if host.store.cluster().is_some() {
            let attending = summons::attend(host.clone(), tenants.clone());
            workers.run(|_| drop(actix::spawn(attending)));
        }
        Ok(Self { host, workers, traffic, census, defaults, tenants })
    }

    /// Opens a tenant if it is not open, and applies `change` to its settings: to those that it
    /// has or, with `reset`, to those that it would be opened with now.
    pub async fn tenant(
        &self,
        id: TenantId,
        change: Option<ConfigChange>,
        reset: bool,
    ) -> Result<TenantHandle> {
        let mut is_opener = false;
        let open = || {
            is_opener = true;
            self.opening(id.clone(), change.clone())
        };
        let tenant = self.tenants.get_or_open(&id, open).await?;
        if is_opener || (change.is_none() && !reset) {
            return Ok(tenant);
        }
        let (_resetting, defaults) = match reset {
            true => {
                let turn = tenant.realm().resetting.lock().await;
                (Some(turn), Some(resolve(&*self.defaults, &id, &self.host).await?))
            }
            false => (None, None),
        };
        let configure = |config: &mut TenantConfig| {
            defaults.into_iter().for_each(|defaults| *config = defaults);
            change.iter().for_each(|change| change(config));
        };
        tenant.configure(configure).await?;
        Ok(tenant.clone())
    }

    /// Deletes a tenant with all its data. Once begun, this goes on if its future is dropped.
    pub async fn delete_tenant(&self, id: TenantId) -> Result<()> {
        // The host may have forgotten the tenant already, so its resolver may refuse.
        let resolved = match self.tenants.if_open(&id) {
            Some(tenant) => Some(tenant.config()),
            None => resolve(&*self.defaults, &id, &self.host).await.ok().map(Arc::new),
        };
        let (tenant, deleting) = self.tenants.take(&id).await?;
        let (host, (reply, answer)) = (self.host.clone(), oneshot::channel());
        let delete = async move {
            if let Some(tenant) = &tenant {
                tenant.retire().await;
            }
            let config = tenant.map(|tenant| tenant.config()).or(resolved);
            let erased = erase(&host, &id, config.as_deref()).await;
            drop(deleting);
            reply.send(erased)
        };
        self.workers.run(|_| drop(actix::spawn(delete)));
        answer.await.map_err(|_| shut_down())?
    }

    pub async fn stored_tenants(&self) -> Result<Vec<TenantId>> {
        let deadline = self.host.settings.io_timeout;
        Ok(timeout(deadline, self.host.store.tenants()).await.map_err(|_| silence(deadline))??)
    }

    /// A tenant's view of the store, whether it is open or not.
    pub fn archive(&self, id: &TenantId) -> Arc<TenantStore> {
        self.tenants.if_open(id).map(|tenant| tenant.realm().archive.clone()).unwrap_or_else(|| {
            let share = Share::new(id.clone(), self.traffic.clone());
            TenantStore::new(id.clone(), &self.host, share.into()).into()
        })
    }

    /// Deletes a tenant's old sessions, and then what its catalog no longer needs.
    pub async fn expire(
        &self,
        id: &TenantId,
        age: Duration,
        is_dry_run: bool,
        mut progress: impl FnMut(Expired),
    ) -> Result<Expired> {
        let archive = self.archive(id);
        let tell = |gone: &[SessionId], so_far| {
            self.tenants.if_open(id).inspect(|tenant| tenant.forget(gone));
            progress(so_far);
        };
        let expired = archive.expire(age, is_dry_run, tell).await?;
        if is_dry_run {
            return Ok(expired);
        }
        let (generation, state) = archive.catalog(0).await?.unwrap_or_default();
        let mut used =
            self.tenants.if_open(id).map(|it| it.realm().holds.held()).unwrap_or_default();
        used.extend(state.plugins.iter().filter_map(|plugin| plugin.copy.clone()));
        archive.free_unused(generation, state).await?;
        // A sweep that is late goes on by itself.
        let _ =
            timeout(self.host.settings.io_timeout, self.host.files.sweep_plugins(id, used)).await;
        Ok(expired)
    }

    fn opening(
        &self,
        id: TenantId,
        change: Option<ConfigChange>,
    ) -> impl Future<Output = Result<TenantHandle>> + use<> {
        let (host, workers, defaults) =
            (self.host.clone(), self.workers.clone(), self.defaults.clone());
        let (traffic, census) = (self.traffic.clone(), self.census.clone());
        async move {
            let mut config = resolve(&*defaults, &id, &host).await?;
            change.iter().for_each(|change| change(&mut config));
            TenantHandle::open(Realm::new(id, host, config, traffic), workers, census).await
        }
    }

    /// Whether a tenant is open, or is being opened or deleted.
    pub fn has_tenant(&self, id: &TenantId) -> bool {
        self.tenants.has(id)
    }

    pub fn host(&self) -> &RuntimeDeps {
        &self.host
    }

    /// Cancels running turns, lets them store what they have, and closes the store.
    pub async fn shutdown(&self) -> Result<()> {
        let tenants = self.tenants.close();
        let deadline = self.host.settings.io_timeout;
        let sessions = timeout(deadline, join_all(tenants.iter().map(TenantHandle::close))).await;
        self.tenants.clear();
        self.workers.stop();
        let rest = async { tokio::join!(self.workers.stopped(), self.host.store.close()) };
        sessions.and(timeout(deadline, rest).await).map(drop).map_err(|_| {
            let message = format!("the last answers may not be stored: gave up after {deadline:?}");
            Error::new(ErrorCode::StoreUnavailable, message)
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tenants.close().iter().for_each(TenantHandle::refuse_calls);
        self.tenants.clear();
        self.workers.stop();
    }
}

async fn resolve(
    defaults: &dyn TenantDefaults,
    id: &TenantId,
    host: &RuntimeDeps,
) -> Result<TenantConfig> {
    guarded(host.settings.io_timeout, defaults.of(id)).await.map_err(|mishap| {
        Error::new(ErrorCode::Internal, format!("the resolver {mishap} for tenant {id}; try again"))
    })?
}

/// The files go first: a process that opens the tenant in between would store them again.
async fn erase(host: &RuntimeDeps, id: &TenantId, config: Option<&TenantConfig>) -> Result<()> {
    let named = config.filter(|config| config.is_workspace_named);
    let spared = named.and_then(|config| config.workspace.as_deref());
    let erasing = async {
        host.files.erase_tenant(id, spared).await?;
        Ok(host.store.purge(id).await?)
    };
    let deadline = host.settings.io_timeout;
    let erased = timeout(deadline, erasing).await.unwrap_or_else(|_| Err(silence(deadline)));
    erased.map_err(|cause| {
        let message = format!("tenant {id} may be partly deleted, so delete it again: {cause}");
        Error::new(cause.code(), message)
    })
}

fn silence(deadline: Duration) -> Error {
    Error::new(ErrorCode::StoreUnavailable, format!("no answer within {deadline:?}"))
}
