use std::{iter, path::Path, pin::pin, sync::Arc};

use onbook_actors::{
    CatalogEdit, InMemoryPlugin,
    ports::{Participant, PluginSource},
};
use onbook_protocol::{
    Author, Change, CommandSummary, Identity, PastChange, PluginId, PluginList, Progress, Report,
    Result, Via,
};
use tokio::sync::broadcast::{self, error::RecvError};

use super::plugin::Plugin;

/// A tenant's plugins.
///
/// Each mutation commits a new catalog generation, then waits until every live session has it or
/// the deadline has passed. A model request that starts afterwards has the change, in any
/// process, unless its session is frozen, named in the [`Report`] or has raised a warning.
/// A mutation goes on if its future is dropped, and one that fails changes nothing.
#[derive(Clone)]
pub struct Plugins(pub(super) onbook_actors::TenantHandle, pub(super) Author);

impl Plugins {
    /// Installs a plugin, or updates it. An update keeps its place in the prompt.
    ///
    /// The source is a folder, a zip file, or a git URL such as `https://host/repo#ref:sub/folder`.
    /// The last two need the runtime to have a [home](super::RuntimeBuilder::home).
    pub async fn install(&self, source: impl AsRef<Path>) -> Result<Report> {
        self.mutate(CatalogEdit::Install(PluginSource::new(source.as_ref()))).await
    }

    /// The same, telling `follow` of each step. It is called in the caller's task, and misses
    /// steps rather than hold up the install.
    pub async fn install_with_progress(
        &self,
        source: impl AsRef<Path>,
        mut follow: impl FnMut(Progress),
    ) -> Result<Report> {
        let (source, mut steps) = PluginSource::with_progress(source.as_ref());
        let mut installing = pin!(self.mutate(CatalogEdit::Install(source)));
        let report = loop {
            tokio::select! {
                Some(step) = steps.recv() => follow(step),
                report = &mut installing => break report,
            }
        };
        iter::from_fn(|| steps.try_recv().ok()).for_each(follow);
        report
    }

    /// Installs or updates a plugin that has no files. It is stored whole, so it needs no home,
    /// outlives a restart and is left alone by a [`reload`](Self::reload).
    pub async fn install_from_memory(&self, plugin: Plugin) -> Result<Report> {
        let plugin =
            onbook_adapters::validate_plugin(plugin.build()?, &self.0.host().settings.limits)?;
        self.mutate(CatalogEdit::Supply(InMemoryPlugin(plugin.into()))).await
    }

    /// Gives sessions a disabled plugin again.
    pub async fn enable(&self, id: impl AsRef<str>) -> Result<Report> {
        self.mutate(CatalogEdit::Enable(id.as_ref().to_owned())).await
    }

    /// Takes a plugin from sessions, and keeps it installed.
    pub async fn disable(&self, id: impl AsRef<str>) -> Result<Report> {
        self.mutate(CatalogEdit::Disable(id.as_ref().to_owned())).await
    }

    /// Uninstalls a plugin, and deletes its data folder. Its source is left alone.
    pub async fn remove(&self, id: impl AsRef<str>) -> Result<Report> {
        self.mutate(CatalogEdit::Remove(id.as_ref().to_owned())).await
    }

    /// Switches one of a plugin's MCP servers on or off. The choice outlives the plugin's updates.
    pub async fn set_mcp(
        &self,
        id: impl AsRef<str>,
        server: &str,
        enabled: bool,
    ) -> Result<Report> {
        let (id, server) = (id.as_ref().to_owned(), server.to_owned());
        self.mutate(CatalogEdit::SetMcp { id, server, enabled }).await
    }

    /// Reads the tenant's files again, and each plugin whose source folder still exists.
    pub async fn reload(&self) -> Result<Report> {
        self.mutate(CatalogEdit::Reload).await
    }

    /// Reads one plugin's source folder again, as after an author's save. An edit that renames the
    /// plugin, changes its format or breaks one of its parts is refused.
    pub async fn reload_one(&self, id: impl AsRef<str>) -> Result<Report> {
        self.mutate(CatalogEdit::ReloadOne(id.as_ref().to_owned())).await
    }

    /// The installed plugins. This never waits for a convergence.
    pub async fn list(&self) -> Result<PluginList> {
        self.0.plugins().await
    }

    /// Up to `limit` past changes, newest first. Pass the key of a page's last one to get the next
    /// page. The history reaches back 1,000 generations.
    pub async fn history(&self, before: Option<u64>, limit: usize) -> Result<Vec<PastChange>> {
        self.0.history(before, limit).await
    }

    /// The same plugins, with changes put down to `client` in the history. This checks no rights.
    #[must_use]
    pub fn on_behalf_of(self, client: &Identity) -> Self {
        Self(self.0, client.author())
    }

    #[doc(hidden)]
    pub fn on_command_line(self) -> Self {
        Self(self.0, Via::CommandLine.into())
    }

    /// The enabled plugins' instruction text, in install order.
    pub async fn instructions(&self) -> Result<Vec<(PluginId, String)>> {
        self.0.instructions().await
    }

    /// The commands to offer users, for [`Session::command`](super::Session::command).
    pub async fn commands(&self) -> Result<Vec<CommandSummary>> {
        self.0.sync().await?;
        Ok(self.0.commands().to_vec())
    }

    /// Listens for changes from now on. Each is told at its commit, before sessions converge.
    pub fn changes(&self) -> Changes {
        Changes(self.0.listen())
    }

    /// Makes every later mutation in this process wait for `participant` too.
    pub fn join_barrier(&self, participant: impl Participant) {
        self.0.join_barrier(Arc::new(participant));
    }

    async fn mutate(&self, edit: CatalogEdit) -> Result<Report> {
        self.0.mutate_as(edit, self.1.clone()).await
    }
}

/// The changes to a tenant's plugins. A listener who falls far behind misses the oldest.
#[derive(Debug)]
pub struct Changes(broadcast::Receiver<Change>);

impl Changes {
    /// The next change, or `None` once the runtime and the tenant's handles are gone.
    pub async fn next(&mut self) -> Option<Change> {
        loop {
            match self.0.recv().await {
                Err(RecvError::Lagged(_)) => {}
                other => return other.ok(),
            }
        }
    }
}
