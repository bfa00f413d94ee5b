//! Writes a request for the Chat Completions API.

use onbook_actors::ports::Request;
use onbook_protocol::{Body, Effort, Message, Reminder};
use serde::Serialize;

use super::{
    answer::{TargetModel, write_answer},
    content::{has_media, write_part},
};
use crate::model::{
    json::{CACHE_MARKER, CacheEnds, JsonWriter, groups, results},
    output_format::NamedSchema,
    part::{WirePart, lines},
    recipe::EncodingSettings,
    wire_options::{WireOption, WireOptions},
};

const USER: &str = r#"{"role":"user","content":"#;
/// Goes between tool results and a user message, where a server takes none directly after them.
const PLACEHOLDER_ANSWER: &str = r#"{"role":"assistant","content":"I have the results."}"#;

#[derive(Serialize)]
struct ChatHead<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<StreamOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<ResponseFormat>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct ResponseFormat {
    json_schema: NamedSchema,
}

pub fn encode(recipe: &EncodingSettings, model_name: &str, request: &Request<'_>) -> String {
    let head = recipe.extra_body.open_object(&head(recipe, request));
    JsonWriter::build(|json| {
        json.raw(&head);
        if !request.tools.is_empty() {
            json.raw(r#","tools":"#).list(request.tools.iter(), |json, tool| {
                json.raw(r#"{"type":"function","function":{"name":""#).raw(tool.name);
                json.raw(r#"","description":"#).raw(tool.description);
                json.raw(r#","parameters":"#).raw(tool.schema).raw("}}");
            });
            // Unlike leaving the tools out, this keeps the cache.
            if request.forbids_calls {
                json.raw(r#","tool_choice":"none""#);
            }
        }
        json.raw(r#","messages":["#);
        MessageWriter { json, options: recipe.options, last: None }.write(model_name, request);
        json.raw("]}");
    })
}

fn head<'a>(recipe: &'a EncodingSettings, request: &Request<'_>) -> ChatHead<'a> {
    let cap = recipe.cap(request);
    let has_new_name = recipe.options.has(WireOption::MaxCompletionTokens);
    let has_stream_options = !recipe.options.has(WireOption::NoStreamOptions);
    let schema = request.output_schema.and_then(NamedSchema::new);
    ChatHead {
        model: &recipe.model,
        stream: true,
        stream_options: has_stream_options.then_some(StreamOptions { include_usage: true }),
        max_tokens: cap.filter(|_| !has_new_name),
        max_completion_tokens: cap.filter(|_| has_new_name),
        temperature: request.temperature,
        reasoning_effort: request.effort,
        response_format: schema.map(|json_schema| ResponseFormat { json_schema }),
    }
}

struct MessageWriter<'a> {
    json: &'a mut JsonWriter,
    options: WireOptions,
    last: Option<LastMessage>,
}

#[derive(Clone, Copy, PartialEq)]
enum LastMessage {
    /// A user message whose list of parts has not been closed.
    OpenUser,
    Tool,
    Other,
}

impl MessageWriter<'_> {
    fn write(mut self, model_name: &str, request: &Request<'_>) {
        let has_markers = self.options.has(WireOption::CacheMarkers);
        if !request.system.texts().all(|text| text.is_blank()) {
            let json = self.start(LastMessage::Other).raw(r#"{"role":"system","content":"#);
            if has_markers {
                json.raw(r#"[{"type":"text","text":"#).string(request.system.texts());
                json.raw(CACHE_MARKER).raw("}]}");
            } else {
                json.string(request.system.texts()).raw("}");
            }
        }
        let ends = if has_markers { CacheEnds::of(request.messages) } else { CacheEnds::default() };
        let mut target =
            TargetModel { name: model_name, options: self.options, has_reasoned: false };
        for group in groups(request.messages) {
            let marker = ends.marker(group);
            match &group[0].body {
                Body::User(parts) => self.user(WirePart::all(parts), marker),
                Body::Synthetic(text)
                | Body::Checkpoint(text)
                | Body::Reminder(Reminder { text, .. }) => {
                    self.user([WirePart::text(text)].into_iter(), marker);
                }
                Body::Model(answer) => {
                    write_answer(self.start(LastMessage::Other), answer, &mut target);
                }
                Body::Tool(_) => self.step_results(group, marker),
            }
        }
        if self.last == Some(LastMessage::OpenUser) {
            self.json.raw("]}");
        }
    }

    /// Ends the last message, so that another can follow.
    fn start(&mut self, next: LastMessage) -> &mut JsonWriter {
        match self.last.replace(next) {
            None => self.json,
            Some(LastMessage::OpenUser) => self.json.raw("]},"),
            Some(_) => self.json.raw(","),
        }
    }

    /// Prepares for one more part from the user, which starts a message unless roles must alternate.
    fn start_user_parts(&mut self) -> &mut JsonWriter {
        if self.options.has(WireOption::AlternatingRoles) {
            if self.last == Some(LastMessage::OpenUser) {
                return self.json.raw(",");
            }
            if self.last == Some(LastMessage::Tool) {
                self.start(LastMessage::Other).raw(PLACEHOLDER_ANSWER);
            }
        }
        self.start(LastMessage::OpenUser).raw(USER).raw("[")
    }

    fn user<'p>(&mut self, parts: impl Iterator<Item = WirePart<'p>> + Clone, marker: &str) {
        // A message must keep its form when it loses its marker, or when another joins it.
        let needs_list = self.options.has(WireOption::CacheMarkers)
            || self.options.has(WireOption::AlternatingRoles)
            || parts.clone().any(WirePart::is_media);
        if !needs_list {
            lines(self.start(LastMessage::Other).raw(USER), parts).raw("}");
            return;
        }
        let json = self.start_user_parts();
        let mut parts = parts.peekable();
        while let Some(part) = parts.next() {
            let is_last = parts.peek().is_none();
            write_part(json, part, if is_last { marker } else { "" });
            json.raw(if is_last { "" } else { "," });
        }
    }

    /// Writes the tool results of one step. This API takes no images from a tool, and nothing between
    /// the results of a step, so the images follow the last result in a user message.
    fn step_results(&mut self, group: &[Message], marker: &str) {
        for (index, result) in results(group).enumerate() {
            let json = self.start(LastMessage::Tool).raw(r#"{"role":"tool","tool_call_id":""#);
            json.raw(result.call.as_str()).raw(r#"","content":"#);
            lines(json, WirePart::all(&result.parts));
            json.raw(if index + 1 == group.len() { marker } else { "" }).raw("}");
        }
        for (index, result) in results(group).filter(|it| has_media(&it.parts)).enumerate() {
            let json = if index == 0 { self.start_user_parts() } else { self.json.raw(",") };
            json.raw(r#"{"type":"text","text":"From the result of tool call "#);
            json.raw(result.call.as_str()).raw(r#":"}"#);
            for image in WirePart::all(&result.parts).filter(|part| part.is_media()) {
                write_part(json.raw(","), image, "");
            }
        }
    }
}
