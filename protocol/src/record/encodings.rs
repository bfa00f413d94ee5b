//! The structured values that the stored format writes as plain text. Nothing else in Onbook knows
//! these spellings.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serializer, ser::SerializeMap};

use super::{
    binding::{Segment, SegmentSource},
    fingerprints::{Fingerprint, Fingerprints, Section},
    snapshot::{Grant, PluginInstance},
};
use crate::{
    encoded::TextEncoding,
    message::{
        tokens::Usage,
        tool_set::{ToolDefinition, ToolSet},
    },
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

/// Writes usage with only the fields of format 1, unless the others say something.
pub(super) fn compact_usage<S: Serializer>(
    usage: &Usage,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("input", &usage.input)?;
    map.serialize_entry("cached", &usage.cached)?;
    map.serialize_entry("output", &usage.output)?;
    for (key, count) in [("cacheWrite", usage.cache_write), ("reasoning", usage.reasoning)] {
        if count > 0 {
            map.serialize_entry(key, &count)?;
        }
    }
    if usage.estimated {
        map.serialize_entry("estimated", &true)?;
    }
    if let Some(cost) = usage.cost {
        map.serialize_entry("cost", &cost)?;
    }
    map.end()
}

pub(super) fn compact_optional_usage<S: Serializer>(
    usage: &Option<Usage>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match usage {
        Some(usage) => compact_usage(usage, serializer),
        None => serializer.serialize_none(),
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
            StoredGrant::Fields { tool, is_read_only, plugin } => {
                Self { tool, is_read_only, plugin }
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_set_is_three_lines_for_each_tool() {
        let tool = |name, description| {
            Arc::new(ToolDefinition::new(
                name,
                description,
                &serde_json::json!({ "type": "object" }),
            ))
        };
        let cases = [
            (vec![], ""),
            (
                vec![tool("look", "Two\nlines."), tool("buy", "")],
                "look\n\"Two\\nlines.\"\n{\"type\":\"object\"}\nbuy\n\"\"\n{\"type\":\"object\"}\n",
            ),
        ];
        for (tools, text) in cases {
            let tools = ToolSet(tools);
            assert_eq!(tools.encode(), text);
            assert_eq!(ToolSet::decode(text), tools);
        }
    }

    #[test]
    fn fingerprints_are_pairs_that_each_end_in_a_space() {
        let plugin = |id: &str| Section::Plugin(id.parse().unwrap());
        let cases = [
            (vec![], ""),
            (
                vec![
                    (plugin("style"), Some(0x09b8_82bf_837d_e7ce)),
                    (Section::Skills, Some(0x7f67_3d2f_2cc5_54bd)),
                    (Section::TaskTool, Some(0x0816_09ec_efc6_2caf)),
                ],
                "style=09b882bf837de7ce +skills=7f673d2f2cc554bd +task=081609ecefc62caf ",
            ),
            (vec![(Section::Skills, None), (plugin("skills"), None)], "+skills=- skills=- "),
        ];
        for (pairs, text) in cases {
            let pairs = pairs.into_iter().map(|(section, bits)| (section, bits.map(Fingerprint)));
            let fingerprints = Fingerprints(pairs.collect());
            assert_eq!(fingerprints.encode(), text);
            assert_eq!(Fingerprints::decode(text), fingerprints);
        }
    }

    #[test]
    fn a_grant_is_read_in_either_format_and_comes_back_from_the_newer() {
        let shop = PluginInstance { id: "shop".parse().unwrap(), enabled_at: 3 };
        let cases = [
            (r#""shell""#, false, None),
            (r#""shell read-only""#, true, None),
            (r#"{"tool":"shell","is_read_only":true}"#, true, None),
            (
                r#"{"tool":"shell","is_read_only":false,"plugin":{"id":"shop","enabled_at":3}}"#,
                false,
                Some(shop),
            ),
        ];
        for (stored, is_read_only, plugin) in cases {
            let grant = Grant { tool: "shell".to_owned(), is_read_only, plugin };
            for json in [stored, &serde_json::to_string(&grant).unwrap()] {
                assert_eq!(serde_json::from_str::<Grant>(json).unwrap(), grant, "{json}");
            }
        }
    }

    #[test]
    fn a_segment_splits_at_the_annotations_of_its_own_source() {
        let text = "# Heading\n\n<!-- From: plugin a -->\nOne.\n\n<!-- From: plugin b -->\nTwo.\n";
        let expected = [
            (None, "# Heading\n"),
            (Some("a"), "\n<!-- From: plugin a -->\nOne.\n"),
            (Some("b"), "\n<!-- From: plugin b -->\nTwo.\n"),
        ];
        assert_eq!(named_blocks(&Segment(SegmentSource::Plugins, text.into())), expected);
        for source in [SegmentSource::AgentsMd, SegmentSource::Template] {
            assert_eq!(named_blocks(&Segment(source, text.into())), [(None, text)]);
        }
    }
}
