//! Writes an answer as the chunks of a UI message stream.

use std::{collections::BTreeMap, mem};

use axum::response::Response;
use onbook_protocol::{CallId, Input, InputKind, StopReason};
use serde_json::{Value, json};

use super::request::OwnCalls;
use crate::{
    acp::VOID_MARK,
    server::v1::{
        sse::{self, EncodedEvents, EventSource, StreamStatus},
        web::answer::{AnswerEnd, AnswerPart, AnswerReader, CallResult, PageCall},
    },
};

pub struct MessageStream {
    answer: AnswerReader,
    resets_steps: bool,
    /// The calls that the page is running. Sending one again would run it again.
    requested_calls: Vec<String>,
    /// The calls whose input has not been sent, because it is not yet known who runs them.
    undecided_calls: BTreeMap<CallId, PageCall>,
    /// The kind of the open block: `text` or `reasoning`.
    open_block: Option<&'static str>,
    blocks: usize,
    is_step_open: bool,
    /// Whether the message's last step, which may be from an earlier stream, has a call.
    may_end_with_call: bool,
}

impl MessageStream {
    pub fn respond(answer: AnswerReader, own_calls: OwnCalls, resets_steps: bool) -> Response {
        let mut first = EncodedEvents::default();
        first.push(&json!({ "type": "start", "messageId": answer.turn.id }));
        // A page posts again while a step's finished calls are all its own, so they now become the server's.
        for (id, result) in own_calls.finished {
            first.push(&output_chunk(&id, result));
        }
        let keep_alive = answer.turn.call.state.heartbeat_interval();
        let stream = Self {
            answer,
            resets_steps,
            requested_calls: own_calls.running,
            undecided_calls: BTreeMap::new(),
            open_block: None,
            blocks: 0,
            is_step_open: false,
            may_end_with_call: true,
        };
        sse::respond(first, stream, keep_alive)
    }

    fn add_delta(&mut self, kind: &'static str, delta: &str, frames: &mut EncodedEvents) {
        if self.open_block != Some(kind) {
            self.close_block(frames);
            self.open_block = Some(kind);
            self.blocks += 1;
            frames.push(&json!({ "type": format!("{kind}-start"), "id": self.blocks.to_string() }));
        }
        frames.push(&json!({ "type": format!("{kind}-delta"), "id": self.blocks.to_string(), "delta": delta }));
    }

    fn close_block(&mut self, frames: &mut EncodedEvents) {
        if let Some(kind) = self.open_block.take() {
            frames.push(&json!({ "type": format!("{kind}-end"), "id": self.blocks.to_string() }));
        }
    }

    fn close_step(&mut self, frames: &mut EncodedEvents) {
        self.close_block(frames);
        if mem::take(&mut self.is_step_open) {
            frames.push(&json!({ "type": "finish-step" }));
        }
    }

    fn start_step(&mut self, frames: &mut EncodedEvents) {
        self.close_step(frames);
        self.is_step_open = true;
        self.may_end_with_call = false;
        frames.push(&json!({ "type": "start-step" }));
    }

    fn take_back_step(&mut self, frames: &mut EncodedEvents) {
        if self.resets_steps {
            self.open_block = None;
            frames.push(&json!({ "type": "reset-step" }));
        } else {
            self.add_delta("text", VOID_MARK, frames);
        }
    }

    fn start_call(&mut self, call: PageCall, frames: &mut EncodedEvents) {
        self.close_block(frames);
        self.may_end_with_call = true;
        frames.push(
            &json!({ "type": "tool-input-start", "toolCallId": call.id, "toolName": call.tool }),
        );
        self.undecided_calls.insert(call.id.clone(), call);
    }

    /// Sends a call's input, marked so that the page does not run it.
    fn mark_as_servers(&mut self, id: &CallId, frames: &mut EncodedEvents) {
        if let Some(PageCall { id, tool, arguments }) = self.undecided_calls.remove(id) {
            frames.push(&input_chunk(&id, &tool, &arguments, true));
        }
    }

    fn mark_all_as_servers(&mut self, frames: &mut EncodedEvents) {
        for PageCall { id, tool, arguments } in mem::take(&mut self.undecided_calls).into_values() {
            frames.push(&input_chunk(&id, &tool, &arguments, true));
        }
    }

