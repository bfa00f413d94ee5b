//! What a hook's exit code and output ask for, by the rules of its format.

use onbook_actors::{
    SOURCE_BUDGET,
    ports::{HookDecision, HookInvocation, HookOutput, HookPayload},
};
use onbook_protocol::PluginFormat::{Codex, Gemini, Kimi};
use serde_json::Value;

use super::{run::Ran, tool};
use crate::process::describe;

const NO_REASON: &str = "no reason was given";
/// The most of a failed hook's errors that its warning repeats, in bytes.
const MAX_COMPLAINT: usize = 1024;

pub fn read(
    firing: HookInvocation<'_>,
    Ran { status, stdout, stderr }: &Ran,
) -> Result<HookOutput, String> {
    let reaction = match (status.code(), stderr.trim()) {
        (Some(0), _) => answer(firing, stdout.trim_start_matches('\u{feff}').trim())?,
        (Some(2), why) => HookOutput { decision: block(clip(why)), ..HookOutput::default() },
        (_, "") => return Err(describe(*status)),
        (_, why) => return Err(format!("{}: {}", describe(*status), cut(why, MAX_COMPLAINT))),
    };
    Ok(limit(firing, reaction))
}

fn answer(firing: HookInvocation<'_>, stdout: &str) -> Result<HookOutput, String> {
    let format = firing.plugin.format;
    let is_context = match firing.payload {
        HookPayload::UserPromptSubmit { .. } => format != Gemini,
        HookPayload::SessionStart { .. } => !matches!(format, Kimi | Gemini),
        _ => false,
    };
    let none = HookOutput::default();
    match serde_json::from_str(stdout) {
        Ok(json @ Value::Object(_)) if format == Kimi => Ok(kimi(&json, is_context)),
        Ok(json @ Value::Object(_)) => Ok(others(firing, &json)),
        _ if is_context => Ok(HookOutput { context: clip(stdout), ..none }),
        Err(cause) if stdout.starts_with('{') => Err(format!("its output is broken JSON: {cause}")),
        _ if format == Gemini => Ok(HookOutput { notice: clip(stdout), ..none }),
        _ => Ok(none),
    }
}

fn kimi(json: &Value, is_context: bool) -> HookOutput {
    let specific = &json["hookSpecificOutput"];
    let message = text(&json["message"]).or_else(|| text(&specific["message"]));
    if specific["permissionDecision"] == "deny" {
        let decision = block(text(&specific["permissionDecisionReason"]).or(message));
        return HookOutput { decision, ..HookOutput::default() };
    }
    HookOutput { context: message.filter(|_| is_context), ..HookOutput::default() }
}

fn others(firing: HookInvocation<'_>, json: &Value) -> HookOutput {
    let (format, specific) = (firing.plugin.format, &json["hookSpecificOutput"]);
    let why = || text(&json["stopReason"]).or_else(|| text(&json["reason"]));
    let mut reaction = HookOutput {
        decision: decision(firing, json),
        context: text(&specific["additionalContext"]),
        notice: text(&json["systemMessage"]),
        end_turn: (json["continue"] == false)
            .then(|| why().unwrap_or_else(|| NO_REASON.to_owned())),
        ..HookOutput::default()
    };
    let update = &specific[if format == Gemini { "tool_input" } else { "updatedInput" }];
    if let (HookPayload::PreToolUse { call }, Value::Object(update)) = (firing.payload, update) {
        match tool::arguments(format, call, firing.caller.cwd(), update) {
            Ok(arguments) => reaction.arguments = arguments,
            // To run the call as it was would be to run what the hook did not want.
            Err(why) => reaction.decision = reaction.decision.max(HookDecision::Block(why)),
        }
    }
    reaction
}

fn decision(firing: HookInvocation<'_>, json: &Value) -> HookDecision {
    let (format, specific) = (firing.plugin.format, &json["hookSpecificOutput"]);
    let weigh = |word: &Value, why: &Value, may_allow: bool| match word.as_str() {
        Some("deny" | "block") => block(text(why)),
        Some("ask") => HookDecision::Ask,
        Some("allow" | "approve") if may_allow => HookDecision::Allow,
        _ => HookDecision::None,
    };
    // To Gemini CLI and Codex, allowing a call only means having nothing against it.
    let may_allow = matches!(firing.payload, HookPayload::PreToolUse { .. })
        && !matches!(format, Gemini | Codex);
    let decision = &specific["decision"];
    let particular = match firing.payload {
        HookPayload::PreToolUse { .. } => {
            weigh(&specific["permissionDecision"], &specific["permissionDecisionReason"], may_allow)
        }
        // Leave for other arguments is no leave for these.
        HookPayload::PermissionRequest { .. } => {
            weigh(&decision["behavior"], &decision["message"], decision["updatedInput"].is_null())
        }
        _ => HookDecision::None,
    };
    particular.max(weigh(&json["decision"], &json["reason"], may_allow))
}

/// Takes away what the format does not let a hook do at this event.
fn limit(firing: HookInvocation<'_>, mut reaction: HookOutput) -> HookOutput {
    use HookPayload::*;
    let format = firing.plugin.format;
    let has_a_say = match firing.payload {
        UserPromptSubmit { .. } | PreToolUse { .. } | Stop { .. } => true,
        PermissionRequest { .. } | PostToolUse { .. } | SubagentStop { .. } => format != Kimi,
        _ => false,
    };
    if !has_a_say {
        reaction.end_turn = None;
        if let HookDecision::Block(why) = std::mem::take(&mut reaction.decision) {
            reaction.notice = Some(why);
        }
    }
    reaction.withholds_result =
        matches!(reaction.decision, HookDecision::Block(_)) && matches!(format, Gemini | Codex);
    reaction
}

fn block(why: Option<String>) -> HookDecision {
    HookDecision::Block(why.unwrap_or_else(|| NO_REASON.to_owned()))
}

fn text(value: &Value) -> Option<String> {
    clip(value.as_str()?.trim())
}

fn clip(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| cut(text, SOURCE_BUDGET))
}

fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let kept = &text[..text.floor_char_boundary(limit)];
    format!("{kept}\n[cut: the hook wrote {} bytes, and the limit is {limit}]", text.len())
}
