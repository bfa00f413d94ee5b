//! One open tenant: its plugin service and its sessions.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::future::join_all;
use onbook_protocol::{
    Approver, Author, Change, ChangePreview, CommandSummary, Comparison, ErasedUser, Error,
    ErrorCode, ExposedSession, Generation, InputAnswer, InputId, Marketplace, McpServer,
    PastChange, Plugin, PluginId, PluginList, Report, Result, SessionId, TenantId, ToolCall,
    ToolUse,
};
use tokio::{
    sync::{broadcast, oneshot},
    time::{Instant, timeout},
};

use super::erasure;
use crate::{
    config::{RuntimeDeps, TenantConfig},
    inspect,
    limiter::RuntimeLimiter,
    metrics::MetricsSnapshot,
    plan,
    plugins::{
        ChangeHistory, EditList, PluginService, ServiceCommand, changes, check_not_in_barrier,
        missing_settings, position,
    },
    ports::{BarrierResult, Participant, PluginSource},
    prompt::{Catalog, Project, budget, conflicts},
    session::{NewSession, SessionDeps, SessionHandle, SessionLru, SessionRegistry, answer_input},
    store::{TenantStore, generations},
    tenant::{TenantDeps, barrier, folders, shut_down},
    tools,
    workers::Workers,
};

/// The notices that a listener may leave unread before it loses the oldest.
const UNREAD_NOTICES: usize = 64;

#[derive(Clone)]
pub struct TenantHandle {
    pub(super) deps: Arc<SessionDeps>,
    notices: broadcast::Sender<Change>,
    history: ChangeHistory,
    has_participants: Arc<AtomicBool>,
}

impl TenantHandle {
    pub(super) async fn open(
        id: TenantId,
        config: TenantConfig,
        runtime: Arc<RuntimeDeps>,
        (workers, limiter, lru): (Arc<Workers>, Arc<RuntimeLimiter>, Arc<SessionLru>),
    ) -> Result<Self> {
        let registry = Arc::new(SessionRegistry::default());
        let (tenant, snapshots) = TenantDeps::new(id, runtime, config, limiter, registry.clone());
        let notices = broadcast::Sender::new(UNREAD_NOTICES);
        let history = ChangeHistory::new(tenant.store.clone());
        let service =
            PluginService::new(tenant.clone(), snapshots, notices.clone(), history.clone());
        let (started, plugins) = oneshot::channel();
        workers.run(move |_| _ = started.send(service.start()));
        let plugins = Arc::new(plugins.await.map_err(|_| shut_down())?);
        plugins.ask(ServiceCommand::Load).await?;
        let deps = Arc::new(SessionDeps { tenant, plugins, registry, lru, workers });
        Ok(Self { deps, notices, history, has_participants: Arc::default() })
    }

    pub fn id(&self) -> &TenantId {
        self.deps.tenant.id()
    }

    pub fn runtime(&self) -> &RuntimeDeps {
        &self.deps.tenant.runtime
    }

    pub fn store(&self) -> &TenantStore {
        &self.deps.tenant.store
    }

    pub fn metrics(&self) -> MetricsSnapshot {
        self.deps.tenant.metrics.read()
    }

    pub fn config(&self) -> Arc<TenantConfig> {
        self.deps.tenant.snapshot().config.clone()
    }

    /// Completes when the tenant's deletion begins.
    pub async fn deleted(&self) {
        self.deps.tenant.deleted.cancelled().await;
    }

    /// Commits a list of changes, then waits for live sessions and participants.
    pub async fn mutate(&self, list: EditList, by: Author) -> Result<Report> {
        check_not_in_barrier()?;
        self.deps.plugins.ask(|reply| ServiceCommand::Mutate { list: Some(list), by, reply }).await
    }

    /// Replaces a damaged catalog, and waits in the same way.
    pub async fn repair(&self, by: Author) -> Result<Report> {
        check_not_in_barrier()?;
        self.deps.plugins.ask(|reply| ServiceCommand::Mutate { list: None, by, reply }).await
    }

