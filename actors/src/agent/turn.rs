//! A turn as a state machine. [`Turn::advance`] is its transition function, and does no I/O.

use std::{fmt::Display, mem, time::Duration};

use onbook_protocol::{Error, ErrorCode, OnStale, Result, StopReason, Text, Warning, WarningCode};

use super::{
    compaction::{Summariser, SummaryProgress},
    prune::PruneCause,
    retry::Retries,
    turn_state::{CatalogWait, CompactionStage, ModelReply, RequestOptions, TurnEvent, TurnState},
};
use crate::{
    config::Settings,
    mailbox::{Rejection, TurnKind, refresh_failed},
    ports::{Failure, ModelError},
};

pub struct Turn {
    pub state: TurnState,
    /// The text of the last answer.
    pub text: Text,
    steps_left: usize,
    was_continued: bool,
    /// Each step may compact once before its request, and once after an overflow.
    may_compact_early: bool,
    may_compact_after_overflow: bool,
    compaction: Option<(CompactionCause, Option<Box<Summariser>>)>,
    retries: Retries,
    freshness: Freshness,
    may_update_tools: bool,
    on_stale: OnStale,
    convergence_timeout: Duration,
    /// What the transition that is being made has to announce.
    warning: Option<Warning>,
}

#[derive(Debug, PartialEq)]
enum CompactionCause {
    Manual,
    NearWindow,
    /// With the provider's message.
    Overflow(String),
}

/// How far a request has got in waiting for the catalog.
#[derive(Clone, Copy, PartialEq)]
enum Freshness {
    Unchecked,
    /// A round has run since the request began.
    Refreshed,
    /// It goes ahead even if it is behind. That has been announced.
    Stale,
}

impl Turn {
    pub fn new(kind: &TurnKind, settings: &Settings) -> Self {
        Self {
            state: TurnState::Starting,
            text: Text::default(),
            steps_left: settings.limits.turn_steps,
            was_continued: false,
            may_compact_early: true,
            may_compact_after_overflow: true,
            compaction: (*kind == TurnKind::Compact).then_some((CompactionCause::Manual, None)),
            retries: Retries::new(settings.model_retries),
            freshness: Freshness::Unchecked,
            may_update_tools: true,
            on_stale: settings.on_stale,
            convergence_timeout: settings.convergence_timeout,
            warning: None,
        }
    }

    /// Moves to the state that follows `event`, and returns any warning to raise.
    /// `refresh_failure` is why the agent's last refresh failed, if it did.
    pub fn advance(
        &mut self,
        event: TurnEvent,
        refresh_failure: Option<&Error>,
    ) -> Option<Warning> {
        use TurnEvent::*;
        use TurnState::*;

        self.state = match (mem::replace(&mut self.state, Starting), event) {
            (Ending(result), _) => Ended(result),
            (_, Cancelled) => end(Ok(StopReason::Cancelled)),

            (AwaitingCatalog(wait), event) => self.after_catalog_wait(wait, event),
            (_, Failed(error)) => self.fail(error),

            (Starting, Done) if self.compaction.is_some() => self.compact(CompactionCause::Manual),
            (Starting, Done) => self.next_step(),
            (Preparing { .. } | UpdatingTools, Done) => self.request(),
            (Requesting(options), Done) => Streaming { is_step: options.summary.is_none() },
            (Requesting(_), Rejected { why, is_late }) => {
                self.after_rejection(why, is_late, refresh_failure)
            }
            (Streaming { is_step: true }, Answered(reply)) => self.after_answer(reply),
            (Streaming { is_step: false }, Answered(reply)) => self.after_summary(reply),
            (Streaming { .. }, ModelFailed { error, jitter }) => {
                self.after_model_error(error, jitter)
            }
            (BackingOff(_), Done) => self.attempt(),

            (Pruning(_), Done) => self.new_request(),
            (Pruning(PruneCause::Overflow(message)), Nothing) => {
                self.fail(overflow_error(&message))
            }
            (Pruning(PruneCause::Refused(error)), Nothing)
                if error.failure == Failure::TooLarge =>
            {
                self.after_overflow(error.message)
            }
            (Pruning(PruneCause::Refused(error)), Nothing) => self.fail(model_error(error)),

            (Compacting(CompactionStage::Begin { .. }), CompactionPlanned(summariser)) => {
                self.compaction =
                    self.compaction.take().map(|(cause, _)| (cause, Some(summariser)));
                self.new_request()
            }
            (Compacting(CompactionStage::Begin { .. }), Nothing) => self.after_compaction(false),
            (Compacting(CompactionStage::Finish { .. }), Done) => self.after_compaction(true),

            (RunningTools, CallsWaiting) => Waiting,
            (Waiting, Done) => RunningTools,
            (RunningTools, Done) => self.next_step(),
            (RunningTools, StoppedByHook) | (Stopping { .. }, Done) => end(Ok(StopReason::EndTurn)),
            (Stopping { .. }, ContinuedByHook) => {
                self.was_continued = true;
                self.next_step()
            }
            (Retracting, Done) => end(Ok(StopReason::Refusal)),
            _ => end(Err(unexpected_state())),
        };
        self.warning.take()
    }

