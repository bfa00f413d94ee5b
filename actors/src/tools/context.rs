//! What the calls of one step share.

use std::cell::{Cell, RefCell};

use onbook_protocol::{Hash, Usage, WarningCode};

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
        let running = hooks::run(&self.turn.link, self.turn.agent, payload);
        let output = self.turn.cancel.run_until_cancelled(running).await?;
        self.ends_turn.update(|ends| ends || output.end_turn.is_some());
        Some(output)
    }

    /// Runs the hooks for an event at which they can refuse the call.
    pub async fn ask_hooks(&self, payload: HookPayload<'_>) -> Result<HookOutput, Refusal> {
        match self.run_hooks(payload).await.ok_or(NOT_RUN)? {
            HookOutput { decision: HookDecision::Block(why), .. }
            | HookOutput { end_turn: Some(why), .. } => {
                Err(format!("Refused by a plugin's hook: {why}"))
            }
            output => Ok(output),
        }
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