    /// What a list of changes would do.
    pub async fn plan(&self, list: EditList) -> Result<ChangePreview> {
        let run = self.deps.plugins.ask(|reply| ServiceCommand::DryRun(list, reply)).await?;
        plan::count_sessions(&self.deps, run).await
    }

    pub async fn compare(&self, from: Generation, to: Generation) -> Result<Comparison> {
        self.sync().await?;
        let snapshot = self.deps.tenant.snapshot();
        let read = async |wanted| {
            let state = &snapshot.catalog.state;
            let kept =
                generations::read(self.store(), state, snapshot.generation(), wanted, |_| ());
            kept.await.map(|state| snapshot.proposed(state).catalog)
        };
        let (before, after) = (read(from).await?, read(to).await?);
        let items = changes::between(&before.state, &after.state);
        plan::compare(&before, &after, items, self.runtime().clock.now())
    }

    /// Up to `limit` sessions that made requests under a generation, by rising id from just above `after`.
    pub async fn exposure(
        &self,
        generation: Generation,
        after: Option<SessionId>,
        limit: usize,
    ) -> Result<Vec<ExposedSession>> {
        let catalog = self.newest_catalog().await?;
        let since_ms =
            generations::committed_ms(&catalog.state, catalog.id.generation, generation)?;
        inspect::exposure(self.store(), generation, since_ms, after, limit).await
    }

    pub async fn marketplace(&self, source: PluginSource) -> Result<Marketplace> {
        self.deps.plugins.ask(|reply| ServiceCommand::ListMarketplace(source, reply)).await
    }

    pub async fn plugin(&self, id: &str) -> Result<Plugin> {
        let state = &self.newest_catalog().await?.state;
        Ok(state.plugins[position(state, id)?].clone())
    }

    pub async fn history(
        &self,
        before: Option<Generation>,
        limit: usize,
    ) -> Result<Vec<PastChange>> {
        self.history.read(before, limit).await
    }

    pub async fn plugins(&self) -> Result<PluginList> {
        let catalog = self.newest_catalog().await?;
        let missing = missing_settings(catalog.enabled(), &self.deps.tenant.snapshot());
        Ok(PluginList::new(
            catalog.version.generation,
            &catalog.state,
            budget(catalog.plugin_texts()),
            [conflicts(&catalog), missing].concat(),
        ))
    }

    /// The enabled plugins' instruction text, in install order.
    pub async fn instructions(&self) -> Result<Vec<(PluginId, String)>> {
        let catalog = self.newest_catalog().await?;
        Ok(catalog.plugin_texts().map(|(id, text)| (id.clone(), text.to_owned())).collect())
    }

    /// Catches up with what other processes have committed.
    pub async fn sync(&self) -> Result<()> {
        self.deps.plugins.sync().await
    }

    /// The commands of the newest catalog that this process knows.
    pub fn commands(&self) -> Arc<[CommandSummary]> {
        self.deps.tenant.snapshot().catalog.contributions.commands.clone()
    }

    /// The names of the profiles in that catalog.
    pub fn profiles(&self) -> Vec<String> {
        let catalog = &self.deps.tenant.snapshot().catalog;
        catalog.profiles.listed(&Project::default()).map(|(name, _)| name.to_owned()).collect()
    }

    /// Whether the host or the tenant defines a profile of this name.
    pub fn is_own_profile(&self, name: &str) -> bool {
        self.deps.tenant.snapshot().catalog.profiles.is_reserved(name)
    }

    /// Whether the host or a plugin has an MCP server whose tools are named like those of `server`.
    pub fn has_server_like(&self, server: &McpServer) -> bool {
        self.deps.tenant.snapshot().catalog.server_prefixes.contains(&server.prefix())
    }

