use std::time::Duration;

use async_trait::async_trait;
use onbook_protocol::{Exempt, Hash, SessionId, TenantId};
use serde::{Deserialize, Serialize};

use super::{SessionKey, StoreResult};

/// The nodes that share a store, as one of them sees the others.
#[doc(hidden)]
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Says where other nodes can reach this one, from now on.
    async fn advertise(&self, address: &str) -> StoreResult<()>;

    /// Says which instructions, profiles and tools this node has, from its next renewal on.
    fn set_config_hash(&self, hash: Hash);

    /// The other live nodes whose hash differs from this one's, by address or else by number.
    async fn nodes_with_other_config(&self) -> StoreResult<Vec<String>>;

    /// 64 hexadecimal digits that every node knows, and nobody who cannot read the database.
    fn secret(&self) -> &str;

    /// Those of the sessions that other live nodes own, each with the owner's address if it has
    /// advertised one. A node that has died counts as live until its lease has run out.
    async fn owners(
        &self,
        tenant: &TenantId,
        sessions: &[SessionId],
    ) -> StoreResult<Vec<(SessionId, Option<String>)>>;

    /// How long a node that is not heard from keeps its sessions.
    fn lease(&self) -> Duration;

    /// What has happened since the [`cursor`](ClusterUpdate::cursor) of an earlier update. The cost does not
    /// grow with the sessions that are stored or live.
    async fn updates_since(&self, since: Option<&str>) -> StoreResult<ClusterUpdate>;

    /// The term under which this node takes sessions now.
    fn term(&self) -> LeaseTerm;

    /// Whether the sessions taken in `term` are still this node's. This does no I/O.
    fn lease_state(&self, term: LeaseTerm) -> LeaseState;

    /// Sends the other nodes a [`NodeRequest`], and collects their answers.
    async fn ask_other_nodes(
        &self,
        tenant: &TenantId,
        proposal: Option<String>,
        within: Duration,
    ) -> StoreResult<NodeAnswers>;

    /// The next thing for this node to do, until the store closes.
    async fn next_event(&self) -> Option<ClusterEvent>;

    /// Answers a [`NodeRequest`]. Without an answer, the request will be delivered again.
    async fn answer(&self, round: u64, answer: Option<String>);

    /// How many statements this node has sent to the database.
    fn statements(&self) -> u64;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterUpdate {
    pub cursor: String,
    /// The live nodes, in order.
    pub nodes: Vec<LeaseTerm>,
    /// The stored sessions that have been woken, on any node.
    pub claimed: Vec<SessionKey>,
}

/// Identifies one uninterrupted lease of a node.
pub type LeaseTerm = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    /// The lease has not been renewed in time. It may still be, or other nodes may have the sessions.
    Doubtful,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClusterEvent {
    Asked(NodeRequest),
    /// A term has ended, so its sessions must leave memory.
    LeaseLost,
}

/// Another node's mutation or plan waits for this node's sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRequest {
    pub round: u64,
    pub tenant: TenantId,
    /// A catalog to plan for, as JSON. Without one, the sessions converge on the stored catalog.
    pub proposal: Option<String>,
    pub within: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAnswers {
    /// One for each node that had sessions of the tenant.
    pub answers: Vec<String>,
    /// The sessions of live nodes that have not answered in time.
    pub late: Vec<SessionId>,
}

/// How a convergence went for some live sessions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarrierResult {
    pub converged: usize,
    pub exempt: Exempt,
    pub late: Vec<SessionId>,
    /// Each with its cause.
    pub failed: Vec<(SessionId, String)>,
}
