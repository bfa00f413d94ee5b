//! Has the model summarise a history, in as many requests as that takes.

use std::mem;

use onbook_protocol::{
    Body, Error, FailureKind, Message, MessageId, Result, StopReason, SummaryRequest, Text,
};

use super::answer_checks::ModelReply;
use crate::{
    ports::Failure,
    state::{escape_reminder_tags, window},
};

const INSTRUCTION: &str = "Stop here and write a summary of the conversation so far. It will \
    replace the conversation, so keep all that is needed to carry on: what the user wants, what \
    has been decided and done, names, paths and figures, and what is still open. Leave out the \
    host's reminders, which will be repeated. Reply with the summary alone and call no tools.";
const NO_TOOLS: &str = "No tool will run. Write the summary from what is above.";
const CHECKPOINT_OPENING: &str = "The earlier conversation was replaced by this summary of it.";
/// How often the provider may find a summary request too large before the compaction fails.
const MAX_OVERFLOWS: usize = 6;
/// How often a summary that was cut off is asked for again.
const MAX_CUT_OFFS: usize = 2;
const MIN_SUMMARY_TOKENS: u64 = 128;
const MAX_SUMMARY_TOKENS: u64 = 16_000;

/// The progress of one compaction. History that is too long for one request is summarised in
/// pieces, each on top of the summary so far, so that none of it is dropped unread.
#[derive(Debug)]
pub struct Summariser {
    messages: Vec<Message>,
    /// How many of them the summary covers so far.
    done: usize,
    summary: Option<Text>,
    /// The weight that a request may have beside the system prompt and the tools.
    budget: usize,
    max_output_tokens: u64,
    overflows: usize,
    /// Whether requests have only the parameters that a step has.
    is_plain: bool,
    cut_offs: usize,
    max_words: Option<usize>,
    has_called_tools: bool,
}

#[derive(Debug, PartialEq)]
pub enum SummaryProgress {
    NeedsRequest,
    Complete { summary: Text, through: MessageId },
}

impl Summariser {
    /// `fixed` is the weight of the system prompt and the tools, and `cap` is the model's own. Even
    /// if they seem to leave no room, the provider is asked, since it has taken steps with them.
    pub fn new(messages: Vec<Message>, fixed: usize, window: u64, cap: Option<u64>) -> Self {
        let free = window.saturating_sub(window::tokens(fixed));
        let tokens = (window / 8).min(free / 3).clamp(MIN_SUMMARY_TOKENS, MAX_SUMMARY_TOKENS);
        Self {
            messages,
            done: 0,
            summary: None,
            budget: window::weight(free.saturating_sub(tokens).max(2 * tokens)),
            max_output_tokens: cap.map_or(tokens, |cap| cap.min(tokens)),
            overflows: 0,
            is_plain: false,
            cut_offs: 0,
            max_words: None,
            has_called_tools: false,
        }
    }

    pub fn next_request(&mut self) -> SummaryRequest {
        let (piece, room) = self.next_piece();
        let fits = weigh(piece) <= room;
        let excerpt = (!fits).then(|| Body::Synthetic(excerpt(piece, room)));
        let mut closing = vec![Text::from(INSTRUCTION)];
        closing.extend(self.max_words.map(|words| format!("Write at most {words} words.").into()));
        closing.extend(self.has_called_tools.then(|| NO_TOOLS.into()));
        SummaryRequest {
            opening: self
                .summary
                .clone()
                .map(Body::Checkpoint)
                .into_iter()
                .chain(excerpt)
                .collect(),
            covers: self.done..self.done + if fits { piece.len() } else { 0 },
            left_out: Vec::new(),
            unsealed: false,
            closing: closing.into_iter().map(Body::Synthetic).collect(),
            max_output_tokens: (!self.is_plain).then_some(self.max_output_tokens),
        }
    }

