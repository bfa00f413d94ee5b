//! Deletes the copies, data folders and stored texts that no kept generation has any more. A failure here
//! only wastes space until the next sweep, so errors are ignored.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::FutureExt;
use onbook_protocol::{CatalogState, Generation, Mutation, PluginId};

use super::replication::Replicator;
use crate::{ports::CatalogId, store::expiry, tenant::TenantDeps};

/// What an earlier catalog kept, and so may have become unused.
#[derive(Default)]
pub struct OnceKept {
    pub copies: Vec<String>,
    plugins: BTreeSet<PluginId>,
    oldest: Option<Generation>,
}

impl OnceKept {
    pub fn by(state: &CatalogState) -> Self {
        Self {
            copies: state.copies().into_keys().collect(),
            plugins: state.plugin_files().map(|files| files.id).collect(),
            oldest: state.past.kept.first().map(|kept| kept.generation),
        }
    }
}

/// Deletes what a mutation has left unused, and what crashes have left behind.
pub async fn after_mutation(tenant: Arc<TenantDeps>, mutation: Mutation, before: OnceKept) {
    use Mutation::{Apply, Install, Reload, Remove};
    let oldest = before.oldest;
    delete_files(&tenant, before).await;
    if matches!(mutation, Install(_) | Remove(_) | Reload | Apply) {
        sweep(&tenant).await;
    }
    let catalog = tenant.snapshot().catalog.clone();
    if catalog.is_loaded {
        free_texts(&tenant, oldest, catalog.id, &catalog.state).await;
    }
}

/// The same for the commit of a tenant's files as it opens, when nothing in this process uses a copy.
pub async fn after_opening(
    tenant: &TenantDeps,
    before: OnceKept,
    id: CatalogId,
    state: &CatalogState,
) {
    let kept = state.copies();
    for copy in before.copies.iter().filter(|copy| !kept.contains_key(*copy)) {
        delete(tenant, copy).await;
    }
    delete_data(tenant, &before, OnceKept::by(state)).await;
    free_texts(tenant, before.oldest, id, state).await;
}

/// Starts to do the same for other nodes' mutations, including those made while this one was down.
pub fn after_remote_change(tenant: &Arc<TenantDeps>, before: &CatalogState) {
    if Replicator::new(tenant).is_none() {
        return;
    }
    let tenant = tenant.clone();
    let before = OnceKept::by(before);
    actix::spawn(async move {
        delete_files(&tenant, before).await;
        sweep(&tenant).await;
    });
}

async fn delete_files(tenant: &Arc<TenantDeps>, before: OnceKept) {
    let now = OnceKept::by(&tenant.snapshot().catalog.state);
    delete_data(tenant, &before, now).await;
    delete_if_unused(tenant, before.copies).await;
}

async fn delete_data(tenant: &TenantDeps, before: &OnceKept, now: OnceKept) {
    for id in before.plugins.difference(&now.plugins) {
        let _ = tenant.file_io(tenant.runtime.files.discard_data(tenant.id(), id).map(Ok)).await;
    }
}

/// Frees stored texts and bundles, unless the generation that was the `oldest` is still kept.
async fn free_texts(
    tenant: &TenantDeps,
    oldest: Option<Generation>,
    id: CatalogId,
    state: &CatalogState,
) {
    let oldest_now = state.past.kept.first().map(|kept| kept.generation);
    if oldest_now.is_none() || (oldest.is_some() && oldest != oldest_now) {
        let _ = expiry::free_unused(&tenant.store, id, state.clone()).await;
    }
}

/// Deletes those of `copies` that the catalog does not keep. One that a step or an MCP server still
/// uses is deleted later, when it is released.
pub async fn delete_if_unused(tenant: &Arc<TenantDeps>, mut copies: Vec<String>) {
    let is_kept =
        |tenant: &TenantDeps, copy: &String| tenant.snapshot().copies.current.contains_key(copy);
    copies.retain(|copy| !is_kept(tenant, copy));
    for copy in copies {
        let released = tenant.snapshot().copies.released(&copy);
        let Some(released) = released else {
            delete(tenant, &copy).await;
            continue;
        };
        let tenant = tenant.clone();
        actix::spawn(async move {
            released.cancelled().await;
            // A copy of skills is named for its content, so it can be back in use.
            if !is_kept(&tenant, &copy) {
                delete(&tenant, &copy).await;
            }
        });
    }
}

pub async fn delete(tenant: &TenantDeps, copy: &str) {
    let _ = tenant.file_io(tenant.runtime.files.discard_plugin(tenant.id(), copy).map(Ok)).await;
}

async fn sweep(tenant: &TenantDeps) {
    let in_use = tenant.snapshot().copies.in_use();
    let _ = tenant.file_io(tenant.runtime.files.sweep_plugins(tenant.id(), in_use).map(Ok)).await;
}
