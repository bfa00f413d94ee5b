//! Writes a request for the Chat Completions API.

use onbook_actors::ports::Request;
use onbook_protocol::{Answer, Block, Body, Message, Part, Purpose, Reminder};

use super::seal::ChatSeal;
use crate::model::{
    json::{JsonWriter, groups, has_text, results},
    part::WirePart,
    recipe::ChatRecipe,
};

const USER: &str = r#"{"role":"user","content":"#;

pub fn encode(recipe: &ChatRecipe, model_name: &str, request: &Request<'_>) -> String {
    let cap = recipe.max_output_tokens.into_iter().chain(request.max_output_tokens).min();
    let cap = cap.map_or_else(String::new, |tokens| {
        // OpenAI's newer models refuse the old name, and many other servers know no other.
        let key = if recipe.is_openai { "max_completion_tokens" } else { "max_tokens" };
        format!(r#","{key}":{tokens}"#)
    });
    JsonWriter::build(|json| {
        json.raw(r#"{"model":"#).string([&recipe.model]);
        json.raw(r#","stream":true,"stream_options":{"include_usage":true}"#).raw(&cap);
        if !request.tools.is_empty() {
            json.raw(r#","tools":"#).list(request.tools.iter(), |json, tool| {
                json.raw(r#"{"type":"function","function":{"name":""#).raw(tool.name);
                json.raw(r#"","description":"#).raw(tool.description);
                json.raw(r#","parameters":"#).raw(tool.schema).raw("}}");
            });
            // Unlike leaving the tools out, this keeps the cache.
            if request.purpose == Purpose::Summary {
                json.raw(r#","tool_choice":"none""#);
            }
        }
        json.raw(r#","messages":["#);
        let mut separator = "";
        if !request.system.texts().all(|text| text.is_blank()) {
            json.raw(r#"{"role":"system","content":"#).string(request.system.texts()).raw("}");
            separator = ",";
        }
        let mut target = TargetModel { name: model_name, has_reasoned: false };
        for group in groups(request.messages) {
            message(json.raw(separator), group, &mut target);
            separator = ",";
        }
        json.raw("]}");
    })
}

/// The model that the request is for.
struct TargetModel<'a> {
    name: &'a str,
    /// Whether the model has sent `reasoning_content` by this point in the history. Some servers
    /// then require the field in every answer, even if it is empty.
    has_reasoned: bool,
}

fn message(json: &mut JsonWriter, group: &[Message], target: &mut TargetModel<'_>) {
    match &group[0].body {
        Body::User(parts) if has_media(parts) => {
            json.raw(USER).list(WirePart::all(parts), write_part)
        }
        Body::User(parts) => lines(json.raw(USER), WirePart::all(parts)),
        Body::Synthetic(text) | Body::Checkpoint(text) | Body::Reminder(Reminder { text, .. }) => {
            lines(json.raw(USER), [WirePart::text(text)])
        }
        Body::Model(answer) => write_answer(json, answer, target),
        Body::Tool(_) => return step_results(json, group),
    }
    .raw("}");
}

fn write_answer<'j>(
    json: &'j mut JsonWriter,
    answer: &Answer,
    target: &mut TargetModel<'_>,
) -> &'j mut JsonWriter {
    json.raw(r#"{"role":"assistant","content":"#);
    if has_text(answer) {
        json.string(answer.texts())
    } else {
        json.raw("null")
    };

    let is_own = answer.model.as_str() == target.name;
    let thoughts = answer.blocks.iter().filter_map(|block| match block {
        Block::Reasoning { text, seal } if is_own => {
            Some((text, seal.as_deref().and_then(ChatSeal::from_stored)))
        }
        _ => None,
    });
    let thoughts: Vec<_> = thoughts.collect();
    let seals = || thoughts.iter().filter_map(|(_, seal)| *seal);
    let reasoning = |in_reasoning_field: bool| {
        let named = thoughts.iter().filter(move |(_, seal)| {
            (*seal == Some(ChatSeal::ReasoningField)) == in_reasoning_field
        });
        named.map(|(text, _)| *text).filter(|text| !text.is_empty())
    };
    target.has_reasoned |= reasoning(false).next().is_some();
    if target.has_reasoned {
        json.raw(r#","reasoning_content":"#).string(reasoning(false));
    }
    if reasoning(true).next().is_some() {
        json.raw(r#","reasoning":"#).string(reasoning(true));
    }
    for seal in seals() {
        if let ChatSeal::ReasoningDetails { json: details } = seal {
            json.raw(r#","reasoning_details":"#).raw(details);
            break;
        }
    }
    if answer.calls().next().is_some() {
        json.raw(r#","tool_calls":"#).list(answer.calls().enumerate(), |json, (position, call)| {
            json.raw(r#"{"id":""#).raw(call.id.as_str());
            json.raw(r#"","type":"function","function":{"name":"#).string([&call.name]);
            json.raw(r#","arguments":"#).string([&call.arguments]).raw("}");
            let extra = seals().rev().find_map(|seal| match seal {
                ChatSeal::ExtraContent { call, json } if call == position => Some(json),
                _ => None,
            });
            if let Some(extra) = extra {
                json.raw(r#","extra_content":"#).raw(extra);
            }
            json.raw("}");
        });
    }
    json
}

/// Writes the tool results of one step. This API takes no images from a tool, and nothing between
/// the results of a step, so the images follow the last result in a user message.
fn step_results(json: &mut JsonWriter, group: &[Message]) {
    for (index, result) in results(group).enumerate() {
        json.raw(if index == 0 { "" } else { "," }).raw(r#"{"role":"tool","tool_call_id":""#);
        json.raw(result.call.as_str()).raw(r#"","content":"#);
        lines(json, WirePart::all(&result.parts)).raw("}");
    }
    let mut with_media = results(group).filter(|result| has_media(&result.parts)).peekable();
    if with_media.peek().is_none() {
        return;
    }
    json.raw(",").raw(USER).list(with_media, |json, result| {
        json.raw(r#"{"type":"text","text":"From the result of tool call "#);
        json.raw(result.call.as_str()).raw(r#":"}"#);
        for image in WirePart::all(&result.parts).filter(|part| part.is_media()) {
            write_part(json.raw(","), image);
        }
    });
    json.raw("}");
}

fn write_part(json: &mut JsonWriter, part: WirePart<'_>) {
    match part {
        WirePart::Text(_) | WirePart::Other(_) => {
            part.write_as_text(json.raw(r#"{"type":"text","text":""#)).raw(r#""}"#)
        }
        WirePart::Audio { format, media } => json
            .raw(r#"{"type":"input_audio","input_audio":{"format":""#)
            .raw(format)
            .raw(r#"","data":"#)
            .string([&media.base64])
            .raw("}}"),
        WirePart::Pdf { name, base64 } => json
            .raw(r#"{"type":"file","file":{"filename":""#)
            .raw(name)
            .raw(r#"","file_data":"data:application/pdf;base64,"#)
            .raw(base64)
            .raw(r#""}}"#),
        WirePart::Image { media_type, base64 } => json
            .raw(r#"{"type":"image_url","image_url":{"url":"data:"#)
            .raw(media_type)
            .raw(";base64,")
            .raw(base64)
            .raw(r#""}}"#),
    };
}

/// Writes the parts as one string, each on a new line.
fn lines<'j, 'a>(
    json: &'j mut JsonWriter,
    parts: impl IntoIterator<Item = WirePart<'a>>,
) -> &'j mut JsonWriter {
    json.raw("\"");
    for (index, part) in parts.into_iter().enumerate() {
        part.write_as_text(json.raw(if index == 0 { "" } else { r"\n" }));
    }
    json.raw("\"")
}

fn has_media(parts: &[Part]) -> bool {
    WirePart::all(parts).any(WirePart::is_media)
}
