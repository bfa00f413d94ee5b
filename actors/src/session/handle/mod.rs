//! Everything that can be asked of a session, from any thread.

mod fork;
mod turns;

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentId, AgentInspection, Body, ChosenSettings, ClientTool, ConversationItem, Effort, Entry,
    Error, ErrorCode, Generation, Inspection, McpServer, Message, MessageId, ModelSettings,
    PluginUpdates, RebuiltRequest, Record, RequestSummary, Result, Reverted, Seq, SessionContext,
    SessionId, SessionSummary, Setting, ToolDeclarer, Usage,
};
use tokio::sync::oneshot;

pub use self::{fork::ForkOptions, turns::TurnHandle};
use super::{
    actor::{self, SessionDeps},
    load::{LogSource, NewSession},
    relocation,
};
use crate::{
    context::move_notice,
    event_channel::{EventReceiver, EventSender, ListenerId},
    inspect,
    mailbox::{
        ClientCommand, FolderChange, NewAgent, Reply, RevertAction, SessionCache, SessionStatus,
        SessionView, Subscription, read_fn,
    },
    plugins::{ServiceCommand, mcp::wanted_servers},
    ports::{Request, StoreError},
    state::{AgentState, SessionState, UnfinishedTurns, chosen_title, validate_import},
    store::{export, session_damaged, session_error},
    tenant::{SessionIndex, folders},
};

/// Refers to a session by its id. It does not keep the session in memory: a call wakes it.
#[derive(Clone)]
pub struct SessionHandle {
    deps: Arc<SessionDeps>,
    id: SessionId,
    /// The subscriber on whose behalf it is used.
    author: Option<ListenerId>,
}

/// What a listing shows of a session that is in memory.
#[derive(Clone, Copy, Debug)]
pub struct LiveStatus {
    pub is_running: bool,
    /// The newest catalog that its main agent has caught up with.
    pub generation: Generation,
}

/// Creating and deleting.
impl SessionHandle {
    pub(crate) fn new(deps: Arc<SessionDeps>, id: SessionId) -> Self {
        Self { deps, id, author: None }
    }

    pub(crate) async fn create(deps: Arc<SessionDeps>, options: NewSession) -> Result<Self> {
        let id = match &options.alias {
            Some((_, id)) => id.clone(),
            None => deps.tenant.runtime.ids.session(),
        };
        Self::new(deps, id).open(LogSource::Create(options.into())).await
    }

    /// Stores an exported session under the id that it had.
    pub(crate) async fn import(deps: Arc<SessionDeps>, text: &str) -> Result<Self> {
        let (id, log) = export::read(text)?;
        let mut state = validate_import(log.clone()).map_err(export::invalid)?;
        let tenant = &deps.tenant;
        tenant.snapshot().rules().mode(state.info.mode.as_str())?;
        // A confined session moves to its user's folder before its next turn.
        if tenant.workspace().is_some() && state.info.header.confined_user().is_none() {
            folders::check_all_folders(tenant, &state.info.header, &state.info.folders).await?;
        }
        // Another store's generations mean nothing here. The hash says whether a refresh is due.
        for agent in state.agents_mut() {
            Arc::make_mut(&mut agent.binding).catalog.generation = 0;
            agent.last_rollback = 0;
        }
        // Permission is given here, not by whoever wrote the file.
        state.grants.clear();
        let handle = Self::new(deps, id).copy(log, state, None, SessionCache::default()).await?;
        handle.unload().await;
        Ok(handle)
    }

