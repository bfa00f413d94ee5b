use std::time::Duration;

use onbook_actors::ports::Cluster;
use onbook_protocol::{Result, SessionId, TenantId};

/// This process as a node of a cluster, which is the set of processes on one PostgreSQL store.
#[derive(Clone, Copy)]
pub(crate) struct ClusterNode<'a> {
    pub(super) cluster: &'a dyn Cluster,
}

/// The result of [`ClusterNode::changes_since`].
pub(crate) struct ClusterChanges {
    /// Pass this to the next call.
    pub cursor: String,
    /// The live nodes, in order. A node gets a new number each time it joins.
    pub nodes: Vec<u64>,
    /// The stored sessions that any node has loaded into memory since the previous cursor.
    pub loaded_sessions: Vec<(TenantId, SessionId)>,
}

impl<'a> ClusterNode<'a> {
    /// Publishes the address at which other nodes can reach this one.
    pub async fn advertise(self, address: &str) -> Result<()> {
        Ok(self.cluster.advertise(address).await?)
    }

    /// The secret that all nodes share. Only those who can read the database know it.
    pub fn secret(self) -> &'a str {
        self.cluster.secret()
    }

    /// How long an unresponsive node keeps its sessions.
    pub fn lease(self) -> Duration {
        self.cluster.lease()
    }

    /// Those of `sessions` that another node owns, each with that node's address if it has
    /// advertised one. A dead node counts as an owner until its lease runs out.
    pub async fn other_owners(
        self,
        tenant: &TenantId,
        sessions: &[SessionId],
    ) -> Result<Vec<(SessionId, Option<String>)>> {
        Ok(self.cluster.owners(tenant, sessions).await?)
    }

    /// Reads what has changed in the cluster since `cursor`, with one statement.
    pub async fn changes_since(self, cursor: Option<&str>) -> Result<ClusterChanges> {
        let update = self.cluster.updates_since(cursor).await?;
        let loaded = update.claimed.into_iter().map(|key| (key.tenant, key.session));
        Ok(ClusterChanges {
            cursor: update.cursor,
            nodes: update.nodes,
            loaded_sessions: loaded.collect(),
        })
    }

    /// How many statements this node has sent to the database.
    pub fn statement_count(self) -> u64 {
        self.cluster.statements()
    }
}
