//! The tables that describe tenants.

use std::{collections::BTreeMap, path::PathBuf};

use onbook::{Cost, Period, PluginUpdates, ToolRule, internal::BuiltinToolName};
use serde::Deserialize;

use super::mcp::McpServerConfig;

/// A `[tenants.ID]` table, `[tenant_defaults]`, or a tenant's stored settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantConfig {
    pub model: Option<String>,
    pub other_models: Option<Vec<String>>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub shared_workspace: Option<bool>,
    pub user_project_files: Option<bool>,
    pub plugin_updates: Option<PluginUpdates>,
    pub max_concurrent_turns: Option<usize>,
    pub max_connections: Option<usize>,
    pub max_sessions: Option<usize>,
    pub token_quota: Option<TokenQuota>,
    pub cost_quota: Option<CostQuota>,
    pub user_quota: Option<UserQuota>,
    pub allow_commands: Option<bool>,
    pub allowed_hosts: Option<Vec<String>>,
    pub plugin_env: Option<Vec<String>>,
    /// By plugin and then by setting or variable: the environment variable that has its value.
    pub plugin_secrets: BTreeMap<String, BTreeMap<String, String>>,
    pub builtin_tools: Option<Vec<BuiltinToolName>>,
    /// By a tool's name, in which `*` stands for any characters.
    pub tool_rules: BTreeMap<String, ToolRule>,
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenQuota {
    /// Input and output together.
    pub tokens: u64,
    pub period: Period,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CostQuota {
    pub cost: Cost,
    pub period: Period,
}

/// It has at least one of the two limits.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "UserQuotaFields")]
pub struct UserQuota {
    pub tokens: Option<u64>,
    pub cost: Option<Cost>,
    pub period: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserQuotaFields {
    tokens: Option<u64>,
    cost: Option<Cost>,
    period: Period,
}

impl TryFrom<UserQuotaFields> for UserQuota {
    type Error = &'static str;

    fn try_from(
        UserQuotaFields { tokens, cost, period }: UserQuotaFields,
    ) -> Result<Self, Self::Error> {
        if tokens.is_none() && cost.is_none() {
            return Err("give `tokens` or `cost`");
        }
        Ok(Self { tokens, cost, period })
    }
}

impl TenantConfig {
    /// Each key, tool rule, MCP server and plugin's secrets replace that of `base`. So does either way of naming the API key.
    pub fn over(self, base: Self) -> Self {
        let (api_key_env, api_key_file) = match (self.api_key_env, self.api_key_file) {
            (None, None) => (base.api_key_env, base.api_key_file),
            own => own,
        };
        Self {
            model: self.model.or(base.model),
            other_models: self.other_models.or(base.other_models),
            api_key_env,
            api_key_file,
            workspace: self.workspace.or(base.workspace),
            shared_workspace: self.shared_workspace.or(base.shared_workspace),
            user_project_files: self.user_project_files.or(base.user_project_files),
            plugin_updates: self.plugin_updates.or(base.plugin_updates),
            max_concurrent_turns: self.max_concurrent_turns.or(base.max_concurrent_turns),
            max_connections: self.max_connections.or(base.max_connections),
            max_sessions: self.max_sessions.or(base.max_sessions),
            token_quota: self.token_quota.or(base.token_quota),
            cost_quota: self.cost_quota.or(base.cost_quota),
            user_quota: self.user_quota.or(base.user_quota),
            allow_commands: self.allow_commands.or(base.allow_commands),
            allowed_hosts: self.allowed_hosts.or(base.allowed_hosts),
            plugin_env: self.plugin_env.or(base.plugin_env),
            plugin_secrets: base.plugin_secrets.into_iter().chain(self.plugin_secrets).collect(),
            builtin_tools: self.builtin_tools.or(base.builtin_tools),
            tool_rules: base.tool_rules.into_iter().chain(self.tool_rules).collect(),
            mcp_servers: base.mcp_servers.into_iter().chain(self.mcp_servers).collect(),
        }
    }

    pub fn has_cost_quota(&self) -> bool {
        self.cost_quota.is_some() || self.user_quota.is_some_and(|quota| quota.cost.is_some())
    }
}
