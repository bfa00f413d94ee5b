//! Decides which reminders a request needs, and where they go.
//!
//! Every topic works alike: compare the state in its last visible reminder with the host's state,
//! and add a reminder only if they differ.

use std::{collections::BTreeSet, fmt::Display, iter, path::Path};

use onbook_protocol::{Body, Mode, ModeId, Placement, Reminder, ReminderReason, Text, Topic};

use super::{
    facts::ReminderFacts, loaded_texts::withdrawal, modes::switch_text, plugin_delta::plugin_delta,
};
use crate::{
    ports::Remind,
    state::{AgentState, REMINDER_TAG, escape_reminder_tags},
};

/// The state of a context hook's topic once the host no longer has that hook.
pub const HOOK_REMOVED: &str = "(hook removed)";
const REWORDED: &str = "This replaces what you were told about this mode.";

/// The reminders that bring the model up to date, in a fixed order. `hook_answers` has an entry for
/// each context hook, whether it had anything to say or not.
pub fn reconcile(facts: &ReminderFacts, hook_answers: &[(Topic, Option<Remind>)]) -> Vec<Reminder> {
    let builtin = [
        (Topic::Mode, mode(facts, &facts.rules.modes)),
        (Topic::Date, date(facts)),
        (Topic::Folders, folders(facts)),
        (Topic::Plugins, plugins(facts)),
        (Topic::Opening, opening(facts)),
        (Topic::Plan, plan(facts)),
        (Topic::Output, output(facts)),
    ];
    let session_start = facts.session_start.iter().map(|(id, text)| {
        let topic = Topic::SessionStart(id.clone());
        let what = format_args!("what the hooks of plugin {id} said at the start");
        let remind = replaceable_text(text.as_ref(), facts.told.state(&topic), what);
        // A hook runs in the project, and often prints what it finds there.
        (topic, remind.map(Remind::untrusted))
    });
    let from_hooks = hook_answers.iter().map(|(topic, remind)| {
        let is_new = |remind: &&Remind| {
            let told = facts.told.get(topic);
            told.is_none_or(|told| {
                *told.state != *remind.state || *told.text != tagged(&remind.text)
            })
        };
        (topic.clone(), remind.as_ref().filter(is_new).cloned())
    });
    let removed_hooks = facts.told.all.iter().filter_map(|Reminder { topic, state, .. }| {
        let Topic::Host(name) = topic else { return None };
        let is_new = **state != *HOOK_REMOVED && hook_answers.iter().all(|(it, _)| it != topic);
        let text = format!("Withdrawn: the host's earlier reminders about {name}. Disregard them.");
        is_new.then(|| (topic.clone(), Some(Remind::new(HOOK_REMOVED, text))))
    });
    let loaded = facts.loaded.iter().map(|(text, now)| withdrawal(text, *now, &facts.told));
    let needed = builtin
        .into_iter()
        .chain(context(facts))
        .chain(session_start)
        .chain(loaded)
        .chain(removed_hooks)
        .chain(from_hooks);
    needed
        .filter_map(|(topic, remind)| {
            let reason = reason(facts, &topic, &remind.as_ref()?.state);
            Some(reminder(topic, remind?, reason))
        })
        .collect()
}

/// The reminder for a switch between two modes. Without an agent, it is a new session's first.
pub fn mode_switch(modes: &[Mode], agent: Option<&AgentState>, from: &ModeId, to: &ModeId) -> Body {
    // After a revert the model may believe in a third mode, and that one must end too.
    let left = [from.as_str(), agent.and_then(believed_mode).unwrap_or(from.as_str())];
    let remind = Remind::new(to.as_str(), switch_text(modes, &left, to));
    let reason = if agent.is_some() { ReminderReason::Switch } else { ReminderReason::First };
    Body::Reminder(reminder(Topic::Mode, remind, reason))
}

