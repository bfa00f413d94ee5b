//! The interface through which a provider decodes its frames.

use std::borrow::Cow;

use onbook_actors::ports::Delta;
use serde::Deserialize;

use super::error::ProviderError;

/// Reads one provider's frames, for one attempt.
pub trait FrameDecoder: Send + 'static {
    /// Emits the deltas in one frame's data. A frame with nothing new must emit nothing, since
    /// every delta counts as progress.
    fn decode(
        &mut self,
        data: &[u8],
        emit: impl FnMut(Delta),
    ) -> Result<StreamProgress, ProviderError>;

    /// Whether the frames so far show that the model is reasoning now. Pings then count as progress.
    fn is_thinking(&self) -> bool;
}

/// Whether more frames are due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamProgress {
    More,
    Done,
}

/// A keyword in a frame. serde borrows a `Cow` only where it is a field of its own, not inside an
/// `Option`.
#[derive(Deserialize)]
pub struct Keyword<'a>(#[serde(borrow)] Cow<'a, str>);

impl Keyword<'_> {
    pub fn or_empty(word: &Option<Self>) -> &str {
        word.as_ref().map_or("", |word| &word.0)
    }
}

/// A frame's text, unless it is missing or empty.
pub fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