    fn ask(&mut self, input: &Input, frames: &mut EncodedEvents) {
        let call = &input.call().id;
        if self.requested_calls.iter().any(|requested| call.as_str() == requested) {
            return;
        }
        // A hook may have changed the arguments, so the page gets those that would run.
        self.undecided_calls.remove(call);
        let is_approval = input.kind == InputKind::Approval;
        frames.push(&input_chunk(call, &input.tool, &input.arguments, is_approval));
        if is_approval {
            frames.push(&json!({ "type": "tool-approval-request", "approvalId": input.id(), "toolCallId": call }));
        }
    }

    fn finish(&mut self, end: AnswerEnd, frames: &mut EncodedEvents) {
        let (reason, stop) = match end {
            AnswerEnd::Asks(inputs) => {
                inputs.iter().for_each(|input| self.ask(input, frames));
                ("tool-calls", None)
            }
            AnswerEnd::Stopped(stop) => {
                // A page posts again if a message's last step has only finished calls of its own.
                if self.may_end_with_call {
                    self.start_step(frames);
                }
                (finish_reason(stop), Some(stop))
            }
            AnswerEnd::Failed(error) => {
                self.close_block(frames);
                frames.push(&json!({ "type": "error", "errorText": error.to_string() }));
                ("error", None)
            }
        };
        self.mark_all_as_servers(frames);
        self.close_step(frames);
        frames.push(&json!({ "type": "finish", "finishReason": reason, "messageMetadata": { "stopReason": stop } }));
        frames.push_line("[DONE]");
    }
}

impl EventSource for MessageStream {
    async fn next(&mut self, frames: &mut EncodedEvents) -> StreamStatus {
        match self.answer.next().await {
            AnswerPart::Step(_) => self.start_step(frames),
            AnswerPart::Text(text) => self.add_delta("text", &text, frames),
            AnswerPart::Reasoning(text) => self.add_delta("reasoning", &text, frames),
            AnswerPart::Void => self.take_back_step(frames),
            AnswerPart::Call(call) => self.start_call(call, frames),
            AnswerPart::Running(id) => self.mark_as_servers(&id, frames),
            AnswerPart::Result(id, result) => {
                self.mark_as_servers(&id, frames);
                frames.push(&result_chunk(&id, result));
            }
            AnswerPart::Warning(warning) => {
                let data = json!({ "code": warning.code, "message": warning.message });
                frames.push(&json!({ "type": "data-warning", "data": data, "transient": true }));
            }
            AnswerPart::Waits(inputs) => {
                self.mark_all_as_servers(frames);
                frames.push(&json!({ "type": "data-waiting", "data": { "inputs": inputs }, "transient": true }));
            }
            AnswerPart::End(end) => {
                self.finish(end, frames);
                return StreamStatus::End;
            }
        }
        StreamStatus::Continue
    }
}

fn input_chunk(id: &CallId, tool: &str, input: &Value, is_servers: bool) -> Value {
    json!({
        "type": "tool-input-available",
        "toolCallId": id,
        "toolName": tool,
        "input": input,
        "providerExecuted": is_servers,
    })
}

fn result_chunk(id: &CallId, result: CallResult) -> Value {
    match result {
        CallResult::Output(text) => output_chunk(id.as_str(), Ok(text.into())),
        CallResult::Failure(text) => output_chunk(id.as_str(), Err(text)),
        CallResult::Denied(_) => json!({ "type": "tool-output-denied", "toolCallId": id }),
    }
}

fn output_chunk(id: &str, result: Result<Value, String>) -> Value {
    let mut chunk = match result {
        Ok(output) => json!({ "type": "tool-output-available", "output": output }),
        Err(text) => json!({ "type": "tool-output-error", "errorText": text }),
    };
    chunk["toolCallId"] = id.into();
    chunk["providerExecuted"] = true.into();
    chunk
}

fn finish_reason(stop: StopReason) -> &'static str {
    match stop {
        StopReason::EndTurn => "stop",
        StopReason::MaxTokens => "length",
        StopReason::Refusal => "content-filter",
        _ => "other",
    }
}
