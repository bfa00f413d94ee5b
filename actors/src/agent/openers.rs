//! What goes into the history ahead of a step's request: reminders, and the prompt.

use onbook_protocol::{AgentId, Body, Placement, PluginUpdates, Record, Result, Topic};

use super::{
    footing::Footing,
    requester::{Ask, Halt, Requester},
};
use crate::{
    context::{Consult, Facts, Reconcile, placement},
    ports::Remind,
};

impl Requester {
    pub(super) async fn consult_hosts(&self, ask: Ask<'_>) -> Result<Vec<(Topic, Remind)>, Halt> {
        let hooks = self.scope.realm.context_hooks();
        if hooks.is_empty() || matches!(ask, Ask::Summary(_)) {
            return Ok(Vec::new());
        }
        let told = self.read(|_, agent| agent.transcript.told().to_vec())?;
        let consult =
            self.scope.hooks.send(Consult { caller: self.scope.caller(self.agent), told, hooks });
        let answers = self.scope.delivered(self.unless_cancelled(consult).await?)?;
        let kept =
            |answer: Result<_, _>| answer.map_err(|skip| self.scope.warn(self.agent, skip)).ok();
        Ok(answers.into_iter().filter_map(kept).collect())
    }

    /// The records that go ahead of a step's request: the reminders it needs, then the prompt.
    pub(super) async fn openers(
        &self,
        footing: &Footing,
        behind: bool,
        hosts: Vec<(Topic, Remind)>,
    ) -> Result<Vec<Record>> {
        let (facts, trailing) = self.read(|session, agent| {
            let (catalog, is_main) = (self.scope.realm.catalog(), agent.id == AgentId::MAIN);
            let binding = footing.deferred.as_deref().unwrap_or(&agent.binding);
            let greetings =
                session.greetings.iter().filter(|_| is_main && catalog.loaded).map(|said| {
                    let stands = catalog.hooks().any(|(plugin, _)| said.is_from(plugin));
                    (said.plugin.clone(), said.text.clone().filter(|_| stands))
                });
            let facts = Facts {
                folders: session.folders.clone(),
                opening: binding.opening.clone().filter(|_| agent.parent.is_none()),
                greetings: greetings.collect(),
                mode: session.mode.clone(),
                now: self.scope.realm.host.clock.now(),
                told: agent.transcript.told().to_vec(),
                lost: agent.lost.clone(),
                anchor: agent.binding.anchor,
                sections: agent.binding.sections.clone(),
                // A change that came while the session was being frozen waits for its thaw.
                deferred: footing
                    .deferred
                    .clone()
                    .filter(|_| self.scope.realm.plugin_updates(session) != PluginUpdates::Frozen),
                knows_plugins: footing.has_refreshed() || (!behind && catalog.loaded),
                plan: session
                    .plans
                    .last()
                    .filter(|plan| plan.hidden && is_main)
                    .map(|plan| plan.text.clone()),
                hosts,
            };
            (facts, placement(agent))
        })?;
        let reminders = self.scope.delivered(self.scope.hooks.send(Reconcile(facts)).await)?;
        let placement = if self.prompt.is_some() { Placement::End } else { trailing };
        let agent = self.agent;
        let reminders = reminders.into_iter().map(|reminder| {
            let body = Body::Reminder(reminder);
            Record::MessageAppended { agent, body, placement, wakes: false, key: None }
        });
        let said = self.prompt.iter().flat_map(|new| [&new.body].into_iter().chain(&new.context));
        Ok(reminders.chain(said.map(|body| Record::said(agent, body.clone()))).collect())
    }
}
