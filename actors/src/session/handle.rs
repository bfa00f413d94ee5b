//! Everything that can be asked of a session, from any thread.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentId, Body, Entry, Error, ErrorCode, Inspection, McpServer, Message, MessageId, Part,
    PluginUpdates, RebuiltRequest, Record, RequestSummary, Result, Reverted, Seq, SessionHeader,
    SessionId, SessionState, SessionSummary, Setting, Usage,
};

use super::{
    actor::Work,
    agents::{AddAgent, EndAgent, Warmth},
    commands::HasCommand,
    following::{Attached, Glance, Subscribe},
    history::Revert,
    open::{NewSession, Opening},
    router::Sessions,
    setup::{Close, Configure, Reload},
    turns::{Cancel, Enqueue, Say, Steered, TurnHandle},
};
use crate::{
    inspect,
    log::{export, replay_foreign},
    ports::Request,
    scope::{EventReceiver, EventSender, Reader},
};

/// The longest idempotency key, in bytes.
const MAX_KEY: usize = 256;

/// Names a session. It does not keep the session in memory: a call wakes it if need be.
#[derive(Clone)]
pub struct SessionHandle {
    sessions: Arc<Sessions>,
    id: SessionId,
    /// The subscriber on whose behalf it is used.
    author: Option<Reader>,
}

impl SessionHandle {
    pub(crate) fn new(sessions: Arc<Sessions>, id: SessionId) -> Self {
        Self { sessions, id, author: None }
    }

    pub(crate) async fn create(sessions: Arc<Sessions>, options: NewSession) -> Result<Self> {
        let id = sessions.realm.host.ids.session();
        Self::new(sessions, id).open(Opening::Create(options.into())).await
    }

    /// Stores an exported session under the id that it had.
    pub(crate) async fn import(sessions: Arc<Sessions>, text: &str) -> Result<Self> {
        let (id, log) = export::read(text)?;
        let mut state = replay_foreign(log.clone()).map_err(export::invalid)?;
        sessions.realm.host.mode(state.mode.as_str())?;
        if sessions.realm.config().workspace.is_some() {
            sessions.realm.check_cwd(&state.header.cwd).await?;
            sessions.realm.check_folders(&state.folders).await?;
        }
        // Generations mean nothing here. The catalog's hash says whether a refresh is due.
        state.agents_mut().for_each(|agent| agent.binding.catalog.generation = 0);
        // Permission is given here, not by whoever wrote the file.
        state.allowed.clear();
        let handle = Self::new(sessions, id).copy(log, state, Warmth::default()).await?;
        handle.unload().await;
        Ok(handle)
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// A channel for events, with the host's bound on what a reader may leave unread.
    pub fn feed(&self) -> (EventSender, EventReceiver) {
        EventReceiver::new(self.sessions.realm.host.settings.limits.unsent_bytes)
    }

    /// The same session, used by a subscriber who needs no echo of what it says.
    pub fn used_by(self, sink: &EventSender) -> Self {
        Self { author: Some(sink.reader().clone()), ..self }
    }

    /// Wakes the session, and sends `sink` what the records past `after` say and then its events.
    pub async fn attach(&self, sink: Option<EventSender>, after: Option<Seq>) -> Result<Attached> {
        self.sessions.call(&self.id, Subscribe { sink, after }).await
    }

    /// Whether it is in this process's memory.
    pub fn is_live(&self) -> bool {
        self.sessions.directory.is_live(&self.id)
    }

    /// How it stands, if it is in memory. This fails if it may be another process's by now.
    pub async fn if_live(&self) -> Result<Option<Attached>> {
        self.sessions.call_if_live(&self.id, Glance).await.transpose()
    }

    /// Ends the subscription of whoever uses it, if it is out of memory.
    pub fn dismiss(&self) {
        self.author.iter().for_each(|reader| self.sessions.directory.dismiss(&self.id, reader));
    }

    pub async fn prompt(
        &self,
        agent: AgentId,
        parts: Vec<Part>,
        events: Option<EventSender>,
    ) -> Result<TurnHandle> {
        self.enqueue(agent, Work::Prompt(self.user_message(parts)?), events).await
    }

    /// A prompt for the main agent in which a leading `/name` calls on a command, if there is one.
    pub async fn typed(&self, parts: Vec<Part>, events: Option<EventSender>) -> Result<TurnHandle> {
        self.enqueue(AgentId::MAIN, Work::Typed(self.user_message(parts)?), events).await
    }

    pub async fn has_command(&self, name: &str) -> Result<bool> {
        self.sessions.call(&self.id, HasCommand(name.to_owned())).await
    }

    /// Replaces the MCP servers that are this session's alone.
    pub fn set_servers(&self, servers: Vec<McpServer>) {
        self.sessions.realm.servers.lock().set_clients(&self.id, servers);
    }

    pub fn has_servers(&self) -> bool {
        self.sessions.realm.servers.lock().clients.contains_key(&self.id)
    }

    pub async fn compact(&self, agent: AgentId) -> Result<TurnHandle> {
        self.enqueue(agent, Work::Compact, None).await
    }

    pub async fn steer(&self, parts: Vec<Part>) -> Result<Steered> {
        let say = Say {
            body: self.user_message(parts)?,
            wakes: true,
            key: None,
            author: self.author.clone(),
        };
        Ok(self.sessions.call(&self.id, say).await?.1)
    }

    pub async fn synthetic(&self, text: &str, wakes: bool, key: Option<&str>) -> Result<MessageId> {
        self.user_message(vec![Part::Text(text.into())])?;
        if key.is_some_and(|key| key.len() > MAX_KEY) {
            return Err(Error::invalid(format!("a message's id may have {MAX_KEY} bytes")));
        }
        let (body, key) = (Body::Synthetic(text.into()), key.map(Into::into));
        let say = Say { body, wakes, key, author: self.author.clone() };
        Ok(self.sessions.call(&self.id, say).await?.0)
    }

    pub async fn cancel(&self) {
        self.sessions.call_if_live(&self.id, Cancel).await;
    }

    pub async fn set_mode(&self, mode: &str) -> Result<()> {
        self.configure(Setting::Mode(self.sessions.realm.host.mode_id(mode)?)).await
    }

    pub async fn set_model(&self, name: &str) -> Result<()> {
        self.configure(Setting::Model(self.sessions.realm.config().model_name(name)?)).await
    }

    pub async fn set_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        self.configure(Setting::PluginUpdates(self.sessions.realm.config().allow(choice)?)).await
    }

