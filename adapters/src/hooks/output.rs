//! What a hook's exit code and output ask for, by the rules of its format.

use std::ops::RangeInclusive;

use onbook_actors::{
    SOURCE_BUDGET,
    ports::{HookDecision, HookInvocation, HookOutput, HookPayload},
};
use onbook_protocol::PluginFormat::{Codex, Gemini, Kimi};
use serde_json::Value;

use super::{runner::FinishedCommand, tool_call};
use crate::process::describe;

const NO_REASON: &str = "no reason was given";
/// The most bytes of a failed hook's standard error that its warning quotes.
const MAX_STDERR_BYTES: usize = 1024;
/// What a shell exits with when a signal has killed its command: 128 and the signal's number.
const KILLED: RangeInclusive<i32> = 129..=159;

/// An error means that the hook was killed, or that the shell could not run its command.
pub fn read(
    invocation: HookInvocation<'_>,
    FinishedCommand { status, stdout, stderr }: &FinishedCommand,
) -> Result<HookOutput, String> {
    let ending = || match stderr.trim() {
        "" => describe(*status),
        why => format!("{}: {}", describe(*status), truncate(why, MAX_STDERR_BYTES)),
    };
    let output = match status.code() {
        Some(0) => parse_stdout(invocation, stdout.trim_start_matches('\u{feff}').trim()),
        Some(2) => Ok(HookOutput { decision: block(clip(stderr.trim())), ..HookOutput::default() }),
        None | Some(126 | 127) => return Err(ending()),
        Some(code) if KILLED.contains(&code) => return Err(ending()),
        Some(_) => Err(ending()),
    };
    Ok(match output {
        Ok(output) => restrict(invocation, output),
        Err(failure) => HookOutput { failure: Some(failure), ..HookOutput::default() },
    })
}

fn parse_stdout(invocation: HookInvocation<'_>, stdout: &str) -> Result<HookOutput, String> {
    let format = invocation.plugin.format;
    let is_context = match invocation.payload {
        HookPayload::UserPromptSubmit { .. } => format != Gemini,
        HookPayload::SessionStart { .. } => !matches!(format, Kimi | Gemini),
        _ => false,
    };
    let none = HookOutput::default();
    match serde_json::from_str(stdout) {
        Ok(json @ Value::Object(_)) if format == Kimi => Ok(read_kimi_json(&json, is_context)),
        Ok(json @ Value::Object(_)) => Ok(read_json(invocation, &json)),
        _ if is_context => Ok(HookOutput { context: clip(stdout), ..none }),
        Err(cause) if stdout.starts_with('{') => {
            Err(format!("its output is invalid JSON: {cause}"))
        }
        _ if format == Gemini => Ok(HookOutput { notice: clip(stdout), ..none }),
        _ => Ok(none),
    }
}

fn read_kimi_json(json: &Value, is_context: bool) -> HookOutput {
    let specific = &json["hookSpecificOutput"];
    let message = text(&json["message"]).or_else(|| text(&specific["message"]));
    if specific["permissionDecision"] == "deny" {
        let decision = block(text(&specific["permissionDecisionReason"]).or(message));
        return HookOutput { decision, ..HookOutput::default() };
    }
    HookOutput { context: message.filter(|_| is_context), ..HookOutput::default() }
}

fn read_json(invocation: HookInvocation<'_>, json: &Value) -> HookOutput {
    let format = invocation.plugin.format;
    let specific = &json["hookSpecificOutput"];
    let why = || text(&json["stopReason"]).or_else(|| text(&json["reason"]));
    let mut output = HookOutput {
        decision: decision(invocation, json),
        context: text(&specific["additionalContext"]),
        notice: text(&json["systemMessage"]),
        end_turn: (json["continue"] == false)
            .then(|| why().unwrap_or_else(|| NO_REASON.to_owned())),
        ..HookOutput::default()
    };
    if let HookPayload::PostToolUse { call, .. } = invocation.payload {
        let for_mcp =
            Some(&specific["updatedMCPToolOutput"]).filter(|_| call.name.starts_with("mcp__"));
        let mut updates = [&specific["updatedToolOutput"]].into_iter().chain(for_mcp);
        output.result = updates.find(|update| !update.is_null()).map(result_text);
    }
    let update = &specific[if format == Gemini { "tool_input" } else { "updatedInput" }];
    if let (HookPayload::PreToolUse { call }, Value::Object(update)) = (invocation.payload, update)
    {
        match tool_call::arguments(format, call, invocation.caller.cwd(), update) {
            Ok(arguments) => output.arguments = arguments,
            // Running the original call would run what the hook wanted changed, so it is blocked.
            Err(why) => output.decision = output.decision.max(HookDecision::Block(why)),
        }
    }
    output
}

