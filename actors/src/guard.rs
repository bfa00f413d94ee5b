//! Runs the host's own code, which may hang or panic.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::timeout;

/// Why there is no answer. The message completes a sentence that starts with the code's name.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("panicked")]
    Panicked,
    #[error("did not answer within {0:?}")]
    TimedOut(Duration),
}

/// Awaits `work` under a timeout, and catches a panic. An `async fn` would store `work` twice.
pub fn guarded<T>(
    deadline: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, GuardError>> {
    timeout(deadline, AssertUnwindSafe(work).catch_unwind()).map(move |ended| {
        ended.map_err(|_| GuardError::TimedOut(deadline))?.map_err(|_| GuardError::Panicked)
    })
}
