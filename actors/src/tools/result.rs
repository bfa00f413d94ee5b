//! Normalises calls and results. Whatever a model or a tool sends, a strict provider must accept the
//! next request.

use onbook_protocol::{CallId, Media, Part, Text, ToolCall, ToolDefinition, ToolResult};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::ports::ToolOutput;

pub const INTERRUPTED: &str = "This call was interrupted and will not be run again. It may or may \
    not have taken effect.";
pub const NOT_RUN: &str = "This call was interrupted before it ran, and had no effect.";
/// The key under which arguments that are not a JSON object are kept.
const MALFORMED: &str = "malformed_arguments";

/// A call with a legal name and an object for its arguments.
pub fn normalise_call(id: CallId, name: &str, arguments: String) -> ToolCall {
    let legal =
        |c: char| if ToolDefinition::is_valid_name(c.encode_utf8(&mut [0; 4])) { c } else { '_' };
    let name: String = name.trim().chars().take(64).map(legal).collect();
    let arguments = match arguments.trim() {
        "" | "null" => "{}".to_owned(),
        // Parsed in full, since providers also refuse deep nesting and broken escapes.
        _ if serde_json::from_str(&arguments).is_ok_and(|value: Value| value.is_object()) => {
            arguments
        }
        _ => json!({ MALFORMED: arguments }).to_string(),
    };
    let name = if name.is_empty() { "unnamed".into() } else { name.into() };
    ToolCall { id, name, arguments: arguments.into() }
}

/// What was wrong with the arguments as the model sent them, if anything.
pub fn check_arguments(call: &ToolCall) -> Result<(), String> {
    let wrapped = call.arguments.strip_prefix("{\"").is_some_and(|key| key.starts_with(MALFORMED));
    let sent = wrapped.then(|| serde_json::from_str::<Value>(&call.arguments).ok()).flatten();
    let Some(sent) = sent.as_ref().and_then(|sent| sent[MALFORMED].as_str()) else { return Ok(()) };
    let detail = serde_json::from_str::<IgnoredAny>(sent).err().map(|error| format!(" ({error})"));
    Err(format!(
        "The arguments were not one valid JSON object{}. Call again.",
        detail.unwrap_or_default()
    ))
}

/// One text of at most `limit` bytes and never blank, then the images that providers take.
pub fn to_result(call: &CallId, output: &ToolOutput, limit: usize) -> ToolResult {
    let is_image = |part: &&Part| {
        matches!(part, Part::Media(Media { media_type, base64, .. })
            if Media::IMAGE_TYPES.contains(&media_type.as_str()) && !base64.is_empty())
    };
    let (images, texts): (Vec<_>, Vec<_>) = output.parts.iter().partition(is_image);
    let text = texts.into_iter().map(Part::as_str).collect::<Vec<_>>().join("\n");
    let text = if text.trim().is_empty() { "(no text)".into() } else { cut(text, limit) };
    let parts = std::iter::once(Part::Text(text)).chain(images.into_iter().cloned()).collect();
    ToolResult { call: call.clone(), parts, is_error: output.is_error }
}

/// Keeps both ends, since the important part of a command's output is last, and of a file first.
fn cut(text: String, limit: usize) -> Text {
    if text.len() <= limit {
        return text.into();
    }
    let mark = format!("\n[cut: the result had {} bytes, and the limit is {limit}]\n", text.len());
    let half = limit.saturating_sub(mark.len()) / 2;
    let head = text.floor_char_boundary(half);
    let tail = text.ceil_char_boundary(text.len() - half);
    [&text[..head], &mark, &text[tail..]].concat().into()
}
