//! What the actors of one tenant share.

mod quota;
pub mod servers;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{
    CatalogState, Error, ErrorCode, Generation, PluginUpdates, Result, SessionId, SessionState,
    TenantId,
};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use self::servers::{Pool, wanted};
use crate::{
    host::{Metrics, RuntimeDeps, Share, TenantConfig, Traffic, TurnPermit},
    log::TenantStore,
    ports::{ContextHook, StoreError},
    prompt::{Catalog, Holds, Project},
};

pub struct Realm {
    pub host: Arc<RuntimeDeps>,
    pub archive: Arc<TenantStore>,
    config: RwLock<Arc<TenantConfig>>,
    /// Read without asking the plugin service, which alone moves its generation.
    catalog: RwLock<Arc<Catalog>>,
    /// Held while a catalog is made from the settings, so that readers need not wait for that.
    publishing: Mutex<()>,
    /// Held while the settings are resolved again, so that an older answer never wins.
    pub resetting: tokio::sync::Mutex<()>,
    pub holds: Holds,
    pub meter: Arc<Metrics>,
    /// Read the catalog while holding this, and no server is started after it was revoked.
    pub servers: Mutex<Pool>,
    pub share: Arc<Share>,
    /// Whether the host has joined its barrier.
    pub has_participants: AtomicBool,
    /// Cancelled when the tenant's deletion begins.
    pub deleted: CancellationToken,
    /// Read for the length of each call to the files port.
    files_sealed: tokio::sync::RwLock<bool>,
}

impl Realm {
    pub fn new(
        tenant: TenantId,
        host: Arc<RuntimeDeps>,
        config: TenantConfig,
        traffic: Arc<Traffic>,
    ) -> Self {
        let share = Arc::new(Share::new(tenant.clone(), traffic));
        let archive = Arc::new(TenantStore::new(tenant, &host, share.clone()));
        let mut catalog = Catalog::new(0, CatalogState::default(), &host, &config, &archive);
        catalog.loaded = false;
        let (config, catalog) = (Arc::new(config).into(), Arc::new(catalog).into());
        Self {
            meter: Metrics::within(&host.meter),
            host,
            archive,
            config,
            catalog,
            publishing: Mutex::new(()),
            resetting: Default::default(),
            holds: Holds::default(),
            servers: Mutex::default(),
            share,
            has_participants: false.into(),
            deleted: CancellationToken::new(),
            files_sealed: false.into(),
        }
    }

    pub fn tenant(&self) -> &TenantId {
        &self.archive.tenant
    }

    pub fn config(&self) -> Arc<TenantConfig> {
        self.config.read().clone()
    }

    /// `true` if sessions now have something to catch up with.
    pub fn configure(&self, change: impl FnOnce(&mut TenantConfig)) -> bool {
        let _publishing = self.publishing.lock();
        let (before, old) = (self.config(), self.catalog());
        change(Arc::make_mut(&mut self.config.write()));
        let now = self.config();
        let same_reach = before.access(self.tenant()) == now.access(self.tenant());
        match same_reach {
            true => self.servers.lock().keep_hosts(&now.servers),
            false => self.servers.lock().revoke_all(),
        }
        if !same_reach || !before.offers_as(&now) {
            self.replace_catalog(old.stamp.generation, old.state.clone(), old.loaded);
        }
        self.catalog().stamp != old.stamp
    }

