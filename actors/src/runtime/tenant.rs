//! One open tenant: its plugin service and its sessions.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use onbook_protocol::{
    Author, Change, CommandSummary, Error, ErrorCode, Generation, PastChange, PluginId, PluginList,
    Report, Result, SessionId, SessionSummary, TenantId, ToolCall, ToolUse, Via,
};
use tokio::{
    sync::{broadcast, oneshot},
    time::{Instant, timeout},
};

use crate::{
    calls,
    host::{RuntimeDeps, TenantConfig},
    log::TenantStore,
    plugins::{CatalogEdit, PluginService},
    ports::{BarrierResult, ListQuery, Participant},
    prompt::{Catalog, budget},
    realm::{Realm, shut_down},
    session::{Census, Directory, LiveStatus, NewSession, SessionHandle, Sessions},
    worker::Workers,
};

#[derive(Clone)]
pub struct TenantHandle(Arc<Sessions>);

impl TenantHandle {
    pub(crate) async fn open(
        realm: Realm,
        workers: Arc<Workers>,
        census: Arc<Census>,
    ) -> Result<Self> {
        let (realm, directory) = (Arc::new(realm), Arc::new(Directory::new()));
        let (started, plugins) = oneshot::channel();
        let (for_service, followers) = (realm.clone(), directory.clone());
        workers.run(move |_| _ = started.send(PluginService::start(for_service, followers)));
        let plugins = plugins.await.map_err(|_| shut_down())?;
        plugins.load().await?;
        Ok(Self(Arc::new(Sessions { realm, plugins, workers, census, directory })))
    }

    pub fn id(&self) -> &TenantId {
        self.0.realm.tenant()
    }

    pub fn host(&self) -> &RuntimeDeps {
        &self.0.realm.host
    }

    pub fn meter(&self) -> crate::MetricsSnapshot {
        self.0.realm.meter.read()
    }

    pub fn config(&self) -> Arc<TenantConfig> {
        self.0.realm.config()
    }

    /// Changes its settings, and waits for live sessions to follow.
    pub(crate) async fn configure(&self, change: impl FnOnce(&mut TenantConfig)) -> Result<()> {
        if self.0.realm.configure(change) {
            self.converge().await?;
        }
        Ok(())
    }

    /// Has each live session run a round, on what this process already knows.
    pub(crate) async fn converge(&self) -> Result<()> {
        self.0.plugins.converge().await
    }

    /// Ends when its deletion begins.
    pub async fn deleted(&self) {
        self.0.realm.deleted.cancelled().await;
    }

    pub(crate) fn realm(&self) -> &Realm {
        &self.0.realm
    }

    pub async fn mutate(&self, edit: CatalogEdit) -> Result<Report> {
        self.mutate_as(edit, Via::Host.into()).await
    }

    pub async fn mutate_as(&self, edit: CatalogEdit, by: Author) -> Result<Report> {
        self.0.plugins.mutate(edit, by).await
    }

    pub async fn history(
        &self,
        before: Option<Generation>,
        limit: usize,
    ) -> Result<Vec<PastChange>> {
        self.0.plugins.history.read(before, limit).await
    }

    pub async fn pulse(&self, id: &SessionId) -> Option<LiveStatus> {
        self.0.pulse(id).await
    }

    pub async fn plugins(&self) -> Result<PluginList> {
        let catalog = self.newest_catalog().await?;
        let texts =
            catalog.enabled().filter_map(|it| Some((&it.id, it.library.instructions.as_deref()?)));
        Ok(PluginList::new(catalog.stamp.generation, &catalog.state.plugins, budget(texts)))
    }

    /// The enabled plugins' instruction text, in install order.
    pub async fn instructions(&self) -> Result<Vec<(PluginId, String)>> {
        let catalog = self.newest_catalog().await?;
        let texts = catalog.enabled().filter_map(|plugin| {
            Some((plugin.id.clone(), plugin.library.instructions.as_ref()?.to_string()))
        });
        Ok(texts.collect())
    }

