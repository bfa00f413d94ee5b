//! Reads the token counts of OpenAI's two APIs, in the shapes that compatible servers give them.

use onbook_protocol::Usage;
use serde::Deserialize;

/// The two APIs' names are separate fields, since some servers send both.
#[derive(Deserialize)]
pub struct OpenAiUsage {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<InputDetails>,
    input_tokens_details: Option<InputDetails>,
    completion_tokens_details: Option<OutputDetails>,
    output_tokens_details: Option<OutputDetails>,
    /// Moonshot
    cached_tokens: Option<u64>,
    /// DeepSeek
    prompt_cache_hit_tokens: Option<u64>,
    /// Gateways to Anthropic
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    reasoning_tokens: Option<u64>,
}

impl OpenAiUsage {
    /// `known`, with whatever counts these have.
    pub fn over(&self, known: Usage) -> Usage {
        let reported_input = self.prompt_tokens.or(self.input_tokens);
        let input = reported_input.unwrap_or(known.input);
        let details = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let cached = [details.cached_tokens, self.cached_tokens, self.prompt_cache_hit_tokens];
        let cached = cached.into_iter().flatten().max().unwrap_or(known.cached).min(input);
        let written = details.cache_write_tokens.or(self.cache_creation_input_tokens);
        let written = written.unwrap_or(known.cache_write).min(input - cached);

        // Gemini and xAI count reasoning in the total, but not in the output.
        let listed = self.completion_tokens.or(self.output_tokens);
        let by_total =
            self.total_tokens.zip(reported_input).map(|(all, it)| all.saturating_sub(it));
        let output = listed.max(by_total).unwrap_or(known.output);
        let unlisted = output - listed.unwrap_or(output);
        let details = self.completion_tokens_details.or(self.output_tokens_details);
        let reasoning = details.and_then(|it| it.reasoning_tokens).unwrap_or(known.reasoning);
        Usage::new(input, cached, output)
            .with_cache_write(written)
            .with_reasoning(reasoning.max(unlisted).min(output))
    }
}
