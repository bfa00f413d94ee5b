//! The state that a session's log leads to.

use std::collections::BTreeMap;

use onbook::{AgentId, MessageId, PluginUpdates};
use onbook_protocol::{Answer, Body, Purpose, Record, Seq, Setting, TextSource};

use super::{
    agent::{AgentModel, StoredMessage},
    turns::TurnsModel,
};
use crate::{
    checks::observed::SessionObservations,
    markers::{Markers, markers},
    world::TenantName,
};

#[derive(Default)]
pub struct SessionModel {
    pub tenant: TenantName,
    pub last_seq: Seq,
    /// Every mode that it has been in, the current one last.
    pub modes: Vec<String>,
    pub plugin_updates: PluginUpdates,
    /// The profile that the main agent should have.
    pub profile: String,
    pub agents: BTreeMap<AgentId, AgentModel>,
    /// Every message that was ever stored, except the results of calls.
    pub all_messages: Vec<StoredMessage>,
    /// The last output of each plugin's `SessionStart` hook, if that had any.
    pub session_start: Markers,
    pub turns: TurnsModel,
    pub observed: SessionObservations,
    staged_revert: Option<MessageId>,
}

impl SessionModel {
    pub fn new(tenant: TenantName) -> Self {
        Self { tenant, ..Self::default() }
    }

    pub fn mode(&self) -> &str {
        self.modes.last().map_or("", String::as_str)
    }

    pub fn agent(&mut self, id: AgentId) -> &mut AgentModel {
        self.agents.get_mut(&id).expect("only stored agents are used")
    }

    /// The agents that outlive a turn.
    pub fn top_level_agents(&self) -> Vec<AgentId> {
        self.agents.iter().filter(|(_, agent)| agent.parent.is_none()).map(|(id, _)| *id).collect()
    }

    pub fn has_stored(&self, text: &str) -> bool {
        self.all_messages.iter().any(|message| *message.text == *text)
    }

    pub fn apply(&mut self, record: &Record) {
        self.last_seq += 1;
        let seq = self.last_seq;
        let message = |text: &str| StoredMessage::new(MessageId::at(seq), text);
        self.turns.apply(record);
        match record {
            Record::Snapshot(state) if seq == 1 => {
                self.modes.push(state.mode.to_string());
                self.plugin_updates = state.plugin_updates;
                self.profile =
                    state.profile.as_ref().unwrap_or(&state.main.binding.profile).to_string();
                self.agents.insert(AgentId::MAIN, AgentModel::new(&state.main.binding, None));
            }
            // A later snapshot must change nothing. The requests after a restore show if it does.
            Record::Snapshot(_) => {}
            Record::Configured(Setting::Mode(mode)) => self.modes.push(mode.to_string()),
            Record::Configured(Setting::PluginUpdates(choice)) => self.plugin_updates = *choice,
            Record::Configured(Setting::Profile(name)) => self.profile = name.to_string(),
            Record::SessionStartRan(output) => {
                self.session_start.remove(output.plugin.as_str());
                self.session_start.extend(markers(output.text.as_deref().unwrap_or_default()));
            }

            Record::AgentStarted { binding, parent, .. } => {
                self.agents.insert(AgentId::at(seq), AgentModel::new(binding, *parent));
            }
            Record::AgentForked { source } => {
                let mut fork = self.agent(*source).clone();
                fork.observed = fork.observed.for_fork();
                self.agents.insert(AgentId::at(seq), fork);
            }
            Record::AgentEnded { agent } => {
                self.agents.remove(agent);
            }
            Record::BindingUpdated { agent, binding } => self.agent(*agent).rebind(binding),
            Record::McpToolsChanged { agent, tools } => {
                self.agent(*agent).mcp_servers = tools.as_ref().map(|tools| markers(tools.text()));
            }

            Record::MessageAppended { agent, body: body @ Body::Tool(result), .. } => {
                self.agent(*agent).finish_call(&result.call, message(&body.text()));
            }
            Record::MessageAppended { agent, body, placement, .. } => {
                let message = message(&body.text());
                self.all_messages.push(message.clone());
                self.agent(*agent).append(message, *placement);
            }
            Record::TextLoaded { agent, text } => {
                if let TextSource::Hooks(plugin) = &text.source {
                    self.agent(*agent).hooks_that_spoke.insert(plugin.to_string());
                }
            }
            Record::RequestStarted { agent, purpose: Purpose::Step, .. } => {
                self.agent(*agent).start_step();
            }
            Record::RequestFinished { agent, answer, .. } => {
                let calls = answer.iter().flat_map(Answer::calls).map(|call| call.id.clone());
                let answer = answer.as_ref().map(|answer| message(&answer.text()));
                self.all_messages.extend(answer.clone());
                self.agent(*agent).finish_request(answer, calls);
            }
            Record::PlanApproved { plan } => self.agent(AgentId::MAIN).approve_plan(plan),
            Record::Compacted { agent, summary, through, kept } => {
                self.agent(*agent).compact(message(summary), *through, kept);
            }
            Record::RolledBack { agent, reminders, .. } => self.agent(*agent).remove(reminders),
            Record::ResultShortened { .. }
            | Record::Retracted { .. }
            | Record::Omitted { .. }
            | Record::InputTruncated { .. } => {
                unreachable!("the simulated model gives no cause for this")
            }

            Record::RevertStaged(staged) => self.staged_revert = Some(staged.at),
            Record::RevertCleared => self.staged_revert = None,
            Record::RevertCommitted => {
                let to = self.staged_revert.take().expect("only a staged revert is committed");
                self.agent(AgentId::MAIN).revert(to);
            }

            Record::Configured(
                Setting::Model(_)
                | Setting::Folders(_)
                | Setting::ModelSettings(_)
                | Setting::ClientTools(_)
                | Setting::Title(_)
                | Setting::Cwd(_)
                | Setting::Confined
                | Setting::Context(_),
            )
            | Record::RequestStarted { .. }
            | Record::Pruned { .. }
            | Record::ToolAllowed { .. }
            | Record::FileChanged(_)
            | Record::TurnAccepted(_)
            | Record::TurnStarted { .. }
            | Record::TurnResumed { .. }
            | Record::TurnSuspended { .. }
            | Record::TurnEnded { .. }
            | Record::CallStarted(_)
            | Record::InputOpened(_)
            | Record::InputAnswered { .. } => {}
        }
    }
}
