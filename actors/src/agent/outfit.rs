//! Runs what plugins want run before a step's request: hooks, and the start of MCP servers.

use std::sync::Arc;

use futures_util::future::join_all;
use onbook_protocol::{
    AgentId, AgentState, Body, Error, ErrorCode, HookEvent, Plugin, PluginUpdates, Record,
    SessionStartOutput, SessionState, ToolSet, WarningCode,
};

use super::{
    requester::{Halt, Requester},
    window,
};
use crate::{
    ports::{HookDecision, HookOutput, HookPayload},
    prompt::Catalog,
    realm::servers::{self, Kit, Offer, Running},
};

impl Requester {
    /// This may be repeated for a newer catalog. No hook runs twice for it.
    pub(super) async fn outfit(&mut self) -> Result<Kit, Halt> {
        let catalog = self.run_hooks().await?;
        let wants_servers = self.read(|session, agent| {
            let takes_none = agent.served.as_ref().is_some_and(ToolSet::is_empty)
                && self.scope.realm.plugin_updates(session) == PluginUpdates::Frozen;
            !takes_none
                && session.lineage(self.agent).all(|agent| agent.binding.filter.may_pass_servers())
        })?;
        let may_start = wants_servers && self.may_start_servers().await?;
        let running = if may_start { self.scope.lease_servers() } else { Vec::new() };
        if running.is_empty() {
            return Ok(Kit { catalog, served: Vec::new() });
        }
        Ok(Kit { served: Box::pin(self.list_tools(running, &catalog)).await?, catalog })
    }

    /// Refuses a prompt that no history would leave room for, or that a hook objects to.
    pub(super) async fn screen_prompt(&mut self) -> Result<(), Halt> {
        let size = self.scope.settings().context_window;
        let extra = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        self.read(|_, agent| match window::tokens(agent.fixed_weight() + extra) > size {
            true => Err(window::does_not_fit(agent, extra, size)),
            false => Ok(()),
        })??;
        self.run_hooks().await.map(drop)
    }

    /// A server may run in the working directory, so that must still lie in the workspace.
    async fn may_start_servers(&self) -> Result<bool, Halt> {
        let (realm, session) = (&self.scope.realm, &self.scope.journal.id);
        if realm.config().workspace.is_none() || realm.server_prefixes(session).is_empty() {
            return Ok(true);
        }
        let checked = self.unless_cancelled(Box::pin(self.scope.check_confinement())).await?;
        let warn = |why: &Error| {
            self.warn(WarningCode::McpServerFailed, format!("no MCP server is used: {why}"))
        };
        Ok(checked.inspect_err(warn).is_ok())
    }

    /// Runs the hooks that are due before a request, and gives the catalog that they came from.
    async fn run_hooks(&mut self) -> Result<Arc<Catalog>, Halt> {
        let catalog = self.scope.realm.catalog();
        if catalog.hooks().next().is_none() {
            return Ok(catalog);
        }
        // Boxed, so that turns without hooks do not carry room for them.
        Box::pin(async {
            // The request's fence would find a revoked hook only after it had run.
            self.unless_cancelled(self.scope.hear_of_changes()).await?;
            let catalog = self.scope.realm.catalog();
            self.scope.extras().owes_farewell = true;
            self.greet(&catalog).await?;
            self.vet_prompt(&catalog).await?;
            Ok(catalog)
        })
        .await
    }

    /// The record that offers the agent its servers' tools, if those have changed.
    pub(super) fn equip(
        &self,
        kit: &Kit,
        session: &SessionState,
        agent: &AgentState,
    ) -> Option<Record> {
        let is_frozen = self.scope.realm.plugin_updates(session) == PluginUpdates::Frozen;
        if is_frozen && agent.served.is_some() {
            return None;
        }
        let mut names = std::collections::BTreeSet::new();
        let passes = |name: &str| {
            kit.catalog.toolbox.get(name).is_none()
                && session.lineage(agent.id).all(|one| one.binding.filter.passes(name))
        };
        let tools = kit
            .tools()
            .filter(|(tool, _)| passes(&tool.info().name) && names.insert(&tool.info().name));
        let lines: String = tools.map(|(_, lines)| lines).collect();
        // A frozen agent records even an empty list, or else it would take the first that came.
        (is_frozen || lines != agent.served.as_ref().map_or("", |served| &served.0)).then(|| {
            let tools = Some(ToolSet(self.scope.realm.archive.share(lines)));
            Record::McpToolsChanged { agent: agent.id, tools }
        })
    }

