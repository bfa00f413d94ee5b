//! Schedules the calls of one answer. Consecutive reads run together, and so do consecutive tasks.
//! Any other call runs alone.

use std::collections::VecDeque;

use futures_util::{StreamExt, stream::FuturesUnordered};
use onbook_protocol::{Effect, Hash, Result, Seq, ToolCall};

use super::{
    call::{self, CallProgress},
    context::CallContext,
};
use crate::{
    mailbox::{Command, TurnContext},
    plugins::mcp::StepTools,
    prompt::Tool,
};

/// The calls of one step that may run or wait at once.
const MAX_PARALLEL: usize = 16;

/// The calls of a step that have no result yet.
pub struct StepCalls {
    pub context: CallContext,
    calls: Vec<ToolCall>,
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
        let context = CallContext {
            turn,
            tools,
            ends_turn: false.into(),
            subagent_usage: Default::default(),
            failures: Default::default(),
        };
        Self { context, calls }
    }

    /// Runs calls until all have a result, or until all that could run are waiting for inputs.
    pub async fn run(&self) -> Result<CallProgress> {
        let mut rest = &self.calls[..];
        while !rest.is_empty() {
            let group;
            (group, rest) = rest
                .split_at(group_length(rest.iter().map(|call| group_kind(&self.context, call))));
            if let waiting @ CallProgress::Waiting { .. } = self.run_group(group).await? {
                return Ok(waiting);
            }
        }
        Ok(CallProgress::Ended)
    }

    async fn run_group(&self, group: &[ToolCall]) -> Result<CallProgress> {
        let cx = &self.context;
        let mut catalog_sync = cx.sync_catalog().await;
        let mut queued = VecDeque::from_iter(group);
        let mut running = FuturesUnordered::new();
        let mut waiting = Vec::new();
        let mut seen = Seq::MAX;
        let mut result = Ok(());
        loop {
            while running.len() + waiting.len() < MAX_PARALLEL
                && let Some(call) = queued.pop_front()
            {
                let catalog_sync = catalog_sync.clone();
                running.push(async move { (call, call::advance(cx, call, catalog_sync).await) });
            }
            if running.is_empty() {
                return result.map(|()| {
                    if waiting.is_empty() {
                        CallProgress::Ended
                    } else {
                        CallProgress::Waiting { seen }
                    }
                });
            }
            let answered = cx.turn.link.ask(move |reply| Command::AwaitAnswer { seen, reply });
            tokio::select! {
                biased;
                Some((call, progress)) = running.next() => match progress {
                    Ok(CallProgress::Ended) => {}
                    Ok(CallProgress::Waiting { seen: by_call }) => {
                        seen = seen.min(by_call);
                        waiting.push(call);
                    }
                    Err(error) => result = result.and(Err(error)),
                },
                // A call that is answered goes on beside those that are still running.
                Ok(()) = answered, if !waiting.is_empty() => {
                    catalog_sync = cx.sync_catalog().await;
                    seen = Seq::MAX;
                    queued = waiting.drain(..).chain(queued).collect();
                }
            }
        }
    }

    /// Describes the step, if every one of its calls has failed.
    pub fn all_failed(&self) -> Option<FailedCalls> {
        let mut failures = self.context.failures.take();
        if failures.len() < self.calls.len() {
            return None;
        }
        failures.sort();
        failures.dedup();
        let hash = Hash::of(&Vec::from_iter(failures.iter().flat_map(|it| it.as_bytes()).copied()));
        Some(FailedCalls { hash, times: self.calls.len().checked_div(failures.len())? })
    }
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