    fn next_step(&mut self) -> TurnState {
        let Some(steps_left) = self.steps_left.checked_sub(1) else {
            return end(Ok(StopReason::MaxSteps));
        };
        self.steps_left = steps_left;
        self.may_compact_early = true;
        self.may_compact_after_overflow = true;
        self.new_request()
    }

    fn new_request(&mut self) -> TurnState {
        self.retries.reset();
        self.attempt()
    }

    /// Every attempt is prepared again, so a retry has the newest catalog too.
    fn attempt(&mut self) -> TurnState {
        self.freshness = Freshness::Unchecked;
        self.may_update_tools = true;
        TurnState::Preparing { is_step: self.summariser().is_none() }
    }

    fn request(&mut self) -> TurnState {
        TurnState::Requesting(RequestOptions {
            summary: self.summariser().map(Summariser::next_request),
            allow_stale: self.freshness == Freshness::Stale,
            may_compact: self.may_compact_early,
            may_update_tools: self.may_update_tools,
        })
    }

    fn after_rejection(
        &mut self,
        why: Rejection,
        is_late: bool,
        refresh_failure: Option<&Error>,
    ) -> TurnState {
        match (why, refresh_failure) {
            (Rejection::Behind(known), Some(cause)) if self.freshness == Freshness::Refreshed => {
                TurnState::AwaitingCatalog(CatalogWait::Repair(known, cause.clone()))
            }
            (Rejection::Behind(_), _) if is_late => self.after_timeout(Self::request),
            (Rejection::Behind(_), _) => TurnState::AwaitingCatalog(CatalogWait::Round),
            (Rejection::CatalogMoved(known), _) => {
                TurnState::AwaitingCatalog(CatalogWait::Sync(known))
            }
            (Rejection::ToolsOutdated, _) if is_late && self.freshness != Freshness::Stale => {
                self.after_timeout(Self::update_tools)
            }
            (Rejection::ToolsOutdated, _) => self.update_tools(),
            (Rejection::NearWindow, _) => self.compact(CompactionCause::NearWindow),
            (Rejection::Cancelled, _) => end(Ok(StopReason::Cancelled)),
            (Rejection::GoalChanged, _) => end(Err(unexpected_state())),
        }
    }

    /// Even a request with a stale prompt gets the newest hooks and servers, but only once.
    fn update_tools(&mut self) -> TurnState {
        self.may_update_tools = self.freshness != Freshness::Stale;
        TurnState::UpdatingTools
    }

    fn after_catalog_wait(&mut self, wait: CatalogWait, event: TurnEvent) -> TurnState {
        match (wait, event) {
            (wait, TurnEvent::Done) => {
                let is_round = wait == CatalogWait::Round;
                self.freshness = if is_round { Freshness::Refreshed } else { Freshness::Unchecked };
                self.request()
            }
            // The agent has already warned of its failed refresh.
            (CatalogWait::Repair(_, cause), _) => self.go_stale(&cause, None, Self::request),
            (_, TurnEvent::Failed(cause)) => {
                self.go_stale(&cause, Some(refresh_failed(&cause)), Self::request)
            }
            _ => self.after_timeout(Self::request),
        }
    }

