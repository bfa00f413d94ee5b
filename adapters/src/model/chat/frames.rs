//! Reads the frames of a streamed answer. Servers differ, so any field may be missing or null.

use std::mem::take;

use onbook_actors::ports::Delta;
use onbook_protocol::{StopReason, Usage};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    calls::{CallAssembler, CallFragment},
    reasoning_details::ReasoningDetails,
    seal::ChatSeal,
};
use crate::model::{
    http::{FrameDecoder, Keyword, ProviderError, StreamProgress, non_empty},
    openai_usage::OpenAiUsage,
};

/// Decodes the chunks of one Chat Completions response.
#[derive(Default)]
pub struct ChatDecoder {
    usage: Usage,
    calls: CallAssembler,
    details: ReasoningDetails,
    /// The form that the latest reasoning came in, until it has been sealed.
    pending_seal: Option<ChatSeal<'static>>,
    is_thinking: bool,
    /// Whether any text or tool call has been emitted.
    has_output: bool,
    refused: bool,
    stopped: bool,
}

impl FrameDecoder for ChatDecoder {
    fn decode(
        &mut self,
        data: &[u8],
        mut emit: impl FnMut(Delta),
    ) -> Result<StreamProgress, ProviderError> {
        if data == b"[DONE]" {
            // Some servers never give a reason.
            if self.has_output {
                self.stop(StopReason::EndTurn, emit);
            }
            return Ok(StreamProgress::Done);
        }
        if !data.starts_with(b"{") {
            return Ok(StreamProgress::More);
        }
        let chunk: ChatChunk = serde_json::from_slice(data).map_err(ProviderError::Unreadable)?;
        if chunk.error.is_some() || Keyword::or_empty(&chunk.object) == "error" {
            return Err(ProviderError::Reported(data.to_vec()));
        }
        if let Some(usage) = chunk.usage(self.usage).filter(|usage| *usage != self.usage) {
            self.usage = usage;
            emit(Delta::Usage(usage));
        }
        let Some(choice) = chunk.choices.into_iter().flatten().flatten().next() else {
            return Ok(StreamProgress::More);
        };
        self.emit_choice(choice.delta.unwrap_or_default(), &mut emit)?;
        match Keyword::or_empty(&choice.finish_reason) {
            "" => {}
            "length" | "model_length" => self.stop(StopReason::MaxTokens, emit),
            reason @ ("error"
            | "abort"
            | "insufficient_system_resource"
            | "model_context_window_exceeded") => {
                return Err(ProviderError::Reported(
                    format!("the answer ended with `{reason}`").into(),
                ));
            }
            // With no output the answer is empty, and the runtime asks again. With some, it would
            // pass for a whole answer.
            reason if self.has_output && reason.contains("MALFORMED_FUNCTION_CALL") => {
                return Err(ProviderError::MalformedCall);
            }
            reason if reason.starts_with("content_filter") => self.stop(StopReason::Refusal, emit),
            _ => self.stop(StopReason::EndTurn, emit),
        }
        Ok(StreamProgress::More)
    }

    fn is_thinking(&self) -> bool {
        self.is_thinking
    }
}

impl ChatDecoder {
    fn emit_choice(
        &mut self,
        choice: ChoiceDelta,
        mut emit: impl FnMut(Delta),
    ) -> Result<(), ProviderError> {
        if let Value::Array(details) = choice.reasoning_details {
            for detail in details {
                if let Value::Object(fragment) = detail {
                    self.details.add(fragment)?;
                    self.is_thinking = !self.has_output && !self.stopped;
                }
            }
        }
        let (form, reasoning) = match non_empty(choice.reasoning_content) {
            Some(reasoning) => (None, Some(reasoning)),
            None => (Some(ChatSeal::ReasoningField), choice.reasoning),
        };
        self.emit_reasoning(reasoning, form, &mut emit);
        let parts = match choice.content {
            Value::Array(parts) => parts,
            one => {
                self.emit_part(one, &mut emit);
                Vec::new()
            }
        };
        for part in parts {
            self.emit_part(part, &mut emit);
        }
        if let Some(refusal) = non_empty(choice.refusal) {
            self.refused = true;
            self.emit_output(Delta::Text(refusal), &mut emit);
        }
        for fragment in choice.tool_calls.into_iter().flatten().flatten() {
            for delta in self.calls.add(fragment) {
                self.emit_output(delta, &mut emit);
            }
        }
        Ok(())
    }

