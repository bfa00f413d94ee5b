//! Reads plugins from their sources, and copies them into the tenant's home.

use std::path::{Path, PathBuf};

use onbook_protocol::{
    CatalogState, Diagnostic, Error, ErrorCode, Marketplace, Plugin, PluginId, Progress, Result,
};

use super::{
    apply::{PreparedEdit, is_same, position},
    cleanup::delete,
    prepare::ReadPurpose,
    replication::Replicator,
};
use crate::{
    ports::{ListedLocation, ListedPlugin, PluginSource, StagedPlugin},
    tenant::TenantDeps,
};

/// Reads the plugins of one list of changes, and collects what their installer should be told.
pub struct PluginReader<'a> {
    pub tenant: &'a TenantDeps,
    pub installed: &'a CatalogState,
    pub purpose: ReadPurpose,
    pub diagnostics: Vec<Diagnostic>,
}

/// A source whose files can be read, until it is closed.
struct OpenSource {
    /// `None` for a folder, which is read where it is.
    staged: Option<StagedPlugin>,
    folder: PathBuf,
    /// The folder that reading must stay in. A staged source was checked before it was unpacked.
    workspace: Option<PathBuf>,
}

impl PluginReader<'_> {
    /// Fails unless the plugin has the id that is `expected`, if one is.
    pub async fn install(
        &mut self,
        source: &PluginSource,
        expected: Option<&PluginId>,
    ) -> Result<PreparedEdit> {
        tracing::debug!("installing");
        let open = OpenSource::open(self.tenant, source).await?;
        let outcome = async {
            let (found, plugin) = match &source.listed_as {
                None => self.read(source, &open, &open.folder, None).await?,
                Some(name) => return self.install_listed(source, &open, name, expected).await,
            };
            self.finish_install(source, found, plugin, expected).await
        };
        let outcome = outcome.await;
        open.close(self.tenant, outcome).await
    }

    pub fn install_from_memory(&mut self, plugin: Box<Plugin>) -> PreparedEdit {
        self.diagnose_install(&plugin);
        PreparedEdit::Install(plugin)
    }

    pub async fn update(&mut self, id: &str, is_named: bool) -> Result<PreparedEdit> {
        let installed = self.installed;
        let plugin = &installed.plugins[position(installed, id)?];
        if !plugin.has_source() {
            let message =
                format!("plugin {id} has no source to read again; install its new version");
            return Err(invalid(message));
        }
        let mut source = PluginSource::new(&source_to_update(plugin));
        source.listed_as = plugin.listed_as.clone();
        let read = self.install(&source, Some(&plugin.id)).await?.into();
        Ok(PreparedEdit::Update { installed: plugin.clone().into(), read, is_named })
    }

    /// Notes what is wrong with a plugin, and what it would run.
    pub fn diagnose(&mut self, plugin: &Plugin) {
        self.diagnostics.extend([plugin.library.diagnostics.clone(), plugin.would_run()].concat());
        if !plugin.hooks.is_empty() && !self.tenant.snapshot().access().commands {
            let message =
                format!("the hooks of plugin {} will not run: allow_commands is off", plugin.id);
            self.diagnostics.push(Diagnostic::warning("commands-not-allowed", "", message));
        }
    }

    /// The plugin from its folder, if that still exists.
    pub async fn reread(&self, installed: &Plugin) -> Result<Option<Plugin>> {
        let workspace = self.tenant.workspace();
        let files = &self.tenant.runtime.files;
        let reading = files.read_plugin(&installed.source, workspace.as_deref(), None);
        match self.tenant.file_io(reading).await? {
            Some(plugin) if plugin.id != installed.id => {
                Err(invalid(format!("its folder now holds {}; install that instead", plugin.id)))
            }
            found => Ok(found),
        }
    }

    /// The plugin with its copy, unless this is only a plan.
    pub async fn copy_into_home(&self, plugin: Plugin) -> Result<Plugin> {
        let tenant = self.tenant;
        if self.purpose == ReadPurpose::Plan {
            return Ok(plugin);
        }
        let copy = tenant.file_io(tenant.runtime.files.keep_plugin(tenant.id(), &plugin)).await?;
        let plugin = Plugin { copy, ..plugin };
        if let Some(replicator) = Replicator::new(tenant)
            && let Err(error) = replicator.share_plugin(&plugin).await
        {
            if let Some(copy) = &plugin.copy {
                delete(tenant, copy).await;
            }
            return Err(error);
        }
        Ok(plugin)
    }

    async fn install_listed(
        &mut self,
        source: &PluginSource,
        marketplace: &OpenSource,
        name: &str,
        expected: Option<&PluginId>,
    ) -> Result<PreparedEdit> {
        if self.tenant.runtime.files.bundles().is_none() {
            let advice = "give the runtime a home, or install the plugin's own folder";
            return Err(Error::invalid(format!(
                "there is nowhere to keep a marketplace's plugin; {advice}"
            )));
        }
        let (root, all) = marketplace.listed_plugins(self.tenant, source).await?;
        let Some(listed) = all.iter().find(|it| it.summary.name == name) else {
            let names = Vec::from_iter(all.iter().map(|it| it.summary.name.as_str())).join(", ");
            let message =
                format!("{source} lists no plugin {}; it has {names}", Error::quote(name));
            return Err(Error::new(ErrorCode::PluginNotFound, message));
        };
        let origin = marketplace.staged.as_ref().map_or(root, |it| it.origin.clone().into());
        let as_listed = |plugin| Plugin {
            source: origin.clone(),
            unpacked: true,
            listed_as: Some(name.to_owned()),
            ..plugin
        };
        match listed.location.as_ref().map_err(|why| invalid(format!("plugin {name}: {why}")))? {
            ListedLocation::Folder(folder) => {
                let (found, plugin) = self.read(source, marketplace, folder, Some(listed)).await?;
                self.finish_install(source, found, as_listed(plugin), expected).await
            }
            // Otherwise anyone's marketplace could have this machine's repositories installed.
            ListedLocation::Repository { is_local: true, .. } if !origin.is_absolute() => {
                let problem = "it is on this machine, and its marketplace is not";
                Err(Error::new(ErrorCode::Forbidden, format!("plugin {name}: {problem}")))
            }
            ListedLocation::Repository { url, .. } => {
                let own_source = PluginSource::new(Path::new(url));
                let open = OpenSource::open(self.tenant, &own_source).await?;
                let outcome = async {
                    let (found, plugin) =
                        self.read(source, &open, &open.folder, Some(listed)).await?;
                    self.finish_install(source, found, as_listed(plugin), expected).await
                };
                let outcome = outcome.await;
                open.close(self.tenant, outcome).await
            }
        }
    }

    /// The plugin as it was found in `folder`, and as it is to be stored.
    async fn read(
        &mut self,
        source: &PluginSource,
        open: &OpenSource,
        folder: &Path,
        listed: Option<&ListedPlugin>,
    ) -> Result<(Plugin, Plugin)> {
        source.report_progress(Progress::Reading);
        let reading =
            self.tenant.runtime.files.read_plugin(folder, open.workspace.as_deref(), listed);
        let found = self.tenant.file_io(reading).await?.ok_or_else(|| missing(source))?;
        let Some(StagedPlugin { origin, commit, diagnostics, .. }) = open.staged.clone() else {
            return Ok((found.clone(), found));
        };
        self.diagnostics.extend(diagnostics);
        Ok((found.clone(), Plugin { source: origin.into(), unpacked: true, commit, ..found }))
    }

    async fn finish_install(
        &mut self,
        source: &PluginSource,
        found: Plugin,
        plugin: Plugin,
        expected: Option<&PluginId>,
    ) -> Result<PreparedEdit> {
        if expected.is_some_and(|id| *id != plugin.id) {
            return Err(invalid(format!("{source} now holds {}; install that instead", plugin.id)));
        }
        self.diagnose_install(&plugin);
        let installed = self.installed.plugins.iter().find(|old| old.id == plugin.id);
        if let Some(Plugin { copy, .. }) = installed.filter(|old| is_same(old, &plugin)) {
            self.restore_copy(&Plugin { copy: copy.clone(), ..found }).await?;
            return Ok(PreparedEdit::Reinstall(Plugin { copy: copy.clone(), ..plugin }.into()));
        }
        source.report_progress(Progress::Copying);
        let copy = self.copy_into_home(found).await?.copy;
        Ok(PreparedEdit::Install(Plugin { copy, ..plugin }.into()))
    }

    fn diagnose_install(&mut self, plugin: &Plugin) {
        self.diagnose(plugin);
        if self.installed.plugins.iter().any(|old| old.id == plugin.id && !old.enabled) {
            let message = format!("plugin {} stays disabled until you enable it", plugin.id);
            self.diagnostics.push(Diagnostic::warning("plugin-disabled", "", message));
        }
    }

    /// Makes a plugin's copy again if it has been lost.
    async fn restore_copy(&self, plugin: &Plugin) -> Result<()> {
        let tenant = self.tenant;
        let files = &tenant.runtime.files;
        if self.purpose == ReadPurpose::Commit
            && let Some((copy, home)) = plugin.copy.as_ref().zip(files.bundles())
            && !tenant.file_io(home.has_copy(tenant.id(), copy)).await?
        {
            tenant.file_io(files.keep_plugin(tenant.id(), plugin)).await?;
        }
        Ok(())
    }
}

