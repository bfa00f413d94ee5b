//! Decides when a failed request is tried again, and on which model.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    config::Settings,
    ports::{Failure, ModelError},
};

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const ATTEMPTS_BEFORE_FALLBACK: u32 = 2;
/// A model that needs a longer wait than this gives way to a fallback at once.
const WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(5);
/// The bounds for a server that has never accepted a connection.
const UNREACHABLE_RETRIES: u32 = 3;
const UNREACHABLE_TIME_LIMIT: Duration = Duration::from_secs(3);

pub struct Retries {
    /// The model in use: 0 is the first choice, and its fallbacks follow. A fallback that has taken
    /// over keeps the rest of the turn, and so its prompt cache.
    pub model: usize,
    allowed: u32,
    time_limit: Duration,
    /// When the request first failed or had to wait.
    since: Option<Instant>,
    /// By model. `None` for one that this request has not tried.
    tried: Vec<Option<TriedModel>>,
}

#[derive(Clone, Copy)]
struct TriedModel {
    failures: u32,
    /// `None` once it is not worth another attempt.
    ready_at: Option<Instant>,
    /// Whether the history would have to be compacted for it, so that it comes last.
    is_too_small: bool,
}

/// What a decision to try again depends on.
#[derive(Clone, Copy, Debug)]
pub struct RetryContext {
    /// How many models there are to choose from.
    pub models: usize,
    pub now: Instant,
    pub random: u64,
}

impl Retries {
    pub fn new(settings: &Settings) -> Self {
        Self {
            model: 0,
            allowed: settings.model_retries.unwrap_or(u32::MAX),
            time_limit: settings.model_retry_time,
            since: None,
            tried: Vec::new(),
        }
    }

    /// Starts a new request.
    pub fn reset(&mut self) {
        self.since = None;
        self.tried.clear();
    }

    /// Whether this request has neither failed nor waited yet.
    pub fn is_first(&self) -> bool {
        self.since.is_none()
    }

    /// The wait before the next attempt, or `None` to give up. If the server asks for a longer wait
    /// than is left, the request fails rather than being sent early.
    pub fn after_failure(&mut self, error: &ModelError, context: RetryContext) -> Option<Duration> {
        let earlier = self.failures();
        let (allowed, time_limit) = match error.failure {
            Failure::Transient { .. } => (self.allowed, self.time_limit),
            Failure::Unreachable => {
                (self.allowed.min(UNREACHABLE_RETRIES), self.time_limit.min(UNREACHABLE_TIME_LIMIT))
            }
            _ => (0, Duration::ZERO),
        };
        let left = time_limit.saturating_sub(context.now - *self.since.get_or_insert(context.now));
        let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(earlier)).min(LONGEST_WAIT);
        let backoff = (backoff - share_of(backoff / 2, context.random)).min(left);
        let wait = error.retry_after().unwrap_or_default().max(backoff);
        let may_retry = earlier < allowed && !left.is_zero() && wait <= left;
        self.choose(earlier + 1, may_retry.then_some(wait), context)
    }

    /// The same for an attempt that was not made, because other turns have found the endpoint failing.
    pub fn after_pause(&mut self, wait: Duration, context: RetryContext) -> Option<Duration> {
        let left =
            self.time_limit.saturating_sub(context.now - *self.since.get_or_insert(context.now));
        // The jitter spreads the waiting turns out when the endpoint recovers.
        let jittered = wait + share_of(wait.min(Duration::from_secs(1)), context.random);
        self.choose(self.failures(), (wait <= left).then_some(jittered), context)
    }

    /// The same for an attempt that was not made, because the history does not fit the fallback.
    pub fn after_misfit(&mut self, context: RetryContext) -> Option<Duration> {
        self.note(
            TriedModel { failures: 0, ready_at: Some(context.now), is_too_small: true },
            context.models,
        );
        self.switch(context.now)
    }

    /// Whether the model in use is a fallback, and another that the history may fit is worth an attempt.
    pub fn has_alternative(&self) -> bool {
        let is_usable =
            |it: &Option<TriedModel>| it.is_none_or(|it| it.ready_at.is_some() && !it.is_too_small);
        self.model > 0
            && self.tried.iter().enumerate().any(|(index, it)| index != self.model && is_usable(it))
    }

    fn failures(&self) -> u32 {
        self.tried.get(self.model).copied().flatten().map_or(0, |tried| tried.failures)
    }

    /// Stays with the model, else takes one that is untried, else the one that is ready first.
    fn choose(
        &mut self,
        failures: u32,
        wait: Option<Duration>,
        context: RetryContext,
    ) -> Option<Duration> {
        let RetryContext { models, now, .. } = context;
        let ready_at = wait.map(|wait| now + wait);
        self.note(TriedModel { failures, ready_at, is_too_small: false }, models);

        let latest = self.since.unwrap_or(now) + WAIT_BEFORE_FALLBACK;
        if failures < ATTEMPTS_BEFORE_FALLBACK && ready_at.is_some_and(|at| at <= latest) {
            return wait;
        }
        self.switch(now)
    }

    fn note(&mut self, tried: TriedModel, models: usize) {
        self.tried.resize(models.max(self.model + 1), None);
        self.tried[self.model] = Some(tried);
    }

    fn switch(&mut self, now: Instant) -> Option<Duration> {
        if let Some(untried) = self.tried.iter().position(Option::is_none) {
            self.model = untried;
            return Some(Duration::ZERO);
        }
        let usable = self.tried.iter().enumerate();
        let (_, ready_at, model) = usable
            .filter_map(|(index, it)| Some(((*it)?.is_too_small, (*it)?.ready_at?, index)))
            .min()?;
        self.model = model;
        Some(ready_at - now)
    }
}

