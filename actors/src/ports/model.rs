use std::time::Duration;

use futures_util::stream::BoxStream;
use onbook_protocol::{
    AgentId, Message, MessageView, Purpose, RequestTools, SessionId, StopReason, SystemPrompt,
    ToolSpec, Usage,
};

/// A language model.
pub trait Model: Send + Sync + 'static {
    /// The name that sessions and profiles choose it by, such as `openai/gpt-5`.
    fn name(&self) -> &str;

    /// Starts one attempt. Retries and deadlines are the runtime's job, and dropping the stream
    /// cancels it. A stream that ends without [`Delta::Stop`] counts as a transient failure.
    fn stream(&self, request: Request<'_>) -> DeltaStream;

    /// The bytes that [`stream`](Self::stream) sends for `request`, for the request inspector.
    fn body(&self, _request: Request<'_>) -> Option<String> {
        None
    }

    /// A few bytes that differ whenever [`body`](Self::body) would, such as a version and a cap.
    ///
    /// They are stored with each request, so they must hold no key. The inspector asks a model for
    /// a past request's body only while its name and recipe are what they were.
    fn recipe(&self) -> String {
        String::new()
    }
}

/// For a host that chooses among providers as it runs.
impl Model for Box<dyn Model> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        (**self).stream(request)
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        (**self).body(request)
    }

    fn recipe(&self) -> String {
        (**self).recipe()
    }
}

/// One attempt's answer, piece by piece.
pub type DeltaStream = BoxStream<'static, Result<Delta, ModelError>>;

/// A request, borrowed from the session so that nothing is copied on the way to the wire.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The session that asks.
    pub session: &'a SessionId,
    /// Its agent that asks.
    pub agent: AgentId,
    /// What it asks for.
    pub purpose: Purpose,
    /// A cap on the answer, if this request needs one.
    pub max_output_tokens: Option<u64>,
    // The built-in providers read the stored forms, whose text is already escaped.
    #[doc(hidden)]
    pub system: &'a SystemPrompt,
    #[doc(hidden)]
    pub tools: RequestTools<'a>,
    #[doc(hidden)]
    pub messages: &'a [Message],
}

impl<'a> Request<'a> {
    /// The pieces of the system prompt, to be joined with nothing between them.
    pub fn system(self) -> impl Iterator<Item = &'a str> + Clone {
        self.system.0.iter().map(|segment| segment.1.as_str())
    }

    /// The tools, in an order that stays the same. A summary request has them too, so that it can
    /// use the prompt cache.
    pub fn tools(self) -> impl Iterator<Item = ToolSpec<'a>> + Clone {
        self.tools.iter()
    }

    /// The conversation, oldest first.
    pub fn messages(
        self,
    ) -> impl DoubleEndedIterator<Item = MessageView<'a>> + ExactSizeIterator + Clone {
        self.messages.iter().map(MessageView::new)
    }
}

/// A piece of an answer. Each one counts as progress.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Delta {
    /// More of the answer.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// Ends the block of reasoning, which may be empty, with what is needed to send it back.
    Seal(String),
    /// More of the name and arguments of the call that `index` stands for. The runtime gives
    /// calls their ids, and runs them only if the answer stops with [`StopReason::EndTurn`].
    Call {
        /// Tells the calls of one answer apart.
        index: usize,
        /// More of the tool's name.
        name: String,
        /// More of the arguments' JSON.
        arguments: String,
    },
    /// The request's usage so far. The last one counts.
    Usage(Usage),
    /// The answer is complete.
    Stop(StopReason),
}

/// Why an attempt failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// What the runtime can do about it.
    pub failure: Failure,
    /// What happened and what to do. It must not hold a key.
    pub message: String,
}

impl ModelError {
    /// An error of this kind.
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure, message: message.into() }
    }

    /// One that is worth another attempt.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Failure::Transient { retry_after: None }, message)
    }
}

/// What the runtime can do about a [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// Try again, after the server's hint if it gave one.
    Transient {
        /// How long the server asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// The request does not fit the context window: compact, then try once more.
    Overflow,
    /// The request has too many bytes: drop old media, or else treat it as an overflow.
    TooLarge,
    /// The model cannot take some of the media: drop audio and files, or else images, and try again.
    BadMedia,
    /// The provider refuses the seal on earlier reasoning: drop that, then try once more.
    BadSeal,
    /// Trying again would not help.
    Permanent,
}
