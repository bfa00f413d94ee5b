//! Decides whose approval a call needs, and what the answer means.

use onbook_protocol::{
    AnswerValue, Approver, Effect, Grant, ToolDeclarer, ToolKind, ToolUse, WarningCode,
};

use super::{
    context::{CallContext, Refusal},
    result::NOT_RUN,
};
use crate::{
    guard::guarded,
    mailbox::{AllowedCall, TurnContext, Write},
    ports::{Caller, HookDecision, HookPayload, Verdict},
    prompt::{Tool, escape_untrusted},
};

/// Who can still let a call run, once the policy and the `PreToolUse` hooks have been asked.
#[derive(Debug, PartialEq)]
enum ApprovalAuthority {
    /// It needs no approval.
    Nobody,
    HookOrUser,
    User,
    Admin,
}

/// Hooks can make a call ask, or spare it from asking unless the policy insists. Only the policy
/// can approve a plan in place of the user.
fn authority(
    verdict: &Verdict,
    hooks: &HookDecision,
    is_plan: bool,
    is_granted: bool,
) -> ApprovalAuthority {
    match (verdict, hooks) {
        (Verdict::AskAdmin, _) => ApprovalAuthority::Admin,
        (_, HookDecision::Ask) | (Verdict::Ask, _) => ApprovalAuthority::User,
        (Verdict::Allow, _) => ApprovalAuthority::Nobody,
        _ if is_plan => ApprovalAuthority::User,
        _ if is_granted || *hooks == HookDecision::Allow => ApprovalAuthority::Nobody,
        _ => ApprovalAuthority::HookOrUser,
    }
}

/// Asks the policies and the `PermissionRequest` hooks. `hooks` is what `PreToolUse` decided.
pub async fn needed_approver(
    cx: &CallContext,
    call: &ToolUse,
    hooks: &HookDecision,
    allowed: &AllowedCall,
) -> Result<Option<Approver>, Refusal> {
    let verdict = ask_policies(&cx.turn, &allowed.caller, call).await?;
    let wanted = grant_for(cx, call, allowed);
    let is_granted = call.effect == Effect::Read
        || matches!(allowed.tool, Tool::Client(_, ToolDeclarer::Page))
        || cx.turn.read(move |view, _| view.state.has_grant(&wanted)).await.map_err(|_| NOT_RUN)?;
    let authority = authority(&verdict, hooks, matches!(allowed.tool, Tool::ExitPlan), is_granted);
    if authority == ApprovalAuthority::Nobody {
        return Ok(None);
    }
    let output = cx.ask_hooks(HookPayload::PermissionRequest { call }).await?;
    Ok(match authority {
        ApprovalAuthority::Admin => Some(Approver::Admin),
        ApprovalAuthority::HookOrUser if output.decision == HookDecision::Allow => None,
        _ => Some(Approver::User),
    })
}

/// Fails unless the answer allows the call. Otherwise returns whether that is for always.
pub fn read_answer(
    turn: &TurnContext,
    call: &ToolUse,
    approver: Approver,
    answer: &AnswerValue,
) -> Result<bool, Refusal> {
    let who = if approver == Approver::Admin { "An admin" } else { "The user" };
    let reason = match answer {
        AnswerValue::Allow { always } => return Ok(*always && approver == Approver::User),
        AnswerValue::Abandoned | AnswerValue::TimedOut => {
            return Err(unanswered(turn, call, answer));
        }
        AnswerValue::Reject { reason: Some(reason) } => {
            format!("\nTheir reason: {}", escape_untrusted(reason))
        }
        AnswerValue::Reject { reason: None } | AnswerValue::Result { .. } => String::new(),
    };
    Err(match call.preview.kind {
        ToolKind::SwitchMode => {
            format!("{who} rejected this plan, so plan mode goes on. Ask what to change.{reason}")
        }
        _ => format!(
            "{who} rejected this call, so it was not run. Do not try it another way; ask what they \
             want instead.{reason}"
        ),
    })
}