    fn after_timeout(&mut self, then: fn(&mut Self) -> TurnState) -> TurnState {
        let cause = format!(
            "the latest plugin change had not arrived after {:?}",
            self.convergence_timeout
        );
        let message = format!("going on with the last good system prompt: {cause}");
        let warning = Warning::new(WarningCode::ConvergenceTimeout, message);
        self.go_stale(&Error::new(ErrorCode::Busy, cause), Some(warning), then)
    }

    fn go_stale(
        &mut self,
        cause: &Error,
        warning: Option<Warning>,
        then: fn(&mut Self) -> TurnState,
    ) -> TurnState {
        if self.on_stale == OnStale::Fail {
            return self.fail(stale_request(cause, advice(cause)));
        }
        self.warning = warning;
        self.freshness = Freshness::Stale;
        then(self)
    }

    fn after_answer(&mut self, reply: ModelReply) -> TurnState {
        self.text = reply.text;
        match reply.stop {
            _ if reply.has_calls => TurnState::RunningTools,
            StopReason::EndTurn if reply.owes_answer => self.next_step(),
            StopReason::EndTurn => {
                TurnState::Stopping { answer: self.text.clone(), again: self.was_continued }
            }
            StopReason::Refusal => TurnState::Retracting,
            stop => end(Ok(stop)),
        }
    }

    fn after_model_error(&mut self, error: ModelError, jitter: u64) -> TurnState {
        if self.summariser().is_some_and(|summariser| summariser.recover_from(error.failure)) {
            return self.new_request();
        }
        let is_step = self.summariser().is_none();
        match error.failure {
            Failure::Overflow if is_step => self.after_overflow(error.message),
            Failure::Overflow => self.fail(overflow_error(&error.message)),
            Failure::TooLarge | Failure::BadMedia | Failure::BadSeal if is_step => {
                TurnState::Pruning(PruneCause::Refused(error))
            }
            Failure::Transient { retry_after } => {
                let Some(wait) = self.retries.next(retry_after, jitter) else {
                    return self.fail(model_error(error));
                };
                let message = format!("trying again in {wait:.1?}: {error}");
                self.warning = Some(Warning::new(WarningCode::ModelRetry, message));
                TurnState::BackingOff(wait)
            }
            _ => self.fail(model_error(error)),
        }
    }

    fn after_overflow(&mut self, message: String) -> TurnState {
        if mem::take(&mut self.may_compact_after_overflow) {
            return self.compact(CompactionCause::Overflow(message));
        }
        TurnState::Pruning(PruneCause::Overflow(message))
    }

    fn compact(&mut self, cause: CompactionCause) -> TurnState {
        let is_manual = cause == CompactionCause::Manual;
        self.may_compact_early = false;
        self.compaction = Some((cause, None));
        TurnState::Compacting(CompactionStage::Begin { is_manual })
    }

    fn after_summary(&mut self, reply: ModelReply) -> TurnState {
        let Some((cause, Some(summariser))) = &mut self.compaction else {
            return end(Err(unexpected_state()));
        };
        if reply.stop == StopReason::Cancelled {
            return end(Ok(StopReason::Cancelled));
        }
        let text = if reply.stop == StopReason::Refusal { "" } else { &reply.text };
        match summariser.accept(text, reply.has_calls) {
            Ok(SummaryProgress::NeedsRequest) => self.new_request(),
            Ok(SummaryProgress::Complete { summary, through }) => {
                let is_manual = *cause == CompactionCause::Manual;
                TurnState::Compacting(CompactionStage::Finish { is_manual, summary, through })
            }
            Err(error) => self.fail(error),
        }
    }

