//! Writes a request for the Messages API.
//!
//! Consecutive user messages stay apart. The server joins them itself, and joining them here
//! would rewrite a message that has already been sent.

use onbook_actors::ports::Request;
use onbook_protocol::{Answer, Block, Body, Effort, Message, Reminder, Text, ToolCall, ToolSpec};
use serde::Serialize;
use serde_json::Value;

use super::{DEFAULT_OUTPUT_TOKENS, seal::ThinkingSeal};
use crate::model::{
    json::{CACHE_MARKER, CacheEnds, JsonWriter, groups, results},
    output_format,
    part::WirePart,
    recipe::EncodingSettings,
    thinking::Thinking,
    tool_changes::{ToolChange, ToolPlan},
    wire_options::WireOption,
};

/// Goes before a history that starts with an answer, which some servers refuse.
const PLACEHOLDER_USER_MESSAGE: &str =
    r#"{"role":"user","content":[{"type":"text","text":"[continued]"}]}"#;
const CALL_FAILED: &str = "[the call failed]";
const MIN_THINKING_BUDGET: u64 = 1024;

#[derive(Serialize)]
struct MessagesHead<'a> {
    model: &'a str,
    stream: bool,
    max_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<ThinkingConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ThinkingConfig {
    Adaptive { display: &'static str },
    Enabled { budget_tokens: u64 },
}

#[derive(Serialize)]
struct OutputConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<OutputFormat>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct OutputFormat {
    schema: Value,
}

/// Encodes the body. It ignores `forbids_calls`, since a `tool_choice` would invalidate the prompt
/// cache for all messages.
pub fn encode(recipe: &EncodingSettings, model_name: &str, request: &Request<'_>) -> String {
    let head = recipe.extra_body.open_object(&head(recipe, request));
    let tools = ToolPlan::with_removals(request);
    let history = HistoryWriter {
        model_name,
        ends: CacheEnds::of(request.messages),
        has_native_reminders: recipe.options.has(WireOption::NativeUpdates),
    };
    JsonWriter::build(|json| {
        json.raw(&head);
        // The tools have a marker of their own, so that they outlast a change of system prompt.
        if !tools.initial.is_empty() {
            blocks(json.raw(r#","tools":"#), tools.initial.iter(), CACHE_MARKER, write_tool);
        }
        if !request.system.texts().all(|text| text.is_blank()) {
            json.raw(r#","system":[{"type":"text","text":"#).string(request.system.texts());
            json.raw(CACHE_MARKER).raw("}]");
        }
        history.write(json.raw(r#","messages":["#), request.messages, &tools.changes);
        json.raw("]}");
    })
}

fn head<'a>(recipe: &'a EncodingSettings, request: &Request<'_>) -> MessagesHead<'a> {
    let mut max_tokens = recipe.cap(request).unwrap_or(DEFAULT_OUTPUT_TOKENS);
    let thinking = match recipe.thinking {
        None => None,
        Some(Thinking::Adaptive) => Some(ThinkingConfig::Adaptive { display: "summarized" }),
        Some(Thinking::Budget(budget)) => {
            let budget_tokens = budget.max(MIN_THINKING_BUDGET);
            max_tokens = max_tokens.saturating_add(budget_tokens);
            Some(ThinkingConfig::Enabled { budget_tokens })
        }
    };
    let schema = request.output_schema.and_then(output_format::for_messages);
    let has_config = request.effort.is_some() || schema.is_some();
    let format = schema.map(|schema| OutputFormat { schema });
    MessagesHead {
        model: &recipe.model,
        stream: true,
        max_tokens,
        thinking,
        temperature: request.temperature,
        output_config: has_config.then_some(OutputConfig { effort: request.effort, format }),
    }
}

fn write_tool(json: &mut JsonWriter, tool: ToolSpec<'_>) {
    json.raw(r#""name":""#).raw(tool.name).raw(r#"","description":"#);
    json.raw(tool.description).raw(r#","input_schema":"#).raw(tool.schema);
}

struct HistoryWriter<'a> {
    model_name: &'a str,
    ends: CacheEnds<'a>,
    has_native_reminders: bool,
}

impl HistoryWriter<'_> {
    /// A system message must follow a user's message, and come last or just before an answer. So all
    /// the updates between two answers go into one, after the other messages there.
    fn write(&self, json: &mut JsonWriter, messages: &[Message], mut changes: &[ToolChange<'_>]) {
        let mut separator = "";
        if groups(messages).next().is_some_and(|group| is_answer(&group[0])) {
            json.raw(PLACEHOLDER_USER_MESSAGE);
            separator = ",";
        }
        let mut start = 0;
        for step in messages.split_inclusive(is_answer) {
            let has_answer = step.last().is_some_and(is_answer);
            let (inputs, answer) = step.split_at(step.len() - usize::from(has_answer));
            let has_user_message = inputs.iter().any(|it| self.native_reminder(it).is_none());
            let moved = |message| self.native_reminder(message).filter(|_| has_user_message);
            let mut updates =
                Vec::from_iter(inputs.iter().filter_map(moved).map(SystemUpdateBlock::Reminder));
            while let [change, later @ ..] = changes
                && change.messages <= start + inputs.len()
                && !inputs.is_empty()
            {
                updates.extend(
                    change.removed.iter().map(|tool| SystemUpdateBlock::Removal(&tool.name)),
                );
                updates.extend(
                    change.added.iter().map(|tool| SystemUpdateBlock::Addition(tool.spec())),
                );
                changes = later;
            }

            for group in groups(inputs).filter(|group| moved(&group[0]).is_none()) {
                let marker = if updates.is_empty() { self.ends.marker(group) } else { "" };
                message(json.raw(separator), group, self.model_name, marker);
                separator = ",";
            }
            if !updates.is_empty() {
                json.raw(r#",{"role":"system","content":"#);
                blocks(json, updates, self.ends.marker(inputs), SystemUpdateBlock::write);
                json.raw("}");
            }
            for group in groups(answer) {
                message(json.raw(separator), group, self.model_name, "");
                separator = ",";
            }
            start += step.len();
        }
    }

    fn native_reminder<'m>(&self, message: &'m Message) -> Option<&'m Text> {
        match &message.body {
            Body::Reminder(it) if it.is_trusted && self.has_native_reminders => Some(&it.text),
            _ => None,
        }
    }
}

fn is_answer(message: &Message) -> bool {
    matches!(message.body, Body::Model(_))
}

/// A block of a system message in mid-conversation.
enum SystemUpdateBlock<'a> {
    Reminder(&'a Text),
    Removal(&'a str),
    Addition(ToolSpec<'a>),
}

impl SystemUpdateBlock<'_> {
    fn write(json: &mut JsonWriter, update: Self) {
        match update {
            Self::Reminder(text) => write_part(json, WirePart::text(text)),
            Self::Removal(name) => {
                json.raw(r#""type":"tool_removal","tool":{"type":"tool_reference","name":""#);
                json.raw(name).raw(r#""}"#);
            }
            Self::Addition(tool) => {
                json.raw(
                    r#""type":"tool_addition","tool":{"type":"tool_definition","definition":{"#,
                );
                write_tool(json, tool);
                json.raw("}}");
            }
        }
    }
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
