//! Finds the reminders that must leave a history after a rollback.
//!
//! Any other change leaves a reminder in place and overrules it with a later one, which keeps the prompt
//! cache. A rollback is for text that does harm, so the model must not go on reading that.

use onbook_protocol::{Body, Message, MessageId, Reminder, Text, Topic};

use super::facts::ReminderFacts;

/// The reminders with text from plugins or skills that is not in force. What the model must still be told
/// is reconciled afterwards, as usual.
pub fn rolled_back_reminders(history: &[Message], facts: &ReminderFacts) -> Vec<MessageId> {
    let must_go = |message: &&Message| matches!(&message.body, Body::Reminder(reminder) if !is_in_force(reminder, facts));
    history.iter().filter(must_go).map(|message| message.id).collect()
}

fn is_in_force(Reminder { topic, state, .. }: &Reminder, facts: &ReminderFacts) -> bool {
    let is_told =
        |text: &Option<Text>| text.as_ref().is_some_and(|it| **state == it.hash().to_string());
    match topic {
        // Each describes a difference from the one before, so none can stay.
        Topic::Plugins => false,
        Topic::Opening => is_told(&facts.opening),
        Topic::SessionStart(plugin) => {
            facts.session_start.iter().any(|(id, text)| id == plugin && is_told(text))
        }
        Topic::Skill(source) => facts.loaded.iter().any(|(text, now)| {
            **source == text.source.to_string() && now.is_some_and(|it| **state == it.to_string())
        }),
        _ => true,
    }
}
