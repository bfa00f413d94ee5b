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

use crate::{prompt::RefreshKind, tenant::barrier::Ticket};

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

    pub fn finish(self, result: Result<()>) {
        match self.0 {
            WaiterKind::Barrier(ticket) => ticket.finish(result),
            WaiterKind::Caller(caller) => _ = caller.send(result),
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

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use futures_util::FutureExt;
    use onbook_protocol::Error;

    use super::*;
    use crate::{fixtures::TestMailbox, mailbox::Command, tenant::barrier};

    fn started(waiter: &'static str) -> Convergence<&'static str> {
        let mut convergence = Convergence::IDLE;
        convergence.request(RefreshKind::Follow, Some(waiter));
        convergence.start().unwrap();
        convergence
    }

    /// Moves the round on, and returns the agent that is then refreshing.
    fn step(convergence: &mut Convergence<&str>, agents: &[u64]) -> Option<AgentId> {
        convergence.advance(Ok(()), agents.iter().copied().map(AgentId::at));
        convergence.running()?.agent
    }

    #[test]
    fn one_round_runs_at_a_time() {
        let mut convergence = started("first");
        convergence.request(RefreshKind::Follow, Some("second"));
        assert!(convergence.start().is_none());

        let finished = convergence.advance(Ok(()), [].into_iter()).unwrap();
        assert_eq!(finished.waiters, ["first"]);
        assert_eq!(convergence.start().unwrap().waiters, ["second"]);
    }

    #[test]
    fn requests_during_a_round_merge_into_one_round_of_the_strongest_kind() {
        let mut convergence = started("first");
        convergence.request(RefreshKind::Rebind, Some("second"));
        convergence.request(RefreshKind::Reload, None);
        convergence.request(RefreshKind::Follow, Some("third"));
        assert_eq!(convergence.running().unwrap().kind, RefreshKind::Follow);
        step(&mut convergence, &[]);

        let next = convergence.start().unwrap();
        assert_eq!(next.kind, RefreshKind::Reload);
        assert_eq!(next.waiters, ["second", "third"]);
        step(&mut convergence, &[]);
        assert!(convergence.start().is_none());
    }

    #[test]
    fn a_round_refreshes_every_agent_oldest_first_as_they_come_and_go() {
        let mut convergence = started("waiter");
        let steps: [(&[u64], _); 4] =
            [(&[0, 3, 5], Some(0)), (&[0, 5], Some(5)), (&[0, 9], Some(9)), (&[0, 9], None)];
        for (agents, next) in steps {
            assert_eq!(step(&mut convergence, agents), next.map(AgentId::at), "{agents:?}");
        }
    }

    #[test]
    fn a_round_goes_on_after_a_failure_and_reports_the_first() {
        let mut convergence = started("waiter");
        let agents = || [0, 3, 5].map(AgentId::at).into_iter();
        for result in [Ok(()), Err(Error::invalid("first")), Err(Error::invalid("second"))] {
            assert!(convergence.advance(result, agents()).is_none());
        }
        assert_eq!(
            convergence.advance(Ok(()), agents()).unwrap().result,
            Err(Error::invalid("first"))
        );
    }

    #[tokio::test]
    async fn a_caller_gets_the_result_unless_the_session_closes() {
        let far = Instant::now() + Duration::from_secs(3600);
        let (waiter, round) = RoundWaiter::until(far);
        waiter.finish(Err(Error::invalid("failed")));
        assert_eq!(round.now_or_never(), Some(Some(Err(Error::invalid("failed")))));

        let (waiter, round) = RoundWaiter::until(far);
        drop(waiter);
        assert_eq!(round.now_or_never(), Some(None));
    }

    /// Fails a wait that has no timeout of its own, which would otherwise hang the test.
    async fn bounded<T>(wait: impl Future<Output = T>) -> T {
        tokio::time::timeout(Duration::from_secs(30), wait).await.expect("the wait has no timeout")
    }

    #[tokio::test]
    async fn a_callers_wait_times_out() {
        let (_waiter, round) = RoundWaiter::until(Instant::now());
        assert_eq!(bounded(round).await, None);
    }

    #[tokio::test]
    async fn the_barriers_wait_times_out_and_the_session_is_still_asked() {
        let mut session = TestMailbox::new();
        let address: Arc<dyn barrier::LiveSession> = session.address.clone();
        let result = bounded(barrier::run(vec![address], Instant::now())).await;
        assert_eq!(result.late, ["s1"]);
        assert!(matches!(session.take(), Some(Command::Converge(_, Some(it))) if it.is_barrier()));
    }
}
