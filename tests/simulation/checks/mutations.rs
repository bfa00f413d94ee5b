//! What a mutation or a reload promises once it has returned.

use onbook::{AgentId, ChangeKind, Report, SessionId};
use onbook_actors::ports::StoredCatalog;
use onbook_protocol::Text;
use tokio::time::Instant;

use super::{isolation, mcp, profiles};
use crate::{
    process::ProcessId,
    reference::{CatalogModel, Reference, Revision},
    trace::cover,
    world::{CONVERGENCE_TIMEOUT, TenantName},
};

/// Where and when a mutation was called.
pub struct MutationStart {
    pub tenant: TenantName,
    pub process: ProcessId,
    pub time: Instant,
    pub revision: Revision,
}

impl MutationStart {
    /// The oldest revision that `report` can be about. Generations repeat if the store goes back.
    pub fn revision_of(&self, reference: &Reference, report: &Report) -> Revision {
        let catalogs = reference.tenants[self.tenant].catalogs_since(self.revision);
        let found = catalogs.iter().position(|it| it.id.generation == report.generation);
        ensure!(found.is_some(), "a report has a generation that was stored", "{report:?}");
        self.revision + found.unwrap_or(0)
    }
}

pub fn catalog_stored(
    reference: &mut Reference,
    name: TenantName,
    stored: StoredCatalog,
    texts: Vec<Text>,
    allows_commands: bool,
) {
    isolation::check_text(name, "a catalog", &stored.body);
    let tenant = reference.tenant(name);
    tenant.decoder.add_texts(&texts);
    let catalog = CatalogModel::new(&tenant.decoder.catalog(&stored.body), allows_commands);
    let id = stored.id;
    trace!(
        "revision {} of {name} is generation {}: {:?} and {:?}, with hooks {:?} and servers {:?}",
        tenant.catalogs.len(),
        id.generation,
        catalog.markers,
        catalog.definitions,
        catalog.hooks(),
        catalog.servers()
    );
    if tenant.catalogs.iter().any(|earlier| earlier.id.generation == id.generation) {
        cover("generation repeated");
    }
    tenant.catalogs.push(CatalogModel { id, stored: Some((stored, texts)), ..catalog });
}

/// The store has the catalog of an `earlier` revision again. Requests must follow it from now on.
pub fn store_went_back(reference: &mut Reference, name: TenantName, earlier: Revision) {
    cover("store went back");
    let tenant = reference.tenant(name);
    tenant.catalogs.push(CatalogModel { is_rollback: true, ..tenant.catalogs[earlier].clone() });
    tenant.observed.acknowledged = tenant.newest();
    trace!("revision {} of {name} goes back to revision {earlier}", tenant.newest());
}

/// `has_effect` tells whether a catalog shows the mutation's effect.
pub fn mutation_returned(
    reference: &mut Reference,
    start: &MutationStart,
    report: &Report,
    has_effect: impl Fn(&CatalogModel) -> bool,
) {
    let Report { generation, kind, converged, exempt, late, failed, .. } = report;
    trace!(
        "the report has generation {generation}, {converged} converged, {exempt:?}, late {late:?}, failed {failed:?}"
    );
    if !late.is_empty() {
        cover("report names a late session");
    }
    if !failed.is_empty() {
        cover("report names a failed session");
    }
    isolation::check_report(reference, start.tenant, report);
    check_replays_not_awaited(reference, start, report);

    let revision = start.revision_of(reference, report);
    let tenant = reference.tenant(start.tenant);
    let has_generation = |catalog: &CatalogModel| catalog.id.generation == *generation;
    let last = tenant.catalogs.iter().rposition(has_generation).unwrap_or(0).max(revision);
    // If it changed nothing, its effect was there at some point while it ran.
    let oldest = if *kind == ChangeKind::None { start.revision } else { revision };
    ensure!(
        tenant.catalogs[oldest..=last].iter().any(has_effect),
        "a mutation that returns has had its effect",
        "no revision from {oldest} to {last} has it"
    );
    if *kind != ChangeKind::None
        && last == revision
        && let Some(committed) = tenant.observed.commit_times.get(&(start.process, *generation))
    {
        let waited = committed.elapsed();
        ensure!(waited <= CONVERGENCE_TIMEOUT, "a mutation returns by its deadline", "{waited:?}");
        ensure!(
            late.is_empty() || waited >= CONVERGENCE_TIMEOUT,
            "a session is late only after the deadline",
            "{waited:?}"
        );
    }
    tenant.observed.acknowledged = tenant.observed.acknowledged.max(revision);
    tenant.observed.set_known(start.process, revision);
    mcp::check_servers_stopped(tenant, start.process);
}

/// `oldest` and `project` are the acknowledged revision and the project's version at the call.
pub fn reload_returned(
    reference: &Reference,
    id: &SessionId,
    process: ProcessId,
    oldest: Revision,
    project: u32,
) {
    let seen = &reference.sessions[id].agents[&AgentId::MAIN].prompt_belief;
    let has_project = match seen.agents_md {
        Some(version) => version >= project,
        None => reference.observed.may_lack_project(process),
    };
    ensure!(
        reference.tenant_of(id).revision_of(seen, oldest).is_some()
            && profiles::has_meant(
                reference,
                (id, AgentId::MAIN),
                process,
                oldest,
                &seen.templates
            )
            && has_project,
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