    fn after_compaction(&mut self, has_compacted: bool) -> TurnState {
        match self.compaction.take() {
            Some((CompactionCause::Manual, _)) => end(Ok(StopReason::EndTurn)),
            // A file may cost far more tokens than its size suggests.
            Some((CompactionCause::Overflow(message), _)) if !has_compacted => {
                TurnState::Pruning(PruneCause::Overflow(message))
            }
            _ => self.new_request(),
        }
    }

    /// A compaction that fails before a request does not end the turn, since the request may fit.
    fn fail(&mut self, error: Error) -> TurnState {
        if let Some((CompactionCause::NearWindow, _)) = self.compaction.take() {
            self.warning = Some(Warning::new(WarningCode::CompactionFailed, error.to_string()));
            return self.new_request();
        }
        end(Err(error))
    }

    fn summariser(&mut self) -> Option<&mut Summariser> {
        self.compaction.as_mut()?.1.as_deref_mut()
    }
}

/// Cancels and failures go through `Ending`, which notifies hooks. A prompt refused by a hook does not.
fn end(result: Result<StopReason>) -> TurnState {
    match &result {
        Ok(StopReason::Cancelled) => TurnState::Ending(result),
        Err(error) if error.code() != ErrorCode::Forbidden => TurnState::Ending(result),
        _ => TurnState::Ended(result),
    }
}

fn model_error(error: ModelError) -> Error {
    Error::new(ErrorCode::ModelError, error.message)
}

fn overflow_error(refusal: &str) -> Error {
    let message = format!(
        "compaction cannot make the request fit the model's context window; shorten the system \
         prompt or the last message ({refusal})"
    );
    Error::new(ErrorCode::LimitExceeded, message)
}

pub fn stale_request(cause: impl Display, advice: &str) -> Error {
    let message =
        format!("the request would be out of date, so it was not sent: {cause}; {advice}");
    Error::new(ErrorCode::StaleBinding, message)
}

fn advice(cause: &Error) -> &'static str {
    match cause.code() {
        ErrorCode::ProfileNotFound => {
            "bring the profile back (a project's needs a reload of the session), or give the \
             session another with `--profile`, the `profile` option or `Session::set_profile`; \
             an agent other than the main one can only be ended"
        }
        ErrorCode::Damaged | ErrorCode::FormatTooNew => "then send the prompt again",
        ErrorCode::LimitExceeded => "correct the profile, or give the session another",
        _ => "send the prompt again",
    }
}

pub fn unexpected_state() -> Error {
    Error::new(ErrorCode::Internal, "internal error: the turn ended in an unexpected state")
}

#[cfg(test)]
mod tests {
    use super::{TurnEvent::*, TurnState::*, *};
    use crate::{
        fixtures::{catalog_id, history, user},
        state::window::ContextSize,
    };

    const STEP: TurnState = Preparing { is_step: true };
    const SUMMARY: TurnState = Preparing { is_step: false };
    const BEGIN: TurnState = Compacting(CompactionStage::Begin { is_manual: false });

    /// Checks the state after each event, and returns the warnings that were raised.
    #[track_caller]
    fn check(
        turn: &mut Turn,
        steps: impl IntoIterator<Item = (TurnEvent, TurnState)>,
    ) -> Vec<WarningCode> {
        let mut warnings = Vec::new();
        for (event, expected) in steps {
            let transition = format!("{event:?} in {:?}", turn.state);
            warnings.extend(turn.advance(event, None).map(|warning| warning.code));
            assert_eq!(turn.state, expected, "{transition}");
        }
        warnings
    }

    /// A turn whose first request is being stored.
    fn requesting(settings: &Settings) -> Turn {
        let mut turn = Turn::new(&TurnKind::Wake, settings);
        check(&mut turn, [(Done, STEP), (Done, Requesting(options()))]);
        turn
    }

    /// Takes a turn from `Preparing` or `Requesting` through one attempt that ends with `event`.
    #[track_caller]
    fn attempt(turn: &mut Turn, event: TurnEvent) -> Option<WarningCode> {
        for _ in 0..if matches!(turn.state, Preparing { .. }) { 2 } else { 1 } {
            turn.advance(Done, None);
        }
        assert!(matches!(turn.state, Streaming { .. }), "{:?}", turn.state);
        turn.advance(event, None).map(|warning| warning.code)
    }

