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
use crate::model::http::{FrameDecoder, Keyword, ProviderError, StreamProgress, non_empty};

/// Decodes the chunks of one Chat Completions response.
#[derive(Default)]
pub struct ChatDecoder {
    usage: Usage,
    calls: CallAssembler,
    details: ReasoningDetails,
    /// Whether the latest reasoning came in the field `reasoning` and has no seal yet.
    needs_seal: bool,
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
            "content_filter" => self.stop(StopReason::Refusal, emit),
            reason @ ("error"
            | "abort"
            | "insufficient_system_resource"
            | "model_context_window_exceeded") => {
                return Err(ProviderError::Reported(
                    format!("the answer ended with `{reason}`").into(),
                ));
            }
            _ => self.stop(StopReason::EndTurn, emit),
        }
        Ok(StreamProgress::More)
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
                }
            }
        }
        let reasoning_content = non_empty(choice.reasoning_content);
        let uses_reasoning_field = reasoning_content.is_none();
        if let Some(reasoning) = reasoning_content.or(non_empty(choice.reasoning)) {
            self.needs_seal = uses_reasoning_field;
            emit(Delta::Reasoning(reasoning));
        }
        let refusal = non_empty(choice.refusal);
        self.refused |= refusal.is_some();
        let texts = non_empty(choice.content).into_iter().chain(refusal).map(Delta::Text);
        let fragments = choice.tool_calls.into_iter().flatten().flatten();
        for delta in texts.chain(fragments.flat_map(|fragment| self.calls.add(fragment))) {
            if take(&mut self.needs_seal) {
                emit(Delta::Seal(ChatSeal::ReasoningField.to_stored()));
            }
            self.has_output = true;
            emit(delta);
        }
        Ok(())
    }

    fn stop(&mut self, reason: StopReason, mut emit: impl FnMut(Delta)) {
        if self.stopped {
            return;
        }
        self.stopped = true;
        if take(&mut self.needs_seal) {
            emit(Delta::Seal(ChatSeal::ReasoningField.to_stored()));
        }
        if let Some(seal) = take(&mut self.details).seal() {
            emit(Delta::Seal(seal));
        }
        emit(Delta::Stop(if self.refused { StopReason::Refusal } else { reason }));
    }
}

#[derive(Deserialize)]
struct ChatChunk<'a> {
    #[serde(borrow)]
    object: Option<Keyword<'a>>,
    #[serde(borrow)]
    choices: Option<Vec<Option<Choice<'a>>>>,
    usage: Option<ChatUsage>,
    timings: Option<Timings>,
    error: Option<IgnoredAny>,
}

impl ChatChunk<'_> {
    /// `known`, with whatever counts this frame has.
    fn usage(&self, known: Usage) -> Option<Usage> {
        let counts = self.usage.as_ref()?;
        let cached = counts.prompt_tokens_details.as_ref().and_then(|d| d.cached_tokens);
        let cached = cached.or_else(|| self.timings.as_ref()?.cache_n).unwrap_or(known.cached);
        let input = counts.prompt_tokens.unwrap_or(known.input);
        Some(Usage::new(input, cached.min(input), counts.completion_tokens.unwrap_or(known.output)))
    }
}

#[derive(Deserialize)]
struct Choice<'a> {
    delta: Option<ChoiceDelta>,
    #[serde(borrow)]
    finish_reason: Option<Keyword<'a>>,
}

/// The `delta` of a choice. Its strings are owned, because each moves into a [`Delta`].
#[derive(Default, Deserialize)]
struct ChoiceDelta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    #[serde(default)]
    reasoning_details: Value,
    tool_calls: Option<Vec<Option<CallFragment>>>,
}

#[derive(Deserialize)]
struct ChatUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptTokensDetails>,
}

#[derive(Deserialize)]
struct PromptTokensDetails {
    cached_tokens: Option<u64>,
}

/// Only llama-server sends this.
#[derive(Deserialize)]
struct Timings {
    cache_n: Option<u64>,
}
