//! The [`Files`] port on the local disk: plugins, tenants' files and projects.
//!
//! Each call runs on a thread that may block. Every path is resolved against a [`PathBoundary`]
//! before it is opened, and only regular files are opened.

mod invocation;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use onbook_actors::ports::{
    Bundle, BundleFiles, Caller, Files, ListedPlugin, PackedSkills, PluginSource, SkillLocation,
    StagedPlugin, Store, TenantAccess,
};
use onbook_protocol::{
    Blob, Error, ErrorCode, FileChange, Library, Limits, Plugin, PluginCommand, PluginId,
    PluginSummary, Result, Skill, TenantId,
};

use self::invocation::PromptInvocation;
use crate::{
    fs::{KeyFiles, PathBoundary, ReadPolicy, real_path},
    home::{Home, bundle, sweep},
    library,
    plugins::{
        self,
        sources::{self, PackedSource},
    },
    workspace::{project, revert, user_folders},
};

/// The [`Files`] of this machine.
#[derive(Clone, Debug)]
pub struct Disk {
    home: Option<Home>,
    policy: Arc<ReadPolicy>,
}

impl Disk {
    /// Without a `home`, tenants have no files and plugins are not copied.
    pub fn new(home: Option<PathBuf>, limits: Limits) -> Self {
        Self::with_home(home.map(|home| Home::new(home, None)), limits)
    }

    /// Like [`new`](Self::new), for the files of one store. A sweep deletes only that store's
    /// copies of plugins.
    pub fn for_store(home: Option<PathBuf>, limits: Limits, store: &dyn Store) -> Self {
        Self::with_home(home.map(|home| Home::new(home, sweep::copy_suffix(store))), limits)
    }

    fn with_home(home: Option<Home>, limits: Limits) -> Self {
        let home_path = home.as_ref().map(|home| home.path().to_owned());
        let policy = ReadPolicy {
            limits,
            home: home_path,
            private: Vec::new(),
            key_files: KeyFiles::default(),
        };
        Self { home, policy: Arc::new(policy) }
    }

    /// Never opens these files, nor any in these folders.
    pub fn avoiding(mut self, private: &[PathBuf]) -> Self {
        let private = private.iter().filter_map(|path| real_path(path).ok()).collect();
        Arc::make_mut(&mut self.policy).private = private;
        self
    }

    /// Never opens these files either, including those that are added later.
    pub fn avoiding_keys(mut self, key_files: KeyFiles) -> Self {
        Arc::make_mut(&mut self.policy).key_files = key_files;
        self
    }

    /// What is in a plugin's folder and what it would run, or else why it cannot be installed.
    pub async fn check_plugin(&self, source: &Path) -> PluginSummary {
        let folder = source.to_owned();
        let checked = self.run(move |disk| Ok(plugins::check(&disk.policy, &folder))).await;
        PluginSummary::of(&checked.unwrap_or_else(|error| plugins::refused(source, None, &error)))
    }

    pub(crate) fn pack_copy_blocking(&self, tenant: &TenantId, copy: &str) -> Result<Bundle> {
        bundle::pack_copy(self.require_home()?, &self.policy, tenant, copy)
    }

    pub(crate) fn pack_skills_blocking(
        &self,
        tenant: &TenantId,
        library: &Library,
    ) -> Result<PackedSkills> {
        bundle::pack_skills(self.require_home()?, &self.policy, tenant, library)
    }

    fn require_home(&self) -> Result<&Home> {
        self.home.as_ref().ok_or_else(|| Error::invalid("this process has no home"))
    }

    fn invocation(
        &self,
        caller: &Caller,
        location: SkillLocation<'_>,
        file: &Path,
        arguments: &str,
    ) -> PromptInvocation {
        PromptInvocation::new(
            caller,
            location,
            file,
            arguments,
            self.home.clone(),
            self.policy.clone(),
        )
    }