    /// The newest catalog that this process knows.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub fn publish(&self, generation: Generation, state: CatalogState) {
        let _publishing = self.publishing.lock();
        self.replace_catalog(generation, state, true);
    }

    /// Publishes what is known while the stored state cannot be loaded.
    pub fn publish_stand_in(&self, state: CatalogState) {
        let _publishing = self.publishing.lock();
        self.replace_catalog(0, state, false);
    }

    fn replace_catalog(&self, generation: Generation, state: CatalogState, loaded: bool) {
        let mut catalog =
            Catalog::new(generation, state, &self.host, &self.config(), &self.archive);
        catalog.loaded = loaded;
        let copies = catalog.state.plugins.iter().flat_map(|plugin| &plugin.copy);
        catalog.holds = copies.map(|copy| self.holds.take(copy)).collect();
        catalog.share_commands_with(&self.catalog());
        let catalog = Arc::new(catalog);
        *self.catalog.write() = catalog.clone();
        self.servers.lock().follow(&catalog);
    }

    /// How the tools of each server that a session should have are named.
    pub fn server_prefixes(&self, session: &SessionId) -> Vec<String> {
        let client = self.servers.lock().clients.get(session).cloned().unwrap_or_default();
        let (config, catalog) = (self.config(), self.catalog());
        wanted(&client, &config.servers, &catalog).iter().map(|it| it.server.prefix()).collect()
    }

    /// How a session follows plugins, once the tenant has had its say.
    pub fn plugin_updates(&self, session: &SessionState) -> PluginUpdates {
        self.config.read().plugin_updates.unwrap_or(session.plugin_updates)
    }

    pub fn admit_turn(&self) -> Result<TurnPermit> {
        if self.host.draining.load(Relaxed) {
            let message =
                "the runtime is shutting down and starts no turn; send the prompt again later";
            return Err(Error::new(ErrorCode::ShutDown, message));
        }
        let quota = self.config.read().max_concurrent_turns;
        self.share.admit_turn(quota)
    }

    /// The runtime's hooks, then the tenant's.
    pub fn context_hooks(&self) -> Vec<Arc<dyn ContextHook>> {
        let config = self.config();
        let shared = self.host.hooks.iter();
        let shared = shared.filter(|hook| config.hooks.iter().all(|own| own.name() != hook.name()));
        shared.chain(&config.hooks).cloned().collect()
    }

    /// Why calls are no longer taken.
    pub fn closed(&self) -> Error {
        if self.deleted.is_cancelled() { StoreError::Purged.into() } else { shut_down() }
    }

    /// Stops the tenant's servers, and ends its use of files and of the store.
    pub async fn seal(&self) {
        let files = async { *self.files_sealed.write().await = true };
        tokio::join!(files, self.share.seal_store());
        self.publish_stand_in(CatalogState::default());
        std::mem::take(&mut *self.servers.lock()).revoke_all();
    }

    pub async fn read_project(&self, cwd: &Path) -> Result<Arc<Project>> {
        let config = self.config();
        let read = self.host.files.read_project(cwd, config.workspace.as_deref());
        let (library, agents_md) = self.file_io(read).await?;
        Ok(Arc::new(Project::new(library, &agents_md, &self.archive)))
    }

    pub async fn check_cwd(&self, cwd: &Path) -> Result<()> {
        self.file_io(self.host.files.check_cwd(cwd, self.config().workspace.as_deref())).await
    }

    /// Checks that a session may have these folders beside its working directory.
    pub async fn check_folders(&self, folders: &[PathBuf]) -> Result<()> {
        const MAX_FOLDERS: usize = 32;
        if folders.len() > MAX_FOLDERS {
            let message = format!("a session may have {MAX_FOLDERS} extra folders; give fewer");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        for folder in folders {
            self.check_cwd(folder).await?;
        }
        Ok(())
    }

    /// Puts the deadline on a call to the files port.
    pub async fn file_io<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.file_io_within(self.host.settings.io_timeout, call).await
    }

    pub async fn file_io_within<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let sealed = self.files_sealed.read().await;
        if *sealed {
            return Err(self.closed());
        }
        tokio::time::timeout(deadline, call).await.unwrap_or_else(|_| {
            let message = format!("the file system did not answer within {deadline:?}");
            Err(Error::new(ErrorCode::FileUnavailable, message))
        })
    }
}

/// The error for an actor that is gone without a word.
pub fn shut_down() -> Error {
    Error::new(ErrorCode::ShutDown, "the runtime has shut down")
}