/// Lists the plugins of a marketplace, and keeps nothing.
pub async fn list_marketplace(tenant: &TenantDeps, source: &PluginSource) -> Result<Marketplace> {
    let open = OpenSource::open(tenant, source).await?;
    let listed = open.listed_plugins(tenant, source).await;
    let (_, plugins) = open.close(tenant, listed).await?;
    Ok(Marketplace::new(plugins.into_iter().map(|listed| listed.summary).collect()))
}

impl OpenSource {
    async fn open(tenant: &TenantDeps, source: &PluginSource) -> Result<Self> {
        let config = tenant.snapshot().config.clone();
        let deadline = tenant.settings().fetch_timeout;
        let staging =
            tenant.runtime.files.stage_plugin(source, config.access(tenant.id()), deadline);
        let staging = async {
            let staged = tenant.deleted.run_until_cancelled(staging).await;
            staged.unwrap_or_else(|| Err(tenant.closed_error()))
        };
        let limit = deadline.saturating_add(tenant.settings().io_timeout);
        Ok(match tenant.file_io_within(limit, staging).await? {
            Some(staged) => {
                Self { folder: staged.folder.clone(), workspace: None, staged: Some(staged) }
            }
            None => {
                let folder = source.with_credentials().to_owned();
                Self { folder, workspace: tenant.workspace(), staged: None }
            }
        })
    }

