//! Encodes an answer as the frames of any API.

use serde_json::{Value, json};

use super::{Api, responses_wire};

#[derive(Clone, Default)]
pub struct Answer {
    pub blocks: Vec<Block>,
    /// Input, cached input and output tokens.
    pub usage: Option<[u64; 3]>,
}

#[derive(Clone)]
pub enum Block {
    Thinking { text: String, signature: String },
    Text(String),
    Call { id: Option<String>, name: String, arguments: String },
}

impl Answer {
    /// The chunks of the response. The first chunk ends with the first content delta.
    pub fn chunks(&self, api: Api) -> Vec<String> {
        match api {
            Api::OpenAi => self.completion().iter().map(|frame| data(frame)).collect(),
            Api::Responses => event_chunks(&responses_wire::events(self)),
            Api::Anthropic => event_chunks(&self.message()),
        }
    }

    fn completion(&self) -> Vec<String> {
        let mut frames = Vec::new();
        let mut calls = 0;
        for block in &self.blocks {
            match block {
                Block::Thinking { text, .. } => {
                    frames.push(delta_frame(json!({"reasoning_content": text})));
                }
                Block::Text(text) => frames.extend(text.split_inclusive(' ').map(text_frame)),
                Block::Call { id, name, arguments } => {
                    let id = id.clone().unwrap_or_else(|| format!("call_{calls}"));
                    let function = json!({"name": name, "arguments": ""});
                    let start =
                        json!({"index": calls, "id": id, "type": "function", "function": function});
                    let more = |piece| json!({"index": calls, "function": {"arguments": piece}});
                    let fragments = [start].into_iter().chain(halves(arguments).map(more));
                    frames.extend(fragments.map(|call| delta_frame(json!({"tool_calls": [call]}))));
                    calls += 1;
                }
            }
        }
        frames.push(finish_frame(if calls > 0 { "tool_calls" } else { "stop" }));
        frames.extend(self.usage.map(usage_frame));
        frames.push("[DONE]".into());
        frames
    }

    fn message(&self) -> Vec<Value> {
        let usage = self.usage.map(|[input, cached, _]| {
            json!({
                "input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": 0,
            })
        });
        let message = json!({
            "id": "msg_mock", "type": "message", "role": "assistant", "model": "mock",
            "content": [], "usage": usage,
        });
        let mut events = vec![json!({"type": "message_start", "message": message})];
        let mut reason = "end_turn";
        for (index, block) in self.blocks.iter().enumerate() {
            let (start, deltas) = match block {
                Block::Thinking { text, signature } => (
                    json!({"type": "thinking", "thinking": "", "signature": ""}),
                    vec![
                        json!({"type": "thinking_delta", "thinking": text}),
                        json!({"type": "signature_delta", "signature": signature}),
                    ],
                ),
                Block::Text(text) => {
                    let word = |word| json!({"type": "text_delta", "text": word});
                    let words = text.split_inclusive(' ').map(word).collect();
                    (json!({"type": "text", "text": ""}), words)
                }
                Block::Call { id, name, arguments } => {
                    reason = "tool_use";
                    let id = id.clone().unwrap_or_else(|| format!("toolu_{index}"));
                    let more = |piece| json!({"type": "input_json_delta", "partial_json": piece});
                    let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
                    (start, halves(arguments).map(more).into())
                }
            };
            events.extend(block_events(index, start, deltas));
        }
        let usage = self.usage.map(|[.., output]| json!({"output_tokens": output}));
        let delta = json!({"stop_reason": reason});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        events
    }
}

fn event_chunks(events: &[Value]) -> Vec<String> {
    let is_delta = |event: &Value| event["type"].as_str().is_some_and(|it| it.ends_with("delta"));
    let (first, rest) = events.split_at(events.iter().position(is_delta).map_or(1, |at| at + 1));
    [first.iter().map(event).collect()].into_iter().chain(rest.iter().map(event)).collect()
}

pub(super) fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

pub fn data(frame: &str) -> String {
    format!("data: {frame}\n\n")
}

/// An event of the Messages or Responses API.
pub fn event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or("message"))
}

/// The events of one block of the Messages API.
pub fn block_events(
    index: usize,
    start: Value,
    deltas: impl IntoIterator<Item = Value>,
) -> Vec<Value> {
    let more = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let start = json!({"type": "content_block_start", "index": index, "content_block": start});
    let stop = json!({"type": "content_block_stop", "index": index});
    [start].into_iter().chain(deltas.into_iter().map(more)).chain([stop]).collect()
}

fn chunk(choices: Value) -> Value {
    json!({
        "id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 0, "model": "mock",
        "choices": choices,
    })
}

pub fn delta_frame(delta: Value) -> String {
    chunk(json!([{"index": 0, "delta": delta}])).to_string()
}

pub fn text_frame(text: &str) -> String {
    delta_frame(json!({"content": text}))
}

pub fn finish_frame(reason: &str) -> String {
    chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}])).to_string()
}

pub fn usage_frame([input, cached, output]: [u64; 3]) -> String {
    let mut frame = chunk(json!([]));
    frame["usage"] = json!({
        "prompt_tokens": input,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": output,
        "total_tokens": input.saturating_add(output),
    });
    frame.to_string()
}
