//! Reads the events of a streamed message. Any field may be missing or null, and kinds of event
//! and block that are not known here are skipped.

use onbook_actors::ports::Delta;
use onbook_protocol::{StopReason, Usage};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::seal::ThinkingSeal;
use crate::model::http::{
    FrameDecoder, Keyword, MAX_FRAME_BYTES, ProviderError, StreamProgress, non_empty,
};

/// Decodes the events of one Messages API response.
#[derive(Default)]
pub struct MessagesDecoder {
    counts: MessagesUsage,
    /// The index of each call's block. A server may leave it out, or give every block the same.
    calls: Vec<usize>,
    deferred: Option<DeferredDelta>,
    /// Whether the open block is of an unknown kind, such as a tool that the server runs itself.
    /// Such a block is skipped, though it may stream arguments as a call does.
    is_unknown_block: bool,
    /// Whether the open block is thinking, of which the server may show nothing.
    is_thinking: bool,
    /// Whether any text or tool call has been emitted.
    has_output: bool,
    stopped: bool,
}

/// What the open block emits when it ends.
enum DeferredDelta {
    /// The seal of a thinking block, with its signature so far.
    Seal { signature: String },
    /// Arguments that came with the start of a call. Streamed arguments replace them.
    Arguments { index: usize, json: String },
}

