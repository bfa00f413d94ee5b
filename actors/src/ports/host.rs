//! The code that a host plugs in.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use onbook_protocol::{
    AgentId, Change, Metadata, ModeId, SessionHeader, SessionId, TenantId, Text,
};

/// Any error of the host's own.
pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// On whose behalf the host's code is called.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) tenant: TenantId,
    pub(crate) session: SessionId,
    pub(crate) agent: AgentId,
    pub(crate) mode: ModeId,
    pub(crate) header: Arc<SessionHeader>,
    pub(crate) folders: Arc<[PathBuf]>,
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) user_folder: Option<PathBuf>,
}

impl Caller {
    /// The session's tenant.
    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    /// The session.
    pub fn session(&self) -> &SessionId {
        &self.session
    }

    /// The agent.
    pub fn agent(&self) -> AgentId {
        self.agent
    }

    /// The session's mode.
    pub fn mode(&self) -> &ModeId {
        &self.mode
    }

    /// The user who owns the session.
    pub fn user(&self) -> Option<&str> {
        self.header.user.as_deref()
    }

    /// The host's own notes on the session.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// Whether the session has a working directory.
    pub fn has_folder(&self) -> bool {
        self.header.cwd.is_some()
    }

    /// The session's working directory. It is empty unless the session [has one](Self::has_folder).
    pub fn cwd(&self) -> &Path {
        self.header.cwd_or_empty()
    }

    /// The further folders that the session may use.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// The folder that the tenant is confined to, if there is one.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// The folder that the session's user is confined to, if it is. A tool that uses files must stay inside.
    pub fn user_folder(&self) -> Option<&Path> {
        self.user_folder.as_deref()
    }

    /// The folder that the session is confined to: its user's, or else its tenant's.
    #[doc(hidden)]
    pub fn boundary(&self) -> Option<&Path> {
        self.user_folder().or(self.workspace())
    }

    /// The working directory, then the further folders.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &Path> {
        self.header.cwd.iter().chain(self.folders.iter()).map(PathBuf::as_path)
    }
}

/// Keeps the model informed of some state of the host's, through one reminder.
///
/// The hook is asked before every request. Its reminder is added only if the model does not already
/// have that state and text, so it is never repeated, and it returns by itself after a compaction
/// or revert. If the hook fails, panics or hangs, the request is not sent, unless the host has
/// chosen `OnStale::Proceed`. If the hook is no longer registered, its reminder is withdrawn.
#[async_trait]
pub trait ContextHook: Send + Sync + 'static {
    /// The name under which its reminders are stored. Keep it the same across releases.
    fn name(&self) -> &str;

    /// What the model should believe now. `None` leaves things as they are.
    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError>;
}

/// What a [`ContextHook`] is told.
#[derive(Clone, Debug)]
pub struct HookContext {
    pub(crate) caller: Caller,
    pub(crate) told: Option<Text>,
}

impl HookContext {
    /// Who is about to make a request.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The state in the hook's last reminder that the model can still see.
    pub fn told(&self) -> Option<&str> {
        self.told.as_deref()
    }
}

/// A state, and the words that tell it to the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remind {
    pub(crate) state: String,
    pub(crate) text: String,
    pub(crate) is_trusted: bool,
}

impl Remind {
    /// The model is told again whenever `state` or `text` differs from what it has.
    pub fn new(state: impl Into<String>, text: impl Into<String>) -> Self {
        Self { state: state.into(), text: text.into(), is_trusted: true }
    }

    /// Marks text that comes from a project or a user. It is never sent in a role that outranks the
    /// user's.
    #[must_use]
    pub fn untrusted(self) -> Self {
        Self { is_trusted: false, ..self }
    }

    /// The state that it stands for.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// What the model is told.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// False if it was marked [`untrusted`](Self::untrusted).
    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }
}

/// Work of the host's that a plugin mutation waits for, beside the live sessions.
#[async_trait]
pub trait Participant: Send + Sync + 'static {
    /// The name under which a report mentions it.
    fn name(&self) -> &str;

    /// Catches up with a change. It is dropped at the deadline, and may not mutate plugins.
    async fn converge(&self, change: &Change) -> Result<(), HookError>;
}
