use std::path::PathBuf;

#[cfg(feature = "server")]
use onbook_actors::{LiveStatus, ports::StoreError};
use onbook_actors::{NewSession, TenantHandle, ports::ListQuery};
use onbook_protocol::{
    ChosenSettings, ClientTool, Metadata, ModelSettings, PluginUpdates, Result, SessionId,
    SessionSummary, ToolDeclarer,
};
#[cfg(feature = "server")]
use onbook_protocol::{Confinement, Entry, Error, ErrorCode, Identity, Record, Setting, TurnEnd};

use super::session::Session;

/// A tenant's sessions.
#[derive(Clone)]
pub struct Sessions {
    pub(super) tenant: TenantHandle,
}

impl Sessions {
    /// Creates and stores a session.
    pub async fn create(&self, options: SessionOptions) -> Result<Session> {
        Ok(Session { handle: self.tenant.create(options.0).await? })
    }

    /// Loads a stored session into memory, which makes this process its owner.
    pub async fn open(&self, id: impl AsRef<str>) -> Result<Session> {
        let session = self.get(id)?;
        session.handle.subscribe(None, None).await?;
        Ok(session)
    }

    /// Returns a handle to a session, without loading it or checking that it exists. Use this to
    /// read a session that another process owns.
    pub fn get(&self, id: impl AsRef<str>) -> Result<Session> {
        Ok(Session { handle: self.tenant.session(id.as_ref())? })
    }

    /// Lists up to `limit` sessions, the most recently used first. For the next page, pass the last
    /// session as `after`.
    pub async fn list(
        &self,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        self.query(SessionQuery::page(after, limit)).await
    }

    /// Like [`list`](Self::list), for the sessions of one [user](SessionOptions::user). Other
    /// users' sessions are not read.
    pub async fn list_of(
        &self,
        user: impl Into<String>,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        self.query(SessionQuery { user: Some(user.into()), ..SessionQuery::page(after, limit) })
            .await
    }

    /// Stores the output of [`Session::export`] as a session with its original id.
    pub async fn import(&self, export: &str) -> Result<Session> {
        Ok(Session { handle: self.tenant.import(export).await? })
    }

    /// Lists the sessions that match `query`, the most recently used first.
    pub(crate) async fn query(&self, query: SessionQuery) -> Result<Vec<SessionSummary>> {
        let SessionQuery { after, limit, user, cwd, search } = query;
        self.tenant.store().list(ListQuery { after, limit, user, cwd, search }).await
    }
}

/// For ACP and the server. None of these loads the session.
#[cfg(feature = "server")]
impl Sessions {
    /// Fails with `session-not-found` unless the session exists.
    pub(crate) async fn check_exists(&self, id: &SessionId) -> Result<()> {
        self.tenant.store().find(id).await?;
        Ok(())
    }

    /// Fails unless the session belongs to `client`'s user. Another user's session gives exactly
    /// the same error as one that does not exist.
    pub(crate) async fn check_user(
        &self,
        id: &SessionId,
        client: &Identity,
    ) -> Result<Confinement> {
        match self.tenant.store().find(id).await {
            Ok(summary) if summary.user.as_deref() == client.name() => Ok(summary.confinement),
            Err(error) if error.code() != ErrorCode::SessionNotFound => Err(error),
            _ => Err(Error::from(StoreError::NotFound).context(format_args!("session {id}"))),
        }
    }

    /// The status of a session that is in this process's memory. This does not read the store.
    pub(crate) async fn live_status(&self, id: &SessionId) -> Option<LiveStatus> {
        self.tenant.handle(id.clone()).live_status().await
    }

    /// Whether anything that a subscriber might be told about was stored after `cursor`.
    pub(crate) async fn has_events_after(&self, id: &SessionId, cursor: u64) -> Result<bool> {
        let has_no_event = |entry: &Entry| {
            // A turn that has shown anything has other records too.
            matches!(
                entry.data,
                Record::BindingUpdated { .. }
                    | Record::Snapshot(_)
                    | Record::Configured(
                        Setting::ClientTools(_) | Setting::Confined | Setting::Context(_)
                    )
                    | Record::TurnAccepted(_)
                    | Record::TurnResumed { .. }
                    | Record::TurnSuspended { .. }
                    | Record::TurnEnded { end: TurnEnd::Stopped(_), .. }
            )
        };
        let entries = self.tenant.store().log_after(id, cursor).await?;
        Ok(!entries.iter().all(has_no_event))
    }
}