    pub async fn set_folders(&self, folders: Vec<PathBuf>) -> Result<()> {
        self.configure(Setting::Folders(folders.into())).await
    }

    /// Fails where [`set_folders`](Self::set_folders) would refuse them.
    pub async fn check_folders(&self, folders: &[PathBuf]) -> Result<()> {
        self.sessions.realm.check_folders(folders).await
    }

    pub async fn reload(&self) -> Result<()> {
        self.sessions.call(&self.id, Reload).await
    }

    pub async fn stage_revert(&self, at: MessageId, files: bool) -> Result<Reverted> {
        self.sessions.call(&self.id, Revert::Stage { at, files }).await
    }

    pub async fn clear_revert(&self) -> Result<Reverted> {
        self.sessions.call(&self.id, Revert::Clear).await
    }

    pub async fn commit_revert(&self) -> Result<()> {
        self.sessions.call(&self.id, Revert::Commit).await.map(drop)
    }

    pub async fn start_agent(&self, profile: &str) -> Result<AgentId> {
        self.sessions
            .call(&self.id, AddAgent::Start { profile: profile.to_owned(), parent: None })
            .await
    }

    pub async fn fork_agent(&self, source: AgentId) -> Result<AgentId> {
        self.sessions.call(&self.id, AddAgent::Fork { source }).await
    }

    pub async fn end_agent(&self, agent: AgentId) -> Result<()> {
        self.sessions.call(&self.id, EndAgent(agent)).await
    }

    pub async fn summary(&self) -> Result<SessionSummary> {
        let id = self.id.clone();
        self.sessions.survey(&self.id, move |state, _, _| Ok(SessionSummary::of(&id, state))).await
    }

    /// The summary, and the first message that goes if the staged revert is committed.
    pub async fn summary_and_revert(&self) -> Result<(SessionSummary, Option<MessageId>)> {
        let id = self.id.clone();
        let look = move |state: &SessionState, _, _: &_| {
            Ok((SessionSummary::of(&id, state), state.staged.as_ref().map(|staged| staged.at)))
        };
        self.sessions.survey(&self.id, look).await
    }

    pub async fn usage(&self) -> Result<Usage> {
        self.sessions.survey(&self.id, |state, _, _| Ok(state.usage)).await
    }