    fn proceeding() -> Settings {
        Settings { on_stale: OnStale::Proceed, ..Settings::default() }
    }

    fn options() -> RequestOptions {
        RequestOptions {
            summary: None,
            allow_stale: false,
            may_compact: true,
            may_update_tools: true,
        }
    }

    fn stale() -> TurnState {
        Requesting(RequestOptions { allow_stale: true, ..options() })
    }

    fn reply(stop: StopReason) -> ModelReply {
        ModelReply { stop, text: "text".into(), has_calls: false, owes_answer: false }
    }

    fn calls() -> TurnEvent {
        Answered(ModelReply { has_calls: true, ..reply(StopReason::EndTurn) })
    }

    fn failed(failure: Failure) -> TurnEvent {
        ModelFailed { error: ModelError::new(failure, "no"), jitter: 0 }
    }

    fn rejected(why: Rejection) -> TurnEvent {
        Rejected { why, is_late: false }
    }

    fn planned() -> TurnEvent {
        let size = ContextSize { fixed: 0, history: 0, counted: None };
        CompactionPlanned(Summariser::new(history([user("old")]), size, 8000).unwrap().into())
    }

    fn failure(turn: &Turn) -> Option<ErrorCode> {
        if let Ending(Err(error)) = &turn.state { Some(error.code()) } else { None }
    }

    #[test]
    fn an_answer_decides_what_follows() {
        let cases = [
            (
                Answered(reply(StopReason::EndTurn)),
                Stopping { answer: "text".into(), again: false },
            ),
            (Answered(ModelReply { owes_answer: true, ..reply(StopReason::EndTurn) }), STEP),
            (calls(), RunningTools),
            (Answered(reply(StopReason::Refusal)), Retracting),
            (Answered(reply(StopReason::MaxTokens)), Ended(Ok(StopReason::MaxTokens))),
            (Answered(reply(StopReason::Cancelled)), Ending(Ok(StopReason::Cancelled))),
        ];
        for (event, expected) in cases {
            let mut turn = requesting(&Settings::default());
            attempt(&mut turn, event);
            assert_eq!(turn.state, expected);
            assert_eq!(turn.text.as_str(), "text");
        }
    }

    #[test]
    fn each_way_to_end_has_its_result_and_hooks_hear_only_of_cancels_and_failures() {
        let error = |code| Error::new(code, "no");
        let cancelled = || Ok(StopReason::Cancelled);
        let cases = [
            (
                Stopping { answer: Text::default(), again: false },
                Done,
                Ended(Ok(StopReason::EndTurn)),
            ),
            (RunningTools, StoppedByHook, Ended(Ok(StopReason::EndTurn))),
            (Retracting, Done, Ended(Ok(StopReason::Refusal))),
            (BackingOff(Duration::MAX), Cancelled, Ending(cancelled())),
            (AwaitingCatalog(CatalogWait::Round), Cancelled, Ending(cancelled())),
            (Requesting(options()), rejected(Rejection::Cancelled), Ending(cancelled())),
            (
                STEP,
                Failed(error(ErrorCode::LimitExceeded)),
                Ending(Err(error(ErrorCode::LimitExceeded))),
            ),
            (STEP, Failed(error(ErrorCode::Forbidden)), Ended(Err(error(ErrorCode::Forbidden)))),
            (Ending(cancelled()), Failed(error(ErrorCode::Internal)), Ended(cancelled())),
            (Waiting, TimedOut, Ending(Err(unexpected_state()))),
        ];
        for (state, event, expected) in cases {
            let mut turn = Turn { state, ..requesting(&Settings::default()) };
            check(&mut turn, [(event, expected)]);
        }
    }

