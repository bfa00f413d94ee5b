//! Writes a request for the Responses API.

use onbook_actors::ports::Request;
use onbook_protocol::{Answer, Block, Body, Effort, Message, Part, Text, ToolSpec};
use serde::Serialize;

use super::seal::ItemSeal;
use crate::model::{
    json::JsonWriter,
    output_format::NamedSchema,
    part::{WirePart, lines},
    recipe::EncodingSettings,
    tool_changes::{ToolChange, ToolPlan},
    wire_options::WireOption,
};

#[derive(Serialize)]
struct ResponsesHead<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<ReasoningConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<TextConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<ToolChoice<'a>>,
}

#[derive(Serialize)]
struct ReasoningConfig {
    effort: Effort,
}

#[derive(Serialize)]
struct TextConfig {
    format: TextFormat,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum TextFormat {
    JsonSchema(NamedSchema),
}

#[derive(Serialize)]
#[serde(untagged)]
enum ToolChoice<'a> {
    Mode(&'static str),
    Allowed { r#type: &'static str, mode: &'static str, tools: Vec<FunctionName<'a>> },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct FunctionName<'a> {
    name: &'a str,
}

pub fn encode(recipe: &EncodingSettings, model_name: &str, request: &Request<'_>) -> String {
    let tools = ToolPlan::additions_only(request);
    let asks_for_reasoning = !recipe.options.has(WireOption::NoEncryptedReasoning);
    let schema = request.output_schema.and_then(NamedSchema::new);
    let head = recipe.extra_body.open_object(&ResponsesHead {
        model: &recipe.model,
        stream: true,
        store: false,
        include: asks_for_reasoning.then_some(["reasoning.encrypted_content"]),
        max_output_tokens: recipe.cap(request),
        temperature: request.temperature,
        reasoning: request.effort.map(|effort| ReasoningConfig { effort }),
        text: schema.map(|schema| TextConfig { format: TextFormat::JsonSchema(schema) }),
        tool_choice: tool_choice(request, &tools),
    });
    JsonWriter::build(|json| {
        json.raw(&head);
        if !tools.initial.is_empty() {
            json.raw(r#","tools":"#).list(tools.initial.iter(), write_tool);
        }
        if !request.system.texts().all(|text| text.is_blank()) {
            json.raw(r#","instructions":"#).string(request.system.texts());
        }
        let mut input = InputWriter { json: json.raw(r#","input":["#), separator: "" };
        let mut changes = tools.changes.iter().peekable();
        for (index, message) in request.messages.iter().enumerate() {
            while let Some(change) = changes.next_if(|change| change.messages <= index) {
                input.additional_tools(change);
            }
            input.message(message, model_name);
        }
        for change in changes {
            input.additional_tools(change);
        }
        json.raw("]}");
    })
}

/// A tool that has gone stays defined, and is only no longer allowed. That keeps the cache.
fn tool_choice<'a>(request: &Request<'a>, tools: &ToolPlan<'_>) -> Option<ToolChoice<'a>> {
    let declared = tools.declared().count();
    if declared > 0 && (request.forbids_calls || request.tools.is_empty()) {
        return Some(ToolChoice::Mode("none"));
    }
    (declared > request.tools.iter().count()).then(|| ToolChoice::Allowed {
        r#type: "allowed_tools",
        mode: "auto",
        tools: request.tools.iter().map(|tool| FunctionName { name: tool.name }).collect(),
    })
}

/// Strict mode would refuse most schemas that have an optional argument.
fn write_tool(json: &mut JsonWriter, tool: ToolSpec<'_>) {
    json.raw(r#"{"type":"function","name":""#).raw(tool.name);
    json.raw(r#"","description":"#).raw(tool.description);
    json.raw(r#","parameters":"#).raw(tool.schema).raw(r#","strict":false}"#);
}

struct InputWriter<'a> {
    json: &'a mut JsonWriter,
    separator: &'static str,
}

impl InputWriter<'_> {
    /// Opens an item of this type. The caller closes it.
    fn item(&mut self, kind: &str) -> &mut JsonWriter {
        let separator = std::mem::replace(&mut self.separator, ",");
        self.json.raw(separator).raw(r#"{"type":""#).raw(kind).raw("\"")
    }

    fn additional_tools(&mut self, change: &ToolChange<'_>) {
        let json = self.item("additional_tools").raw(r#","role":"developer","tools":"#);
        json.list(change.added.iter().map(|tool| tool.spec()), write_tool).raw("}");
    }

    fn message(&mut self, message: &Message, model_name: &str) {
        match &message.body {
            Body::User(parts) => {
                write_content(self.item("message").raw(r#","role":"user","content":"#), parts);
            }
            Body::Reminder(reminder) if reminder.is_trusted => {
                self.text("developer", &reminder.text)
            }
            Body::Reminder(reminder) => self.text("user", &reminder.text),
            Body::Synthetic(text) | Body::Checkpoint(text) => self.text("user", text),
            Body::Tool(result) => {
                let json = self.item("function_call_output").raw(r#","call_id":""#);
                write_content(json.raw(result.call.as_str()).raw(r#"","output":"#), &result.parts);
            }
            Body::Model(answer) => return self.answer(answer, answer.model.as_str() == model_name),
        }
        self.json.raw("}");
    }

    fn text(&mut self, role: &str, text: &Text) {
        let json = self.item("message").raw(r#","role":""#).raw(role).raw(r#"","content":""#);
        WirePart::text(text).write_as_text(json).raw("\"");
    }

    fn answer(&mut self, answer: &Answer, is_own: bool) {
        let is_output = |block: &Block| match block {
            Block::Text(text) => !text.is_blank(),
            Block::Call(_) => true,
            Block::Reasoning { .. } => false,
        };
        // The server refuses reasoning without the item that followed it.
        let end = answer.blocks.iter().rposition(is_output).map_or(0, |last| last + 1);
        let seal_at = |index: usize| match answer.blocks.get(index)? {
            Block::Reasoning { seal, .. } if is_own => {
                ItemSeal::from_stored(seal.as_ref()?.json_escaped())
            }
            _ => None,
        };
        for (index, block) in answer.blocks[..end].iter().enumerate() {
            match block {
                Block::Text(text) if text.is_blank() => {}
                Block::Text(text) => {
                    self.text("assistant", text);
                    if let Some(ItemSeal::Phase(phase)) = seal_at(index + 1) {
                        self.json.raw(r#","phase":""#).raw(phase).raw("\"");
                    }
                    self.json.raw("}");
                }
                Block::Call(call) => {
                    let json = self.item("function_call").raw(r#","call_id":""#);
                    json.raw(call.id.as_str()).raw(r#"","name":"#).string([&call.name]);
                    json.raw(r#","arguments":"#).string([&call.arguments]).raw("}");
                }
                Block::Reasoning { text, .. } => self.reasoning(text, seal_at(index)),
            }
        }
    }

    fn reasoning(&mut self, text: &Text, seal: Option<ItemSeal<'_>>) {
        match seal {
            Some(ItemSeal::Encrypted { id, data }) => {
                let json = self.item("reasoning").raw(r#","id":""#).raw(id).raw(r#"","summary":["#);
                if !text.is_empty() {
                    json.raw(r#"{"type":"summary_text","text":"#).string([text]).raw("}");
                }
                json.raw(r#"],"encrypted_content":""#).raw(data).raw(r#""}"#);
            }
            Some(ItemSeal::Plain { id }) => {
                let json = self.item("reasoning").raw(r#","id":""#).raw(id);
                json.raw(r#"","summary":[],"content":[{"type":"reasoning_text","text":"#);
                json.string([text]).raw("}]}");
            }
            Some(ItemSeal::Phase(_)) | None => {}
        }
    }
}

/// Writes one string, with each part on a new line, unless there is media.
fn write_content(json: &mut JsonWriter, parts: &[Part]) {
    if WirePart::all(parts).any(WirePart::is_media) {
        json.list(WirePart::all(parts), write_part);
    } else {
        lines(json, WirePart::all(parts));
    }
}

fn write_part(json: &mut JsonWriter, part: WirePart<'_>) {
    match part {
        WirePart::Text(_) | WirePart::Other(_) => {
            part.write_as_text(json.raw(r#"{"type":"input_text","text":""#))
        }
        WirePart::Image { media_type, base64 } => json
            .raw(r#"{"type":"input_image","detail":"auto","image_url":"data:"#)
            .raw(media_type)
            .raw(";base64,")
            .raw(base64),
        WirePart::Pdf { name, base64 } => json
            .raw(r#"{"type":"input_file","filename":""#)
            .raw(name)
            .raw(r#"","file_data":"data:application/pdf;base64,"#)
            .raw(base64),
        WirePart::Audio { format, media } => json
            .raw(r#"{"type":"input_audio","audio_url":"data:audio/"#)
            .raw(if format == "mp3" { "mpeg" } else { format })
            .raw(";base64,")
            .escaped([&media.base64]),
    };
    json.raw(r#""}"#);
}
