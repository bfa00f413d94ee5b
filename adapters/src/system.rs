//! The machine's clock and randomness.

use jiff::{Timestamp, tz::TimeZone};
use onbook_actors::ports::{Clock, Ids};
use onbook_protocol::{Moment, SessionId};
use uuid::Uuid;

/// The machine's clock, in its time zone.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SystemClock;

impl SystemClock {
    /// The clock. The time zone is not looked up until it is first read.
    pub fn new() -> Self {
        Self
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        let now = Timestamp::now();
        // jiff keeps the zone for some minutes, so this is cheap and still follows a change.
        Moment::new(now.as_millisecond(), TimeZone::system().to_offset(now).seconds())
    }
}

/// Ids from the operating system's randomness.
#[derive(Clone, Copy, Debug, Default)]
pub struct RandomIds;

impl Ids for RandomIds {
    /// Milliseconds, then 80 random bits. A version 7 UUID would spend some of those bits on a
    /// counter, which could be guessed from a neighbouring id.
    fn session(&self) -> SessionId {
        let time = u128::from(Timestamp::now().as_millisecond().unsigned_abs());
        SessionId::from_bits(time << 80 | random_bits() >> 16)
    }

    fn random(&self) -> u64 {
        random_bits() as u64
    }
}

/// 96 bits: the two ends of a random UUID, clear of the version and variant in its middle.
fn random_bits() -> u128 {
    let bits = Uuid::new_v4().as_u128();
    (bits >> 80) << 48 | bits & ((1 << 48) - 1)
}