    /// An agent's visible history, with what waits for its open step at the end.
    pub async fn messages(&self, id: AgentId) -> Result<Vec<Message>> {
        let look = move |state: &SessionState, _, _: &_| {
            let agent = state.agent(id).ok_or_else(|| {
                Error::new(ErrorCode::AgentNotFound, format!("the session has no agent {id}"))
            })?;
            Ok(agent.transcript.iter().chain(&agent.held).cloned().collect())
        };
        self.sessions.survey(&self.id, look).await
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        let (realm, id) = (self.sessions.realm.clone(), self.id.clone());
        let look = move |state: &SessionState, last, warmth: &Warmth| {
            let mut inspection = Inspection::of(state, last);
            let (catalog, prefixes) = (realm.catalog(), realm.server_prefixes(&id));
            for (view, agent) in inspection.agents.iter_mut().zip(state.agents()) {
                view.generation = warmth.footing(agent.id).stamp(agent, &catalog).generation;
                let stands = |name: &String| {
                    agent.binding.tools.get(name).is_some()
                        || prefixes.iter().any(|it| name.starts_with(it))
                };
                view.tools.retain(stands);
            }
            Ok(inspection)
        };
        self.sessions.survey(&self.id, look).await
    }

    /// A new session with this one's whole log, so that it too can revert past a checkpoint.
    pub async fn fork(&self) -> Result<Self> {
        let look =
            |state: &SessionState, last, warmth: &Warmth| Ok((state.clone(), last, warmth.clone()));
        let (mut state, last, warmth) = self.sessions.survey(&self.id, look).await?;
        let mut log = self.sessions.realm.archive.whole_log(&self.id).await?;
        log.truncate(usize::try_from(last).unwrap_or(usize::MAX));

        let host = &self.sessions.realm.host;
        let created = host.clock.now();
        state.header = SessionHeader { created, ..SessionHeader::clone(&state.header) }.into();
        (state.updated, state.usage) = (created, Usage::default());
        let fork =
            Self::new(self.sessions.clone(), host.ids.session()).copy(log, state, warmth).await?;
        let servers = self.sessions.realm.servers.lock().clients.get(&self.id).cloned();
        fork.set_servers(servers.unwrap_or_default().to_vec());
        Ok(fork)
    }

    /// Oldest first.
    pub async fn requests(&self) -> Result<Vec<RequestSummary>> {
        Ok(inspect::list(&self.sessions.realm.archive.whole_log(&self.id).await?))
    }

    /// `builtin` gives the body if none of the tenant's models has the request's name and recipe.
    pub async fn request(
        &self,
        id: Seq,
        builtin: fn(&str, &str, Request<'_>) -> Option<String>,
    ) -> Result<RebuiltRequest> {
        let realm = &self.sessions.realm;
        let (log, config) = (realm.archive.whole_log(&self.id).await?, realm.config());
        inspect::rebuild(&self.id, log, id, &|name, recipe, request| {
            let same = config.models().find(|it| it.name() == name && it.recipe() == recipe);
            same.and_then(|model| model.body(request)).or_else(|| builtin(name, recipe, request))
        })
    }

    pub async fn export(&self) -> Result<String> {
        export::write(&self.id, &self.sessions.realm.archive.whole_log(&self.id).await?)
    }

    /// Cancels the session's turns and takes it out of memory.
    pub async fn unload(&self) {
        self.sessions.call_if_live(&self.id, Close).await;
        self.dismiss();
    }

    pub async fn delete(&self) -> Result<()> {
        self.unload().await;
        self.sessions.realm.archive.delete(&self.id).await?;
        // A call may have woken it in between.
        self.unload().await;
        self.set_servers(Vec::new());
        self.sessions.directory.forget(&self.id);
        Ok(())
    }

    async fn enqueue(
        &self,
        agent: AgentId,
        work: Work,
        events: Option<EventSender>,
    ) -> Result<TurnHandle> {
        let author = self.author.clone();
        self.sessions.call(&self.id, Enqueue { agent, work, events, author }).await
    }

    async fn configure(&self, setting: Setting) -> Result<()> {
        self.sessions.call(&self.id, Configure(setting)).await
    }

    async fn copy(self, mut log: Vec<Entry>, state: SessionState, warmth: Warmth) -> Result<Self> {
        log.push(self.sessions.realm.archive.entry(Record::Snapshot(state.into())));
        self.open(Opening::Copy { log, warmth }).await
    }

    async fn open(self, opening: Opening) -> Result<Self> {
        self.sessions
            .open_and_call(&self.id, opening, Subscribe { sink: None, after: None })
            .await?;
        Ok(self)
    }

    /// Providers refuse blank text, so it is dropped here and never stored.
    fn user_message(&self, mut parts: Vec<Part>) -> Result<Body> {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        if parts.is_empty() {
            return Err(Error::invalid("the message is empty; give it some text"));
        }
        let limit = self.sessions.realm.host.settings.limits.message_bytes;
        if parts.iter().map(Part::bytes).sum::<usize>() > limit {
            let message = format!("a message may have {limit} bytes; send a shorter one");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let admit = |part| if let Part::Media(media) = part { media.admit() } else { Ok(part) };
        parts.into_iter().map(admit).collect::<Result<_>>().map(Body::User)
    }
}
