//! Decides which history a compaction summarises, and what each of its requests contains.

use std::mem;

use onbook_protocol::{Body, Error, ErrorCode, Message, MessageId, Result, SummaryRequest, Text};

use crate::{
    ports::Failure,
    state::window::{self, ContextSize},
};

const INSTRUCTION: &str = "Stop here and write a summary of the conversation so far. It will \
    replace the conversation, so keep all that is needed to carry on: what the user wants, what \
    has been decided and done, names, paths and figures, and what is still open. Leave out the \
    host's reminders, which will be repeated. Reply with the summary alone and call no tools.";
const NO_TOOLS: &str = "No tool will run. Write the summary from what is above.";
const CHECKPOINT_OPENING: &str = "The earlier conversation was replaced by this summary of it.";
/// How often the provider may find a summary request too large before the compaction fails.
const MAX_OVERFLOWS: usize = 6;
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
    drops_seals: bool,
    has_called_tools: bool,
}

#[derive(Debug, PartialEq)]
pub enum SummaryProgress {
    NeedsRequest,
    Complete { summary: Text, through: MessageId },
}

impl Summariser {
    /// Fails if the window has no room for a summary request.
    pub fn new(messages: Vec<Message>, size: ContextSize, window: u64) -> Result<Self> {
        let max_output_tokens = (window / 8).clamp(1, MAX_SUMMARY_TOKENS);
        let budget =
            window::weight(window.saturating_sub(max_output_tokens)).saturating_sub(size.fixed);
        if budget < window::weight(max_output_tokens) {
            return Err(size.too_large(0, window));
        }
        Ok(Self {
            messages,
            done: 0,
            summary: None,
            budget,
            max_output_tokens,
            overflows: 0,
            drops_seals: false,
            has_called_tools: false,
        })
    }

    pub fn next_request(&mut self) -> SummaryRequest {
        let (piece, room) = self.next_piece();
        let fits = weigh(piece) <= room;
        let excerpt = (!fits).then(|| Body::Synthetic(excerpt(piece, room)));
        let closing = [INSTRUCTION].into_iter().chain(self.has_called_tools.then_some(NO_TOOLS));
        SummaryRequest {
            opening: self
                .summary
                .clone()
                .map(Body::Checkpoint)
                .into_iter()
                .chain(excerpt)
                .collect(),
            covers: self.done..self.done + if fits { piece.len() } else { 0 },
            unsealed: self.drops_seals,
            closing: closing.map(|text| Body::Synthetic(text.into())).collect(),
            max_output_tokens: self.max_output_tokens,
        }
    }

