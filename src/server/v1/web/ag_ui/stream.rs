//! Writes an answer as the events of an AG-UI run.

use onbook_protocol::{Error, Input, InputKind, Result, StopReason};
use serde_json::{Value, json};

use super::snapshot::{SnapshotWriter, is_answer, reasoning_id, result_id, step_id};
use crate::server::v1::{
    sse::{EncodedEvents, EventSource, StreamStatus},
    web::{
        answer::{AnswerEnd, AnswerPart, AnswerReader, PageCall},
        history::{read_items, read_turns},
    },
};

/// The ids that the client has given a run.
pub struct RunIds {
    pub thread: String,
    pub run: String,
}

pub struct RunStream {
    answer: AnswerReader,
    ids: RunIds,
    snapshots: SnapshotWriter,
    /// The number of the current step.
    step: usize,
    open_block: Option<MessageKind>,
}

#[derive(Clone, Copy, PartialEq)]
enum MessageKind {
    Text,
    Reasoning,
}

impl RunIds {
    pub fn event(&self, kind: &str) -> Value {
        json!({ "type": kind, "threadId": self.thread, "runId": self.run })
    }

    pub fn finished(&self, outcome: Value) -> Value {
        let mut event = self.event("RUN_FINISHED");
        event["outcome"] = outcome;
        event
    }
}

impl RunStream {
    pub fn new(answer: AnswerReader, ids: RunIds, snapshots: SnapshotWriter) -> Self {
        Self {
            step: answer.steps_shown().saturating_sub(1),
            answer,
            ids,
            snapshots,
            open_block: None,
        }
    }

    fn message_id(&self, block: MessageKind) -> String {
        let id = step_id(self.answer.turn.id, self.step);
        if block == MessageKind::Reasoning { reasoning_id(&id) } else { id }
    }

    fn add_delta(&mut self, block: MessageKind, delta: &str, frames: &mut EncodedEvents) {
        let id = self.message_id(block);
        if self.open_block != Some(block) {
            self.close_block(frames);
            self.open_block = Some(block);
            if block == MessageKind::Text {
                frames.push(
                    &json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }),
                );
            } else {
                frames.push(&json!({ "type": "REASONING_START", "messageId": id }));
                frames.push(&json!({ "type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning" }));
            }
        }
        let kind = if block == MessageKind::Text {
            "TEXT_MESSAGE_CONTENT"
        } else {
            "REASONING_MESSAGE_CONTENT"
        };
        frames.push(&json!({ "type": kind, "messageId": id, "delta": delta }));
    }

    fn close_block(&mut self, frames: &mut EncodedEvents) {
        let Some(block) = self.open_block.take() else { return };
        let kinds: &[&str] = match block {
            MessageKind::Text => &["TEXT_MESSAGE_END"],
            MessageKind::Reasoning => &["REASONING_MESSAGE_END", "REASONING_END"],
        };
        for kind in kinds {
            frames.push(&json!({ "type": kind, "messageId": self.message_id(block) }));
        }
    }

    fn add_call(&self, PageCall { id, tool, arguments }: PageCall, frames: &mut EncodedEvents) {
        let parent = self.message_id(MessageKind::Text);
        frames.push(&json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": parent }));
        frames.push(
            &json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string() }),
        );
        frames.push(&json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
    }

    /// The history up to the current step. Later steps may be stored by now, and are still to be streamed.
    async fn snapshot_before_step(&self) -> Result<Value> {
        let turn = &self.answer.turn;
        let mut items = read_items(turn.call.access()?, &turn.session).await?;
        let mut steps =
            items.iter().enumerate().filter(|(_, it)| it.turn_id == Some(turn.id) && is_answer(it));
        if let Some((index, _)) = steps.nth(self.step) {
            items.truncate(index);
        }
        Ok(self.snapshots.event(&items, &read_turns(&turn.session).await?))
    }

    fn last_event(&self, end: AnswerEnd) -> Value {
        self.ids.finished(match end {
            AnswerEnd::Asks(inputs) => waiting_outcome(&inputs),
            AnswerEnd::Stopped(StopReason::Cancelled) => json!({ "type": "cancelled" }),
            AnswerEnd::Stopped(_) => json!({ "type": "success" }),
            AnswerEnd::Failed(error) => return run_error(&error),
        })
    }
}

impl EventSource for RunStream {
    async fn next(&mut self, frames: &mut EncodedEvents) -> StreamStatus {
        let part = self.answer.next().await;
        if !matches!(part, AnswerPart::Text(_) | AnswerPart::Reasoning(_) | AnswerPart::Warning(_))
        {
            self.close_block(frames);
        }
        match part {
            AnswerPart::Step(number) => self.step = number,
            AnswerPart::Text(text) => self.add_delta(MessageKind::Text, &text, frames),
            AnswerPart::Reasoning(text) => self.add_delta(MessageKind::Reasoning, &text, frames),
            AnswerPart::Void => match self.snapshot_before_step().await {
                Ok(snapshot) => frames.push(&snapshot),
                Err(error) => {
                    frames.push(&run_error(&self.answer.turn.call.shown_error(error)));
                    return StreamStatus::End;
                }
            },
            AnswerPart::Call(call) => self.add_call(call, frames),
            AnswerPart::Running(_) => {}
            AnswerPart::Result(id, result) => frames.push(&json!({
                "type": "TOOL_CALL_RESULT",
                "messageId": result_id(&id),
                "toolCallId": id,
                "content": result.into_text(),
                "role": "tool",
            })),
            AnswerPart::Warning(warning) => {
                let value = json!({ "code": warning.code, "message": warning.message });
                frames.push(&json!({ "type": "CUSTOM", "name": "warning", "value": value }));
            }
            AnswerPart::Waits(inputs) => {
                frames.push(
                    &json!({ "type": "CUSTOM", "name": "waiting", "value": { "inputs": inputs } }),
                );
            }
            AnswerPart::End(end) => {
                frames.push(&self.last_event(end));
                return StreamStatus::End;
            }
        }
        StreamStatus::Continue
    }
}

/// A run has only one outcome, so approvals come first. The next run asks for the page's tools.
fn waiting_outcome(inputs: &[Input]) -> Value {
    let approvals = inputs.iter().filter(|input| input.kind == InputKind::Approval);
    let interrupts = Vec::from_iter(approvals.map(interrupt));
    if interrupts.is_empty() {
        let calls = Vec::from_iter(inputs.iter().map(|input| &input.call().id));
        return json!({ "type": "success", "pendingToolCallIds": calls });
    }
    json!({ "type": "interrupt", "interrupts": interrupts })
}

fn interrupt(input: &Input) -> Value {
    let properties = json!({ "approved": { "type": "boolean" }, "reason": { "type": "string" } });
    json!({
        "id": input.id(),
        "reason": "tool_call",
        "message": input.call().preview.title,
        "toolCallId": input.call().id,
        "responseSchema": { "type": "object", "properties": properties, "required": ["approved"] },
        // A hook may have changed the arguments. These are the ones that would run.
        "metadata": { "tool": input.tool, "arguments": input.arguments },
    })
}

fn run_error(error: &Error) -> Value {
    json!({ "type": "RUN_ERROR", "message": error.to_string(), "code": error.code() })
}
