//! Deletes the copies and data folders of plugins that nothing uses any more. A failure here only
//! wastes space until the next sweep, so errors are ignored.

use std::sync::Arc;

use futures_util::FutureExt;
use onbook_protocol::{CatalogState, Mutation, PluginId};

use super::replication::Replicator;
use crate::tenant::TenantDeps;

/// Deletes what a mutation has left unused, and what crashes have left behind.
pub async fn after_mutation(tenant: Arc<TenantDeps>, mutation: Mutation, old_copies: Vec<String>) {
    if let Mutation::Remove(id) = &mutation {
        delete_data_if_removed(&tenant, id).await;
    }
    delete_if_unused(&tenant, old_copies).await;
    if matches!(mutation, Mutation::Install(_) | Mutation::Remove(_) | Mutation::Reload) {
        sweep(&tenant).await;
    }
}

/// Starts to do the same for other nodes' mutations, including those made while this one was down.
pub fn after_remote_change(tenant: &Arc<TenantDeps>, before: &CatalogState) {
    if Replicator::new(tenant).is_none() {
        return;
    }
    let tenant = tenant.clone();
    let ids: Vec<_> = before.plugins.iter().map(|plugin| plugin.id.clone()).collect();
    let copies = before.plugins.iter().filter_map(|plugin| plugin.copy.clone()).collect();
    actix::spawn(async move {
        for id in &ids {
            delete_data_if_removed(&tenant, id).await;
        }
        delete_if_unused(&tenant, copies).await;
        sweep(&tenant).await;
    });
}

/// Deletes those of `copies` that the catalog does not use. One that a step or an MCP server still
/// uses is deleted later, when it is released.
pub async fn delete_if_unused(tenant: &Arc<TenantDeps>, mut copies: Vec<String>) {
    copies.retain(|copy| !tenant.snapshot().copies.current.contains_key(copy));
    for copy in copies {
        let released = tenant.snapshot().copies.released(&copy);
        let Some(released) = released else {
            delete(tenant, &copy).await;
            continue;
        };
        let tenant = tenant.clone();
        actix::spawn(async move {
            released.cancelled().await;
            delete(&tenant, &copy).await;
        });
    }
}

pub async fn delete(tenant: &TenantDeps, copy: &str) {
    let _ = tenant.file_io(tenant.runtime.files.discard_plugin(tenant.id(), copy).map(Ok)).await;
}

async fn delete_data_if_removed(tenant: &TenantDeps, id: &PluginId) {
    if tenant.snapshot().catalog.state.plugins.iter().all(|plugin| plugin.id != *id) {
        let _ = tenant.file_io(tenant.runtime.files.discard_data(tenant.id(), id).map(Ok)).await;
    }
}

async fn sweep(tenant: &TenantDeps) {
    let in_use = tenant.snapshot().copies.in_use();
    let _ = tenant.file_io(tenant.runtime.files.sweep_plugins(tenant.id(), in_use).map(Ok)).await;
}
