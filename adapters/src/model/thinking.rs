//! The Messages API's setting for extended thinking.

use serde::Deserialize;

/// How much an [`Anthropic`](super::Anthropic) model thinks before it answers. Newer models take
/// only [`Adaptive`](Self::Adaptive), and older ones only a [`Budget`](Self::Budget).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Thinking {
    /// The model decides, within the cap on the answer.
    Adaptive,
    /// Up to this many tokens, on top of the cap on the answer. Less than 1,024 counts as 1,024.
    Budget(u64),
}
