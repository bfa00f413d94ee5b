//! Writes a request's JSON by copying text that is already escaped, and holds the rules that
//! every strict server has for it.
//!
//! A message always gives the same bytes and `messages` comes last, so each request starts with
//! the one before it. Prompt caches depend on that.

use onbook_protocol::{Answer, Body, Message, Text, ToolResult};

/// Asks the server to cache everything up to the end of the block that has this field.
pub const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

/// Writes JSON into its buffer. Without a buffer, it only counts the bytes.
pub struct JsonWriter {
    size: usize,
    buffer: Option<String>,
}

impl JsonWriter {
    /// Calls `write` twice. The first pass only measures, so that the buffer never grows.
    pub fn build(write: impl Fn(&mut Self)) -> String {
        let mut json = Self { size: 0, buffer: None };
        write(&mut json);
        json.buffer = Some(String::with_capacity(json.size));
        write(&mut json);
        json.buffer.unwrap_or_default()
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        match &mut self.buffer {
            Some(buffer) => buffer.push_str(json),
            None => self.size += json.len(),
        }
        self
    }

    /// Writes the pieces, joined into one string.
    pub fn string<'a>(&mut self, pieces: impl IntoIterator<Item = &'a Text>) -> &mut Self {
        self.raw("\"").escaped(pieces).raw("\"")
    }

    /// Writes the pieces inside an open string.
    pub fn escaped<'a>(&mut self, pieces: impl IntoIterator<Item = &'a Text>) -> &mut Self {
        for piece in pieces {
            self.raw(piece.json_escaped());
        }
        self
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]")
    }
}

/// Groups messages: each stands alone, except that the tool results of a step stay together. Empty
/// answers are left out.
pub fn groups(messages: &[Message]) -> impl Iterator<Item = &[Message]> + Clone {
    let is_result = |message: &Message| matches!(message.body, Body::Tool(_));
    messages.chunk_by(move |a, b| is_result(a) && is_result(b)).filter(|group| {
        let Body::Model(answer) = &group[0].body else { return true };
        has_text(answer) || answer.calls().next().is_some()
    })
}

/// The messages that get a cache marker: the last of this request and of the previous one. The
/// server looks only twenty blocks back from a marker, and one step of parallel calls can add more.
#[derive(Clone, Copy, Default)]
pub struct CacheEnds<'a>([Option<&'a Message>; 2]);

impl<'a> CacheEnds<'a> {
    pub fn of(messages: &'a [Message]) -> Self {
        let last_answer = messages.iter().rposition(|it| matches!(it.body, Body::Model(_)));
        Self([messages[..last_answer.unwrap_or(0)].last(), messages.last()])
    }

    /// The marker for the end of `group`, or nothing.
    pub fn marker(self, group: &[Message]) -> &'static str {
        let is_end =
            |last: &Message| self.0.into_iter().flatten().any(|end| std::ptr::eq(end, last));
        if group.last().is_some_and(is_end) { CACHE_MARKER } else { "" }
    }
}

pub fn has_text(answer: &Answer) -> bool {
    answer.texts().any(|text| !text.is_blank())
}

pub fn results(group: &[Message]) -> impl Iterator<Item = &ToolResult> + Clone {
    group.iter().filter_map(|message| match &message.body {
        Body::Tool(result) => Some(result),
        _ => None,
    })
}
