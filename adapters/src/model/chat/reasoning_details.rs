//! OpenRouter's `reasoning_details`, which arrive in fragments.

use serde_json::{Map, Value};

use super::seal::ChatSeal;
use crate::model::http::{MAX_FRAME_BYTES, ProviderError};

/// Joins the fragments of `reasoning_details`, since a signature covers a whole block.
#[derive(Default)]
pub struct ReasoningDetails {
    blocks: Vec<Map<String, Value>>,
    bytes: usize,
}

impl ReasoningDetails {
    /// The fields that come in pieces.
    const STREAMED_FIELDS: [&str; 2] = ["text", "summary"];

    pub fn add(&mut self, mut fragment: Map<String, Value>) -> Result<(), ProviderError> {
        fragment.retain(|_, value| !value.is_null());
        let is_continued = |block: &&mut Map<_, _>| {
            ["type", "index"].iter().all(|&key| block.get(key) == fragment.get(key))
                && !block.contains_key("data")
                && block.get("signature").is_none_or(|signature| signature == "")
        };
        let Some(block) = self.blocks.last_mut().filter(is_continued) else {
            self.bytes += serde_json::to_vec(&fragment).map_or(0, |json| json.len());
            self.blocks.push(fragment);
            return self.check_size();
        };
        for (key, value) in fragment {
            match (block.get_mut(&key), value) {
                (Some(Value::String(text)), Value::String(more))
                    if Self::STREAMED_FIELDS.contains(&&*key) =>
                {
                    self.bytes += more.len();
                    text.push_str(&more);
                }
                (Some(known), value) if *known == value => {}
                (_, value) => {
                    self.bytes += key.len() + value.to_string().len();
                    block.insert(key, value);
                }
            }
        }
        self.check_size()
    }

    /// The stored seal for the joined blocks. `None` if no fragment has arrived.
    pub fn seal(self) -> Option<String> {
        let blocks = Some(self.blocks).filter(|blocks| !blocks.is_empty())?;
        Some(ChatSeal::ReasoningDetails { json: &Value::from(blocks).to_string() }.to_stored())
    }

    fn check_size(&self) -> Result<(), ProviderError> {
        if self.bytes > MAX_FRAME_BYTES {
            Err(ProviderError::FrameTooLarge(MAX_FRAME_BYTES))
        } else {
            Ok(())
        }
    }
}
