//! The seals of the Chat Completions API: what a compatible server adds to an answer and needs
//! back. They are stored with the answer's reasoning.

use serde::de::IgnoredAny;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChatSeal<'a> {
    /// The reasoning came in the field `reasoning`. It is sent back under that name, since servers
    /// that use it may refuse `reasoning_content`.
    ReasoningField,
    /// The reasoning came as a `thinking` part of the content, as Mistral sends it.
    ThinkingPart,
    /// The reasoning came between `<think>` tags in the text.
    ThinkTags,
    /// The `extra_content` of the call at this position, where Gemini puts its thought signature.
    ExtraContent { call: usize, json: &'a str },
    /// OpenRouter's `reasoning_details`.
    ReasoningDetails { json: &'a str },
}

impl<'a> ChatSeal<'a> {
    /// Whether it says which form its block of reasoning came in.
    pub fn is_form(&self) -> bool {
        matches!(self, Self::ReasoningField | Self::ThinkingPart | Self::ThinkTags)
    }

    pub fn to_stored(self) -> String {
        match self {
            Self::ReasoningField => "reasoning".to_owned(),
            Self::ThinkingPart => "part".to_owned(),
            Self::ThinkTags => "tags".to_owned(),
            Self::ExtraContent { call, json } => format!("extra:{call}:{json}"),
            Self::ReasoningDetails { json } => format!("details:{json}"),
        }
    }

    /// `None` for another provider's seal, or an invalid one. An imported session may hold any
    /// seal, so the JSON is validated before it can become part of a request.
    pub fn from_stored(stored: &'a str) -> Option<Self> {
        let valid = |json| serde_json::from_str::<IgnoredAny>(json).is_ok().then_some(json);
        match stored.split_once(':') {
            None if stored == "reasoning" => Some(Self::ReasoningField),
            None if stored == "part" => Some(Self::ThinkingPart),
            None if stored == "tags" => Some(Self::ThinkTags),
            Some(("extra", rest)) => {
                let (call, json) = rest.split_once(':')?;
                Some(Self::ExtraContent { call: call.parse().ok()?, json: valid(json)? })
            }
            Some(("details", json)) => Some(Self::ReasoningDetails { json: valid(json)? }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seals_keep_their_stored_form() {
        let cases = [
            (ChatSeal::ReasoningField, "reasoning"),
            (ChatSeal::ThinkingPart, "part"),
            (ChatSeal::ThinkTags, "tags"),
            (ChatSeal::ExtraContent { call: 2, json: r#"{"a":"b:c"}"# }, r#"extra:2:{"a":"b:c"}"#),
            (ChatSeal::ReasoningDetails { json: r#"[{"a":1}]"# }, r#"details:[{"a":1}]"#),
        ];
        for (seal, stored) in cases {
            assert_eq!(seal.to_stored(), stored);
            assert_eq!(ChatSeal::from_stored(stored), Some(seal));
        }
    }

    #[test]
    fn other_text_is_not_a_seal() {
        let cases = [
            "",
            "reasoning:",
            "signed:a",
            "extra:{}",
            "extra:x:{}",
            "extra:0:{",
            r#"details:1,"model":"m""#,
        ];
        for stored in cases {
            assert_eq!(ChatSeal::from_stored(stored), None, "{stored:?}");
        }
    }
}
