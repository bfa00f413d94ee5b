//! Estimates how much of the context window a request takes.
//!
//! Sizes are kept as *weights*: bytes of text, with an estimate for media.

use onbook_protocol::{Error, ErrorCode, Result, TokenCount};

/// Close for English and code. The provider's own count corrects it after each answer.
const BYTES_PER_TOKEN: usize = 4;
/// The most tokens that are kept free for an answer.
const MAX_HEADROOM: u64 = 20_000;

pub fn tokens(weight: usize) -> u64 {
    (weight / BYTES_PER_TOKEN) as u64
}

pub fn weight(tokens: u64) -> usize {
    usize::try_from(tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN)
}

/// The size of an agent's next request. In each method, `prompt` is the weight of a new prompt.
#[derive(Clone, Copy, Debug)]
pub struct ContextSize {
    /// The weight of the system prompt and the tools, which no compaction can reduce.
    pub fixed: usize,
    pub history: usize,
    pub counted: Option<TokenCount>,
}

impl ContextSize {
    pub fn weight(self) -> usize {
        self.fixed + self.history
    }

    /// The provider's last count, plus an estimate for what has changed since.
    pub fn tokens(self, prompt: usize) -> u64 {
        let estimate = tokens(self.weight() + prompt);
        self.counted.map_or(estimate, |counted| {
            counted.tokens.saturating_add(estimate).saturating_sub(tokens(counted.weight))
        })
    }

    /// Whether the history should be compacted first. A summary loses detail, so none is made for
    /// a request that would still not fit.
    pub fn needs_compaction(self, prompt: usize, window: u64) -> bool {
        let used = self.tokens(prompt);
        let headroom = (window / 5).min(MAX_HEADROOM);
        used > window - headroom && used.min(tokens(self.fixed + prompt)) <= window
    }

    /// Fails only if both estimates are too large. Otherwise the provider decides.
    pub fn check_fits(self, prompt: usize, window: u64) -> Result<()> {
        let least = self.tokens(prompt).min(tokens(self.weight() + prompt));
        if least > window { Err(self.too_large(prompt, window)) } else { Ok(()) }
    }

    pub fn too_large(self, prompt: usize, window: u64) -> Error {
        let message = format!(
            "the request does not fit the context window of {window} tokens: the system prompt and \
             tools take about {}, the history {} and the new prompt {}; shorten the largest, or \
             raise context_window if the model allows",
            tokens(self.fixed),
            tokens(self.history),
            tokens(prompt),
        );
        Error::new(ErrorCode::LimitExceeded, message)
    }
}
