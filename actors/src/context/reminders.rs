//! Decides which reminders a request needs, and where they go.
//!
//! Every reminder works alike: compare the state in the last live one on its topic with the
//! host's, and add one only if they differ.

use std::{fmt::Display, path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentState, Binding, Body, Mode, ModeId, Moment, Placement, PluginId, Reminder, ReminderReason,
    RemovedReminder, Text, Topic,
};

use super::{modes::switch_text, plugin_delta::plugin_delta};
use crate::ports::Remind;

const TAG: &str = "system-reminder";

/// What the host has decided and what the model has been told. Its size does not grow with the
/// history.
pub struct Facts {
    pub mode: ModeId,
    pub now: Moment,
    pub folders: Arc<[PathBuf]>,
    /// The last live reminder on each topic.
    pub told: Vec<Reminder>,
    /// What a compaction or a revert has taken away since the last request.
    pub lost: Box<[RemovedReminder]>,
    /// The time and fingerprints in the system prompt.
    pub anchor: Moment,
    pub sections: Text,
    /// What the system prompt would be, if it is being kept as it was.
    pub deferred: Option<Arc<Binding>>,
    /// `false` if the agent could not find out what the plugins should be.
    pub knows_plugins: bool,
    /// The approved plan, if the model can no longer see it.
    pub plan: Option<Text>,
    /// The skills that the session starts with, if it should have any.
    pub opening: Option<Text>,
    /// What the hooks of each plugin that has ever greeted the session say now, if anything.
    pub greetings: Vec<(PluginId, Option<Text>)>,
    /// What the host's hooks want the model to believe.
    pub hosts: Vec<(Topic, Remind)>,
}

/// The reminders that would bring the model into step, in a fixed order.
pub fn reconcile(mut facts: Facts, modes: &[Mode]) -> Vec<Reminder> {
    let hosts = std::mem::take(&mut facts.hosts);
    let told = |topic: &Topic| state_of(&facts.told, topic);
    let builtin = [
        (Topic::Mode, mode(&facts, told(&Topic::Mode), modes)),
        (Topic::Date, date(&facts, told(&Topic::Date))),
        (Topic::Folders, folders(&facts, told(&Topic::Folders))),
        (Topic::Plugins, plugins(&facts, told(&Topic::Plugins))),
        (Topic::Opening, opening(&facts, told(&Topic::Opening))),
        (Topic::Plan, plan(&facts, told(&Topic::Plan))),
    ];
    let greetings = facts.greetings.iter().map(|(id, text)| {
        let topic = Topic::Greeting(id.clone());
        let remind = standing(
            text.as_ref(),
            told(&topic),
            format_args!("what the hooks of plugin {id} said at the start"),
        );
        (topic, remind)
    });
    (builtin.into_iter().chain(greetings).filter_map(|(topic, remind)| Some((topic, remind?))))
        .chain(hosts.into_iter().filter(|(topic, remind)| told(topic) != Some(&remind.state)))
        .map(|(topic, remind)| {
            let reason = reason(&facts, &topic, &remind.state);
            reminder(topic, remind, reason)
        })
        .collect()
}

/// The reminder for a switch between two modes, for an agent that may have a history already.
pub fn mode_switch(modes: &[Mode], agent: Option<&AgentState>, from: &ModeId, to: &ModeId) -> Body {
    // After a revert the model may believe in a third mode, and that one must end too.
    let left = [from.as_str(), agent.and_then(last_mode).unwrap_or(from.as_str())];
    let remind = Remind::new(to.as_str(), switch_text(modes, &left, to));
    let reason = if agent.is_some() { ReminderReason::Switch } else { ReminderReason::First };
    Body::Reminder(reminder(Topic::Mode, remind, reason))
}

/// Where a reminder goes: ahead of a trailing user message, so that the model answers the user.
/// But what has been sent is never rewritten, so not if a request has carried that message.
pub fn placement(agent: &AgentState) -> Placement {
    match agent.transcript[agent.sent.min(agent.transcript.len())..].last().map(|last| &last.body) {
        Some(Body::User(_) | Body::Synthetic(_)) => Placement::BeforeLast,
        _ => Placement::End,
    }
}

pub fn state_of<'a>(told: &'a [Reminder], topic: &Topic) -> Option<&'a str> {
    told.iter().find(|reminder| reminder.topic == *topic).map(|reminder| reminder.state.as_str())
}

