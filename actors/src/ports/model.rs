use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{future::BoxFuture, stream::BoxStream};
use onbook_protocol::{
    AgentId, Effort, Error, ErrorCode, FailureKind, Hash, Message, MessageView, ModelFailure,
    ModelSettings, Price, Purpose, RequestTools, SessionId, StopReason, SystemPrompt, ToolSpec,
    ToolsFrom, Usage,
};

/// A language model.
pub trait Model: Send + Sync + 'static {
    /// The name that sessions and profiles choose it by, usually `PROVIDER/NAME`.
    fn name(&self) -> &str;

    /// Starts one attempt. Retries and deadlines are the runtime's job, and dropping the stream
    /// cancels it. A stream that ends without [`Delta::Stop`] counts as a transient failure.
    fn stream(&self, request: Request<'_>) -> DeltaStream;

    /// The bytes that [`stream`](Self::stream) sends for `request`, for the request inspector.
    fn body(&self, _request: Request<'_>) -> Option<String> {
        None
    }

    /// A few bytes that differ whenever [`body`](Self::body) would, such as a version.
    ///
    /// They are stored with each request, so they must hold no key. The inspector asks a model for
    /// a past request's body only while its name and recipe are what they were.
    fn recipe(&self) -> String {
        String::new()
    }

    /// What the host has chosen for this model.
    fn options(&self) -> &ModelOptions {
        static NONE: LazyLock<ModelOptions> = LazyLock::new(ModelOptions::default);
        &NONE
    }

    /// Refuses settings that its API cannot take, with a message that names the setting.
    fn check_settings(&self, _settings: &ModelSettings) -> Result<(), String> {
        Ok(())
    }

    /// The context window in tokens, as its server states it. This is asked before each request for
    /// which no window is configured, so keep the answer.
    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { None })
    }

    /// A hash of its server and key. Turns whose models have the same one, and the same name, back
    /// off together.
    fn endpoint_id(&self) -> Option<u64> {
        None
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

    fn options(&self) -> &ModelOptions {
        (**self).options()
    }

    fn check_settings(&self, settings: &ModelSettings) -> Result<(), String> {
        (**self).check_settings(settings)
    }

    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        (**self).stated_window()
    }

    fn endpoint_id(&self) -> Option<u64> {
        (**self).endpoint_id()
    }
}

/// The choices for one model that the runtime acts on.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// Its context window in tokens, whatever its server states.
    pub context_window: Option<u64>,
    /// Its settings, unless a profile, a session or a turn has others.
    pub settings: ModelSettings,
    /// The models that take over when it fails, in order. Their own fallbacks are not used.
    pub fallbacks: Vec<Arc<dyn Model>>,
    /// What its tokens cost.
    pub price: Option<Price>,
    /// Whether its requests get the history of their tools, so that it can send changes to them in
    /// mid-conversation.
    #[doc(hidden)]
    pub native_updates: bool,
}

impl std::fmt::Debug for ModelOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ModelOptions")
            .field("context_window", &self.context_window)
            .field("settings", &self.settings)
            .field("fallbacks", &Vec::from_iter(self.fallbacks.iter().map(|it| it.name())))
            .finish_non_exhaustive()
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
    /// The sampling temperature, if one is set.
    pub temperature: Option<f64>,
    /// How hard the model should reason, if that is set.
    pub effort: Option<Effort>,
    /// The JSON Schema that an answer without calls must fit. The messages say so too, and the
    /// runtime checks the answer, so a provider may ignore it.
    pub output_schema: Option<&'a str>,
    /// Whether the model should be kept from calling its tools.
    pub forbids_calls: bool,
    // The built-in providers read the stored forms, whose text is already escaped.
    #[doc(hidden)]
    pub system: &'a SystemPrompt,
    #[doc(hidden)]
    pub tools: RequestTools<'a>,
    #[doc(hidden)]
    pub messages: &'a [Message],
    /// With native updates, each list of tools that these messages were sent with, oldest first.
    /// The first is from the start, and the last equals `tools`. Otherwise it is empty.
    #[doc(hidden)]
    pub tool_history: &'a [ToolsFrom],
    /// What [`Model::recipe`] gave when this request was recorded.
    #[doc(hidden)]
    pub recipe: &'a str,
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
    /// The server shows that the model is thinking, but not what. The attempt may then be silent
    /// until an hour after its last other piece.
    Thinking,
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
    /// The kind of failure, for the host.
    pub kind: FailureKind,
    /// The server's HTTP status, if it answered with one.
    pub status: Option<u16>,
    /// The part of the request that the server named.
    #[doc(hidden)]
    pub culprit: Option<RefusedPart>,
}

/// A part of a request that a server has refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RefusedPart {
    /// The tool with this name.
    Tool(String),
    /// The image, audio or file whose base64 has this hash.
    Media(Hash),
    /// The request's `output_schema`.
    OutputSchema,
}

impl ModelError {
    /// An error with the usual [`kind`](Self::kind) for this failure.
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        let kind = match failure {
            Failure::Transient { .. } => FailureKind::Unavailable,
            Failure::Unreachable => FailureKind::Unreachable,
            Failure::Overflow | Failure::TooLarge => FailureKind::TooLarge,
            Failure::BadMedia | Failure::BadSeal | Failure::BadTool | Failure::BadRequest => {
                FailureKind::BadRequest
            }
            Failure::Permanent => FailureKind::Other,
        };
        Self { failure, message: message.into(), kind, status: None, culprit: None }
    }

    /// One that is worth another attempt.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Failure::Transient { retry_after: None }, message)
    }

    /// Sets the kind of failure that the host is told of.
    #[must_use]
    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets the HTTP status that the host is told of.
    #[must_use]
    pub fn with_status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        if let Failure::Transient { retry_after } = self.failure { retry_after } else { None }
    }

    pub(crate) fn details(&self) -> ModelFailure {
        ModelFailure::new(self.kind, self.status, self.retry_after())
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        let details = error.details();
        Self::new(ErrorCode::ModelError, error.message).with_model_failure(details)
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
    /// The server has never accepted a connection, so it is probably misconfigured: try again, but
    /// only for a few seconds.
    Unreachable,
    /// The request does not fit the context window: compact, then try once more.
    Overflow,
    /// The request has too many bytes: try without some media, or else treat it as an overflow.
    TooLarge,
    /// The model cannot take some of the media: try without each, the newest first.
    BadMedia,
    /// The provider refuses the seal on earlier reasoning: try without that.
    BadSeal,
    /// The provider refuses a tool's definition: try without that tool.
    BadTool,
    /// The server refuses the request for no known cause. If it does so twice, try without media and
    /// sealed reasoning.
    BadRequest,
    /// Trying this model again would not help.
    Permanent,
}
