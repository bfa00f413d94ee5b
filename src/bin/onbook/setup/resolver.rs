//! Resolves each tenant's settings from the store and the configuration file, and follows changes to both.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use onbook::{
    Error, ErrorCode, Resolver, Result, Runtime, RuntimeBuilder, TenantBuilder, TenantId,
    async_trait, internal,
};
use parking_lot::Mutex;

use super::{
    models::ModelFactory,
    stored_settings::{SettingsStore, StoredSettings},
    tenants,
};
use crate::{
    config::{Config, TenantConfig},
    global::GlobalOptions,
};

/// How often a process that runs sessions checks whether any stored settings have changed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How many tenants are updated concurrently, so that one with a slow session delays no other.
const CONCURRENT_UPDATES: usize = 64;

/// Whether tenants get their models and MCP servers.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelSetup {
    /// For a command that runs sessions.
    Load,
    /// For any other command, which then works without API keys.
    Skip,
}

/// The program's [`Resolver`].
#[derive(Clone)]
pub struct ConfigResolver {
    global: GlobalOptions,
    config: Arc<Mutex<Arc<Config>>>,
    models: ModelSetup,
    store: Arc<OnceLock<SettingsStore>>,
    tenants: Arc<Mutex<BTreeMap<TenantId, ResolvedTenant>>>,
}

/// A tenant that is open, or is being opened.
#[derive(Clone, Default)]
struct ResolvedTenant {
    /// The stored settings that it has, or `None` while they are being read.
    applied: Option<StoredSettings>,
    /// Whether they cannot be followed, so that its turns must fail.
    is_unusable: bool,
}

#[async_trait]
impl Resolver for ConfigResolver {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        // The search for turns to resume can get here first. With this code, it tries again.
        let not_open = || Error::new(ErrorCode::StoreUnavailable, "the store is not open yet");
        let store = self.store.get().ok_or_else(not_open)?;
        // This comes first, so that an update either finds the tenant or has happened already.
        self.update_entry(id, |entry| entry.applied = None);
        let stored = store.read(id).await?;
        let config = self.config();
        if let Some(file) = stored.key_file() {
            internal::protect_key_file(&store.0, &config.folder.join(file))?;
        }
        let settings = stored.effective(id, &config);
        let is_unusable = self.tenants.lock().get(id).is_some_and(|entry| entry.is_unusable);
        let builder = if is_unusable && let Err(error) = self.check(&store.0, id, &stored, &config)
        {
            let builder = match settings {
                Ok(settings) => tenants::add_rules(tenant, &config, &settings),
                // What cannot be read may have been a restriction.
                Err(_) => tenants::add_rules(
                    tenant,
                    &config,
                    &StoredSettings::default().effective(id, &config)?,
                )
                .allow_commands(false)
                .allowed_hosts(Vec::<String>::new()),
            };
            builder.model(tenants::unusable_model(error)?)
        } else if self.models == ModelSetup::Load {
            let settings = settings?;
            create_default_workspace(&config, id, settings.workspace.as_deref());
            let builder = tenants::add_rules(tenant, &config, &settings);
            tenants::add_services(builder, id, &self.global, &config, &settings)?
        } else {
            tenants::add_rules(tenant, &config, &settings?)
        };
        self.update_entry(id, |entry| entry.applied = Some(stored));
        Ok(builder)
    }
}

