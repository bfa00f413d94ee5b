//! The wall clock, ids and random numbers.

use onbook::{Moment, SessionId};
use onbook_actors::ports::{Clock, Ids};
use tokio::time::Instant;

use super::FakePorts;
use crate::world::{unique_number, world};

/// Ten seconds before midnight.
const START_MS: i64 = 1_798_243_190_000;

/// Follows tokio's paused clock, and can also jump.
pub struct WallClock {
    start: Instant,
    /// When it jumped, and by how many milliseconds.
    jumps: Vec<(Instant, i64)>,
}

impl WallClock {
    pub fn new() -> Self {
        Self { start: Instant::now(), jumps: Vec::new() }
    }

    /// A jump shows from the next tick on, so that each instant has one date.
    pub fn jump(&mut self, ms: i64) {
        self.jumps.push((Instant::now(), ms));
    }

    pub fn now(&self) -> Moment {
        let now = Instant::now();
        let jumped: i64 = self.jumps.iter().filter(|(at, _)| *at < now).map(|(_, ms)| ms).sum();
        Moment::new(START_MS + (now - self.start).as_millis() as i64 + jumped, 0)
    }
}

impl Clock for FakePorts {
    fn now(&self) -> Moment {
        world(|world| world.clock.now())
    }
}

impl Ids for FakePorts {
    fn session(&self) -> SessionId {
        format!("s{}", unique_number()).parse().expect("the id is valid")
    }

    fn random(&self) -> u64 {
        world(|world| world.rng.u64(..))
    }
}
