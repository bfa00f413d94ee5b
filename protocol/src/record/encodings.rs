//! The structured values that the stored format writes as plain text. Nothing else in Onbook knows
//! these spellings.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::{
    binding::{Segment, SegmentSource},
    fingerprints::{Fingerprint, Fingerprints, Section},
    snapshot::{Grant, PluginInstance},
};
use crate::{
    encoded::TextEncoding,
    message::tool_set::{ToolDefinition, ToolSet},
};

/// Starts the line above each AGENTS.md file in a system prompt.
pub const FILE_ANNOTATION: &str = "<!-- From: file ";
/// Starts the line above each plugin's instructions.
pub const PLUGIN_ANNOTATION: &str = "<!-- From: plugin ";
const READ_ONLY_SUFFIX: &str = " read-only";

/// Three lines for each tool: its name, its description as JSON, and its schema.
impl TextEncoding for ToolSet {
    fn encode(&self) -> String {
        let fields =
            self.0.iter().flat_map(|tool| [&tool.name, &tool.description_json, &tool.schema_json]);
        fields.flat_map(|field| [field.as_str(), "\n"]).collect()
    }

    fn decode(text: &str) -> Self {
        let lines: Vec<_> = text.split('\n').collect();
        let tools = lines.as_chunks().0.iter().map(|[name, description, schema]| ToolDefinition {
            name: name.to_string(),
            description_json: description.to_string(),
            schema_json: schema.to_string(),
        });
        Self(tools.map(Arc::new).collect())
    }
}

/// `KEY=HEX ` for each section, with `-` for one that is withdrawn. No plugin's id starts with `+`.
impl TextEncoding for Fingerprints {
    fn encode(&self) -> String {
        let pair = |(section, fingerprint): &(Section, Option<Fingerprint>)| {
            let key = match section {
                Section::Skills => "+skills",
                Section::TaskTool => "+task",
                Section::Plugin(id) => id.as_str(),
            };
            match fingerprint {
                Some(Fingerprint(bits)) => format!("{key}={bits:016x} "),
                None => format!("{key}=- "),
            }
        };
        self.0.iter().map(pair).collect()
    }

    fn decode(text: &str) -> Self {
        let pair = |pair: &str| {
            let (key, bits) = pair.split_once('=')?;
            let section = match key {
                "+skills" => Section::Skills,
                "+task" => Section::TaskTool,
                id => Section::Plugin(id.parse().ok()?),
            };
            Some((section, u64::from_str_radix(bits, 16).ok().map(Fingerprint)))
        };
        Self(text.split(' ').filter_map(pair).collect())
    }
}

impl<'de> Deserialize<'de> for Grant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum StoredGrant {
            Format1(String),
            Fields { tool: String, is_read_only: bool, plugin: Option<PluginInstance> },
        }

        Ok(match StoredGrant::deserialize(deserializer)? {
            StoredGrant::Format1(text) => match text.strip_suffix(READ_ONLY_SUFFIX) {
                Some(tool) => Self { tool: tool.to_owned(), is_read_only: true, plugin: None },
                None => Self { tool: text, is_read_only: false, plugin: None },
            },
            StoredGrant::Fields { tool, is_read_only, plugin } => Self { tool, is_read_only, plugin },
        })
    }
}

/// Splits a stored segment into its heading and the block of each plugin or file, with its name.
///
/// One segment holds all plugins, so that sessions can share it, and the annotations are the only
/// record of where each begins. Rendering escapes anything else that looks like one. The blank line
/// between two blocks goes with the second, so a block reads the same whatever follows it.
pub fn named_blocks(Segment(source, text): &Segment) -> Vec<(Option<&str>, &str)> {
    let annotation = match source {
        SegmentSource::AgentsMd => FILE_ANNOTATION,
        SegmentSource::Plugins => PLUGIN_ANNOTATION,
        _ => return vec![(None, text)],
    };
    let mut blocks = Vec::new();
    let mut name = None;
    let mut start = 0;
    for (at, _) in text.match_indices(annotation) {
        let end = text[..at].strip_suffix('\n').map_or(at, str::len);
        blocks.push((name, &text[start..end]));
        name = text[at + annotation.len()..].split_once(" -->").map(|(name, _)| name);
        start = end;
    }
    blocks.push((name, &text[start..]));
    blocks
}