    /// Reads a string, or an object with text or reasoning. Other parts are skipped.
    fn emit_part(&mut self, part: Value, emit: impl FnMut(Delta)) {
        match part["type"].as_str() {
            Some("thinking") => {
                let reasoning = text_of(part["thinking"].clone());
                self.emit_reasoning(Some(reasoning), Some(ChatSeal::ThinkingPart), emit);
            }
            None | Some("text" | "output_text") => {
                if let Some(text) = non_empty(Some(text_of(part))) {
                    self.emit_output(Delta::Text(text), emit);
                }
            }
            Some(_) => {}
        }
    }

    fn emit_reasoning(
        &mut self,
        reasoning: Option<String>,
        form: Option<ChatSeal<'static>>,
        mut emit: impl FnMut(Delta),
    ) {
        if let Some(reasoning) = non_empty(reasoning) {
            self.pending_seal = form;
            self.is_thinking = !self.stopped;
            emit(Delta::Reasoning(reasoning));
        }
    }

    fn emit_output(&mut self, delta: Delta, mut emit: impl FnMut(Delta)) {
        self.end_reasoning(&mut emit);
        self.has_output = true;
        emit(delta);
    }

    fn end_reasoning(&mut self, mut emit: impl FnMut(Delta)) {
        self.is_thinking = false;
        if let Some(seal) = self.pending_seal.take() {
            emit(Delta::Seal(seal.to_stored()));
        }
    }

    fn stop(&mut self, reason: StopReason, mut emit: impl FnMut(Delta)) {
        if self.stopped {
            return;
        }
        self.stopped = true;
        self.end_reasoning(&mut emit);
        if let Some(seal) = take(&mut self.details).seal() {
            emit(Delta::Seal(seal));
        }
        emit(Delta::Stop(if self.refused { StopReason::Refusal } else { reason }));
    }
}

/// The text of a string, of a part, or of a list of either.
fn text_of(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(parts) => parts.into_iter().map(text_of).collect(),
        Value::Object(mut part) => part.remove("text").map(text_of).unwrap_or_default(),
        _ => String::new(),
    }
}

#[derive(Deserialize)]
struct ChatChunk<'a> {
    #[serde(borrow)]
    object: Option<Keyword<'a>>,
    #[serde(borrow)]
    choices: Option<Vec<Option<Choice<'a>>>>,
    usage: Option<OpenAiUsage>,
    timings: Option<Timings>,
    error: Option<IgnoredAny>,
}

impl ChatChunk<'_> {
    /// `known`, with whatever counts this frame has.
    fn usage(&self, mut known: Usage) -> Option<Usage> {
        let in_choice = || self.choices.as_ref()?.first()?.as_ref()?.usage.as_deref();
        let counts = self.usage.as_ref().or_else(in_choice)?;
        known.cached = self.timings.as_ref().and_then(|it| it.cache_n).unwrap_or(known.cached);
        Some(counts.over(known))
    }
}

#[derive(Deserialize)]
struct Choice<'a> {
    delta: Option<ChoiceDelta>,
    #[serde(borrow)]
    finish_reason: Option<Keyword<'a>>,
    /// Moonshot may put it here.
    usage: Option<Box<OpenAiUsage>>,
}

/// The `delta` of a choice. Its strings are owned, because each moves into a [`Delta`].
#[derive(Default, Deserialize)]
struct ChoiceDelta {
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    #[serde(default)]
    reasoning_details: Value,
    tool_calls: Option<Vec<Option<CallFragment>>>,
}

/// Only llama-server sends this.
#[derive(Deserialize)]
struct Timings {
    cache_n: Option<u64>,
}
