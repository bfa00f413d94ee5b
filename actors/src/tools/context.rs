//! What the calls of one step share.

use std::cell::{Cell, RefCell};

use onbook_protocol::{Hash, Plugin, ToolUse, Usage, WarningCode};

use super::result::NOT_RUN;
use crate::{
    hooks,
    mailbox::TurnContext,
    plugins::mcp::StepTools,
    ports::{HookDecision, HookOutput, HookPayload},
};

/// Why a call does not run, in words for the model.
pub type Refusal = String;

pub struct CallContext {
    pub turn: TurnContext,
    pub tools: StepTools,
    /// Whether a hook has asked for the turn to end.
    pub ends_turn: Cell<bool>,
    pub subagent_usage: Cell<Usage>,
    /// For each call that has failed, a hash of its name, its arguments and its result.
    pub failures: RefCell<Vec<Hash>>,
}

impl CallContext {
    /// Runs the hooks for an event. `None` if the turn was cancelled first.
    pub async fn run_hooks(&self, payload: HookPayload<'_>) -> Option<HookOutput> {
        self.until_cancelled(hooks::run(&self.turn.link, self.turn.agent, payload)).await
    }

    /// Runs the hooks for an event at which they can refuse the call.
    pub async fn ask_hooks(&self, payload: HookPayload<'_>) -> Result<HookOutput, Refusal> {
        unless_refused(self.run_hooks(payload).await)
    }

    /// Runs the `PreToolUse` hooks of the plugins that are not in `checked_by`, and adds them to it.
    pub async fn ask_new_guards(
        &self,
        call: &ToolUse,
        checked_by: &mut Vec<Hash>,
    ) -> Result<HookOutput, Refusal> {
        let TurnContext { link, agent, .. } = &self.turn;
        let payload = HookPayload::PreToolUse { call };
        if !hooks::exist(link, payload) {
            return Ok(HookOutput::default());
        }
        self.sync_catalog().await?;
        let catalog = link.tenant.snapshot().catalog.clone();
        let is_due = |plugin: &Plugin| !checked_by.contains(&plugin.revision());
        let running = Box::pin(hooks::run_for_plugins(link, *agent, payload, &catalog, is_due));
        let output = unless_refused(self.until_cancelled(running).await)?;
        checked_by.extend(catalog.hooks().map(|(plugin, _)| plugin.revision()));
        checked_by.sort();
        checked_by.dedup();
        Ok(output)
    }

    async fn until_cancelled(&self, hooks: impl Future<Output = HookOutput>) -> Option<HookOutput> {
        let output = self.turn.cancel.run_until_cancelled(hooks).await?;
        self.ends_turn.update(|ends| ends || output.end_turn.is_some());
        Some(output)
    }

    /// No call may run unless this succeeds, since another process may have added a hook that refuses it.
    pub async fn sync_catalog(&self) -> Result<(), Refusal> {
        let checking = self.turn.cancel.run_until_cancelled(self.turn.link.sync_catalog());
        checking.await.ok_or(NOT_RUN)?.map_err(|cause| {
            let message = format!("no tool runs until the plugins can be read: {cause}");
            self.turn.warn(WarningCode::PluginStateUnavailable, message);
            "Refused: the host could not check its rules for this call, so it was not run."
                .to_owned()
        })
    }
}

fn unless_refused(output: Option<HookOutput>) -> Result<HookOutput, Refusal> {
    match output.ok_or(NOT_RUN)? {
        HookOutput { decision: HookDecision::Block(why), .. }
        | HookOutput { end_turn: Some(why), .. } => {
            Err(format!("Refused by a plugin's hook: {why}"))
        }
        output => Ok(output),
    }
}
