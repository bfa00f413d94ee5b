//! Turns a `<think>` block at the start of an answer into reasoning. Servers leave it in the text
//! when they have no parser for the model.

use std::mem::{replace, take};

use onbook_actors::ports::Delta;

use super::{
    chat::seal::ChatSeal,
    http::{FrameDecoder, ProviderError, StreamProgress},
};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// The most that is held back while the opening tag may still come.
const MAX_HELD_BYTES: usize = 64;

/// Wraps the decoder of any API.
#[derive(Default)]
pub struct ThinkTagDecoder<D> {
    inner: D,
    splitter: TagSplitter,
}

impl<D> ThinkTagDecoder<D> {
    pub fn new(inner: D) -> Self {
        Self { inner, splitter: TagSplitter::default() }
    }
}

impl<D: FrameDecoder> FrameDecoder for ThinkTagDecoder<D> {
    fn decode(
        &mut self,
        data: &[u8],
        mut emit: impl FnMut(Delta),
    ) -> Result<StreamProgress, ProviderError> {
        self.inner.decode(data, |delta| self.splitter.add(delta, &mut emit))
    }

    fn is_thinking(&self) -> bool {
        self.splitter.position == TagPosition::Inside || self.inner.is_thinking()
    }
}

#[derive(Default)]
struct TagSplitter {
    position: TagPosition,
    /// Text that may be the start of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum TagPosition {
    #[default]
    Start,
    Inside,
    /// In the white space after the closing tag.
    After,
    Answer,
}

impl TagSplitter {
    fn add(&mut self, delta: Delta, emit: &mut impl FnMut(Delta)) {
        match delta {
            Delta::Text(text) => return self.add_text(text, emit),
            Delta::Usage(_) => {}
            _ if self.position == TagPosition::Start && self.held.is_empty() => {}
            _ => self.finish(emit),
        }
        emit(delta);
    }

    fn add_text(&mut self, text: String, emit: &mut impl FnMut(Delta)) {
        let mut text = if self.held.is_empty() { text } else { take(&mut self.held) + &text };
        match self.position {
            TagPosition::Answer => emit(Delta::Text(text)),
            TagPosition::Start => {
                if let Some(rest) = text.trim_start().strip_prefix(OPEN) {
                    self.position = TagPosition::Inside;
                    self.add_text(rest.to_owned(), emit);
                } else if OPEN.starts_with(text.trim_start()) && text.len() <= MAX_HELD_BYTES {
                    self.held = text;
                } else {
                    self.position = TagPosition::Answer;
                    emit(Delta::Text(text));
                }
            }
            TagPosition::Inside => {
                if let Some((reasoning, rest)) = text.split_once(CLOSE) {
                    self.held = reasoning.to_owned();
                    self.finish(emit);
                    self.position = TagPosition::After;
                    return self.add_text(rest.to_owned(), emit);
                }
                if let Some(start) = text.rfind('<').filter(|at| CLOSE.starts_with(&text[*at..])) {
                    self.held = text.split_off(start);
                }
                if !text.is_empty() {
                    emit(Delta::Reasoning(text));
                }
            }
            TagPosition::After if text.trim_start().is_empty() => {}
            TagPosition::After => {
                self.position = TagPosition::Answer;
                emit(Delta::Text(text.trim_start().to_owned()));
            }
        }
    }

    /// Emits what is held, and ends the block if one is open.
    fn finish(&mut self, emit: &mut impl FnMut(Delta)) {
        let is_inside = replace(&mut self.position, TagPosition::Answer) == TagPosition::Inside;
        let held = take(&mut self.held);
        if !held.is_empty() {
            emit(if is_inside { Delta::Reasoning(held) } else { Delta::Text(held) });
        }
        if is_inside {
            emit(Delta::Seal(ChatSeal::ThinkTags.to_stored()));
        }
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::StopReason;

    use super::*;

    #[test]
    fn only_a_leading_block_becomes_reasoning_however_the_text_is_split() {
        let cases = [
            ("<think>a < b</think>\n\nSo é.", "a < b", "So é."),
            ("\n <think></think>So <think>x</think>", "", "So <think>x</think>"),
            ("<think>cut </thi", "cut </thi", ""),
            ("<think>a</thin</think>b", "a</thin", "b"),
            ("Use <think>x</think>", "", "Use <think>x</think>"),
            (" <thinking>", "", " <thinking>"),
            ("<thi", "", "<thi"),
        ];
        for (whole, reasoning, answer) in cases {
            let chars = Vec::from_iter(whole.chars());
            for size in 1..=chars.len() {
                let mut splitter = TagSplitter::default();
                let mut found = [String::new(), String::new()];
                let pieces = chars.chunks(size).map(|it| Delta::Text(it.iter().collect()));
                for delta in pieces.chain([Delta::Stop(StopReason::EndTurn)]) {
                    splitter.add(delta, &mut |delta| match delta {
                        Delta::Reasoning(piece) => found[0] += &piece,
                        Delta::Text(piece) => found[1] += &piece,
                        _ => {}
                    });
                }
                assert_eq!(found, [reasoning, answer], "{whole:?} in pieces of {size}");
            }
        }
    }
}
