//! What a session and its agents share. They live on one worker, so none of it needs a lock.

mod audience;
mod feed;
mod hooks;
mod petition;

use std::{
    cell::{RefCell, RefMut},
    path::PathBuf,
    sync::Arc,
};

use actix::{Addr, MailboxError};
use onbook_protocol::{
    AgentId, Body, Error, ErrorCode, Event, Generation, Hash, Message, MessageId, Record, Result,
    SessionSummary, Setting, Severity, Stored, ToolEnd, Update, Warning, WarningCode,
};

pub use self::{
    audience::Audience,
    feed::{EventReceiver, EventSender, Reader},
    hooks::inert,
    petition::{Delegation, Petition},
};
use crate::{
    context::ContextHookActor,
    host::{Presence, Settings},
    log::{Fence, Journal, Pen},
    plugins::Plugins,
    ports::Caller,
    prompt::Project,
    realm::{
        Realm,
        servers::{self, Patron, Running},
    },
};

pub struct Scope {
    pub realm: Arc<Realm>,
    pub plugins: Plugins,
    pub hooks: Addr<ContextHookActor>,
    pub journal: Journal,
    pub audience: RefCell<Audience>,
    /// Read when the session is created or reloaded, or for a restored one's first refresh.
    pub project: RefCell<Option<Arc<Project>>>,
    /// Only a session that meets a hook or a server has these.
    pub extras: RefCell<Option<Box<Extras>>>,
    pub _live: Presence,
}

#[derive(Default)]
pub struct Extras {
    /// The servers that the session keeps running between its requests.
    servers: Vec<Arc<Running>>,
    /// The failures of servers that it has warned of.
    pub failures: Vec<String>,
    /// The versions of plugins whose `SessionStart` hooks are not due.
    pub greeted: Vec<Hash>,
    /// Whether hooks have seen it start, and so must see it leave memory.
    pub owes_farewell: bool,
}

impl Scope {
    pub fn settings(&self) -> &Settings {
        &self.realm.host.settings
    }

    pub fn emit(&self, agent: AgentId, event: Event) {
        let update = self.update(agent, event);
        self.audience.borrow_mut().publish(update);
    }

    pub fn tell_others(&self, agent: AgentId, event: Event, author: Option<&Reader>) {
        let update = self.update(agent, event);
        self.audience.borrow_mut().tell_others(&update, author);
    }

    fn update(&self, agent: AgentId, event: Event) -> Update {
        Update::new(self.journal.id.clone(), agent, self.audience.borrow().cursor, event)
    }

    /// Notes that listeners have been told of every record so far.
    pub fn advance_cursor(&self) {
        self.audience.borrow_mut().cursor = self.journal.last_seq();
    }

    pub fn summary(&self) -> SessionSummary {
        self.journal.read(|state| SessionSummary::of(&self.journal.id, state))
    }

    pub fn warn(&self, agent: AgentId, warning: Warning) {
        tracing::info!(session = %self.journal.id, code = %warning.code, "{}", warning.message);
        self.emit(agent, Event::Warning(warning));
    }

    /// Tells listeners of a setting that has just been stored.
    pub fn announce_setting(&self, setting: &Setting) {
        if let Setting::Mode(mode) = setting {
            self.emit(AgentId::MAIN, Event::Mode(mode.clone()));
        }
        self.emit(AgentId::MAIN, Event::Configured(self.summary().into()));
    }

