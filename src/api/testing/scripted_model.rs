use std::{collections::VecDeque, sync::Arc};

use futures_util::{StreamExt, stream};
use onbook_actors::ports::{DeltaStream, Failure, Model, ModelError, Request};
use parking_lot::Mutex;

use super::{answer::Answer, recorded::RecordedRequest};

/// A model that gives one [`Answer`] of its script to each request, and records the requests.
///
/// Clones share the script and the record, so give the runtime a clone. Subagents and compactions
/// take answers too. A request that finds the script used up fails its turn, and is not retried.
#[derive(Clone, Debug)]
#[must_use]
pub struct ScriptedModel {
    name: String,
    state: Arc<Mutex<ScriptState>>,
}

#[derive(Debug)]
struct ScriptState {
    answers: VecDeque<Answer>,
    requests: Vec<RecordedRequest>,
}

impl ScriptedModel {
    /// A model named `scripted` that gives these answers in order.
    pub fn new(answers: impl IntoIterator<Item = Answer>) -> Self {
        let state = ScriptState { answers: answers.into_iter().collect(), requests: Vec::new() };
        Self { name: "scripted".to_owned(), state: Arc::new(Mutex::new(state)) }
    }

    /// Sets the name that sessions and profiles choose it by.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Adds an answer to the end of the script.
    pub fn push(&self, answer: Answer) {
        self.state.lock().answers.push_back(answer);
    }

    /// How many answers have not been given yet.
    pub fn remaining(&self) -> usize {
        self.state.lock().answers.len()
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.state.lock().requests.clone()
    }
}

impl Model for ScriptedModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let mut state = self.state.lock();
        state.requests.push(RecordedRequest::new(request));
        let answer = state.answers.pop_front().unwrap_or_else(|| {
            let message = format!(
                "the script of the model {} has no answer for request {}; add one",
                self.name,
                state.requests.len()
            );
            Answer::failure(ModelError::new(Failure::Permanent, message))
        });
        stream::iter(answer.into_deltas()).boxed()
    }
}
