//! The workers and the open tenants of one runtime.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use onbook_protocol::{Error, ErrorCode, Result, SessionId, TenantId};
use tokio::{sync::oneshot, time::timeout};

use super::{
    cluster, due_sessions, tenant::TenantHandle, tenant_opener::TenantOpener,
    tenant_registry::TenantRegistry,
};
use crate::{
    config::{HostRules, RuntimeDeps, TenantConfig, TenantDefaults},
    limiter::{RuntimeLimiter, TenantLimiter},
    plugins::{ConfigChange, ServiceCommand},
    session::SessionLru,
    store::{
        TenantStore,
        expiry::{self, Expired},
    },
    tenant::shut_down,
    workers::{Threads, Workers},
};

/// Dropping this stops the actors at once, which is as safe as a crash.
pub struct Engine {
    deps: Arc<RuntimeDeps>,
    workers: Arc<Workers>,
    opener: Arc<TenantOpener>,
    tenants: Arc<TenantRegistry>,
    /// Numbers the resets of tenants' settings, so that the resolver's older answer never wins.
    resets: AtomicU64,
}

impl Engine {
    pub fn start(
        deps: RuntimeDeps,
        defaults: Arc<dyn TenantDefaults>,
        threads: Threads,
    ) -> Result<Self> {
        let deps = Arc::new(deps);
        let workers = Arc::new(Workers::start(&deps.config, threads)?);
        let limits = &deps.config.settings.limits;
        let limiter = RuntimeLimiter::new(limits, workers.count()).into();
        let lru = SessionLru::new(limits.live_sessions).into();
        let tenants = Arc::new(TenantRegistry::new(limits.idle_tenants));
        if let Some(cluster) = deps.store.cluster() {
            cluster.set_config_hash(deps.config_hash());
            let handling = cluster::handle_events(deps.clone(), tenants.clone());
            workers.run(|_| drop(actix::spawn(handling)));
        }
        let opener = Arc::new(TenantOpener {
            deps: deps.clone(),
            workers: workers.clone(),
            limiter,
            lru,
            defaults,
            registry: tenants.clone(),
        });
        let polled = opener.clone();
        workers.run(|_| drop(actix::spawn(due_sessions::poll(polled))));
        Ok(Self { deps, workers, opener, tenants, resets: 0.into() })
    }

    /// Opens a tenant if it is not open, and applies `change` to its settings: to those that it
    /// has or, with `reset`, to those that it would be opened with now.
    pub async fn tenant(
        &self,
        id: TenantId,
        change: Option<ConfigChange>,
        reset: bool,
    ) -> Result<TenantHandle> {
        let (tenant, is_opener) = self.opener.get_or_open(&id, change.clone()).await?;
        if is_opener || (change.is_none() && !reset) {
            return Ok(tenant);
        }
        let reset = match reset {
            true => {
                let number = self.resets.fetch_add(1, Relaxed);
                Some((number, self.opener.resolve(&id).await?.into()))
            }
            false => None,
        };
        tenant.deps.plugins.ask(|reply| ServiceCommand::Configure { reset, change, reply }).await?;
        Ok(tenant)
    }

    /// Replaces the host's rules. An open tenant takes them with its next change of settings.
    pub fn replace_rules(&self, rules: HostRules) {
        self.deps.rules.send_replace(rules.into());
        if let Some(cluster) = self.deps.store.cluster() {
            cluster.set_config_hash(self.deps.config_hash());
        }
    }

    /// Replaces the host's rules, and waits until the live sessions of every tenant follow them.
    pub async fn set_rules(&self, rules: HostRules) -> Result<()> {
        self.replace_rules(rules);
        // A tenant that starts to open from now on takes the new rules by itself.
        let follow = async |id: TenantId| {
            let Some(tenant) = self.tenants.once_open(&id).await else { return Ok(()) };
            tenant
                .deps
                .plugins
                .ask(|reply| ServiceCommand::Configure { reset: None, change: None, reply })
                .await
        };
        join_all(self.tenants.ids().into_iter().map(follow)).await.into_iter().collect()
    }

