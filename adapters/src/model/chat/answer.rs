//! Writes an earlier answer, with its reasoning in the form that it came in, for Chat Completions.

use onbook_protocol::{Answer, Block, Text};

use super::seal::ChatSeal;
use crate::model::{
    json::{JsonWriter, has_text},
    wire_options::{WireOption, WireOptions},
};

/// Google documents this value for calls that its model did not make.
const SIGNATURE_PLACEHOLDER: &str =
    r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

/// The model that the request is for.
pub struct TargetModel<'a> {
    pub name: &'a str,
    pub options: WireOptions,
    /// Whether the model has sent `reasoning_content` by this point in the history. Some servers
    /// then require the field in every answer, even if it is empty.
    pub has_reasoned: bool,
}

pub fn write_answer(json: &mut JsonWriter, answer: &Answer, target: &mut TargetModel<'_>) {
    let is_own = answer.model.as_str() == target.name;
    let thoughts = answer.blocks.iter().filter_map(|block| match block {
        Block::Reasoning { text, seal } if is_own => {
            Some((text, seal.as_deref().and_then(ChatSeal::from_stored)))
        }
        _ => None,
    });
    let thoughts: Vec<_> = thoughts.collect();
    let seals = || thoughts.iter().filter_map(|(_, seal)| *seal);
    // `None` stands for the field `reasoning_content`.
    let reasoning_in = |form: Option<ChatSeal<'_>>| {
        let in_form = thoughts.iter().filter(|(_, seal)| seal.filter(ChatSeal::is_form) == form);
        Vec::from_iter(in_form.map(|(text, _)| *text).filter(|text| !text.is_empty()))
    };

    json.raw(r#"{"role":"assistant","content":"#);
    let in_parts = reasoning_in(Some(ChatSeal::ThinkingPart));
    write_content(json, answer, &in_parts, &reasoning_in(Some(ChatSeal::ThinkTags)));
    let reasoning_content = reasoning_in(None);
    target.has_reasoned |= !reasoning_content.is_empty();
    if reasoning_content.is_empty() && target.options.has(WireOption::ReasoningContent) {
        // An empty string counts as missing.
        json.raw(r#","reasoning_content":" ""#);
    } else if target.has_reasoned {
        json.raw(r#","reasoning_content":"#).string(reasoning_content);
    }
    let reasoning = reasoning_in(Some(ChatSeal::ReasoningField));
    if !reasoning.is_empty() {
        json.raw(r#","reasoning":"#).string(reasoning);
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
            // Of parallel calls, only the first is signed.
            let needs_signature =
                position == 0 && target.options.has(WireOption::ThoughtSignatures);
            if let Some(extra) = extra.or(needs_signature.then_some(SIGNATURE_PLACEHOLDER)) {
                json.raw(r#","extra_content":"#).raw(extra);
            }
            json.raw("}");
        });
    }
    json.raw("}");
}

fn write_content(json: &mut JsonWriter, answer: &Answer, in_parts: &[&Text], in_tags: &[&Text]) {
    if !in_parts.is_empty() {
        json.raw(r#"[{"type":"thinking","thinking":[{"type":"text","text":"#);
        json.string(in_parts.iter().copied()).raw("}]}");
        if has_text(answer) {
            json.raw(r#",{"type":"text","text":"#).string(answer.texts()).raw("}");
        }
        json.raw("]");
    } else if !in_tags.is_empty() {
        json.raw(r#""<think>"#).escaped(in_tags.iter().copied());
        json.raw(r"</think>\n\n").escaped(answer.texts()).raw("\"");
    } else if has_text(answer) {
        json.string(answer.texts());
    } else {
        json.raw("null");
    }
}
