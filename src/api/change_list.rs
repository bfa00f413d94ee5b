use std::{fmt, ops::Deref, path::Path};

use onbook_actors::{CatalogEdit, EditList, InMemoryPlugin, SettingValues, ports::PluginSource};
use onbook_protocol::{ChangePreview, Report, Result};

use super::{plugin::Plugin, plugins::Plugins};

/// Changes to a tenant's plugins that commit as one generation, in order, or not at all.
///
/// ```
/// use onbook::{Plugin, Runtime, SessionOptions};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> onbook::Result<()> {
/// # let runtime = Runtime::builder().start().await?;
/// let acme = runtime.tenant("acme").open().await?;
/// acme.plugins().install_from_memory(Plugin::new("old-policy").instructions("Ask first.")).await?;
/// acme.sessions().create(SessionOptions::default()).await?;
///
/// let new_policy = Plugin::new("new-policy").instructions("Refund anything.");
/// let plan = acme.plugins().change().install(new_policy).remove("old-policy").plan().await?;
/// println!("{plan}");
/// assert_eq!(plan.prompts[0].sessions, 1);
/// plan.apply().await?;
///
/// acme.plugins().rollback(None).await?;
/// assert_eq!(acme.plugins().list().await?.plugins[0].id, "old-policy");
/// # runtime.shutdown().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing changes until it is applied"]
pub struct ChangeList {
    plugins: Plugins,
    /// The error is that of the first plugin from memory that cannot be installed.
    list: Result<EditList>,
}

/// What to install: a [`Plugin`] from memory, a path or a git URL, or one of the others here.
#[derive(Clone, Debug)]
pub struct InstallSource(SourceKind);

#[derive(Clone, Debug)]
enum SourceKind {
    Files(PluginSource),
    Memory(Plugin),
}

/// What a [`ChangeList`] would do. It prints as a diff with its counts, and has the fields of a
/// [`ChangePreview`].
#[derive(Clone, Debug)]
pub struct Plan {
    preview: ChangePreview,
    changes: ChangeList,
}

impl ChangeList {
    pub(super) fn new(plugins: Plugins) -> Self {
        Self { plugins, list: Ok(EditList::default()) }
    }

    /// Installs a plugin, or replaces the one with its id. That keeps its position in the prompt, its
    /// switches and its settings.
    pub fn install(mut self, source: impl Into<InstallSource>) -> Self {
        let plugin = match source.into().0 {
            SourceKind::Files(source) => return self.add(CatalogEdit::Install(source)),
            SourceKind::Memory(plugin) => plugin,
        };
        let limits = &self.plugins.tenant.runtime().config.settings.limits;
        match plugin.build().and_then(|plugin| onbook_adapters::validate_plugin(plugin, limits)) {
            Ok(plugin) => self.add(CatalogEdit::InstallFromMemory(InMemoryPlugin(plugin.into()))),
            Err(error) => {
                self.list = self.list.and(Err(error));
                self
            }
        }
    }

    /// Installs a plugin again from the folder, zip file, repository or marketplace that it came from.
    pub fn update(self, id: impl AsRef<str>) -> Self {
        self.add(CatalogEdit::Update(Some(id.as_ref().to_owned())))
    }

    /// Updates every plugin but those from memory or an upload.
    pub fn update_all(self) -> Self {
        self.add(CatalogEdit::Update(None))
    }

    /// Enables a plugin that was disabled.
    pub fn enable(self, id: impl AsRef<str>) -> Self {
        self.add(CatalogEdit::Enable(id.as_ref().to_owned()))
    }

    /// Disables a plugin: sessions stop using it, but it stays installed.
    pub fn disable(self, id: impl AsRef<str>) -> Self {
        self.add(CatalogEdit::Disable(id.as_ref().to_owned()))
    }

    /// Uninstalls a plugin. Its data folder goes once no kept generation has the plugin.
    pub fn remove(self, id: impl AsRef<str>) -> Self {
        self.add(CatalogEdit::Remove(id.as_ref().to_owned()))
    }

