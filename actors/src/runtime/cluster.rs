//! Does what the other nodes of a cluster ask of this one.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::tenant_registry::TenantRegistry;
use crate::{
    config::RuntimeDeps,
    plan::{PlanTotals, answer_other_node},
    ports::{BarrierResult, ClusterEvent, NodeRequest},
};

/// Runs on a worker until the store closes.
pub async fn handle_events(deps: Arc<RuntimeDeps>, tenants: Arc<TenantRegistry>) {
    let Some(cluster) = deps.store.cluster() else { return };
    while let Some(event) = cluster.next_event().await {
        match event {
            ClusterEvent::Asked(request) => {
                actix::spawn(answer(deps.clone(), tenants.clone(), request));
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

async fn answer(deps: Arc<RuntimeDeps>, tenants: Arc<TenantRegistry>, request: NodeRequest) {
    let NodeRequest { round, tenant, proposal, within } = request;
    let deadline = Instant::now() + within;
    let answer = match (tenants.if_open(&tenant), proposal) {
        (Some(open), None) => open.follow(deadline).await.map(|result| json!(result)),
        (None, None) => Ok(json!(BarrierResult::default())),
        (Some(open), Some(catalog)) => {
            answer_other_node(&open.deps, &catalog, deadline).await.map(|totals| json!(totals))
        }
        (None, Some(_)) => Ok(json!(PlanTotals::default())),
    };
    if let Err(error) = &answer {
        tracing::warn!(%tenant, "cannot answer another node: {error}");
    }
    if let Some(cluster) = deps.store.cluster() {
        cluster.answer(round, answer.ok().map(|json| json.to_string())).await;
    }
}
