//! What a response's headers say about trying again.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::header::HeaderMap;

#[derive(Clone, Copy, Default)]
pub struct RetryHints {
    /// The header `x-should-retry`. The vendors' own clients let it overrule the status.
    pub should_retry: Option<bool>,
    pub retry_after: Option<Duration>,
}

impl RetryHints {
    pub fn read(headers: &HeaderMap) -> Self {
        let should_retry =
            headers.get("x-should-retry").and_then(|it| it.to_str().ok()?.parse().ok());
        Self { should_retry, retry_after: retry_after(headers) }
    }
}

/// How long the server asks us to wait. An invalid value is ignored, and one that overflows is the
/// maximum.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name, per_second: f64| {
        let amount = header(name)?.parse().ok().filter(|amount: &f64| *amount >= 0.0)?;
        Some(Duration::try_from_secs_f64(amount / per_second).unwrap_or(Duration::MAX))
    };
    let date =
        |name| DateTimeParser::new().relaxed_weekday(true).parse_timestamp(header(name)?).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        // The server's own clock, where it shows it, is the one that the date refers to.
        let wait = date("retry-after")?.duration_since(date("date").unwrap_or_else(Timestamp::now));
        Some(wait.try_into().unwrap_or_default())
    })
}
