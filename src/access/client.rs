//! Who a client is, and what its role lets it do.

use std::{collections::BTreeMap, path::PathBuf};

use onbook_protocol::{
    Approver, Confinement, Error, ErrorCode, Event, Identity, PluginUpdates, Result, SessionId,
    ToolDeclarer,
};
use parking_lot::Mutex;

use crate::api::{Session, Tenant};

/// How a client is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientTransport {
    /// The client is the only one, and cannot reconnect.
    Stdio,
    /// The client may be one of several, and may reconnect.
    Network,
}

/// One client's access to its tenant, for one connection or one HTTP request.
pub struct ClientAccess {
    pub tenant: Tenant,
    pub identity: Identity,
    pub transport: ClientTransport,
    /// A cache of the sessions that belong to the client's user. A session's user never changes.
    authorized_sessions: Mutex<BTreeMap<SessionId, Confinement>>,
}

impl ClientAccess {
    pub fn new(tenant: Tenant, identity: Identity, transport: ClientTransport) -> Self {
        Self { tenant, identity, transport, authorized_sessions: Mutex::default() }
    }

    /// Whether the client has the `user` role, and so is not trusted.
    pub fn is_user(&self) -> bool {
        self.identity.confined_to().is_some()
    }

    /// The most privileged kind of input that the client may answer.
    pub fn approver(&self) -> Approver {
        if self.is_user() { Approver::User } else { Approver::Admin }
    }

    /// In whose name the client declares tools.
    pub fn tool_declarer(&self) -> ToolDeclarer {
        if self.is_user() { ToolDeclarer::User } else { ToolDeclarer::Admin }
    }

    /// The name that is stored with the client's answers to inputs.
    pub fn answerer_name(&self) -> String {
        let author = self.identity.author();
        match (author.user, author.token) {
            (Some(user), _) => user,
            (None, Some(token)) => format!("token {token}"),
            (None, None) => "admin".to_owned(),
        }
    }

    /// Whether the client may use the session, as far as is known without reading the store.
    pub fn is_authorized(&self, id: &SessionId) -> bool {
        self.identity.confined_to().is_none() || self.authorized_sessions.lock().contains_key(id)
    }

    /// Fails with `session-not-found` unless the client may use the session.
    pub async fn authorize(&self, id: &SessionId) -> Result<()> {
        if !self.is_authorized(id) {
            let confinement = self.tenant.sessions().check_user(id, &self.identity).await?;
            self.authorized_sessions.lock().insert(id.clone(), confinement);
        }
        Ok(())
    }

    /// Whether an authorized session must be [confined](Self::confine) before the client changes it.
    pub fn must_confine(&self, id: &SessionId) -> bool {
        self.is_user() && self.authorized_sessions.lock().get(id) == Some(&Confinement::OnFirstUse)
    }

    pub async fn confine(&self, session: &Session) -> Result<()> {
        session.confine().await?;
        self.authorized_sessions.lock().insert(session.id().clone(), Confinement::Always);
        Ok(())
    }

    /// Whether the client may change an authorized session's folders. A user may only where its own bounds
    /// apply to them.
    pub fn may_choose_folders(&self, id: &SessionId) -> bool {
        !self.is_user() || self.authorized_sessions.lock().get(id) == Some(&Confinement::Always)
    }

    /// The user and the confinement of a session that the client makes, for itself or for the user `named`.
    pub fn new_owner(&self, named: Option<String>) -> Result<(Option<String>, Confinement)> {
        let own_name = self.identity.name();
        if let Some(name) = &named {
            Identity::check_name(name)?;
            if Some(name.as_str()) != own_name {
                self.check_admin("making a session for another user")?;
            }
        }
        let confinement = match self.transport {
            _ if self.is_user() => Confinement::Always,
            ClientTransport::Stdio => Confinement::Never,
            ClientTransport::Network if named.is_some() => Confinement::Always,
            // A user may have the same name as this admin.
            ClientTransport::Network => Confinement::OnFirstUse,
        };
        Ok((named.or(own_name.map(str::to_owned)), confinement))
    }

    /// Fails if the client has the `user` role. `action` says what it has tried.
    pub fn check_admin(&self, action: &str) -> Result<()> {
        if self.is_user() {
            return Err(Error::new(ErrorCode::Forbidden, format!("{action} needs the admin role")));
        }
        Ok(())
    }

    pub fn check_profile(&self, name: &str) -> Result<()> {
        if self.tenant.is_profile_for_users(name) {
            return Ok(());
        }
        self.check_admin("a profile that the host or the tenant has not defined")
    }

    /// A frozen session would not follow the host's changes.
    pub fn check_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        if choice == PluginUpdates::Frozen { self.check_admin("`frozen`") } else { Ok(()) }
    }

    /// Removes a session from the cache of authorized sessions.
    pub fn forget_authorization(&self, id: &SessionId) {
        self.authorized_sessions.lock().remove(id);
    }

    /// Fails unless the client may send file paths. A network client of a tenant that has no
    /// workspace could name any path on the server, which only the `default` tenant may do.
    pub fn check_paths_allowed(&self) -> Result<()> {
        if self.transport == ClientTransport::Stdio
            || self.tenant.id().is_default()
            || self.tenant.workspace().is_some()
        {
            return Ok(());
        }
        let message = "this tenant has no workspace, so its clients may name no path; the host \
            must give it one, or give the runtime a home";
        Err(Error::new(ErrorCode::Forbidden, message))
    }

    /// A working directory to suggest to a client that does not know the server's folders.
    pub async fn default_cwd(&self) -> Option<PathBuf> {
        if let Some(user) = self.identity.confined_to() {
            return self.tenant.user_folder(user).await.ok();
        }
        self.check_paths_allowed().ok()?;
        self.tenant.workspace().or_else(|| std::env::current_dir().ok())
    }

    /// An event of `session` as the client may see it, or `None` if it must not get it.
    pub fn shown_event(&self, session: &SessionId, event: Event) -> Option<Event> {
        if !self.is_user() {
            return Some(event);
        }
        if let Event::Warning(warning) = &event
            && warning.clone().for_user().message != warning.message
        {
            tracing::warn!(%session, code = %warning.code, "a user is not told the cause: {}", warning.message);
        }
        event.for_user()
    }
}
