use std::{path::Path, pin::pin, sync::Arc};

use onbook_actors::{
    CatalogEdit, TenantHandle, plugin_text,
    ports::{Participant, PluginSource},
};
use onbook_protocol::{
    self as protocol, Author, Change, CommandSummary, Comparison, ExposedSession, Identity,
    Marketplace, PastChange, PluginId, PluginList, Progress, Report, Result, SessionId,
};
use tokio::sync::broadcast::{self, error::RecvError};

use super::{change_list::ChangeList, plugin::Plugin};

/// A tenant's plugins.
///
/// Each mutation commits a new catalog generation, then waits until every live session has it or
/// the convergence timeout has passed. A model request that starts afterwards includes the change,
/// in any process, or is not sent. The [`Report`] counts the sessions that are exempt by choice.
/// A mutation continues if its future is dropped, and one that fails changes nothing.
#[derive(Clone)]
pub struct Plugins {
    pub(super) tenant: TenantHandle,
    /// Whom the history names as the author of changes made through this handle.
    pub(super) author: Author,
}

impl Plugins {
    /// Starts a list of changes, to plan or to apply as one generation. Each other mutation here is a list
    /// of one change.
    pub fn change(&self) -> ChangeList {
        ChangeList::new(self.clone())
    }

    /// Installs a plugin, or updates it. An updated plugin keeps its position in the prompt.
    ///
    /// The source is a folder, a zip file, or a git URL such as `https://host/repo#ref:sub/folder`.
    /// The last two need the runtime to have a [home](super::RuntimeBuilder::home).
    pub async fn install(&self, source: impl AsRef<Path>) -> Result<Report> {
        self.change().install(source).apply().await
    }

