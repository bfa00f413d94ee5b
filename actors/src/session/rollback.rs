//! Takes rolled-back text out of an agent's history, just before its next request.

use onbook_protocol::{AgentId, Generation, MessageId, Record};

use crate::{
    context::rolled_back_reminders,
    mailbox::SessionView,
    state::{AgentState, follow_rollback},
};

/// A rollback that an agent's history has yet to follow.
pub struct PendingRollback {
    generation: Generation,
    pub reminders: Vec<MessageId>,
}

impl PendingRollback {
    /// An agent that is behind would only be told the same again, so it follows later.
    pub fn of(view: &SessionView<'_>, agent: &AgentState) -> Option<Self> {
        let catalog = &view.snapshot.catalog;
        let generation = catalog.state.past.rollbacks.last.generation;
        if generation == agent.last_rollback || !catalog.is_loaded || view.is_behind(agent) {
            return None;
        }
        let reminders = rolled_back_reminders(&agent.transcript, &view.reminder_facts(agent));
        Some(Self { generation, reminders })
    }

    /// The agent as it will be once the record is stored.
    pub fn followed_by(&self, agent: &AgentState) -> AgentState {
        let mut agent = agent.clone();
        follow_rollback(&mut agent, self.generation, &self.reminders);
        agent
    }

    pub fn into_record(self, agent: AgentId) -> Record {
        Record::RolledBack { agent, generation: self.generation, reminders: self.reminders }
    }
}
