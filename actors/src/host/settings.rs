//! What the host has chosen, for the whole runtime and for each tenant.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use onbook_protocol::{
    Error, ErrorCode, Limits, McpServer, Mode, ModeId, OnStale, Period, PluginUpdates, Profile,
    Result, TenantId, Text,
};

use crate::ports::{
    Clock, ContextHook, Files, HookRunner, Ids, McpLauncher, Model, Policy, RawTool, Store,
    TenantAccess,
};

/// The ports and definitions that all tenants share.
pub struct RuntimeDeps {
    pub store: Arc<dyn Store>,
    pub files: Arc<dyn Files>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn Ids>,
    pub settings: Settings,
    pub modes: Vec<Mode>,
    /// In the order in which they run.
    pub hooks: Vec<Arc<dyn ContextHook>>,
    /// Of two with one name, the later counts.
    pub tools: Vec<Arc<dyn RawTool>>,
    pub command_hooks: Arc<dyn HookRunner>,
    pub servers: Arc<dyn McpLauncher>,
    pub policy: Option<Arc<dyn Policy>>,
    /// These rank as built-in, so one named `default` replaces the built-in template.
    pub profiles: Vec<Profile>,
    /// The values of `${os}` and `${shell}`.
    pub os: String,
    pub shell: String,
    /// The sum of all tenants.
    pub meter: Arc<crate::Metrics>,
    /// Set when no more turns may start.
    pub draining: std::sync::atomic::AtomicBool,
}

impl RuntimeDeps {
    pub fn mode(&self, id: &str) -> Result<&Mode> {
        self.modes.iter().find(|mode| mode.id == id).ok_or_else(|| {
            let known: Vec<_> = self.modes.iter().map(|mode| mode.id.as_str()).collect();
            let message = format!("no mode {}: use {}", Error::quote(id), known.join(", "));
            Error::new(ErrorCode::ModeNotFound, message)
        })
    }

    pub(crate) fn mode_id(&self, id: &str) -> Result<ModeId> {
        Ok(self.mode(id)?.id.clone())
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a mutation, a request or a new agent waits for convergence.
    pub convergence_timeout: Duration,
    pub on_stale: OnStale,
    /// How long a session stays in memory unused.
    pub idle_unload: Duration,
    /// How long the store or the file system may take over one operation.
    pub io_timeout: Duration,
    /// How long a plugin's repository may take to arrive.
    pub fetch_timeout: Duration,
    /// How long one context hook, or the policy, may take.
    pub hook_timeout: Duration,
    /// How long one tool call may run. A `task` is bounded by its own steps instead.
    pub tool_timeout: Duration,
    /// How long a call waits for permission.
    pub permission_timeout: Duration,
    /// How long a model may go without making progress.
    pub model_timeout: Duration,
    /// How often a request is tried again after a transient failure.
    pub model_retries: u32,
    /// In tokens.
    pub context_window: u64,
    /// The tokens of recent history that a compaction keeps. By default, an eighth of the window.
    pub compaction_tail: Option<u64>,
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            convergence_timeout: Duration::from_secs(30),
            on_stale: OnStale::default(),
            idle_unload: Duration::from_secs(300),
            io_timeout: Duration::from_secs(60),
            fetch_timeout: Duration::from_secs(300),
            hook_timeout: Duration::from_secs(5),
            tool_timeout: Duration::from_secs(600),
            permission_timeout: Duration::from_secs(24 * 60 * 60),
            model_timeout: Duration::from_secs(300),
            model_retries: 3,
            context_window: 128_000,
            compaction_tail: None,
            limits: Limits::default(),
        }
    }
}

/// Where a tenant's settings start from.
#[async_trait::async_trait]
pub trait TenantDefaults: Send + Sync {
    async fn of(&self, id: &TenantId) -> Result<TenantConfig>;
}