    /// A new session with this one's whole log, so that it too can revert past a checkpoint.
    pub async fn fork(&self, options: ForkOptions) -> Result<Self> {
        let tenant = &self.deps.tenant;
        let (mut state, mut cache) =
            self.read(|view| Ok((view.state.clone(), view.cache.clone()))).await?;
        let source = state.info.header.clone();
        let is_placed =
            options.cwd.is_some() || options.owner.is_some() || options.folders.is_some();
        options.apply(&mut state, tenant.runtime.clock.now());
        if is_placed && state.info.header.cwd == source.cwd {
            // As for its source, a folder that has gone matters only to the tools.
            let cwd = relocation::cwd_within_bounds(tenant, &state.info.header).await;
            Arc::make_mut(&mut state.info.header).cwd = cwd;
            folders::check_further_folders(tenant, &state.info.header, &state.info.folders).await?;
        } else if is_placed {
            folders::check_all_folders(tenant, &state.info.header, &state.info.folders).await?;
        }
        let header = state.info.header.clone();
        if (&header.cwd, header.confined_user()) != (&source.cwd, source.confined_user()) {
            cache = SessionCache::default();
        }
        let notice = (header.cwd != source.cwd).then(|| move_notice(header.cwd.as_deref()));

        let mut log = tenant.store.whole_log(&self.id).await?;
        log.truncate(usize::try_from(state.last_seq).unwrap_or(usize::MAX));
        let fork = Self::new(self.deps.clone(), tenant.runtime.ids.session())
            .copy(log, state, notice, cache)
            .await?;
        // They may hold their owner's secrets.
        if header.user == source.user {
            fork.set_servers(self.deps.registry.client_servers(&self.id).to_vec());
        }
        Ok(fork)
    }

    /// Cancels the session's turns and takes it out of memory.
    pub async fn unload(&self) {
        if let Err(error) = self.cancel_if_waiting_in_store().await {
            tracing::warn!(session = %self.id, "a turn that waits may not have been cancelled: {error}");
        }
        self.close().await;
        self.unsubscribe_if_unloaded();
    }

    /// Like [`unload`](Self::unload), but leaves the turns that another process can go on with.
    pub async fn hand_over(&self) {
        self.ask_if_live(ClientCommand::HandOver).await;
        self.unsubscribe_if_unloaded();
    }

    pub async fn delete(&self) -> Result<()> {
        self.close().await;
        self.unsubscribe_if_unloaded();
        self.deps.tenant.store.delete(&self.id).await?;
        // A call may have woken it in between.
        self.close().await;
        self.forget();
        Ok(())
    }

    pub(crate) async fn close(&self) {
        self.ask_if_live(ClientCommand::Close).await;
    }

    /// Drops what is kept in memory for a session that has been deleted.
    pub(crate) fn forget(&self) {
        self.set_servers(Vec::new());
        self.deps.registry.unsubscribe(&self.id, None);
    }

    async fn copy(
        self,
        mut log: Vec<Entry>,
        mut state: SessionState,
        notice: Option<Body>,
        cache: SessionCache,
    ) -> Result<Self> {
        for agent in state.agents_mut() {
            agent.disown_request();
        }
        // A copy must not repeat a call, so it takes no turn.
        state.unfinished = UnfinishedTurns::default();
        state.turn_keys.clear();
        state.failed_turn = None;
        let notice = notice.map(|body| Record::message(AgentId::MAIN, body));
        let records = [state.into_snapshot()].into_iter().chain(notice);
        log.extend(records.map(|record| self.deps.tenant.store.entry(record)));
        self.open(LogSource::Copy(log, cache)).await
    }

