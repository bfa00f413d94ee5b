//! What a mutation or a reload promises once it has returned.

use onbook::{AgentId, ChangeKind, Report, SessionId};
use onbook_actors::ports::StoredCatalog;
use onbook_protocol::Text;

use super::{
    changes::{self, ChangeCall},
    isolation, mcp, profiles, rollbacks,
};
use crate::{
    process::ProcessId,
    reference::{CatalogModel, PluginVersions, Reference, Revision},
    trace::cover,
    world::{CONVERGENCE_TIMEOUT, TenantName},
};

/// A catalog that the store has taken.
pub struct CatalogWrite {
    pub tenant: TenantName,
    pub process: ProcessId,
    pub catalog: StoredCatalog,
    pub texts: Vec<Text>,
    pub allows_commands: bool,
    /// The versions that the plugins' folders have now.
    pub plugin_versions: PluginVersions,
}

pub fn catalog_stored(reference: &mut Reference, write: CatalogWrite) {
    let CatalogWrite { tenant: name, catalog: stored, texts, .. } = write;
    isolation::check_text(name, "a catalog", &stored.body);
    let tenant = reference.tenant(name);
    tenant.decoder.add_texts(&texts);
    let catalog = CatalogModel::new(tenant.decoder.catalog(&stored.body), write.allows_commands);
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

    // The catalog says whether it is a rollback's, and `explain_catalog` checks that against the calls.
    let revision = tenant.catalogs.len();
    let before = &tenant.catalogs[tenant.newest()];
    let (old, new) = (before.state.past.rollbacks, catalog.state.past.rollbacks);
    let is_rollback = new.last != old.last;
    let is_forced = new.last_forced != old.last_forced;
    let mut catalog = CatalogModel {
        id,
        stored: Some(stored),
        texts,
        lineage: [&before.lineage[..], &[revision]].concat(),
        last_rollback: if is_rollback { Some(revision) } else { before.last_rollback },
        last_forced_rollback: if is_forced { Some(revision) } else { before.last_forced_rollback },
        ..catalog
    };
    changes::explain_catalog(tenant, write.process, &mut catalog, write.plugin_versions);
    tenant.catalogs.push(catalog);
    if is_rollback {
        trace!("revision {revision} of {name} is a rollback, with force {is_forced}");
        if tenant.catalogs.iter().any(|it| it.id.generation >= id.generation && it.id != id) {
            cover("rollback under a repeated generation");
        }
        rollbacks::rollback_stored(reference, name);
    }
}

/// The store has the catalog of an `earlier` revision again. Requests must follow it from now on.
pub fn store_went_back(reference: &mut Reference, name: TenantName, earlier: Revision) {
    cover("store went back");
    let tenant = reference.tenant(name);
    tenant.catalogs.push(CatalogModel { is_rewound: true, ..tenant.catalogs[earlier].clone() });
    tenant.observed.acknowledged = tenant.newest();
    trace!("revision {} of {name} goes back to revision {earlier}", tenant.newest());
}

pub fn mutation_returned(reference: &mut Reference, call: &ChangeCall, report: &Report) {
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
    isolation::check_report(reference, call.tenant, report);
    check_replays_not_awaited(reference, call, report);

    let revision = call.revision_of(reference, report);
    let tenant = reference.tenant(call.tenant);
    let has_generation = |catalog: &CatalogModel| catalog.id.generation == *generation;
    let last = tenant.catalogs.iter().rposition(has_generation).unwrap_or(0).max(revision);
    if *kind != ChangeKind::None
        && last == revision
        && let Some(committed) = tenant.observed.commit_times.get(&(call.process, *generation))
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
    tenant.observed.set_known(call.process, revision);
    mcp::check_servers_stopped(tenant, call.process);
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

fn check_replays_not_awaited(reference: &Reference, call: &ChangeCall, report: &Report) {
    for id in report.late.iter().chain(&report.failed) {
        let loaded = reference.sessions.get(id).and_then(|it| it.observed.loaded.as_ref());
        let replayed_throughout = loaded.is_some_and(|loaded| {
            loaded.process == call.process && loaded.since < call.time && loaded.is_reading_log
        });
        ensure!(!replayed_throughout, "no mutation waits for a replay", "the report names {id}");
    }
}