    /// Like [`install`](Self::install), and calls `on_progress` as the install advances.
    ///
    /// The callback runs in the caller's task. A slow one misses reports and does not delay the
    /// install.
    pub async fn install_with_progress(
        &self,
        source: impl AsRef<Path>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Report> {
        let mut source = PluginSource::new(source.as_ref());
        let mut receiver = source.watch_progress();
        let mut install = pin!(self.mutate(CatalogEdit::Install(source)));
        let report = loop {
            tokio::select! {
                Some(progress) = receiver.recv() => on_progress(progress),
                report = &mut install => break report,
            }
        };
        while let Ok(progress) = receiver.try_recv() {
            on_progress(progress);
        }
        report
    }

    /// Installs or updates a plugin that has no files. All of it goes into the store, so it needs no
    /// home, survives a restart and is not affected by a [`reload`](Self::reload).
    pub async fn install_from_memory(&self, plugin: Plugin) -> Result<Report> {
        self.change().install(plugin).apply().await
    }

    /// Installs a plugin again from the folder, zip file, repository or marketplace that it came from.
    pub async fn update(&self, id: impl AsRef<str>) -> Result<Report> {
        self.change().update(id).apply().await
    }

    /// Enables a plugin that was disabled.
    pub async fn enable(&self, id: impl AsRef<str>) -> Result<Report> {
        self.change().enable(id).apply().await
    }

    /// Disables a plugin: sessions stop using it, but it stays installed.
    pub async fn disable(&self, id: impl AsRef<str>) -> Result<Report> {
        self.change().disable(id).apply().await
    }

    /// Uninstalls a plugin. Its data folder goes once no kept generation has the plugin.
    pub async fn remove(&self, id: impl AsRef<str>) -> Result<Report> {
        self.change().remove(id).apply().await
    }

    /// Switches one of a plugin's MCP servers on or off. The choice survives updates of the plugin.
    pub async fn set_mcp(
        &self,
        id: impl AsRef<str>,
        server: &str,
        enabled: bool,
    ) -> Result<Report> {
        self.change().set_mcp(id, server, enabled).apply().await
    }

    /// Reads the tenant's files again, and each plugin whose source folder still exists. This takes
    /// only what has been edited in this home since it was last read, so it undoes neither a rollback nor
    /// another node's change.
    pub async fn reload(&self) -> Result<Report> {
        self.change().reload().apply().await
    }

    /// Like [`reload`](Self::reload), but the tenant then has exactly the files in this node's home.
    /// Those that only other nodes have stored are deleted.
    pub async fn reload_replacing_files(&self) -> Result<Report> {
        self.mutate(CatalogEdit::Reload { replaces_files: true }).await
    }

    /// Commits the plugins and tenant files of a kept generation as a new one. `None` is the one before the
    /// newest. It needs none of their sources.
    ///
    /// It also rewrites the system prompts of `append` sessions, and takes the reminders with rolled-back text
    /// out of histories. To reach `frozen` sessions too, use [`ChangeList::rollback`].
    pub async fn rollback(&self, generation: Option<u64>) -> Result<Report> {
        self.change().rollback(generation, false).apply().await
    }

    /// How two kept generations differ.
    pub async fn compare(&self, from: u64, to: u64) -> Result<Comparison> {
        self.tenant.compare(from, to).await
    }

    /// Lists up to `limit` sessions that made model requests under a kept generation, with those requests
    /// and their tool calls. For the next page, pass the id of the last session as `after`.
    pub async fn exposure(
        &self,
        generation: u64,
        after: Option<&SessionId>,
        limit: usize,
    ) -> Result<Vec<ExposedSession>> {
        self.tenant.exposure(generation, after.cloned(), limit).await
    }

    /// Lists the plugins in a marketplace, which is a folder, a zip file or a git URL. Install one with
    /// [`InstallSource::marketplace`](crate::InstallSource::marketplace).
    pub async fn marketplace(&self, source: impl AsRef<Path>) -> Result<Marketplace> {
        self.tenant.marketplace(PluginSource::new(source.as_ref())).await
    }

    /// What the model is told of one plugin before it loads a skill: its instructions, and the lines that list
    /// its skills and profiles.
    pub async fn text(&self, id: impl AsRef<str>) -> Result<String> {
        Ok(self.text_and_definition(id.as_ref()).await?.0)
    }

    /// Replaces a damaged catalog, and refuses to touch a sound one. If this process read the catalog
    /// before the damage, nothing is lost. Otherwise the plugins must be installed again.
    pub async fn repair(&self) -> Result<Report> {
        self.tenant.repair(self.author.clone()).await
    }

    /// Reads one plugin's source folder again, for example after its author has saved a file. An
    /// edit that renames the plugin, changes its format or breaks one of its parts is refused.
    pub async fn reload_one(&self, id: impl AsRef<str>) -> Result<Report> {
        self.mutate(CatalogEdit::ReloadOne(id.as_ref().to_owned())).await
    }

    /// Lists the installed plugins. This never waits for a convergence.
    pub async fn list(&self) -> Result<PluginList> {
        self.tenant.plugins().await
    }

    /// Lists up to `limit` past changes, newest first. For the next page, pass the key of the last
    /// change as `before`. The history covers the last 1,000 generations.
    pub async fn history(&self, before: Option<u64>, limit: usize) -> Result<Vec<PastChange>> {
        self.tenant.history(before, limit).await
    }

    /// Returns a handle whose changes are attributed to `client` in the history. It does not check
    /// that the client is allowed to make them.
    #[must_use]
    pub fn on_behalf_of(self, client: &Identity) -> Self {
        Self { author: client.author(), ..self }
    }

    /// The instruction text of each enabled plugin, in install order.
    pub async fn instructions(&self) -> Result<Vec<(PluginId, String)>> {
        self.tenant.instructions().await
    }

    /// The commands that users can run with [`Session::command`](super::Session::command).
    pub async fn commands(&self) -> Result<Vec<CommandSummary>> {
        self.tenant.sync().await?;
        Ok(self.tenant.commands().to_vec())
    }

    /// Subscribes to future changes. Each is reported when it commits, before sessions converge.
    pub fn changes(&self) -> Changes {
        Changes(self.tenant.listen())
    }

    /// Makes every later mutation in this process wait for `participant` too.
    pub fn join_barrier(&self, participant: impl Participant) {
        self.tenant.join_barrier(Arc::new(participant));
    }

    async fn mutate(&self, edit: CatalogEdit) -> Result<Report> {
        self.change().add(edit).apply().await
    }

    pub(crate) async fn text_and_definition(&self, id: &str) -> Result<(String, protocol::Plugin)> {
        let plugin = self.tenant.plugin(id).await?;
        Ok((plugin_text(&plugin), plugin))
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Plugins {
    /// Like [`commands`](Self::commands), from the catalog in memory and without asking the store.
    pub(crate) fn cached_commands(&self) -> Arc<[CommandSummary]> {
        self.tenant.commands()
    }
}

/// A subscription to the changes of a tenant's plugins. A reader that falls far behind misses the
/// oldest changes.
#[derive(Debug)]
pub struct Changes(broadcast::Receiver<Change>);

impl Changes {
    /// Waits for the next change. Returns `None` once the runtime and the tenant's handles are gone.
    pub async fn next(&mut self) -> Option<Change> {
        loop {
            match self.0.recv().await {
                Ok(change) => return Some(change),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }
}