impl ConfigResolver {
    pub fn new(global: &GlobalOptions, config: &Arc<Config>, models: ModelSetup) -> Self {
        Self {
            global: global.clone(),
            config: Arc::new(Mutex::new(config.clone())),
            models,
            store: Arc::default(),
            tenants: Arc::default(),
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

    /// Fails if a tenant with these settings could not run here.
    pub fn check(
        &self,
        runtime: &Runtime,
        id: &TenantId,
        stored: &StoredSettings,
        config: &Config,
    ) -> Result<()> {
        let settings = self.check_opens(runtime, id, stored, config)?;
        ModelFactory::new(id, &self.global, config, &settings).check_usable()
    }

    /// Returns the tenant's effective settings, unless it could not even be opened with them.
    fn check_opens(
        &self,
        runtime: &Runtime,
        id: &TenantId,
        stored: &StoredSettings,
        config: &Config,
    ) -> Result<TenantConfig> {
        let settings = stored.effective(id, config)?;
        drop(tenants::add_services(runtime.tenant(id), id, &self.global, config, &settings)?);
        Ok(settings)
    }

    /// Fails if `config`, with the key files as they are now, would break a tenant that can run.
    pub async fn check_config(&self, runtime: &Runtime, config: &Config) -> Result<()> {
        let store = SettingsStore(runtime.clone());
        let current = self.config();
        if current.has_keys && !config.has_keys {
            return Err(Error::invalid(
                "the file is missing or empty; to run with no settings, restart",
            ));
        }
        let mut tenants = self.open_tenants(runtime);
        for id in config.tenants.keys().chain([&self.global.tenant]) {
            tenants.entry(id.clone()).or_default();
        }
        for (id, ResolvedTenant { applied, is_unusable }) in tenants {
            let is_running = applied.is_some() && !is_unusable;
            let stored = match applied {
                Some(stored) => stored,
                None => match store.read(&id).await {
                    Err(error) if error.code() == ErrorCode::Damaged => continue,
                    stored => stored?,
                },
            };
            let Err(error) = self.check(runtime, &id, &stored, config) else { continue };
            // A key file that has gone bad fails with the current configuration too.
            let has_lost_key =
                is_running && self.check_opens(runtime, &id, &stored, config).is_err();
            if has_lost_key || self.check(runtime, &id, &stored, &current).is_ok() {
                return Err(error.context(format_args!("tenant {id}")));
            }
        }
        Ok(())
    }

    /// Resolves every open tenant again with `config` and the runtime-wide `rules`, and waits until their sessions follow.
    pub async fn set_config(
        &self,
        runtime: &Runtime,
        config: Arc<Config>,
        rules: RuntimeBuilder,
    ) -> Result<()> {
        *self.config.lock() = config;
        internal::replace_rules(runtime, rules)?;
        let ids = self.open_tenants(runtime).into_keys();
        run_all(ids.map(|id| self.resolve_again(id, runtime)).collect()).await.into_iter().collect()
    }

    /// Applies a tenant's stored settings without waiting for the next poll.
    pub async fn follow_now(&self, id: &TenantId, store: &SettingsStore) -> Result<()> {
        self.protect_key_files(&store.0).await?;
        if internal::is_tenant_open(&store.0, id) {
            self.follow_stored_settings(id.clone(), store).await?;
        }
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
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
            let ids = self.open_tenants(&runtime).into_keys();
            let updated =
                run_all(ids.map(|id| self.follow_stored_settings(id, &store)).collect()).await;
            // After an outage, the next poll tries again.
            if !updated
                .iter()
                .chain([&protected])
                .any(|result| result.as_ref().is_err_and(is_outage))
            {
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
            internal::protect_key_file(runtime, &self.config().folder.join(file))?;
        }
        Ok(())
    }

    fn open_tenants(&self, runtime: &Runtime) -> BTreeMap<TenantId, ResolvedTenant> {
        let mut tenants = self.tenants.lock();
        tenants.retain(|id, _| internal::is_tenant_open(runtime, id));
        tenants.clone()
    }

    fn update_entry(&self, id: &TenantId, update: impl FnOnce(&mut ResolvedTenant)) {
        update(self.tenants.lock().entry(id.clone()).or_default());
    }

    async fn follow_stored_settings(&self, id: TenantId, store: &SettingsStore) -> Result<()> {
        let stored = store.read(&id).await?;
        if self.tenants.lock().get(&id).and_then(|entry| entry.applied.as_ref()) == Some(&stored) {
            return Ok(());
        }
        self.resolve_again(id, &store.0).await
    }

    async fn resolve_again(&self, id: TenantId, runtime: &Runtime) -> Result<()> {
        self.update_entry(&id, |entry| entry.is_unusable = false);
        match runtime.tenant(&id).reset().open().await {
            Err(error) if !is_outage(&error) => {
                tracing::error!(tenant = %id, %error, "its settings cannot be followed, so its turns fail");
                self.update_entry(&id, |entry| entry.is_unusable = true);
                runtime.tenant(&id).reset().open().await.map(drop)
            }
            opened => opened.map(drop),
        }
    }
}

async fn run_all(updates: Vec<impl Future<Output = Result<()>>>) -> Vec<Result<()>> {
    stream::iter(updates).buffer_unordered(CONCURRENT_UPDATES).collect().await
}

fn is_outage(error: &Error) -> bool {
    error.code() == ErrorCode::StoreUnavailable
}

/// Creates a tenant's folder in the `workspace` of `[tenant_defaults]`, if that is the one that it uses.
fn create_default_workspace(config: &Config, id: &TenantId, workspace: Option<&Path>) {
    let default = config.tenant_defaults.workspace.as_ref().map(|all| all.join(id.as_str()));
    if let Some(folder) = default.filter(|folder| Some(folder.as_path()) == workspace) {
        // If this fails, the first session that needs the folder says so.
        let _ = std::fs::create_dir_all(config.folder.join(folder));
    }
}