    /// Stores a new log. If another actor has the id, that may be one which is about to find that
    /// there is no such session, so its failure leads to another attempt.
    async fn open(self, source: LogSource) -> Result<Self> {
        let mut source = Some(source);
        loop {
            let (reply, answer) = oneshot::channel();
            let command =
                ClientCommand::Subscribe(Subscription { sender: None, after: None }, reply);
            actor::send(&self.deps, &self.id, command, &mut source);
            match answer.await.map_err(|_| self.gone())? {
                Ok(_) if source.is_none() => return Ok(self),
                Ok(_) => return Err(session_error(&self.id)(StoreError::Exists)),
                Err(error) if source.is_some() && error.code() == ErrorCode::SessionNotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Listening.
impl SessionHandle {
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// A channel for events, with the host's bound on what a listener may leave unread.
    pub fn event_channel(&self) -> (EventSender, EventReceiver) {
        EventReceiver::new(self.deps.tenant.settings().limits.unsent_bytes)
    }

    /// The same session, used by a subscriber who needs no echo of its own messages.
    pub fn on_behalf_of(self, sender: &EventSender) -> Self {
        Self { author: Some(sender.listener().clone()), ..self }
    }

    /// Wakes the session. `sender` gets the events of the records after `after`, then live ones.
    pub async fn subscribe(
        &self,
        sender: Option<EventSender>,
        after: Option<Seq>,
    ) -> Result<SessionStatus> {
        self.ask(|reply| ClientCommand::Subscribe(Subscription { sender, after }, reply)).await
    }

    /// Ends the subscription of whoever uses this handle, if the session is out of memory.
    pub fn unsubscribe_if_unloaded(&self) {
        if let Some(author) = &self.author {
            self.deps.registry.unsubscribe(&self.id, Some(author));
        }
    }
}

/// Settings, history and agents.
impl SessionHandle {
    pub async fn set_mode(&self, mode: &str) -> Result<()> {
        let mode = self.deps.tenant.snapshot().rules().mode(mode)?.id.clone();
        self.configure(Setting::Mode(mode)).await
    }

    pub async fn set_model(&self, name: &str) -> Result<()> {
        self.deps.tenant.snapshot().config.model_named(name)?;
        self.configure(Setting::Model(name.into())).await
    }

    /// Replaces all of the session's settings, its user's too.
    pub async fn set_settings(&self, settings: ModelSettings) -> Result<()> {
        self.configure(Setting::ModelSettings(ChosenSettings::by_host(settings).into())).await
    }

    pub async fn set_user_settings(&self, settings: ModelSettings) -> Result<()> {
        self.ask(|reply| ClientCommand::SetUserSettings(settings, reply)).await
    }

    pub async fn set_user_effort(&self, effort: Option<Effort>) -> Result<()> {
        self.ask(|reply| ClientCommand::SetUserEffort(effort, reply)).await
    }

    pub async fn set_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        self.deps.tenant.snapshot().config.check_plugin_updates(choice)?;
        self.configure(Setting::PluginUpdates(choice)).await
    }

    pub async fn set_profile(&self, name: &str) -> Result<()> {
        self.configure(Setting::Profile(name.into())).await
    }

    /// The title is put on one line, and cut to the length of one that comes from a prompt.
    pub async fn set_title(&self, title: &str) -> Result<()> {
        self.configure(Setting::Title(chosen_title(title)?)).await
    }

    /// Replaces the client tools that `by` may change.
    pub async fn set_client_tools(&self, tools: Vec<ClientTool>, by: ToolDeclarer) -> Result<()> {
        self.ask(|reply| ClientCommand::SetClientTools(tools, by, reply)).await
    }

    pub async fn set_folders(&self, folders: Vec<PathBuf>) -> Result<()> {
        self.configure(Setting::Folders(folders.into())).await
    }

    /// Fails where [`set_folders`](Self::set_folders) would refuse them.
    pub async fn check_folders(&self, further: &[PathBuf]) -> Result<()> {
        let header = self.read(|view| Ok(view.state.info.header.clone())).await?;
        folders::check_further_folders(&self.deps.tenant, &header, further).await
    }

    pub async fn move_to(&self, cwd: PathBuf) -> Result<()> {
        self.ask(|reply| ClientCommand::ChangeFolder(FolderChange::MoveTo(cwd), reply)).await
    }

    pub async fn move_if_gone(&self, cwd: PathBuf) -> Result<()> {
        self.ask(|reply| ClientCommand::ChangeFolder(FolderChange::MoveIfGone(cwd), reply)).await
    }

    pub async fn confine(&self) -> Result<()> {
        self.ask(|reply| ClientCommand::ChangeFolder(FolderChange::Confine, reply)).await
    }

    /// Each name has its new text, or `None` to remove it.
    pub async fn set_context(&self, changes: Vec<(String, Option<String>)>) -> Result<()> {
        self.ask(|reply| ClientCommand::SetContext(changes, reply)).await
    }

    /// Replaces the MCP servers that are this session's alone.
    pub fn set_servers(&self, servers: Vec<McpServer>) {
        if self.deps.registry.set_client_servers(&self.id, servers) {
            self.deps.plugins.send(ServiceCommand::ClientServersChanged(self.id.clone()));
        }
    }

    pub fn has_servers(&self) -> bool {
        !self.deps.registry.client_servers(&self.id).is_empty()
    }

    pub async fn reload(&self) -> Result<()> {
        self.ask(ClientCommand::Reload).await
    }

    pub async fn stage_revert(&self, at: MessageId, restores_files: bool) -> Result<Reverted> {
        self.ask(|reply| ClientCommand::Revert(RevertAction::Stage { at, restores_files }, reply))
            .await
    }

    pub async fn clear_revert(&self) -> Result<Reverted> {
        self.ask(|reply| ClientCommand::Revert(RevertAction::Clear, reply)).await
    }

    pub async fn commit_revert(&self) -> Result<()> {
        self.ask(|reply| ClientCommand::Revert(RevertAction::Commit, reply)).await.map(drop)
    }

    pub async fn start_agent(&self, profile: &str) -> Result<AgentId> {
        let new = NewAgent::Start { profile: profile.to_owned(), task: None };
        self.ask(|reply| ClientCommand::AddAgent(new, reply)).await
    }

    pub async fn fork_agent(&self, source: AgentId) -> Result<AgentId> {
        self.ask(|reply| ClientCommand::AddAgent(NewAgent::Fork { source }, reply)).await
    }

    pub async fn end_agent(&self, agent: AgentId) -> Result<()> {
        self.ask(|reply| ClientCommand::EndAgent(agent, reply)).await
    }

    async fn configure(&self, setting: Setting) -> Result<()> {
        self.ask(|reply| ClientCommand::Configure(setting, reply)).await
    }
}

/// Reading. None of this wakes the session or takes it from its owner.
impl SessionHandle {
    /// Whether it is in this process's memory.
    pub fn is_live(&self) -> bool {
        self.deps.registry.is_open(&self.id)
    }

    /// `None` if it is not in memory. This fails if it may be another process's by now.
    pub async fn state_if_live(&self) -> Result<Option<SessionStatus>> {
        self.read_if_live(|view| Ok(view.status())).await.transpose()
    }

    pub async fn live_status(&self) -> Option<LiveStatus> {
        let status = |view: &SessionView<'_>| {
            Ok(LiveStatus {
                is_running: view.is_running,
                generation: caught_up_with(view, &view.state.main),
            })
        };
        self.read_if_live(status).await?.ok()
    }

    pub async fn summary(&self) -> Result<SessionSummary> {
        Ok(self.summary_and_revert().await?.0)
    }

    /// The summary, and the first message that goes if the staged revert is committed.
    pub async fn summary_and_revert(&self) -> Result<(SessionSummary, Option<MessageId>)> {
        self.read(|view| {
            Ok((
                view.state.info.summary(view.id),
                view.state.staged_revert.as_ref().map(|it| it.at),
            ))
        })
        .await
    }

    pub async fn context(&self) -> Result<Arc<SessionContext>> {
        self.read(|view| Ok(view.state.info.context.clone().unwrap_or_default())).await
    }

    pub async fn usage(&self) -> Result<Usage> {
        self.read(|view| Ok(view.state.usage)).await
    }

    /// An agent's visible history, then the messages that wait for its open step.
    pub async fn messages(&self, agent: AgentId) -> Result<Vec<Message>> {
        self.read(move |view| Ok(view.state.agent(agent)?.messages().cloned().collect())).await
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        let client = self.deps.registry.client_servers(&self.id);
        self.read(move |view| {
            let prefixes: Vec<_> =
                wanted_servers(&client, &view.snapshot).map(|(it, _)| it.prefix()).collect();
            let inspect = |agent: &AgentState| {
                let has_server =
                    |name: &&String| prefixes.iter().any(|prefix| name.starts_with(prefix));
                let mcp = agent.tools().mcp.iter().map(|tool| &tool.name).filter(has_server);
                let tools =
                    agent.tools().bound.iter().map(|tool| &tool.name).chain(mcp).cloned().collect();
                let profile = agent.binding.profile.to_string();
                AgentInspection::new(
                    agent.id,
                    profile,
                    caught_up_with(view, agent),
                    agent.binding.prompt.to_string(),
                    tools,
                )
            };
            let state = view.state;
            Ok(Inspection::new(
                state.info.mode.clone(),
                state.last_seq,
                state.agents().map(inspect).collect(),
            ))
        })
        .await
    }

    /// Oldest first.
    pub async fn conversation(&self) -> Result<Vec<ConversationItem>> {
        let log = self.deps.tenant.store.whole_log(&self.id).await?;
        inspect::conversation(log).map_err(session_damaged(&self.id))
    }

    /// Oldest first.
    pub async fn requests(&self) -> Result<Vec<RequestSummary>> {
        Ok(inspect::list(&self.deps.tenant.store.whole_log(&self.id).await?))
    }

    /// `builtin` gives the body if none of the tenant's models has the request's name and recipe.
    pub async fn request(
        &self,
        id: Seq,
        builtin: fn(&str, &str, Request<'_>) -> Option<String>,
    ) -> Result<RebuiltRequest> {
        let log = self.deps.tenant.store.whole_log(&self.id).await?;
        let config = self.deps.tenant.snapshot().config.clone();
        inspect::rebuild(&self.id, log, id, &|name, recipe, request| {
            let same =
                config.models_and_fallbacks().find(|it| it.name() == name && it.recipe() == recipe);
            same.and_then(|model| model.body(request)).or_else(|| builtin(name, recipe, request))
        })
    }

    pub async fn export(&self) -> Result<String> {
        export::write(&self.id, &self.deps.tenant.store.whole_log(&self.id).await?)
    }

    /// Runs `read` on the live session, or else on its state as replayed from the store.
    async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&SessionView<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        if let Some(Ok(result)) = self.read_if_live(read.clone()).await {
            return Ok(result);
        }
        let tenant = &self.deps.tenant;
        let state = tenant.store.replay(&self.id).await?;
        let cache = SessionCache::default();
        read(&SessionView::new(
            &self.id,
            &state,
            tenant.snapshot(),
            &cache,
            tenant.runtime.clock.now(),
        ))
    }

    async fn read_if_live<T: Send + 'static>(
        &self,
        read: impl FnOnce(&SessionView<'_>) -> Result<T> + Send + 'static,
    ) -> Option<Result<T>> {
        let (read, answer) = read_fn(read);
        self.deps.registry.send_if_live(&self.id, ClientCommand::Read(read));
        answer.await.ok()
    }

    /// Sends a command, and wakes the session for it. It is in the mailbox after the first poll.
    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> ClientCommand) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        actor::send(&self.deps, &self.id, command(reply), &mut None);
        answer.await.map_err(|_| self.gone())?
    }

    async fn ask_if_live<T>(&self, command: impl FnOnce(Reply<T>) -> ClientCommand) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.deps.registry.send_if_live(&self.id, command(reply));
        answer.await.ok()?.ok()
    }

    /// The error for a command that was dropped without a reply.
    fn gone(&self) -> Error {
        if self.deps.registry.is_closed() {
            return self.deps.tenant.closed_error();
        }
        Error::new(
            ErrorCode::Internal,
            format!("session {} stopped unexpectedly; try again", self.id),
        )
    }
}

fn caught_up_with(view: &SessionView<'_>, agent: &AgentState) -> Generation {
    view.cache.binding(agent.id).version(&agent.binding, &view.snapshot.catalog).generation
}
