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
    let text = if text.trim().is_empty() { "(no text)".into() } else { cut_middle(text, limit) };
    let parts = std::iter::once(Part::Text(text)).chain(images.into_iter().cloned()).collect();
    ToolResult::new(call.clone(), parts, output.is_error)
}

/// Keeps both ends, since the important part of a command's output is last, and of a file first.
pub fn cut_middle(text: String, limit: usize) -> Text {
    if text.len() <= limit {
        return text.into();
    }
    let mark = format!("\n[cut: the result had {} bytes, and the limit is {limit}]\n", text.len());
    let half = limit.saturating_sub(mark.len()) / 2;
    let head = text.floor_char_boundary(half);
    let tail = text.ceil_char_boundary(text.len() - half);
    [&text[..head], &mark, &text[tail..]].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::id;

    #[test]
    fn a_call_gets_a_legal_name_and_an_object_for_its_arguments() {
        let long = "x".repeat(65);
        for (name, expected) in
            [(" read ", "read"), ("a.b é", "a_b__"), ("", "unnamed"), (&long, &long[..64])]
        {
            assert_eq!(normalise_call(id("call"), name, String::new()).name.as_str(), expected);
        }
        let cases = [
            (" ", "{}", true),
            ("null", "{}", true),
            (r#"{ "a": 1 }"#, r#"{ "a": 1 }"#, true),
            ("[1]", r#"{"malformed_arguments":"[1]"}"#, false),
            ("{", r#"{"malformed_arguments":"{"}"#, false),
        ];
        for (arguments, expected, is_usable) in cases {
            let call = normalise_call(id("call"), "read", arguments.to_owned());
            assert_eq!(
                (call.arguments.as_str(), check_arguments(&call).is_ok()),
                (expected, is_usable)
            );
        }
    }

    #[test]
    fn a_result_is_one_text_that_is_never_blank_and_then_its_images() {
        let text = |text: &str| Part::Text(text.into());
        let cases = [
            (ToolOutput::from(" "), vec![text("(no text)")]),
            (
                ToolOutput::from("a").image("image/png", "AAAA").text("b"),
                vec![text("a\nb"), Part::media(None, "image/png", "AAAA")],
            ),
            (ToolOutput::default().image("image/tiff", "AAAA"), vec![text("[image]")]),
        ];
        for (output, expected) in cases {
            assert_eq!(to_result(&id("call"), &output, 1000).parts.into_vec(), expected);
        }
    }

    #[test]
    fn the_middle_of_a_long_result_is_cut_and_marked() {
        let text = format!("start{}end", "é".repeat(500));
        assert_eq!(cut_middle(text.clone(), text.len()).as_str(), text);
        for limit in [200, 201, 202, text.len() - 1] {
            let cut = cut_middle(text.clone(), limit);
            assert!(
                cut.len() <= limit && cut.starts_with("start") && cut.ends_with("end"),
                "{cut}"
            );
            assert!(cut.contains("[cut: the result had 1008 bytes"), "{cut}");
        }
    }
}
