//! Works out what a model believes from the text of a request alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    definitions::Definition,
    fakes::{SKILL_TEXT, START_SKILL},
    markers::{Markers, markers},
    reference::Templates,
};

/// What a model believes once it has read a system prompt and some messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Belief {
    /// The plugins' instructions and all skills.
    pub catalog: Markers,
    /// The version of the host's instructions, if they come first.
    pub instructions: Option<u32>,
    pub templates: Templates,
    pub agents_md: Option<u32>,
    pub date: String,
    pub mode: String,
    pub host_state: Option<u32>,
    /// The output of `SessionStart` hooks, by plugin.
    pub session_start: Markers,
    /// The version of the skill that the session starts with.
    pub start_skill: Option<u32>,
    /// The plugins whose hooks' text in the history has been withdrawn.
    pub withdrawn_hooks: BTreeSet<String>,
    /// How often each plugin's hook text has been withdrawn because the plugin was updated.
    pub hook_updates: BTreeMap<String, usize>,
    /// The description of the `task` tool, if a reminder has replaced it.
    pub task_description: Option<String>,
}

/// One reminder, by its topic.
pub enum Reminder<'a> {
    Mode(&'a str),
    Date(&'a str),
    Plugins(&'a str),
    Plan(&'a str),
    /// A plugin, and the version of its hook's output. `None` withdraws the output.
    SessionStart(String, Option<u32>),
    /// A plugin, and whether the text that its hooks added to the history is in force.
    HookText(&'a str, bool),
    /// A plugin that is on, and whose earlier version's hook text is withdrawn.
    HookUpdate(&'a str),
    /// The version of the skill that the session starts with. `None` withdraws it.
    StartSkill(Option<u32>),
    /// The name and version of a loaded skill whose text a compaction has kept.
    CarriedSkill(String, u32),
    /// A skill, and whether its text in the history is in force.
    SkillText(&'a str, bool),
    HostState(u32),
    Other,
}

impl Belief {
    pub fn from_prompt(system: &str) -> Self {
        let mut catalog = markers(system);
        let date = system.lines().find_map(|line| line.strip_prefix("Date: "));
        let instructions = catalog.remove("instructions");
        Self {
            instructions: instructions.filter(|_| system.starts_with("[[host/instructions=")),
            templates: Templates(Definition::extract(&mut catalog)),
            agents_md: catalog.remove("project"),
            catalog,
            date: date.unwrap_or_default().to_owned(),
            mode: "default".to_owned(),
            host_state: None,
            session_start: Markers::new(),
            start_skill: None,
            withdrawn_hooks: BTreeSet::new(),
            hook_updates: BTreeMap::new(),
            task_description: None,
        }
    }

    /// Applies the reminders among `messages` to the belief from a system prompt.
    pub fn after<'a>(&self, messages: impl IntoIterator<Item = &'a str>) -> Self {
        let mut belief = self.clone();
        for reminder in messages.into_iter().filter_map(Reminder::parse) {
            match reminder {
                Reminder::Mode(mode) => belief.mode = mode.to_owned(),
                Reminder::Date(date) => belief.date = date.to_owned(),
                Reminder::Plugins(text) => belief.apply_plugin_changes(text, &self.catalog),
                Reminder::Plan(_)
                | Reminder::CarriedSkill(..)
                | Reminder::SkillText(..)
                | Reminder::Other => {}
                Reminder::StartSkill(version) => belief.start_skill = version,
                Reminder::SessionStart(plugin, Some(version)) => {
                    belief.session_start.insert(plugin, version);
                }
                Reminder::SessionStart(plugin, None) => {
                    belief.session_start.remove(&plugin);
                }
                Reminder::HookText(plugin, true) => {
                    belief.hook_updates.remove(plugin);
                    belief.withdrawn_hooks.remove(plugin);
                }
                Reminder::HookText(plugin, false) => {
                    belief.withdrawn_hooks.insert(plugin.to_owned());
                }
                Reminder::HookUpdate(plugin) => {
                    belief.withdrawn_hooks.remove(plugin);
                    *belief.hook_updates.entry(plugin.to_owned()).or_default() += 1;
                }
                Reminder::HostState(version) => belief.host_state = Some(version),
            }
        }
        belief
    }

    fn apply_plugin_changes(&mut self, text: &str, in_prompt: &Markers) {
        let in_reminder = markers(text);
        for (verb, subject) in text.lines().filter_map(|line| line.split_once(": ")) {
            let source = match verb {
                "Added" | "Changed" => &in_reminder,
                "As in the system prompt again" => in_prompt,
                "Withdrawn" => &Markers::new(),
                _ => continue,
            };
            if subject.contains("`task`") {
                let part = text.split("\n\n").find(|part| part.contains("Profiles:"));
                let description = part.unwrap_or_default().trim_end_matches("\n</system-reminder>");
                let is_replaced = !verb.starts_with("As in");
                self.task_description = is_replaced.then(|| description.to_owned());
                continue;
            }
            // The subject is either one plugin or the listing of all skills.
            let plugin = subject.split('.').next().and_then(|it| it.strip_prefix("plugin "));
            let is_subject = |name: &str| plugin.map_or(name.ends_with("-skill"), |id| id == name);
            self.catalog.retain(|name, _| !is_subject(name));
            self.catalog.extend(source.clone().into_iter().filter(|(name, _)| is_subject(name)));
        }
    }
}

impl<'a> Reminder<'a> {
    /// Only a whole message counts. A message that quotes a reminder starts with other words.
    pub fn parse(message: &'a str) -> Option<Self> {
        Self::parse_text(message.strip_prefix("<system-reminder>\n")?)
    }

    /// `text` is what follows the opening tag.
    pub fn parse_text(text: &'a str) -> Option<Self> {
        let first = text.lines().next()?;
        Some(if let Some(mode) = first.strip_prefix("Mode: ") {
            Self::Mode(mode)
        } else if let Some(date) = first.strip_prefix("Today's date is now ") {
            Self::Date(date.trim_end_matches('.'))
        } else if first.starts_with("Plugins have changed") {
            Self::Plugins(text)
        } else if first.starts_with("The user approved") {
            Self::Plan(text.split_once("\n\n")?.1.trim_end_matches("\n</system-reminder>"))
        } else if let Some(rest) = first.strip_prefix("Withdrawn: what the hooks of plugin ") {
            Self::SessionStart(rest.split_once(' ')?.0.to_owned(), None)
        } else if let Some((verb, rest)) =
            first.split_once(": the text above from the hooks of plugin ")
        {
            let plugin = rest.split_once('.')?.0;
            if rest.contains("has been updated") {
                Self::HookUpdate(plugin)
            } else {
                Self::HookText(plugin, verb != "Withdrawn")
            }
        } else if let Some((verb, rest)) = first.split_once(": the text above from skill ") {
            Self::SkillText(rest.split(['.', ':']).next()?, verb != "Withdrawn")
        } else if first.starts_with("You have loaded skill ") {
            let (name, version) = loaded_skill(text)?;
            Self::CarriedSkill(name, version)
        } else if first.starts_with("Withdrawn: the skills that this session started with") {
            Self::StartSkill(None)
        } else if let Some(version) = markers(text).remove(START_SKILL) {
            Self::StartSkill(Some(version))
        } else if let Some(version) = markers(first).remove("host") {
            Self::HostState(version)
        } else if let Some((plugin, version)) = markers(text).pop_first() {
            Self::SessionStart(plugin, Some(version))
        } else {
            Self::Other
        })
    }
}

/// The name and version of the skill whose text `message` has, as a call's result or as a reminder.
pub fn loaded_skill(message: &str) -> Option<(String, u32)> {
    markers(message.split_once(SKILL_TEXT)?.1.split(',').next()?).pop_first()
}