fn share_of(whole: Duration, random: u64) -> Duration {
    whole.mul_f64((random % 1000) as f64 / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails every attempt, and returns the model and the time in seconds of each one after the first.
    fn attempts(settings: &Settings, failures: &[Failure], random: u64) -> Vec<(usize, f64)> {
        let mut retries = Retries::new(settings);
        let start = Instant::now();
        let mut context = RetryContext { models: failures.len(), now: start, random };
        let mut attempts = Vec::new();
        while let Some(wait) =
            retries.after_failure(&ModelError::new(failures[retries.model], "no"), context)
        {
            context.now += wait;
            attempts.push((retries.model, (context.now - start).as_millis() as f64 / 1000.0));
        }
        attempts
    }

    fn transient(seconds: Option<u64>) -> Failure {
        Failure::Transient { retry_after: seconds.map(Duration::from_secs) }
    }

    #[test]
    fn the_wait_doubles_with_jitter_until_two_minutes_have_passed() {
        let steady = attempts(&Settings::default(), &[transient(None)], 0);
        assert_eq!(steady[..3], [(0, 0.2), (0, 0.6), (0, 1.4)]);
        assert_eq!(steady.last(), Some(&(0, 120.0)));
        assert!(steady.len() < 20);
        assert_eq!(attempts(&Settings::default(), &[transient(None)], 500)[0], (0, 0.15));
    }

    #[test]
    fn a_servers_wait_is_obeyed_within_the_two_minutes() {
        let cases: [(_, &[_]); 3] =
            [(50, &[(0, 50.0), (0, 100.0)]), (110, &[(0, 110.0)]), (u64::MAX, &[])];
        for (seconds, expected) in cases {
            assert_eq!(attempts(&Settings::default(), &[transient(Some(seconds))], 0), expected);
        }
    }

    #[test]
    fn a_count_of_retries_and_an_unreachable_server_end_it_sooner() {
        let counted = Settings { model_retries: Some(2), ..Settings::default() };
        assert_eq!(attempts(&counted, &[transient(None)], 0).len(), 2);
        assert_eq!(
            attempts(&Settings::default(), &[Failure::Unreachable], 0).last(),
            Some(&(0, 1.4))
        );
        assert_eq!(attempts(&Settings::default(), &[Failure::Permanent], 0), []);
    }

    #[test]
    fn a_fallback_takes_over_after_two_attempts_or_when_the_second_would_not_help() {
        let cases: [(_, &[_]); 3] = [
            (transient(None), &[(0, 0.2), (1, 0.2)]),
            (transient(Some(30)), &[(1, 0.0)]),
            (Failure::Permanent, &[(1, 0.0)]),
        ];
        for (failure, expected) in cases {
            let made = attempts(&Settings::default(), &[failure, transient(None)], 0);
            assert_eq!(made[..expected.len()], *expected, "{failure:?}");
        }
    }

    #[test]
    fn a_broken_fallback_does_not_end_the_wait_for_the_first_choice() {
        let made = attempts(&Settings::default(), &[transient(None), Failure::Permanent], 0);
        assert_eq!(made.iter().filter(|(model, _)| *model == 1).count(), 1);
        assert_eq!(made.last(), Some(&(0, 120.0)));
    }

    #[test]
    fn a_pause_counts_toward_the_time_and_not_toward_the_retries() {
        let mut retries = Retries::new(&Settings { model_retries: Some(1), ..Settings::default() });
        let mut context = RetryContext { models: 1, now: Instant::now(), random: 0 };
        let mut pauses = 0;
        while let Some(wait) = retries.after_pause(Duration::from_secs(2), context) {
            context.now += wait;
            pauses += 1;
        }
        assert_eq!(pauses, 60);
    }
}
