//! Learns from a server's refusal how later requests to it must be encoded.

use std::sync::Arc;

use onbook_actors::ports::{Failure, ModelError};
use onbook_protocol::FailureKind;
use parking_lot::Mutex;

use super::error_body::ErrorBody;
use crate::model::wire_options::{WireOption, WireOptions};

/// The options that a model's server has turned out to need. Clones of the model share them.
#[derive(Clone, Debug, Default)]
pub struct LearnedOptions(Arc<Mutex<WireOptions>>);

impl LearnedOptions {
    pub fn get(&self) -> WireOptions {
        *self.0.lock()
    }
}

pub struct OptionLearner {
    /// Words in a refusal, and the option that avoids it.
    pub wordings: &'static [(&'static str, WireOption)],
    /// The options of this request.
    pub used: WireOptions,
    pub learned: LearnedOptions,
}

impl OptionLearner {
    /// If the refusal calls for an option that the request lacked, learns that option and makes the
    /// error worth another attempt. Says whether it did.
    pub(super) fn apply(&self, body: &ErrorBody, error: &mut ModelError) -> bool {
        // llama.cpp reports a chat template's complaint as its own failure.
        let is_refusal = matches!(error.status, Some(400 | 422 | 500));
        let mut needed = self.wordings.iter().filter(|(wording, _)| body.mentions(&[wording]));
        let Some((_, option)) = needed.find(|(_, option)| is_refusal && !self.used.has(*option))
        else {
            return false;
        };
        self.learned.0.lock().set(*option, true);
        error.failure = Failure::Transient { retry_after: None };
        error.kind = FailureKind::BadRequest;
        error.message += "; later requests will have the form that it asks for";
        true
    }
}
