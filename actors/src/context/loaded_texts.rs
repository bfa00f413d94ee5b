//! Withdraws text in the history whose skill, command or plugin has changed or gone.

use std::collections::BTreeSet;

use onbook_protocol::{Hash, LoadedText, MessageId, TextSource, Topic};

use crate::{
    ports::Remind,
    prompt::{Catalog, Project},
    state::LatestReminders,
};

/// The last text from each source, with the version that the source has now, if it still exists.
pub fn with_current_versions(
    loaded: &[(MessageId, LoadedText)],
    catalog: &Catalog,
    project: &Project,
) -> Vec<(LoadedText, Option<Hash>)> {
    let mut seen = BTreeSet::new();
    let latest = loaded.iter().rev().map(|(_, text)| text).filter(|it| seen.insert(&it.source));
    latest.map(|text| (text.clone(), catalog.text_version(&text.source, project))).collect()
}

/// The reminder that one such text needs, if any.
pub fn withdrawal(
    LoadedText { source, version }: &LoadedText,
    current: Option<Hash>,
    told: &LatestReminders,
) -> (Topic, Option<Remind>) {
    let topic = Topic::Loaded(source.to_string().into());
    let told = told.state(&topic);
    let gone = format!("{version} gone");
    let changed = format!("{version} changed");
    let withdrawn = format!("Withdrawn: the text above from {source}. Disregard it.");
    let remind = match current {
        None => Some(Remind::new(gone, withdrawn)),
        Some(current) if current != *version => {
            let advice = match source {
                TextSource::Skill { .. } => {
                    " The skill has changed, so load it again if you need it."
                }
                _ => "",
            };
            Some(Remind::new(changed, withdrawn + advice))
        }
        Some(_) if told == Some(&gone) || told == Some(&changed) => {
            Some(Remind::new("", format!("In force again: the text above from {source}.")))
        }
        Some(_) => None,
    };
    let remind = remind.filter(|remind| told != Some(&remind.state));
    (topic, remind)
}