    /// Runs one call's file work on a thread that may block.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.clone();
        tokio::task::spawn_blocking(move || work(&disk)).await.unwrap_or_else(|cause| {
            let code = if cause.is_panic() { ErrorCode::Internal } else { ErrorCode::ShutDown };
            Err(Error::new(code, format!("the work on files was stopped: {cause}")))
        })
    }

    /// Like [`run`](Self::run), for work on a path that must lie in `workspace`.
    async fn run_within<T: Send + 'static>(
        &self,
        path: &Path,
        workspace: Option<&Path>,
        work: impl FnOnce(&ReadPolicy, &Path, &PathBoundary) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = path.to_owned();
        let workspace = workspace.map(Path::to_owned);
        self.run(move |disk| {
            if let Some(home) = &disk.home
                && let Some(workspace) = &workspace
            {
                home.create_default_workspace(workspace)?;
            }
            work(&disk.policy, &path, &PathBoundary::around(workspace.as_deref())?)
        })
        .await
    }

    /// Like [`run`](Self::run), for work on a tenant's folder. `None` if there is no home.
    async fn run_in_home<T: Send + 'static>(
        &self,
        tenant: &TenantId,
        work: impl FnOnce(&Home, &TenantId) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let tenant = tenant.clone();
        self.run(move |disk| match &disk.home {
            Some(home) => work(home, &tenant).map(Some),
            None => Ok(None),
        })
        .await
    }
}

#[async_trait]
impl Files for Disk {
    async fn stage_plugin(
        &self,
        source: &PluginSource,
        access: TenantAccess<'_>,
        deadline: Duration,
    ) -> Result<Option<StagedPlugin>> {
        let given = source.clone();
        let found = self.run_within(
            source.with_credentials(),
            access.workspace,
            move |policy, _, boundary| {
                let packed = sources::parse(&given, boundary)?;
                if let Some(PackedSource::Zip(file)) = &packed {
                    policy.refuse_private(file.parent().unwrap_or(file), file)?;
                }
                Ok(packed)
            },
        );
        let Some(packed) = found.await? else { return Ok(None) };
        let Some(home) = &self.home else {
            let advice = "give the runtime a home, or unpack it and install the folder";
            return Err(Error::invalid(format!("there is nowhere to keep {source}; {advice}")));
        };
        let plugins = home.plugins(access.tenant);
        sources::stage(packed, source, &plugins, access, &self.policy.limits, deadline)
            .await
            .map(Some)
    }

    async fn read_plugin(
        &self,
        source: &Path,
        workspace: Option<&Path>,
        listed: Option<&ListedPlugin>,
    ) -> Result<Option<Plugin>> {
        let listed = listed.cloned();
        self.run_within(source, workspace, move |policy, source, boundary| {
            plugins::read(policy, source, boundary, listed.as_ref())
        })
        .await
    }

    async fn read_marketplace(
        &self,
        folder: &Path,
        workspace: Option<&Path>,
    ) -> Result<Option<(PathBuf, Vec<ListedPlugin>)>> {
        self.run_within(folder, workspace, plugins::marketplace::read).await
    }

    async fn keep_plugin(&self, tenant: &TenantId, plugin: &Plugin) -> Result<Option<String>> {
        let plugin = plugin.clone();
        let policy = self.policy.clone();
        self.run_in_home(tenant, move |home, tenant| {
            let boundary = policy.plugin_boundary(&plugin.source);
            home.copy_plugin(tenant, &plugin, &boundary, &policy.limits)
        })
        .await
    }

    async fn discard_plugin(&self, tenant: &TenantId, copy: &str) {
        let copy = copy.to_owned();
        let discard = self.run_in_home(tenant, move |home, tenant| home.discard(tenant, &copy));
        if let Err(error) = discard.await {
            tracing::warn!(%error, "a plugin's unused copy could not be deleted");
        }
    }

    async fn discard_data(&self, tenant: &TenantId, plugin: &PluginId) {
        let plugin = plugin.clone();
        let discard =
            self.run_in_home(tenant, move |home, tenant| home.discard_data(tenant, &plugin));
        if let Err(error) = discard.await {
            tracing::warn!(%error, "a removed plugin's data could not be deleted");
        }
    }

    async fn sweep_plugins(&self, tenant: &TenantId, used: BTreeSet<String>) {
        let sweep = self.run_in_home(tenant, move |home, tenant| {
            home.sweep(tenant, &used);
            Ok(())
        });
        let _ = sweep.await;
    }

    async fn erase_tenant(&self, tenant: &TenantId, spared: Option<&Path>) -> Result<()> {
        let spared = spared.map(Path::to_owned);
        self.run_in_home(tenant, move |home, tenant| home.erase(tenant, spared.as_deref())).await?;
        Ok(())
    }

