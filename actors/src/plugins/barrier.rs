//! Waits for any number of sessions under one deadline, with no timer or channel for each.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{Error, Result, SessionId};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::ports::BarrierResult;

/// How many sessions are told at a time. Two waves keep the workers and the store both busy, and
/// their memory in the cache; all at once would also put every turn behind them.
const WAVE: usize = 1024;
/// Sessions that take longer are waiting rather than working, and hold no others back.
const WAVE_PATIENCE: Duration = Duration::from_millis(20);

/// A tenant's live sessions.
pub trait Followers: Send + Sync {
    /// Tells each to converge on the current catalog, and hands it a ticket. Wakes nobody.
    fn converge(&self, barrier: &Barrier);
}

#[derive(Default)]
pub struct Barrier(Arc<Shared>);

#[derive(Default)]
struct Shared {
    count: Mutex<Count>,
    emptied: Notify,
    ebbed: Notify,
}

#[derive(Default)]
struct Count {
    /// By ticket. A session is taken out when it reports.
    pending: Vec<Option<SessionId>>,
    remaining: usize,
    /// With so many remaining, the next wave is due.
    ebb: usize,
    converged: usize,
    failed: Vec<(SessionId, Error)>,
}

/// One session's place in a barrier. Dropping it means that the session has left memory, so it
/// will catch up before its next request instead.
pub struct Ticket {
    shared: Arc<Shared>,
    index: usize,
    result: Option<Result<()>>,
}

impl Barrier {
    pub fn ticket(&self, session: SessionId) -> Ticket {
        let mut count = self.0.count.lock();
        count.pending.push(Some(session));
        count.remaining += 1;
        Ticket { shared: self.0.clone(), index: count.pending.len() - 1, result: None }
    }

    /// Calls `tell` with each of `sessions`: at once if they are few, and otherwise in waves.
    pub fn spread<S: 'static>(&self, sessions: Vec<S>, tell: fn(S)) {
        let mut rest = sessions.into_iter();
        rest.by_ref().take(2 * WAVE).for_each(tell);
        if rest.len() == 0 {
            return;
        }
        let shared = self.0.clone();
        actix::spawn(async move {
            while rest.len() > 0 {
                let is_due = {
                    let mut count = shared.count.lock();
                    count.ebb = rest.len() + WAVE;
                    count.remaining <= count.ebb
                };
                if !is_due {
                    let _ = tokio::time::timeout(WAVE_PATIENCE, shared.ebbed.notified()).await;
                }
                rest.by_ref().take(WAVE).for_each(tell);
            }
        });
    }

    /// Waits until every ticket is back or `deadline` has passed.
    pub async fn wait(&self, deadline: Instant) {
        let emptied = async {
            while self.0.count.lock().remaining > 0 {
                self.0.emptied.notified().await;
            }
        };
        let _ = tokio::time::timeout_at(deadline, emptied).await;
    }

    pub fn tally(&self) -> BarrierResult {
        let count = self.0.count.lock();
        let failed =
            count.failed.iter().map(|(session, error)| (session.clone(), error.to_string()));
        let late = count.pending.iter().flatten().cloned().collect();
        BarrierResult { converged: count.converged, late, failed: failed.collect() }
    }
}

impl Ticket {
    pub fn finish(mut self, result: Result<()>) {
        self.result = Some(result);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut count = self.shared.count.lock();
        match (count.pending[self.index].take(), self.result.take()) {
            (_, Some(Ok(()))) => count.converged += 1,
            (Some(session), Some(Err(error))) => count.failed.push((session, error)),
            _ => {}
        }
        count.remaining -= 1;
        if count.remaining == 0 {
            self.shared.emptied.notify_one();
        } else if count.remaining == count.ebb {
            self.shared.ebbed.notify_one();
        }
    }
}