    /// Takes the model's answer to the last request. Text that comes before a call is not a summary,
    /// so a model that calls a tool is asked once more.
    pub fn accept(&mut self, reply: &ModelReply) -> Result<SummaryProgress> {
        let text = reply.text.trim();
        let has_calls = reply.has_calls || !reply.cut_calls.is_empty();
        if has_calls && !mem::replace(&mut self.has_called_tools, true) {
            return Ok(SummaryProgress::NeedsRequest);
        }
        if reply.stop == StopReason::MaxTokens && !has_calls {
            return self.after_cut_off(text);
        }
        let is_refused = reply.stop == StopReason::Refusal;
        if has_calls || is_refused || text.is_empty() {
            let kind = if is_refused { FailureKind::Refusal } else { FailureKind::EmptyAnswer };
            let message = "the model wrote no summary, so the history stays as it was; try again";
            return Err(Error::bad_answer(kind, message));
        }
        let summary = Text::from(format!("{CHECKPOINT_OPENING}\n\n{text}"));
        self.done += self.next_piece().0.len();
        match self.messages.last() {
            Some(last) if self.done == self.messages.len() => {
                Ok(SummaryProgress::Complete { summary, through: last.id })
            }
            _ => {
                self.summary = Some(summary);
                Ok(SummaryProgress::NeedsRequest)
            }
        }
    }

    /// A summary that was cut off lacks its end, which says what is still open.
    fn after_cut_off(&mut self, text: &str) -> Result<SummaryProgress> {
        self.cut_offs += 1;
        if self.cut_offs > MAX_CUT_OFFS {
            let message = "the model's summaries were cut off, so the history stays as it was; raise \
                           its max_output_tokens, or lower its effort";
            return Err(Error::bad_answer(FailureKind::Other, message));
        }
        if text.len() < window::weight(self.max_output_tokens) / 2 {
            // Something else has used up the cap, such as reasoning.
            self.is_plain = true;
        } else {
            let written = text.split_whitespace().count();
            self.max_words =
                Some(self.max_words.map_or(written, |asked| asked.min(written)).div_ceil(2));
        }
        Ok(SummaryProgress::NeedsRequest)
    }

    /// Changes the next request, if that can help with `failure`.
    pub fn recover_from(&mut self, failure: Failure) -> bool {
        match failure {
            // Some servers refuse a cap or a `tool_choice`, which no step has needed.
            Failure::BadRequest | Failure::BadTool => !mem::replace(&mut self.is_plain, true),
            Failure::Overflow | Failure::TooLarge if self.overflows < MAX_OVERFLOWS => {
                self.overflows += 1;
                self.budget = self.budget.min(weigh(self.next_piece().0)) / 2;
                true
            }
            _ => false,
        }
    }

    /// The whole steps that fit in the next request, or else one step, and the room that there is.
    fn next_piece(&self) -> (&[Message], usize) {
        let carried = INSTRUCTION.len() + self.summary.as_ref().map_or(0, |summary| summary.len());
        let room = self.budget.saturating_sub(carried).max(self.budget / 2);
        let rest = &self.messages[self.done..];
        let mut end = 0;
        let mut weight = 0;
        for step in steps(rest) {
            weight += weigh(step);
            if weight > room && end > 0 {
                break;
            }
            end += step.len();
        }
        (&rest[..end], room)
    }
}

/// Each message together with the tool results that follow it.
pub fn steps(messages: &[Message]) -> impl DoubleEndedIterator<Item = &[Message]> {
    messages.chunk_by(|_, next| matches!(next.body, Body::Tool(_)))
}

pub fn weigh(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.body.weight()).sum()
}