    async fn list_tools(
        &self,
        running: Vec<Arc<Running>>,
        catalog: &Catalog,
    ) -> Result<Vec<(Arc<Running>, Arc<Offer>)>, Halt> {
        let offers = self.unless_cancelled(join_all(running.iter().map(|it| it.offer()))).await?;
        let (mut served, mut failures) = (Vec::new(), servers::clashes(catalog));
        for (server, offer) in running.into_iter().zip(offers) {
            match offer {
                Ok(offer) => served.push((server, offer)),
                Err(_) if server.is_revoked() => {}
                Err(why) => failures
                    .push(format!("MCP server {} has no tools: {why}", Error::quote(&server.name))),
            }
        }
        let known = std::mem::replace(&mut self.scope.extras().failures, failures.clone());
        for failure in failures.into_iter().filter(|failure| !known.contains(failure)) {
            self.warn(WarningCode::McpServerFailed, failure);
        }
        Ok(served)
    }

    /// Runs each plugin's `SessionStart` hooks once for each time that the session starts, returns
    /// to memory or is compacted. What they say is stored, so that it outlives a revert.
    async fn greet(&self, catalog: &Catalog) -> Result<(), Halt> {
        let starts =
            catalog.hooks().filter(|(_, hook)| hook.event == Some(HookEvent::SessionStart));
        for (plugin, _) in starts.filter(|_| self.agent == AgentId::MAIN) {
            if self.scope.extras().greeted.contains(&plugin.content) {
                continue;
            }
            let (known, compacted) = self.read(|session, agent| {
                (session.greetings.iter().find(|it| it.is_from(plugin)).cloned(), agent.compacted)
            })?;
            let source = match known {
                None => "startup",
                Some(_) if compacted => "compact",
                Some(_) => "resume",
            };
            let is_it = |other: &Plugin| other.id == plugin.id;
            let fired = self.scope.fire_some(
                self.agent,
                HookPayload::SessionStart { source },
                catalog,
                is_it,
            );
            let said = self.unless_cancelled(fired).await?.context.map(Into::into);
            let text = said.or_else(|| known.as_ref()?.text.clone());
            let greeting =
                SessionStartOutput { plugin: plugin.id.clone(), content: plugin.content, text };
            if known.as_ref() != Some(&greeting) {
                self.scope
                    .journal
                    .pen()
                    .await?
                    .commit(vec![Record::SessionStartRan(greeting)])
                    .await?;
            }
            self.scope.extras().greeted.push(plugin.content);
        }
        Ok(())
    }

    async fn vet_prompt(&mut self, catalog: &Catalog) -> Result<(), Halt> {
        let Some(prompt) = &self.prompt else { return Ok(()) };
        let (profile, is_subagent) =
            self.read(|_, agent| (agent.binding.profile.clone(), agent.parent.is_some()))?;
        let text = prompt.body.text();
        let payload = match is_subagent {
            true => HookPayload::SubagentStart { profile: &profile, prompt: &text },
            false => HookPayload::UserPromptSubmit { prompt: &text },
        };
        let is_due = |plugin: &Plugin| !prompt.vetted.contains(&plugin.content);
        let reaction = self
            .unless_cancelled(self.scope.fire_some(self.agent, payload, catalog, is_due))
            .await?;
        let context =
            if is_subagent { reaction.context.map(synthetic) } else { accept_prompt(reaction)? };
        if let Some(prompt) = &mut self.prompt {
            prompt.vetted.extend(catalog.hooks().map(|(plugin, _)| plugin.content));
            prompt.context.extend(context);
        }
        Ok(())
    }
}

/// The message that hooks add after a prompt, unless they refuse it.
pub fn accept_prompt(reaction: HookOutput) -> Result<Option<Body>, Error> {
    match (reaction.decision, reaction.end_turn) {
        (HookDecision::Block(why), _) | (_, Some(why)) => Err(Error::new(
            ErrorCode::Forbidden,
            format!("a plugin's hook refused the prompt: {why}"),
        )),
        _ => Ok(reaction.context.map(synthetic)),
    }
}

fn synthetic(text: String) -> Body {
    Body::Synthetic(text.into())
}
