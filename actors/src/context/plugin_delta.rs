//! Tells the model how its plugins differ from what its system prompt says.
//!
//! The state of such a reminder lists every section on which reminders have overruled the system
//! prompt. What the model believes is the prompt's fingerprints with those laid over them.

use std::collections::BTreeSet;

use onbook_protocol::{Binding, SegmentSource};

use crate::{
    ports::Remind,
    prompt::{Fingerprints, SKILLS_KEY, TASK, TASK_KEY, plugin_blocks},
};

const OPENING: &str = "Plugins have changed. This overrules the system prompt and earlier \
    reminders on each point below. Plugin instructions rank below system and user instructions.";
pub const NEW_SKILLS: &str = "The skills listing is replaced by this one.";

/// The reminder that brings the model from `bound` and `overruled` to `wanted`, if it needs one.
pub fn plugin_delta(bound: &str, overruled: &str, wanted: Option<&Binding>) -> Option<Remind> {
    let wanted_prints = wanted.map_or(bound, |binding| &binding.sections);
    if overruled.is_empty() && wanted_prints == bound {
        return None;
    }
    let (bound, prints) = (Fingerprints::parse(bound), Fingerprints::parse(wanted_prints));
    let mut overruled = Fingerprints::parse(overruled);
    let text = |source| wanted.and_then(|binding| binding.prompt.from_source(source));
    let blocks: Vec<_> =
        text(SegmentSource::Plugins).into_iter().flat_map(|t| plugin_blocks(t)).collect();

    let keys: BTreeSet<_> =
        [&bound, &overruled, &prints].iter().flat_map(|p| p.0.keys()).copied().collect();
    let (mut lines, mut texts) = (Vec::new(), Vec::new());
    for key in keys {
        let believed = overruled.0.get(key).copied().unwrap_or(bound.get(key));
        let print = prints.get(key);
        if print == believed {
            continue;
        }
        let is_skills = key == SKILLS_KEY;
        let subject = match key {
            SKILLS_KEY => "the skills listing".into(),
            TASK_KEY => format!("the description of the `{TASK}` tool"),
            id => format!("plugin {id}"),
        };
        if print == Fingerprints::ABSENT {
            lines.push(format!("Withdrawn: {subject}. Disregard it."));
        } else if print == bound.get(key) {
            lines.push(format!("As in the system prompt again: {subject}."));
        } else {
            let verb = if believed == Fingerprints::ABSENT { "Added" } else { "Changed" };
            lines.push(format!("{verb}: {subject}. Its text follows."));
            if is_skills {
                texts.extend(
                    text(SegmentSource::Skills)
                        .map(|list| format!("{NEW_SKILLS}\n{}", list.trim())),
                );
            }
            if key == TASK_KEY {
                let task = wanted.and_then(|binding| binding.tools.get(TASK));
                texts.extend(task.and_then(|task| serde_json::from_str(task.description).ok()));
            }
            texts.extend(blocks.iter().filter(|(id, _)| *id == key).map(|(_, b)| (*b).to_owned()));
        }
        // A withdrawal stays on the list: it would also overrule a later system prompt.
        if print == bound.get(key) && print != Fingerprints::ABSENT {
            overruled.0.remove(key);
        } else {
            overruled.0.insert(key, print);
        }
    }
    if lines.is_empty() {
        return None;
    }
    texts.insert(0, format!("{OPENING}\n{}", lines.join("\n")));
    Some(Remind::new(overruled.to_text(), texts.join("\n\n")))
}