/// The start and end of one step that is too large for any request.
fn excerpt(step: &[Message], budget: usize) -> Text {
    let text = step.iter().map(|message| message.body.text()).collect::<Vec<_>>().join("\n");
    let start = text.floor_char_boundary(budget / 2);
    let end = text.ceil_char_boundary(text.len().saturating_sub(budget / 2)).max(start);
    let excerpt = format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..]);
    escape_reminder_tags(&excerpt).into()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::ErrorCode;

    use super::*;
    use crate::fixtures::{error_code, history, history_of_kinds as messages, synthetic, user};

    fn summariser(messages: Vec<Message>, window: u64) -> Summariser {
        Summariser::new(messages, 0, window, None)
    }

    fn reply(text: &str) -> ModelReply {
        let stop = StopReason::EndTurn;
        ModelReply {
            stop,
            text: text.into(),
            has_calls: false,
            cut_calls: Vec::new(),
            owes_answer: false,
            has_ended_turn: false,
        }
    }

    #[test]
    fn a_summary_may_take_an_eighth_of_the_window_within_the_models_cap_and_the_free_room() {
        // The weight of the system prompt and the tools, the window, and the model's cap.
        let cases = [
            (0, 8000, None, 1000),
            (0, 1_000_000, None, 16_000),
            (0, 1_000_000, Some(4096), 4096),
            (28_400, 8000, None, 300),
            (90_000, 8000, None, 128),
        ];
        for (fixed, window, cap, tokens) in cases {
            let request = Summariser::new(messages("ua"), fixed, window, cap).next_request();
            assert_eq!((request.max_output_tokens, request.covers), (Some(tokens), 0..2));
        }
    }

    #[test]
    fn a_cut_off_summary_is_never_used() {
        let cut = |text: &str| ModelReply { stop: StopReason::MaxTokens, ..reply(text) };
        let mut summariser = summariser(messages("ua"), 8000);
        assert_eq!(
            summariser.accept(&cut(&"word ".repeat(800))),
            Ok(SummaryProgress::NeedsRequest)
        );
        let shorter = summariser.next_request();
        assert!(shorter.closing[1].text().contains("at most 400 words"));
        assert_eq!(shorter.max_output_tokens, Some(1000));

        // Reasoning has used up the cap.
        assert_eq!(summariser.accept(&cut("The user wants to")), Ok(SummaryProgress::NeedsRequest));
        assert_eq!(summariser.next_request().max_output_tokens, None);
        assert_eq!(error_code(summariser.accept(&cut("The"))), Some(ErrorCode::ModelError));
    }

    #[test]
    fn a_long_history_is_summarised_in_pieces_each_on_top_of_the_last() {
        let mut summariser = summariser(messages(&"uat".repeat(30)), 1000);
        let mut done = 0;
        for piece in 0.. {
            let request = summariser.next_request();
            assert_eq!(request.covers.start, done);
            assert!((1..35).contains(&request.covers.len()), "{:?}", request.covers);
            done = request.covers.end;
            assert_ne!(done % 3, 2, "a call was separated from its result");
            if piece > 0 {
                assert!(request.opening[0].text().ends_with(&format!("piece {}", piece - 1)));
            }
            let progress = summariser.accept(&reply(&format!("piece {piece}"))).unwrap();
            if let SummaryProgress::Complete { through, .. } = progress {
                assert_eq!((done, through), (90, MessageId::at(90)));
                break;
            }
        }
    }

    #[test]
    fn the_model_reads_both_ends_of_a_step_that_fits_no_request() {
        let text = format!("start{}end", "é".repeat(9000));
        let request = summariser(history([user(&text)]), 1000).next_request();
        let excerpt = request.opening[0].text();
        assert!(request.covers.is_empty());
        assert!(excerpt.starts_with("start") && excerpt.ends_with("end") && excerpt.len() < 4000);
    }

    #[test]
    fn a_model_that_calls_a_tool_is_asked_once_more_and_a_blank_summary_fails() {
        let mut calling = summariser(messages("ua"), 8000);
        let call = ModelReply { has_calls: true, ..reply("Let me look.") };
        assert_eq!(calling.accept(&call), Ok(SummaryProgress::NeedsRequest));
        assert_eq!(calling.next_request().closing.last(), Some(&synthetic(NO_TOOLS)));
        assert_eq!(error_code(calling.accept(&call)), Some(ErrorCode::ModelError));

        let blank = summariser(messages("ua"), 8000).accept(&reply(" \n"));
        assert_eq!(error_code(blank), Some(ErrorCode::ModelError));
    }

    #[test]
    fn a_refused_request_gets_lighter_a_bounded_number_of_times() {
        let mut summariser = summariser(messages(&"ua".repeat(50)), 8000);
        assert!(!summariser.recover_from(Failure::Permanent));
        assert!(summariser.recover_from(Failure::BadRequest));
        assert_eq!(summariser.next_request().max_output_tokens, None);
        assert!(!summariser.recover_from(Failure::BadRequest));

        assert_eq!(summariser.next_request().covers, 0..100);
        assert!(summariser.recover_from(Failure::Overflow));
        assert!(summariser.next_request().covers.len() <= 50);
        assert!((0..100).any(|_| !summariser.recover_from(Failure::TooLarge)));
    }
}
