//! Random choices, all from the run's seed.

use std::time::Duration;

use crate::world::world;

/// A number below `bound`.
pub fn below(bound: usize) -> usize {
    world(|world| world.rng.u32(..bound as u32) as usize)
}

pub fn one_in(odds: usize) -> bool {
    below(odds) == 0
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}

pub fn millis_below(bound: usize) -> Duration {
    Duration::from_millis(below(bound) as u64)
}
