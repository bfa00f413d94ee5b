//! Encodes an answer as the events of the Responses API.

use serde_json::{Value, json};

use super::wire::{Answer, Block, halves};

pub fn events(answer: &Answer) -> Vec<Value> {
    let mut response = json!({
        "id": "resp_mock", "object": "response", "created_at": 0, "model": "mock", "output": [],
        "status": "in_progress", "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    });
    let mut events = vec![json!({"type": "response.created", "response": response})];
    let mut output = Vec::new();
    for (index, block) in answer.blocks.iter().enumerate() {
        let (start, updates, end) = item(block, index);
        let item_event = |kind, item| json!({"type": kind, "output_index": index, "item": item});
        events.push(item_event("response.output_item.added", start));
        for mut update in updates {
            update["output_index"] = index.into();
            update["item_id"] = end["id"].clone();
            events.push(update);
        }
        events.push(item_event("response.output_item.done", end.clone()));
        output.push(end);
    }
    response["output"] = output.into();
    response["status"] = "completed".into();
    if let Some([input, cached, output]) = answer.usage {
        response["usage"] = json!({
            "input_tokens": input,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input.saturating_add(output),
        });
    }
    events.push(json!({"type": "response.completed", "response": response}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

/// An item as it starts, the events that fill it, and the item as it ends.
fn item(block: &Block, index: usize) -> (Value, Vec<Value>, Value) {
    match block {
        Block::Thinking { text, signature } => {
            let start = json!({"type": "reasoning", "id": format!("rs_{index}"), "summary": []});
            let part = |text| json!({"type": "summary_text", "text": text});
            let updates = vec![
                json!({"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part("")}),
                json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": text}),
            ];
            let mut end = start.clone();
            end["summary"] = json!([part(text)]);
            end["encrypted_content"] = json!(signature);
            (start, updates, end)
        }
        Block::Text(text) => {
            let start = json!({
                "type": "message", "id": format!("msg_{index}"), "role": "assistant",
                "status": "in_progress", "content": [],
            });
            let part = |text| json!({"type": "output_text", "text": text, "annotations": []});
            let added = json!({"type": "response.content_part.added", "content_index": 0, "part": part("")});
            let word = |word| {
                json!({
                    "type": "response.output_text.delta", "content_index": 0, "delta": word,
                    "logprobs": [],
                })
            };
            let mut end = start.clone();
            end["content"] = json!([part(text)]);
            end["status"] = "completed".into();
            (start, [added].into_iter().chain(text.split_inclusive(' ').map(word)).collect(), end)
        }
        Block::Call { id, name, arguments } => {
            let start = json!({
                "type": "function_call", "id": format!("fc_{index}"), "name": name, "arguments": "",
                "call_id": id.clone().unwrap_or_else(|| format!("call_{index}")),
            });
            let more =
                |piece| json!({"type": "response.function_call_arguments.delta", "delta": piece});
            let mut end = start.clone();
            end["arguments"] = json!(arguments);
            (start, halves(arguments).map(more).into(), end)
        }
    }
}
