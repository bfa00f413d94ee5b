use std::path::PathBuf;

use onbook_actors::{NewSession, ports::ListQuery};
use onbook_protocol::{Metadata, PluginUpdates, Result, SessionSummary};

use super::session::Session;

/// A tenant's sessions.
#[derive(Clone)]
pub struct Sessions(pub(super) onbook_actors::TenantHandle);

impl Sessions {
    /// Stores a new session.
    pub async fn create(&self, options: SessionOptions) -> Result<Session> {
        self.0.create(options.0).await.map(Session)
    }

    /// Brings a stored session into memory, which makes this process its owner.
    pub async fn open(&self, id: impl AsRef<str>) -> Result<Session> {
        let session = self.get(id)?;
        session.0.attach(None, None).await?;
        Ok(session)
    }

    /// Names a session without looking for it. Use this to read one that another process owns.
    pub fn get(&self, id: impl AsRef<str>) -> Result<Session> {
        self.0.session(id.as_ref()).map(Session)
    }

    /// Up to `limit` sessions, the last used first. Pass a page's last one to get the next page.
    pub async fn list(
        &self,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        self.0.list(page(after, limit)).await
    }

    /// The same for the sessions of one [user](SessionOptions::user). It reads no one else's.
    pub async fn list_of(
        &self,
        user: impl Into<String>,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        self.0.list(ListQuery { user: Some(user.into()), ..page(after, limit) }).await
    }

    /// Stores what [`Session::export`] gave, under the id that the session had.
    pub async fn import(&self, export: &str) -> Result<Session> {
        self.0.import(export).await.map(Session)
    }
}

fn page(after: Option<&SessionSummary>, limit: usize) -> ListQuery {
    let after = after.map(|last| (last.updated.unix_ms(), last.id.clone()));
    ListQuery { after, limit, ..ListQuery::default() }
}

/// The choices made when a session is created.
#[derive(Clone, Debug)]
#[must_use]
pub struct SessionOptions(NewSession);

impl SessionOptions {
    /// A session that works in the folder `cwd`. A relative path starts at the process's own.
    pub fn new(cwd: impl Into<PathBuf>) -> Self {
        let cwd = cwd.into();
        Self(NewSession { cwd: std::path::absolute(&cwd).unwrap_or(cwd), ..NewSession::default() })
    }

    /// Adds a folder, by its absolute path, that its tools may use beside the working directory.
    pub fn folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.folders.push(path.into());
        self
    }

    /// The mode to start in.
    pub fn mode(self, id: impl Into<String>) -> Self {
        Self(NewSession { mode: Some(id.into()), ..self.0 })
    }

    /// The profile of its main agent.
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self(NewSession { profile: Some(name.into()), ..self.0 })
    }

    /// One of the tenant's [models](super::Tenant::models), in place of the usual one.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self(NewSession { model: Some(name.into()), ..self.0 })
    }

    /// How it follows changes to plugins.
    pub fn plugin_updates(self, choice: PluginUpdates) -> Self {
        Self(NewSession { plugin_updates: Some(choice), ..self.0 })
    }

    /// The user who owns it.
    pub fn user(self, name: impl Into<String>) -> Self {
        Self(NewSession { user: Some(name.into()), ..self.0 })
    }

    /// The host's own notes, which its hooks are handed back: up to 64 KiB as JSON.
    pub fn metadata(self, metadata: Metadata) -> Self {
        Self(NewSession { metadata, ..self.0 })
    }
}