impl FrameDecoder for MessagesDecoder {
    fn decode(
        &mut self,
        data: &[u8],
        mut emit: impl FnMut(Delta),
    ) -> Result<StreamProgress, ProviderError> {
        if !data.starts_with(b"{") {
            return Ok(StreamProgress::More);
        }
        let event: MessagesEvent =
            serde_json::from_slice(data).map_err(ProviderError::Unreadable)?;
        let kind = Keyword::or_empty(&event.r#type);
        if kind == "error" || event.error.is_some() {
            return Err(ProviderError::Reported(data.to_vec()));
        }
        if let Some(counts) = event.usage.or_else(|| event.message?.usage) {
            self.update_usage(counts, &mut emit);
        }
        let index = event.index.unwrap_or_default();
        let payload = event.content_block.or(event.delta).unwrap_or_default();
        match kind {
            "content_block_start" => self.start_block(index, payload, emit)?,
            "content_block_delta" => self.extend_block(index, payload, emit)?,
            "content_block_stop" => self.end_block(emit),
            "message_delta" => match Keyword::or_empty(&payload.stop_reason) {
                "" => {}
                "max_tokens" | "model_context_window_exceeded" => {
                    self.stop(StopReason::MaxTokens, emit);
                }
                "refusal" => {
                    if let Some(why) = payload.stop_details.and_then(|it| non_empty(it.explanation))
                    {
                        emit(Delta::Text(if self.has_output { format!("\n\n{why}") } else { why }));
                    }
                    self.stop(StopReason::Refusal, emit);
                }
                _ => self.stop(StopReason::EndTurn, emit),
            },
            "message_stop" => {
                // Some servers never give a reason.
                if self.has_output {
                    self.stop(StopReason::EndTurn, emit);
                }
                return Ok(StreamProgress::Done);
            }
            _ => {}
        }
        Ok(StreamProgress::More)
    }

    fn is_thinking(&self) -> bool {
        self.is_thinking
    }
}

impl MessagesDecoder {
    fn start_block(
        &mut self,
        index: usize,
        mut block: EventPayload<'_>,
        mut emit: impl FnMut(Delta),
    ) -> Result<(), ProviderError> {
        // Some servers end their blocks only when the message ends.
        self.end_block(&mut emit);
        self.is_unknown_block = false;
        let kind = Keyword::or_empty(&block.r#type);
        self.is_thinking = matches!(kind, "thinking" | "redacted_thinking");
        match kind {
            "text" => {}
            "thinking" => self.deferred = Some(DeferredDelta::Seal { signature: String::new() }),
            "redacted_thinking" => {
                let data = block.data.take().unwrap_or_default();
                emit(Delta::Seal(ThinkingSeal::Redacted { data: &data }.to_stored()));
            }
            "tool_use" => {
                self.has_output = true;
                let name = block.name.take().unwrap_or_default();
                self.calls.push(index);
                let index = self.call_index(index);
                emit(Delta::Call { index, name, arguments: String::new() });
                let input = block.input.take().filter(|input| !input.is_empty());
                let json = input.map(|input| Value::from(input).to_string());
                self.deferred = json.map(|json| DeferredDelta::Arguments { index, json });
            }
            _ => self.is_unknown_block = true,
        }
        self.extend_block(index, block, emit)
    }

    fn extend_block(
        &mut self,
        index: usize,
        payload: EventPayload<'_>,
        mut emit: impl FnMut(Delta),
    ) -> Result<(), ProviderError> {
        if self.is_unknown_block {
            return Ok(());
        }
        if let Some(thinking) = non_empty(payload.thinking) {
            emit(Delta::Reasoning(thinking));
        }
        if let Some(fragment) = payload.signature
            && let Some(DeferredDelta::Seal { signature }) = &mut self.deferred
        {
            signature.push_str(&fragment);
            if signature.len() > MAX_FRAME_BYTES {
                return Err(ProviderError::FrameTooLarge(MAX_FRAME_BYTES));
            }
        }
        if let Some(text) = non_empty(payload.text) {
            self.has_output = true;
            emit(Delta::Text(text));
        }
        if let Some(arguments) = non_empty(payload.partial_json) {
            if matches!(self.deferred, Some(DeferredDelta::Arguments { .. })) {
                self.deferred = None;
            }
            emit(arguments_delta(self.call_index(index), arguments));
        }
        Ok(())
    }

    /// The number of the latest call in the block at `index`.
    fn call_index(&mut self, index: usize) -> usize {
        self.calls.iter().rposition(|known| *known == index).unwrap_or_else(|| {
            self.calls.push(index);
            self.calls.len() - 1
        })
    }

    fn end_block(&mut self, mut emit: impl FnMut(Delta)) {
        self.is_thinking = false;
        match self.deferred.take() {
            Some(DeferredDelta::Seal { signature }) => {
                emit(Delta::Seal(ThinkingSeal::Signed { signature: &signature }.to_stored()))
            }
            Some(DeferredDelta::Arguments { index, json }) => emit(arguments_delta(index, json)),
            None => {}
        }
    }

    fn stop(&mut self, reason: StopReason, mut emit: impl FnMut(Delta)) {
        self.end_block(&mut emit);
        if !self.stopped {
            self.stopped = true;
            emit(Delta::Stop(reason));
        }
    }

    /// Updates the usage. The counts are running totals, and each event may give any of them.
    fn update_usage(&mut self, new: MessagesUsage, mut emit: impl FnMut(Delta)) {
        let old = self.counts;
        self.counts = MessagesUsage {
            uncached_input: new.uncached_input.or(old.uncached_input),
            cache_write: new.cache_write.or(old.cache_write),
            cache_read: new.cache_read.or(old.cache_read),
            output: new.output.or(old.output),
            output_details: new.output_details.or(old.output_details),
        };
        if self.counts.usage() != old.usage() {
            emit(Delta::Usage(self.counts.usage()));
        }
    }
}

fn arguments_delta(index: usize, arguments: String) -> Delta {
    Delta::Call { index, name: String::new(), arguments }
}

#[derive(Deserialize)]
struct MessagesEvent<'a> {
    #[serde(borrow)]
    r#type: Option<Keyword<'a>>,
    index: Option<usize>,
    #[serde(borrow)]
    content_block: Option<EventPayload<'a>>,
    #[serde(borrow)]
    delta: Option<EventPayload<'a>>,
    message: Option<MessageStart>,
    usage: Option<MessagesUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct MessageStart {
    usage: Option<MessagesUsage>,
}

/// The `content_block` or `delta` of an event: the start of a block, or an update to a block or to
/// the message.
#[derive(Default, Deserialize)]
struct EventPayload<'a> {
    #[serde(borrow)]
    r#type: Option<Keyword<'a>>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    data: Option<String>,
    name: Option<String>,
    input: Option<Map<String, Value>>,
    partial_json: Option<String>,
    #[serde(borrow)]
    stop_reason: Option<Keyword<'a>>,
    stop_details: Option<StopDetails>,
}

#[derive(Deserialize)]
struct StopDetails {
    explanation: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct MessagesUsage {
    #[serde(rename = "input_tokens")]
    uncached_input: Option<u64>,
    #[serde(rename = "cache_creation_input_tokens")]
    cache_write: Option<u64>,
    #[serde(rename = "cache_read_input_tokens")]
    cache_read: Option<u64>,
    #[serde(rename = "output_tokens")]
    output: Option<u64>,
    #[serde(rename = "output_tokens_details")]
    output_details: Option<MessagesOutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct MessagesOutputDetails {
    thinking_tokens: Option<u64>,
}

impl MessagesUsage {
    fn usage(self) -> Usage {
        let input = [self.uncached_input, self.cache_write, self.cache_read].into_iter().flatten();
        let cached = self.cache_read.unwrap_or(0);
        let output = self.output.unwrap_or(0);
        let thinking = self.output_details.and_then(|it| it.thinking_tokens).unwrap_or(0);
        Usage::new(input.fold(0, u64::saturating_add), cached, output)
            .with_cache_write(self.cache_write.unwrap_or(0))
            .with_reasoning(thinking.min(output))
    }
}
