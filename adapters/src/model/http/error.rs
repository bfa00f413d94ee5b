//! Classifies a failed request by what the runtime can do about it, and writes the error message.

use std::{error::Error, iter::successors};

use onbook_actors::ports::{Failure, ModelError};
use reqwest::StatusCode;
use serde_json::Value;

use super::{endpoint::Endpoint, retry_hints::RetryHints};

/// The most that is read of an error's body.
pub const MAX_ERROR_BYTES: usize = 64 * 1024;

/// The most of a server's error text that is quoted in a message.
const MAX_QUOTED_BYTES: usize = 600;
const TRANSIENT: Failure = Failure::Transient { retry_after: None };

/// How servers say that a request does not fit. Few have a code for it.
const OVERFLOW_WORDINGS: &[&str] = &[
    "context_length_exceeded",              // OpenAI
    "maximum context length",               // OpenAI, vLLM, OpenRouter, Mistral, DeepSeek
    "exceeds the context window",           // OpenAI
    "input tokens exceed",                  // OpenAI
    "exceed_context_size",                  // llama.cpp
    "exceeds the available context size",   // llama.cpp
    "context size has been exceeded",       // llama.cpp
    "maximum model length",                 // vLLM
    "model's context length",               // vLLM, SGLang
    "prompt is too long",                   // Anthropic
    "exceed context limit",                 // Anthropic
    "input is too long",                    // Bedrock
    "exceeds the maximum number of tokens", // Gemini
    "exceeds the context length",           // Ollama
    "prompt too long",                      // Ollama
    "greater than the context length",      // LM Studio
    "maximum prompt length",                // xAI
    "reduce the length of the messages",    // Groq
    "exceeded model token limit",           // Moonshot
    "maximum allowed input length",         // OpenRouter
    "context window exceeds limit",         // MiniMax
    "prompt token count of",                // Copilot
    "range of input length should be",      // Alibaba
    "model_context_window_exceeded",        // Z.ai
    "context length exceeded",
    "context window exceeded",
];

/// How servers say that a request has too many images, or images that are too large for their
/// number.
const TOO_MUCH_MEDIA: &[&str] = &[
    "too much media",           // Anthropic
    "many-image requests",      // Anthropic
    "too many images",          // Anthropic, Cloudflare
    "image(s) may be provided", // vLLM
];

/// How servers refuse one image or file, or any. They share no status for it.
const BAD_MEDIA: &[&str] = &[
    "image.source",               // Anthropic
    "could not process image",    // Anthropic
    "image_url",                  // OpenAI, DeepSeek
    "invalid_image",              // OpenAI
    "image_parse_error",          // OpenAI
    "image input",                // llama.cpp, OpenRouter
    "failed to load image",       // llama.cpp
    "not a multimodal model",     // vLLM
    "audio input",                // llama.cpp, OpenRouter
    "input audio",                // OpenRouter
    "unsupported content[].type", // llama.cpp
];

/// How servers refuse reasoning that they did not sign, or that has changed since.
const BAD_SEAL: &[&str] = &[
    "in `thinking` block", // Anthropic
    "in thinking block",   // Anthropic
    "redacted_thinking",   // Anthropic
    "thinking.signature",  // Anthropic
    "thought signature",   // Gemini
];

/// How OpenAI refuses more than 128 tools.
const TOO_MANY_TOOLS: &[&str] = &["'tools': array too long"];

/// The status that each type of error stands for, for one that comes in mid-stream.
const STATUS_OF_ERROR_TYPE: &[(&str, u16)] = &[
    ("invalid_request_error", 400),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("request_too_large", 413),
    ("rate_limit_error", 429),
];

/// How servers say that the account's quota or credit is spent, often with the status of a rate
/// limit.
const QUOTA_WORDINGS: &[&str] = &[
    "insufficient_quota",
    "exceeded your current quota",
    "billing_hard_limit",
    "billing_not_active",
    "spend_limit",
    "usage_limit_exceeded",
    "api usage limits",
    "credit_balance_exhausted",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
];

