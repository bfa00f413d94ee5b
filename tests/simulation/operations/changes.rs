//! Calls that change a tenant's plugins, with the checks on what each promises.

use onbook::{ChangeList, Report, Result};
use onbook_protocol::Generation;
use tokio::time::{Instant, sleep};

use super::Client;
use crate::{
    checks::{
        changes::{self, ChangeCall},
        mutations, reports,
    },
    fakes::{MISSING_PLUGIN, PLUGIN_WITH_SERVER, plugin_id, plugin_source},
    reference::{ListChange, PluginVersions},
    world::{TICK, reference, unique_number, versions},
};

/// Applies a list of changes, if the catalog has the generation that is expected.
pub async fn apply(
    client: &Client,
    edits: &[ListChange],
    if_generation: Option<Generation>,
) -> Result<()> {
    let mut list = change_list(client, edits);
    if let Some(generation) = if_generation {
        list = list.if_generation(generation);
    }
    let call = ChangeCall { if_generation, ..new_call(client, edits) };
    commit(client, &call, list.apply()).await.map(drop)
}

/// Plans a list of changes, waits for `review`, and applies the plan. The checks learn of the list only
/// then, so a catalog that the plan stored would have no explanation.
pub async fn plan_and_apply(
    client: &Client,
    edits: &[ListChange],
    review: impl Future<Output = ()>,
) -> Result<()> {
    let mut call = new_call(client, edits);
    let planned = change_list(client, edits).plan().await;
    let now = plugin_versions(client);
    if let Err(error) = &planned {
        reference(|it| changes::check_refusal(it.tenant(call.tenant), &call, error.code(), now));
    }
    let plan = planned?;
    call.planned_versions = Some(now);
    call.if_generation = Some(plan.generation);
    review.await;

    let first_revision = call.revision;
    let expected = plan.changes.clone();
    let call = ChangeCall { time: Instant::now(), ..call };
    let report = commit(client, &call, plan.apply()).await?;
    // Another catalog can have the plan's generation if the store has gone back.
    let was_rewound = reference(|it| {
        it.tenant(call.tenant).catalogs_since(first_revision).iter().any(|it| it.is_rewound)
    });
    ensure!(
        report.changes == expected || was_rewound,
        "what is applied matches its plan",
        "{:?} is not {expected:?}",
        report.changes
    );
    Ok(())
}

async fn commit(
    client: &Client,
    call: &ChangeCall,
    mutation: impl Future<Output = Result<Report>>,
) -> Result<Report> {
    reference(|reference| changes::call_began(reference.tenant(call.tenant), call));
    let result = mutation.await;
    let now = plugin_versions(client);
    reference(|reference| match &result {
        Ok(report) => {
            changes::call_succeeded(reference.tenant(call.tenant), call, report, now);
            mutations::mutation_returned(reference, call, report);
        }
        Err(error) => changes::call_failed(reference.tenant(call.tenant), call, error.code(), now),
    });
    let report = result?;
    // A session that left memory in this instant has yet to tell the store.
    sleep(TICK).await;
    reference(|reference| reports::check_sessions(reference, call, &report));
    Ok(report)
}

fn new_call(client: &Client, edits: &[ListChange]) -> ChangeCall {
    let tenant = client.tenant_name();
    ChangeCall {
        number: unique_number(),
        tenant,
        process: client.process.id,
        edits: edits.to_vec(),
        if_generation: None,
        time: Instant::now(),
        revision: reference(|reference| reference.tenant(tenant).newest()),
        file_reads: reference(|reference| reference.tenant(tenant).observed.file_reads.len()),
        oldest_versions: plugin_versions(client),
        planned_versions: None,
    }
}

fn change_list(client: &Client, edits: &[ListChange]) -> ChangeList {
    let mut list = client.tenant.plugins().change();
    for edit in edits {
        list = match *edit {
            ListChange::Install(index) => list.install(plugin_source(client.tenant_name(), index)),
            ListChange::InstallMissing => list.install(MISSING_PLUGIN),
            ListChange::Update(index) => list.update(plugin_id(index)),
            ListChange::Enable(index) => list.enable(plugin_id(index)),
            ListChange::Disable(index) => list.disable(plugin_id(index)),
            ListChange::Remove(index) => list.remove(plugin_id(index)),
            ListChange::SwitchServer(on) => {
                let id = plugin_id(PLUGIN_WITH_SERVER);
                list.set_mcp(&id, &id, on)
            }
            ListChange::Reload => list.reload(),
            ListChange::Rollback { generation, force } => list.rollback(generation, force),
        };
    }
    list
}

fn plugin_versions(client: &Client) -> PluginVersions {
    versions(client.tenant_name(), |versions| versions.plugins)
}