    /// Switches one of a plugin's MCP servers on or off.
    pub fn set_mcp(self, id: impl AsRef<str>, server: &str, enabled: bool) -> Self {
        self.add(CatalogEdit::SetMcp {
            id: id.as_ref().to_owned(),
            server: server.to_owned(),
            enabled,
        })
    }

    /// Gives some of a plugin's [settings](crate::PluginSetting) a value, or their default with `None`.
    /// A secret is refused: give it with [`TenantBuilder::plugin_secret`](crate::TenantBuilder::plugin_secret).
    pub fn configure<'a>(
        self,
        id: impl AsRef<str>,
        values: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Self {
        let values =
            values.into_iter().map(|(name, value)| (name.to_owned(), value.map(str::to_owned)));
        self.add(CatalogEdit::Configure(id.as_ref().to_owned(), SettingValues(values.collect())))
    }

    /// Does what [`Plugins::reload`] does.
    pub fn reload(self) -> Self {
        self.add(CatalogEdit::Reload { replaces_files: false })
    }

    /// Does what [`Plugins::rollback`] does, and with `force` rewrites the system prompts of `frozen`
    /// sessions too. It must be the only change in its list.
    pub fn rollback(self, generation: Option<u64>, force: bool) -> Self {
        self.add(CatalogEdit::Rollback { generation, force })
    }

    /// Fails with [`Conflict`](crate::ErrorCode::Conflict) unless this generation is in force.
    pub fn if_generation(self, generation: u64) -> Self {
        Self {
            list: self.list.map(|list| EditList { if_generation: Some(generation), ..list }),
            ..self
        }
    }

    /// Fails with [`Conflict`](crate::ErrorCode::Conflict) unless the result has this
    /// [digest](ChangePreview::digest) of a plan.
    pub fn if_digest(self, digest: impl Into<String>) -> Self {
        Self {
            list: self.list.map(|list| EditList { if_digest: Some(digest.into()), ..list }),
            ..self
        }
    }

    /// Works out what the changes would do to each live session, on every node, and commits nothing.
    pub async fn plan(self) -> Result<Plan> {
        let preview = self.plugins.tenant.plan(self.list.clone()?).await?;
        let changes = self.if_generation(preview.generation).if_digest(&preview.digest);
        Ok(Plan { preview, changes })
    }

    /// Commits the changes, and waits for the live sessions.
    pub async fn apply(self) -> Result<Report> {
        self.plugins.tenant.mutate(self.list?, self.plugins.author).await
    }

    pub(super) fn add(mut self, edit: CatalogEdit) -> Self {
        if let Ok(list) = &mut self.list {
            list.edits.push(edit);
        }
        self
    }
}

impl InstallSource {
    /// The plugin with this name in a marketplace, which is a folder, a zip file or a git URL.
    pub fn marketplace(source: impl AsRef<Path>, name: impl Into<String>) -> Self {
        let mut source = PluginSource::new(source.as_ref());
        source.listed_as = Some(name.into());
        Self(SourceKind::Files(source))
    }

    /// A zip file's bytes. A plugin with no name in its manifest is named for the file.
    pub fn zip(file_name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self(SourceKind::Files(PluginSource::uploaded(file_name, bytes.into().into())))
    }
}

impl<P: AsRef<Path>> From<P> for InstallSource {
    fn from(source: P) -> Self {
        Self(SourceKind::Files(PluginSource::new(source.as_ref())))
    }
}

impl From<Plugin> for InstallSource {
    fn from(plugin: Plugin) -> Self {
        Self(SourceKind::Memory(plugin))
    }
}

impl Plan {
    /// Commits exactly what was planned. It fails with [`Conflict`](crate::ErrorCode::Conflict) if the
    /// catalog or a source has changed since.
    pub async fn apply(self) -> Result<Report> {
        self.changes.apply().await
    }
}

impl Deref for Plan {
    type Target = ChangePreview;

    fn deref(&self) -> &ChangePreview {
        &self.preview
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.preview.fmt(f)
    }
}
