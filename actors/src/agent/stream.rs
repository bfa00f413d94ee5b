//! Reads one attempt's stream into an answer.

use futures_util::StreamExt;
use onbook_protocol::{Answer, Block, CallId, Event, StopReason, Text, Usage};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Settings,
    ports::{Delta, DeltaStream, Failure, ModelError},
    tools::normalise_call,
};

/// All that an attempt produced, and how it ended.
pub struct StreamedAnswer {
    pub end: Result<StopReason, ModelError>,
    pub usage: Option<Usage>,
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
    /// Reads `stream` to its end, unless it stalls or is cancelled. `show` sees each piece.
    pub async fn read(
        mut stream: DeltaStream,
        settings: &Settings,
        cancel: &CancellationToken,
        show: impl Fn(Event),
    ) -> Self {
        let cut_short = ModelError::transient("the model's answer broke off");
        let mut answer =
            Self { end: Err(cut_short), usage: None, blocks: Vec::new(), bytes: 0, calls: 0 };
        let stall = sleep(settings.model_timeout);
        let cancelled = cancel.cancelled();
        tokio::pin!(stall, cancelled);
        let end = loop {
            let delta = tokio::select! {
                biased;
                () = &mut cancelled => break Ok(StopReason::Cancelled),
                delta = stream.next() => delta,
                () = &mut stall => {
                    let waited = settings.model_timeout;
                    break Err(ModelError::transient(format!("the model said nothing for {waited:?}")));
                }
            };
            match delta {
                None => return answer,
                Some(Err(error)) => break Err(error),
                Some(Ok(delta)) => answer.add(delta, &show),
            }
            if answer.bytes > settings.limits.message_bytes {
                let message = format!("the answer passed {} bytes", settings.limits.message_bytes);
                break Err(ModelError::new(Failure::Permanent, message));
            }
            if answer.calls > CallId::PER_ANSWER {
                let message = format!("the answer made more than {} calls", CallId::PER_ANSWER);
                break Err(ModelError::new(Failure::Permanent, message));
            }
            if let Some(later) = Instant::now().checked_add(settings.model_timeout) {
                stall.as_mut().reset(later);
            }
            // A model that is always ready must not starve the worker's other tasks.
            tokio::task::consume_budget().await;
        };
        Self { end, ..answer }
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
        match delta {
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
            Delta::Usage(usage) => self.usage = Some(usage),
            Delta::Stop(reason) => self.end = Ok(reason),
        }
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

    fn blocks(deltas: impl IntoIterator<Item = Delta>) -> Option<Vec<Block>> {
        let end = Err(ModelError::transient("broke off"));
        let mut streamed =
            StreamedAnswer { end, usage: None, blocks: Vec::new(), bytes: 0, calls: 0 };
        for delta in deltas {
            streamed.add(delta, |_| {});
        }
        streamed.into_answer("usual".into()).map(|answer| answer.blocks.into_vec())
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
