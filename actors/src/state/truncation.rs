//! Notices that a server has dropped part of a request without saying so, as Ollama does.

use onbook_protocol::{Block, Body, Part, ToolResult};

use super::request::OutgoingRequest;

/// No server's window is smaller, so a smaller request was not truncated.
const SMALLEST_WINDOW: u64 = 2048;
/// A lower count is no window's size. It comes from a server that does not really count.
const SMALLEST_COUNT: u64 = 256;
/// No tokenizer gets more than this many bytes of letters and digits into an average token.
const MOST_BYTES_PER_TOKEN: usize = 8;

/// Whether a count is low enough against the usual estimate for [`inferred_window`] to be worth its cost.
pub fn is_suspicious(counted: u64, estimate: u64) -> bool {
    counted >= SMALLEST_COUNT && estimate >= SMALLEST_WINDOW && counted < estimate / 4 * 3
}

/// The server's window, if it `counted` far fewer tokens than the request must have had.
pub fn inferred_window(system: &str, request: &OutgoingRequest<'_>, counted: u64) -> Option<u64> {
    let messages: u64 = request.messages.iter().map(|it| fewest_tokens_in(&it.body)).sum();
    let fewest = fewest_tokens(system) + messages;
    // Whole messages are dropped, so the count is somewhat below the window.
    (fewest >= SMALLEST_WINDOW && counted < fewest / 5 * 4)
        .then(|| counted.next_power_of_two().max(SMALLEST_WINDOW).min(fewest))
}

/// Media and reasoning count for nothing here, since servers differ in what they make of them.
fn fewest_tokens_in(body: &Body) -> u64 {
    match body {
        Body::User(parts) | Body::Tool(ToolResult { parts, .. }) => {
            parts.iter().map(Part::as_str).map(fewest_tokens).sum()
        }
        Body::Model(answer) => {
            let text = |block: &Block| match block {
                Block::Text(text) => fewest_tokens(text),
                Block::Call(call) => fewest_tokens(&call.arguments),
                Block::Reasoning { .. } => 0,
            };
            answer.blocks.iter().map(text).sum()
        }
        other => fewest_tokens(&other.text()),
    }
}

/// Long runs of spaces or dashes can be single tokens, so only words are counted.
fn fewest_tokens(text: &str) -> u64 {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.map(|word| word.len().div_ceil(MOST_BYTES_PER_TOKEN) as u64).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{TestSession, user},
        state::RequestSpec,
    };

    #[test]
    fn only_a_count_that_no_tokenizer_could_give_means_truncation() {
        let cases = [
            ("word ".repeat(10_000), 3900, Some(4096)),
            ("word ".repeat(10_000), 9000, None),
            ("word ".repeat(3000), 2100, Some(3000)),
            ("word ".repeat(1000), 300, None),
            ("x".repeat(80_000), 10_000, None),
            (" -".repeat(80_000), 3000, None),
        ];
        for (text, counted, expected) in cases {
            let mut session = TestSession::new();
            session.say(user(&text));
            let spec = RequestSpec::default();
            let request = OutgoingRequest::new(&session.state.main, &spec);
            assert_eq!(inferred_window("", &request, counted), expected, "{counted}");
        }
    }
}
