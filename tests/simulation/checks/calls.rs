//! Checks on tool calls and their results.

use onbook::{AgentId, Effect, SessionId};
use onbook_protocol::{Body, Record};

use crate::{reference::Reference, trace::reach};

impl Reference {
    /// The call that the model numbered `n` has begun to run.
    pub fn tool_ran(&mut self, id: &SessionId, agent: AgentId, n: u32, effect: Effect) {
        note!("{id} {agent} runs call {n}, a {effect}");
        ensure!(self.ran.insert(n), "a call runs once at most", "{id} {agent}: {n}");
        let session = self.session(id);
        let is_planning = session.mode() == "plan";
        ensure!(
            effect == Effect::Read || !is_planning,
            "only reads run in plan mode",
            "{id} {agent}: {n}"
        );
        let state = session.agent(agent);
        ensure!(!state.calls.is_empty(), "a call is stored before it runs", "{id} {agent}: {n}");
        match (state.parent.is_some(), is_planning) {
            (true, true) => reach("subagent read in plan mode"),
            (true, false) => reach("subagent ran a tool"),
            (false, _) => {}
        }
    }

    /// Looks at a record that is about to be applied.
    pub(super) fn check_pairing(&mut self, id: &SessionId, record: &Record) {
        let session = self.session(id);
        match record {
            Record::MessageAppended { agent, body: Body::Tool(result), .. } => {
                let is_open =
                    session.agent(*agent).calls.get(&result.call).is_some_and(Option::is_none);
                ensure!(
                    is_open,
                    "every call has one result",
                    "{id} {agent}: {} is not open",
                    result.call
                );
            }
            Record::RequestStarted { agent, .. } | Record::AgentEnded { agent } => {
                ensure!(
                    session.agent(*agent).calls.is_empty(),
                    "every call has one result",
                    "{id} {agent} has open calls"
                );
            }
            Record::RevertCommitted => {
                ensure!(
                    session.agent(AgentId::MAIN).calls.is_empty(),
                    "every call has one result",
                    "{id} has open calls"
                );
            }
            Record::PlanApproved { .. } => {
                reach("plan approved");
                ensure!(
                    session.mode() == "plan",
                    "only a plan made in plan mode is approved",
                    "{id}"
                );
            }
            _ => {}
        }
    }
}
