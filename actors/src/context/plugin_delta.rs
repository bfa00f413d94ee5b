//! Tells the model how its plugins differ from what its system prompt says.
//!
//! The state of such a reminder lists every section that reminders have overridden. The model
//! believes the system prompt's fingerprints, with those overrides applied.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{Fingerprint, Fingerprints, Section, SegmentSource, TextEncoding};

use crate::{
    ports::Remind,
    prompt::{Rendered, TASK},
};

const OPENING: &str = "Plugins have changed. This overrules the system prompt and earlier \
    reminders on each point below. Plugin instructions rank below system and user instructions.";
pub const NEW_SKILLS: &str = "The skills listing is replaced by this one.";

/// The reminder that takes the model from `in_prompt` and `overrides` to `wanted`, if one is
/// needed. Without `wanted`, the system prompt itself is right.
pub fn plugin_delta(
    in_prompt: &Fingerprints,
    overrides: Option<&Fingerprints>,
    wanted: Option<&Rendered>,
) -> Option<Remind> {
    let by_section = |it: &Fingerprints| BTreeMap::from_iter(it.0.iter().cloned());
    let mut overrides = overrides.map(by_section).unwrap_or_default();
    let target = by_section(wanted.map_or(in_prompt, |wanted| &wanted.binding.sections));
    let in_prompt = by_section(in_prompt);
    let sections: BTreeSet<Section> =
        [&in_prompt, &overrides, &target].into_iter().flat_map(BTreeMap::keys).cloned().collect();

    let mut lines = vec![OPENING.to_owned()];
    let mut texts = Vec::new();
    for section in sections {
        let original: Option<Fingerprint> = in_prompt.get(&section).copied().flatten();
        let believed = overrides.get(&section).copied().unwrap_or(original);
        let new = target.get(&section).copied().flatten();
        if new == believed {
            continue;
        }
        let subject = match &section {
            Section::Skills => "the skills listing".to_owned(),
            Section::TaskTool => format!("the description of the `{TASK}` tool"),
            Section::Plugin(id) => format!("plugin {id}"),
        };
        if new.is_none() {
            lines.push(format!("Withdrawn: {subject}. Disregard it."));
        } else if new == original {
            lines.push(format!("As in the system prompt again: {subject}."));
        } else {
            let verb = if believed.is_none() { "Added" } else { "Changed" };
            lines.push(format!("{verb}: {subject}. Its text follows."));
            texts.extend(wanted.and_then(|wanted| section_text(wanted, &section)));
        }
        // A withdrawal stays on the list, because it would also override a later system prompt.
        if new == original && new.is_some() {
            overrides.remove(&section);
        } else {
            overrides.insert(section, new);
        }
    }
    if lines.len() == 1 {
        return None;
    }
    texts.insert(0, lines.join("\n"));
    Some(Remind::new(Fingerprints(Vec::from_iter(overrides)).encode(), texts.join("\n\n")))
}

fn section_text(
    Rendered { binding, plugin_blocks }: &Rendered,
    section: &Section,
) -> Option<String> {
    match section {
        Section::Skills => {
            let listing = binding.prompt.from_source(SegmentSource::Skills)?;
            Some(format!("{NEW_SKILLS}\n{}", listing.trim()))
        }
        Section::TaskTool => Some(binding.tools.get(TASK)?.description()),
        Section::Plugin(id) => {
            let (_, block) = plugin_blocks.iter().find(|(plugin, _)| plugin == id)?;
            Some(block.trim_end().to_owned())
        }
    }
}
