//! A stored conversation as the AI SDK's `UIMessage`s.

use onbook_protocol::{ConversationCall, ConversationItem, ConversationRole, TurnId, TurnSummary};
use serde_json::{Value, json};

use crate::server::v1::web::{answer::CallResult, history::MessageIds};

/// The answers of the turns in `left_out` are left out, and so is the content of files.
pub fn ui_messages(
    items: &[ConversationItem],
    turns: &[TurnSummary],
    left_out: &[TurnId],
) -> Vec<Value> {
    let mut ids = MessageIds::new(turns);
    let mut messages: Vec<Value> = Vec::new();
    // Where the latest assistant's message is. A steering message may come between the steps of a turn.
    let mut answer = None;
    for item in items {
        match item.role {
            ConversationRole::User => {
                let parts = json!([{ "type": "text", "text": item.text }]);
                let metadata = json!({ "files": item.files });
                messages.push(json!({ "id": ids.next(item), "role": "user", "parts": parts, "metadata": metadata }));
            }
            ConversationRole::Assistant
                if item.turn_id.is_none_or(|turn| !left_out.contains(&turn)) =>
            {
                let id =
                    item.turn_id.map_or_else(|| format!("a{}", item.id), |turn| turn.to_string());
                let index = answer
                    .filter(|index: &usize| messages[*index]["id"] == id)
                    .unwrap_or_else(|| {
                        messages.push(json!({ "id": id, "role": "assistant", "parts": [] }));
                        messages.len() - 1
                    });
                answer = Some(index);
                if let Some(parts) = messages[index]["parts"].as_array_mut() {
                    parts.extend(step_parts(item));
                }
            }
            _ => {}
        }
    }
    messages
}

fn step_parts(step: &ConversationItem) -> Vec<Value> {
    let mut parts = vec![json!({ "type": "step-start" })];
    if let Some(text) = &step.reasoning {
        parts.push(json!({ "type": "reasoning", "text": text, "state": "done" }));
    }
    if !step.text.is_empty() {
        parts.push(json!({ "type": "text", "text": step.text, "state": "done" }));
    }
    parts.extend(step.calls.iter().map(call_part));
    parts
}

/// Every call is marked as the server's, so that a page neither runs it nor posts its result again.
fn call_part(call: &ConversationCall) -> Value {
    let mut part = json!({
        "type": format!("tool-{}", call.tool),
        "toolCallId": call.id,
        "input": call.arguments,
        "providerExecuted": true,
    });
    let (state, field, value) = match CallResult::of(call) {
        Some(CallResult::Output(text)) => ("output-available", "output", text.into()),
        Some(CallResult::Denied(_)) => {
            ("output-denied", "approval", json!({ "id": call.id, "approved": false }))
        }
        Some(CallResult::Failure(text)) => ("output-error", "errorText", text.into()),
        None => ("output-error", "errorText", "The call was interrupted.".into()),
    };
    part["state"] = state.into();
    part[field] = value;
    part
}