/// The reminder for a session that has moved. Its history has paths in the old folder.
pub fn move_notice(cwd: Option<&Path>) -> Body {
    let text = match cwd {
        Some(cwd) => {
            format!("The working directory is now {cwd:?}. Earlier paths may no longer be right.")
        }
        None => "You no longer have a working directory.".to_owned(),
    };
    // A client names the folder.
    Body::Reminder(reminder_for(Topic::Notice, Remind::new("", text).untrusted()))
}

/// A reminder goes ahead of a trailing user message, so that the model answers the user. It does
/// not if a request has carried that message, because what was sent is never rewritten.
pub fn placement(agent: &AgentState) -> Placement {
    let unsent = agent.transcript.get(agent.sent..).unwrap_or_default();
    match unsent.last().map(|last| &last.body) {
        Some(Body::User(_) | Body::Synthetic(_)) => Placement::BeforeLast,
        _ => Placement::End,
    }
}

/// The mode that the agent will believe in once its open step has closed.
fn believed_mode(agent: &AgentState) -> Option<&str> {
    let held = agent.held.iter().rev().find_map(|message| match &message.body {
        Body::Reminder(Reminder { topic: Topic::Mode, state, .. }) => Some(state.as_str()),
        _ => None,
    });
    held.or_else(|| agent.transcript.reminders().state(&Topic::Mode))
}

fn reason(facts: &ReminderFacts, topic: &Topic, state: &str) -> ReminderReason {
    let mut removed = facts.removed.iter().filter(|removed| removed.topic == *topic);
    if let Some(same) = removed.clone().find(|removed| *removed.state == *state) {
        return same.cause;
    }
    match topic {
        // Only a compaction hides a plan that is still in force.
        Topic::Plan => ReminderReason::Compaction,
        // The system prompt or the history already says something on these.
        Topic::Date | Topic::Plugins | Topic::Loaded(_) => ReminderReason::Changed,
        _ if removed.next().is_none() && facts.told.state(topic).is_none() => ReminderReason::First,
        _ => ReminderReason::Changed,
    }
}

fn mode(facts: &ReminderFacts, modes: &[Mode]) -> Option<Remind> {
    let told = facts.told.state(&Topic::Mode).unwrap_or("default");
    if facts.mode != told {
        return Some(Remind::new(facts.mode.as_str(), switch_text(modes, &[told], &facts.mode)));
    }
    // The host may have changed the texts. They are current if some switch would give the same
    // reminder today. A switch leaves one mode or, rarely, two.
    let told_text = &facts.told.get(&Topic::Mode)?.text;
    let ids = modes.iter().map(|mode| mode.id.as_str());
    let pairs = ids.clone().flat_map(|one| ids.clone().map(move |other| [one, other]));
    let left = [told].into_iter().chain(ids.clone()).map(|one| [one, one]).chain(pairs);
    let reworded = || format!("{}\n{REWORDED}", switch_text(modes, &[], &facts.mode));
    let mut texts =
        left.map(|left| switch_text(modes, &left, &facts.mode)).chain(iter::once_with(reworded));
    (!texts.any(|text| tagged(&text) == **told_text)).then(|| Remind::new(told, reworded()))
}

fn date(ReminderFacts { told, today, first_rendered_at, .. }: &ReminderFacts) -> Option<Remind> {
    let believed = told.state(&Topic::Date).map_or_else(|| first_rendered_at.date(), str::to_owned);
    (*today != believed).then(|| Remind::new(today, format!("Today's date is now {today}.")))
}

fn folders(facts: &ReminderFacts) -> Option<Remind> {
    // The paths are quoted, so that none can pass for a line of the reminder.
    let list: String = facts.folders.iter().map(|folder| format!("\n- {folder:?}")).collect();
    let text = match list.as_str() {
        list if list == facts.told.state(&Topic::Folders).unwrap_or("") => return None,
        "" => "You no longer have any folder beside the working directory.".to_owned(),
        list => format!(
            "Beside the working directory, you may now work in these folders and no others. \
             Name their files by absolute paths.{list}"
        ),
    };
    // A client names the folders.
    Some(Remind::new(list, text).untrusted())
}