    /// Takes the model's answer to the last request. Text that comes before a call is not a summary,
    /// so a model that calls a tool is asked once more.
    pub fn accept(&mut self, text: &str, has_calls: bool) -> Result<SummaryProgress> {
        if has_calls && !mem::replace(&mut self.has_called_tools, true) {
            return Ok(SummaryProgress::NeedsRequest);
        }
        if has_calls || text.trim().is_empty() {
            let message = "the model wrote no summary, so the history stays as it was; try again";
            return Err(Error::new(ErrorCode::ModelError, message));
        }
        let summary = Text::from(format!("{CHECKPOINT_OPENING}\n\n{}", text.trim()));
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

    /// Makes the next request lighter, if that can help with `failure`.
    pub fn recover_from(&mut self, failure: Failure) -> bool {
        match failure {
            Failure::BadSeal => !mem::replace(&mut self.drops_seals, true),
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

/// How many leading messages a compaction summarises, or `None` if it would free nothing.
///
/// What stays is the longest run of whole steps that weighs at most `tail` and at most half of the
/// history. The last message always stays if it waits for an answer and no new prompt follows it.
pub fn cut(messages: &[Message], tail: usize, has_new_prompt: bool) -> Option<usize> {
    let budget = tail.min(weigh(messages) / 2);
    let is_conversation =
        |message: &Message| !matches!(message.body, Body::Reminder(_) | Body::Checkpoint(_));
    let last = messages.iter().rposition(is_conversation)?;
    let waits =
        !has_new_prompt && matches!(messages[last].body, Body::User(_) | Body::Synthetic(_));
    let most = if waits { last } else { messages.len() };
    let mut cut = messages.len();
    let mut kept = 0;
    for step in steps(messages).rev() {
        kept += weigh(step);
        if kept > budget {
            break;
        }
        cut -= step.len();
    }
    // Summarising only reminders and a checkpoint frees nothing, so the next step goes in too.
    let first = messages.iter().position(is_conversation)?;
    let least = first + steps(&messages[first..]).next()?.len();
    (least <= most).then(|| cut.clamp(least, most))
}

/// Each message together with the tool results that follow it.
fn steps(messages: &[Message]) -> impl DoubleEndedIterator<Item = &[Message]> {
    messages.chunk_by(|_, next| matches!(next.body, Body::Tool(_)))
}

fn weigh(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.body.weight()).sum()
}

/// The start and end of one step that is too large for any request.
fn excerpt(step: &[Message], budget: usize) -> Text {
    let text = step.iter().map(|message| message.body.text()).collect::<Vec<_>>().join("\n");
    let start = text.floor_char_boundary(budget / 2);
    let end = text.ceil_char_boundary(text.len().saturating_sub(budget / 2)).max(start);
    format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..]).into()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Topic;

    use super::*;
    use crate::fixtures::{
        error_code, history, id, model_text, reminder_on, synthetic, tool_result, user,
    };

    /// One message for each letter, each of weight 100: user, answer, tool result, reminder, checkpoint.
    fn messages(kinds: &str) -> Vec<Message> {
        let text = "x".repeat(100 - user("").weight());
        history(kinds.chars().map(|kind| match kind {
            'u' => user(&text),
            'a' => model_text(&text),
            't' => Body::Tool(tool_result(&id("call"), &text)),
            'r' => reminder_on(Topic::Mode, &text),
            _ => Body::Checkpoint(text.as_str().into()),
        }))
    }

    fn summariser(messages: Vec<Message>, window: u64) -> Summariser {
        Summariser::new(messages, ContextSize { fixed: 0, history: 0, counted: None }, window)
            .unwrap()
    }

    #[test]
    fn the_tail_is_whole_steps_within_its_budget_and_half_of_the_history() {
        // The history, the tail's budget, whether a new prompt follows, and what is summarised.
        let cases = [
            ("uauaua", 200, true, Some("uaua")),
            ("uauaua", 199, true, Some("uauau")),
            ("uauaua", 9999, true, Some("uau")),
            ("uauaua", 0, true, Some("uauaua")),
            ("uauatta", 300, true, Some("uauatt")),
            // The message that the next request answers stays.
            ("uau", 0, false, Some("ua")),
            ("uaur", 0, false, Some("ua")),
            ("uau", 0, true, Some("uau")),
            ("u", 0, false, None),
            // A checkpoint and reminders alone are not worth a summary.
            ("crua", 9999, true, Some("cru")),
            ("cru", 0, false, None),
            ("cr", 0, true, None),
            ("", 0, true, None),
        ];
        for (kinds, tail, has_new_prompt, expected) in cases {
            let summarised = cut(&messages(kinds), tail, has_new_prompt).map(|cut| &kinds[..cut]);
            assert_eq!(summarised, expected, "{kinds} {tail} {has_new_prompt}");
        }
    }

    #[test]
    fn a_summary_may_take_an_eighth_of_the_window_up_to_16000_tokens() {
        for (window, tokens) in [(8000, 1000), (1_000_000, 16_000)] {
            assert_eq!(summariser(messages("ua"), window).next_request().max_output_tokens, tokens);
        }
        let size = ContextSize { fixed: 4000, history: 200, counted: None };
        assert_eq!(
            error_code(Summariser::new(messages("ua"), size, 1000)),
            Some(ErrorCode::LimitExceeded)
        );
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
            let progress = summariser.accept(&format!("piece {piece}"), false).unwrap();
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
        assert_eq!(calling.accept("Let me look.", true), Ok(SummaryProgress::NeedsRequest));
        assert_eq!(calling.next_request().closing.last(), Some(&synthetic(NO_TOOLS)));
        assert_eq!(error_code(calling.accept("Let me look.", true)), Some(ErrorCode::ModelError));

        let blank = summariser(messages("ua"), 8000).accept(" \n", false);
        assert_eq!(error_code(blank), Some(ErrorCode::ModelError));
    }

    #[test]
    fn a_refused_request_gets_lighter_a_bounded_number_of_times() {
        let mut summariser = summariser(messages(&"ua".repeat(50)), 8000);
        assert!(!summariser.recover_from(Failure::Permanent));
        assert!(summariser.recover_from(Failure::BadSeal));
        assert!(summariser.next_request().unsealed);
        assert!(!summariser.recover_from(Failure::BadSeal));

        assert_eq!(summariser.next_request().covers, 0..100);
        assert!(summariser.recover_from(Failure::Overflow));
        assert!(summariser.next_request().covers.len() <= 50);
        assert!((0..100).any(|_| !summariser.recover_from(Failure::TooLarge)));
    }
}
