//! Reads the bodies of POST requests, within limits on size, memory and time.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::{StatusCode, header, request::Parts},
};
use futures_util::StreamExt;
use onbook_protocol::{Error, ErrorCode};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::headers::{JSON, header_text};
use crate::server::{error::HttpError, state::CLOSE_TIMEOUT};

const KIB: usize = 1024;

/// Reads the messages of one connection, which may arrive concurrently.
pub struct BodyReader {
    max_message_bytes: usize,
    chunk_timeout: Duration,
    /// One permit for each KiB of the messages that have not been delivered yet.
    memory: Semaphore,
}

impl BodyReader {
    pub fn new(max_message_bytes: usize, chunk_timeout: Duration) -> Self {
        // There is room for two of the largest messages and a thousand small ones.
        let memory = Semaphore::new(2 * max_message_bytes.div_ceil(KIB) + 1000);
        Self { max_message_bytes, chunk_timeout, memory }
    }

    /// Returns the message, and the permit for its memory.
    pub async fn read(
        &self,
        request: &Parts,
        body: Body,
    ) -> Result<(Vec<u8>, SemaphorePermit<'_>), HttpError> {
        check_content_type(request)?;
        // The declared length lets a message that is too large be refused before it is read.
        let mut size = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut chunks = body.into_data_stream();
        let mut message = Vec::new();
        let mut permit = self.reserve(1)?;
        while size <= self.max_message_bytes {
            let chunk = match timeout(self.chunk_timeout, chunks.next()).await {
                Ok(None) => return Ok((message, permit)),
                Ok(Some(Ok(chunk))) => chunk,
                Ok(Some(Err(_))) | Err(_) => {
                    return Err(HttpError::bad_request("the message did not arrive whole"));
                }
            };
            size = message.len() + chunk.len();
            if size <= self.max_message_bytes {
                let missing_kib = size.div_ceil(KIB).saturating_sub(permit.num_permits());
                permit.merge(self.reserve(missing_kib)?);
                message.extend_from_slice(&chunk);
            }
        }
        drop(message);
        // Many clients read the response only after they have sent the whole body.
        let discard_rest = async { while let Some(Ok(_)) = chunks.next().await {} };
        let _ = timeout(CLOSE_TIMEOUT, discard_rest).await;
        Err(HttpError::too_large(self.max_message_bytes))
    }

    fn reserve(&self, kib: usize) -> Result<SemaphorePermit<'_>, Error> {
        self.memory.try_acquire_many(kib.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            let message = "too many messages are on their way; wait until one is accepted";
            Error::new(ErrorCode::LimitExceeded, message)
        })
    }
}

fn check_content_type(request: &Parts) -> Result<(), HttpError> {
    let content_type = header_text(request, &header::CONTENT_TYPE).unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case(JSON) {
        let message = format!("send `Content-Type: {JSON}`");
        return Err(HttpError::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(())
}
