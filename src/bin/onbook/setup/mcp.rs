//! Adds a tenant's configured MCP servers.

use std::collections::BTreeMap;

use onbook::{Error, Result, TenantBuilder, TenantId};

use crate::config::{Config, TenantConfig};

/// Adds a tenant's MCP servers. A server in the tenant's table replaces a top-level one of the same
/// name.
pub fn add_servers(
    mut builder: TenantBuilder,
    id: &TenantId,
    config: &Config,
    tenant: &TenantConfig,
) -> Result<TenantBuilder> {
    let top_level = config.mcp_servers.iter().filter(|_| id.is_default());
    let servers: BTreeMap<_, _> = top_level.chain(&tenant.mcp_servers).collect();
    for (name, server) in servers.into_iter().filter(|(_, server)| server.is_enabled()) {
        let invalid = |reason| Error::invalid(format!("mcp_servers.{name}: {reason}"));
        builder = builder.mcp_server(server.resolve(name, &config.folder).map_err(invalid)?);
    }
    Ok(builder)
}
