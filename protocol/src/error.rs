//! The one error type that reaches users.

use std::{fmt, time::Duration};

use crate::ids::TurnId;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a stable code for programs and a message that tells people what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: String,
    detail: Option<ErrorDetail>,
    model_failure: Option<Box<ModelFailure>>,
    turn: Option<TurnId>,
}

/// Why a model gave no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelFailure {
    /// The kind of failure.
    pub kind: FailureKind,
    /// The HTTP status of the server's last answer, if it gave one.
    pub status: Option<u16>,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl ModelFailure {
    #[doc(hidden)]
    pub fn new(kind: FailureKind, status: Option<u16>, retry_after: Option<Duration>) -> Self {
        Self { kind, status, retry_after }
    }
}

/// A fact about an [`Error`] that Onbook itself acts on and that the code alone does not give.
///
/// Cluster nodes send it to each other. Clients never see it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorDetail {
    /// The request did not reach the session's owner and had no effect, so it is safe to route it
    /// again. A turn that loses its session halfway has the same code, but not this detail.
    Misrouted,
    /// The limit is one on the size of what was sent, so sending it again later cannot help.
    TooLarge,
    /// The source lists plugins, and is not one itself.
    Marketplace,
}

impl Error {
    /// An error with the given code and message.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, model_failure: None, turn: None }
    }

    /// An [`ErrorCode::InvalidInput`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidInput, message)
    }

    /// What kind of failure this is.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// What the model or its server did, if that is the cause.
    pub fn model_failure(&self) -> Option<&ModelFailure> {
        self.model_failure.as_deref()
    }

    /// The turn that has failed, or that goes on in another process.
    pub fn turn(&self) -> Option<TurnId> {
        self.turn
    }
}

/// For Onbook's own crates.
#[doc(hidden)]
impl Error {
    /// Prefixes the message with `context: `, and keeps the code and the detail.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    #[must_use]
    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    #[must_use]
    pub fn with_detail(self, detail: ErrorDetail) -> Self {
        Self { detail: Some(detail), ..self }
    }

    #[must_use]
    pub fn with_model_failure(self, failure: ModelFailure) -> Self {
        Self { model_failure: Some(failure.into()), ..self }
    }

    #[must_use]
    pub fn with_turn(self, turn: TurnId) -> Self {
        Self { turn: Some(turn), ..self }
    }

    /// A `limit-exceeded` for the size of what was sent.
    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::LimitExceeded, message).with_detail(ErrorDetail::TooLarge)
    }

    /// A `model-error` that no HTTP status stands for.
    pub fn bad_answer(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::new(ErrorCode::ModelError, message)
            .with_model_failure(ModelFailure::new(kind, None, None))
    }

    pub fn detail(&self) -> Option<ErrorDetail> {
        self.detail
    }

    /// Quotes untrusted text for use in a message: escaped, and cut after 80 characters.
    pub fn quote(text: &str) -> String {
        match text.char_indices().nth(80) {
            Some((end, _)) => format!("\"{}…\"", text[..end].escape_debug()),
            None => format!("\"{}\"", text.escape_debug()),
        }
    }
}

/// Defines an enum of codes, each with the name that it has on the wire.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            /// Every value, in the order in which they are listed.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in the protocol and on the command line.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use codes;

