//! What a mutation or a reload promises once it has returned.

use onbook::{AgentId, ChangeKind, PluginUpdates, Report, SessionId};
use onbook_actors::ports::StoredCatalog;
use onbook_protocol::{Generation, Text};
use tokio::time::Instant;

use super::{isolation, mcp};
use crate::{
    process::ProcessId,
    reference::{CatalogModel, Reference},
    trace::cover,
    world::{CONVERGENCE_TIMEOUT, IO_TIMEOUT, TenantName},
};

/// Where and when a mutation was called.
pub struct MutationStart {
    pub tenant: TenantName,
    pub process: ProcessId,
    pub time: Instant,
    pub generation: Generation,
}

pub fn catalog_stored(
    reference: &mut Reference,
    name: TenantName,
    stored: &StoredCatalog,
    texts: &[Text],
    allows_commands: bool,
) {
    isolation::check_text(name, "a catalog", &stored.body);
    let tenant = reference.tenant(name);
    tenant.decoder.add_texts(texts);
    let catalog = CatalogModel::new(&tenant.decoder.catalog(&stored.body), allows_commands);
    trace!(
        "generation {} of {name} is {:?}, with hooks {:?} and servers {:?}",
        stored.generation,
        catalog.markers,
        catalog.hooks(),
        catalog.servers()
    );
    tenant.catalogs.push(catalog);
}

/// `has_effect` tells whether a catalog shows the mutation's effect.
pub fn mutation_returned(
    reference: &mut Reference,
    start: &MutationStart,
    report: &Report,
    has_effect: impl Fn(&CatalogModel) -> bool,
) {
    let Report { generation, kind, late, failed, .. } = report;
    trace!("the report has generation {generation}, late {late:?}, failed {failed:?}");
    if !late.is_empty() {
        cover("report names a late session");
    }
    if !failed.is_empty() {
        cover("report names a failed session");
    }
    isolation::check_report(reference, start.tenant, report);
    check_replays_not_awaited(reference, start, report);

    let tenant = reference.tenant(start.tenant);
    // If it changed nothing, its effect was there at some point while it ran.
    let oldest = if *kind == ChangeKind::None { start.generation } else { *generation };
    let catalogs = tenant.catalogs.get(oldest as usize..=*generation as usize).unwrap_or_default();
    ensure!(
        catalogs.iter().any(has_effect),
        "a mutation that returns has had its effect",
        "{catalogs:?}"
    );
    if *kind != ChangeKind::None
        && let Some(committed) = tenant.observed.commit_times.get(generation)
    {
        let waited = committed.elapsed();
        ensure!(waited <= CONVERGENCE_TIMEOUT, "a mutation returns by its deadline", "{waited:?}");
        ensure!(
            late.is_empty() || waited >= CONVERGENCE_TIMEOUT,
            "a session is late only after the deadline",
            "{waited:?}"
        );
    }
    tenant.observed.acknowledged = tenant.observed.acknowledged.max(*generation);
    tenant.observed.set_known(start.process, *generation);
    mcp::check_servers_stopped(tenant, start.process);
}

/// Checks the sessions that were open in the mutation's process for as long as it ran.
pub fn check_barrier(reference: &Reference, start: &MutationStart, report: &Report) {
    for (id, session) in &reference.sessions {
        let observed = &session.observed;
        let was_open = observed
            .loaded
            .as_ref()
            .is_some_and(|loaded| loaded.process == start.process && loaded.open_by < start.time);
        // The process may learn of a write as much as a timeout after it was stored.
        let is_settled = observed.reconfigured_at.is_none_or(|at| at + IO_TIMEOUT < start.time);
        let is_named = report.late.contains(id) || report.failed.contains(id);
        let is_live = session.plugin_updates == PluginUpdates::Live;
        if session.tenant != start.tenant || !was_open || !is_settled || is_named || !is_live {
            continue;
        }
        for (agent, model) in &session.agents {
            let seen = model.prompt_belief().catalog;
            ensure!(
                reference.tenant_of(id).generation_of(&seen, report.generation).is_some(),
                "a live session that the report does not name has the change",
                "{id} {agent} has {seen:?}"
            );
        }
    }
}

/// `oldest` and `project` are the acknowledged generation and the project's version at the call.
pub fn reload_returned(reference: &Reference, id: &SessionId, oldest: Generation, project: u32) {
    let tenant = reference.tenant_of(id);
    let seen = reference.sessions[id].agents[&AgentId::MAIN].prompt_belief();
    ensure!(
        tenant.generation_of(&seen.catalog, oldest).is_some()
            && tenant.catalogs_since(oldest).iter().any(|it| it.system_md == seen.system_md)
            && seen.agents_md >= Some(project),
        "a reload brings the whole system prompt up to date",
        "{id} has {seen:?}"
    );
}

fn check_replays_not_awaited(reference: &Reference, start: &MutationStart, report: &Report) {
    for id in report.late.iter().chain(&report.failed) {
        let loaded = reference.sessions.get(id).and_then(|it| it.observed.loaded.as_ref());
        let replayed_throughout = loaded.is_some_and(|loaded| {
            loaded.process == start.process && loaded.since < start.time && loaded.is_reading_log
        });
        ensure!(!replayed_throughout, "no mutation waits for a replay", "the report names {id}");
    }
}
