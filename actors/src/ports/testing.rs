//! Makes the contexts that a host's code gets, for the host's own tests.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentId, CallId, Confinement, Limits, Metadata, ModeId, Moment, SessionHeader, SessionId,
    TenantId,
};
use tokio::sync::{Semaphore, mpsc};

use super::{
    host::{Caller, HookContext},
    tool::{ToolContext, ToolSignal},
};

/// Describes a session, and makes what tools, context hooks and policies get when it calls them.
///
/// By default the session belongs to the `default` tenant and no user, is in the `default` mode,
/// and works in the current folder.
#[derive(Clone, Debug)]
#[must_use]
pub struct TestCaller(Caller);

impl Default for TestCaller {
    fn default() -> Self {
        let header = SessionHeader {
            cwd: std::path::absolute(".").ok(),
            user: None,
            confinement: Confinement::Never,
            earlier_users: Vec::new(),
            alias: None,
            metadata: Metadata::default(),
            created: Moment::new(0, 0),
        };
        Self(Caller {
            tenant: TenantId::default(),
            session: SessionId::from_bits(0),
            agent: AgentId::MAIN,
            mode: ModeId::default(),
            header: header.into(),
            folders: Arc::default(),
            workspace: None,
            user_folder: None,
        })
    }
}

impl TestCaller {
    /// A caller with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the session's tenant.
    pub fn tenant(self, tenant: TenantId) -> Self {
        Self(Caller { tenant, ..self.0 })
    }

    /// Sets the session's id.
    pub fn session(self, session: SessionId) -> Self {
        Self(Caller { session, ..self.0 })
    }

    /// Sets the agent.
    pub fn agent(self, agent: AgentId) -> Self {
        Self(Caller { agent, ..self.0 })
    }

    /// Sets the session's mode.
    pub fn mode(self, mode: ModeId) -> Self {
        Self(Caller { mode, ..self.0 })
    }

    /// Sets the user who owns the session.
    pub fn user(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0.header).user = Some(name.into());
        self
    }

    /// Sets the host's own notes on the session.
    pub fn metadata(mut self, metadata: Metadata) -> Self {
        Arc::make_mut(&mut self.0.header).metadata = metadata;
        self
    }

    /// Sets the session's working directory.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        Arc::make_mut(&mut self.0.header).cwd = Some(folder.into());
        self
    }

    /// Leaves the session without a working directory.
    pub fn without_folder(mut self) -> Self {
        Arc::make_mut(&mut self.0.header).cwd = None;
        self
    }

    /// Sets the folder that the session's user is confined to.
    pub fn user_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self(Caller { user_folder: Some(folder.into()), ..self.0 })
    }

    /// Adds a further folder that the session may use.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        let folders = self.0.folders.iter().cloned().chain([folder.into()]).collect();
        Self(Caller { folders, ..self.0 })
    }

    /// Sets the folder that the tenant is confined to.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self(Caller { workspace: Some(folder.into()), ..self.0 })
    }

    /// What a [`Policy`](super::Policy) gets.
    pub fn caller(&self) -> Caller {
        self.0.clone()
    }

    /// What a [`ContextHook`](super::ContextHook) gets. `told` is the state in the hook's last
    /// reminder that the model can still see.
    pub fn hook_context(&self, told: Option<&str>) -> HookContext {
        HookContext { caller: self.caller(), told: told.map(Into::into) }
    }

    /// What a tool gets, and the output that the tool [shows](ToolContext::show) through it.
    pub fn tool_context(&self) -> (ToolContext, ShownOutput) {
        // Nothing reads the output until the call has returned, so the tool must never wait.
        let (signals, receiver) = mpsc::channel(Semaphore::MAX_PERMITS);
        let context = ToolContext {
            call: CallId::at(1, 0),
            caller: self.caller(),
            read_only: false,
            result_bytes: Limits::default().tool_result_bytes,
            editor: None,
            signals,
        };
        (context, ShownOutput(receiver))
    }
}

/// What a tool has shown to people while it ran.
#[derive(Debug)]
pub struct ShownOutput(mpsc::Receiver<ToolSignal>);

impl ShownOutput {
    /// The text that has been shown since the last call of this.
    pub fn take(&mut self) -> String {
        let mut shown = String::new();
        while let Ok(signal) = self.0.try_recv() {
            if let ToolSignal::Output(text) = signal {
                shown.push_str(&text);
            }
        }
        shown
    }
}
