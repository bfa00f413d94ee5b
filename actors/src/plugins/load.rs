//! The plugin service's calls to the store.

use std::sync::Arc;

use onbook_protocol::{CatalogState, Error, ErrorCode, Library, Result};

use super::{
    replication::{Replicator, read_tenant_files},
    tenant_files::keep_unreadable,
};
use crate::{ports::CatalogId, store::versions::files_in_format_1, tenant::TenantDeps};

/// How often a commit is tried when other processes keep committing first.
pub const COMMIT_ATTEMPTS: usize = 16;

/// The catalog that a tenant opens with. If the stored one cannot be loaded, this has no id and only
/// the tenant's files. Each request then tries again.
pub async fn at_opening(tenant: Arc<TenantDeps>) -> Result<(Option<CatalogId>, CatalogState)> {
    let error = match first_catalog(&tenant).await {
        Ok((id, state)) => return Ok((Some(id), state)),
        Err(error) => error,
    };
    if matches!(error.code(), ErrorCode::FormatTooNew | ErrorCode::FileUnavailable) {
        return Err(error);
    }
    tracing::warn!(tenant = %tenant.id(), "plugins are not loaded: {error}");
    let files = read_tenant_files(&tenant).await?.unwrap_or_default();
    Ok((None, CatalogState { tenant: files, plugins: Vec::new() }))
}

/// The stored catalog, if it is not the published one. It may be older, after a failover.
pub async fn changed_catalog(tenant: Arc<TenantDeps>) -> Result<Option<(CatalogId, CatalogState)>> {
    let known = tenant.snapshot().catalog.clone();
    if !known.is_loaded {
        return first_catalog(&tenant).await.map(Some);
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
    state: CatalogState,
) -> Result<Option<(CatalogId, CatalogState)>> {
    unpack_missing(&tenant, &state).await?;
    Ok(tenant.store.put_catalog(previous, &state).await?.map(|id| (id, state)))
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
    } else {
        state.tenant = read_tenant_files(tenant).await?.unwrap_or_default();
    }
    tenant.store.put_catalog(damaged, &state).await?.ok_or_else(contended)?;
    Ok(has_copy)
}

pub fn contended() -> Error {
    Error::new(ErrorCode::Busy, "others keep changing the plugins; try again")
}

/// The first catalog that this process loads. A deploy may have changed the tenant's files. They
/// are read after the store, so that they are never older than the files that they replace.
async fn first_catalog(tenant: &TenantDeps) -> Result<(CatalogId, CatalogState)> {
    let replicator = Replicator::new(tenant);
    for _ in 0..COMMIT_ATTEMPTS {
        let (mut id, mut state) = tenant.store.catalog().await?;
        let mut shared = None;
        let files = match &replicator {
            _ if !tenant.settings().publishes_files_on_open => None,
            None => read_tenant_files(tenant).await?.map(|it| keep_unreadable(it, &state.tenant)),
            Some(replicator) if id.generation == 0 => {
                let edit = replicator.share_all(&state.tenant).await?;
                shared = Some(edit.own_versions);
                Some(edit.library)
            }
            // In a cluster, one node's disk does not say which files are the newest.
            Some(replicator) => {
                replicator.compare_own_files(&state.tenant).await;
                None
            }
        };
        for diagnostic in files.iter().flat_map(|library| &library.diagnostics) {
            tracing::warn!(tenant = %tenant.id(), "{diagnostic}");
        }
        let is_edited = |it: &Library| *it != state.tenant && files_in_format_1(it) != state.tenant;
        if let Some(files) = files.filter(is_edited) {
            state.tenant = files;
            let Some(next) = tenant.store.put_catalog(id, &state).await? else { continue };
            id = next;
            if let Some((replicator, versions)) = replicator.as_ref().zip(shared) {
                replicator.mark_shared(&versions).await;
            }
        }
        unpack_missing(tenant, &state).await?;
        return Ok((id, state));
    }
    Err(contended())
}

async fn unpack_missing(tenant: &TenantDeps, state: &CatalogState) -> Result<()> {
    match Replicator::new(tenant) {
        Some(replicator) => replicator.unpack_missing(state).await,
        None => Ok(()),
    }
}