    #[test]
    fn calls_wait_for_approval_and_lead_to_the_next_step_until_the_limit() {
        let mut settings = Settings::default();
        settings.limits.turn_steps = 2;
        let mut turn = requesting(&settings);
        attempt(&mut turn, calls());
        check(&mut turn, [(CallsWaiting, Waiting), (Done, RunningTools), (Done, STEP)]);
        attempt(&mut turn, calls());
        check(&mut turn, [(Done, Ended(Ok(StopReason::MaxSteps)))]);
    }

    #[test]
    fn a_stop_hook_is_told_when_it_has_already_kept_the_turn_going() {
        let mut turn = requesting(&Settings::default());
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        check(&mut turn, [(ContinuedByHook, STEP)]);
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        assert_eq!(turn.state, Stopping { answer: "text".into(), again: true });
    }

    #[test]
    fn a_request_that_is_turned_back_catches_up_and_tries_again() {
        let cases = [
            (Rejection::Behind(catalog_id(2)), AwaitingCatalog(CatalogWait::Round)),
            (
                Rejection::CatalogMoved(catalog_id(2)),
                AwaitingCatalog(CatalogWait::Sync(catalog_id(2))),
            ),
            (Rejection::ToolsOutdated, UpdatingTools),
        ];
        for (why, state) in cases {
            let mut turn = requesting(&Settings::default());
            assert_eq!(
                check(&mut turn, [(rejected(why), state), (Done, Requesting(options()))]),
                []
            );
        }
    }

    #[test]
    fn on_stale_decides_when_the_catalog_does_not_arrive() {
        let cases = || {
            [
                (AwaitingCatalog(CatalogWait::Round), TimedOut, WarningCode::ConvergenceTimeout),
                (
                    AwaitingCatalog(CatalogWait::Sync(catalog_id(1))),
                    TimedOut,
                    WarningCode::ConvergenceTimeout,
                ),
                (
                    AwaitingCatalog(CatalogWait::Sync(catalog_id(1))),
                    Failed(Error::invalid("no")),
                    WarningCode::RefreshFailed,
                ),
                (
                    Requesting(options()),
                    Rejected { why: Rejection::Behind(catalog_id(2)), is_late: true },
                    WarningCode::ConvergenceTimeout,
                ),
            ]
        };
        for (state, event, warning) in cases() {
            let mut turn = Turn { state, ..requesting(&proceeding()) };
            assert_eq!(check(&mut turn, [(event, stale())]), [warning]);
        }
        for (state, event, _) in cases() {
            let mut turn = Turn { state, ..requesting(&Settings::default()) };
            assert_eq!(turn.advance(event, None), None);
            assert_eq!(failure(&turn), Some(ErrorCode::StaleBinding));
        }
    }

    #[test]
    fn a_failed_refresh_is_tried_once_and_then_only_a_newer_catalog_helps() {
        let cause = Error::invalid("no");
        for (event, expected) in [(Done, Requesting(options())), (Nothing, stale())] {
            let mut turn = requesting(&proceeding());
            turn.advance(rejected(Rejection::Behind(catalog_id(2))), Some(&cause));
            assert_eq!(turn.state, AwaitingCatalog(CatalogWait::Round));
            turn.advance(Done, Some(&cause));
            turn.advance(rejected(Rejection::Behind(catalog_id(2))), Some(&cause));
            assert_eq!(
                turn.state,
                AwaitingCatalog(CatalogWait::Repair(catalog_id(2), cause.clone()))
            );
            assert_eq!(check(&mut turn, [(event, expected)]), []);
        }
    }

    #[test]
    fn a_stream_of_changes_cannot_keep_a_late_request_from_starting() {
        let mut turn = requesting(&proceeding());
        let last = RequestOptions { allow_stale: true, may_update_tools: false, ..options() };
        let steps = [
            (Rejected { why: Rejection::ToolsOutdated, is_late: true }, UpdatingTools),
            (Done, Requesting(last)),
        ];
        assert_eq!(check(&mut turn, steps), [WarningCode::ConvergenceTimeout]);
    }

