//! What is kept of a command's output, however much there is.

use encoding_rs::{Decoder, UTF_8};

/// How much of one command's output people are shown while it runs.
const MAX_SHOWN_BYTES: usize = 256 << 10;
const NO_MORE_SHOWN: &str = "\n[further output is not shown]\n";
/// Room for the note that replaces the cut part, with its line ends.
const CUT_NOTE_BYTES: usize = 48;

/// A command's output: its start and end for the model, and what the user has not been shown yet.
pub struct OutputBuffer {
    decoder: Decoder,
    /// The size of the result.
    limit: usize,
    head: String,
    /// Follows `head` directly until there is more text than a result can hold.
    tail: String,
    total: u64,
    unshown: String,
}

impl OutputBuffer {
    pub fn new(limit: usize) -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self {
            decoder,
            limit,
            head: String::new(),
            tail: String::new(),
            total: 0,
            unshown: String::new(),
        }
    }

    /// Takes bytes that may end in the middle of a character.
    pub fn push(&mut self, bytes: &[u8]) {
        self.decode(bytes, false);
    }

    pub fn close(&mut self) {
        self.decode(&[], true);
    }

    pub fn has_unshown(&self) -> bool {
        !self.unshown.is_empty()
    }

    pub fn take_unshown(&mut self) -> String {
        std::mem::take(&mut self.unshown)
    }

    /// Whether the output suggests that the sandbox denied something.
    pub fn mentions_permission_error(&self) -> bool {
        let text = format!("{}{}", self.head, self.tail).to_ascii_lowercase();
        ["permission denied", "operation not permitted"].iter().any(|words| text.contains(words))
    }

    /// The output, with its middle cut out if it must be, and then `ending` on a line of its own.
    pub fn into_result(self, ending: &str) -> String {
        let room = self.limit.saturating_sub(ending.len() + usize::from(!ending.is_empty()));
        let mut text = self.head + &self.tail;
        if self.total > room as u64 {
            let side = room.saturating_sub(CUT_NOTE_BYTES) / 2;
            let head = first(&text, side);
            let tail = last(&text, side);
            let cut = self.total - (head.len() + tail.len()) as u64;
            text = format!("{head}\n[{cut} bytes cut]\n{tail}");
        }
        match (text.as_str(), ending) {
            ("", "") => "[no output]".to_owned(),
            ("", _) | (_, "") => text + ending,
            _ => format!("{}\n{ending}", text.strip_suffix('\n').unwrap_or(&text)),
        }
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        let most = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(most);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        self.queue_for_display(&text);
        self.keep(&text);
        self.total += text.len() as u64;
    }

    fn queue_for_display(&mut self, text: &str) {
        let Some(room) = (MAX_SHOWN_BYTES as u64).checked_sub(self.total) else { return };
        self.unshown.push_str(first(text, room as usize));
        if text.len() as u64 > room {
            self.unshown.push_str(NO_MORE_SHOWN);
        }
    }

    fn keep(&mut self, text: &str) {
        let room = if self.tail.is_empty() { self.limit / 2 - self.head.len() } else { 0 };
        let (head, tail) = text.split_at(text.floor_char_boundary(room));
        self.head.push_str(head);
        self.tail.push_str(tail);
        // Trimming only at twice the size copies each byte at most once more.
        if self.tail.len() / 2 > self.limit {
            self.tail.drain(..self.tail.len() - last(&self.tail, self.limit).len());
        }
    }
}

fn first(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn last(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
