//! Gives plugins' hooks their say before and after a call.

use std::sync::Arc;

use onbook_protocol::{Body, Part, Record, Result, ToolCall, ToolUse};

use super::{
    dispatch::{Dispatcher, describe},
    result::{NOT_RUN, tidy_call},
};
use crate::{
    ports::{HookDecision, HookOutput, HookPayload, ToolOutput},
    scope::inert,
};

const WITHHELD: &str = "The call has run, but its result is withheld.";

/// A call as hooks have left it.
pub(super) struct Hooked {
    pub call: ToolCall,
    pub shown: Arc<ToolUse>,
    pub decision: HookDecision,
    pub context: Option<String>,
}

impl Dispatcher<'_> {
    pub(super) async fn before_call(
        &self,
        call: &ToolCall,
        shown: &Arc<ToolUse>,
    ) -> Result<Hooked, String> {
        let HookOutput { decision, context, arguments, .. } =
            self.heed(HookPayload::PreToolUse { call: shown }).await?;
        let Some(arguments) = arguments else {
            return Ok(Hooked { call: call.clone(), shown: shown.clone(), decision, context });
        };
        // The policy and the user are asked about what will really run.
        let call = tidy_call(call.id.clone(), &call.name, arguments);
        let header = self.scope.journal.header();
        match describe(self.find(&call.name), &call, &header.cwd) {
            (_, Some(fault)) => {
                Err(format!("A plugin's hook changed the arguments. {}", inert(&fault)))
            }
            (shown, None) => {
                let changed =
                    format!("A plugin's hook changed the arguments to {}", inert(&call.arguments));
                let context =
                    Some(changed + &context.map(|more| format!("\n{more}")).unwrap_or_default());
                Ok(Hooked { call, shown: shown.into(), decision, context })
            }
        }
    }

    /// Adds what hooks have to say to a call's output.
    pub(super) async fn after_call(&self, hooked: Hooked, output: ToolOutput) -> ToolOutput {
        let (notes, withheld) = self.review(hooked, &output).await;
        let output = if withheld { ToolOutput::error(WITHHELD) } else { output };
        notes.into_iter().fold(output, ToolOutput::text)
    }

    /// The same, for a call whose result could not wait for them. Their words follow it.
    pub(super) async fn after_stored_call(
        &self,
        hooked: Hooked,
        output: &ToolOutput,
    ) -> Result<()> {
        let (notes, _) = self.review(hooked, output).await;
        if notes.is_empty() {
            return Ok(());
        }
        let said = Record::said(self.agent, Body::Synthetic(notes.join("\n").into()));
        self.scope.journal.pen().await?.commit(vec![said]).await
    }

    /// What hooks say of a call that has run, and whether they keep its output from the model.
    async fn review(&self, hooked: Hooked, output: &ToolOutput) -> (Vec<String>, bool) {
        let mut notes = Vec::from_iter(hooked.context);
        if self.scope.realm.catalog().hooks().next().is_none() {
            return (notes, false);
        }
        let result = &output.parts.iter().map(Part::as_str).collect::<Vec<_>>().join("\n");
        let (call, is_error) = (&*hooked.shown, output.is_error);
        let reaction = self.react(HookPayload::PostToolUse { call, result, is_error }).await;
        let HookOutput { decision, context, withholds_result, .. } = reaction.unwrap_or_default();
        if let HookDecision::Block(why) = decision {
            notes.push(format!("A plugin's hook objects: {why}"));
        }
        notes.extend(context);
        (notes, withholds_result)
    }

    /// Fires an event that can refuse the call.
    pub(super) async fn heed(&self, payload: HookPayload<'_>) -> Result<HookOutput, String> {
        match self.react(payload).await.ok_or(NOT_RUN)? {
            HookOutput { decision: HookDecision::Block(why), .. }
            | HookOutput { end_turn: Some(why), .. } => {
                Err(format!("Refused by a plugin's hook: {why}"))
            }
            reaction => Ok(reaction),
        }
    }

    /// `None` if the turn was cancelled first.
    async fn react(&self, payload: HookPayload<'_>) -> Option<HookOutput> {
        let reaction =
            self.cancel.run_until_cancelled(self.scope.fire(self.agent, payload)).await?;
        self.halted.set(self.halted.get() || reaction.end_turn.is_some());
        Some(reaction)
    }
}
