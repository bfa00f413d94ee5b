//! Applies a tenant's effective settings to its builder.

use futures_util::{StreamExt, stream};
use onbook::{
    ConfiguredModel, Error, Price, Result, TenantBuilder, TenantId,
    model::{DeltaStream, Failure, Model, ModelError, Request},
};

use super::{mcp, models::ModelFactory};
use crate::{
    builder_ext::BuilderExt,
    config::{Config, TenantConfig, UserQuota},
    global::GlobalOptions,
};

/// Adds all but the models and MCP servers, and so needs no key.
pub fn add_rules(tenant: TenantBuilder, config: &Config, settings: &TenantConfig) -> TenantBuilder {
    let workspace = settings.workspace.as_ref().map(|folder| config.folder.join(folder));
    let mut builder = tenant
        .set_if_some(workspace, TenantBuilder::workspace)
        .set_if_some(settings.shared_workspace, TenantBuilder::shared_workspace)
        .set_if_some(settings.user_project_files, TenantBuilder::user_project_files)
        .set_if_some(settings.builtin_tools.clone(), TenantBuilder::builtin_tools)
        .set_if_some(settings.allow_commands, TenantBuilder::allow_commands)
        .set_if_some(settings.allowed_hosts.clone(), TenantBuilder::allowed_hosts)
        .set_if_some(settings.max_connections, TenantBuilder::max_connections)
        .set_if_some(settings.plugin_updates, TenantBuilder::plugin_updates)
        .set_if_some(settings.max_concurrent_turns, TenantBuilder::max_concurrent_turns)
        .set_if_some(settings.max_sessions, TenantBuilder::max_sessions)
        .set_if_some(settings.token_quota, |builder, quota| {
            builder.token_quota(quota.tokens, quota.period)
        })
        .set_if_some(settings.cost_quota, |builder, quota| {
            builder.cost_quota(quota.cost, quota.period)
        });
    if let Some(UserQuota { tokens, cost, period }) = settings.user_quota {
        builder = builder
            .set_if_some(tokens, |builder, tokens| builder.user_token_quota(tokens, period))
            .set_if_some(cost, |builder, cost| builder.user_cost_quota(cost, period));
    }
    for (pattern, rule) in &settings.tool_rules {
        builder = builder.tool_rule(pattern, *rule);
    }
    for name in settings.plugin_env.iter().flatten() {
        // An unset variable is skipped here, and reported by any plugin that needs it.
        builder = builder.set_if_some(std::env::var(name).ok(), |builder, value| {
            builder.plugin_env(name, value)
        });
    }
    for (plugin, secrets) in &settings.plugin_secrets {
        for (name, variable) in secrets {
            builder = builder.set_if_some(std::env::var(variable).ok(), |builder, value| {
                builder.plugin_secret(plugin, name, value)
            });
        }
    }
    builder
}

/// Adds the models and MCP servers. This reads their keys.
pub fn add_services(
    tenant: TenantBuilder,
    id: &TenantId,
    global: &GlobalOptions,
    config: &Config,
    settings: &TenantConfig,
) -> Result<TenantBuilder> {
    let builder = ModelFactory::new(id, global, config, settings).add_to(tenant)?;
    mcp::add_servers(builder, id, config, settings)
}

/// The model of an open tenant whose new settings cannot be followed. Its turns then fail with the cause,
/// and do not go on with a key that has been replaced.
pub fn unusable_model(cause: Error) -> Result<ConfiguredModel> {
    // Without a price, a cost quota would refuse it first, and hide the cause.
    Ok(ConfiguredModel::new(UnusableModel(cause)).price(Price::new(0.0, 0.0)?))
}

struct UnusableModel(Error);

impl Model for UnusableModel {
    fn name(&self) -> &str {
        "unusable"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        let message = format!("the tenant's settings cannot be followed: {}", self.0);
        stream::iter([Err(ModelError::new(Failure::Permanent, message))]).boxed()
    }
}
