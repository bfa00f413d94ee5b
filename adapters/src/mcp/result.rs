//! Turns a call's result into text and images.

use base64::{Engine, prelude::BASE64_STANDARD};
use onbook_actors::ports::ToolOutput;
use serde_json::Value;

use super::launch::LaunchPlan;
use crate::image::image_type;

/// The largest image that providers accept.
const MAX_IMAGE_BASE64: usize = 5 << 20;

pub fn read(result: &Value, plan: &LaunchPlan) -> ToolOutput {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for block in blocks {
        let (item, data) = match block["type"].as_str() {
            Some("resource") => (&block["resource"], &block["resource"]["blob"]),
            _ => (block, &block["data"]),
        };
        match (item["text"].as_str(), item["uri"].as_str()) {
            (Some(text), Some(uri)) => texts.push(format!("[resource {uri}]\n{text}")),
            (Some(text), None) => texts.push(text.to_owned()),
            (None, _) => match data.as_str().and_then(|data| Some((media_type(data)?, data))) {
                Some(image) => images.push(image),
                None => texts.push(placeholder(&block["type"], item)),
            },
        }
    }
    // A server that sends both says the same in each.
    let has_text = blocks.iter().any(|block| block["type"] == "text");
    if !has_text && !result["structuredContent"].is_null() {
        texts.push(result["structuredContent"].to_string());
    }
    let text = texts.join("\n");
    let mut output = if result["isError"] == true {
        ToolOutput::error(plan.redactor.redact(&text))
    } else {
        plan.result_redactor.redact(&text).into()
    };
    for (kind, data) in images {
        output = output.image(kind, data);
    }
    output
}

/// A placeholder for content that a model cannot be shown.
fn placeholder(kind: &Value, item: &Value) -> String {
    let facts = ["uri", "name", "mimeType", "description"].map(|key| &item[key]);
    let facts: Vec<_> = [kind].into_iter().chain(facts).filter_map(Value::as_str).collect();
    let suffix = if kind == "resource_link" { "" } else { ", not shown" };
    format!("[{}{suffix}]", facts.join(" "))
}

/// The image's media type, from its bytes. The declared type is not trusted, since an image that a
/// provider refuses would fail every later request.
fn media_type(base64: &str) -> Option<&'static str> {
    let bytes = (base64.len() <= MAX_IMAGE_BASE64).then(|| BASE64_STANDARD.decode(base64))?.ok()?;
    image_type(&bytes)
}
