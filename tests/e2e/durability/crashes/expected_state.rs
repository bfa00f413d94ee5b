//! Tracks which stored states are possible, given which requests were acknowledged.

use std::fmt::Debug;

use super::connection::RequestResult;

/// Every state that has been possible, oldest first.
pub struct ExpectedState<S> {
    states: Vec<S>,
    /// The index of the last confirmed state. Later states belong to an unacknowledged request.
    confirmed: usize,
}

/// A position in the list of states, for [`ExpectedState::assert_possible_since`].
#[derive(Clone, Copy)]
pub struct StateIndex(usize);

impl<S: Debug + PartialEq> ExpectedState<S> {
    pub fn new(state: S) -> Self {
        Self { states: vec![state], confirmed: 0 }
    }

    pub fn now(&self) -> StateIndex {
        StateIndex(self.confirmed)
    }

    pub fn state(&self) -> &S {
        assert_eq!(self.confirmed + 1, self.states.len(), "the last change has not been confirmed");
        &self.states[self.confirmed]
    }

    /// Adds the states that a request is about to commit, in order.
    pub fn expect(&mut self, states: impl IntoIterator<Item = S>) {
        self.states.extend(states);
    }

    /// Confirms the request's last state if the request succeeded.
    pub fn record_result<T>(&mut self, answer: RequestResult<T>) -> RequestResult<T> {
        if answer.is_ok() {
            self.confirmed = self.states.len() - 1;
        }
        answer
    }

    /// Asserts that the observed state is possible, and makes it the confirmed state.
    pub fn observe(&mut self, found: S) {
        self.assert_possible_since(self.now(), &found);
        self.confirmed = self.states.len();
        self.states.push(found);
    }

    pub fn assert_possible_since(&self, StateIndex(first): StateIndex, found: &S) {
        let possible = &self.states[first..];
        assert!(
            possible.contains(found),
            "an acknowledged change was lost:\n  {found:?}\nis none of\n  {possible:?}"
        );
    }
}