    #[test]
    fn a_retry_is_announced_checks_the_catalog_again_and_is_counted_for_each_request() {
        let transient = || failed(Failure::Transient { retry_after: Some(Duration::from_secs(1)) });
        let mut turn = requesting(&Settings { model_retries: 1, ..proceeding() });
        check(
            &mut turn,
            [(Rejected { why: Rejection::Behind(catalog_id(2)), is_late: true }, stale())],
        );
        assert_eq!(attempt(&mut turn, transient()), Some(WarningCode::ModelRetry));
        assert_eq!(turn.state, BackingOff(Duration::from_secs(1)));
        check(&mut turn, [(Done, STEP), (Done, Requesting(options()))]);

        attempt(&mut turn, calls());
        check(&mut turn, [(Done, STEP)]);
        assert_eq!(attempt(&mut turn, transient()), Some(WarningCode::ModelRetry));
        check(&mut turn, [(Done, STEP)]);
        attempt(&mut turn, transient());
        assert_eq!(failure(&turn), Some(ErrorCode::ModelError));
    }

    #[test]
    fn a_refused_request_is_pruned_and_fails_when_nothing_is_left_to_remove() {
        let model_error = || Ending(Err(Error::new(ErrorCode::ModelError, "no")));
        for (failure, last) in [
            (Failure::BadMedia, model_error()),
            (Failure::BadSeal, model_error()),
            (Failure::TooLarge, BEGIN),
        ] {
            let mut turn = requesting(&Settings::default());
            attempt(&mut turn, failed(failure));
            assert_eq!(turn.state, Pruning(PruneCause::Refused(ModelError::new(failure, "no"))));
            check(&mut turn, [(Done, STEP)]);
            attempt(&mut turn, failed(failure));
            check(&mut turn, [(Nothing, last)]);
        }
    }

    #[test]
    fn an_overflow_compacts_once() {
        let mut turn = requesting(&Settings::default());
        attempt(&mut turn, failed(Failure::Overflow));
        assert_eq!(turn.state, BEGIN);
        check(&mut turn, [(planned(), SUMMARY)]);
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        assert!(matches!(turn.state, Compacting(CompactionStage::Finish { is_manual: false, .. })));
        assert!(turn.text.is_empty());
        check(&mut turn, [(Done, STEP)]);

        attempt(&mut turn, failed(Failure::Overflow));
        assert_eq!(turn.state, Pruning(PruneCause::Overflow("no".to_owned())));
        turn.advance(Nothing, None);
        assert_eq!(failure(&turn), Some(ErrorCode::LimitExceeded));
    }

    #[test]
    fn a_failed_summary_ends_the_turn_unless_the_request_may_still_fit() {
        let failures = || [failed(Failure::Permanent), Answered(reply(StopReason::Refusal))];
        for event in failures() {
            let mut turn = requesting(&Settings::default());
            check(&mut turn, [(rejected(Rejection::NearWindow), BEGIN), (planned(), SUMMARY)]);
            assert_eq!(attempt(&mut turn, event), Some(WarningCode::CompactionFailed));
            check(
                &mut turn,
                [(Done, Requesting(RequestOptions { may_compact: false, ..options() }))],
            );
        }
        for event in failures() {
            let mut turn = requesting(&Settings::default());
            attempt(&mut turn, failed(Failure::Overflow));
            check(&mut turn, [(planned(), SUMMARY)]);
            attempt(&mut turn, event);
            assert_eq!(failure(&turn), Some(ErrorCode::ModelError));
        }
    }

    #[test]
    fn a_compaction_that_was_asked_for_makes_no_step() {
        let begin = || (Done, Compacting(CompactionStage::Begin { is_manual: true }));
        let ended = || Ended(Ok(StopReason::EndTurn));
        let mut turn = Turn::new(&TurnKind::Compact, &Settings::default());
        check(&mut turn, [begin(), (Nothing, ended())]);

        let mut turn = Turn::new(&TurnKind::Compact, &Settings::default());
        check(&mut turn, [begin(), (planned(), SUMMARY)]);
        attempt(&mut turn, Answered(reply(StopReason::MaxTokens)));
        check(&mut turn, [(Done, ended())]);
    }
}
