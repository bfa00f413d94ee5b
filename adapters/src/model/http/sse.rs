//! Splits server-sent events into frames. Unlike the crates for this, it bounds a frame's size
//! and lends each frame from one buffer.

use std::mem::take;

use super::{
    decoder::StreamProgress,
    error::{MAX_ERROR_BYTES, ProviderError},
};

pub const MAX_FRAME_BYTES: usize = 8 * 1024 * 1024;

#[derive(Default)]
pub struct SseParser {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    after_cr: bool,
    /// The data lines of the frame so far.
    data: Vec<u8>,
    is_error: bool,
    has_data: bool,
    /// Lines that are not part of any event.
    non_event_lines: Vec<u8>,
}

impl SseParser {
    /// Calls `frame` with the data of each frame that `chunk` completes.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut frame: impl FnMut(&[u8]) -> Result<StreamProgress, ProviderError>,
    ) -> Result<StreamProgress, ProviderError> {
        while let Some(&first) = chunk.first() {
            if take(&mut self.after_cr) && first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            if self.data.len() + self.partial.len() + end.unwrap_or(chunk.len()) > MAX_FRAME_BYTES {
                return Err(ProviderError::FrameTooLarge(MAX_FRAME_BYTES));
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(chunk);
                break;
            };
            if !self.partial.is_empty() {
                let mut line = take(&mut self.partial);
                line.extend_from_slice(&chunk[..end]);
                self.add_line(&line);
            } else if end > 0 {
                self.add_line(&chunk[..end]);
            } else if self.dispatch(&mut frame)? == StreamProgress::Done {
                return Ok(StreamProgress::Done);
            }
            self.after_cr = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
        }
        Ok(StreamProgress::More)
    }

    /// The start of the response body, if it turned out not to be an event stream.
    pub fn take_non_event_body(&mut self) -> Option<Vec<u8>> {
        (!self.has_data && !self.non_event_lines.is_empty())
            .then(|| take(&mut self.non_event_lines))
    }

    fn add_line(&mut self, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.get(1..).unwrap_or_default();
        match field {
            // Some versions of llama-server have a field of their own for errors.
            b"data" | b"error" => {
                self.is_error |= field == b"error";
                self.has_data = true;
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_error = value.trim_ascii() == b"error",
            b"" | b"id" | b"retry" => {}
            _ => {
                let room = MAX_ERROR_BYTES - self.non_event_lines.len();
                self.non_event_lines.extend(line.iter().chain(b"\n").take(room));
            }
        }
    }

    fn dispatch(
        &mut self,
        frame: impl FnOnce(&[u8]) -> Result<StreamProgress, ProviderError>,
    ) -> Result<StreamProgress, ProviderError> {
        let flow = match self.data.trim_ascii() {
            data if self.is_error => Err(ProviderError::Reported(data.to_vec())),
            [] => Ok(StreamProgress::More),
            data => frame(data),
        };
        self.data.clear();
        flow
    }
}
