//! Withdraws text in the history whose skill, command or plugin has changed or gone.

use std::collections::BTreeSet;

use onbook_protocol::{Body, Hash, LoadedText, Message, TextSource, Topic};

use crate::{
    ports::Remind,
    prompt::{Catalog, Project},
    state::{AgentState, LatestReminders},
};

/// The last text from each source, with the version that the source has now, if it still exists.
pub fn with_current_versions(
    agent: &AgentState,
    catalog: &Catalog,
    project: &Project,
) -> Vec<(LoadedText, Option<Hash>)> {
    let is_answer =
        |message: &&Message| matches!(message.body, Body::Model(_) | Body::Checkpoint(_));
    let mut seen = BTreeSet::new();
    let mut latest = Vec::new();
    for (at, text) in agent.loaded_texts.iter().rev() {
        if seen.contains(&text.source) {
            continue;
        }
        let current = catalog.text_version(&text.source, project);
        // An updated plugin's hook can speak before any request has withdrawn what it said earlier.
        // So its older text is the one to judge, until the model has answered.
        let has_just_spoken = matches!(text.source, TextSource::Hooks(_))
            && current == Some(text.version)
            && agent.transcript.iter().rfind(is_answer).is_none_or(|answer| answer.id < *at);
        if !has_just_spoken {
            seen.insert(&text.source);
            latest.push((text.clone(), current));
        }
    }
    latest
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
