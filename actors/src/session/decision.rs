//! What `decide` returns: the records to commit, and what to do once they are committed.

use std::sync::Arc;

use onbook_protocol::{AgentId, Diff, Error, Generation, Record, SummaryRequest, Warning};

use crate::{
    event_channel::ListenerId,
    mailbox::{Rejection, WriteResult},
    ports::{Model, UsageCharge},
    prompt::BindingCache,
    tenant::TenantSnapshot,
};

#[derive(Default)]
pub struct Decision {
    pub records: Vec<Record>,
    pub effect: WriteEffect,
    /// The store refuses the commit if the tenant's catalog is newer than this generation.
    pub generation_check: Option<Generation>,
    pub charge: Option<UsageCharge>,
    /// The subscriber who sent the records' messages, and so needs no echo of them.
    pub author: Option<ListenerId>,
    /// The change that a call made. Listeners are shown it, and it is not stored.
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
    StopEndedAgents,
    UpdateCache(AgentId, BindingCache),
    SendRequest(Box<RequestToSend>),
    /// Tell listeners how full the agent's context window now is, and reply.
    ReportUsage(AgentId, Option<onbook_protocol::Usage>, WriteResult),
}

pub struct RequestToSend {
    pub agent: AgentId,
    pub model: Arc<dyn Model>,
    pub model_error: Option<Error>,
    pub summary: Option<SummaryRequest>,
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
