//! Reads one attempt's stream into an answer.

use std::time::Duration;

use futures_util::StreamExt;
use onbook_protocol::{Answer, Block, CallId, Event, FailureKind, StopReason, Text, Usage};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Settings,
    ports::{Delta, DeltaStream, Failure, ModelError},
    state::window,
    tools::normalise_call,
};

/// How long a model may show that it is thinking, and nothing else.
const LONGEST_THINKING: Duration = Duration::from_secs(60 * 60);

/// All that an attempt produced, and how it ended.
pub struct StreamedAnswer {
    pub end: Result<StopReason, ModelError>,
    reported: Option<Usage>,
    /// Whether the server may have worked on the request, and so may bill for it.
    is_billable: bool,
    blocks: Vec<PartialBlock>,
    bytes: usize,
    calls: usize,
}

enum PartialBlock {
    Text(String),
    Reasoning { text: String, seal: Option<String> },
    Call { index: usize, name: String, arguments: String },
}

impl StreamedAnswer {
    /// Reads `stream` to its end, unless it stalls or is cancelled. `show` sees each piece, and
    /// `on_begin` is called when the first arrives.
    pub async fn read(
        mut stream: DeltaStream,
        settings: &Settings,
        cancel: &CancellationToken,
        show: impl Fn(Event),
        on_begin: impl FnOnce(),
    ) -> Self {
        let mut answer = Self::new();
        if cancel.is_cancelled() {
            return Self { end: Ok(StopReason::Cancelled), ..answer };
        }
        let mut on_begin = Some(on_begin);
        let mut last_piece = Instant::now();
        let mut allowed_silence = settings.model_timeout;
        let stall = sleep(allowed_silence);
        let cancelled = cancel.cancelled();
        tokio::pin!(stall, cancelled);
        let end = loop {
            let delta = tokio::select! {
                biased;
                () = &mut cancelled => {
                    answer.is_billable = true;
                    break Ok(StopReason::Cancelled);
                }
                delta = stream.next() => delta,
                () = &mut stall => {
                    answer.is_billable = true;
                    break Err(ModelError::transient(format!("the model said nothing for {allowed_silence:?}")));
                }
            };
            let delta = match delta {
                None => return answer,
                Some(Err(error)) if error.kind == FailureKind::Refusal => {
                    answer.add_refusal(&error.message, &show);
                    break Ok(StopReason::Refusal);
                }
                Some(Err(error)) => break Err(error),
                Some(Ok(delta)) => delta,
            };
            // Some servers report usage at once, and then that they are overloaded.
            if let Some(on_begin) = on_begin.take_if(|_| !matches!(delta, Delta::Usage(_))) {
                on_begin();
            }
            if delta == Delta::Thinking {
                allowed_silence = settings.model_timeout.max(LONGEST_THINKING);
            } else {
                allowed_silence = settings.model_timeout;
                last_piece = Instant::now();
            }
            answer.add(delta, &show);
            if answer.bytes > settings.limits.message_bytes {
                let message = format!("the answer passed {} bytes", settings.limits.message_bytes);
                break Err(ModelError::new(Failure::Permanent, message));
            }
            if answer.calls > CallId::PER_ANSWER {
                let message = format!("the answer made more than {} calls", CallId::PER_ANSWER);
                break Err(ModelError::new(Failure::Permanent, message));
            }
            if let Some(later) = last_piece.checked_add(allowed_silence) {
                stall.as_mut().reset(later);
            }
            // A model that is always ready must not starve the worker's other tasks.
            tokio::task::consume_budget().await;
        };
        Self { end, ..answer }
    }

    fn new() -> Self {
        let end = Err(ModelError::transient("the model's answer broke off"));
        Self { end, reported: None, is_billable: false, blocks: Vec::new(), bytes: 0, calls: 0 }
    }

    /// The provider's counts, with estimates for those that it left out or had no time to give.
    pub fn usage(&self, estimated_input: u64) -> Option<Usage> {
        if !self.is_billable {
            return None;
        }
        let mut usage = self.reported.unwrap_or_default();
        if usage.input == 0 {
            usage.input = estimated_input;
            usage.estimated = true;
        }
        let is_final =
            usage.output > 0 && self.end.as_ref().is_ok_and(|it| *it != StopReason::Cancelled);
        let seen = self.blocks.iter().map(|block| match block {
            PartialBlock::Text(text) | PartialBlock::Reasoning { text, .. } => text.len(),
            PartialBlock::Call { name, arguments, .. } => name.len() + arguments.len(),
        });
        let seen = window::tokens(seen.sum::<usize>().next_multiple_of(window::weight(1)));
        if !is_final && seen > usage.output {
            usage.output = seen;
            usage.estimated = true;
        }
        Some(usage)
    }

    /// The names of the calls in an answer that reached its cap.
    pub fn cut_calls(&self) -> Vec<Text> {
        let calls = self.blocks.iter().filter_map(|block| match block {
            PartialBlock::Call { name, .. } if self.end == Ok(StopReason::MaxTokens) => {
                Some(normalise_call(CallId::at(0, 0), name, String::new()).name)
            }
            _ => None,
        });
        calls.collect()
    }

    /// What goes into the history. Nothing does if the attempt failed or has nothing to say,
    /// since providers refuse empty messages. The session gives the calls their ids.
    pub fn into_answer(self, model: Text) -> Option<Answer> {
        // An answer that was stopped may have been stopped in the middle of a call.
        let is_whole = self.end.ok()? == StopReason::EndTurn;
        let blocks = self.blocks.into_iter().filter_map(|block| match block {
            PartialBlock::Text(text) if text.trim().is_empty() => None,
            PartialBlock::Text(text) => Some(Block::Text(text.into())),
            PartialBlock::Reasoning { text, seal } => {
                Some(Block::Reasoning { text: text.into(), seal: seal.map(Into::into) })
            }
            PartialBlock::Call { name, arguments, .. } => {
                is_whole.then(|| Block::Call(normalise_call(CallId::at(0, 0), &name, arguments)))
            }
        });
        let blocks: Box<[_]> = blocks.collect();
        let has_content = blocks.iter().any(|block| !matches!(block, Block::Reasoning { .. }));
        has_content.then_some(Answer { model, blocks })
    }

