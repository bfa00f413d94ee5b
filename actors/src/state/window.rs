//! Estimates how much of the context window a request takes.
//!
//! Sizes are kept as *weights*: bytes of text, with an estimate for media.

use onbook_protocol::{Error, ErrorCode, Result, TokenCount};
use tokio::time::timeout;

use crate::{config::Settings, ports::Model};

/// Close for English and code. The provider's own count corrects it after each answer.
const BYTES_PER_TOKEN: usize = 4;
/// The most tokens that are kept free for an answer.
const MAX_HEADROOM: u64 = 20_000;

const DEFAULT_TOKENS: u64 = 128_000;

/// A model's context window in tokens, by how it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Window {
    Configured(u64),
    /// By the model's server.
    Stated(u64),
    /// From a request that the server truncated.
    Inferred(u64),
    #[default]
    Default,
}

impl Window {
    /// The window that the host has configured for a model, if it has.
    pub fn configured(model: &dyn Model, settings: &Settings) -> Option<Self> {
        model.options().context_window.or(settings.context_window).map(Self::Configured)
    }

    /// As configured, else as its server states, else the default.
    pub async fn of(model: &dyn Model, settings: &Settings) -> Self {
        if let Some(configured) = Self::configured(model, settings) {
            return configured;
        }
        let stated = timeout(settings.io_timeout, model.stated_window()).await.ok().flatten();
        stated.filter(|tokens| *tokens > 0).map_or(Self::Default, Self::Stated)
    }

    pub fn tokens(self) -> u64 {
        match self {
            Self::Configured(tokens) | Self::Stated(tokens) | Self::Inferred(tokens) => tokens,
            Self::Default => DEFAULT_TOKENS,
        }
    }
}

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

    /// Fails only if the window is certain and both estimates are too large. Otherwise the provider
    /// decides.
    pub fn check_fits(self, prompt: usize, window: Window) -> Result<()> {
        let (Window::Configured(window) | Window::Stated(window)) = window else { return Ok(()) };
        let least = self.tokens(prompt).min(tokens(self.weight() + prompt));
        if least > window { Err(self.too_large(prompt, window)) } else { Ok(()) }
    }

    fn too_large(self, prompt: usize, window: u64) -> Error {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::error_code;

    /// Sizes in tokens. `counted` is the provider's count for exactly this size.
    fn size(fixed: usize, history: usize, counted: Option<u64>) -> ContextSize {
        let counted = counted.map(|tokens| TokenCount { tokens, weight: 4 * (fixed + history) });
        ContextSize { fixed: 4 * fixed, history: 4 * history, counted }
    }

    #[test]
    fn the_providers_count_is_used_with_four_bytes_a_token_for_what_came_since() {
        assert_eq!(size(100, 200, None).tokens(40), 310);
        assert_eq!(size(100, 200, Some(1000)).tokens(40), 1010);
    }

    #[test]
    fn compaction_keeps_a_fifth_of_the_window_free_or_20000_tokens() {
        // The size, the new prompt in tokens, and the window.
        let cases = [
            (size(100, 700, None), 0, 1000, false),
            (size(100, 700, None), 1, 1000, true),
            (size(100, 100, Some(801)), 0, 1000, true),
            (size(0, 180_000, None), 0, 200_000, false),
            (size(0, 180_001, None), 0, 200_000, true),
            // No summary could make this fit.
            (size(100, 700, None), 901, 1000, false),
        ];
        for (size, prompt, window, expected) in cases {
            assert_eq!(size.needs_compaction(4 * prompt, window), expected, "{size:?} {prompt}");
        }
    }

    #[test]
    fn a_request_is_refused_only_if_both_estimates_are_too_large() {
        let cases = [
            (1000, None, true),
            (1001, None, false),
            (1001, Some(900), true),
            (900, Some(1001), true),
            (1001, Some(1001), false),
        ];
        for (history, counted, fits) in cases {
            let expected = (!fits).then_some(ErrorCode::LimitExceeded);
            assert_eq!(
                error_code(size(0, history, counted).check_fits(0, Window::Stated(1000))),
                expected
            );
        }
        assert_eq!(size(0, 1_000_000, None).check_fits(0, Window::Default), Ok(()));
    }
}
