//! The session actor runs one convergence at a time, and every wait on it has a timeout.
//!
//! A convergence *round* refreshes each of the session's agents, oldest first, so that a subagent
//! sees its parent's new tools. Requests that arrive during a round merge into one further round.

use onbook_protocol::{AgentId, Result};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tracing::Span;

use crate::{prompt::RefreshKind, tenant::barrier::{RoundResult, Ticket}};

/// Someone who waits for a round. The only two ways to make one both need a deadline. A deadline
/// ends the wait, and the round goes on.
pub struct RoundWaiter(WaiterKind);

enum WaiterKind {
    Barrier(Ticket),
    Caller(oneshot::Sender<Result<()>>),
}

impl RoundWaiter {
    /// The barrier waits for all its tickets under one deadline.
    pub fn barrier(ticket: Ticket) -> Self {
        Self(WaiterKind::Barrier(ticket))
    }

    /// The future gives the round's result, or `None` at the deadline or if the session closes.
    pub fn until(deadline: Instant) -> (Self, impl Future<Output = Option<Result<()>>>) {
        let (sender, result) = oneshot::channel();
        (
            Self(WaiterKind::Caller(sender)),
            async move { timeout_at(deadline, result).await.ok()?.ok() },
        )
    }

    pub fn is_barrier(&self) -> bool {
        matches!(self.0, WaiterKind::Barrier(_))
    }

    pub fn finish(self, result: RoundResult) {
        match self.0 {
            WaiterKind::Barrier(ticket) => ticket.finish(result),
            WaiterKind::Caller(caller) => _ = caller.send(result.map(drop)),
        }
    }
}

pub struct Convergence<W = RoundWaiter> {
    running: Option<Box<Round<W>>>,
    next: Option<Box<Round<W>>>,
}

pub struct Round<W> {
    pub kind: RefreshKind,
    pub waiters: Vec<W>,
    /// The agent that is refreshing.
    pub agent: Option<AgentId>,
    /// The first failure. It does not keep the other agents from being refreshed.
    pub result: Result<()>,
    pub span: Span,
}

impl<W> Convergence<W> {
    pub const IDLE: Self = Self { running: None, next: None };

    /// Asks for a round that starts no earlier than now.
    pub fn request(&mut self, kind: RefreshKind, waiter: Option<W>) {
        let round = self.next.get_or_insert_with(|| {
            Box::new(Round {
                kind,
                waiters: Vec::new(),
                agent: None,
                result: Ok(()),
                span: Span::none(),
            })
        });
        round.kind = round.kind.max(kind);
        round.waiters.extend(waiter);
    }

    /// Starts the round that was asked for, unless one is running.
    pub fn start(&mut self) -> Option<&mut Round<W>> {
        if self.running.is_some() {
            return None;
        }
        self.running = self.next.take();
        self.running.as_deref_mut()
    }

    pub fn running(&self) -> Option<&Round<W>> {
        self.running.as_deref()
    }

    /// Records the `result` of the agent that was refreshing, and moves on to the next of `agents`,
    /// which may have changed since the round began. Returns the round if it is over.
    pub fn advance(
        &mut self,
        result: Result<()>,
        mut agents: impl Iterator<Item = AgentId>,
    ) -> Option<Box<Round<W>>> {
        let round = self.running.as_mut()?;
        if round.result.is_ok() {
            round.result = result;
        }
        round.agent = agents.find(|id| Some(*id) > round.agent);
        self.running.take_if(|round| round.agent.is_none())
    }
}
