//! Tool calls as people see them.

use std::{fmt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::body::ToolCall;
use crate::{
    error::codes,
    ids::CallId,
    mode::Effect,
    text::{HoldsText, Text},
};

/// The most text, old and new together, of a diff that is stored.
const MAX_STORED_DIFF_BYTES: usize = 256 * 1024;

/// A call that a model has made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolUse {
    /// Its id, which is unique in the session.
    pub id: CallId,
    /// The tool's name.
    pub name: String,
    /// Its arguments, as a JSON object.
    pub arguments: String,
    /// What the tool says that it can do.
    pub effect: Effect,
    /// How to show it.
    pub preview: Preview,
}

impl ToolUse {
    #[doc(hidden)]
    pub fn new(call: &ToolCall, effect: Effect, preview: Preview) -> Self {
        let name = call.name.to_string();
        let arguments = call.arguments.to_string();
        Self { id: call.id.clone(), name, arguments, effect, preview }
    }
}

/// What people are shown of a call before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// What it will do, such as `Edit src/main.rs`.
    pub title: String,
    /// The kind of work, for choosing an icon.
    pub kind: ToolKind,
    /// The files concerned.
    pub locations: Vec<PathBuf>,
    /// The change that it proposes.
    pub diff: Option<Diff>,
    /// Anything else to read before allowing it, such as a plan.
    pub detail: Option<String>,
}

impl Preview {
    /// A preview with only a title.
    pub fn new(kind: ToolKind, title: impl Into<String>) -> Self {
        Self { title: title.into(), kind, locations: Vec::new(), diff: None, detail: None }
    }

    /// Adds a file that the call concerns.
    pub fn at(mut self, path: impl Into<PathBuf>) -> Self {
        self.locations.push(path.into());
        self
    }

    /// Sets the change that it proposes.
    pub fn diff(self, diff: Diff) -> Self {
        Self { diff: Some(diff), ..self }
    }

    /// Sets what else to read before allowing it.
    pub fn detail(self, text: impl Into<String>) -> Self {
        Self { detail: Some(text.into()), ..self }
    }
}

codes! {
    /// The kind of work that a call does.
    ToolKind {
        /// Reading a file or other data.
        Read = "read",
        /// Changing a file.
        Edit = "edit",
        /// Looking for files or text.
        Search = "search",
        /// Running a command.
        Execute = "execute",
        /// Handing work to a subagent.
        Think = "think",
        /// Leaving a mode.
        SwitchMode = "switch_mode",
        /// Anything else.
        Other = "other",
    }
}

/// A change to a file's text, for people to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// The file.
    pub path: PathBuf,
    /// The text that goes, or `None` if there is none or it is not known.
    pub old: Option<String>,
    /// The text that comes.
    pub new: String,
}

impl Diff {
    /// The change from `old` to `new`.
    pub fn new(path: impl Into<PathBuf>, old: Option<String>, new: String) -> Self {
        Self { path: path.into(), old, new }
    }
}

/// A [`Diff`] as it is stored with its call's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredDiff {
    path: Text,
    old: Option<Text>,
    new: Text,
}

impl StoredDiff {
    /// `None` if it is too large to store.
    pub fn of(Diff { path, old, new }: &Diff) -> Option<Arc<Self>> {
        let path = path.to_string_lossy();
        if path.len() + old.as_ref().map_or(0, String::len) + new.len() > MAX_STORED_DIFF_BYTES {
            return None;
        }
        let old = old.as_deref().map(Text::from);
        Some(Arc::new(Self { path: Text::from(&*path), old, new: new.as_str().into() }))
    }
}

impl From<&StoredDiff> for Diff {
    fn from(StoredDiff { path, old, new }: &StoredDiff) -> Self {
        Self::new(path.as_str(), old.as_deref().map(str::to_owned), new.as_str().to_owned())
    }
}

impl HoldsText for StoredDiff {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.old.visit_text(visit);
        visit(&mut self.new);
    }
}

/// How a call ended. Its result is stored by now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolEnd {
    /// The call.
    pub id: CallId,
    /// What the model is told.
    pub text: String,
    /// Whether it failed, was refused or was interrupted.
    pub is_error: bool,
    /// The change that it made.
    pub diff: Option<Diff>,
    /// How much of the text a client with the `user` role may read.
    pub(crate) public_bytes: Option<usize>,
}

impl ToolEnd {
    /// The end of a call that has no stored result.
    #[doc(hidden)]
    pub fn new(id: CallId, text: String, is_error: bool, diff: Option<Diff>) -> Self {
        Self { id, public_bytes: Some(text.len()), text, is_error, diff }
    }
}
