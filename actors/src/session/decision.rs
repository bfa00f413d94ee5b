//! What `decide` returns: the records to commit, and what to do once they are committed.

use std::sync::Arc;

use onbook_protocol::{AgentId, Diff, Record, Usage, Warning};

use crate::{
    event_channel::ListenerId,
    mailbox::{ModelChoice, Rejection, WriteResult},
    ports::{CatalogId, UsageCharge},
    prompt::BindingCache,
    state::{RequestSpec, window::Window},
    tenant::TenantSnapshot,
};

#[derive(Default)]
pub struct Decision {
    pub records: Vec<Record>,
    pub effect: WriteEffect,
    /// The store refuses the commit unless this is the tenant's catalog.
    pub catalog_check: Option<CatalogId>,
    pub charge: Option<UsageCharge>,
    /// The subscriber who sent the records' messages, and so needs no echo of them.
    pub author: Option<ListenerId>,
    /// The change that a call made. Live listeners are shown it even if it is too large to store.
    pub diff: Option<Diff>,
}

#[derive(Default)]
pub enum WriteEffect {
    /// Reply with the position of the last record.
    #[default]
    Stored,
    Reply(WriteResult),
    /// Start the actor of the agent that the record added.
    StartAgent(BindingCache, Option<Warning>),
    /// The same for a copy of this agent.
    StartCopyOf(AgentId),
    /// Then reply with this, or else with the position of the last record.
    StopEndedAgents(Option<WriteResult>),
    UpdateCache(AgentId, BindingCache),
    SendRequest(Box<RequestToSend>),
    /// Tell listeners how full the agent's context window now is, and reply.
    ReportUsage {
        agent: AgentId,
        usage: Option<Usage>,
        window: Option<u64>,
        result: WriteResult,
    },
}

pub struct RequestToSend {
    pub agent: AgentId,
    pub choice: ModelChoice,
    pub spec: RequestSpec,
    pub window: Window,
    pub snapshot: Arc<TenantSnapshot>,
}

impl Decision {
    pub fn store(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::default() }
    }

    pub fn reply(result: WriteResult) -> Self {
        Self::default().then(WriteEffect::Reply(result))
    }

    pub fn reject(why: Rejection) -> Self {
        Self::reply(WriteResult::Rejected(why))
    }

    pub fn then(self, effect: WriteEffect) -> Self {
        Self { effect, ..self }
    }
}
