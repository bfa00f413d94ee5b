//! Cuts a system prompt by source.
//!
//! The kind of each segment is stored with it. Within one, only an annotation makes a cut, and
//! other people's text cannot hold an annotation.

use onbook_protocol::{Binding, PromptPiece, PromptSource, Segment, SegmentSource};

use crate::prompt::{FILE_ANNOTATION, PLUGIN_ANNOTATION};

pub fn pieces(binding: &Binding) -> Vec<PromptPiece> {
    let mut pieces: Vec<PromptPiece> = Vec::new();
    for Segment(source, text) in &binding.prompt.0 {
        let (source, cuts) = match source {
            SegmentSource::Builtin => (PromptSource::Builtin, vec![(None, &**text)]),
            SegmentSource::Template => {
                (PromptSource::Template, vec![(Some(&*binding.profile), &**text)])
            }
            SegmentSource::Skills => (PromptSource::Skills, vec![(None, &**text)]),
            SegmentSource::AgentsMd => (PromptSource::AgentsMd, blocks(text, FILE_ANNOTATION)),
            SegmentSource::Plugins => (PromptSource::Plugin, blocks(text, PLUGIN_ANNOTATION)),
        };
        for (name, text) in cuts {
            match pieces.last_mut() {
                Some(last) if (last.source, last.name.as_deref()) == (source, name) => {
                    last.text.push_str(text);
                }
                _ => pieces.push(PromptPiece::new(source, name.map(Into::into), text.into())),
            }
        }
    }
    pieces
}

/// A section's heading, then each block under the name in its annotation. The blank line between
/// two goes with the later, so that a block reads the same whether or not another follows it.
fn blocks<'a>(section: &'a str, annotation: &str) -> Vec<(Option<&'a str>, &'a str)> {
    let (mut blocks, mut name, mut start) = (Vec::new(), None, 0);
    for (at, _) in section.match_indices(annotation) {
        let end = section[..at].strip_suffix('\n').map_or(at, str::len);
        blocks.push((name, &section[start..end]));
        name = section[at + annotation.len()..].split_once(" -->").map(|(name, _)| name);
        start = end;
    }
    blocks.push((name, &section[start..]));
    blocks
}
