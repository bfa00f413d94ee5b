use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use onbook_protocol::{
    Blob, FileChange, Hash, Library, LoadedText, Plugin, PluginCommand, PluginId, Result, Skill,
    TenantId, TextSource,
};

use super::{BundleFiles, Caller, ListedPlugin, PluginSource, StagedPlugin, TenantAccess};

/// Plugins and the other files that go into prompts.
///
/// Where a method takes a `workspace`, it reads nothing outside that folder.
#[async_trait]
pub trait Files: Send + Sync + 'static {
    /// Unpacks a zip file, or a repository that arrives within `deadline`. `None` for any other
    /// source, which is read where it is.
    async fn stage_plugin(
        &self,
        source: &PluginSource,
        access: TenantAccess<'_>,
        deadline: Duration,
    ) -> Result<Option<StagedPlugin>>;

    /// Reads the plugin at `source`, with its entry in a marketplace if it has one, and changes nothing.
    /// `None` if nothing is there.
    async fn read_plugin(
        &self,
        source: &Path,
        workspace: Option<&Path>,
        listed: Option<&ListedPlugin>,
    ) -> Result<Option<Plugin>>;

    /// The real path of a marketplace's folder, and its plugins. `None` if nothing is there.
    async fn read_marketplace(
        &self,
        folder: &Path,
        workspace: Option<&Path>,
    ) -> Result<Option<(PathBuf, Vec<ListedPlugin>)>>;

    /// Copies a plugin's files into the tenant's home, durably, and names the copy. If the plugin
    /// names one already, the copy gets that name.
    async fn keep_plugin(&self, tenant: &TenantId, plugin: &Plugin) -> Result<Option<String>>;

    /// Deletes a copy that no kept generation has.
    async fn discard_plugin(&self, tenant: &TenantId, copy: &str);

    /// Deletes the data folder of a plugin that no kept generation has.
    async fn discard_data(&self, tenant: &TenantId, plugin: &PluginId);

    /// Deletes what crashes have left among the copies, and none of those `used`.
    async fn sweep_plugins(&self, tenant: &TenantId, used: BTreeSet<String>);

    /// Deletes the tenant's folder in the home, except for the workspace `spared`.
    async fn erase_tenant(&self, tenant: &TenantId, spared: Option<&Path>) -> Result<()>;

    /// Reads `SYSTEM.md`, agent files and skills. `None` if this process keeps no tenant files.
    async fn read_tenant(&self, tenant: &TenantId) -> Result<Option<Library>>;

    /// Creates `folder`, which is `workspace` or a user's folder in it, unless it exists. Fails if a link
    /// below `workspace` leads to it, since that could lead anywhere.
    async fn make_folder(&self, workspace: &Path, folder: &Path) -> Result<()>;

    /// Deletes a user's folder in `workspace`. No link below `workspace` is followed.
    async fn erase_folder(&self, workspace: &Path, folder: &Path) -> Result<()>;

    /// Checks that a session may work in `cwd`.
    async fn check_cwd(&self, cwd: &Path, workspace: Option<&Path>) -> Result<()>;

    /// Reads the skills and agent files of the project around `cwd`, and its AGENTS.md files
    /// from the root down.
    async fn read_project(
        &self,
        cwd: &Path,
        workspace: Option<&Path>,
    ) -> Result<(Library, Vec<(PathBuf, String)>)>;

    /// A skill's instructions as the model should read them: without their front matter, with
    /// `arguments` filled in, and with where its files are.
    async fn read_skill(
        &self,
        caller: &Caller,
        location: SkillLocation<'_>,
        skill: &Skill,
        arguments: &str,
    ) -> Result<String>;

    /// The prompt that a command stands for, with `arguments` filled in.
    async fn read_command(
        &self,
        caller: &Caller,
        plugin: &Plugin,
        command: &PluginCommand,
        arguments: &str,
    ) -> Result<String>;

    /// The bytes of a file inside `cwd`, or `None` if there is no such file.
    async fn read_blob(&self, cwd: &Path, path: &Path) -> Result<Option<Blob>>;

    /// Makes a change inside `cwd` atomically. `false`, and nothing is changed, unless the file
    /// is as the change found it.
    async fn apply_change(&self, cwd: &Path, change: &FileChange) -> Result<bool>;

    /// `None` if there is no home to pack from and unpack into.
    fn bundles(&self) -> Option<&dyn BundleFiles> {
        None
    }
}

/// Where a skill was found.
#[derive(Clone, Copy, Debug)]
pub enum SkillLocation<'a> {
    /// The project around the caller's working directory.
    Project,
    /// With the hash of its files, if those have been copied.
    Tenant(Option<Hash>),
    Plugin(&'a Plugin),
}

impl<'a> SkillLocation<'a> {
    pub fn plugin(self) -> Option<&'a Plugin> {
        if let Self::Plugin(plugin) = self { Some(plugin) } else { None }
    }

    /// What to note when a skill from here is loaded.
    pub(crate) fn loaded(self, skill: &Skill) -> LoadedText {
        let plugin = self.plugin();
        let version = plugin.map(|plugin| plugin.revision()).or(skill.content).unwrap_or_default();
        let plugin = plugin.map(|plugin| plugin.id.clone());
        LoadedText { source: TextSource::Skill { plugin, name: skill.name.clone() }, version }
    }

    /// `name` without its `PLUGIN:`, if the skill is from that plugin.
    pub(crate) fn strip_plugin_prefix(self, name: &str) -> Option<&str> {
        name.strip_prefix(self.plugin()?.id.as_str())?.strip_prefix(':')
    }
}
