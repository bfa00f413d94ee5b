//! Schedules the calls of one answer. Consecutive reads run together, and so do consecutive tasks.
//! Any other call runs alone.

use std::{collections::VecDeque, future::poll_fn, task::Poll};

use futures_util::{FutureExt, StreamExt, future::Either, stream::FuturesUnordered};
use onbook_protocol::{Effect, Hash, Result, ToolCall};

use super::{
    call::{self, CheckedCall, WaitingCall},
    context::{CallContext, Refusal},
};
use crate::{
    mailbox::{InputAnswer, TurnContext},
    plugins::mcp::StepTools,
    prompt::Tool,
};

/// The calls of one step that may run or wait at once.
const MAX_PARALLEL: usize = 16;

/// The calls of a step that have no result yet.
pub struct StepCalls {
    pub context: CallContext,
    count: usize,
    queued: VecDeque<ToolCall>,
    /// How many of the queued calls belong to the group that is running.
    left_in_group: usize,
    /// The result of that group's check for other processes' changes.
    catalog_sync: Result<(), Refusal>,
    waiting: Vec<WaitingCall>,
    answered: Option<(CheckedCall, Option<InputAnswer>)>,
}

/// A step in which every call failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FailedCalls {
    /// A hash of the distinct calls with their results.
    pub hash: Hash,
    /// How often the step made each.
    pub times: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum GroupKind {
    Reads,
    Tasks,
}

impl StepCalls {
    pub fn new(turn: TurnContext, tools: StepTools, calls: Vec<ToolCall>) -> Self {
        Self {
            context: CallContext {
                turn,
                tools,
                ends_turn: false.into(),
                subagent_usage: Default::default(),
                failures: Default::default(),
            },
            count: calls.len(),
            queued: calls.into(),
            left_in_group: 0,
            catalog_sync: Ok(()),
            waiting: Vec::new(),
            answered: None,
        }
    }

    /// Runs calls until all have a result, or until all that could run are waiting for approval.
    pub async fn run(&mut self) -> Result<()> {
        let Self { context: cx, queued, left_in_group, catalog_sync, waiting, answered, .. } = self;
        let mut running = FuturesUnordered::new();
        let mut result = Ok(());
        loop {
            if let Some((checked, answer)) = answered.take() {
                running.push(Either::Left(
                    call::resume(cx, checked, answer).map(|it| it.map(|()| None)),
                ));
            }
            while *left_in_group > 0
                && running.len() + waiting.len() < MAX_PARALLEL
                && let Some(call) = queued.pop_front()
            {
                *left_in_group -= 1;
                running.push(Either::Right(call::start(cx, call, catalog_sync.clone())));
            }
            if running.is_empty() {
                if result.is_err() || queued.is_empty() || !waiting.is_empty() {
                    return result;
                }
                *left_in_group = group_length(queued.iter().map(|call| group_kind(cx, call)));
                *catalog_sync = cx.sync_catalog().await;
                continue;
            }
            tokio::select! {
                biased;
                Some(ended) = running.next() => match ended {
                    Ok(call) => waiting.extend(call),
                    Err(error) => result = result.and(Err(error)),
                },
                next = next_answer(&cx.turn, waiting), if !waiting.is_empty() => *answered = Some(next),
            }
        }
    }

    /// Describes the step, if every one of its calls has failed.
    pub fn all_failed(&self) -> Option<FailedCalls> {
        let mut failures = self.context.failures.take();
        if failures.len() < self.count {
            return None;
        }
        failures.sort();
        failures.dedup();
        let hash = Hash::of(&Vec::from_iter(failures.iter().flat_map(|it| it.as_bytes()).copied()));
        Some(FailedCalls { hash, times: self.count.checked_div(failures.len())? })
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Waits until one of the waiting calls can go on.
    pub async fn wait(&mut self) {
        self.answered = Some(next_answer(&self.context.turn, &mut self.waiting).await);
    }
}

/// Takes out the first waiting call that is answered. A cancel answers each with `None`.
async fn next_answer(
    turn: &TurnContext,
    waiting: &mut Vec<WaitingCall>,
) -> (CheckedCall, Option<InputAnswer>) {
    let first_answered = poll_fn(|cx| {
        for (index, call) in waiting.iter_mut().enumerate() {
            if let Poll::Ready(answer) = call.answer.poll_unpin(cx) {
                return Poll::Ready((index, answer.ok()));
            }
        }
        Poll::Pending
    });
    let (index, answer) =
        turn.cancel.run_until_cancelled(first_answered).await.unwrap_or((0, None));
    (waiting.remove(index).checked, answer)
}

fn group_kind(cx: &CallContext, call: &ToolCall) -> Option<GroupKind> {
    let effect = match cx.turn.link.tenant.snapshot().catalog.tenant_tools.get(&call.name) {
        Some(Tool::Task) => return Some(GroupKind::Tasks),
        Some(Tool::ExitPlan) => return None,
        Some(tool) => tool.info().effect,
        None => cx.tools.mcp_tools().find(|tool| *call.name == *tool.info().name())?.info().effect,
    };
    (effect == Effect::Read).then_some(GroupKind::Reads)
}

/// How many leading calls run together.
fn group_length(mut kinds: impl Iterator<Item = Option<GroupKind>>) -> usize {
    match kinds.next() {
        Some(first @ Some(_)) => 1 + kinds.take_while(|kind| *kind == first).count(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_reads_or_tasks_run_together_and_any_other_call_alone() {
        let [read, task, other] = [Some(GroupKind::Reads), Some(GroupKind::Tasks), None];
        for (kinds, length) in [
            ([read, read, task], 2),
            ([task, task, task], 3),
            ([read, other, read], 1),
            ([other, other, read], 1),
        ] {
            assert_eq!(group_length(kinds.into_iter()), length, "{kinds:?}");
        }
    }
}
