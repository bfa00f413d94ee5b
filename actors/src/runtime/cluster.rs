//! Does what the other nodes of a cluster ask of this one.

use std::sync::Arc;

use tokio::time::Instant;

use super::tenant_registry::TenantRegistry;
use crate::{
    config::RuntimeDeps,
    ports::{BarrierRequest, BarrierResult, ClusterEvent},
};

/// Runs on a worker until the store closes.
pub async fn handle_events(deps: Arc<RuntimeDeps>, tenants: Arc<TenantRegistry>) {
    let Some(cluster) = deps.store.cluster() else { return };
    while let Some(event) = cluster.next_event().await {
        match event {
            ClusterEvent::Converge(request) => {
                actix::spawn(join_barrier(deps.clone(), tenants.clone(), request));
            }
            // A session checks its lease at each command, and leaves memory if it is lost. That must
            // not wait for the store, which may be unreachable again.
            ClusterEvent::LeaseLost => {
                for tenant in tenants.all_open() {
                    actix::spawn(async move { tokio::join!(tenant.converge(), tenant.sync()) });
                }
            }
        }
    }
}

async fn join_barrier(
    deps: Arc<RuntimeDeps>,
    tenants: Arc<TenantRegistry>,
    request: BarrierRequest,
) {
    let result = match tenants.if_open(&request.tenant) {
        Some(open) => open.follow(Instant::now() + request.within).await,
        None => Ok(BarrierResult::default()),
    };
    if let Err(error) = &result {
        tracing::warn!(tenant = %request.tenant, "cannot converge: {error}");
    }
    if let Some(cluster) = deps.store.cluster() {
        cluster.report_barrier(request.round, result.ok()).await;
    }
}
