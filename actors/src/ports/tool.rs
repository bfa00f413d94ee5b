//! Tools, and the host's policy on whether they run.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_protocol::{
    CallId, Diff, Effect, Error, FileChange, Part, Preview, Result, ToolDefinition, ToolUse,
};
use tokio::sync::{mpsc, oneshot};

use super::host::{Caller, HookError};

/// A tool whose arguments are still JSON.
#[async_trait]
pub trait RawTool: Send + Sync + 'static {
    fn info(&self) -> &ToolInfo;

    /// Checks the arguments and says what the call would do, without any I/O. An error goes to
    /// the model, and nobody is asked for permission.
    fn preview(&self, arguments: &str, cwd: &Path) -> Result<Preview, String>;

    /// The change that the call would make now, to show to whoever is asked for permission.
    async fn proposal(&self, _arguments: &str, _context: &ToolContext) -> Option<Diff> {
        None
    }

    /// Whether running a call twice has the effect of running it once. Such a call is run again if
    /// its process ends before its result is stored.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Runs the call. It is dropped on cancel and at its deadline.
    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, HookError>;
}

#[derive(Clone, Debug)]
pub struct ToolInfo {
    pub definition: Arc<ToolDefinition>,
    pub effect: Effect,
    /// Whether it is one of the built-in tools that work in the session's folder.
    pub uses_folder: bool,
    /// Whether it runs commands of the model's choosing, which a tenant must be allowed.
    pub runs_commands: bool,
    /// Whether it obeys [`ToolContext::is_read_only`], and so may run in a read-only mode.
    pub confinable: bool,
}

impl ToolInfo {
    pub fn name(&self) -> &str {
        &self.definition.name
    }
}

/// What a tool gives back. Any string converts into one.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct ToolOutput {
    pub(crate) parts: Vec<Part>,
    pub(crate) is_error: bool,
    pub(crate) diff: Option<Diff>,
    /// Whether a client with the `user` role may read it even though it is an error.
    pub(crate) is_public_error: bool,
}

impl ToolOutput {
    /// A failure. Say what the model can do about it. A client with the `user` role is not shown the text.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::default() }.text(text)
    }

    /// Adds text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Text(text.into().into()));
        self
    }

    /// Adds a PNG, JPEG, GIF or WebP image, of a type such as `image/png`.
    pub fn image(mut self, media_type: &str, base64: impl Into<String>) -> Self {
        self.parts.push(Part::media(None, media_type, base64));
        self
    }

    /// Shows people the change that was made. The model does not see it.
    pub fn diff(self, diff: Diff) -> Self {
        Self { diff: Some(diff), ..self }
    }

    /// Whether it is a failure.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// Its pieces of text, with a line break between them.
    pub fn to_text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Media(_) => None,
        });
        Vec::from_iter(texts).join("\n")
    }

    /// The media type and the base64 of each of its images.
    pub fn images(&self) -> Vec<(&str, &str)> {
        let images = self.parts.iter().filter_map(|part| match part {
            Part::Media(media) => Some((&*media.media_type, &*media.base64)),
            Part::Text(_) => None,
        });
        images.collect()
    }

    /// The change that it shows to people.
    pub fn shown_diff(&self) -> Option<&Diff> {
        self.diff.as_ref()
    }
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Self::default().text(text)
    }
}

impl From<&str> for ToolOutput {
    fn from(text: &str) -> Self {
        Self::default().text(text)
    }
}

/// What a tool is told about its call, and its way back to the session.
pub struct ToolContext {
    pub(crate) caller: Caller,
    pub(crate) call: CallId,
    pub(crate) read_only: bool,
    pub(crate) result_bytes: usize,
    pub(crate) editor: Option<Arc<dyn Editor>>,
    pub(crate) signals: mpsc::Sender<ToolSignal>,
}

pub(crate) enum ToolSignal {
    Output(String),
    Change(FileChange, oneshot::Sender<Result<()>>),
}

impl ToolContext {
    /// Who is asking.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The call's id. It is unique in its session, and stays the same if the call is run again.
    pub fn call_id(&self) -> &CallId {
        &self.call
    }

    /// Shows people more of the call's output while it runs. The model sees only the result.
    pub async fn show(&self, text: impl Into<String>) {
        let _ = self.signals.send(ToolSignal::Output(text.into())).await;
    }

    /// The most text that the model is shown of a result. The middle of a longer one is cut.
    pub fn result_bytes(&self) -> usize {
        self.result_bytes
    }
}

/// What the built-in tools use.
#[doc(hidden)]
impl ToolContext {
    /// Whether the session's mode forbids changing anything.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub fn editor(&self) -> Option<&dyn Editor> {
        self.editor.as_deref()
    }

    /// Stores a change that is about to be made. If this fails, it must not be made.
    pub async fn record(&self, change: FileChange) -> Result<()> {
        let (stored, answer) = oneshot::channel();
        let _ = self.signals.send(ToolSignal::Change(change, stored)).await;
        answer.await.unwrap_or_else(|_| Err(Error::invalid("the call has ended")))
    }
}

/// A client that has files open, perhaps with changes that are not saved.
#[async_trait]
pub trait Editor: std::fmt::Debug + Send + Sync + 'static {
    /// The file's text as the client has it. `None` if the client does not offer this.
    async fn read(&self, caller: &Caller, path: &Path) -> Option<Result<String, String>>;

    /// Has the client write the file. `None` if it does not offer this.
    async fn write(&self, caller: &Caller, path: &Path, text: &str) -> Option<Result<(), String>>;
}

/// The host's rule for tool calls. It is asked about each one that the mode lets through, so it
/// can narrow what a mode allows but never widen it.
#[async_trait]
pub trait Policy: Send + Sync + 'static {
    /// If this fails, panics or hangs, the call is refused.
    async fn decide(&self, caller: &Caller, call: &ToolUse) -> Result<Verdict, HookError>;
}

/// What a [`Policy`] says about a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Do as without a policy: reads run, and the rest ask unless they were allowed always.
    #[default]
    Usual,
    /// Run it without asking.
    Allow,
    /// Ask, even about a read or a tool that was allowed always.
    Ask,
    /// Ask an admin. The session's user is told that the call waits, and cannot answer.
    AskAdmin,
    /// Refuse it, and tell the model this reason.
    Deny(String),
}
