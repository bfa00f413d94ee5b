//! The JSON that a hook reads on its standard input.

use onbook_actors::ports::{HookInvocation, HookPayload};
use onbook_protocol::{
    AgentId,
    PluginFormat::{self, Codex, Gemini, Kimi},
    ToolUse,
};
use serde_json::{Value, json};

use super::tool_call;

pub fn write(invocation: HookInvocation<'_>) -> String {
    let HookInvocation { plugin, hook, payload, caller, .. } = invocation;
    let format = plugin.format;
    let cwd = caller.cwd();
    let mut all = serde_json::Map::new();
    let mut add = |fields| {
        if let Value::Object(fields) = fields {
            all.extend(fields);
        }
    };
    add(json!({
        "hook_event_name": hook.name,
        "session_id": caller.session().as_str(),
        "cwd": cwd.to_string_lossy(),
    }));
    // Onbook has no transcript file, but hooks expect the key.
    let mode = if *caller.mode() == "plan" { "plan" } else { "default" };
    add(match format {
        Kimi => Value::Null,
        Gemini => json!({ "transcript_path": "", "timestamp": jiff::Timestamp::now().to_string() }),
        Codex => json!({ "transcript_path": null, "permission_mode": mode }),
        _ => json!({ "transcript_path": "", "permission_mode": mode }),
    });
    if caller.agent() != AgentId::MAIN {
        add(json!({ "agent_id": caller.agent().to_string() }));
    }
    if let Some(call) = call(payload) {
        let names = tool_call::names(plugin, &call.name);
        let input = tool_call::input(format, call, cwd);
        add(json!({ "tool_name": names.first(), "tool_input": input }));
        add(match format {
            Kimi => json!({ "tool_call_id": call.id.as_str() }),
            Gemini => Value::Null,
            _ => json!({ "tool_use_id": call.id.as_str() }),
        });
    }
    add(event_fields(invocation));
    Value::from(all).to_string() + "\n"
}

/// The call that the event's hooks are matched by.
pub fn call(payload: HookPayload<'_>) -> Option<&ToolUse> {
    match payload {
        HookPayload::PreToolUse { call }
        | HookPayload::PermissionRequest { call }
        | HookPayload::PostToolUse { call, .. } => Some(call),
        _ => None,
    }
}

pub fn end_reason(format: PluginFormat) -> &'static str {
    if matches!(format, Kimi | Gemini) { "exit" } else { "other" }
}

pub fn notification_type(format: PluginFormat) -> &'static str {
    if format == Gemini { "ToolPermission" } else { "permission_prompt" }
}

fn event_fields(invocation: HookInvocation<'_>) -> Value {
    use HookPayload::*;
    let format = invocation.plugin.format;
    match (invocation.payload, format) {
        (SessionStart { source }, _) => json!({ "source": source }),
        (SessionEnd, _) => json!({ "reason": end_reason(format) }),
        (UserPromptSubmit { prompt }, Kimi) => {
            json!({ "prompt": [{ "type": "text", "text": prompt }] })
        }
        (UserPromptSubmit { prompt }, _) => json!({ "prompt": prompt }),
        (PreToolUse { .. } | PermissionRequest { .. }, _) => Value::Null,
        (Notification { call }, _) => json!({
            "notification_type": notification_type(format),
            "message": format!("Permission is needed: {}", call.preview.title),
            "details": { "tool_name": tool_call::names(invocation.plugin, &call.name).first() },
        }),
        (PostToolUse { call, result, is_error }, _) => {
            tool_result_fields(invocation, call, result, is_error)
        }
        (Stop { again, .. }, Kimi) => json!({ "stop_hook_active": again }),
        (Stop { answer, again }, Gemini) => {
            json!({ "prompt_response": answer, "stop_hook_active": again })
        }
        (Stop { answer, again }, _) => {
            json!({ "last_assistant_message": answer, "stop_hook_active": again })
        }
        (StopFailure { code, error }, Kimi) => {
            json!({ "error_type": code, "error_message": error })
        }
        (StopFailure { code, error }, _) => json!({ "error": code, "error_details": error }),
        (Interrupt, _) => json!({ "reason": "cancelled" }),
        (SubagentStart { profile, prompt }, Kimi) => {
            json!({ "agent_name": profile, "prompt": prompt })
        }
        (SubagentStart { profile, .. }, _) => json!({ "agent_type": profile }),
        (SubagentStop { profile, answer, .. }, Kimi) => {
            json!({ "agent_name": profile, "response": answer })
        }
        (SubagentStop { profile, answer, again }, _) => json!({
            "agent_type": profile,
            "last_assistant_message": answer,
            "stop_hook_active": again,
        }),
        (PreCompact { trigger }, _) | (PostCompact { trigger, .. }, Kimi | Codex) => {
            json!({ "trigger": trigger })
        }
        (PostCompact { trigger, summary }, _) => {
            json!({ "trigger": trigger, "compact_summary": summary })
        }
    }
}

fn tool_result_fields(
    invocation: HookInvocation<'_>,
    call: &ToolUse,
    result: &str,
    is_error: bool,
) -> Value {
    let response = match (invocation.plugin.format, call.name.as_str()) {
        (Kimi, _) if is_error => return json!({ "error": { "message": result } }),
        (Kimi, _) => return json!({ "tool_output": result }),
        (Gemini, _) if is_error => {
            json!({ "llmContent": result, "returnDisplay": result, "error": { "message": result } })
        }
        (Gemini, _) => json!({ "llmContent": result, "returnDisplay": result }),
        (Codex, _) => result.into(),
        _ if is_error => return json!({ "error": result }),
        (_, "shell") => json!({ "stdout": result, "stderr": "", "interrupted": false }),
        (format, "write" | "edit") => {
            let input = tool_call::input(format, call, invocation.caller.cwd());
            json!({ "filePath": input.get("file_path"), "success": true })
        }
        _ => result.into(),
    };
    json!({ "tool_response": response })
}
