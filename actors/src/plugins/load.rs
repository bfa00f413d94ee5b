//! The plugin service's calls to the store.

use std::sync::Arc;

use onbook_protocol::{CatalogState, Error, ErrorCode, Generation, Result};

use super::replication::{Replicator, read_tenant_files};
use crate::tenant::TenantDeps;

/// How often a commit is tried when other processes keep committing first.
pub const COMMIT_ATTEMPTS: usize = 16;

/// The catalog that a tenant opens with. If the stored one cannot be loaded, this has no generation
/// and only the tenant's files. Sessions then start without plugins, and each tries again.
pub async fn at_opening(tenant: Arc<TenantDeps>) -> Result<(Option<Generation>, CatalogState)> {
    let error = match first_catalog(&tenant).await {
        Ok((generation, state)) => return Ok((Some(generation), state)),
        Err(error) => error,
    };
    if matches!(error.code(), ErrorCode::FormatTooNew | ErrorCode::FileUnavailable) {
        return Err(error);
    }
    tracing::warn!(tenant = %tenant.id(), "plugins are not loaded: {error}");
    let files = read_tenant_files(&tenant).await?.unwrap_or_default();
    Ok((None, CatalogState { tenant: files, plugins: Vec::new() }))
}

/// The stored catalog, if it is newer than the published one.
pub async fn newer_catalog(tenant: Arc<TenantDeps>) -> Result<Option<(Generation, CatalogState)>> {
    let known = tenant.snapshot().catalog.clone();
    if !known.is_loaded {
        return first_catalog(&tenant).await.map(Some);
    }
    let stored = tenant.store.catalog(known.version.generation).await?;
    if let Some((_, state)) = &stored {
        unpack_missing(&tenant, state).await?;
    }
    Ok(stored)
}

/// Stores a generation and gives it back. `None` if another process stored that generation first.
pub async fn store_catalog(
    tenant: Arc<TenantDeps>,
    generation: Generation,
    state: CatalogState,
) -> Result<Option<CatalogState>> {
    unpack_missing(&tenant, &state).await?;
    Ok(tenant.store.put_catalog(generation, &state).await?.then_some(state))
}

pub fn contended() -> Error {
    Error::new(ErrorCode::Busy, "others keep changing the plugins; try again")
}

/// The first catalog that this process loads. A deploy may have changed the tenant's files. They
/// are read after the store, so that they are never older than the files that they replace.
async fn first_catalog(tenant: &TenantDeps) -> Result<(Generation, CatalogState)> {
    let replicator = Replicator::new(tenant);
    for _ in 0..COMMIT_ATTEMPTS {
        let (mut generation, mut state) = tenant.store.catalog(0).await?.unwrap_or_default();
        let files = match &replicator {
            None => read_tenant_files(tenant).await?,
            Some(replicator) if generation == 0 => Some(replicator.share_own_files().await?),
            // In a cluster, one node's disk does not say which files are the newest.
            Some(replicator) => {
                replicator.compare_own_files(&state.tenant).await;
                None
            }
        };
        for diagnostic in files.iter().flat_map(|library| &library.diagnostics) {
            tracing::warn!(tenant = %tenant.id(), "{diagnostic}");
        }
        if let Some(files) = files.filter(|files| *files != state.tenant) {
            state.tenant = files;
            generation += 1;
            if !tenant.store.put_catalog(generation, &state).await? {
                continue;
            }
            if let Some(replicator) = &replicator {
                replicator.mark_shared(&state.tenant).await;
            }
        }
        unpack_missing(tenant, &state).await?;
        return Ok((generation, state));
    }
    Err(contended())
}

async fn unpack_missing(tenant: &TenantDeps, state: &CatalogState) -> Result<()> {
    match Replicator::new(tenant) {
        Some(replicator) => replicator.unpack_missing(state).await,
        None => Ok(()),
    }
}
