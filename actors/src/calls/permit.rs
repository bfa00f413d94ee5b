//! Gets leave for a call: from the host's policy, or else from whoever is listening.

use std::sync::Arc;

use onbook_protocol::{
    Approval, Effect, Event, Permission, Record, SessionState, ToolUse, Warning, WarningCode,
};
use tokio::{sync::oneshot, time::timeout};

use super::{
    dispatch::{Admitted, Dispatcher},
    result::NOT_RUN,
};
use crate::{
    host::guarded,
    ports::{HookDecision, HookPayload, Policy, Verdict},
    prompt::Tool,
};

const REJECTED: &str = "The user rejected this call, so it was not run. Do not try it another way; \
    ask what they want instead.";
const PLAN_REJECTED: &str =
    "The user rejected this plan, so plan mode goes on. Ask what to change.";

impl Dispatcher<'_> {
    /// The `hooks` can make a call ask, or spare it from asking unless the policy insists. Only
    /// the policy can approve a plan in place of the user.
    pub(super) async fn permit(
        &self,
        call: &Arc<ToolUse>,
        hooks: &HookDecision,
        admitted: &Admitted,
    ) -> Result<(), String> {
        let is_plan = matches!(admitted.tool, Tool::ExitPlan);
        // Leave to run a tool that is held to reading is no leave to run it freely.
        let grant = format!("{}{}", call.name, if admitted.read_only { " read-only" } else { "" });
        let is_known = || {
            let allowed = |state: &SessionState| {
                state.allowed.iter().any(|tool| **tool == *call.name || **tool == *grant)
            };
            call.effect == Effect::Read || self.scope.journal.read(allowed)
        };
        let may_skip_user = match self.consult_policy(call).await? {
            Verdict::Allow if *hooks != HookDecision::Ask => return Ok(()),
            Verdict::Deny(reason) => return Err(format!("Refused by the host: {reason}")),
            verdict => verdict == Verdict::Usual && !is_plan && *hooks != HookDecision::Ask,
        };
        if may_skip_user && (*hooks == HookDecision::Allow || is_known()) {
            return Ok(());
        }
        if self.heed(HookPayload::PermissionRequest { call }).await?.decision == HookDecision::Allow
            && may_skip_user
        {
            return Ok(());
        }
        let proposed = self.with_proposal(&admitted.tool, call).await;
        let notifying = self.scope.fire_briefly(self.agent, HookPayload::Notification { call });
        let (answer, _) =
            tokio::join!(biased; self.ask(&proposed), self.cancel.run_until_cancelled(notifying));
        self.hear_of_changes().await;
        match answer? {
            Approval::AllowAlways if !is_plan && !is_known() => self.remember(&grant).await,
            Approval::AllowOnce | Approval::AllowAlways => Ok(()),
            _ => Err(if is_plan { PLAN_REJECTED } else { REJECTED }.to_owned()),
        }
    }

    async fn consult_policy(&self, call: &ToolUse) -> Result<Verdict, String> {
        let realm = &self.scope.realm;
        let mut strictest = Verdict::Usual;
        for policy in [realm.host.policy.clone(), realm.config().policy.clone()].iter().flatten() {
            match self.ask_policy(&**policy, call).await? {
                denied @ Verdict::Deny(_) => return Ok(denied),
                verdict if strictest == Verdict::Usual || verdict == Verdict::Ask => {
                    strictest = verdict
                }
                _ => {}
            }
        }
        Ok(strictest)
    }

    async fn ask_policy(&self, policy: &dyn Policy, call: &ToolUse) -> Result<Verdict, String> {
        let (caller, deadline) =
            (self.scope.caller(self.agent), self.scope.settings().hook_timeout);
        let deciding = guarded(deadline, async { policy.decide(&caller, call).await });
        let problem = match self.cancel.run_until_cancelled(deciding).await {
            None => return Err(NOT_RUN.to_owned()),
            Some(Ok(Ok(verdict))) => return Ok(verdict),
            Some(Ok(Err(error))) => format!("failed: {error}"),
            Some(Err(mishap)) => mishap.to_string(),
        };
        Err(self.refuse(WarningCode::PolicyFailed, call, &format!("the host's policy {problem}")))
    }

    async fn ask(&self, call: &Arc<ToolUse>) -> Result<Approval, String> {
        let (answer, answered) = oneshot::channel();
        self.emit(Event::Permission(Permission::new(call.clone(), |word| _ = answer.send(word))));
        let deadline = self.scope.settings().permission_timeout;
        let problem = match self.cancel.run_until_cancelled(timeout(deadline, answered)).await {
            // A client that cancels also closes its question, and that is no rejection.
            _ if self.cancel.is_cancelled() => return Err(NOT_RUN.to_owned()),
            Some(Ok(Ok(approval))) => return Ok(approval),
            Some(Err(_)) => format!("it needs permission, and nobody answered within {deadline:?}"),
            _ => "it needs permission, and nobody is there to give it".to_owned(),
        };
        Err(self.refuse(WarningCode::PermissionUnanswered, call, &problem))
    }

    async fn remember(&self, tool: &str) -> Result<(), String> {
        let allowed = vec![Record::ToolAllowed { tool: tool.into() }];
        let stored = async { self.scope.journal.pen().await?.commit(allowed).await };
        stored.await.map_err(|error| format!("The call was not run: {error}"))
    }

    /// Tells the user of a refusal that was nobody's decision, and gives the model's version.
    fn refuse(&self, code: WarningCode, call: &ToolUse, why: &str) -> String {
        let message = format!("`{}` was not run because {why}", call.name);
        self.scope.warn(self.agent, Warning::new(code, &message));
        format!("Refused: {message}.")
    }
}
