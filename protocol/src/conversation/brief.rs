//! What a summary request says.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::message::{Body, Message};
use crate::{
    ids::MessageId,
    text::{HoldsText, Text},
};

/// A stretch of the visible history, between messages that are in no history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryRequest {
    pub opening: Vec<Body>,
    pub covers: Range<usize>,
    /// Whether reasoning under a seal is left out.
    pub unsealed: bool,
    pub closing: Vec<Body>,
    pub max_output_tokens: u64,
}

impl SummaryRequest {
    /// Media are left out: what mattered in them has been said, and they can be too large to send.
    pub fn messages(&self, history: &[Message]) -> Vec<Message> {
        let unstored = |body: &Body| Message { id: MessageId::at(0), body: body.clone() };
        let covered = history.get(self.covers.clone()).unwrap_or_default().iter().cloned();
        let (opening, closing) = (self.opening.iter(), self.closing.iter());
        let mut messages: Vec<_> =
            opening.map(unstored).chain(covered).chain(closing.map(unstored)).collect();
        for Message { body, .. } in &mut messages {
            body.drop_media(&mut body.media());
            if self.unsealed {
                body.unseal();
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