/// Selects one page of a tenant's sessions.
#[derive(Default)]
pub(crate) struct SessionQuery {
    /// The last session of the previous page: when it was last used, in Unix ms, and its id.
    pub after: Option<(i64, SessionId)>,
    pub limit: usize,
    pub user: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Text that the title must contain.
    pub search: Option<String>,
}

impl SessionQuery {
    fn page(after: Option<&SessionSummary>, limit: usize) -> Self {
        let after = after.map(|last| (last.updated.unix_ms(), last.id.clone()));
        Self { after, limit, ..Self::default() }
    }
}

/// The options for a new session.
///
/// The [default](Self::default) is a session with no folder. It has no file or shell tools, reads no project
/// files, and is not told that it is a coding agent. [`new`](Self::new) gives one that works in a folder.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionOptions(NewSession);

impl SessionOptions {
    /// A session with the working directory `cwd`. A relative path is resolved against the
    /// process's current directory.
    pub fn new(cwd: impl Into<PathBuf>) -> Self {
        let cwd = cwd.into();
        Self::with_absolute_cwd(std::path::absolute(&cwd).unwrap_or(cwd))
    }

    /// Like [`new`](Self::new), but creating the session fails if `cwd` is relative. This is for
    /// paths from clients, to whom the process's current directory means nothing.
    pub(crate) fn with_absolute_cwd(cwd: PathBuf) -> Self {
        Self(NewSession { cwd: Some(cwd), ..NewSession::default() })
    }

    /// Adds a folder that the session's tools may use besides the working directory. The path must
    /// be absolute.
    pub fn folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.folders.push(path.into());
        self
    }

    /// Sets the mode to start in.
    pub fn mode(self, id: impl Into<String>) -> Self {
        Self(NewSession { mode: Some(id.into()), ..self.0 })
    }

    /// Sets the profile of the main agent.
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self(NewSession { profile: Some(name.into()), ..self.0 })
    }

    /// Uses one of the tenant's [models](super::Tenant::models) in place of its default one.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self(NewSession { model: Some(name.into()), ..self.0 })
    }

    /// Sets how the model answers. These outrank the settings of the profile and of the model.
    pub fn settings(self, settings: ModelSettings) -> Self {
        Self(NewSession { settings: ChosenSettings::by_host(settings), ..self.0 })
    }

    /// Like [`settings`](Self::settings), for a client that may only lower the cap and the step limit.
    #[cfg(feature = "server")]
    pub(crate) fn user_settings(self, settings: ModelSettings) -> Self {
        Self(NewSession { settings: ChosenSettings::by_user(settings), ..self.0 })
    }

    /// Sets how plugin changes reach the session.
    pub fn plugin_updates(self, choice: PluginUpdates) -> Self {
        Self(NewSession { plugin_updates: Some(choice), ..self.0 })
    }

    /// Sets the user who owns the session.
    pub fn user(self, name: impl Into<String>) -> Self {
        Self(NewSession { user: Some(name.into()), ..self.0 })
    }

    /// Sets the title, which is otherwise the start of the first prompt. It is cut to 80 characters.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self(NewSession { title: Some(title.into()), ..self.0 })
    }

    /// Gives the session the id `unique`, which stands for the `alias` that a client has chosen.
    #[cfg(feature = "server")]
    pub(crate) fn alias(self, alias: String, unique: SessionId) -> Self {
        Self(NewSession { alias: Some((alias, unique)), ..self.0 })
    }

    /// Sets whether the session is confined to its user's folder.
    #[cfg(feature = "server")]
    pub(crate) fn confinement(self, confinement: Confinement) -> Self {
        Self(NewSession { confinement: Some(confinement), ..self.0 })
    }

    /// Gives the session a named text, such as the customer's plan. See [`Session::set_context`].
    pub fn context(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.context.push((name.into(), Some(text.into())));
        self
    }

    /// Adds a tool that the host runs outside the runtime. Each call of it becomes an
    /// [input](super::Inputs), whose answer is the result.
    pub fn client_tool(mut self, tool: ClientTool) -> Self {
        self.0.client_tools.get_or_insert((Vec::new(), ToolDeclarer::Admin)).0.push(tool);
        self
    }

    /// Sets all the client tools, and who has declared them.
    #[cfg(feature = "server")]
    pub(crate) fn declared_tools(self, tools: Vec<ClientTool>, by: ToolDeclarer) -> Self {
        Self(NewSession { client_tools: Some((tools, by)), ..self.0 })
    }

    /// Attaches the host's own data, of up to 64 KiB as JSON. The host's hooks can read it.
    pub fn metadata(self, metadata: Metadata) -> Self {
        Self(NewSession { metadata, ..self.0 })
    }
}
