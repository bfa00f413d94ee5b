//! A pool of sessions for a steady load.

use std::{
    mem,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{session::BenchSession, tenant::BenchTenant};
use crate::bench::{error::BenchResult, script::Pacing};

/// A session is replaced after this many turns, so that requests do not grow with the run's length.
const TURNS_PER_SESSION: usize = 50;

/// A fixed number of slots, each with a session that takes one turn at a time.
pub struct SessionPool<'a> {
    tenant: &'a BenchTenant,
    /// Each slot's session, and its count of turns.
    slots: Vec<Mutex<(BenchSession<'a>, usize)>>,
}

impl<'a> SessionPool<'a> {
    pub async fn new(tenant: &'a BenchTenant, count: usize) -> BenchResult<Self> {
        let sessions = BenchSession::create_many(tenant, count).await?.into_iter().enumerate();
        // The counts start staggered, so that the sessions are not all replaced at once.
        let slots =
            sessions.map(|(index, session)| Mutex::new((session, index % TURNS_PER_SESSION)));
        Ok(Self { tenant, slots: slots.collect() })
    }

    /// Takes a turn in slot `index`, modulo the pool's size. Returns the time from `due` to the
    /// turn's end.
    pub async fn turn(&self, index: usize, pacing: Pacing, due: Instant) -> BenchResult<Duration> {
        let (session, turns) = &mut *self.slots[index % self.slots.len()].lock().await;
        session.turn(pacing).await?;
        let time = due.elapsed();
        *turns += 1;
        if *turns % TURNS_PER_SESSION == 0 {
            let new = BenchSession::create(self.tenant).await?;
            mem::replace(session, new).unload().await?;
        }
        Ok(time)
    }
}
