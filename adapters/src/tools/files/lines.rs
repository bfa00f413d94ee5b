//! A file's lines as UTF-8, in bounded memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio_util::sync::CancellationToken;

use crate::fs::encoding_of;

/// How much of a file's start decides its [`TextFormat`].
const HEAD_BYTES: usize = 8 << 10;
const BUFFER_BYTES: usize = 64 << 10;

pub struct LineReader<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    format: TextFormat,
    keep: usize,
    kept: Vec<u8>,
    cancel: &'a CancellationToken,
}

/// A line without its end.
pub struct TextLine<'a> {
    /// As much of its start as is kept.
    pub text: &'a [u8],
    pub length: usize,
}

/// How a text file was saved.
#[derive(Clone, Copy)]
pub struct TextFormat {
    pub encoding: &'static Encoding,
    /// The length of its byte-order mark, or 0.
    pub bom_len: usize,
    /// Whether a carriage return ends a line by itself.
    pub bare_cr: bool,
}

impl<'a> LineReader<'a> {
    /// The lines of `head` and then `rest`, each cut to `keep` bytes. `None` if it is not text.
    pub fn new(
        head: Vec<u8>,
        rest: impl Read + 'a,
        keep: usize,
        cancel: &'a CancellationToken,
    ) -> Option<Self> {
        let format = TextFormat::of(&head)?;
        let mut head = Cursor::new(head);
        head.set_position(format.bom_len as u64);
        let mut source: Box<dyn Read> = Box::new(head.chain(rest));
        if format.encoding != UTF_8 {
            let mut decoder = DecodeReaderBytesBuilder::new();
            source = Box::new(decoder.encoding(Some(format.encoding)).build(source));
        }
        let source = BufReader::with_capacity(BUFFER_BYTES, source);
        Some(Self { source, format, keep, kept: Vec::new(), cancel })
    }

    pub fn next(&mut self) -> io::Result<Option<TextLine<'_>>> {
        self.kept.clear();
        let mut length = 0;
        let mut last = None;
        loop {
            if self.source.buffer().is_empty() && self.cancel.is_cancelled() {
                return Err(io::Error::other("the call has ended"));
            }
            let chunk = self.source.fill_buf()?;
            if chunk.is_empty() && length == 0 {
                return Ok(None);
            }
            let end = match self.format.bare_cr {
                true => memchr::memchr2(b'\r', b'\n', chunk),
                false => memchr::memchr(b'\n', chunk),
            };
            let part = &chunk[..end.unwrap_or(chunk.len())];
            self.kept.extend_from_slice(&part[..part.len().min(self.keep - self.kept.len())]);
            length += part.len();
            last = part.last().copied().or(last);
            let used = part.len();
            let is_done = end.is_some() || chunk.is_empty();
            self.source.consume(used + usize::from(end.is_some()));
            if is_done {
                length -= usize::from(last == Some(b'\r'));
                self.kept.truncate(length);
                return Ok(Some(TextLine { text: &self.kept, length }));
            }
        }
    }
}

impl TextFormat {
    pub const PLAIN: Self = Self { encoding: UTF_8, bom_len: 0, bare_cr: false };

    /// `None` if these bytes do not start a text file.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        let (encoding, bom_len) = encoding_of(head);
        let (text, _) = encoding.decode_without_bom_handling(&head[bom_len..]);
        // The very last carriage return may be half of a CRLF.
        let bare_cr = !text.contains('\n') && text.trim_end_matches('\r').contains('\r');
        let is_text = !text.contains('\0') && !text.starts_with("%PDF-");
        is_text.then_some(Self { encoding, bom_len, bare_cr })
    }
}

/// Reads as much of a file as it takes to tell what it holds.
pub fn head(file: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    file.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// The largest index up to `at` that does not split a character.
pub fn boundary(text: &[u8], at: usize) -> usize {
    let at = at.min(text.len());
    let is_start = |&at: &usize| text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
    (at.saturating_sub(3)..=at).rev().find(is_start).unwrap_or(at)
}