/// What went wrong in an attempt. It may hold secrets until it is [explained](Self::explain).
pub enum ProviderError {
    /// No client could be built.
    Setup(String),
    Transport(reqwest::Error),
    Refused {
        status: StatusCode,
        hints: RetryHints,
        body: Vec<u8>,
    },
    /// A frame that reports an error.
    Reported(Vec<u8>),
    /// A successful response with this body in place of events.
    NotAStream(Vec<u8>),
    Unreadable(serde_json::Error),
    FrameTooLarge(usize),
}

impl ProviderError {
    /// Like [`explain`](Self::explain), but blames an otherwise unexplained bad request on its
    /// audio or files. Most servers accept neither, and each words the refusal differently. If they
    /// stayed in the history, they would fail every later request.
    pub(super) fn explain_refusal(self, endpoint: &Endpoint, has_files: bool) -> ModelError {
        let is_bad_request = match &self {
            Self::Refused { status, .. } => matches!(status.as_u16(), 400 | 415 | 422),
            _ => false,
        };
        let mut error = self.explain(endpoint);
        if has_files && is_bad_request && error.failure == Failure::Permanent {
            error.failure = Failure::BadMedia;
        }
        error
    }

    pub fn explain(self, endpoint: &Endpoint) -> ModelError {
        let (failure, what) = match self {
            Self::Setup(cause) => (Failure::Permanent, format!("cannot be called: {cause}")),
            Self::Transport(error) => transport(&error.without_url(), endpoint),
            Self::Refused { status, hints, body } => {
                let error_body = ErrorBody::read(&body);
                let (failure, advice) = error_body.classify(status.as_u16(), hints, endpoint);
                (failure, format!("answered {status}{}{advice}", error_body.quote(endpoint)))
            }
            Self::Reported(body) => ErrorBody::read(&body).without_status(endpoint),
            Self::NotAStream(body) => match ErrorBody::read(&body) {
                error_body if error_body.is_error => error_body.without_status(endpoint),
                error_body => {
                    let quote = error_body.quote(endpoint);
                    let what = format!("did not answer with an event stream{quote}; {CHECK_URL}");
                    (Failure::Permanent, what)
                }
            },
            Self::Unreadable(error) => (
                TRANSIENT,
                format!("sent an unreadable frame{}", quote(&error.to_string(), endpoint)),
            ),
            Self::FrameTooLarge(limit) => {
                (Failure::Permanent, format!("sent a frame of more than {limit} bytes"))
            }
        };
        ModelError::new(failure, format!("the model server at {endpoint} {what}"))
    }
}

const CHECK_URL: &str = "check the base URL, which usually ends in /v1";

fn transport(error: &reqwest::Error, endpoint: &Endpoint) -> (Failure, String) {
    let root = successors(Some(error as &dyn Error), |&error| error.source()).last();
    let cause = quote(&root.unwrap_or(error).to_string(), endpoint);
    if !error.is_connect() {
        return (TRANSIENT, format!("broke off{cause}"));
    }
    let (failure, check) = if error.is_dns() {
        (TRANSIENT, "the host name in the base URL, and the network")
    } else if cause.contains("certificate") {
        (Failure::Permanent, "that this machine trusts the server's certificate")
    } else {
        (TRANSIENT, "that it is running and that the base URL is right")
    };
    (failure, format!("cannot be reached{cause}; check {check}"))
}

/// A server's error response, read from any of the shapes that servers use.
struct ErrorBody {
    message: String,
    /// The message and its codes, in lower case. The rest of a body may echo the request, so it
    /// is not searched for wordings.
    search_text: String,
    /// The HTTP status that the body itself gives.
    status: Option<u16>,
    is_error: bool,
}