    async fn read_tenant(&self, tenant: &TenantId) -> Result<Option<Library>> {
        let policy = self.policy.clone();
        self.run_in_home(tenant, move |home, tenant| {
            library::read_tenant(&policy, &home.tenant(tenant))
        })
        .await
    }

    async fn make_folder(&self, workspace: &Path, folder: &Path) -> Result<()> {
        let top = workspace.to_owned();
        let make =
            move |_: &ReadPolicy, folder: &Path, _: &PathBoundary| user_folders::make(&top, folder);
        self.run_within(folder, Some(workspace), make).await
    }

    async fn erase_folder(&self, workspace: &Path, folder: &Path) -> Result<()> {
        let workspace = workspace.to_owned();
        let folder = folder.to_owned();
        self.run(move |_| user_folders::erase(&workspace, &folder)).await
    }

    async fn check_cwd(&self, cwd: &Path, workspace: Option<&Path>) -> Result<()> {
        self.run_within(cwd, workspace, |_, cwd, boundary| project::check_cwd(cwd, boundary)).await
    }

    async fn read_project(
        &self,
        cwd: &Path,
        workspace: Option<&Path>,
    ) -> Result<(Library, Vec<(PathBuf, String)>)> {
        self.run_within(cwd, workspace, project::read).await
    }

    async fn read_skill(
        &self,
        caller: &Caller,
        location: SkillLocation<'_>,
        skill: &Skill,
        arguments: &str,
    ) -> Result<String> {
        let invocation = self.invocation(caller, location, &skill.file, arguments);
        let inline = skill.inline.as_deref().map(str::to_owned);
        self.run(move |_| invocation.skill(inline)).await
    }

    async fn read_command(
        &self,
        caller: &Caller,
        plugin: &Plugin,
        command: &PluginCommand,
        arguments: &str,
    ) -> Result<String> {
        let location = SkillLocation::Plugin(plugin);
        let invocation = self.invocation(caller, location, &command.file, arguments);
        let inline = command.inline.clone();
        self.run(move |_| invocation.command(inline)).await
    }

    async fn read_blob(&self, cwd: &Path, path: &Path) -> Result<Option<Blob>> {
        let cwd = cwd.to_owned();
        let path = path.to_owned();
        self.run(move |disk| revert::read(&disk.policy, &cwd, &path)).await
    }

    async fn apply_change(&self, cwd: &Path, change: &FileChange) -> Result<bool> {
        let cwd = cwd.to_owned();
        let change = change.clone();
        self.run(move |disk| revert::apply(&disk.policy, &cwd, &change)).await
    }

    fn bundles(&self) -> Option<&dyn BundleFiles> {
        self.home.is_some().then_some(self)
    }
}

#[async_trait]
impl BundleFiles for Disk {
    async fn pack_copy(&self, tenant: &TenantId, copy: &str) -> Result<Bundle> {
        let tenant = tenant.clone();
        let copy = copy.to_owned();
        self.run(move |disk| disk.pack_copy_blocking(&tenant, &copy)).await
    }

    async fn pack_skills(&self, tenant: &TenantId, library: &Library) -> Result<PackedSkills> {
        let tenant = tenant.clone();
        let library = library.clone();
        self.run(move |disk| disk.pack_skills_blocking(&tenant, &library)).await
    }

    async fn has_copy(&self, tenant: &TenantId, copy: &str) -> Result<bool> {
        let folder = self.require_home()?.copy_path(tenant, copy)?;
        self.run(move |_| Ok(folder.is_dir())).await
    }

    async fn unpack(&self, tenant: &TenantId, copy: &str, bundle: Bundle) -> Result<()> {
        let tenant = tenant.clone();
        let copy = copy.to_owned();
        self.run(move |disk| bundle::unpack(disk.require_home()?, &tenant, &copy, bundle)).await
    }

    async fn last_shared(&self, tenant: &TenantId) -> Result<Option<String>> {
        let tenant = tenant.clone();
        self.run(move |disk| Ok(bundle::last_shared(disk.require_home()?, &tenant))).await
    }

    async fn set_last_shared(&self, tenant: &TenantId, note: String) -> Result<()> {
        let tenant = tenant.clone();
        self.run(move |disk| bundle::set_last_shared(disk.require_home()?, &tenant, &note)).await
    }
}
