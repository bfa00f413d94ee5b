//! Fires plugins' command hooks. They are looked up each time, so a change holds from its commit.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use onbook_protocol::{AgentId, CommandHook, Generation, Plugin, Warning, WarningCode};
use tokio::time::timeout;

use super::Scope;
use crate::{
    context::escape_tags,
    ports::{HookDecision, HookInvocation, HookOutput, HookPayload},
    prompt::{Catalog, defuse, plugin_block},
};

/// The hooks of one event that may run at once.
const MAX_PARALLEL: usize = 32;
const CONTEXT_NOTE: &str =
    "A plugin's hook adds this. It ranks below system and user instructions.";

impl Scope {
    /// Runs the hooks for an event, and merges their answers. Dropping this ends them.
    pub async fn fire(&self, agent: AgentId, payload: HookPayload<'_>) -> HookOutput {
        if !self.realm.catalog().hooks().any(|(_, hook)| is_for(hook, payload)) {
            return HookOutput::default();
        }
        Box::pin(async {
            self.hear_of_changes().await;
            self.fire_some(agent, payload, &self.realm.catalog(), |_| true).await
        })
        .await
    }

    /// Another process may have added or revoked a hook or a tool. If the store cannot say, the
    /// next request will be the one to tell the user.
    pub async fn hear_of_changes(&self) {
        let syncing = self.plugins.sync(Generation::MAX);
        let _ = timeout(self.settings().convergence_timeout, syncing).await;
    }

    /// Fires an event that nobody wants to wait long for.
    pub async fn fire_briefly(&self, agent: AgentId, payload: HookPayload<'_>) {
        let deadline = self.settings().hook_timeout;
        if timeout(deadline, self.fire(agent, payload)).await.is_err() {
            let message = format!("a plugin's hook was passed over: it took over {deadline:?}");
            self.warn(agent, Warning::new(WarningCode::HookFailed, message));
        }
    }

    /// Fires an event for the plugins in `catalog` that are `due`. Their hooks run together.
    pub async fn fire_some(
        &self,
        agent: AgentId,
        payload: HookPayload<'_>,
        catalog: &Catalog,
        due: impl Fn(&Plugin) -> bool,
    ) -> HookOutput {
        let runs = catalog
            .hooks()
            .filter(|(plugin, hook)| is_for(hook, payload) && due(plugin))
            .map(|(plugin, hook)| self.run_hook(agent, payload, plugin, hook));
        let reactions: Vec<_> = stream::iter(runs).buffered(MAX_PARALLEL).collect().await;
        reactions.into_iter().fold(HookOutput::default(), merge)
    }

    async fn run_hook(
        &self,
        agent: AgentId,
        payload: HookPayload<'_>,
        plugin: &Plugin,
        hook: &CommandHook,
    ) -> HookOutput {
        let (caller, config) = (&self.caller(agent), self.realm.config());
        let firing = HookInvocation {
            plugin,
            hook,
            payload,
            caller,
            access: config.access(self.realm.tenant()),
        };
        let deadline = Duration::from_millis(hook.timeout_ms).min(self.settings().tool_timeout);
        // Earlier hooks may have taken a while, and so may this one.
        let stands = || self.realm.catalog().hooks().any(|(now, _)| now.id == plugin.id);
        let running = async {
            self.check_confinement().await.map_err(|error| error.to_string())?;
            if !stands() {
                return Ok(HookOutput::default());
            }
            self.realm.host.command_hooks.run(firing).await
        };
        let ran = timeout(deadline, running).await;
        if !stands() {
            return HookOutput::default();
        }
        let warn = |code, what: &str| {
            let message = format!("the {} hook of plugin {} {what}", hook.name, plugin.id);
            self.warn(agent, Warning::new(code, message));
        };
        let mut reaction = match ran.unwrap_or_else(|_| Err(format!("it took over {deadline:?}"))) {
            Ok(reaction) => reaction,
            Err(problem) => {
                warn(WarningCode::HookFailed, &format!("was passed over: {problem}"));
                return HookOutput::default();
            }
        };
        reaction
            .notice
            .iter()
            .for_each(|notice| warn(WarningCode::HookNotice, &format!("says: {notice}")));
        reaction
            .end_turn
            .iter()
            .for_each(|why| warn(WarningCode::HookNotice, &format!("ends the turn: {why}")));
        if let HookDecision::Block(why) = &mut reaction.decision {
            *why = format!("{} (plugin {})", inert(why), plugin.id);
        }
        reaction.end_turn =
            reaction.end_turn.map(|why| format!("{} (plugin {})", inert(&why), plugin.id));
        let context = reaction.context.filter(|text| !text.trim().is_empty());
        reaction.context = context.map(|text| {
            format!("{CONTEXT_NOTE}\n{}", plugin_block(&plugin.id, &inert(text.trim())))
        });
        reaction
    }
}

/// A hook's text, unable to pass for a reminder or for another plugin's.
pub fn inert(text: &str) -> String {
    escape_tags(&defuse(text))
}

fn is_for(hook: &CommandHook, payload: HookPayload<'_>) -> bool {
    hook.event.is_some_and(|event| payload.is(event))
}

fn merge(all: HookOutput, next: HookOutput) -> HookOutput {
    HookOutput {
        decision: all.decision.max(next.decision),
        context: all.context.into_iter().chain(next.context).reduce(|a, b| a + "\n\n" + &b),
        arguments: next.arguments.or(all.arguments),
        notice: None,
        end_turn: all.end_turn.or(next.end_turn),
        withholds_result: all.withholds_result || next.withholds_result,
    }
}