impl ErrorBody {
    fn read(body: &[u8]) -> Self {
        let json = serde_json::from_slice(body).unwrap_or(Value::Null);
        // Gemini wraps its errors in a list.
        let json = json.get(0).unwrap_or(&json);
        let inner = json.get("error").filter(|error| !error.is_null());
        let error = inner.unwrap_or(json);
        let text = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        let message = match (text, error) {
            (Some(text), _) => text.into(),
            (None, Value::Null) => String::from_utf8_lossy(body).into_owned(),
            (None, other) => other.to_string(),
        };
        // OpenRouter passes on its own provider's words under `raw`.
        let labels = [&error["code"], &error["type"], &error["metadata"]["raw"]];
        let search_text = labels.into_iter().filter_map(Value::as_str).chain([&*message]);
        Self {
            search_text: search_text.collect::<Vec<_>>().join(" ").to_lowercase(),
            status: error["code"].as_u64().filter(|code| (400..600).contains(code)).map(|c| c as _),
            is_error: inner.is_some(),
            message,
        }
    }

    /// Classifies an error that came after a success status. It counts as a server error unless its
    /// body says otherwise.
    fn without_status(&self, endpoint: &Endpoint) -> (Failure, String) {
        let implied = STATUS_OF_ERROR_TYPE.iter().find(|(kind, _)| self.search_text.contains(kind));
        let implied = implied.map_or(500, |&(_, status)| status);
        let status = self.status.unwrap_or(implied);
        let (failure, advice) = self.classify(status, RetryHints::default(), endpoint);
        (failure, format!("failed{}{advice}", self.quote(endpoint)))
    }

    /// The kind of failure, and advice to end the message with.
    fn classify(
        &self,
        status: u16,
        RetryHints { should_retry, retry_after }: RetryHints,
        endpoint: &Endpoint,
    ) -> (Failure, String) {
        let mentions =
            |wordings: &[&str]| wordings.iter().any(|wording| self.search_text.contains(wording));
        let permanent = |advice: &str| (Failure::Permanent, format!("; {advice}"));
        // A rate limit on tokens can sound like an overflow, but is no reason to compact.
        let overflows = endpoint.overflow_wordings.iter().any(|own| self.search_text.contains(own))
            || (status != 429 && mentions(OVERFLOW_WORDINGS));
        // Gemini words its limit per minute like a spent quota, and adds when to return.
        let is_spent = status == 402 || (mentions(QUOTA_WORDINGS) && !mentions(&["retry in"]));
        match status {
            413 => (Failure::TooLarge, String::new()),
            400 | 422 if mentions(TOO_MUCH_MEDIA) => (Failure::TooLarge, String::new()),
            400 if mentions(TOO_MANY_TOOLS) => {
                permanent("offer fewer, with an MCP server's only_tools or a profile's tools")
            }
            400 if mentions(BAD_SEAL) => (Failure::BadSeal, String::new()),
            _ if overflows => (Failure::Overflow, String::new()),
            400 | 404 | 422 | 500 if mentions(BAD_MEDIA) => (Failure::BadMedia, String::new()),
            _ if is_spent => permanent("check the account's plan and balance"),
            _ if should_retry.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)) => {
                let advice = match retry_after.map(|wait| wait.as_secs()) {
                    None | Some(0) => String::new(),
                    Some(wait @ ..=86_400) => format!("; it asks for a wait of {wait}s"),
                    Some(_) => "; it asks for a wait of more than a day".into(),
                };
                (Failure::Transient { retry_after }, advice)
            }
            401 | 403 if endpoint.has_credentials() => {
                permanent(&format!("check the API key: {}", endpoint.key_source()))
            }
            401 | 403 => permanent(&format!("no API key was sent: set {}", endpoint.key_source())),
            404 | 405 => permanent(&format!("{CHECK_URL}, and the model's name")),
            300..=399 => permanent("redirects are not followed: use the final address as base URL"),
            _ => (Failure::Permanent, String::new()),
        }
    }

    fn quote(&self, endpoint: &Endpoint) -> String {
        quote(&self.message, endpoint)
    }
}

/// Formats external text to follow a clause: short, on one line and with secrets redacted.
fn quote(text: &str, endpoint: &Endpoint) -> String {
    // Redact first, or the cut could leave half of a secret.
    let text = endpoint.redact(text);
    let (kept, cut) = text.split_at(text.floor_char_boundary(MAX_QUOTED_BYTES));
    let words = kept.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    match line.trim_end_matches('.') {
        "" => String::new(),
        line => format!(": {line}{}", if cut.is_empty() { "" } else { "…" }),
    }
}
