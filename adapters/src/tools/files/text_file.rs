//! A file's text, separate from the encoding and line ends with which it was saved.

use std::{borrow::Cow, ops::Range};

use encoding_rs::{UTF_8, UTF_16LE};

use super::lines::TextFormat;

/// Text whose lines all end in LF, with what is needed to restore the file's own bytes.
pub struct TextFile {
    /// UTF-8, but for any bytes of the file that are not.
    pub text: Vec<u8>,
    /// What each LF of the text stands for.
    ends: Vec<LineEnd>,
    format: TextFormat,
}

#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    Lf,
    CrLf,
    Cr,
}

impl TextFile {
    pub fn empty() -> Self {
        Self { text: Vec::new(), ends: Vec::new(), format: TextFormat::PLAIN }
    }

    /// `None` if the bytes are not text, or could not be restored exactly.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let format = TextFormat::of(bytes)?;
        let body = &bytes[format.bom_len..];
        let (text, ends) = if format.encoding == UTF_8 {
            split_ends(body, format.bare_cr)
        } else {
            let body = format.encoding.decode_without_bom_handling_and_without_replacement(body)?;
            split_ends(body.as_bytes(), format.bare_cr)
        };
        Some(Self { text, ends, format })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.text.len() + self.ends.len() + 3);
        if self.format.bom_len > 0 {
            bytes.extend("\u{feff}".as_bytes());
        }
        let mut ends = self.ends.iter();
        for line in self.text.split(|byte| *byte == b'\n') {
            bytes.extend(line);
            bytes.extend::<&[u8]>(match ends.next() {
                Some(LineEnd::Lf) => b"\n",
                Some(LineEnd::CrLf) => b"\r\n",
                Some(LineEnd::Cr) => b"\r",
                None => b"",
            });
        }
        if self.format.encoding == UTF_8 {
            return bytes;
        }
        let order =
            if self.format.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        String::from_utf8_lossy(&bytes).encode_utf16().flat_map(order).collect()
    }

    /// Converts the line ends of `text` to LF, as in this file's text. A file with no line ends has
    /// no style to keep, and takes those that it is given.
    pub fn normalize_line_ends<'a>(&self, text: &'a str) -> Cow<'a, [u8]> {
        if self.ends.is_empty() || !text.contains('\r') {
            return text.as_bytes().into();
        }
        split_ends(text.as_bytes(), self.format.bare_cr).0.into()
    }

    /// Replaces the whole text.
    pub fn rewrite(&mut self, text: &str) {
        let text = if self.format.bom_len > 0 { text.trim_start_matches('\u{feff}') } else { text };
        self.splice(std::iter::once(0..self.text.len()), &self.normalize_line_ends(text));
    }

    /// Puts `new` in the place of each of these ranges, which are in order.
    pub fn splice(&mut self, ranges: impl IntoIterator<Item = Range<usize>>, new: &[u8]) {
        let mut text = Vec::with_capacity(self.text.len());
        let mut ends = Vec::new();
        let mut at = 0;
        let mut line = 0;
        for range in ranges {
            // What the old and new text share keeps its own line ends.
            let old = &self.text[range.clone()];
            let front = common_prefix_len(old.iter(), new.iter());
            let back = common_prefix_len(old[front..].iter().rev(), new[front..].iter().rev());
            let kept = &self.text[at..range.start + front];
            let removed = &old[front..old.len() - back];
            let inserted = &new[front..new.len() - back];

            let first = line + count_newlines(kept);
            let last = first + count_newlines(removed);
            ends.extend(&self.ends[line..first]);
            ends.extend(std::iter::repeat_n(
                self.most_common_end(first..last),
                count_newlines(inserted),
            ));
            text.extend(kept);
            text.extend(inserted);
            at = range.end - back;
            line = last;
        }
        text.extend(&self.text[at..]);
        ends.extend(&self.ends[line..]);
        self.text = text;
        self.ends = ends;
    }

    /// The most common end of these lines. If there are none, that of the line where they would be.
    fn most_common_end(&self, lines: Range<usize>) -> LineEnd {
        let nearest =
            self.ends.get(lines.start).or(self.ends.last()).copied().unwrap_or(LineEnd::Lf);
        let count = |end: &LineEnd| self.ends[lines.clone()].iter().filter(|it| *it == end).count();
        // Of equals, the last wins.
        [LineEnd::Lf, LineEnd::CrLf, LineEnd::Cr, nearest]
            .into_iter()
            .max_by_key(count)
            .unwrap_or(nearest)
    }

    pub fn has_invalid_utf8(&self) -> bool {
        str::from_utf8(&self.text).is_err()
    }

    /// Whether the file is in an encoding such as Latin-1, rather than UTF-8 with some stray bytes.
    pub fn has_unknown_encoding(&self) -> bool {
        self.has_invalid_utf8() && self.text.utf8_chunks().all(|chunk| chunk.valid().is_ascii())
    }

    pub fn is_utf8(&self) -> bool {
        self.format.encoding == UTF_8 && !self.has_invalid_utf8()
    }

    /// Widens a range to whole lines.
    pub fn lines_around(&self, range: Range<usize>) -> Range<usize> {
        let start = memchr::memrchr(b'\n', &self.text[..range.start]).map_or(0, |at| at + 1);
        let last = range.end.saturating_sub(1).max(range.start);
        let end = memchr::memchr(b'\n', &self.text[last..]).map(|at| last + at + 1);
        start..end.unwrap_or(self.text.len())
    }

    pub fn line_at(&self, offset: usize) -> usize {
        count_newlines(&self.text[..offset]) + 1
    }
}

fn split_ends(mut rest: &[u8], bare_cr: bool) -> (Vec<u8>, Vec<LineEnd>) {
    let mut text = Vec::with_capacity(rest.len());
    let mut ends = Vec::new();
    while let Some(at) = memchr::memchr2(b'\r', b'\n', rest) {
        let (end, length) = match rest[at..] {
            [b'\n', ..] => (Some(LineEnd::Lf), 1),
            [_, b'\n', ..] => (Some(LineEnd::CrLf), 2),
            _ => (bare_cr.then_some(LineEnd::Cr), 1),
        };
        text.extend(&rest[..at]);
        text.push(if end.is_some() { b'\n' } else { b'\r' });
        ends.extend(end);
        rest = &rest[at + length..];
    }
    text.extend(rest);
    (text, ends)
}

fn count_newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

fn common_prefix_len<'a>(
    one: impl Iterator<Item = &'a u8>,
    other: impl Iterator<Item = &'a u8>,
) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).count()
}
