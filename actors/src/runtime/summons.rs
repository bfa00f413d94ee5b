//! Does what the other nodes of a cluster ask of this one.

use std::sync::Arc;

use tokio::time::Instant;

use super::roster::Roster;
use crate::{
    host::RuntimeDeps,
    ports::{BarrierRequest, BarrierResult, ClusterEvent},
};

/// Runs on a worker until the store closes.
pub async fn attend(host: Arc<RuntimeDeps>, tenants: Arc<Roster>) {
    let Some(cluster) = host.store.cluster() else { return };
    while let Some(summons) = cluster.next_event().await {
        match summons {
            ClusterEvent::Converge(ask) => {
                drop(actix::spawn(answer(host.clone(), tenants.clone(), ask)))
            }
            // A session looks at its standing after each round, and leaves memory if it is lost.
            // That must not wait for the store, which may be out of reach again.
            ClusterEvent::LeaseLost => tenants.all_open().into_iter().for_each(|tenant| {
                actix::spawn(async move { tokio::join!(tenant.converge(), tenant.sync()) });
            }),
        }
    }
}

async fn answer(
    host: Arc<RuntimeDeps>,
    tenants: Arc<Roster>,
    BarrierRequest { round, tenant, within }: BarrierRequest,
) {
    let tally = match tenants.if_open(&tenant) {
        Some(open) => open.follow(Instant::now() + within).await,
        None => Ok(BarrierResult::default()),
    };
    let tally = tally.inspect_err(|error| tracing::warn!(%tenant, "cannot converge: {error}"));
    if let Some(cluster) = host.store.cluster() {
        cluster.report_barrier(round, tally.ok()).await;
    }
}
