//! The barrier's reach to other nodes. It is there for the report and for speed: what keeps a
//! request from being stale, on any node, is the fence in its commit.

use std::time::Duration;

use onbook_protocol::Diagnostic;
use tokio::time::{Instant, timeout_at};

use crate::{
    ports::{BarrierResult, StoreError},
    realm::Realm,
};

/// How long after the deadline the store may take to name the sessions that are late.
const NAMING: Duration = Duration::from_secs(2);

/// Waits for the tenant's live sessions on all other nodes.
pub async fn converge(realm: &Realm, deadline: Instant) -> Result<BarrierResult, Diagnostic> {
    let Some(cluster) = realm.host.store.cluster() else { return Ok(BarrierResult::default()) };
    let gathering =
        cluster.converge_other_nodes(realm.tenant(), deadline.duration_since(Instant::now()));
    let cause = match timeout_at(deadline + NAMING, gathering).await {
        Ok(Ok(tally)) => return Ok(tally),
        Ok(Err(StoreError::Unavailable(cause))) => cause,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the store did not answer".to_owned(),
    };
    let message = format!(
        "sessions on other nodes are not counted, and catch up before their next request: {cause}"
    );
    Err(Diagnostic::warning("nodes-not-counted", "", message))
}
