//! Writes a request for the Messages API.
//!
//! Consecutive user messages stay apart. The server joins them itself, and joining them here
//! would rewrite a message that has already been sent.

use onbook_actors::ports::Request;
use onbook_protocol::{Answer, Block, Body, Message, Reminder, Text, ToolCall};

use super::seal::ThinkingSeal;
use crate::model::{
    json::{JsonWriter, groups, results},
    part::WirePart,
    recipe::MessagesRecipe,
    thinking::Thinking,
};

/// Asks the server to cache everything up to the end of the block that has this field.
const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;
/// Goes before a history that starts with an answer, which some servers refuse.
const PLACEHOLDER_USER_MESSAGE: &str =
    r#"{"role":"user","content":[{"type":"text","text":"[continued]"}]}"#;
const CALL_FAILED: &str = "[the call failed]";
const MIN_THINKING_BUDGET: u64 = 1024;

/// Encodes the body. A summary request differs only in its output cap: forbidding tool calls, or
/// changing the thinking setting, would invalidate the prompt cache for all messages.
pub fn encode(recipe: &MessagesRecipe, model_name: &str, request: &Request<'_>) -> String {
    let cap = recipe.max_output_tokens.min(request.max_output_tokens.unwrap_or(u64::MAX));
    let settings = match recipe.thinking {
        None => format!(r#""max_tokens":{cap}"#),
        // Thinking that is not shown would look like a stalled answer.
        Some(Thinking::Adaptive) => {
            format!(r#""max_tokens":{cap},"thinking":{{"type":"adaptive","display":"summarized"}}"#)
        }
        Some(Thinking::Budget(budget)) => {
            let budget = budget.max(MIN_THINKING_BUDGET);
            let cap = cap.saturating_add(budget);
            format!(
                r#""max_tokens":{cap},"thinking":{{"type":"enabled","budget_tokens":{budget}}}"#
            )
        }
    };
    JsonWriter::build(|json| {
        json.raw(r#"{"model":"#).string([&recipe.model]).raw(r#","stream":true,"#).raw(&settings);
        // The tools have a marker of their own, so that they outlast a change of system prompt.
        if !request.tools.is_empty() {
            blocks(json.raw(r#","tools":"#), request.tools.iter(), CACHE_MARKER, |json, tool| {
                json.raw(r#""name":""#).raw(tool.name).raw(r#"","description":"#);
                json.raw(tool.description).raw(r#","input_schema":"#).raw(tool.schema);
            });
        }
        if !request.system.texts().all(|text| text.is_blank()) {
            json.raw(r#","system":[{"type":"text","text":"#).string(request.system.texts());
            json.raw(CACHE_MARKER).raw("}]");
        }
        messages(json.raw(r#","messages":"#), request.messages, model_name);
        json.raw("}");
    })
}

/// Writes the messages, with cache markers at the end of this request and of the previous one. The
/// server looks only twenty blocks back from a marker, and one step of parallel calls can add more.
fn messages(json: &mut JsonWriter, messages: &[Message], model_name: &str) {
    let is_answer = |message: &Message| matches!(message.body, Body::Model(_));
    let earlier = &messages[..messages.iter().rposition(is_answer).unwrap_or(0)];
    let ends = [earlier.last(), messages.last()];
    let is_end = |message: &Message| ends.iter().flatten().any(|&end| std::ptr::eq(end, message));

    json.raw("[");
    let mut separator = "";
    if groups(messages).next().is_some_and(|group| is_answer(&group[0])) {
        json.raw(PLACEHOLDER_USER_MESSAGE);
        separator = ",";
    }
    for group in groups(messages) {
        let marker = if group.last().is_some_and(is_end) { CACHE_MARKER } else { "" };
        message(json.raw(separator), group, model_name, marker);
        separator = ",";
    }
    json.raw("]");
}

fn message(json: &mut JsonWriter, group: &[Message], model_name: &str, marker: &str) {
    const USER: &str = r#"{"role":"user","content":"#;
    match &group[0].body {
        Body::User(parts) => blocks(json.raw(USER), WirePart::all(parts), marker, write_part),
        Body::Synthetic(text) | Body::Checkpoint(text) | Body::Reminder(Reminder { text, .. }) => {
            blocks(json.raw(USER), [WirePart::text(text)], marker, write_part);
        }
        Body::Model(answer) => {
            let kept = answer
                .blocks
                .iter()
                .filter_map(|block| AssistantBlock::of(block, answer, model_name));
            blocks(json.raw(r#"{"role":"assistant","content":"#), kept, "", AssistantBlock::write);
        }
        Body::Tool(_) => blocks(json.raw(USER), results(group), marker, |json, result| {
            json.raw(r#""type":"tool_result","tool_use_id":""#).raw(result.call.as_str());
            // A result that is flagged as an error may hold only text.
            let parts = WirePart::all(&result.parts);
            let is_flagged = result.is_error && !parts.clone().any(WirePart::is_media);
            let error_text =
                (result.is_error && !is_flagged).then_some(WirePart::Text(CALL_FAILED));
            json.raw(if is_flagged { r#"","is_error":true"# } else { "\"" });
            blocks(json.raw(r#","content":"#), error_text.into_iter().chain(parts), "", write_part);
        }),
    }
    json.raw("}");
}

/// Writes a list of objects, with `marker` in the last. The caller writes each object's `fields`.
fn blocks<T>(
    json: &mut JsonWriter,
    items: impl IntoIterator<Item = T>,
    marker: &str,
    fields: impl Fn(&mut JsonWriter, T),
) {
    let mut items = items.into_iter().peekable();
    json.raw("[");
    while let Some(item) = items.next() {
        fields(json.raw("{"), item);
        match items.peek() {
            Some(_) => json.raw("},"),
            None => json.raw(marker).raw("}"),
        };
    }
    json.raw("]");
}

fn write_part(json: &mut JsonWriter, part: WirePart<'_>) {
    match part {
        WirePart::Text(_) | WirePart::Audio { .. } | WirePart::Other(_) => {
            part.write_as_text(json.raw(r#""type":"text","text":""#)).raw("\"")
        }
        WirePart::Pdf { name, base64 } => json
            .raw(r#""type":"document","title":""#)
            .raw(name)
            .raw(r#"","source":{"type":"base64","media_type":"application/pdf","data":""#)
            .raw(base64)
            .raw(r#""}"#),
        WirePart::Image { media_type, base64 } => json
            .raw(r#""type":"image","source":{"type":"base64","media_type":""#)
            .raw(media_type)
            .raw(r#"","data":""#)
            .raw(base64)
            .raw(r#""}"#),
    };
}

/// A block of an earlier answer, as it is sent back to the server.
enum AssistantBlock<'a> {
    Text(&'a Text),
    Thinking { text: &'a Text, signature: &'a str },
    Redacted(&'a str),
    Call(&'a ToolCall),
}

impl<'a> AssistantBlock<'a> {
    fn of(block: &'a Block, answer: &Answer, model_name: &str) -> Option<Self> {
        match block {
            Block::Text(text) => (!text.is_blank()).then_some(Self::Text(text)),
            Block::Call(call) => Some(Self::Call(call)),
            // Only the model that sealed its reasoning can verify it.
            Block::Reasoning { .. } if answer.model.as_str() != model_name => None,
            Block::Reasoning { text, seal } => {
                match ThinkingSeal::from_stored(seal.as_ref()?.json_escaped())? {
                    ThinkingSeal::Signed { signature } => Some(Self::Thinking { text, signature }),
                    ThinkingSeal::Redacted { data } => Some(Self::Redacted(data)),
                }
            }
        }
    }

    fn write(json: &mut JsonWriter, block: Self) {
        match block {
            Self::Text(text) => json.raw(r#""type":"text","text":"#).string([text]),
            Self::Thinking { text, signature } => {
                json.raw(r#""type":"thinking","thinking":"#).string([text]);
                json.raw(r#","signature":""#).raw(signature).raw("\"")
            }
            Self::Redacted(data) => {
                json.raw(r#""type":"redacted_thinking","data":""#).raw(data).raw("\"")
            }
            // The runtime stores arguments only as a JSON object.
            Self::Call(call) => {
                json.raw(r#""type":"tool_use","id":""#).raw(call.id.as_str());
                json.raw(r#"","name":"#)
                    .string([&call.name])
                    .raw(r#","input":"#)
                    .raw(&call.arguments)
            }
        };
    }
}