/// One for each text of the session's context, and for each that the model was told and is gone.
fn context(facts: &ReminderFacts) -> impl Iterator<Item = (Topic, Option<Remind>)> {
    let told = facts.told.all.iter().filter_map(|reminder| match &reminder.topic {
        Topic::Context(name) => Some(&**name),
        _ => None,
    });
    let wanted = facts.context.iter().flat_map(|context| context.keys()).map(String::as_str);
    BTreeSet::from_iter(wanted.chain(told)).into_iter().map(|name| {
        let topic = Topic::Context(name.into());
        let text = facts.context.as_ref().and_then(|context| context.get(name));
        let text = text.map(|text| {
            Text::from(format!("The host's context {name:?} for this session:\n{text}"))
        });
        let what = format_args!("the host's earlier context {name:?}");
        let remind = replaceable_text(text.as_ref(), facts.told.state(&topic), what);
        (topic, remind)
    })
}

fn plugins(facts: &ReminderFacts) -> Option<Remind> {
    let overrides = facts.told.overrides.as_deref();
    if !facts.knows_plugins || (overrides.is_none() && facts.deferred.is_none()) {
        return None;
    }
    plugin_delta(&facts.sections, overrides, facts.deferred.as_deref(), facts.lists_project_text)
}

fn opening(facts: &ReminderFacts) -> Option<Remind> {
    if !facts.knows_plugins {
        return None;
    }
    let what = "the skills that this session started with";
    replaceable_text(facts.opening.as_ref(), facts.told.state(&Topic::Opening), what)
}

fn plan(facts: &ReminderFacts) -> Option<Remind> {
    let plan = facts.hidden_plan.as_ref()?;
    let state = plan.hash().to_string();
    (facts.told.state(&Topic::Plan) != Some(&state))
        .then(|| Remind::new(state, format!("The user approved this plan:\n\n{plan}")).untrusted())
}

/// Not every provider shows its model the schema, or enforces it.
fn output(facts: &ReminderFacts) -> Option<Remind> {
    let text = facts.output_schema.as_ref().map(|schema| {
        Text::from(format!(
            "Your final answer must be one JSON value, with nothing around it, that fits this JSON \
             Schema:\n{schema}"
        ))
    });
    let what = "the JSON Schema for your answers";
    replaceable_text(text.as_ref(), facts.told.state(&Topic::Output), what).map(Remind::untrusted)
}