    pub fn extras(&self) -> RefMut<'_, Extras> {
        RefMut::map(self.extras.borrow_mut(), |extras| &mut **extras.get_or_insert_default())
    }

    /// The servers that the session should have now. Those that it had and should not are let go.
    pub fn lease_servers(&self) -> Vec<Arc<Running>> {
        let Realm { host, holds, servers, .. } = &*self.realm;
        let (mut pool, session) = (servers.lock(), &self.journal.id);
        let (catalog, config) = (self.realm.catalog(), self.realm.config());
        let client = pool.clients.get(session).cloned().unwrap_or_default();
        let header = self.journal.header();
        let (access, starter) = (config.access(self.realm.tenant()), &*host.servers);
        let patron = Patron { session, cwd: &header.cwd, access, starter, holds };
        let wanted = servers::wanted(&client, &config.servers, &catalog);
        let running: Vec<_> = wanted.iter().map(|wanted| pool.lease(wanted, &patron)).collect();
        drop(pool);
        if !running.is_empty() || self.extras.borrow().is_some() {
            self.extras().servers.clone_from(&running);
        }
        running
    }

    pub fn drop_retired_servers(&self) {
        if let Some(extras) = &mut *self.extras.borrow_mut() {
            extras.servers.retain(|server| !server.is_retired());
        }
    }

    /// `true` once, if `SessionEnd` hooks are due.
    pub fn take_farewell(&self) -> bool {
        let mut extras = self.extras.borrow_mut();
        extras.as_mut().is_some_and(|extras| std::mem::take(&mut extras.owes_farewell))
    }

    pub fn greet_again(&self) {
        self.extras.borrow_mut().iter_mut().for_each(|extras| extras.greeted.clear());
    }

    /// Commits records as [`Pen::commit_fenced`] does, and tells listeners what they add to the
    /// history or take from it. The `author` gets no echo of its own messages.
    pub async fn commit_aloud(
        &self,
        pen: &mut Pen<'_>,
        records: Vec<Record>,
        generation: Option<Generation>,
        author: Option<&Reader>,
    ) -> Result<Fence> {
        let (had_title, header) = self.journal.read(|it| (it.title.is_some(), it.header.clone()));
        let news = (pen.next_seq()..).zip(&records).filter_map(|(seq, record)| match record {
            Record::MessageAppended { agent, body: body @ Body::Tool(result), .. } => {
                let end = ToolEnd::new(result.call.clone(), body.text(), true, None);
                Some((*agent, Event::ToolEnded(end.into())))
            }
            Record::MessageAppended {
                agent,
                body: body @ (Body::User(_) | Body::Synthetic(_)),
                ..
            } => {
                let message = Message { id: MessageId::at(seq), body: body.clone() };
                Some((*agent, Stored::event(message, &header)))
            }
            Record::RevertCommitted => Some((AgentId::MAIN, Event::Reset)),
            _ => None,
        });
        let news: Vec<_> = news.collect();
        if let Fence::CatalogMoved = pen.commit_fenced(records, generation).await? {
            return Ok(Fence::CatalogMoved);
        }
        for (agent, event) in news {
            match event {
                Event::ToolEnded(_) => self.emit(agent, event),
                Event::Reset => self.tell_others(agent, event, None),
                _ => self.tell_others(agent, event, author),
            }
        }
        if !had_title && let Some(title) = self.journal.read(|state| state.title.clone()) {
            self.emit(AgentId::MAIN, Event::Title(title.to_string()));
        }
        Ok(Fence::Passed(()))
    }

    /// The same, for records that nobody sent and no catalog concerns.
    pub async fn commit(&self, pen: &mut Pen<'_>, records: Vec<Record>) -> Result<()> {
        self.commit_aloud(pen, records, None, None).await.map(drop)
    }

    pub fn caller(&self, agent: AgentId) -> Caller {
        let (tenant, session) = (self.realm.tenant().clone(), self.journal.id.clone());
        let workspace = self.realm.config().workspace.clone();
        self.journal.read(|state| {
            let (mode, header) = (state.mode.clone(), state.header.clone());
            Caller {
                tenant,
                session,
                agent,
                mode,
                header,
                folders: state.folders.clone(),
                workspace,
            }
        })
    }

    /// Fails if a folder of the session has come to lead out of the tenant's workspace: by a link
    /// that was put in its place, or because the host has moved the workspace.
    pub async fn check_confinement(&self) -> Result<()> {
        if self.realm.config().workspace.is_none() {
            return Ok(());
        }
        for folder in self.roots() {
            match self.realm.check_cwd(&folder).await {
                // It is merely gone, which only some tools mind.
                Err(error) if error.code() == ErrorCode::InvalidInput => {}
                checked => checked?,
            }
        }
        Ok(())
    }

    /// The working directory, then the further folders.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.journal
            .read(|state| [&state.header.cwd].into_iter().chain(&*state.folders).cloned().collect())
    }

    pub async fn project(&self) -> Result<Arc<Project>> {
        let known = self.project.borrow().clone();
        match known {
            Some(project) => Ok(project),
            None => {
                let read = self.read_project().await?;
                // A reload may have read a newer one meanwhile.
                Ok(self.project.borrow_mut().get_or_insert(read).clone())
            }
        }
    }

    /// Reads the project for a refresh, which must not lose text that the prompt has now.
    pub async fn read_project(&self) -> Result<Arc<Project>> {
        let header = self.journal.header();
        let project = self.realm.read_project(&header.cwd).await?;
        let diagnostics = &project.library.diagnostics;
        if let Some(error) = diagnostics.iter().find(|found| found.severity == Severity::Error) {
            return Err(Error::new(ErrorCode::FileUnavailable, error.to_string()));
        }
        project_warnings(&project).for_each(|warning| self.warn(AgentId::MAIN, warning));
        Ok(project)
    }

    /// One of the session's actors is gone. Unless the session is leaving memory anyway, that
    /// was a panic, and the session must return by replay.
    pub fn crashed(&self) -> Error {
        let message = format!("session {} was stopped by a panic; try again", self.journal.id);
        self.journal.lose(Error::new(ErrorCode::Internal, message))
    }

    pub fn delivered<T>(&self, answer: Result<T, MailboxError>) -> Result<T> {
        answer.map_err(|_| self.crashed())
    }
}

pub fn project_warnings(project: &Project) -> impl Iterator<Item = Warning> {
    let found = project.library.diagnostics.iter().filter(|found| found.severity != Severity::Info);
    found.map(|found| Warning::new(WarningCode::ProjectFileSkipped, found.to_string()))
}

pub fn refresh_failed(cause: &Error) -> Warning {
    let message = format!("the system prompt stays as it was: {cause}");
    match cause.code() {
        ErrorCode::ProfileNotFound => Warning::new(WarningCode::ProfileMissing, message),
        _ => Warning::new(WarningCode::RefreshFailed, message),
    }
}
