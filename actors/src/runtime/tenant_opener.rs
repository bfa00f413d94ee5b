//! Opens tenants, for the host and for turns that are resumed.

use std::sync::Arc;

use onbook_protocol::{Error, ErrorCode, Result, TenantId};

use super::{tenant::TenantHandle, tenant_registry::TenantRegistry};
use crate::{
    config::{RuntimeDeps, TenantConfig, TenantDefaults},
    guard::guarded,
    limiter::RuntimeLimiter,
    plugins::ConfigChange,
    session::SessionLru,
    workers::Workers,
};

#[derive(Clone)]
pub struct TenantOpener {
    pub deps: Arc<RuntimeDeps>,
    pub workers: Arc<Workers>,
    pub limiter: Arc<RuntimeLimiter>,
    pub lru: Arc<SessionLru>,
    pub defaults: Arc<dyn TenantDefaults>,
    pub registry: Arc<TenantRegistry>,
}

impl TenantOpener {
    /// Also returns whether this call has opened the tenant, and so has applied `change`.
    pub async fn get_or_open(
        &self,
        id: &TenantId,
        change: Option<ConfigChange>,
    ) -> Result<(TenantHandle, bool)> {
        let mut is_opener = false;
        let open = || {
            is_opener = true;
            self.clone().open(id.clone(), change.clone())
        };
        let tenant = self.registry.get_or_open(id, open).await?;
        Ok((tenant, is_opener))
    }

    /// The settings that a tenant would be opened with now.
    pub async fn resolve(&self, id: &TenantId) -> Result<TenantConfig> {
        guarded(self.deps.config.settings.io_timeout, self.defaults.of(id)).await.map_err(
            |error| {
                Error::new(
                    ErrorCode::Internal,
                    format!("the resolver {error} for tenant {id}; try again"),
                )
            },
        )?
    }

    async fn open(self, id: TenantId, change: Option<ConfigChange>) -> Result<TenantHandle> {
        let mut config = self.resolve(&id).await?;
        if let Some(change) = change {
            change(&mut config);
        }
        TenantHandle::open(id, config, self.deps, (self.workers, self.limiter, self.lru)).await
    }
}