/// The mode that the agent will believe in once its open step has closed.
fn last_mode(agent: &AgentState) -> Option<&str> {
    let held = agent.held.iter().rev().find_map(|message| match &message.body {
        Body::Reminder(Reminder { topic: Topic::Mode, state, .. }) => Some(state.as_str()),
        _ => None,
    });
    held.or_else(|| state_of(agent.transcript.told(), &Topic::Mode))
}

fn reason(facts: &Facts, topic: &Topic, state: &str) -> ReminderReason {
    let mut lost = facts.lost.iter().filter(|lost| lost.topic == *topic);
    if let Some(healed) = lost.clone().find(|lost| *lost.state == *state) {
        return healed.to;
    }
    match topic {
        // Nothing else takes a plan that stands out of view.
        Topic::Plan => ReminderReason::Compaction,
        // The system prompt has spoken of these.
        Topic::Date | Topic::Plugins => ReminderReason::Changed,
        _ if lost.next().is_none() && state_of(&facts.told, topic).is_none() => {
            ReminderReason::First
        }
        _ => ReminderReason::Changed,
    }
}

fn mode(facts: &Facts, told: Option<&str>, modes: &[Mode]) -> Option<Remind> {
    let told = told.unwrap_or("default");
    (facts.mode != told)
        .then(|| Remind::new(facts.mode.as_str(), switch_text(modes, &[told], &facts.mode)))
}

fn date(facts: &Facts, told: Option<&str>) -> Option<Remind> {
    let today = facts.now.date();
    let believed = told.map_or_else(|| facts.anchor.date(), str::to_owned);
    (today != believed).then(|| Remind::new(&today, format!("Today's date is now {today}.")))
}

fn folders(facts: &Facts, told: Option<&str>) -> Option<Remind> {
    // Quoted, so that no name passes for a line of ours.
    let list: String = facts.folders.iter().map(|folder| format!("\n- {folder:?}")).collect();
    let text = match list.as_str() {
        list if list == told.unwrap_or("") => return None,
        "" => "You no longer have any folder beside the working directory.".to_owned(),
        list => format!(
            "Beside the working directory, you may now work in these folders and no others. \
             Name their files by absolute paths.{list}"
        ),
    };
    Some(Remind::new(list, text))
}

fn plugins(facts: &Facts, told: Option<&str>) -> Option<Remind> {
    facts
        .knows_plugins
        .then(|| plugin_delta(&facts.sections, told.unwrap_or(""), facts.deferred.as_deref()))?
}

fn opening(facts: &Facts, told: Option<&str>) -> Option<Remind> {
    let what = "the skills that this session started with";
    facts.knows_plugins.then(|| standing(facts.opening.as_ref(), told, what))?
}

fn plan(facts: &Facts, told: Option<&str>) -> Option<Remind> {
    let plan = facts.plan.as_ref()?;
    let state = plan.hash().to_string();
    (told != Some(&state))
        .then(|| Remind::new(state, format!("The user approved this plan:\n\n{plan}")))
}

/// Text of a plugin's that holds until it is replaced or withdrawn.
fn standing(wanted: Option<&Text>, told: Option<&str>, what: impl Display) -> Option<Remind> {
    const WITHDRAWN: &str = "-";
    let state = wanted.map_or_else(|| WITHDRAWN.to_owned(), |text| text.hash().to_string());
    let text = match (wanted, told.unwrap_or(WITHDRAWN)) {
        (_, told) if told == state => return None,
        (None, _) => format!("Withdrawn: {what}. Disregard it."),
        (Some(text), WITHDRAWN) => text.to_string(),
        (Some(text), _) => format!("This replaces {what}.\n{text}"),
    };
    Some(Remind::new(state, text))
}

fn reminder(topic: Topic, remind: Remind, reason: ReminderReason) -> Reminder {
    let text = format!("<{TAG}>\n{}\n</{TAG}>", escape_tags(&remind.text)).into();
    Reminder { topic, state: remind.state.into(), text, reason }
}

/// Keeps text from closing the reminder that holds it, or opening another.
pub fn escape_tags(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let is_tag = name.get(..TAG.len()).is_some_and(|name| name.eq_ignore_ascii_case(TAG));
        escaped.extend([if is_tag { "&lt;" } else { "<" }, piece]);
    }
    escaped
}