#[derive(Clone)]
pub struct TenantConfig {
    pub model: Arc<dyn Model>,
    /// Further models that sessions and profiles may choose by name.
    pub other_models: Vec<Arc<dyn Model>>,
    /// The folder that working directories and plugin sources must lie inside.
    pub workspace: Option<PathBuf>,
    /// Fixes how all its sessions follow plugins.
    pub plugin_updates: Option<PluginUpdates>,
    pub max_concurrent_turns: Option<usize>,
    pub max_connections: Option<usize>,
    pub max_sessions: Option<usize>,
    pub token_quota: Option<TokenQuota>,
    /// Whether its sessions may run commands. Unless this is set, only `default` may.
    pub allow_commands: Option<bool>,
    /// Where remote servers and git sources may be. Unless this is set, anywhere for `default` and
    /// nowhere for the others.
    pub allowed_hosts: Option<Vec<String>>,
    pub plugin_env: BTreeMap<String, String>,
    pub servers: Vec<McpServer>,
    /// Whether the host chose `workspace`, which is then not Onbook's to delete.
    pub is_workspace_named: bool,
    /// Whether any of this was set on the open tenant, so that resolving it again would lose that.
    pub is_changed_by_host: bool,
    /// These stand beside the runtime's, and replace any of the same name.
    pub tools: Vec<Arc<dyn RawTool>>,
    pub hooks: Vec<Arc<dyn ContextHook>>,
    pub profiles: Vec<Profile>,
    /// Asked after the runtime's. The stricter verdict counts.
    pub policy: Option<Arc<dyn Policy>>,
}

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenQuota {
    /// Input and output together.
    pub tokens: u64,
    pub period: Period,
}

impl TenantConfig {
    pub fn new(model: Arc<dyn Model>) -> Self {
        Self {
            model,
            other_models: Vec::new(),
            workspace: None,
            plugin_updates: None,
            max_concurrent_turns: None,
            max_connections: None,
            max_sessions: None,
            token_quota: None,
            allow_commands: None,
            allowed_hosts: None,
            plugin_env: BTreeMap::new(),
            servers: Vec::new(),
            is_workspace_named: false,
            is_changed_by_host: false,
            tools: Vec::new(),
            hooks: Vec::new(),
            profiles: Vec::new(),
            policy: None,
        }
    }

    pub fn allows_commands(&self, tenant: &TenantId) -> bool {
        self.allow_commands.unwrap_or(tenant.is_default())
    }

    pub fn access<'a>(&'a self, tenant: &'a TenantId) -> TenantAccess<'a> {
        let hosts = self.allowed_hosts.as_deref().or((!tenant.is_default()).then_some(&[]));
        let (workspace, commands) = (self.workspace.as_deref(), self.allows_commands(tenant));
        TenantAccess { tenant, workspace, commands, hosts, env: &self.plugin_env }
    }

    /// Whether a catalog made from either would be the same.
    pub(crate) fn offers_as(&self, other: &Self) -> bool {
        let address = |tool: &Arc<dyn RawTool>| Arc::as_ptr(tool).cast::<()>();
        self.tools.iter().map(address).eq(other.tools.iter().map(address))
            && (&self.profiles, self.allow_commands) == (&other.profiles, other.allow_commands)
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        std::iter::once(&self.model).chain(&self.other_models)
    }

    pub(crate) fn model_named(&self, name: &str) -> Result<&Arc<dyn Model>> {
        self.models().find(|model| model.name() == name).ok_or_else(|| {
            let known: Vec<_> = self.models().map(|model| model.name()).collect();
            Error::invalid(format!("no model {}: use {}", Error::quote(name), known.join(", ")))
        })
    }

    pub(crate) fn model_name(&self, name: &str) -> Result<Text> {
        self.model_named(name).map(|_| name.into())
    }

    /// Refuses a way of following plugins that differs from the one the tenant has fixed.
    pub(crate) fn allow(&self, wanted: PluginUpdates) -> Result<PluginUpdates> {
        match self.plugin_updates {
            Some(fixed) if fixed != wanted => {
                let message = format!("this tenant's sessions all follow plugins as `{fixed}`");
                Err(Error::new(ErrorCode::Forbidden, message))
            }
            _ => Ok(wanted),
        }
    }
}