    /// Takes over what other processes have committed.
    pub async fn sync(&self) -> Result<()> {
        self.0.plugins.sync(Generation::MAX).await
    }

    /// The same, and waits for live sessions to converge.
    pub(crate) async fn follow(&self, deadline: Instant) -> Result<BarrierResult> {
        self.0.plugins.follow(deadline).await
    }

    /// The commands of the newest catalog that this process knows.
    pub fn commands(&self) -> Arc<[CommandSummary]> {
        self.0.realm.catalog().commands().clone()
    }

    /// A stored call, as the tools of today would show it.
    pub fn describe(&self, call: &ToolCall, cwd: &Path) -> ToolUse {
        let tool = self.0.realm.catalog().toolbox.get(&call.name).cloned();
        calls::describe(tool.ok_or_else(String::new), call, cwd).0
    }

    pub fn listen(&self) -> broadcast::Receiver<Change> {
        self.0.plugins.listen()
    }

    pub fn join_barrier(&self, participant: Arc<dyn Participant>) {
        self.0.realm.has_participants.store(true, Relaxed);
        self.0.plugins.join(participant);
    }

    pub async fn create(&self, options: NewSession) -> Result<SessionHandle> {
        SessionHandle::create(self.0.clone(), options).await
    }

    pub async fn import(&self, export: &str) -> Result<SessionHandle> {
        SessionHandle::import(self.0.clone(), export).await
    }

    /// Names a session without looking for it.
    pub fn session(&self, id: &str) -> Result<SessionHandle> {
        let id: SessionId = id.parse().map_err(|_| {
            let message =
                format!("no session {}; list the sessions to see their ids", Error::quote(id));
            Error::new(ErrorCode::SessionNotFound, message)
        })?;
        Ok(SessionHandle::new(self.0.clone(), id))
    }

    /// Sessions by last use, newest first.
    pub async fn list(&self, page: ListQuery) -> Result<Vec<SessionSummary>> {
        self.archive().list(page).await
    }

    /// A session as it is listed. This neither replays nor wakes it.
    pub async fn find(&self, id: &SessionId) -> Result<SessionSummary> {
        self.archive().find(id).await
    }

    pub fn archive(&self) -> &TenantStore {
        &self.0.realm.archive
    }

    /// Whether nothing but the roster uses it, and opening it again would bring back all that it
    /// has. While the roster is locked, that stays so.
    pub(crate) fn is_idle(&self) -> bool {
        let Sessions { realm, plugins, directory, .. } = &*self.0;
        Arc::strong_count(&self.0) == 1
            && !realm.config().is_changed_by_host
            && !realm.has_participants.load(Relaxed)
            && !realm.share.has_pending()
            && !plugins.has_listeners()
            && directory.is_unused()
            && realm.servers.lock().clients.is_empty()
    }

    /// Drops what it keeps for sessions that were out of memory and have been deleted.
    pub(crate) fn forget(&self, sessions: &[SessionId]) {
        for id in sessions {
            SessionHandle::new(self.0.clone(), id.clone()).set_servers(Vec::new());
            self.0.directory.forget(id);
        }
    }

    pub(crate) async fn close(&self) {
        self.0.close_all().await;
        self.0.plugins.history.written().await;
    }

    /// Ends all its work, so that nothing is written after its data has been deleted.
    pub(crate) async fn retire(&self) {
        self.0.realm.deleted.cancel();
        // A session that is wedged can do no harm once the realm is sealed.
        let _ = timeout(self.host().settings.io_timeout, self.close()).await;
        self.0.realm.seal().await;
    }

    pub(crate) fn refuse_calls(&self) {
        self.0.directory.close();
    }

    async fn newest_catalog(&self) -> Result<Arc<Catalog>> {
        self.sync().await?;
        Ok(self.0.realm.catalog())
    }
}
