//! Resolves each tenant's settings from the store and the configuration file.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use onbook::{
    Error, ErrorCode, Resolver, Result, Runtime, TenantBuilder, TenantId, async_trait, internal,
};
use parking_lot::Mutex;

use super::{
    mcp,
    models::ModelFactory,
    stored_settings::{SettingsStore, StoredSettings},
};
use crate::{
    builder_ext::BuilderExt,
    config::{Config, TenantConfig},
    global::GlobalOptions,
};

/// How often a process that runs sessions checks whether any stored settings have changed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How many tenants are updated concurrently, so that one with a slow session delays no other.
const CONCURRENT_UPDATES: usize = 16;

/// Whether tenants get their models and MCP servers.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelSetup {
    /// For a command that runs sessions.
    Load,
    /// For any other command, which then works without API keys.
    Skip,
}

/// The program's [`Resolver`], which also applies later changes to stored settings.
#[derive(Clone)]
pub struct ConfigResolver {
    global: GlobalOptions,
    config: Arc<Config>,
    models: ModelSetup,
    store: Arc<OnceLock<SettingsStore>>,
    /// The stored settings last applied to each tenant, or `None` while they are being read.
    applied: Arc<Mutex<BTreeMap<TenantId, Option<StoredSettings>>>>,
}

#[async_trait]
impl Resolver for ConfigResolver {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        // The search for turns to resume can get here first. With this code, it tries again.
        let not_open = || Error::new(ErrorCode::StoreUnavailable, "the store is not open yet");
        let store = self.store.get().ok_or_else(not_open)?;
        self.applied.lock().insert(id.clone(), None);
        let stored = store.read(id).await?;
        let settings = self.effective_settings(id, &stored)?;
        if let Some(file) = stored.key_file() {
            internal::protect_key_file(&store.0, &self.config.folder.join(file))?;
        }
        let builder = self.build(id, settings, tenant)?;
        self.applied.lock().insert(id.clone(), Some(stored));
        Ok(builder)
    }
}

impl ConfigResolver {
    pub fn new(global: &GlobalOptions, config: &Arc<Config>, models: ModelSetup) -> Self {
        Self {
            global: global.clone(),
            config: config.clone(),
            models,
            store: Arc::default(),
            applied: Arc::default(),
        }
    }

    /// Connects the resolver to the runtime's store and, if the runtime runs sessions, starts
    /// polling for changes. The runtime then holds itself through its resolver, so only a shutdown
    /// stops it.
    pub async fn attach(self, runtime: &Runtime) {
        let store = self.store.get_or_init(|| SettingsStore(runtime.clone())).clone();
        // The first poll tries again.
        let _ = self.protect_key_files(runtime).await;
        if self.models == ModelSetup::Load {
            tokio::spawn(self.poll_for_changes(runtime.clone(), store));
        }
    }

    async fn poll_for_changes(self, runtime: Runtime, store: SettingsStore) {
        let mut applied_version = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Ok(version) = store.version().await else { continue };
            if version == applied_version {
                continue;
            }
            let protected = self.protect_key_files(&runtime).await;
            let is_unavailable =
                protected.is_err_and(|error| error.code() == ErrorCode::StoreUnavailable);
            if self.update_tenants(&runtime, &store).await && !is_unavailable {
                applied_version = version;
            }
        }
    }

    /// Makes the key files in all tenants' stored settings private, whether or not they are open.
    async fn protect_key_files(&self, runtime: &Runtime) -> Result<()> {
        let files = internal::read_key_files(runtime).await;
        if let Err(error) = &files {
            tracing::error!(%error, "the list of tenants' key files cannot be read");
        }
        for file in files? {
            internal::protect_key_file(runtime, &self.config.folder.join(file))?;
        }
        Ok(())
    }

    /// Resolves again each open tenant whose stored settings have changed. Returns `false` if the
    /// store was unavailable, so that the next poll tries again.
    async fn update_tenants(&self, runtime: &Runtime, store: &SettingsStore) -> bool {
        let tenants: Vec<_> = {
            let mut applied = self.applied.lock();
            applied.retain(|id, _| internal::is_tenant_open(runtime, id));
            applied.keys().cloned().collect()
        };
        let updates = tenants.iter().map(|id| self.update_tenant(id, runtime, store));
        let outcomes: Vec<_> = stream::iter(updates.collect::<Vec<_>>())
            .buffer_unordered(CONCURRENT_UPDATES)
            .collect()
            .await;
        !outcomes
            .into_iter()
            .filter_map(Result::err)
            .any(|error| error.code() == ErrorCode::StoreUnavailable)
    }

    async fn update_tenant(
        &self,
        id: &TenantId,
        runtime: &Runtime,
        store: &SettingsStore,
    ) -> Result<()> {
        let stored = store.read(id).await?;
        if self.applied.lock().get(id).and_then(Option::as_ref) == Some(&stored) {
            return Ok(());
        }
        let Err(error) = runtime.tenant(id).reset().open().await else { return Ok(()) };
        tracing::error!(tenant = %id, %error, "its stored settings cannot all be followed");
        // Apply the restrictions anyway, so that an API key that this node lacks does not leave the
        // tenant with more access than it should have.
        let settings = self.effective_settings(id, &stored).unwrap_or_default();
        let tenant = add_tool_rules(runtime.tenant(id), &settings)
            .allow_commands(settings.allow_commands.unwrap_or(false));
        tenant.allowed_hosts(settings.allowed_hosts.unwrap_or_default()).open().await?;
        Err(error)
    }

    /// A tenant's effective settings: the stored ones over the file's.
    pub fn effective_settings(
        &self,
        id: &TenantId,
        stored: &StoredSettings,
    ) -> Result<TenantConfig> {
        stored.merge_over(self.config.tenants.get(id).cloned().unwrap_or_default())
    }

    /// Applies a tenant's effective settings to its builder.
    pub fn build(
        &self,
        id: &TenantId,
        settings: TenantConfig,
        tenant: TenantBuilder,
    ) -> Result<TenantBuilder> {
        let Self { global, config, .. } = self;
        let workspace = settings.workspace.as_ref().map(|folder| config.folder.join(folder));
        let mut builder = add_tool_rules(tenant, &settings)
            .set_if_some(workspace, TenantBuilder::workspace)
            .set_if_some(settings.allow_commands, TenantBuilder::allow_commands)
            .set_if_some(settings.allowed_hosts.clone(), TenantBuilder::allowed_hosts)
            .set_if_some(settings.max_connections, TenantBuilder::max_connections)
            .set_if_some(settings.plugin_updates, TenantBuilder::plugin_updates)
            .set_if_some(settings.max_concurrent_turns, TenantBuilder::max_concurrent_turns)
            .set_if_some(settings.max_sessions, TenantBuilder::max_sessions)
            .set_if_some(settings.token_quota, |builder, quota| {
                builder.token_quota(quota.tokens, quota.period)
            });
        for name in &settings.plugin_env {
            // An unset variable is skipped here, and reported by any plugin that needs it.
            builder = builder.set_if_some(std::env::var(name).ok(), |builder, value| {
                builder.plugin_env(name, value)
            });
        }
        if self.models == ModelSetup::Load {
            builder = ModelFactory::new(id, global, config, &settings).add_to(builder)?;
            builder = mcp::add_servers(builder, id, config, &settings)?;
        }
        Ok(builder)
    }
}

fn add_tool_rules(mut tenant: TenantBuilder, settings: &TenantConfig) -> TenantBuilder {
    for (pattern, rule) in &settings.tool_rules {
        tenant = tenant.tool_rule(pattern, *rule);
    }
    tenant
}