fn unanswered(turn: &TurnContext, call: &ToolUse, answer: &AnswerValue) -> Refusal {
    let why = match answer {
        AnswerValue::TimedOut => {
            format!("nobody answered within {:?}", turn.link.tenant.settings().permission_timeout)
        }
        _ => "nobody is there to give it".to_owned(),
    };
    refuse(
        turn,
        WarningCode::PermissionUnanswered,
        call,
        &format!("it needs permission, and {why}"),
    )
}

/// Stores that the user allows the call's tool always.
pub async fn grant(cx: &CallContext, call: &ToolUse, allowed: &AllowedCall) -> Result<(), Refusal> {
    if call.effect == Effect::Read {
        return Ok(());
    }
    let stored = cx.turn.link.write(Write::Grant(grant_for(cx, call, allowed))).await;
    stored.map(drop).map_err(|error| format!("The call was not run: {error}"))
}

fn grant_for(cx: &CallContext, call: &ToolUse, allowed: &AllowedCall) -> Grant {
    let plugin = cx.tools.plugin_with_tool(&call.name);
    Grant { tool: call.name.clone(), is_read_only: allowed.is_read_only, plugin }
}

/// The strictest verdict of the runtime's and the tenant's rules and policies. A denial is a
/// refusal.
pub async fn ask_policies(
    turn: &TurnContext,
    caller: &Caller,
    call: &ToolUse,
) -> Result<Verdict, Refusal> {
    let tenant = &turn.link.tenant;
    let snapshot = tenant.snapshot();
    let config = &snapshot.config;
    let policies = [tenant.runtime.config.policy.clone(), config.policy.clone()];
    let mut strictest = Verdict::Usual;
    for rules in [&snapshot.rules().tool_rules, &config.tool_rules] {
        strictest = stricter(strictest, rules.verdict(&call.name))?;
    }
    for policy in policies.iter().flatten() {
        let deciding =
            guarded(tenant.settings().hook_timeout, async { policy.decide(caller, call).await });
        let problem = match turn.cancel.run_until_cancelled(deciding).await.ok_or(NOT_RUN)? {
            Ok(Ok(verdict)) => {
                strictest = stricter(strictest, verdict)?;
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

fn stricter(earlier: Verdict, later: Verdict) -> Result<Verdict, Refusal> {
    match (earlier, later) {
        (_, Verdict::Deny(reason)) => Err(format!("Refused by the host: {reason}")),
        (Verdict::AskAdmin, _) => Ok(Verdict::AskAdmin),
        (Verdict::Usual, later) | (_, later @ (Verdict::Ask | Verdict::AskAdmin)) => Ok(later),
        (earlier, _) => Ok(earlier),
    }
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
            (Verdict::Usual, HookDecision::None, false, false, ApprovalAuthority::HookOrUser),
            (Verdict::Usual, HookDecision::None, false, true, ApprovalAuthority::Nobody),
            (Verdict::Usual, HookDecision::Allow, false, false, ApprovalAuthority::Nobody),
            (Verdict::Usual, HookDecision::Ask, false, true, ApprovalAuthority::User),
            (Verdict::Allow, HookDecision::Ask, false, true, ApprovalAuthority::User),
            (Verdict::Ask, HookDecision::Allow, false, true, ApprovalAuthority::User),
            (Verdict::AskAdmin, HookDecision::Allow, false, true, ApprovalAuthority::Admin),
            (Verdict::Usual, HookDecision::Allow, true, true, ApprovalAuthority::User),
            (Verdict::Allow, HookDecision::None, true, true, ApprovalAuthority::Nobody),
        ];
        for (verdict, hooks, is_plan, is_granted, expected) in cases {
            assert_eq!(
                authority(&verdict, &hooks, is_plan, is_granted),
                expected,
                "{verdict:?} {hooks:?}"
            );
        }
    }
}
