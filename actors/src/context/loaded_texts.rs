//! Withdraws text in the history whose skill, command or plugin has changed or gone.

use std::collections::BTreeMap;

use onbook_protocol::{Hash, LoadedText, MessageId, TextSource, Topic};

use crate::{
    ports::Remind,
    prompt::{Catalog, Project},
    state::LatestReminders,
};

/// The last text from each source, with the version that the source has now, if it still exists.
pub fn with_current_versions(
    loaded: &[(MessageId, LoadedText)],
    last_answer: Option<MessageId>,
    catalog: &Catalog,
    project: &Project,
) -> Vec<(LoadedText, Option<Hash>)> {
    let mut latest = BTreeMap::new();
    for (at, text) in loaded {
        let current = catalog.text_version(text, project);
        // An updated plugin's hook can speak before any request has withdrawn what it said earlier.
        // So its older text is the one to judge, until the model has answered.
        let has_just_spoken = matches!(text.source, TextSource::Hooks(_))
            && current == Some(text.version)
            && last_answer < Some(*at);
        if !has_just_spoken || !latest.contains_key(&text.source) {
            latest.insert(&text.source, (text.clone(), current));
        }
    }
    latest.into_values().collect()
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
                TextSource::Hooks(_) => {
                    " The plugin has been updated. This does not concern what its hooks said at \
                     the start."
                }
                TextSource::Command { .. } => "",
            };
            Some(Remind::new(changed, withdrawn + advice))
        }
        Some(_) if told == Some(&gone) || told == Some(&changed) => {
            Some(Remind::new("", format!("In force again: the text above from {source}.")))
        }
        Some(_) => None,
    };
    let remind = remind.filter(|remind| told != Some(&remind.state));
    // A skill without a plugin may be the project's, and so may its name.
    let may_name_project_text = matches!(source, TextSource::Skill { plugin: None, .. });
    (topic, remind.map(|remind| Remind { is_trusted: !may_name_project_text, ..remind }))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Library, Plugin, Reminder, ReminderReason, Skill};

    use super::*;
    use crate::fixtures::{TestSession, id, plugin, skill};

    fn version(text: &str) -> Hash {
        Hash::of(text.as_bytes())
    }

    fn tidy(plugin: Option<&str>) -> TextSource {
        TextSource::Skill { plugin: plugin.map(id), name: "tidy".to_owned() }
    }

    #[test]
    fn each_change_to_a_source_is_told_once() {
        // The version in the history and the source's version now; then how the reminder starts.
        let steps = [
            ("1", Some("1"), None),
            ("1", None, Some("Withdrawn")),
            ("1", None, None),
            ("1", Some("1"), Some("In force again")),
            ("1", Some("1"), None),
            ("1", Some("2"), Some("Withdrawn")),
            ("1", Some("3"), None),
            ("3", Some("3"), None),
            ("3", Some("4"), Some("Withdrawn")),
        ];
        let mut told = LatestReminders::default();
        for (index, (loaded, current, expected)) in steps.into_iter().enumerate() {
            let text = LoadedText { source: tidy(Some("shop")), version: version(loaded) };
            let (topic, remind) = withdrawal(&text, current.map(version), &told);
            assert_eq!(topic.to_string(), "loaded:skill shop:tidy");
            let start = remind.as_ref().and_then(|it| it.text.split(':').next());
            assert_eq!(start, expected, "step {index}");
            if let Some(Remind { state, text, is_trusted }) = remind {
                let reason = ReminderReason::Changed;
                told.add(&Reminder {
                    topic,
                    state: state.into(),
                    text: text.into(),
                    reason,
                    is_trusted,
                });
            }
        }
    }

    #[test]
    fn only_the_last_text_of_a_source_is_compared_with_what_the_source_has_now() {
        let library = |text| Library {
            skills: vec![Skill { content: Some(version(text)), ..skill("tidy", "") }],
            ..Library::default()
        };
        let mut session = TestSession::new();
        session.set_plugins([
            Plugin { library: library(""), ..plugin("shop", "shop's") },
            Plugin { library: library(""), enabled: false, ..plugin("off", "") },
            plugin("bare", ""),
        ]);
        session.set_tenant_files(library("tenant's"));
        let command = |plugin| TextSource::Command { plugin: id(plugin), name: "go".to_owned() };
        let cases = [
            (tidy(None), Some(version("tenant's"))),
            (tidy(Some("shop")), Some(version("shop's"))),
            (tidy(Some("off")), None),
            (tidy(Some("bare")), None),
            (command("shop"), Some(version("shop's"))),
            (command("removed"), None),
            (TextSource::Hooks(id("shop")), Some(version("shop's"))),
            (TextSource::Hooks(id("off")), None),
        ];
        for (source, expected) in cases {
            let text = |name| LoadedText { source: source.clone(), version: version(name) };
            let loaded = [(MessageId::at(2), text("first")), (MessageId::at(5), text("last"))];
            let found =
                with_current_versions(&loaded, None, &session.snapshot.catalog, &session.project);
            assert_eq!(found, [(text("last"), expected)]);
        }
    }

    #[test]
    fn a_hooks_new_text_hides_its_old_text_only_once_the_model_has_answered() {
        let mut session = TestSession::new();
        session.set_plugins([plugin("shop", "new")]);
        let text =
            |name| LoadedText { source: TextSource::Hooks(id("shop")), version: version(name) };
        let loaded = [(MessageId::at(2), text("old")), (MessageId::at(5), text("new"))];
        for (answer, expected) in [(4, "old"), (7, "new")] {
            let answer = Some(MessageId::at(answer));
            let found =
                with_current_versions(&loaded, answer, &session.snapshot.catalog, &session.project);
            assert_eq!(found, [(text(expected), Some(version("new")))]);
        }
        let catalog = &session.snapshot.catalog;
        let alone = with_current_versions(&loaded[1..], None, catalog, &session.project);
        assert_eq!(alone, [(text("new"), Some(version("new")))]);
    }

    #[test]
    fn a_name_that_means_one_skill_to_users_and_another_to_the_model_withdraws_neither() {
        let library = |text, user_only| Library {
            skills: vec![Skill { content: Some(version(text)), user_only, ..skill("tidy", "") }],
            ..Library::default()
        };
        let mut session = TestSession::new();
        session.set_project(library("users'", true));
        session.set_tenant_files(library("model's", false));
        for (loaded, is_current) in [("users'", true), ("model's", true), ("older", false)] {
            let text = LoadedText { source: tidy(None), version: version(loaded) };
            let current = session.snapshot.catalog.text_version(&text, &session.project);
            assert_eq!(current == Some(text.version), is_current, "{loaded}");
        }
    }
}
