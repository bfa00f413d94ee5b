//! The barrier: asks every live session to converge, and waits for all of them under one deadline.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{ExemptReason, ExemptSession, Result, SessionId};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use crate::ports::BarrierResult;

/// How many sessions are asked at a time. Two waves keep the workers and the store both busy.
/// Asking all at once would put every turn behind them.
const WAVE: usize = 512;
/// Sessions that take longer are probably waiting for I/O, and must not delay the next wave.
const WAVE_TIMEOUT: Duration = Duration::from_millis(20);

/// A session in memory, as the barrier sees it.
pub trait LiveSession: Send + Sync {
    fn id(&self) -> &SessionId;

    /// Asks the session to run a convergence round and then to finish the ticket.
    fn converge(&self, ticket: Ticket);
}

/// A round's result. `Some` says why the session is exempt from the change.
pub type RoundResult = Result<Option<ExemptReason>>;

/// One session's place in a barrier. A session that is being replayed, or leaves memory, drops its
/// ticket unfinished. It is not counted, and catches up before its next request.
pub struct Ticket {
    index: usize,
    result: Option<RoundResult>,
    barrier: mpsc::UnboundedSender<(usize, Option<RoundResult>)>,
}

impl Ticket {
    pub fn finish(mut self, result: RoundResult) {
        self.result = Some(result);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.barrier.send((self.index, self.result.take()));
    }
}

pub async fn run(sessions: Vec<Arc<dyn LiveSession>>, deadline: Instant) -> BarrierResult {
    let (barrier, mut returned) = mpsc::unbounded_channel();
    let ask = |index: usize| {
        sessions[index].converge(Ticket { index, result: None, barrier: barrier.clone() });
    };
    let mut total = BarrierResult::default();
    let mut has_answered = vec![false; sessions.len()];
    let mut unasked = 0..sessions.len();
    let mut outstanding = 0;
    let mut next_wave = Instant::now();
    let mut answers = Vec::new();
    while outstanding + unasked.len() > 0 {
        if !unasked.is_empty() && (outstanding <= WAVE || Instant::now() >= next_wave) {
            for index in unasked.by_ref().take(WAVE) {
                ask(index);
                outstanding += 1;
            }
            next_wave = Instant::now() + WAVE_TIMEOUT;
            continue;
        }
        let until = if unasked.is_empty() { deadline } else { next_wave.min(deadline) };
        let waited = timeout_at(until, returned.recv_many(&mut answers, WAVE)).await;
        for (index, result) in answers.drain(..) {
            has_answered[index] = true;
            outstanding -= 1;
            match result {
                Some(Ok(None)) => total.converged += 1,
                Some(Ok(Some(reason))) => {
                    total.exempt.add(1, [ExemptSession::new(sessions[index].id().clone(), reason)]);
                }
                Some(Err(why)) => {
                    total.failed.push((sessions[index].id().clone(), why.to_string()))
                }
                None => {}
            }
        }
        if waited.is_err() && until == deadline {
            break;
        }
    }
    // The deadline ends the wait, and not the convergence.
    for index in unasked {
        ask(index);
    }
    let late = sessions.iter().zip(has_answered).filter(|(_, has_answered)| !has_answered);
    BarrierResult { late: late.map(|(session, _)| session.id().clone()).collect(), ..total }
}
