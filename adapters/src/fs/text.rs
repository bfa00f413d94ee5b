//! Decodes text files.

use encoding_rs::{Encoding, UTF_8};

/// Decodes a text file: UTF-8, unless a byte-order mark says that it is UTF-16. Every line of the
/// result ends in LF.
///
/// # Errors
///
/// The bytes are invalid in that encoding, or hold a NUL, as UTF-16 without a byte-order mark does.
/// The message follows the file's name, and says what to do.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (encoding, bom_len) = encoding_of(bytes);
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[bom_len..]);
    let text = with_lf(text.into_owned());
    let first_invalid =
        if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    let Some(at) = first_invalid else { return Ok(text) };
    let line = text[..at].matches('\n').count() + 1;
    Err(format!("is not {} text (see line {line}); save it as UTF-8", encoding.name()))
}

/// The encoding of a text that starts with `bytes`, and the length of its byte-order mark.
pub fn encoding_of(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or((UTF_8, 0))
}

/// Converts CRLF and CR to LF.
pub fn with_lf(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
