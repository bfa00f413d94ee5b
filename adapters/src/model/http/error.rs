//! What can go wrong in an attempt, and the error message for it.

use std::{error::Error, iter::successors};

use onbook_actors::ports::{Failure, ModelError};
use onbook_protocol::FailureKind;

use super::{endpoint::Endpoint, error_body::ErrorBody};

/// The most that is read of an error's body.
pub const MAX_ERROR_BYTES: usize = 64 * 1024;
pub const CHECK_URL: &str = "check the base URL, which usually ends in /v1";

/// The most of a server's error text that is quoted in a message.
const MAX_QUOTED_BYTES: usize = 600;
const TRANSIENT: Failure = Failure::Transient { retry_after: None };

/// A failure other than an error status. It may hold secrets until it is [explained](Self::explain).
pub enum ProviderError {
    /// No client could be built.
    Setup(String),
    /// No connection could be made, nor has one ever been in this process.
    NeverReached(reqwest::Error),
    Transport(reqwest::Error),
    /// A frame that reports an error.
    Reported(Vec<u8>),
    /// A successful response with this body in place of events.
    NotAStream(Vec<u8>),
    Unreadable(serde_json::Error),
    /// The model made a call that its own server could not read.
    MalformedCall,
    FrameTooLarge(usize),
}

impl ProviderError {
    pub fn explain(self, endpoint: &Endpoint) -> ModelError {
        let (failure, what) = match self {
            Self::Setup(cause) => (Failure::Permanent, format!("cannot be called: {cause}")),
            Self::NeverReached(error) => return transport(error, Failure::Unreachable, endpoint),
            Self::Transport(error) => return transport(error, TRANSIENT, endpoint),
            Self::Reported(body) => return ErrorBody::read(&body).without_status(endpoint),
            Self::NotAStream(body) => {
                let body = ErrorBody::read(&body);
                if body.is_error {
                    return body.without_status(endpoint);
                }
                let quote = quote(&body.message, endpoint);
                (
                    Failure::Permanent,
                    format!("did not answer with an event stream{quote}; {CHECK_URL}"),
                )
            }
            Self::Unreadable(error) => {
                let what =
                    format!("sent an unreadable frame{}", quote(&error.to_string(), endpoint));
                return server_error(TRANSIENT, &what, endpoint).with_kind(FailureKind::Other);
            }
            Self::MalformedCall => {
                let what = "reported that the model's call was malformed";
                return server_error(TRANSIENT, what, endpoint).with_kind(FailureKind::Other);
            }
            Self::FrameTooLarge(limit) => {
                (Failure::Permanent, format!("sent a frame of more than {limit} bytes"))
            }
        };
        server_error(failure, &what, endpoint)
    }
}

pub fn server_error(failure: Failure, what: &str, endpoint: &Endpoint) -> ModelError {
    ModelError::new(failure, format!("the model server at {endpoint} {what}"))
}

fn transport(error: reqwest::Error, failure: Failure, endpoint: &Endpoint) -> ModelError {
    let error = error.without_url();
    let root = successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let cause = quote(&root.unwrap_or(&error).to_string(), endpoint);
    if !error.is_connect() {
        return server_error(TRANSIENT, &format!("broke off{cause}"), endpoint);
    }
    let (failure, check) = if error.is_dns() {
        (failure, "the host name in the base URL, and the network")
    } else if cause.contains("certificate") {
        (Failure::Permanent, "that this machine trusts the server's certificate")
    } else {
        (failure, "that it is running and that the base URL is right")
    };
    server_error(failure, &format!("cannot be reached{cause}; check {check}"), endpoint)
        .with_kind(FailureKind::Unreachable)
}

/// Formats external text to follow a clause: short, on one line and with secrets redacted.
pub fn quote(text: &str, endpoint: &Endpoint) -> String {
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
