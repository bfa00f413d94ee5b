//! Reads the events of a streamed response. Any field may be missing or null, and kinds of event and
//! item that are not known here are skipped.

use std::mem::take;

use onbook_actors::ports::Delta;
use onbook_protocol::{CallId, StopReason, Usage};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::seal::ItemSeal;
use crate::model::{
    http::{FrameDecoder, Keyword, ProviderError, StreamProgress, non_empty},
    openai_usage::OpenAiUsage,
};

const PARAGRAPH_BREAK: &str = "\n\n";

/// Decodes the events of one Responses API response.
#[derive(Default)]
pub struct ResponsesDecoder {
    calls: Vec<StreamedCall>,
    /// Whether the open message or reasoning item has streamed text. If it has not, its text comes
    /// from the event that ends it.
    has_streamed_text: bool,
    has_streamed_reasoning: bool,
    /// Whether the open reasoning item shows its reasoning itself, not a summary.
    is_plain_reasoning: bool,
    is_thinking: bool,
    has_text: bool,
    refused: bool,
}

struct StreamedCall {
    output_index: Option<u64>,
    item_id: Option<String>,
    has_arguments: bool,
    is_done: bool,
}

impl FrameDecoder for ResponsesDecoder {
    fn decode(
        &mut self,
        data: &[u8],
        mut emit: impl FnMut(Delta),
    ) -> Result<StreamProgress, ProviderError> {
        if !data.starts_with(b"{") {
            return Ok(StreamProgress::More);
        }
        let event: ResponsesEvent =
            serde_json::from_slice(data).map_err(ProviderError::Unreadable)?;
        let kind = Keyword::or_empty(&event.r#type);
        if kind == "error" || event.error.is_some() {
            return Err(ProviderError::Reported(data.to_vec()));
        }
        let delta = if let Value::String(text) = event.delta { text } else { String::new() };
        let item = event.item.unwrap_or_default();
        match kind.strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" => self.emit_text(delta, emit),
            "refusal.delta" => {
                self.refused = true;
                self.emit_text(delta, emit);
            }
            "reasoning_summary_text.delta" => self.emit_reasoning(delta, emit),
            "reasoning_text.delta" => {
                self.is_plain_reasoning = true;
                self.emit_reasoning(delta, emit);
            }
            "reasoning_summary_part.added" if self.has_streamed_reasoning => {
                emit(Delta::Reasoning(PARAGRAPH_BREAK.to_owned()));
            }
            "function_call_arguments.delta" => {
                if let Some(index) = self.find_call(event.output_index, &event.item_id) {
                    self.emit_arguments(index, delta, emit);
                }
            }
            "output_item.added" => {
                self.is_thinking = item.is("reasoning");
                if item.is("function_call") {
                    self.start_call(event.output_index, &item, emit);
                }
            }
            "output_item.done" => self.end_item(event.output_index, item, emit),
            end @ ("completed" | "incomplete" | "failed") => {
                self.is_thinking = false;
                let response = event.response.unwrap_or_default();
                if let Some(usage) = &response.usage {
                    emit(Delta::Usage(usage.over(Usage::default())));
                }
                emit(Delta::Stop(self.stop_reason(end, *response)?));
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

impl ResponsesDecoder {
    fn emit_text(&mut self, mut text: String, mut emit: impl FnMut(Delta)) {
        if text.is_empty() {
            return;
        }
        // The messages of one response are shown as one text.
        if self.has_text && !self.has_streamed_text {
            text.insert_str(0, PARAGRAPH_BREAK);
        }
        self.has_text = true;
        self.has_streamed_text = true;
        self.is_thinking = false;
        emit(Delta::Text(text));
    }

    fn emit_reasoning(&mut self, text: String, mut emit: impl FnMut(Delta)) {
        if !text.is_empty() {
            self.has_streamed_reasoning = true;
            emit(Delta::Reasoning(text));
        }
    }

    fn emit_arguments(&mut self, index: usize, arguments: String, mut emit: impl FnMut(Delta)) {
        if !arguments.is_empty() {
            self.calls[index].has_arguments = true;
            emit(Delta::Call { index, name: String::new(), arguments });
        }
    }

    /// The open call with this id or place. Some servers give only one of the two, or change the id.
    fn find_call(&self, output_index: Option<u64>, item_id: &Option<String>) -> Option<usize> {
        let open = || self.calls.iter().enumerate().filter(|(_, call)| !call.is_done);
        let by_id = open().rfind(|(_, call)| item_id.is_some() && call.item_id == *item_id);
        let found = by_id.or_else(|| open().find(|(_, call)| call.output_index == output_index));
        found.map(|(index, _)| index)
    }

    fn start_call(
        &mut self,
        output_index: Option<u64>,
        item: &OutputItem,
        mut emit: impl FnMut(Delta),
    ) -> Option<usize> {
        let index = self.calls.len();
        // The answer already has too many calls, and each further one would be compared with them all.
        if index > CallId::PER_ANSWER {
            return None;
        }
        let item_id = item.id.clone().or_else(|| item.call_id.clone());
        self.calls.push(StreamedCall {
            output_index,
            item_id,
            has_arguments: false,
            is_done: false,
        });
        let name = item.name.clone().unwrap_or_default();
        emit(Delta::Call { index, name, arguments: String::new() });
        Some(index)
    }

    fn end_item(
        &mut self,
        output_index: Option<u64>,
        item: OutputItem,
        mut emit: impl FnMut(Delta),
    ) {
        self.is_thinking = false;
        if item.is("function_call") {
            let found = self.find_call(output_index, &item.id.clone().or(item.call_id.clone()));
            let Some(index) = found.or_else(|| self.start_call(output_index, &item, &mut emit))
            else {
                return;
            };
            self.calls[index].is_done = true;
            if !self.calls[index].has_arguments {
                let arguments = match item.arguments {
                    Value::Null => String::new(),
                    Value::String(text) => text,
                    object => object.to_string(),
                };
                self.emit_arguments(index, arguments, emit);
            }
        } else if item.is("message") {
            self.end_message(&item, emit);
        } else if item.is("reasoning") {
            self.end_reasoning(item, emit);
        }
    }

    fn end_message(&mut self, item: &OutputItem, mut emit: impl FnMut(Delta)) {
        if !self.has_streamed_text {
            let refusal = joined(&item.content, "refusal", "");
            self.refused |= !refusal.is_empty();
            self.emit_text(joined(&item.content, "text", "") + &refusal, &mut emit);
        }
        if take(&mut self.has_streamed_text)
            && let Some(phase) = &item.phase
        {
            emit(Delta::Seal(ItemSeal::Phase(phase).to_stored()));
        }
    }

    /// Only the event that ends a reasoning item has the whole of its encrypted content.
    fn end_reasoning(&mut self, item: OutputItem, mut emit: impl FnMut(Delta)) {
        let content = joined(&item.content, "text", "");
        let is_plain = take(&mut self.is_plain_reasoning) || !content.is_empty();
        if !self.has_streamed_reasoning {
            let summary = joined(&item.summary, "text", PARAGRAPH_BREAK);
            self.emit_reasoning(if is_plain { content } else { summary }, &mut emit);
        }
        self.has_streamed_reasoning = false;
        let id = &item.id.unwrap_or_default();
        match non_empty(item.encrypted_content) {
            Some(data) => emit(Delta::Seal(ItemSeal::Encrypted { id, data: &data }.to_stored())),
            None if is_plain => emit(Delta::Seal(ItemSeal::Plain { id }.to_stored())),
            None => {}
        }
    }

    fn stop_reason(&self, end: &str, response: ResponseState) -> Result<StopReason, ProviderError> {
        if end == "failed" || !response.error.is_null() {
            let error =
                if response.error.is_null() { json!("no cause given") } else { response.error };
            return Err(ProviderError::Reported(json!({"error": error}).to_string().into()));
        }
        Ok(match response.incomplete_details["reason"].as_str() {
            _ if self.refused => StopReason::Refusal,
            Some("content_filter") => StopReason::Refusal,
            None if end == "completed" => StopReason::EndTurn,
            _ => StopReason::MaxTokens,
        })
    }
}

/// The strings in `field` of each of a list's parts.
fn joined(parts: &Value, field: &str, separator: &str) -> String {
    let parts = parts.as_array().into_iter().flatten();
    Vec::from_iter(parts.filter_map(|part| part[field].as_str())).join(separator)
}

#[derive(Deserialize)]
struct ResponsesEvent<'a> {
    #[serde(borrow)]
    r#type: Option<Keyword<'a>>,
    /// Text, in the kinds of event that are read here.
    #[serde(default)]
    delta: Value,
    output_index: Option<u64>,
    item_id: Option<String>,
    item: Option<OutputItem>,
    response: Option<Box<ResponseState>>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputItem {
    r#type: Option<String>,
    id: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Value,
    phase: Option<String>,
    content: Value,
    summary: Value,
    encrypted_content: Option<String>,
}

impl OutputItem {
    fn is(&self, kind: &str) -> bool {
        self.r#type.as_deref() == Some(kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseState {
    usage: Option<OpenAiUsage>,
    incomplete_details: Value,
    error: Value,
}
