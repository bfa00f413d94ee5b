//! Plugins, a tenant's files and a project's, read from the local disk.
//!
//! Every path goes through a [`Fence`] before it is opened, and only regular files are opened.

mod changes;
mod home;
mod library;
mod plugin;
mod project;
mod prompts;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use onbook_actors::ports::{
    BundleFiles, Caller, Files, PluginSource, SkillLocation, StagedPlugin, Store, TenantAccess,
};
use onbook_protocol::{
    Blob, Error, ErrorCode, FileChange, Library, Limits, Plugin, PluginCommand, PluginId,
    PluginSummary, Result, Skill, TenantId,
};

pub use self::plugin::vet_plugin;
use self::{
    home::{Home, sweep},
    library::{Entry, Reader},
};
use crate::{fs::Fence, sources::Packed};

/// The [`Files`] of this machine.
#[derive(Clone, Debug)]
pub struct Disk(pub(crate) Arc<Setup>);

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    home: Option<Home>,
    limits: Limits,
    /// With no symlinks. They are never opened: besides their secrets, closing one of a store's
    /// files would take away this process's locks on it.
    private: Vec<PathBuf>,
}

impl Setup {
    /// A tenant's `SYSTEM.md`, skills and agent files. Whoever runs Onbook put them there, so
    /// their symlinks may lead out of its folder.
    fn library(&self, folder: &Path) -> Result<Library> {
        let folder = Entry::folder(Fence::None.admit(folder)?, "");
        let mut reader = self.reader(&folder.real, &Fence::None);
        let system = reader.instructions(&folder, "SYSTEM.md");
        reader.skills_and_agents(&folder);
        Ok(Library { instructions: system.map(|(_, text)| text.into()), ..reader.library })
    }

    /// The fence around a plugin's source.
    fn fence(&self, root: &Path) -> Fence {
        let private = self.private_to(root).map(Path::to_owned);
        let home = self.home.as_ref().and_then(|home| home.below(root));
        Fence::Plugin { root: root.to_owned(), ours: private.chain(home).collect() }
    }

    /// Reads the files of a tenant, project or plugin that lies at `root`.
    fn reader<'a>(&'a self, root: &Path, fence: &'a Fence) -> Reader<'a> {
        Reader::new(fence, &self.limits).avoiding(self.private_to(root).collect())
    }

    /// A private folder around `root` does not count, since someone has named `root` on purpose.
    fn private_to(&self, root: &Path) -> impl Iterator<Item = &Path> {
        self.private.iter().map(PathBuf::as_path).filter(move |private| !root.starts_with(private))
    }

    /// Whether `path`, as found from `root`, leads to something private.
    fn is_private(&self, root: &Path, path: &Path) -> Result<bool> {
        let (root, real) = (Fence::None.admit(root)?, Fence::None.admit(path)?);
        Ok(self.private_to(&root).any(|private| real.starts_with(private)))
    }

    fn refuse_private(&self, root: &Path, path: &Path) -> Result<()> {
        if self.is_private(root, path)? {
            let message = format!("{} is a file that the host keeps private", path.display());
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        Ok(())
    }
}

impl Disk {
    /// Without a `home`, tenants have no files and plugins are not copied.
    pub fn new(home: Option<PathBuf>, limits: Limits) -> Self {
        let home = home.map(|home| Home::new(home, None));
        Self(Arc::new(Setup { home, limits, private: Vec::new() }))
    }

    /// The same for the store that keeps these files. Only its own copies are ever swept.
    pub fn for_store(home: Option<PathBuf>, limits: Limits, store: &dyn Store) -> Self {
        let home = home.map(|home| Home::new(home, sweep::mark(store)));
        Self(Arc::new(Setup { home, limits, private: Vec::new() }))
    }