    /// The real path of the marketplace's folder, and its plugins.
    async fn listed_plugins(
        &self,
        tenant: &TenantDeps,
        source: &PluginSource,
    ) -> Result<(PathBuf, Vec<ListedPlugin>)> {
        let reading =
            tenant.runtime.files.read_marketplace(&self.folder, self.workspace.as_deref());
        tenant.file_io(reading).await?.ok_or_else(|| missing(source))
    }

    /// Deletes what was unpacked. An error then names the source, and not the folder that has gone.
    async fn close<T>(self, tenant: &TenantDeps, outcome: Result<T>) -> Result<T> {
        let Some(staged) = self.staged else { return outcome };
        delete(tenant, &staged.name).await;
        outcome.map_err(|error| {
            let message =
                error.to_string().replace(&*staged.folder.to_string_lossy(), &staged.origin);
            error.with_message(message)
        })
    }
}

/// Format 1 names the head of a repository on this machine by its bare path, which now means the folder.
fn source_to_update(plugin: &Plugin) -> PathBuf {
    let mut source = plugin.source.clone();
    let is_zip = source.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip"));
    let is_bare_path = source.is_absolute() && !source.to_string_lossy().contains('#');
    if plugin.unpacked && plugin.listed_as.is_none() && is_bare_path && !is_zip {
        source.as_mut_os_string().push("#HEAD");
    }
    source
}

fn missing(source: &PluginSource) -> Error {
    invalid(format!("{source} does not exist; give a plugin's folder, a zip file or a git URL"))
}

pub fn invalid(message: String) -> Error {
    Error::new(ErrorCode::PluginInvalid, message)
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Hash, PluginFormat};

    use super::*;

    #[cfg(unix)]
    #[test]
    fn the_bare_path_of_an_unpacked_plugin_is_a_repository_unless_it_is_a_zip_file() {
        for (source, unpacked, expected) in [
            ("/repo", true, "/repo#HEAD"),
            ("/folder", false, "/folder"),
            ("/repo#main", true, "/repo#main"),
            ("/kit.ZIP", true, "/kit.ZIP"),
            ("https://example.com/kit", true, "https://example.com/kit"),
        ] {
            let id = "kit".parse().unwrap();
            let plugin = Plugin::new(id, PluginFormat::Kimi, source.into(), Hash::default());
            assert_eq!(source_to_update(&Plugin { unpacked, ..plugin }), Path::new(expected));
        }
    }
}
