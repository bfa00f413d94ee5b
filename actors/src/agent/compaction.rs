//! Decides which history a compaction summarises, and what each of its requests contains.

use std::mem;

use onbook_protocol::{Body, Error, ErrorCode, Message, MessageId, Result, SummaryRequest, Text};

use crate::{
    ports::Failure,
    state::{escape_reminder_tags, window::{self, ContextSize}},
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
    let excerpt = format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..]);
    escape_reminder_tags(&excerpt).into()
}
