//! Works out the catalog that a list of changes would commit, and commits nothing.

use std::sync::Arc;

use onbook_protocol::{ChangeKind, ChangePreview, Result};

use super::{
    apply::{AppliedList, digest},
    changes,
    edit::EditList,
    findings,
    handle::PluginServiceHandle,
    load::contended,
    prepare::{ReadPurpose, prepare},
};
use crate::{
    prompt::budget,
    tenant::{TenantDeps, TenantSnapshot},
};

pub struct DryRun {
    pub before: Arc<TenantSnapshot>,
    pub after: Arc<TenantSnapshot>,
    /// It has counted no session yet.
    pub preview: ChangePreview,
}

pub async fn run(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    list: EditList,
) -> Result<DryRun> {
    let _permit = tenant.limiter.admit_change()?;
    list.check_shape()?;
    service.sync().await?;
    let before = tenant.snapshot();
    let catalog = &before.catalog;
    let (prepared, mut diagnostics) = prepare(tenant, catalog, &list, ReadPurpose::Plan).await?;
    let applied = prepared.apply(&catalog.state, catalog)?.ok_or_else(contended)?;
    let AppliedList { before: replaced, after: state, change } = applied;
    let items = changes::between(&replaced, &state);
    let digest = digest(&state);
    let after = match change.kind {
        ChangeKind::None => before.clone(),
        _ => before.proposed(state).into(),
    };

    diagnostics.retain(|found| found.code != "would-run");
    diagnostics.extend(findings::newly_run(catalog, &after.catalog));
    diagnostics.extend(findings::after_change(&change.mutation, catalog, &after));
    let mut preview =
        ChangePreview::new(before.generation(), digest, budget(after.catalog.plugin_texts()));
    preview.changes = items;
    preview.diagnostics = diagnostics;
    Ok(DryRun { before, after, preview })
}
