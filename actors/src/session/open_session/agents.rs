//! An open session's agents, and the rounds in which they converge.

use std::sync::Arc;

use actix::Addr;
use onbook_protocol::{AgentId, Error, ErrorCode, Event, Result, Warning};

use super::OpenSession;
use crate::{
    agent::{Agent, AgentBinding, AgentMessage, RefreshRequest},
    mailbox::Command,
    prompt::{BindingCache, RefreshKind},
};

impl OpenSession {
    pub(super) fn agent(&self, id: AgentId) -> Result<&Addr<Agent>> {
        let found = self.agents.iter().find(|(known, _)| *known == id);
        found.map(|(_, address)| address).ok_or_else(|| {
            Error::new(
                ErrorCode::AgentNotFound,
                format!("session {} has no agent {id}", self.link.id()),
            )
        })
    }

    pub(super) fn start_agent(
        &mut self,
        id: AgentId,
        cache: BindingCache,
        oversized: Option<Warning>,
    ) {
        self.cache.set_binding(id, cache);
        if let Some(warning) = &oversized {
            self.warn(id, warning.clone());
        }
        self.finish_agent_replay(id, Agent::start(id, self.link.clone()), oversized);
    }

    /// Gives a replaying agent its binding.
    pub(super) fn finish_agent_replay(
        &mut self,
        id: AgentId,
        address: Addr<Agent>,
        oversized: Option<Warning>,
    ) {
        let Ok(agent) = self.log.state.agent(id) else { return };
        let binding =
            AgentBinding { stored: agent.binding.clone(), cache: self.cache.binding(id).clone() };
        address.do_send(AgentMessage::Replayed(binding, oversized));
        self.agents.reserve_exact(1);
        self.agents.push((id, address));
    }

    pub(super) fn stop_ended_agents(&mut self) {
        let has_ended = |id: &AgentId| self.log.state.agents().all(|agent| agent.id != *id);
        for (_, agent) in self.agents.extract_if(.., |(id, _)| has_ended(id)) {
            agent.do_send(AgentMessage::Stop);
        }
        self.cache.bindings.retain(|(id, _)| !has_ended(id));
        if self.refreshing().is_some_and(|id| has_ended(&id)) {
            self.advance_round(Ok(()));
        }
    }

    pub(super) fn start_round(&mut self) {
        let Some(round) = self.convergence.start() else { return };
        let link = &self.link;
        round.span = tracing::debug_span!(
            "round",
            tenant = %link.tenant.id(),
            session = %link.id(),
            generation = link.tenant.snapshot().generation()
        );
        if !link.tenant.limiter.other_tenants_are_active() {
            return self.advance_round(Ok(()));
        }
        let link = link.clone();
        actix::spawn(async move {
            link.tenant.limiter.pace().await;
            link.send(Command::RoundAdmitted);
        });
    }

    pub(super) fn refreshing(&self) -> Option<AgentId> {
        self.convergence.running()?.agent
    }

    pub(super) fn refresh(&self, id: AgentId) {
        let state = &self.log.state;
        let (Some(round), Ok(address), Ok(agent)) =
            (self.convergence.running(), self.agent(id), state.agent(id))
        else {
            return;
        };
        address.do_send(AgentMessage::Refresh(RefreshRequest {
            goal: self.link.tenant.snapshot().refresh_goal(state, agent, round.kind),
            parent_tools: state.lineage(id).nth(1).map(|parent| parent.binding.tools.clone()),
            project: self.current_project(),
        }));
    }

    pub(super) fn finish_refresh(&mut self, agent: AgentId, result: Result<()>) {
        let is_reload = self.convergence.running().is_some_and(|it| it.kind == RefreshKind::Reload);
        if is_reload && result.is_err() {
            let mut cache = self.cache.binding(agent).clone();
            cache.note_failed_reload();
            self.cache.set_binding(agent, cache);
        }
        self.advance_round(result);
    }

    /// Refreshes the round's next agent, or ends the round. `result` is that of the agent before, and
    /// `Ok` at the start of a round.
    pub(super) fn advance_round(&mut self, result: Result<()>) {
        let Some(round) = self.convergence.advance(result, self.agents.iter().map(|(id, _)| *id))
        else {
            if let Some(agent) = self.refreshing() {
                self.refresh(agent);
            }
            return;
        };
        // A handover has stopped the agents. The barrier does not wait for a session that is leaving.
        if self.agent(AgentId::MAIN).is_err() {
            for waiter in round.waiters.into_iter().filter(|waiter| !waiter.is_barrier()) {
                waiter.finish(Err(self.link.tenant.closed_error()));
            }
            return;
        }
        let snapshot = self.link.tenant.snapshot();
        if let Some(plugin_use) = &mut self.plugin_use {
            plugin_use.servers.retain(|server| server.is_current(&snapshot));
        }
        let commands = &snapshot.catalog.contributions.commands;
        if !Arc::ptr_eq(&self.commands, commands) {
            self.commands = commands.clone();
            self.subscribers.publish(AgentId::MAIN, Event::Commands(commands.clone()));
        }
        drop(round.span);
        let policy = snapshot.plugin_updates(&self.log.state);
        let mut caches = self.cache.bindings.iter().map(|(_, cache)| cache);
        let result =
            round.result.map(|()| caches.find_map(|it| it.exemption(policy, &snapshot.catalog)));
        for waiter in round.waiters {
            if waiter.is_barrier() && result == Ok(None) {
                self.link.tenant.metrics.converged();
            }
            waiter.finish(result.clone());
        }
    }
}
