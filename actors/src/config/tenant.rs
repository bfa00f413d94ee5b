//! What the host has chosen for one tenant.

use std::{collections::BTreeMap, sync::Arc};

use onbook_protocol::{Error, ErrorCode, McpServer, PluginUpdates, Profile, Result, TenantId};

use super::{BuiltinTools, Quota, ToolRules, Workspace};
use crate::ports::{ContextHook, Model, Policy, RawTool, TenantAccess};

/// Gives the settings that a tenant is opened with.
#[async_trait::async_trait]
pub trait TenantDefaults: Send + Sync {
    async fn of(&self, id: &TenantId) -> Result<TenantConfig>;

    /// Whether those are all that a tenant needs, so that it can be opened without the host.
    fn has_resolver(&self) -> bool;
}

#[derive(Clone)]
pub struct TenantConfig {
    pub model: Arc<dyn Model>,
    /// Further models that sessions and profiles may choose by name.
    pub other_models: Vec<Arc<dyn Model>>,
    pub workspace: Workspace,
    /// Fixes how all its sessions follow plugins.
    pub plugin_updates: Option<PluginUpdates>,
    pub max_concurrent_turns: Option<usize>,
    pub max_connections: Option<usize>,
    pub max_sessions: Option<usize>,
    pub quotas: Vec<Quota>,
    /// Whether its sessions may run commands. Unless this is set, only `default` may.
    pub allow_commands: Option<bool>,
    /// Where remote servers and git sources may be. Unless this is set, anywhere for `default` and
    /// nowhere for the others.
    pub allowed_hosts: Option<Vec<String>>,
    pub plugin_env: BTreeMap<String, String>,
    /// By plugin, and then by name.
    pub plugin_secrets: BTreeMap<String, BTreeMap<String, String>>,
    pub servers: Vec<McpServer>,
    /// Whether any of this was set on the open tenant, so that resolving it again would lose that.
    pub is_changed_by_host: bool,
    /// These are added to the runtime's, and replace any of the same name.
    pub tools: Vec<Arc<dyn RawTool>>,
    pub hooks: Vec<Arc<dyn ContextHook>>,
    pub profiles: Vec<Profile>,
    /// Asked after the runtime's. The stricter verdict counts.
    pub policy: Option<Arc<dyn Policy>>,
    /// Count as a further policy.
    pub tool_rules: ToolRules,
    /// The runtime's list applies too.
    pub builtin_tools: BuiltinTools,
}

impl TenantConfig {
    pub fn new(model: Arc<dyn Model>) -> Self {
        Self {
            model,
            other_models: Vec::new(),
            workspace: Workspace::default(),
            plugin_updates: None,
            max_concurrent_turns: None,
            max_connections: None,
            max_sessions: None,
            quotas: Vec::new(),
            allow_commands: None,
            allowed_hosts: None,
            plugin_env: BTreeMap::new(),
            plugin_secrets: BTreeMap::new(),
            servers: Vec::new(),
            is_changed_by_host: false,
            tools: Vec::new(),
            hooks: Vec::new(),
            profiles: Vec::new(),
            policy: None,
            tool_rules: ToolRules::default(),
            builtin_tools: BuiltinTools::default(),
        }
    }

    pub fn allows_commands(&self, tenant: &TenantId) -> bool {
        self.allow_commands.unwrap_or(tenant.is_default())
    }

    pub fn access<'a>(&'a self, tenant: &'a TenantId) -> TenantAccess<'a> {
        let hosts = self.allowed_hosts.as_deref().or((!tenant.is_default()).then_some(&[]));
        let commands = self.allows_commands(tenant);
        TenantAccess {
            tenant,
            workspace: self.workspace.tenant_boundary(),
            commands,
            hosts,
            env: &self.plugin_env,
            secrets: &self.plugin_secrets,
        }
    }

    /// Whether a catalog made from either would be the same.
    pub(crate) fn has_same_catalog_inputs(&self, other: &Self) -> bool {
        let address = |tool: &Arc<dyn RawTool>| Arc::as_ptr(tool).cast::<()>();
        self.tools.iter().map(address).eq(other.tools.iter().map(address))
            && (&self.profiles, &self.servers, self.allow_commands)
                == (&other.profiles, &other.servers, other.allow_commands)
            && (&self.builtin_tools, self.workspace.user_rules)
                == (&other.builtin_tools, other.workspace.user_rules)
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        std::iter::once(&self.model).chain(&self.other_models)
    }

    /// The models that can answer: those that sessions choose, and their fallbacks.
    pub(crate) fn models_and_fallbacks(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        self.models().flat_map(|model| std::iter::once(model).chain(&model.options().fallbacks))
    }

    pub(crate) fn model_named(&self, name: &str) -> Result<&Arc<dyn Model>> {
        self.models().find(|model| model.name() == name).ok_or_else(|| {
            let known: Vec<_> = self.models().map(|model| model.name()).collect();
            Error::invalid(format!("no model {}: use {}", Error::quote(name), known.join(", ")))
        })
    }

    /// Refuses a way of following plugins that differs from the one the tenant has fixed.
    pub(crate) fn check_plugin_updates(&self, wanted: PluginUpdates) -> Result<PluginUpdates> {
        match self.plugin_updates {
            Some(fixed) if fixed != wanted => {
                let message = format!("this tenant's sessions all follow plugins as `{fixed}`");
                Err(Error::new(ErrorCode::Forbidden, message))
            }
            _ => Ok(wanted),
        }
    }
}
