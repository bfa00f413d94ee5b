//! The plugin service's calls to the store.

use std::sync::Arc;

use onbook_protocol::{
    CatalogState, Change, ChangeKind, Error, ErrorCode, Library, Mutation, Report, Result,
    Severity, Via,
};

use super::{
    changes,
    cleanup::{self, OnceKept},
    history::ChangeHistory,
    local_files::{self, is_unedited},
    prepare::ReadPurpose,
    replication::{self, Replicator, read_tenant_files},
    tenant_files::TenantFilesEdit,
};
use crate::{ports::CatalogId, tenant::TenantDeps};

/// How often a commit is tried when other processes keep committing first.
pub const COMMIT_ATTEMPTS: usize = 16;

/// The catalog that a tenant opens with. If the stored one cannot be loaded, this has no id and only
/// the tenant's files. Each request then tries again.
pub async fn at_opening(
    tenant: Arc<TenantDeps>,
    history: ChangeHistory,
) -> Result<(Option<CatalogId>, CatalogState)> {
    let error = match first_catalog(&tenant, &history).await {
        Ok((id, state, replaced)) => {
            if let Some(replaced) = replaced {
                cleanup::after_opening(&tenant, replaced, id, &state).await;
            }
            return Ok((Some(id), state));
        }
        Err(error) => error,
    };
    if matches!(error.code(), ErrorCode::FormatTooNew | ErrorCode::FileUnavailable) {
        return Err(error);
    }
    tracing::warn!(tenant = %tenant.id(), "plugins are not loaded: {error}");
    let files = read_tenant_files(&tenant).await?.unwrap_or_default();
    Ok((None, CatalogState { tenant: files, ..CatalogState::default() }))
}

/// The stored catalog, if it is not the published one. It may be older, after a failover.
pub async fn changed_catalog(
    tenant: Arc<TenantDeps>,
    history: ChangeHistory,
) -> Result<Option<(CatalogId, CatalogState)>> {
    let known = tenant.snapshot().catalog.clone();
    if !known.is_loaded {
        let (id, state, replaced) = first_catalog(&tenant, &history).await?;
        // Sessions are waiting for this catalog, so a slow clean-up must not hold it back.
        if let Some(replaced) = replaced {
            let state = state.clone();
            actix::spawn(
                async move { cleanup::after_opening(&tenant, replaced, id, &state).await },
            );
        }
        return Ok(Some((id, state)));
    }
    let stored = tenant.store.changed_catalog(known.id).await?;
    if let Some((_, state)) = &stored {
        unpack_missing(&tenant, state).await?;
    }
    Ok(stored)
}

/// Stores the generation after `previous`, and gives it back. `None` if another process was first.
pub async fn store_catalog(
    tenant: Arc<TenantDeps>,
    previous: CatalogId,
    replaced: CatalogState,
    state: CatalogState,
) -> Result<Option<(CatalogId, CatalogState)>> {
    unpack_missing(&tenant, &state).await?;
    tenant.store.put_catalog(previous, Some(&replaced), state).await
}

/// Replaces a damaged catalog with this process's copy of it, or else with one that has only the
/// tenant's files. Returns whether there was a copy.
pub async fn replace_damaged(tenant: &TenantDeps) -> Result<bool> {
    let damaged = tenant.store.damaged_catalog().await?;
    let damaged = damaged
        .ok_or_else(|| Error::invalid("the catalog is not damaged, so it stays as it is"))?;
    let known = tenant.snapshot().catalog.clone();
    let has_copy = known.is_loaded && known.id == damaged;
    let mut state = CatalogState::default();
    if has_copy {
        state = known.state.clone();
    } else if let Some(replicator) = Replicator::new(tenant) {
        state.tenant = replicator.share_all(&Library::default()).await?.library;
    } else if let Some(files) = local_files::read(tenant, &state, true, ReadPurpose::Commit).await?
    {
        files.apply(&mut state);
    }
    tenant
        .store
        .put_catalog(damaged, has_copy.then_some(&known.state), state)
        .await?
        .ok_or_else(contended)?;
    Ok(has_copy)
}

pub fn contended() -> Error {
    Error::new(ErrorCode::Busy, "others keep changing the plugins; try again")
}

/// The first catalog that this process loads. A deploy may have changed the tenant's files. They
/// are read after the store, so that they are never older than the files that they replace. If they
/// are committed, this also gives what the catalog before them kept.
async fn first_catalog(
    tenant: &TenantDeps,
    history: &ChangeHistory,
) -> Result<(CatalogId, CatalogState, Option<OnceKept>)> {
    for _ in 0..COMMIT_ATTEMPTS {
        let (mut id, mut state) = tenant.store.catalog().await?;
        let mut replaced = None;
        if let Some(files) = edited_files(tenant, id, &state).await? {
            if let Some(upgraded) = local_files::upgrade(tenant, &state, ReadPurpose::Commit).await
            {
                upgraded.apply(&mut state);
            }
            let mut next = state.clone();
            files.apply(&mut next);
            let Some(stored) = tenant.store.put_catalog(id, Some(&state), next).await? else {
                continue;
            };
            replication::note_commit(tenant, &files).await;
            let change = Change::new(stored.0.generation, ChangeKind::Catalog, Mutation::Reload);
            let mut report = Report::new(&change, Vec::new());
            report.changes = changes::between(&state, &stored.1);
            history.record(Via::Host.into(), &report);
            replaced = Some(OnceKept::by(&state));
            (id, state) = stored;
        }
        unpack_missing(tenant, &state).await?;
        return Ok((id, state, replaced));
    }
    Err(contended())
}

/// The tenant's files, if they are to be committed when it opens.
async fn edited_files(
    tenant: &TenantDeps,
    id: CatalogId,
    stored: &CatalogState,
) -> Result<Option<TenantFilesEdit>> {
    let files = match Replicator::new(tenant) {
        _ if !tenant.settings().publishes_files_on_open => None,
        None => local_files::read(tenant, stored, false, ReadPurpose::Commit).await?,
        Some(replicator) if id.generation == 0 => Some(replicator.share_all(&stored.tenant).await?),
        // In a cluster, one node's disk does not say which files are the newest.
        Some(replicator) => {
            replicator.compare_own_files(&stored.tenant).await;
            None
        }
    };
    let Some(files) = files else { return Ok(None) };
    for diagnostic in &files.diagnostics {
        match diagnostic.severity {
            Severity::Info => tracing::info!(tenant = %tenant.id(), "{diagnostic}"),
            _ => tracing::warn!(tenant = %tenant.id(), "{diagnostic}"),
        }
    }
    let mut next = stored.clone();
    files.apply(&mut next);
    // After a rollback, an edit that changes nothing must be noted too, or undoing it would not count.
    let is_edited = !is_unedited(&files.library, &stored.tenant)
        || (stored.past.has_rolled_back_files && next.past != stored.past);
    Ok(is_edited.then_some(files))
}

async fn unpack_missing(tenant: &TenantDeps, state: &CatalogState) -> Result<()> {
    match Replicator::new(tenant) {
        Some(replicator) => replicator.unpack_missing(state).await,
        None => Ok(()),
    }
}
