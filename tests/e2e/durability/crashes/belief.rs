//! What a client may believe of stored state, given which of its requests were acknowledged.

use std::fmt::Debug;

use super::link::Answer;

/// Every state that has been possible, oldest first.
pub struct Belief<S> {
    states: Vec<S>,
    /// The last that was certain. Those after it are of a request that was not acknowledged.
    certain: usize,
}

/// A time, for [`Belief::allows_since`].
#[derive(Clone, Copy)]
pub struct Moment(usize);

impl<S: Debug + PartialEq> Belief<S> {
    pub fn new(state: S) -> Self {
        Self { states: vec![state], certain: 0 }
    }

    pub fn now(&self) -> Moment {
        Moment(self.certain)
    }

    pub fn state(&self) -> &S {
        assert_eq!(self.certain + 1, self.states.len(), "look before you act");
        &self.states[self.certain]
    }

    /// A request is being sent that commits these states, one after another.
    pub fn expect(&mut self, states: impl IntoIterator<Item = S>) {
        self.states.extend(states);
    }

    /// If that request was acknowledged, its last state is certain.
    pub fn hear<T>(&mut self, answer: Answer<T>) -> Answer<T> {
        if answer.is_ok() {
            self.certain = self.states.len() - 1;
        }
        answer
    }

    /// Checks what the program holds, which is certain from then on.
    pub fn see(&mut self, found: S) {
        self.allows_since(self.now(), &found);
        self.certain = self.states.len();
        self.states.push(found);
    }

    pub fn allows_since(&self, Moment(first): Moment, found: &S) {
        let possible = &self.states[first..];
        assert!(
            possible.contains(found),
            "this is not what was acknowledged:\n  {found:?}\nis none of\n  {possible:?}"
        );
    }
}