codes! {
    /// The kinds of [`Error`].
    ErrorCode {
        /// An argument, option or file is not valid.
        InvalidInput = "invalid-input",
        /// The tenant has no such session.
        SessionNotFound = "session-not-found",
        /// Another running process owns the session.
        SessionOwned = "session-owned",
        /// The session's owner was lost, and may or may not have served the request. If the error
        /// names a turn, another process goes on with that.
        OwnerLost = "owner-lost",
        /// An import would overwrite a session.
        SessionExists = "session-exists",
        /// The session has no such agent.
        AgentNotFound = "agent-not-found",
        /// The session has no such user message.
        MessageNotFound = "message-not-found",
        /// The session has made no model request with this id.
        RequestNotFound = "request-not-found",
        /// The session has no such turn.
        TurnNotFound = "turn-not-found",
        /// The tenant has no such input.
        InputNotFound = "input-not-found",
        /// The input's time ran out, or its turn stopped waiting.
        InputExpired = "input-expired",
        /// The input has been answered, and the first answer counts.
        InputAnswered = "input-answered",
        /// The prompt's key has been used for another prompt in this session.
        KeyReused = "key-reused",
        /// The turn's process ended, and no other went on with it.
        Interrupted = "interrupted",
        /// The host defines no such mode.
        ModeNotFound = "mode-not-found",
        /// Nothing defines such a profile.
        ProfileNotFound = "profile-not-found",
        /// The tenant has no such plugin.
        PluginNotFound = "plugin-not-found",
        /// The catalog's generation is not kept, or has not been made yet.
        GenerationNotFound = "generation-not-found",
        /// The catalog, or a source, is not what the change was made conditional on.
        Conflict = "conflict",
        /// The tenant has no such access token.
        TokenNotFound = "token-not-found",
        /// There is no such tenant.
        TenantNotFound = "tenant-not-found",
        /// The source is not a plugin that can be installed.
        PluginInvalid = "plugin-invalid",
        /// The file is not a whole Onbook export.
        ExportInvalid = "export-invalid",
        /// A turn is running.
        Busy = "busy",
        /// The caller cancelled the request.
        Cancelled = "cancelled",
        /// The caller may not do this.
        Forbidden = "forbidden",
        /// A limit was reached. The message names it.
        LimitExceeded = "limit-exceeded",
        /// The request would not have had all that the host has decided, so it was not sent.
        StaleBinding = "stale-binding",
        /// The model server failed or refused.
        ModelError = "model-error",
        /// The store failed or is full.
        StoreUnavailable = "store-unavailable",
        /// A file or folder could not be read or written.
        FileUnavailable = "file-unavailable",
        /// Stored data is missing or unreadable.
        Damaged = "damaged",
        /// The data was written by a newer Onbook, and is left untouched.
        FormatTooNew = "format-too-new",
        /// The handle is of a tenant that has since been deleted.
        TenantDeleted = "tenant-deleted",
        /// The runtime has shut down.
        ShutDown = "shut-down",
        /// A bug in Onbook or in the host's code stopped the session. It returns on next use.
        Internal = "internal",
    }
}

codes! {
    /// The kinds of [`ModelFailure`].
    FailureKind {
        /// The server limits the rate of requests or tokens.
        RateLimit = "rate-limit",
        /// The server failed, was overloaded, stalled or broke off.
        Unavailable = "unavailable",
        /// No connection to the server could be made.
        Unreachable = "unreachable",
        /// The key is missing, wrong or not allowed to do this.
        Auth = "auth",
        /// The account's quota or credit is spent.
        Billing = "billing",
        /// The server has no such model or route.
        NotFound = "not-found",
        /// The server refused something in the request.
        BadRequest = "bad-request",
        /// The request does not fit the context window or the server's size limit.
        TooLarge = "too-large",
        /// The model or its provider declined to answer.
        Refusal = "refusal",
        /// The model answered with nothing.
        EmptyAnswer = "empty-answer",
        /// The model gave no answer that fits the turn's output schema.
        InvalidOutput = "invalid-output",
        /// The model kept making a call that failed in the same way.
        RepeatedCall = "repeated-call",
        /// Anything else.
        Other = "other",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_code_and_the_detail() {
        let error = Error::new(ErrorCode::SessionOwned, "taken")
            .with_detail(ErrorDetail::Misrouted)
            .context("session s1")
            .context("tenant acme");
        assert_eq!(error.to_string(), "tenant acme: session s1: taken");
        assert_eq!(error.code(), ErrorCode::SessionOwned);
        assert_eq!(error.detail(), Some(ErrorDetail::Misrouted));
    }
}
