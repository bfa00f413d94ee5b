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
    lists_project_text: bool,
) -> Option<Remind> {
    let by_section = |it: &Fingerprints| BTreeMap::from_iter(it.0.iter().cloned());
    let mut overrides = overrides.map(by_section).unwrap_or_default();
    let target = by_section(wanted.map_or(in_prompt, |wanted| &wanted.binding.sections));
    let in_prompt = by_section(in_prompt);
    let sections: BTreeSet<Section> =
        [&in_prompt, &overrides, &target].into_iter().flat_map(BTreeMap::keys).cloned().collect();

    let mut lines = vec![OPENING.to_owned()];
    let mut texts = Vec::new();
    let mut is_trusted = true;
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
            is_trusted &= matches!(section, Section::Plugin(_)) || !lists_project_text;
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
    let state = Fingerprints(Vec::from_iter(overrides)).encode();
    Some(Remind { state, text: texts.join("\n\n"), is_trusted })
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

#[cfg(test)]
mod tests {
    use onbook_protocol::{Plugin, Profile};

    use super::*;
    use crate::fixtures::{TestSession, plugin, skill};

    fn rendered(plugins: Vec<Plugin>) -> Rendered {
        let mut session = TestSession::new();
        session.set_plugins(plugins);
        let catalog = &session.snapshot.catalog;
        Rendered {
            binding: session.render("default").unwrap(),
            plugin_blocks: catalog.plugin_blocks.clone(),
        }
    }

    #[test]
    fn each_reminder_tells_only_what_has_changed_since_the_last() {
        let in_prompt = rendered(vec![plugin("a", "One.")]).binding.sections;
        let steps: [(&[(&str, &str)], _); 7] = [
            (&[("a", "One.")], None),
            (
                &[("a", "One."), ("b", "New.")],
                Some("Added: plugin b. Its text follows.\n\n<!-- From: plugin b -->\nNew."),
            ),
            (
                &[("a", "Two."), ("b", "New.")],
                Some("Changed: plugin a. Its text follows.\n\n<!-- From: plugin a -->\nTwo."),
            ),
            (&[("b", "New."), ("a", "Two.")], None),
            (&[], Some("Withdrawn: plugin a. Disregard it.\nWithdrawn: plugin b. Disregard it.")),
            (&[("a", "One.")], Some("As in the system prompt again: plugin a.")),
            (&[("a", "One.")], None),
        ];
        let mut overrides = None;
        for (plugins, expected) in steps {
            let wanted = rendered(plugins.iter().map(|(name, text)| plugin(name, text)).collect());
            let remind = plugin_delta(&in_prompt, overrides.as_ref(), Some(&wanted), false);
            assert_eq!(
                remind.as_ref().map(|it| it.text.clone()),
                expected.map(|text| format!("{OPENING}\n{text}"))
            );
            overrides = remind.map(|it| Fingerprints::decode(&it.state)).or(overrides);
        }
    }

    #[test]
    fn a_withdrawal_is_undone_when_a_later_system_prompt_has_the_plugin() {
        let in_prompt = rendered(vec![plugin("a", "One.")]).binding.sections;
        let remind =
            plugin_delta(&in_prompt, Some(&Fingerprints::decode("a=- ")), None, false).unwrap();
        assert!(remind.text.ends_with("As in the system prompt again: plugin a."));
        assert_eq!(remind.state, "");
    }

    #[test]
    fn new_skills_and_profiles_are_told_too() {
        let mut added = plugin("a", "");
        added.library.skills.push(skill("tidy", "Tidies up."));
        added.library.profiles.push(Profile::new("clerk", "").description("Files notes."));
        let remind = plugin_delta(
            &rendered(vec![]).binding.sections,
            None,
            Some(&rendered(vec![added])),
            true,
        )
        .unwrap();
        assert!(!remind.is_trusted);
        for expected in [NEW_SKILLS, "- tidy: Tidies up.", "- clerk: Files notes."] {
            assert!(remind.text.contains(expected), "{expected}: {}", remind.text);
        }
    }
}
