//! The messages of a request for a summary.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    ids::MessageId,
    message::body::{Body, Message},
    text::{HoldsText, Text},
};

/// A range of the visible history, between messages that exist for this request only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryRequest {
    pub opening: Vec<Body>,
    pub covers: Range<usize>,
    /// Reminders in that range whose text a rollback has taken back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<MessageId>,
    /// Whether sealed reasoning is left out. Only format 1 sets this.
    pub unsealed: bool,
    pub closing: Vec<Body>,
    /// The summary's own cap. Without it, the request has only the parameters that a step has.
    pub max_output_tokens: Option<u64>,
}

impl SummaryRequest {
    /// Media are left out: the answers describe what mattered in them, and they can be very large.
    pub fn messages(&self, history: &[Message]) -> Vec<Message> {
        let unstored = |body: &Body| Message { id: MessageId::at(0), body: body.clone() };
        let covered = history.get(self.covers.clone()).unwrap_or_default().iter();
        let covered = covered.filter(|message| !self.left_out.contains(&message.id)).cloned();
        let mut messages: Vec<_> = self.opening.iter().map(unstored).chain(covered).collect();
        messages.extend(self.closing.iter().map(unstored));
        for Message { body, .. } in &mut messages {
            body.drop_media(&mut body.media_bytes());
            if self.unsealed {
                body.drop_sealed_reasoning();
            }
        }
        messages
    }
}

impl HoldsText for SummaryRequest {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.opening.visit_text(visit);
        self.closing.visit_text(visit);
    }
}
