//! Searches for a lighter request that a model will take. Nothing is left out for good until such a
//! request has succeeded.

use std::collections::VecDeque;

use onbook_protocol::{Omission, Warning, WarningCode};

use super::suspects::Trial;
use crate::{
    ports::{Failure, ModelError},
    state::AgentState,
};

/// The most requests in one search.
const MAX_TRIALS: usize = 48;

#[derive(Clone, Debug, PartialEq)]
pub enum RefusalCause {
    Error(ModelError),
    /// The model or its provider declined to answer.
    Declined,
}

#[derive(Debug)]
pub struct LighterRequestSearch {
    cause: RefusalCause,
    /// What was left out when the search's earlier errors stopped. Every further trial leaves it
    /// out too.
    earlier_omissions: Trial,
    current: Trial,
    untried: VecDeque<Trial>,
    made: usize,
}

impl RefusalCause {
    fn is_like(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Error(first), Self::Error(later)) => {
                (first.failure, &first.culprit) == (later.failure, &later.culprit)
                    || (first.failure, later.failure) == (Failure::Overflow, Failure::TooLarge)
            }
            _ => self == later,
        }
    }
}

impl LighterRequestSearch {
    /// Starts a search, or goes on from an `earlier` one whose last trial met this new cause.
    pub fn new(cause: RefusalCause, trials: Vec<Trial>, earlier: Option<&Self>) -> Self {
        let mut untried = VecDeque::from(trials);
        // One refusal for no known cause may be chance, so the whole request is sent once more.
        let is_unexplained = matches!(&cause, RefusalCause::Error(error)
            if error.failure == Failure::BadRequest && error.culprit.is_none());
        if is_unexplained && !untried.is_empty() {
            untried.push_front(Trial::new());
        }
        Self {
            cause,
            earlier_omissions: earlier.map(Self::trial).unwrap_or_default(),
            current: Trial::new(),
            untried,
            made: earlier.map_or(0, |earlier| earlier.made),
        }
    }

    pub fn cause(&self) -> &RefusalCause {
        &self.cause
    }

    /// Whether `cause` shows that the current trial has not helped.
    pub fn persists(&self, cause: &RefusalCause) -> bool {
        self.cause.is_like(cause)
    }

    /// Moves to the next trial, if there is one.
    pub fn advance(&mut self) -> bool {
        self.made += 1;
        let Some(next) = self.untried.pop_front().filter(|_| self.made <= MAX_TRIALS) else {
            return false;
        };
        self.current = next;
        true
    }

    /// What the next request leaves out.
    pub fn trial(&self) -> Trial {
        [&self.earlier_omissions[..], &self.current].concat()
    }
}

/// Tells the user what is left out from now on. They did not send the reasoning, so
/// that brings no warning.
pub fn warning(agent: &AgentState, model: &str, omission: &Omission, why: &str) -> Option<Warning> {
    let (code, what) = match omission {
        Omission::Media(hash) => {
            let mut media = agent.transcript.iter().flat_map(|message| message.body.media());
            let media = media.find(|media| media.base64.hash() == *hash)?;
            let what = match &media.name {
                Some(name) => format!("the file {:?}", name.as_str()),
                None => format!("one {} attachment", media.media_type),
            };
            (WarningCode::ImagesDropped, what)
        }
        Omission::Tool { name, .. } => (WarningCode::ContentOmitted, format!("the tool `{name}`")),
        Omission::OutputSchema(_) => (
            WarningCode::ContentOmitted,
            "the provider's own check of the output schema".to_owned(),
        ),
        Omission::Content(message) => (WarningCode::ContentOmitted, format!("message {message}")),
        Omission::Reasoning(_) => return None,
    };
    Some(Warning::new(code, format!("{what} is left out of requests to {model}: {why}")))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::MessageId;

    use super::*;

    fn cause(failure: Failure) -> RefusalCause {
        RefusalCause::Error(ModelError::new(failure, "no"))
    }

    fn trial(number: u64) -> Trial {
        vec![Omission::Content(MessageId::at(number))]
    }

    fn all(mut recovery: LighterRequestSearch) -> Vec<Trial> {
        std::iter::from_fn(|| recovery.advance().then(|| recovery.trial())).collect()
    }

    #[test]
    fn an_unexplained_refusal_must_happen_twice_before_anything_is_left_out() {
        let search = |failure, trials| all(LighterRequestSearch::new(cause(failure), trials, None));
        assert_eq!(search(Failure::BadRequest, vec![trial(1)]), [vec![], trial(1)]);
        assert_eq!(search(Failure::BadMedia, vec![trial(1)]), [trial(1)]);
        assert!(search(Failure::BadRequest, vec![]).is_empty());
    }

    #[test]
    fn a_new_cause_keeps_the_trial_that_ended_the_old_one() {
        let mut first =
            LighterRequestSearch::new(cause(Failure::BadTool), vec![trial(1), trial(2)], None);
        first.advance();
        assert!(
            first.persists(&cause(Failure::BadTool)) && !first.persists(&cause(Failure::BadMedia))
        );
        let second =
            LighterRequestSearch::new(cause(Failure::BadMedia), vec![trial(3)], Some(&first));
        assert_eq!(all(second), [[trial(1), trial(3)].concat()]);
    }

    #[test]
    fn a_search_is_bounded() {
        let trials = (0..1000).map(trial).collect();
        assert_eq!(
            all(LighterRequestSearch::new(RefusalCause::Declined, trials, None)).len(),
            MAX_TRIALS
        );
    }
}