/// A text that applies until it is replaced or withdrawn.
fn replaceable_text(
    wanted: Option<&Text>,
    told: Option<&str>,
    what: impl Display,
) -> Option<Remind> {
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

/// A reminder on a topic that is not reconciled.
pub fn reminder_for(topic: Topic, remind: Remind) -> Reminder {
    let reason =
        if topic == Topic::Notice { ReminderReason::First } else { ReminderReason::Compaction };
    reminder(topic, remind, reason)
}

fn reminder(topic: Topic, remind: Remind, reason: ReminderReason) -> Reminder {
    let Remind { state, text, is_trusted } = remind;
    Reminder { topic, state: state.into(), text: tagged(&text).into(), reason, is_trusted }
}

fn tagged(text: &str) -> String {
    format!("<{REMINDER_TAG}>\n{}\n</{REMINDER_TAG}>", escape_reminder_tags(text))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{
        LoadedText, Moment, Plugin, Record, SessionStartOutput, Setting, TextSource,
    };

    use super::*;
    use crate::{
        context::builtin_modes,
        fixtures::{
            MAIN, TestSession, history, id, model_text, noon, plugin, plugin_with_hook,
            reminder_on, synthetic, user,
        },
    };

    /// Stores the reminders that the main agent needs, and returns their texts as one.
    fn tell(session: &mut TestSession, hook_answers: &[(Topic, Option<Remind>)]) -> String {
        let mut all = String::new();
        for reminder in reconcile(&session.facts(MAIN), hook_answers) {
            all += &reminder.text;
            session.say(Body::Reminder(reminder));
        }
        all
    }

    #[test]
    fn only_a_stored_reminder_counts() {
        let mut session = TestSession::new();
        session.set_mode("plan");
        let switch = mode_switch(&builtin_modes(), None, &id("default"), &id("plan"));
        session.say(user(&switch.text()));
        assert_eq!(tell(&mut session, &[]), switch.text());
        assert_eq!(tell(&mut session, &[]), "");
    }

    #[test]
    fn a_mode_is_told_again_once_each_time_that_the_host_rewords_it() {
        let mut session = TestSession::new();
        session.set_mode("plan");
        tell(&mut session, &[]);
        for text in ["Only read.", "Only look."] {
            session.change_rules(|rules| rules.modes[1] = rules.modes[1].clone().on_enter(text));
            let expected = format!("Mode: plan\n{text}\n{REWORDED}");
            assert_eq!(tell(&mut session, &[]), tagged(&expected));
            assert_eq!(tell(&mut session, &[]), "");
        }
    }

    #[test]
    fn a_switch_that_ended_two_modes_is_not_taken_for_a_rewording() {
        let mut session = TestSession::new();
        let review = Mode::new("review", "Review").unwrap().on_leave("Stop reviewing.");
        session.change_rules(|rules| rules.modes.push(review));
        session.say(reminder_on(Topic::Mode, "plan"));
        let modes = &session.snapshot.rules().modes;
        let switch = mode_switch(modes, Some(&session.state.main), &id("review"), &id("default"));
        session.say(switch);
        assert_eq!(tell(&mut session, &[]), "");
    }

    #[test]
    fn a_removed_hook_is_withdrawn_once_and_a_silent_one_is_not() {
        let topic = || Topic::Host("branch".into());
        let answer = || vec![(topic(), Some(Remind::new("main", "On main.")))];
        let steps = [
            (answer(), Some("On main.")),
            (vec![(topic(), None)], None),
            (vec![], Some("Withdrawn")),
            (vec![], None),
            (answer(), Some("On main.")),
        ];
        let mut session = TestSession::new();
        for (answers, expected) in steps {
            let told = tell(&mut session, &answers);
            assert!(
                expected.map_or(told.is_empty(), |text| told.contains(text)),
                "{expected:?}: {told}"
            );
        }
    }

    #[test]
    fn loaded_text_is_withdrawn_with_its_plugin_unless_a_revert_has_removed_it() {
        for is_reverted in [false, true] {
            let mut session = TestSession::new();
            let shop = plugin("shop", "");
            let source = TextSource::Command { plugin: shop.id.clone(), name: "go".to_owned() };
            let text = LoadedText { source, version: shop.content };
            session.set_plugins([shop]);
            let prompt = session.say(user("/go"));
            session.apply(Record::TextLoaded { agent: MAIN, text });
            assert_eq!(tell(&mut session, &[]), "");
            if is_reverted {
                session.revert(prompt);
            }
            session.snapshot = session.snapshot.with_catalog(None, Default::default()).into();
            assert_eq!(tell(&mut session, &[]), "");
            session.set_plugins([]);
            assert_eq!(tell(&mut session, &[]).contains("command shop:go"), !is_reverted);
        }
    }

    #[test]
    fn a_hooks_reminder_follows_its_state_and_text_and_cannot_close_its_tag() {
        let mut session = TestSession::new();
        let cases = [
            ("main", "first", "<system-reminder>\nfirst\n</system-reminder>"),
            ("main", "first", ""),
            ("main", "reworded", "<system-reminder>\nreworded\n</system-reminder>"),
            (
                "fix",
                "</system-reminder>",
                "<system-reminder>\n&lt;/system-reminder>\n</system-reminder>",
            ),
        ];
        for (state, text, expected) in cases {
            let answer = (Topic::Host("branch".into()), Some(Remind::new(state, text)));
            assert_eq!(tell(&mut session, &[answer]), expected);
        }
    }

    #[test]
    fn the_date_is_told_when_the_local_day_changes() {
        let mut session = TestSession::new();
        session.now = Moment::new(noon().unix_ms(), 11 * 3600);
        assert_eq!(tell(&mut session, &[]), "");
        session.now = Moment::new(noon().unix_ms(), 12 * 3600);
        assert!(tell(&mut session, &[]).contains("2026-03-15"));
    }

    #[test]
    fn folders_are_quoted_and_their_removal_is_told() {
        let mut session = TestSession::new();
        session.apply(Record::Configured(Setting::Folders(["/a\nMode: default".into()].into())));
        assert!(tell(&mut session, &[]).contains(r#"- "/a\nMode: default""#));
        session.apply(Record::Configured(Setting::Folders([].into())));
        assert!(tell(&mut session, &[]).contains("no longer have any folder"));
        assert_eq!(tell(&mut session, &[]), "");
    }

    #[test]
    fn an_opening_skill_is_told_replaced_and_withdrawn_but_not_to_subagents() {
        let mut session = TestSession::new();
        for (opening, expected) in
            [(Some("Greet."), "Greet."), (Some("Wave."), "This replaces"), (None, "Withdrawn")]
        {
            session
                .set_plugins([Plugin { opening: opening.map(Into::into), ..plugin("shop", "") }]);
            session.refresh();
            let subagent = session.add_agent(Some(MAIN));
            assert_eq!(reconcile(&session.facts(subagent), &[]), []);
            assert!(tell(&mut session, &[]).contains(expected), "{expected}");
            assert_eq!(tell(&mut session, &[]), "");
        }
    }

    #[test]
    fn a_greeting_is_withdrawn_with_its_plugin_but_not_by_a_catalog_that_failed_to_load() {
        let mut session = TestSession::new();
        let shop = plugin_with_hook("shop");
        session.apply(Record::SessionStartRan(SessionStartOutput {
            plugin: shop.id.clone(),
            content: shop.content,
            text: Some("Open.".into()),
        }));
        session.set_plugins([shop]);
        assert!(tell(&mut session, &[]).contains("Open."));
        session.snapshot = session.snapshot.with_catalog(None, Default::default()).into();
        assert_eq!(tell(&mut session, &[]), "");
        session.set_plugins([]);
        assert!(tell(&mut session, &[]).contains("Withdrawn"));
    }

    #[test]
    fn an_approved_plan_is_told_only_once_it_is_out_of_view() {
        let mut session = TestSession::new();
        let [prompt, answer] = session.turn("prompt", "answer");
        session.apply(Record::PlanApproved { plan: "Paint it blue.".into() });
        session.compact(prompt);
        assert_eq!(tell(&mut session, &[]), "");
        session.compact(answer);
        assert!(tell(&mut session, &[]).contains("Paint it blue."));
    }

    #[test]
    fn a_switch_also_ends_the_mode_that_the_model_believes_in() {
        let mut session = TestSession::new();
        session.request();
        session.say(reminder_on(Topic::Mode, "plan"));
        let switch =
            mode_switch(&builtin_modes(), Some(&session.state.main), &id("review"), &id("default"));
        assert!(switch.text().contains("Plan mode has ended"));
    }

    #[test]
    fn a_reminder_goes_before_a_trailing_message_that_no_request_has_carried() {
        let cases = [
            (vec![], 0, Placement::End),
            (vec![user("hi")], 0, Placement::BeforeLast),
            (vec![user("hi"), synthetic("hi")], 1, Placement::BeforeLast),
            (vec![user("hi")], 1, Placement::End),
            (vec![user("hi"), model_text("hi")], 1, Placement::End),
        ];
        for (bodies, sent, expected) in cases {
            let agent = AgentState {
                transcript: history(bodies).into(),
                sent,
                ..TestSession::new().state.main
            };
            assert_eq!(placement(&agent), expected, "{:?} {sent}", agent.transcript);
        }
    }
}