/// The text of a tool's result, in any of the shapes that tools give it.
fn result_text(result: &Value) -> String {
    let join = |parts: Vec<String>| parts.join("\n").trim_end().to_owned();
    let inner = ["content", "text", "file"].iter().find_map(|key| result.get(key));
    match (result, inner) {
        (Value::String(text), _) => text.clone(),
        (Value::Array(blocks), _) => join(blocks.iter().map(result_text).collect()),
        _ if result["stdout"].is_string() => join(
            ["stdout", "stderr"]
                .map(|key| result[key].as_str().unwrap_or_default().to_owned())
                .into(),
        ),
        (_, Some(inner)) => result_text(inner),
        (_, None) => result.to_string(),
    }
}

fn decision(invocation: HookInvocation<'_>, json: &Value) -> HookDecision {
    let format = invocation.plugin.format;
    let specific = &json["hookSpecificOutput"];
    let parse_decision = |word: &Value, why: &Value, may_allow: bool| match word.as_str() {
        Some("deny" | "block") => block(text(why)),
        Some("ask") => HookDecision::Ask,
        Some("allow" | "approve") if may_allow => HookDecision::Allow,
        _ => HookDecision::None,
    };
    // In Gemini CLI and Codex, "allow" only means that the hook does not object.
    let may_allow = matches!(invocation.payload, HookPayload::PreToolUse { .. })
        && !matches!(format, Gemini | Codex);
    let decision = &specific["decision"];
    let event_specific = match invocation.payload {
        HookPayload::PreToolUse { .. } => parse_decision(
            &specific["permissionDecision"],
            &specific["permissionDecisionReason"],
            may_allow,
        ),
        // An approval that comes with changed arguments does not approve the original call.
        HookPayload::PermissionRequest { .. } => parse_decision(
            &decision["behavior"],
            &decision["message"],
            decision["updatedInput"].is_null(),
        ),
        _ => HookDecision::None,
    };
    event_specific.max(parse_decision(&json["decision"], &json["reason"], may_allow))
}

/// Removes what the format does not let a hook do at this event.
fn restrict(invocation: HookInvocation<'_>, mut output: HookOutput) -> HookOutput {
    use HookPayload::*;
    let format = invocation.plugin.format;
    let can_block = match invocation.payload {
        UserPromptSubmit { .. } | PreToolUse { .. } | Stop { .. } => true,
        PermissionRequest { .. } | PostToolUse { .. } | SubagentStop { .. } => format != Kimi,
        _ => false,
    };
    if !can_block {
        output.end_turn = None;
        if let HookDecision::Block(why) = std::mem::take(&mut output.decision) {
            output.notice = Some(why);
        }
    }
    output.withholds_result =
        matches!(output.decision, HookDecision::Block(_)) && matches!(format, Gemini | Codex);
    output
}

fn block(why: Option<String>) -> HookDecision {
    HookDecision::Block(why.unwrap_or_else(|| NO_REASON.to_owned()))
}

fn text(value: &Value) -> Option<String> {
    clip(value.as_str()?.trim())
}

fn clip(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| truncate(text, SOURCE_BUDGET))
}

fn truncate(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let kept = &text[..text.floor_char_boundary(limit)];
    format!("{kept}\n[cut: the hook wrote {} bytes, and the limit is {limit}]", text.len())
}
