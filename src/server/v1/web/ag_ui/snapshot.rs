//! A stored conversation as AG-UI's messages.
//!
//! A client merges a snapshot into what it has by id, so each message has the id that it was streamed with.

use std::collections::{BTreeMap, HashMap};

use onbook_protocol::{
    CallId, ConversationCall, ConversationItem, ConversationRole, TurnId, TurnSummary,
};
use serde_json::{Value, json};

use crate::server::v1::web::history::MessageIds;

/// Makes `MESSAGES_SNAPSHOT` events for one page.
pub struct SnapshotWriter {
    /// The ids that the page has given its own results, by call.
    result_ids: BTreeMap<String, String>,
}

pub fn is_answer(item: &ConversationItem) -> bool {
    item.role == ConversationRole::Assistant
}

/// The id of the assistant's message for one of a turn's steps.
pub fn step_id(turn: TurnId, number: usize) -> String {
    format!("{turn}-{number}")
}

pub fn reasoning_id(step_id: &str) -> String {
    format!("{step_id}-reasoning")
}

pub fn result_id(call: &CallId) -> String {
    format!("{call}-result")
}

impl SnapshotWriter {
    pub fn new(result_ids: BTreeMap<String, String>) -> Self {
        Self { result_ids }
    }

    /// The content of files is left out.
    pub fn event(&self, items: &[ConversationItem], turns: &[TurnSummary]) -> Value {
        let mut ids = MessageIds::new(turns);
        let mut steps = HashMap::new();
        let mut messages = Vec::new();
        for item in items {
            if item.role == ConversationRole::User {
                messages
                    .push(json!({ "id": ids.next(item), "role": "user", "content": item.text }));
            } else if is_answer(item) {
                let number =
                    *steps.entry(item.turn_id).and_modify(|number| *number += 1).or_insert(0);
                let id = item
                    .turn_id
                    .map_or_else(|| format!("a{}", item.id), |turn| step_id(turn, number));
                self.add_step(&id, item, &mut messages);
            }
        }
        json!({ "type": "MESSAGES_SNAPSHOT", "messages": messages })
    }

    fn add_step(&self, id: &str, step: &ConversationItem, messages: &mut Vec<Value>) {
        if let Some(text) = &step.reasoning {
            messages.push(json!({ "id": reasoning_id(id), "role": "reasoning", "content": text }));
        }
        let mut message = json!({ "id": id, "role": "assistant", "content": step.text });
        if !step.calls.is_empty() {
            message["toolCalls"] = step.calls.iter().map(tool_call).collect();
        }
        messages.push(message);
        for call in &step.calls {
            let Some(result) = &call.result else { continue };
            let id = self
                .result_ids
                .get(call.id.as_str())
                .cloned()
                .unwrap_or_else(|| result_id(&call.id));
            messages.push(
                json!({ "id": id, "role": "tool", "toolCallId": call.id, "content": result.text }),
            );
        }
    }
}

fn tool_call(call: &ConversationCall) -> Value {
    let function = json!({ "name": call.tool, "arguments": call.arguments.to_string() });
    json!({ "id": call.id, "type": "function", "function": function })
}
