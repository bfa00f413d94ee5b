//! Lets the turns that share a failing model endpoint back off together.
//!
//! While an endpoint fails, one request at a time is let through to test it. The first answer ends
//! the pause for all.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use onbook_protocol::{Fingerprint, ModelFailure};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ports::Model;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
/// This also bounds how long one request that always fails can delay the others.
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);
/// An outage that nobody has tested for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct SharedBackoff {
    /// Locked because the turns of all tenants, on all workers, may share an endpoint.
    outages: Mutex<BTreeMap<EndpointKey, EndpointOutage>>,
    /// Spares requests the lock while no endpoint is failing.
    has_outages: AtomicBool,
}

/// A server, a key and a model. Rate limits apply to each model, and a fallback is often on the
/// same server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndpointKey(u64, u64);

struct EndpointOutage {
    since: Instant,
    /// The end of the wait that the server has asked for.
    not_before: Instant,
    next_test: Instant,
    /// Without the server's message, which may quote another tenant's request.
    failure: ModelFailure,
}

/// Why a request must not be sent yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EndpointPause {
    pub wait: Duration,
    pub failure: ModelFailure,
}

impl EndpointKey {
    pub fn of(model: &dyn Model) -> Option<Self> {
        Some(Self(model.endpoint_id()?, Fingerprint::of(model.name()).0))
    }
}

impl EndpointOutage {
    fn interval(&self, now: Instant) -> Duration {
        ((now - self.since) / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }
}

impl SharedBackoff {
    /// Lets a request go now, or says how long it must wait before it asks again. `true` means that
    /// it is the one that tests a failing endpoint.
    pub fn admit(&self, key: EndpointKey, now: Instant) -> Result<bool, EndpointPause> {
        self.with_outage(key, now, |outage| {
            if now < outage.next_test {
                return Err(EndpointPause {
                    wait: outage.next_test - now,
                    failure: outage.failure,
                });
            }
            outage.next_test = now + outage.interval(now);
            Ok(true)
        })
        .unwrap_or(Ok(false))
    }

    /// Lets another request test the endpoint, because the one that was admitted has not been sent.
    pub fn cancel_test(&self, key: EndpointKey, now: Instant) {
        self.with_outage(key, now, |outage| outage.next_test = outage.not_before.max(now));
    }

    /// Notes a transient failure. A wait of more than `longest_wait` is not passed on to others, since
    /// it would fail them all untried.
    pub fn failed(
        &self,
        key: EndpointKey,
        failure: ModelFailure,
        longest_wait: Duration,
        now: Instant,
    ) {
        let mut outages = self.outages.lock();
        let new = EndpointOutage { since: now, not_before: now, next_test: now, failure };
        let outage = outages.entry(key).or_insert(new);
        let asked = failure.retry_after.filter(|wait| *wait <= longest_wait);
        outage.not_before = outage.not_before.max(now + asked.unwrap_or_default());
        outage.next_test = outage.not_before.max(now + outage.interval(now));
        outage.failure = failure;
        self.has_outages.store(true, Relaxed);
    }

    /// Notes that an answer has begun. That does not shorten a wait that the server has asked for.
    pub fn answered(&self, key: EndpointKey, now: Instant) {
        if self.with_outage(key, now, |outage| now >= outage.not_before) == Some(true) {
            self.outages.lock().remove(&key);
        }
    }

    fn with_outage<T>(
        &self,
        key: EndpointKey,
        now: Instant,
        work: impl FnOnce(&mut EndpointOutage) -> T,
    ) -> Option<T> {
        if !self.has_outages.load(Relaxed) {
            return None;
        }
        let mut outages = self.outages.lock();
        outages.retain(|_, outage| now < outage.next_test + FORGET_AFTER);
        self.has_outages.store(!outages.is_empty(), Relaxed);
        outages.get_mut(&key).map(work)
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::FailureKind;

    use super::*;

    const KEY: EndpointKey = EndpointKey(1, 1);
    const SECOND: Duration = Duration::from_secs(1);

    fn fail(backoff: &SharedBackoff, retry_after: Option<Duration>, now: Instant) {
        let failure = ModelFailure::new(FailureKind::RateLimit, Some(429), retry_after);
        backoff.failed(KEY, failure, 120 * SECOND, now);
    }

    #[test]
    fn a_long_outage_gets_a_few_requests_however_many_wait() {
        let backoff = SharedBackoff::default();
        let start = Instant::now();
        let mut sent = 0;
        for millisecond in 0..20_000 {
            let now = start + Duration::from_millis(millisecond);
            if backoff.admit(KEY, now).is_ok() {
                sent += 1;
                fail(&backoff, None, now);
            }
        }
        assert!((10..20).contains(&sent), "{sent}");
        assert!(backoff.admit(EndpointKey(1, 2), start).is_ok());
    }

    #[test]
    fn a_test_that_is_not_sent_delays_nobody() {
        let backoff = SharedBackoff::default();
        let start = Instant::now();
        assert_eq!(backoff.admit(KEY, start), Ok(false));
        fail(&backoff, None, start);
        let now = start + SECOND;
        assert_eq!(backoff.admit(KEY, now), Ok(true));
        assert!(backoff.admit(KEY, now).is_err());
        backoff.cancel_test(KEY, now);
        assert_eq!(backoff.admit(KEY, now), Ok(true));
    }

    #[test]
    fn an_answer_ends_the_pause_unless_the_server_has_asked_for_a_wait() {
        for (retry_after, is_over) in [(None, true), (Some(10 * SECOND), false)] {
            let backoff = SharedBackoff::default();
            let now = Instant::now();
            fail(&backoff, retry_after, now);
            assert!(backoff.admit(KEY, now).is_err());
            backoff.answered(KEY, now);
            assert_eq!(backoff.admit(KEY, now).is_ok(), is_over);
        }
    }

    #[test]
    fn a_servers_wait_is_passed_on_unless_it_is_zero_or_no_turn_could_outlast_it() {
        let cases = [(100, 100 * SECOND), (0, SHORTEST_INTERVAL), (u64::MAX, SHORTEST_INTERVAL)];
        for (seconds, expected) in cases {
            let backoff = SharedBackoff::default();
            let now = Instant::now();
            fail(&backoff, Some(Duration::from_secs(seconds)), now);
            assert_eq!(backoff.admit(KEY, now).unwrap_err().wait, expected);
        }
    }
}
