//! Asks the other nodes of a cluster about a tenant's live sessions.

use std::time::Duration;

use onbook_protocol::SessionId;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::deps::TenantDeps;
use crate::ports::StoreError;

/// How long after the deadline the store may take to list other nodes' late sessions.
const LATE_LIST_TIMEOUT: Duration = Duration::from_secs(2);

/// Each node's answer, and the sessions of those that gave none in time. Without a `proposal`, the nodes
/// converge. The error is its cause, in words.
pub async fn ask<T: DeserializeOwned>(
    tenant: &TenantDeps,
    proposal: Option<String>,
    deadline: Instant,
) -> Result<(Vec<T>, Vec<SessionId>), String> {
    let Some(cluster) = tenant.runtime.store.cluster() else { return Ok(Default::default()) };
    let asking =
        cluster.ask_other_nodes(tenant.id(), proposal, deadline.duration_since(Instant::now()));
    let all = match timeout_at(deadline + LATE_LIST_TIMEOUT, asking).await {
        Ok(Ok(all)) => all,
        Ok(Err(StoreError::Unavailable(cause))) => return Err(cause),
        Ok(Err(error)) => return Err(error.to_string()),
        Err(_) => return Err("the store did not answer".to_owned()),
    };
    let answers: serde_json::Result<_> =
        all.answers.iter().map(|it| serde_json::from_str(it)).collect();
    Ok((answers.map_err(|cause| format!("a node's answer cannot be read ({cause})"))?, all.late))
}
