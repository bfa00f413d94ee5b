//! The choices that a host makes for a session.

use std::{fmt, str::FromStr};

use crate::{
    error::{Error, Result, codes},
    ids::ModeId,
};

codes! {
    /// What running a tool can do.
    Effect {
        /// It changes nothing.
        Read = "read",
        /// It changes files or other state.
        Write = "write",
        /// It runs a program.
        Execute = "execute",
        /// It does not say.
        Unknown = "unknown",
    }
}

/// A way of working that the model is told about, defined as data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mode {
    /// The id that sessions store and clients send.
    pub id: ModeId,
    /// The name that people see.
    pub name: String,
    /// What the model is told when the mode begins.
    pub enter: String,
    /// What the model is told when the mode ends.
    pub leave: String,
    /// The effects that tools may have in this mode.
    pub effects: Vec<Effect>,
}

impl Mode {
    /// A mode that tells the model nothing yet and allows every effect.
    pub fn new(id: &str, name: impl Into<String>) -> Result<Self> {
        Ok(Self {
            id: id.parse()?,
            name: name.into(),
            enter: String::new(),
            leave: String::new(),
            effects: vec![Effect::Read, Effect::Write, Effect::Execute, Effect::Unknown],
        })
    }

    /// Sets what the model is told when the mode begins.
    pub fn on_enter(self, text: impl Into<String>) -> Self {
        Self { enter: text.into(), ..self }
    }

    /// Sets what the model is told when the mode ends.
    pub fn on_leave(self, text: impl Into<String>) -> Self {
        Self { leave: text.into(), ..self }
    }

    /// Allows only tools with these effects.
    pub fn allow(self, effects: impl IntoIterator<Item = Effect>) -> Self {
        Self { effects: effects.into_iter().collect(), ..self }
    }
}

codes! {
    /// How a session follows changes to its tenant's plugins.
    #[derive(Default)]
    PluginUpdates {
        /// The system prompt is rewritten, which discards the provider's prompt cache.
        #[default]
        Live = "live",
        /// The system prompt stays and a reminder tells the difference, until the next compaction.
        Append = "append",
        /// The text stays as it is until the session is reloaded.
        Frozen = "frozen",
    }
}

impl FromStr for PluginUpdates {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|choice| choice.as_str() == text).ok_or_else(|| {
            let text = Error::quote(text);
            Error::invalid(format!(
                "{text} is no way to follow plugins: use live, append or frozen"
            ))
        })
    }
}

codes! {
    /// What a turn does when its request would not have all that the host has decided.
    #[derive(Default)]
    OnStale {
        /// It warns and goes on with the last good system prompt.
        Proceed = "proceed",
        /// It sends nothing, and fails with `stale-binding`.
        #[default]
        Fail = "fail",
    }
}

codes! {
    /// What an agent does when the definition of its profile changes.
    #[derive(Default)]
    ProfileUpdates {
        /// It takes the new template, tools and model.
        #[default]
        Follow = "follow",
        /// It keeps the old definition while it is in memory, less any tool that was taken away.
        Pinned = "pinned",
    }
}
