//! The history that the model can see.

use std::{ops::Deref, sync::Arc};

use onbook_protocol::{
    Body, CallId, Fingerprints, Message, MessageId, Reminder, TextEncoding, Topic,
};

use super::reminder_tags;

/// The visible messages, with running totals. The checks before a request read only the totals, so
/// their cost does not grow with the history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    messages: Vec<Message>,
    reminders: LatestReminders,
    weight: usize,
    media_bytes: usize,
    has_reminder_tags: bool,
}

/// The last visible reminder on each topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LatestReminders {
    pub all: Arc<[Reminder]>,
    /// The sections of the system prompt that plugin reminders have overridden.
    pub overrides: Option<Arc<Fingerprints>>,
}

impl LatestReminders {
    pub fn get(&self, topic: &Topic) -> Option<&Reminder> {
        self.all.iter().find(|reminder| reminder.topic == *topic)
    }

    pub fn state(&self, topic: &Topic) -> Option<&str> {
        Some(&self.get(topic)?.state)
    }

    pub fn add(&mut self, reminder: &Reminder) {
        let others = self.all.iter().filter(|other| other.topic != reminder.topic);
        self.all = others.chain([reminder]).cloned().collect();
        if reminder.topic == Topic::Plugins {
            self.overrides = Some(Fingerprints::decode(&reminder.state).into());
        }
    }
}

impl Transcript {
    pub fn push(&mut self, message: Message) {
        self.count(&message);
        self.messages.push(message);
    }

    /// Adds a message ahead of the last one, which must not be a reminder.
    pub fn push_before_last(&mut self, message: Message) {
        self.count(&message);
        self.messages.insert(self.messages.len().saturating_sub(1), message);
    }

    /// Changes the messages in any way, and counts the totals again.
    pub fn rewrite(&mut self, change: impl FnOnce(&mut Vec<Message>)) {
        let mut messages = std::mem::take(&mut self.messages);
        change(&mut messages);
        *self = messages.into();
    }

    pub fn reminders(&self) -> &LatestReminders {
        &self.reminders
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn media_bytes(&self) -> usize {
        self.media_bytes
    }

    /// Whether a request must escape something that could pass for a reminder.
    pub fn has_reminder_tags(&self) -> bool {
        self.has_reminder_tags
    }

    /// Sorts the tool results at the end into the order of their calls.
    pub fn order_results(&mut self) {
        fn call(message: &Message) -> Option<&CallId> {
            if let Body::Tool(result) = &message.body { Some(&result.call) } else { None }
        }
        let others = self.messages.iter().rposition(|message| call(message).is_none());
        self.messages[others.map_or(0, |last| last + 1)..].sort_by(|a, b| call(a).cmp(&call(b)));
    }

    pub fn position(&self, id: MessageId) -> Option<usize> {
        self.messages.iter().rposition(|message| message.id == id)
    }

    fn count(&mut self, message: &Message) {
        self.weight += message.body.weight();
        self.media_bytes += message.body.media_bytes();
        self.has_reminder_tags |= reminder_tags::escaped(&message.body).is_some();
        if let Body::Reminder(reminder) = &message.body {
            self.reminders.add(reminder);
        }
    }
}

impl From<Vec<Message>> for Transcript {
    fn from(messages: Vec<Message>) -> Self {
        let mut totals = Self::default();
        for message in &messages {
            totals.count(message);
        }
        Self { messages, ..totals }
    }
}

impl Deref for Transcript {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.messages
    }
}