    fn add(&mut self, delta: Delta, show: impl Fn(Event)) {
        self.is_billable = true;
        match delta {
            Delta::Thinking => {}
            Delta::Text(piece) | Delta::Reasoning(piece) if piece.is_empty() => {}
            Delta::Text(piece) => {
                self.bytes += piece.len();
                match self.blocks.last_mut() {
                    Some(PartialBlock::Text(text)) => text.push_str(&piece),
                    _ => self.blocks.push(PartialBlock::Text(piece.clone())),
                }
                show(Event::Text(piece));
            }
            Delta::Reasoning(piece) => {
                self.bytes += piece.len();
                match self.blocks.last_mut() {
                    Some(PartialBlock::Reasoning { text, seal: None }) => text.push_str(&piece),
                    _ => self
                        .blocks
                        .push(PartialBlock::Reasoning { text: piece.clone(), seal: None }),
                }
                show(Event::Reasoning(piece));
            }
            Delta::Seal(new) => {
                self.bytes += new.len() + size_of::<PartialBlock>();
                match self.blocks.last_mut() {
                    Some(PartialBlock::Reasoning { seal: seal @ None, .. }) => *seal = Some(new),
                    _ => self
                        .blocks
                        .push(PartialBlock::Reasoning { text: String::new(), seal: Some(new) }),
                }
            }
            Delta::Call { index, name, arguments } => self.add_to_call(index, name, arguments),
            Delta::Usage(usage) => self.reported = Some(usage),
            Delta::Stop(reason) => self.end = Ok(reason),
        }
    }

    /// An error by which the provider declines for its policy is an answer like any other refusal. If
    /// it is all that came, the request was rejected, and costs nothing.
    fn add_refusal(&mut self, why: &str, show: impl Fn(Event)) {
        let is_billable = self.is_billable;
        let has_text = self.blocks.iter().any(|block| matches!(block, PartialBlock::Text(_)));
        self.add(Delta::Text(format!("{}{why}", if has_text { "\n\n" } else { "" })), show);
        self.is_billable = is_billable;
    }

    fn add_to_call(&mut self, index: usize, name: String, arguments: String) {
        self.bytes += name.len() + arguments.len();
        for block in self.blocks.iter_mut().rev() {
            if let PartialBlock::Call { index: known, name: so_far, arguments: json } = block
                && *known == index
            {
                so_far.push_str(&name);
                return json.push_str(&arguments);
            }
        }
        self.calls += 1;
        self.blocks.push(PartialBlock::Call { index, name, arguments });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::sealed_reasoning;

    fn streamed(deltas: impl IntoIterator<Item = Delta>) -> StreamedAnswer {
        let mut streamed = StreamedAnswer::new();
        for delta in deltas {
            streamed.add(delta, |_| {});
        }
        streamed
    }

    #[test]
    fn what_the_provider_did_not_report_is_estimated() {
        let text = || Delta::Text("x".repeat(39));
        let usage = |input, output| Delta::Usage(Usage::new(input, 0, output));
        let done = || Delta::Stop(StopReason::EndTurn);
        let cases = [
            (vec![], None),
            (vec![text(), usage(7, 3), done()], Some((7, 3, false))),
            (vec![text(), done()], Some((100, 10, true))),
            (vec![usage(7, 1), text()], Some((7, 10, true))),
            (vec![Delta::Thinking], Some((100, 0, true))),
        ];
        for (deltas, expected) in cases {
            let usage = streamed(deltas.clone()).usage(100);
            assert_eq!(usage.map(|it| (it.input, it.output, it.estimated)), expected, "{deltas:?}");
        }
    }

    fn blocks(deltas: impl IntoIterator<Item = Delta>) -> Option<Vec<Block>> {
        streamed(deltas).into_answer("usual".into()).map(|answer| answer.blocks.into_vec())
    }

    fn call(index: usize, name: &str, arguments: &str) -> Delta {
        Delta::Call { index, name: name.to_owned(), arguments: arguments.to_owned() }
    }

    #[test]
    fn pieces_join_into_blocks_and_an_answer_that_says_nothing_is_left_out() {
        let text = |text: &str| Delta::Text(text.to_owned());
        let thinking = || Delta::Reasoning("thinking".to_owned());
        let done = || Delta::Stop(StopReason::EndTurn);
        let said = || Block::Text("ab".into());
        let called = |name, arguments| {
            Block::Call(normalise_call(CallId::at(0, 0), name, String::from(arguments)))
        };
        let cases = [
            (
                vec![thinking(), Delta::Seal("seal".to_owned()), text("a"), text("b"), done()],
                Some(vec![sealed_reasoning(), said()]),
            ),
            (
                vec![call(0, "re", "{"), call(1, "glob", ""), call(0, "ad", "}"), done()],
                Some(vec![called("read", "{}"), called("glob", "{}")]),
            ),
            (
                vec![text("ab"), call(0, "read", "{}"), Delta::Stop(StopReason::MaxTokens)],
                Some(vec![said()]),
            ),
            (vec![thinking(), text(" \n"), done()], None),
            (vec![text("ab")], None),
        ];
        for (deltas, expected) in cases {
            assert_eq!(blocks(deltas.clone()), expected, "{deltas:?}");
        }
    }
}