    /// The folder that a user is confined to. This creates it if it is missing.
    pub async fn user_folder(&self, user: &str) -> Result<PathBuf> {
        folders::prepare_user_folder(&self.deps.tenant, user).await
    }

    pub async fn erase_user(&self, user: &str) -> Result<ErasedUser> {
        let erased = erasure::erase_user(&self.deps, &self.history, user).await;
        erased.map_err(|cause| cause.context("the user may be partly erased, so erase them again"))
    }

    /// A stored call, as the tenant's present tools would show it.
    pub fn describe(&self, call: &ToolCall, cwd: &Path) -> ToolUse {
        tools::describe(self.deps.tenant.snapshot().catalog.tenant_tools.get(&call.name), call, cwd)
            .0
    }

    pub fn listen(&self) -> broadcast::Receiver<Change> {
        self.notices.subscribe()
    }

    pub fn join_barrier(&self, participant: Arc<dyn Participant>) {
        self.has_participants.store(true, Relaxed);
        self.deps.plugins.send(ServiceCommand::AddParticipant(participant));
    }

    pub async fn create(&self, options: NewSession) -> Result<SessionHandle> {
        SessionHandle::create(self.deps.clone(), options).await
    }

    pub async fn import(&self, export: &str) -> Result<SessionHandle> {
        SessionHandle::import(self.deps.clone(), export).await
    }

    /// A handle for this id. It does not check that the session exists.
    pub fn session(&self, id: &str) -> Result<SessionHandle> {
        let id = id.parse().map_err(|_| {
            let message =
                format!("no session {}; list the sessions to see their ids", Error::quote(id));
            Error::new(ErrorCode::SessionNotFound, message)
        })?;
        Ok(self.handle(id))
    }

    pub fn handle(&self, id: SessionId) -> SessionHandle {
        SessionHandle::new(self.deps.clone(), id)
    }

    /// Stores the answer to an input. `role` is the highest that the answerer has.
    pub async fn answer_input(
        &self,
        id: &InputId,
        answer: InputAnswer,
        role: Approver,
    ) -> Result<()> {
        answer_input(&self.deps, id, answer.0, role).await
    }

    /// Has each live session run a round, on the catalog that this process already has.
    pub(super) async fn converge(&self) {
        let tenant = &self.deps.tenant;
        barrier::run(tenant.sessions.live(), tenant.convergence_deadline()).await;
    }

    /// Catches up with the store, and waits for live sessions to converge.
    pub(super) async fn follow(&self, deadline: Instant) -> Result<BarrierResult> {
        self.deps.plugins.ask(|reply| ServiceCommand::SyncAndConverge { deadline, reply }).await
    }

    /// Whether only the tenant registry uses it, and opening it again would bring back all that it
    /// has. That stays true for as long as the registry is locked.
    pub(super) fn is_idle(&self) -> bool {
        Arc::strong_count(&self.deps) == 1
            && !self.config().is_changed_by_host
            && !self.has_participants.load(Relaxed)
            && !self.deps.tenant.limiter.has_pending()
            && self.notices.receiver_count() == 0
            && self.deps.registry.is_unused()
    }

    /// Stops every turn, and waits until each has stored what it had.
    pub(super) async fn close(&self) {
        let live = self.deps.registry.close();
        join_all(live.into_iter().map(async |id| self.handle(id).close().await)).await;
        self.history.written().await;
    }

    /// Ends all its work, so that nothing is written after its data has been deleted.
    pub(super) async fn stop_for_deletion(&self) {
        let tenant = &self.deps.tenant;
        tenant.deleted.cancel();
        // A session that is stuck can do no harm once it has no access to the store or the files.
        let _ = timeout(tenant.settings().io_timeout, self.close()).await;
        tenant.close_io().await;
        let _ = self.deps.plugins.ask(ServiceCommand::Clear).await;
    }

    async fn newest_catalog(&self) -> Result<Arc<Catalog>> {
        self.sync().await?;
        Ok(self.deps.tenant.snapshot().catalog.clone())
    }
}
