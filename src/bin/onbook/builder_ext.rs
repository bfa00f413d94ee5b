//! Optional steps in a chain of builder calls.

/// An extension for builders whose methods take and return `self`.
pub trait BuilderExt: Sized {
    /// Calls `set` if there is a value, and otherwise returns the builder unchanged.
    fn set_if_some<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> BuilderExt for T {}
