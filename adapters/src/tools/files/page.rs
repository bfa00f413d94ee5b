//! A tool result that stops at a whole line, before the runtime would have to truncate it.

/// The room that is kept for the notes at the end.
const NOTE_BYTES: usize = 320;

pub struct ResultPage {
    text: String,
    room: usize,
    lines_left: usize,
}

impl ResultPage {
    pub fn new(result_bytes: usize, lines: usize) -> Self {
        Self {
            text: String::new(),
            room: result_bytes.saturating_sub(NOTE_BYTES),
            lines_left: lines,
        }
    }

    /// Adds a line, and returns whether it fitted. The first always does, so that paging makes
    /// progress.
    pub fn push(&mut self, line: &str) -> bool {
        let fits = self.lines_left > 0 && self.text.len() + line.len() < self.room;
        if !fits && !self.is_empty() {
            return false;
        }
        self.lines_left = self.lines_left.saturating_sub(1);
        self.text.extend([line, "\n"]);
        true
    }

    pub fn note(&mut self, note: &str) {
        self.text.extend(["[", note, "]\n"]);
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn finish(mut self) -> String {
        self.text.pop();
        self.text
    }
}
