//! Each tenant's settings, from the store and the configuration file.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use onbook::{Error, ErrorCode, Resolver, Result, Runtime, TenantBuilder, TenantId, async_trait};
use tokio::sync::Mutex;

use super::{
    models,
    stored::{Shelf, Stored},
};
use crate::{
    config::{Config, Tenant, mcp},
    global::Global,
    maybe::Maybe,
};

/// How often a process that runs sessions asks whether any stored settings have changed.
const POLL: Duration = Duration::from_secs(1);
/// How many tenants catch up at once, so that one with a slow session holds back no other.
const AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Configured {
    global: Global,
    config: Arc<Config>,
    needs_model: bool,
    shelf: Arc<OnceLock<Shelf>>,
    /// The stored settings that each tenant was given. `None` while they are being read.
    given: Arc<Mutex<BTreeMap<TenantId, Option<Stored>>>>,
}

#[async_trait]
impl Resolver for Configured {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        let shelf = self.shelf.get().ok_or_else(|| Error::invalid("the store is not open yet"))?;
        self.given.lock().await.insert(id.clone(), None);
        let stored = shelf.read(id).await?;
        let builder = self.build(id, self.settings(id, &stored)?, tenant)?;
        self.given.lock().await.insert(id.clone(), Some(stored));
        Ok(builder)
    }
}

impl Configured {
    pub fn new(global: &Global, config: &Arc<Config>, needs_model: bool) -> Self {
        let (global, config) = (global.clone(), config.clone());
        Self { global, config, needs_model, shelf: Arc::default(), given: Arc::default() }
    }

    /// Reads settings from this runtime's store and, if it runs sessions, follows their changes.
    /// The runtime then holds itself through its resolver, so only a shutdown stops it.
    pub fn attach(self, runtime: &Runtime) {
        let shelf = self.shelf.get_or_init(|| Shelf(runtime.clone())).clone();
        if self.needs_model {
            tokio::spawn(self.follow(runtime.clone(), shelf));
        }
    }

    async fn follow(self, runtime: Runtime, shelf: Shelf) {
        let mut followed = None;
        loop {
            tokio::time::sleep(POLL).await;
            let Ok(stamp) = shelf.stamp().await else { continue };
            if stamp != followed && self.catch_up(&runtime, &shelf).await {
                followed = stamp;
            }
        }
    }

    /// Resolves again each tenant whose stored settings have changed. `false` if the store failed.
    async fn catch_up(&self, runtime: &Runtime, shelf: &Shelf) -> bool {
        let tenants: Vec<_> = {
            let mut given = self.given.lock().await;
            given.retain(|id, _| onbook::internal::is_tenant_open(runtime, id));
            given.keys().cloned().collect()
        };
        let each = tenants.iter().map(|id| self.catch_up_with(id, runtime, shelf));
        let outcomes: Vec<_> =
            stream::iter(each.collect::<Vec<_>>()).buffer_unordered(AT_ONCE).collect().await;
        !outcomes.iter().any(|it| matches!(it, Err(it) if it.code() == ErrorCode::StoreUnavailable))
    }

    async fn catch_up_with(&self, id: &TenantId, runtime: &Runtime, shelf: &Shelf) -> Result<()> {
        let stored = shelf.read(id).await?;
        if self.given.lock().await.get(id).and_then(Option::as_ref) == Some(&stored) {
            return Ok(());
        }
        let Err(error) = runtime.tenant(id).reset().open().await else { return Ok(()) };
        tracing::error!(tenant = %id, %error, "its stored settings cannot all be followed");
        // A key that this node lacks must not leave the tenant with more reach than it should have.
        let own = self.settings(id, &stored).unwrap_or_default();
        let tenant = runtime.tenant(id).allow_commands(own.allow_commands.unwrap_or(false));
        tenant.allowed_hosts(own.allowed_hosts.unwrap_or_default()).open().await?;
        Err(error)
    }

    pub fn settings(&self, id: &TenantId, stored: &Stored) -> Result<Tenant> {
        stored.over(self.config.tenants.get(id).cloned().unwrap_or_default())
    }

    pub fn build(
        &self,
        id: &TenantId,
        own: Tenant,
        tenant: TenantBuilder,
    ) -> Result<TenantBuilder> {
        let Self { global, config, needs_model, .. } = self;
        let workspace = own.workspace.as_ref().map(|folder| config.folder.join(folder));
        let mut builder = tenant
            .maybe(workspace, TenantBuilder::workspace)
            .maybe(own.allow_commands, TenantBuilder::allow_commands)
            .maybe(own.allowed_hosts.clone(), TenantBuilder::allowed_hosts)
            .maybe(own.max_connections, TenantBuilder::max_connections)
            .maybe(own.plugin_updates, TenantBuilder::plugin_updates)
            .maybe(own.max_concurrent_turns, TenantBuilder::max_concurrent_turns)
            .maybe(own.max_sessions, TenantBuilder::max_sessions)
            .maybe(own.token_quota, |it, quota| it.token_quota(quota.tokens, quota.period));
        for name in &own.plugin_env {
            // A plugin that needs one that is not set says so.
            builder =
                builder.maybe(std::env::var(name).ok(), |it, value| it.plugin_env(name, value));
        }
        if *needs_model {
            builder = models::add(builder, id, global, config, &own)?;
            builder = mcp::add(builder, id, config, &own)?;
        }
        Ok(builder)
    }
}
