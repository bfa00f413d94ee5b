//! Requests offer the tools of the MCP servers that are switched on, and other servers are stopped.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use onbook::{AgentId, PluginUpdates, SessionId, WarningCode};

use super::{
    profiles,
    requests::{RequestCommit, SentRequest},
};
use crate::{
    markers::{Markers, markers},
    process::ProcessId,
    reference::{Reference, TenantModel},
    world::TenantName,
};

pub struct StartedServer {
    process: ProcessId,
    plugin: String,
    is_running: Arc<AtomicBool>,
}

pub fn server_started(
    reference: &mut Reference,
    tenant: TenantName,
    process: ProcessId,
    plugin: &str,
    is_running: &Arc<AtomicBool>,
) {
    let tenant = reference.tenant(tenant);
    let is_running = is_running.clone();
    tenant.observed.servers.retain(|server| server.is_running.load(Relaxed));
    tenant.observed.servers.push(StartedServer { process, plugin: plugin.to_owned(), is_running });
    check_servers_stopped(tenant, process);
}

/// No server runs in `process` once that knows that it is switched off.
pub fn check_servers_stopped(tenant: &TenantModel, process: ProcessId) {
    let catalogs = tenant.catalogs_since(tenant.observed.known_to(process));
    for server in tenant.observed.servers.iter().filter(|server| server.process == process) {
        let plugin = &server.plugin;
        let is_on = catalogs.iter().any(|catalog| catalog.servers().contains_key(plugin));
        ensure!(
            is_on || !server.is_running.load(Relaxed),
            "a server that is switched off is stopped",
            "{plugin}'s runs in process {process}"
        );
    }
}

pub fn check_step(reference: &Reference, request: &SentRequest, commit: &RequestCommit) {
    let SentRequest { session: id, agent, .. } = request;
    let session = &reference.sessions[id];
    let offered: Markers = request.mcp_tools.values().flat_map(|text| markers(text)).collect();
    let stored = session.agents[agent].mcp_servers.clone().unwrap_or_default();
    ensure!(offered == stored, "a request has the stored MCP tools", "{id} {agent}: {offered:?}");
    if session.plugin_updates == PluginUpdates::Frozen || commit.may_be_stale {
        return;
    }
    let may_lack_some = commit.warnings.contains(&WarningCode::McpServerFailed)
        || profiles::may_be_under_gone_profile(
            reference,
            id,
            *agent,
            request.process,
            commit.acknowledged,
        );
    let fits = |wanted: Markers| {
        let has_no_others = offered.iter().all(|(id, version)| wanted.get(id) == Some(version));
        has_no_others && (may_lack_some || offered.len() == wanted.len())
    };
    let catalogs = reference.tenant_of(id).catalogs_since(commit.acknowledged);
    ensure!(
        catalogs.iter().any(|catalog| fits(catalog.servers())),
        "a request offers the tools of the current MCP servers",
        "{id} {agent} offers {offered:?} after revision {}",
        commit.acknowledged
    );
}

/// A new list of tools is about to be stored.
pub fn check_new_tools(
    reference: &Reference,
    id: &SessionId,
    agent: AgentId,
    servers: &Markers,
    process: ProcessId,
) {
    let oldest = reference.tenant_of(id).observed.acknowledged;
    if profiles::may_be_under_gone_profile(reference, id, agent, process, oldest) {
        return;
    }
    let session = &reference.sessions[id];
    let is_frozen = session.plugin_updates == PluginUpdates::Frozen;
    // It can lose tools to another profile, and its client's tools can change.
    let adds_nothing =
        |stored: &Markers| servers.iter().all(|(id, version)| stored.get(id) == Some(version));
    let keeps_list = session.agents[&agent].mcp_servers.as_ref().is_none_or(adds_nothing);
    ensure!(!is_frozen || keeps_list, "a frozen session gets no new MCP tools", "{id} {agent}");
}
