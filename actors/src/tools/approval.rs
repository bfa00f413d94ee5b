//! Decides whether a call needs the user's approval, and what the answer means.

use onbook_protocol::{Approval, Effect, Grant, ToolUse, WarningCode};

use super::{
    context::{CallContext, Refusal},
    result::NOT_RUN,
};
use crate::{
    guard::guarded,
    mailbox::{AllowedCall, InputAnswer, TurnContext, Write},
    ports::{Caller, HookDecision, HookPayload, Verdict},
    prompt::Tool,
};

const REJECTED: &str = "The user rejected this call, so it was not run. Do not try it another way; \
    ask what they want instead.";
const PLAN_REJECTED: &str =
    "The user rejected this plan, so plan mode goes on. Ask what to change.";

/// Who can still let a call run, once the policy and the `PreToolUse` hooks have been asked.
#[derive(Debug, PartialEq)]
enum Approver {
    /// It needs no approval.
    Nobody,
    HookOrUser,
    User,
}

/// Hooks can make a call ask, or spare it from asking unless the policy insists. Only the policy
/// can approve a plan in place of the user.
fn approver(verdict: &Verdict, hooks: &HookDecision, is_plan: bool, is_granted: bool) -> Approver {
    match (verdict, hooks) {
        (_, HookDecision::Ask) | (Verdict::Ask, _) => Approver::User,
        (Verdict::Allow, _) => Approver::Nobody,
        _ if is_plan => Approver::User,
        _ if is_granted || *hooks == HookDecision::Allow => Approver::Nobody,
        _ => Approver::HookOrUser,
    }
}

/// Asks the policies and the `PermissionRequest` hooks. `hooks` is what `PreToolUse` decided.
pub async fn needs_user(
    cx: &CallContext,
    call: &ToolUse,
    hooks: &HookDecision,
    allowed: &AllowedCall,
) -> Result<bool, Refusal> {
    let verdict = ask_policies(&cx.turn, &allowed.caller, call).await?;
    let wanted = grant_for(cx, call, allowed);
    let is_granted = call.effect == Effect::Read
        || cx.turn.read(move |view, _| view.state.has_grant(&wanted)).await.map_err(|_| NOT_RUN)?;
    let approver = approver(&verdict, hooks, matches!(allowed.tool, Tool::ExitPlan), is_granted);
    if approver == Approver::Nobody {
        return Ok(false);
    }
    let output = cx.ask_hooks(HookPayload::PermissionRequest { call }).await?;
    Ok(approver == Approver::User || output.decision != HookDecision::Allow)
}

/// Acts on the answer to a request for permission. `None` is a cancelled turn.
pub async fn apply_answer(
    cx: &CallContext,
    call: &ToolUse,
    allowed: &AllowedCall,
    answer: Option<InputAnswer>,
) -> Result<(), Refusal> {
    let turn = &cx.turn;
    let is_plan = matches!(allowed.tool, Tool::ExitPlan);
    let unanswered = |why: &str| refuse(turn, WarningCode::PermissionUnanswered, call, why);
    // A client that cancels also closes its question, and that is not a rejection.
    match answer.filter(|_| !turn.cancel.is_cancelled()).ok_or(NOT_RUN)? {
        InputAnswer::Given(Approval::AllowAlways) if call.effect != Effect::Read => {
            let stored = turn.link.write(Write::Grant(grant_for(cx, call, allowed))).await;
            stored.map(drop).map_err(|error| format!("The call was not run: {error}"))
        }
        InputAnswer::Given(Approval::AllowOnce | Approval::AllowAlways) => Ok(()),
        InputAnswer::Given(_) => Err(if is_plan { PLAN_REJECTED } else { REJECTED }.to_owned()),
        InputAnswer::Abandoned => {
            Err(unanswered("it needs permission, and nobody is there to give it"))
        }
        InputAnswer::TimedOut => {
            let limit = turn.link.tenant.settings().permission_timeout;
            Err(unanswered(&format!("it needs permission, and nobody answered within {limit:?}")))
        }
    }
}

fn grant_for(cx: &CallContext, call: &ToolUse, allowed: &AllowedCall) -> Grant {
    let plugin = cx.tools.plugin_with_tool(&call.name);
    Grant { tool: call.name.clone(), is_read_only: allowed.is_read_only, plugin }
}

/// The stricter verdict of the runtime's policy and the tenant's. A denial is a refusal.
async fn ask_policies(
    turn: &TurnContext,
    caller: &Caller,
    call: &ToolUse,
) -> Result<Verdict, Refusal> {
    let tenant = &turn.link.tenant;
    let policies = [tenant.runtime.config.policy.clone(), tenant.snapshot().config.policy.clone()];
    let mut strictest = Verdict::Usual;
    for policy in policies.iter().flatten() {
        let deciding =
            guarded(tenant.settings().hook_timeout, async { policy.decide(caller, call).await });
        let problem = match turn.cancel.run_until_cancelled(deciding).await.ok_or(NOT_RUN)? {
            Ok(Ok(Verdict::Deny(reason))) => return Err(format!("Refused by the host: {reason}")),
            Ok(Ok(verdict)) => {
                if strictest == Verdict::Usual || verdict == Verdict::Ask {
                    strictest = verdict;
                }
                continue;
            }
            Ok(Err(error)) => format!("failed: {error}"),
            Err(error) => error.to_string(),
        };
        return Err(refuse(
            turn,
            WarningCode::PolicyFailed,
            call,
            &format!("the host's policy {problem}"),
        ));
    }
    Ok(strictest)
}

/// Warns the user that a call was refused for a timeout, a failure or the lack of a listener.
/// Returns the text for the model.
fn refuse(turn: &TurnContext, code: WarningCode, call: &ToolUse, why: &str) -> Refusal {
    let message = format!("`{}` was not run because {why}", call.name);
    turn.warn(code, &message);
    format!("Refused: {message}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_can_add_or_spare_a_question_and_only_the_policy_can_approve_a_plan() {
        // The verdict, the hooks' decision, whether it is a plan, and whether it is allowed always.
        let cases = [
            (Verdict::Usual, HookDecision::None, false, false, Approver::HookOrUser),
            (Verdict::Usual, HookDecision::None, false, true, Approver::Nobody),
            (Verdict::Usual, HookDecision::Allow, false, false, Approver::Nobody),
            (Verdict::Usual, HookDecision::Ask, false, true, Approver::User),
            (Verdict::Allow, HookDecision::Ask, false, true, Approver::User),
            (Verdict::Ask, HookDecision::Allow, false, true, Approver::User),
            (Verdict::Usual, HookDecision::Allow, true, true, Approver::User),
            (Verdict::Allow, HookDecision::None, true, true, Approver::Nobody),
        ];
        for (verdict, hooks, is_plan, is_granted, expected) in cases {
            assert_eq!(
                approver(&verdict, &hooks, is_plan, is_granted),
                expected,
                "{verdict:?} {hooks:?}"
            );
        }
    }
}