    /// Deletes a tenant with all its data. Once begun, this goes on if its future is dropped.
    pub async fn delete_tenant(&self, id: TenantId) -> Result<()> {
        // The host may have forgotten the tenant already, so its resolver may refuse.
        let resolved = match self.tenants.if_open(&id) {
            Some(tenant) => Some(tenant.config()),
            None => self.opener.resolve(&id).await.ok().map(Arc::new),
        };
        let (tenant, deleting) = self.tenants.take(&id).await?;
        let deps = self.deps.clone();
        let (reply, answer) = oneshot::channel();
        let delete = async move {
            if let Some(tenant) = &tenant {
                tenant.stop_for_deletion().await;
            }
            let config = tenant.map(|tenant| tenant.config()).or(resolved);
            let erased = erase(&deps, &id, config.as_deref()).await;
            drop(deleting);
            reply.send(erased)
        };
        self.workers.run(|_| drop(actix::spawn(delete)));
        answer.await.map_err(|_| shut_down())?
    }

    pub async fn stored_tenants(&self) -> Result<Vec<TenantId>> {
        let deadline = self.deps.config.settings.io_timeout;
        Ok(timeout(deadline, self.deps.store.tenants())
            .await
            .map_err(|_| no_answer(deadline))??)
    }

    /// A tenant's view of the store, whether it is open or not.
    pub fn store(&self, id: &TenantId) -> Arc<TenantStore> {
        self.tenants.if_open(id).map(|tenant| tenant.deps.tenant.store.clone()).unwrap_or_else(
            || {
                let limiter = TenantLimiter::new(id.clone(), self.opener.limiter.clone());
                TenantStore::new(id.clone(), &self.deps, limiter.into()).into()
            },
        )
    }

    /// Deletes a tenant's old sessions, and then what its catalog no longer needs.
    pub async fn expire(
        &self,
        id: &TenantId,
        age: Duration,
        is_dry_run: bool,
        mut progress: impl FnMut(Expired),
    ) -> Result<Expired> {
        let store = self.store(id);
        let on_write = |gone: &[SessionId], so_far| {
            if let Some(tenant) = self.tenants.if_open(id) {
                for id in gone {
                    tenant.handle(id.clone()).forget();
                }
            }
            progress(so_far);
        };
        let expired = expiry::expire_sessions(&store, age, is_dry_run, on_write).await?;
        if is_dry_run {
            return Ok(expired);
        }
        let (catalog, state) = store.catalog().await?;
        let mut used = self
            .tenants
            .if_open(id)
            .map(|it| it.deps.tenant.snapshot().copies.in_use())
            .unwrap_or_default();
        used.extend(state.copies().into_keys());
        expiry::free_unused(&store, catalog, state).await?;
        // A sweep that is late goes on by itself.
        let _ =
            timeout(self.deps.config.settings.io_timeout, self.deps.files.sweep_plugins(id, used))
                .await;
        Ok(expired)
    }

    /// Whether a tenant is open, or is being opened or deleted.
    pub fn has_tenant(&self, id: &TenantId) -> bool {
        self.tenants.has(id)
    }

    pub fn deps(&self) -> &RuntimeDeps {
        &self.deps
    }

    /// Hands resumable turns over and cancels the others, lets them store what they have, and closes
    /// the store.
    pub async fn shutdown(&self) -> Result<()> {
        let tenants = self.tenants.close();
        let deadline = self.deps.config.settings.io_timeout;
        let sessions = timeout(deadline, join_all(tenants.iter().map(TenantHandle::close))).await;
        self.tenants.clear();
        self.workers.stop();
        let rest = async { tokio::join!(self.workers.stopped(), self.deps.store.close()) };
        sessions.and(timeout(deadline, rest).await).map(drop).map_err(|_| {
            let message = format!("the last answers may not be stored: gave up after {deadline:?}");
            Error::new(ErrorCode::StoreUnavailable, message)
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for tenant in self.tenants.close() {
            tenant.deps.registry.close();
        }
        self.tenants.clear();
        self.workers.stop();
    }
}

/// The files go first: a process that opens the tenant in between would store them again.
async fn erase(deps: &RuntimeDeps, id: &TenantId, config: Option<&TenantConfig>) -> Result<()> {
    let named = config.map(|config| &config.workspace).filter(|workspace| workspace.is_named);
    let spared = named.and_then(|workspace| workspace.folder.as_deref());
    let erasing = async {
        deps.files.erase_tenant(id, spared).await?;
        Ok(deps.store.purge(id).await?)
    };
    let deadline = deps.config.settings.io_timeout;
    let erased = timeout(deadline, erasing).await.unwrap_or_else(|_| Err(no_answer(deadline)));
    erased.map_err(|cause| {
        let message = format!("tenant {id} may be partly deleted, so delete it again: {cause}");
        Error::new(cause.code(), message)
    })
}

fn no_answer(deadline: Duration) -> Error {
    Error::new(ErrorCode::StoreUnavailable, format!("no answer within {deadline:?}"))
}
