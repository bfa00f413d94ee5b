//! Sends requests to model servers, and remembers which servers have ever accepted a connection.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::RwLock;
use reqwest::{Request, Response};

use super::error::{MAX_ERROR_BYTES, ProviderError};
use crate::http;

/// How long to wait for the rest of a response once all that matters has been read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REACHED_ORIGINS: usize = 10_000;

static REACHED_ORIGINS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

pub async fn execute(request: Request) -> Result<Response, ProviderError> {
    let url = request.url();
    let origin = url.origin().ascii_serialization();
    let was_reached = REACHED_ORIGINS.read().contains(&origin);
    let client = if was_reached { http::for_url(url) } else { http::for_first_contact(url) };
    match client.map_err(ProviderError::Setup)?.execute(request).await {
        Err(error) if error.is_connect() => Err(match REACHED_ORIGINS.read().contains(&origin) {
            true => ProviderError::Transport(error),
            false => ProviderError::NeverReached(error),
        }),
        result => {
            if !was_reached {
                let mut reached = REACHED_ORIGINS.write();
                if reached.len() >= MAX_REACHED_ORIGINS {
                    reached.pop_last();
                }
                reached.insert(origin);
            }
            result.map_err(ProviderError::Transport)
        }
    }
}

/// Reads what is left of a response, within short limits.
pub async fn read_rest(response: &mut Response, body: &mut Vec<u8>) {
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, read_up_to(response, body, MAX_ERROR_BYTES)).await;
}

pub async fn read_up_to(response: &mut Response, body: &mut Vec<u8>, limit: usize) {
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
    }
}
