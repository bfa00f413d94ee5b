//! Finds the part of a request that a server's refusal names.

use onbook_actors::ports::{Failure, ModelError, RefusedPart};
use onbook_protocol::Hash;
use serde_json::Value;

use super::{error_body::ErrorBody, wordings};

/// A shorter pattern could be in a message by chance.
const MIN_PATTERN_BYTES: usize = 4;

/// Sets the error's culprit, and the failure that goes with it. `sent` is the request's body.
pub fn identify(body: &ErrorBody, sent: &[u8], error: &mut ModelError) {
    if !matches!(error.failure, Failure::BadRequest | Failure::BadMedia | Failure::BadTool) {
        return;
    }
    let sent: Value = serde_json::from_slice(sent).unwrap_or_default();
    let text = &body.full_text;
    let has_format =
        [&sent["response_format"], &sent["text"]["format"], &sent["output_config"]["format"]]
            .iter()
            .any(|format| !format.is_null());
    let is_about_a_schema = error.failure == Failure::BadTool;
    let on_paths = values_on_paths(text, &sent);

    let (failure, culprit) = if has_format && body.mentions(wordings::BAD_OUTPUT_FORMAT) {
        (Failure::BadRequest, RefusedPart::OutputSchema)
    } else if let Some(base64) = on_paths.iter().find_map(|value| base64_of(value)) {
        (Failure::BadMedia, RefusedPart::Media(Hash::of(base64.as_bytes())))
    } else if let Some(name) = named_tool(text, &sent, &on_paths, is_about_a_schema) {
        (Failure::BadTool, RefusedPart::Tool(name.to_owned()))
    } else if has_format && is_about_a_schema {
        // Local servers word the two kinds of schema alike, and this one costs nothing to leave out.
        (Failure::BadRequest, RefusedPart::OutputSchema)
    } else {
        return;
    };
    error.failure = failure;
    error.culprit = Some(culprit);
}

/// Every value along the paths in `text`, such as `tools[3].function` or `messages.2.content.0`.
/// Servers put names of their own into a path, so a step that leads nowhere is skipped.
fn values_on_paths<'a>(text: &str, sent: &'a Value) -> Vec<&'a Value> {
    // Gemini reports its own form of the request, in which all functions are in the first tool.
    let text = text.replace("tools[0].function_declarations", "tools");
    let mut values = Vec::new();
    for path in text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.[]".contains(c)) {
        let steps = path.split(['.', '[', ']']);
        let mut value = sent;
        for step in steps.skip_while(|step| !["messages", "input", "tools"].contains(step)) {
            let next = match step.parse::<usize>() {
                Ok(index) => value.get(index),
                Err(_) => value.get(step),
            };
            if let Some(next) = next {
                values.push(next);
                value = next;
            }
        }
    }
    values
}

/// The data of an image, audio or file part, in any of the APIs.
fn base64_of(part: &Value) -> Option<&str> {
    let urls = [
        &part["image_url"]["url"],
        &part["file"]["file_data"],
        &part["image_url"],
        &part["file_data"],
        &part["audio_url"],
    ];
    let in_url = urls.into_iter().find_map(|url| Some(url.as_str()?.split_once(";base64,")?.1));
    in_url.or(part["source"]["data"].as_str()).or(part["input_audio"]["data"].as_str())
}

/// The tool that the error points at by its path, by quoting its name, or by quoting one of its patterns.
fn named_tool<'a>(
    text: &str,
    sent: &'a Value,
    on_paths: &[&Value],
    is_about_a_schema: bool,
) -> Option<&'a str> {
    let added_to_input = items(&sent["input"]).flat_map(|item| items(&item["tools"]));
    let blocks = items(&sent["messages"]).flat_map(|message| items(&message["content"]));
    let added_to_messages = blocks.filter_map(|block| block["tool"].get("definition"));
    let tools = items(&sent["tools"]).chain(added_to_input).chain(added_to_messages);

    let is_on_path = |tool: &&Value| on_paths.iter().any(|value| std::ptr::eq(*value, *tool));
    let is_quoted = |tool: &&Value| {
        let name = name_of(tool).unwrap_or_default();
        is_about_a_schema
            && ['\'', '"', '`'].iter().any(|q| text.contains(&format!("{q}{name}{q}")))
    };
    // A name comes before a path, since a gateway may have changed the list.
    let named = text.split_once("for function '").and_then(|(_, rest)| rest.split('\'').next());
    let by_name = tools.clone().find(|tool| named.is_some() && name_of(tool) == named);
    let tool = by_name
        .or_else(|| tools.clone().find(is_on_path))
        .or_else(|| tools.clone().find(|tool| has_quoted_pattern(tool, text)))
        .or_else(|| tools.clone().rfind(is_quoted));
    name_of(tool?)
}

fn name_of(tool: &Value) -> Option<&str> {
    tool.get("function").unwrap_or(tool)["name"].as_str()
}

fn has_quoted_pattern(schema: &Value, text: &str) -> bool {
    let pattern = schema["pattern"].as_str().filter(|it| it.len() >= MIN_PATTERN_BYTES);
    let mut inner = schema.as_object().into_iter().flat_map(|it| it.values()).chain(items(schema));
    // Python's servers double each backslash.
    pattern.is_some_and(|it| text.contains(it) || text.contains(&it.replace('\\', r"\\")))
        || inner.any(|value| has_quoted_pattern(value, text))
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}
