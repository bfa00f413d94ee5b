//! Reads a server's error, and classifies it by what the runtime can do about it.

use std::time::Duration;

use onbook_actors::ports::{Failure, ModelError};
use onbook_protocol::FailureKind;
use reqwest::StatusCode;
use serde_json::Value;

use super::{
    endpoint::Endpoint,
    error::{CHECK_URL, quote, server_error},
    retry_hints::RetryHints,
    wordings,
};

/// A server's error response, read from any of the shapes that servers use.
pub struct ErrorBody {
    pub message: String,
    /// The message, its codes and the parameter that it names. The rest of a body may echo the
    /// request, so it is not searched.
    pub full_text: String,
    lower_case: String,
    /// The HTTP status that the body itself gives.
    status: Option<u16>,
    pub is_error: bool,
}

/// The failure, its kind if that is not the usual one, and advice to end the message with.
type Classification = (Failure, Option<FailureKind>, String);

impl ErrorBody {
    pub fn read(body: &[u8]) -> Self {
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
        let labels = [&error["code"], &error["type"], &error["param"], &error["metadata"]["raw"]];
        let labels = labels.into_iter().filter_map(Value::as_str);
        let full_text = Vec::from_iter(labels.chain([&*message])).join(" ");
        Self {
            lower_case: full_text.to_lowercase(),
            full_text,
            status: error["code"].as_u64().filter(|code| (400..600).contains(code)).map(|c| c as _),
            is_error: inner.is_some(),
            message,
        }
    }

    pub fn mentions(&self, wordings: &[&str]) -> bool {
        wordings.iter().any(|wording| self.lower_case.contains(wording))
    }

    pub fn with_status(
        &self,
        status: StatusCode,
        hints: RetryHints,
        endpoint: &Endpoint,
    ) -> ModelError {
        let may_be_policy = matches!(status.as_u16(), 400 | 403 | 422);
        let classification = self.classify(status.as_u16(), hints, may_be_policy, endpoint);
        self.explain(&format!("answered {status}"), classification, endpoint)
            .with_status(status.as_u16())
    }

    /// For an error that came after a success status. It counts as a server error unless its body
    /// says otherwise.
    pub fn without_status(&self, endpoint: &Endpoint) -> ModelError {
        let implied =
            wordings::STATUS_OF_ERROR_TYPE.iter().find(|(kind, _)| self.mentions(&[kind]));
        let status = self.status.or(implied.map(|&(_, status)| status));
        let classification =
            self.classify(status.unwrap_or(500), RetryHints::default(), true, endpoint);
        let mut error = self.explain("failed", classification, endpoint);
        error.status = status;
        error
    }

    fn explain(
        &self,
        verb: &str,
        classification: Classification,
        endpoint: &Endpoint,
    ) -> ModelError {
        let (failure, kind, advice) = classification;
        let quote = quote(&self.message, endpoint);
        let separator = if advice.is_empty() { "" } else { "; " };
        let error = match kind {
            // This becomes the turn's text.
            Some(FailureKind::Refusal) => {
                ModelError::new(failure, format!("The model's provider declined{quote}"))
            }
            _ => server_error(failure, &format!("{verb}{quote}{separator}{advice}"), endpoint),
        };
        let kind = kind.unwrap_or(error.kind);
        error.with_kind(kind)
    }

    fn classify(
        &self,
        status: u16,
        RetryHints { should_retry, retry_after }: RetryHints,
        may_be_policy: bool,
        endpoint: &Endpoint,
    ) -> Classification {
        use FailureKind::{Auth, BadRequest, Billing, NotFound, Other, RateLimit, Refusal};

        let recoverable = |failure| (failure, None, String::new());
        let permanent = |kind, advice: &str| (Failure::Permanent, Some(kind), advice.to_owned());
        // A rate limit on tokens can sound like an overflow, but is no reason to compact.
        let overflows = endpoint.overflow_wordings.iter().any(|own| self.mentions(&[own]))
            || (status != 429 && self.mentions(wordings::OVERFLOW));
        // Gemini words its limit per minute like a spent quota, and adds when to return.
        let is_spent = self.mentions(wordings::BILLING) && !self.mentions(&["retry in"]);
        match status {
            _ if status == 402 || is_spent => {
                permanent(Billing, "check the account's plan and balance")
            }
            413 => recoverable(Failure::TooLarge),
            400 | 422 if self.mentions(wordings::TOO_MUCH_MEDIA) => recoverable(Failure::TooLarge),
            400 if self.mentions(wordings::TOO_MANY_TOOLS) => permanent(
                BadRequest,
                "offer fewer, with an MCP server's only_tools or a profile's tools",
            ),
            400 | 404 if self.mentions(wordings::NEEDS_RESPONSES) => {
                permanent(BadRequest, "set the provider's api to \"openai-responses\"")
            }
            400 | 404 | 422 | 500 if self.mentions(wordings::NO_TOOLS) => {
                permanent(BadRequest, "use a model and a server that take tools, or offer none")
            }
            400 | 404 if self.mentions(wordings::BAD_SEAL) => recoverable(Failure::BadSeal),
            _ if overflows => recoverable(Failure::Overflow),
            400 | 422 | 500 if self.mentions(wordings::BAD_SCHEMA) => recoverable(Failure::BadTool),
            400 | 404 | 415 | 422 | 500 if self.mentions(wordings::BAD_MEDIA) => {
                recoverable(Failure::BadMedia)
            }
            _ if may_be_policy && self.mentions(wordings::POLICY) => permanent(Refusal, ""),
            _ if should_retry.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)) => {
                let kind = (status == 429).then_some(RateLimit);
                (Failure::Transient { retry_after }, kind, wait_advice(retry_after))
            }
            401 | 403 if endpoint.has_credentials() => {
                permanent(Auth, &format!("check the API key: {}", endpoint.key_source()))
            }
            401 | 403 => {
                permanent(Auth, &format!("no API key was sent: set {}", endpoint.key_source()))
            }
            404 | 405 => permanent(NotFound, &format!("{CHECK_URL}, and the model's name")),
            300..=399 => {
                permanent(Other, "redirects are not followed: use the final address as base URL")
            }
            400 | 415 | 422 => recoverable(Failure::BadRequest),
            429 => permanent(RateLimit, ""),
            500.. => permanent(FailureKind::Unavailable, ""),
            _ => permanent(Other, ""),
        }
    }
}

fn wait_advice(retry_after: Option<Duration>) -> String {
    match retry_after.map(|wait| wait.as_secs()) {
        None | Some(0) => String::new(),
        Some(wait @ ..=86_400) => format!("it asks for a wait of {wait}s"),
        Some(_) => "it asks for a wait of more than a day".into(),
    }
}