    /// Never opens these files, nor any in these folders.
    pub fn avoiding(self, private: &[PathBuf]) -> Self {
        let private = private.iter().filter_map(|path| Fence::None.admit(path).ok()).collect();
        Self(Arc::new(Setup { private, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// What is in a plugin's folder and what it would run, or else why it cannot be installed.
    pub async fn check_plugin(&self, source: &Path) -> PluginSummary {
        let folder = source.to_owned();
        let checked = self.run(move |setup| Ok(plugin::check(setup, &folder))).await;
        PluginSummary::of(&checked.unwrap_or_else(|error| plugin::refused(source, None, &error)))
    }

    /// Does one call's file work on a thread that may block.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Setup) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let setup = self.0.clone();
        tokio::task::spawn_blocking(move || work(&setup)).await.unwrap_or_else(|cause| {
            let code = if cause.is_panic() { ErrorCode::Internal } else { ErrorCode::ShutDown };
            Err(Error::new(code, format!("the work on files was stopped: {cause}")))
        })
    }

    /// Like [`run`](Self::run), for work on a path that must lie in `workspace`.
    async fn run_within<T: Send + 'static>(
        &self,
        path: &Path,
        workspace: Option<&Path>,
        work: impl FnOnce(&Setup, &Path, &Fence) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, workspace) = (path.to_owned(), workspace.map(Path::to_owned));
        self.run(move |setup| {
            let Some(workspace) = workspace else { return work(setup, &path, &Fence::None) };
            if let Some(home) = &setup.home {
                home.provide(&workspace)?;
            }
            work(setup, &path, &Fence::Workspace(Fence::None.admit(&workspace)?))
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
        let found =
            self.run_within(source.with_credentials(), access.workspace, move |setup, _, fence| {
                let packed = Packed::find(&given, fence)?;
                if let Some(Packed::Zip(file)) = &packed {
                    setup.refuse_private(file.parent().unwrap_or(file), file)?;
                }
                Ok(packed)
            });
        let Some(packed) = found.await? else { return Ok(None) };
        let Setup { home: Some(home), limits, .. } = &*self.0 else {
            let advice = "give the runtime a home, or unpack it and install the folder";
            return Err(Error::invalid(format!("there is nowhere to keep {source}; {advice}")));
        };
        packed.stage(source, &home.plugins(access.tenant), access, limits, deadline).await.map(Some)
    }

    async fn read_plugin(&self, source: &Path, workspace: Option<&Path>) -> Result<Option<Plugin>> {
        self.run_within(source, workspace, plugin::read).await
    }

    async fn keep_plugin(&self, tenant: &TenantId, plugin: &Plugin) -> Result<Option<String>> {
        let (tenant, plugin) = (tenant.clone(), plugin.clone());
        self.run(move |setup @ Setup { home, limits, .. }| {
            let fence = setup.fence(&plugin.source);
            home.as_ref().map(|home| home.keep(&tenant, &plugin, &fence, limits)).transpose()
        })
        .await
    }

    async fn discard_plugin(&self, tenant: &TenantId, copy: &str) {
        let (tenant, copy) = (tenant.clone(), copy.to_owned());
        let discard = self.run(move |Setup { home, .. }| {
            home.as_ref().map_or(Ok(()), |home| home.discard(&tenant, &copy))
        });
        if let Err(error) = discard.await {
            tracing::warn!(%error, "a plugin's unused copy stays behind");
        }
    }

    async fn discard_data(&self, tenant: &TenantId, plugin: &PluginId) {
        let (tenant, plugin) = (tenant.clone(), plugin.clone());
        let discard = self.run(move |Setup { home, .. }| {
            home.as_ref().map_or(Ok(()), |home| home.discard_data(&tenant, &plugin))
        });
        if let Err(error) = discard.await {
            tracing::warn!(%error, "a removed plugin's data stays behind");
        }
    }

    async fn sweep_plugins(&self, tenant: &TenantId, used: BTreeSet<String>) {
        let tenant = tenant.clone();
        let sweep = self.run(move |Setup { home, .. }| {
            home.iter().for_each(|home| home.sweep(&tenant, &used));
            Ok(())
        });
        let _ = sweep.await;
    }

    async fn erase_tenant(&self, tenant: &TenantId, spared: Option<&Path>) -> Result<()> {
        let (tenant, spared) = (tenant.clone(), spared.map(Path::to_owned));
        self.run(move |Setup { home, .. }| {
            home.as_ref().map_or(Ok(()), |home| home.erase(&tenant, spared.as_deref()))
        })
        .await
    }

    async fn read_tenant(&self, tenant: &TenantId) -> Result<Option<Library>> {
        let tenant = tenant.clone();
        self.run(move |setup| {
            setup.home.as_ref().map(|home| setup.library(&home.tenant(&tenant))).transpose()
        })
        .await
    }

    async fn check_cwd(&self, cwd: &Path, workspace: Option<&Path>) -> Result<()> {
        self.run_within(cwd, workspace, |_, cwd, fence| project::check_cwd(cwd, fence)).await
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
        shelf: SkillLocation<'_>,
        skill: &Skill,
        arguments: &str,
    ) -> Result<String> {
        let invocation = prompts::Invocation::new(caller, shelf, &skill.file, arguments);
        let inline = skill.inline.as_deref().map(str::to_owned);
        self.run(move |setup| invocation.skill(setup, inline)).await
    }

    async fn read_command(
        &self,
        caller: &Caller,
        plugin: &Plugin,
        command: &PluginCommand,
        arguments: &str,
    ) -> Result<String> {
        let (shelf, inline) = (SkillLocation::Plugin(plugin), command.inline.clone());
        let invocation = prompts::Invocation::new(caller, shelf, &command.file, arguments);
        self.run(move |setup| invocation.command(setup, inline)).await
    }

    async fn read_blob(&self, cwd: &Path, path: &Path) -> Result<Option<Blob>> {
        let (cwd, path) = (cwd.to_owned(), path.to_owned());
        self.run(move |setup| changes::read(setup, &cwd, &path)).await
    }

    async fn apply_change(&self, cwd: &Path, change: &FileChange) -> Result<bool> {
        let (cwd, change) = (cwd.to_owned(), change.clone());
        self.run(move |setup| changes::apply(setup, &cwd, &change)).await
    }

    fn bundles(&self) -> Option<&dyn BundleFiles> {
        self.0.home.is_some().then_some(self)
    }
}

/// Fails with the key that is wrong, and how.
fn typed<T: serde::de::DeserializeOwned>(value: &serde_json::Value) -> Result<T, String> {
    if !value.is_object() {
        return Err("it is not an object".into());
    }
    serde_path_to_error::deserialize(value).map_err(|cause| cause.to_string())
}
