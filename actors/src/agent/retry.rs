//! Decides whether, and when, a failed request is tried again.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The most that one request may wait between all its attempts.
const TOTAL_WAIT: Duration = Duration::from_secs(120);

pub struct Retries {
    allowed: u32,
    used: u32,
    waited: Duration,
}

impl Retries {
    pub fn new(allowed: u32) -> Self {
        Self { allowed, used: 0, waited: Duration::ZERO }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.allowed);
    }

    /// The wait before the next attempt, or `None` to give up. If the server asks for a
    /// longer wait than is allowed, the request fails rather than being sent early.
    pub fn next(&mut self, hint: Option<Duration>, random: u64) -> Option<Duration> {
        let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.used)).min(LONGEST_WAIT);
        let jittered = backoff.mul_f64(0.5 + (random % 1000) as f64 / 2000.0);
        let wait = hint.unwrap_or(jittered);
        self.used += 1;
        self.waited = self.waited.saturating_add(wait);
        (self.used <= self.allowed && wait <= LONGEST_WAIT && self.waited <= TOTAL_WAIT)
            .then_some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sane_hints_are_obeyed_only_until_they_add_up_to_the_total() {
        let (mut retries, hint) = (Retries::new(u32::MAX), Duration::from_secs(50));
        let waits = [(); 3].map(|()| retries.next(Some(hint), 0));
        assert_eq!(waits, [Some(hint), Some(hint), None]);
    }

    #[test]
    fn the_wait_starts_at_200_ms_and_doubles_less_a_share_of_up_to_half() {
        for random in [0, 500, 999, u64::MAX] {
            let mut retries = Retries::new(3);
            for full in [200, 400, 800].map(Duration::from_millis) {
                let wait = retries.next(None, random).unwrap();
                assert!((full / 2..=full).contains(&wait), "{wait:?} of {full:?}");
            }
            assert_eq!(retries.next(None, random), None);
            retries.reset();
            assert!(retries.next(None, random).unwrap() <= Duration::from_millis(200));
        }
        assert_ne!(Retries::new(1).next(None, 0), Retries::new(1).next(None, 500));
    }

    #[test]
    fn a_hint_replaces_the_wait_unless_it_passes_a_minute() {
        for (seconds, is_obeyed) in [(0, true), (60, true), (61, false), (u64::MAX, false)] {
            let hint = Duration::from_secs(seconds);
            assert_eq!(Retries::new(3).next(Some(hint), 0), is_obeyed.then_some(hint));
        }
    }
}
