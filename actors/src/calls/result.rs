//! Makes calls and results fit to store: whatever a model or a tool sends, the next request is
//! one that a strict provider accepts.

use onbook_protocol::{
    AgentState, Body, CallId, Media, Part, Record, StepState, Text, ToolCall, ToolResult, ToolSet,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::ports::ToolOutput;

pub const INTERRUPTED: &str = "This call was interrupted and will not be run again. It may or may \
    not have taken effect.";
pub const NOT_RUN: &str = "This call was interrupted before it ran, and had no effect.";
/// The key under which arguments that are no JSON object are kept.
const MALFORMED: &str = "malformed_arguments";

/// A call with a legal name and an object for its arguments.
pub fn tidy_call(id: CallId, name: &str, arguments: String) -> ToolCall {
    let legal = |c: char| if ToolSet::is_name(c.encode_utf8(&mut [0; 4])) { c } else { '_' };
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
pub fn result(call: &CallId, output: &ToolOutput, limit: usize) -> ToolResult {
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

/// The records that close a step which a crash or a failed commit left open.
pub fn close_step(agent: &AgentState) -> Vec<Record> {
    let interrupted = |call| {
        let result = result(call, &ToolOutput::error(INTERRUPTED), usize::MAX);
        Record::said(agent.id, Body::Tool(result))
    };
    match &agent.step {
        StepState::Closed => Vec::new(),
        StepState::Asking => {
            vec![Record::RequestFinished { agent: agent.id, answer: None, usage: None }]
        }
        StepState::Calling(open) => open.iter().map(interrupted).collect(),
    }
}

/// Keeps both ends: commands tend to say what matters last, and files first.
fn cut(text: String, limit: usize) -> Text {
    if text.len() <= limit {
        return text.into();
    }
    let mark = format!("\n[cut: the result had {} bytes, and the limit is {limit}]\n", text.len());
    let half = limit.saturating_sub(mark.len()) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    [&text[..head], &mark, &text[tail..]].concat().into()
}
