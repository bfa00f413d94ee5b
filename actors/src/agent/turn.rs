//! A turn as a state machine. [`Turn::advance`] is its transition function, and does no I/O.

use std::{fmt::Display, mem, time::Duration};

use onbook_protocol::{Error, ErrorCode, OnStale, Result, StopReason, Text, Warning, WarningCode};

use super::{
    answer_checks::{AnswerChecks, AnswerVerdict, ModelReply},
    compaction::{Summariser, SummaryProgress},
    recovery::{LighterRequestSearch, RefusalCause},
    retry::{Retries, RetryContext},
    turn_state::{
        AttemptOptions, CatalogWait, CompactionKind, CompactionStage, RequestOptions, TurnEvent,
        TurnState,
    },
};
use crate::{
    backoff::EndpointPause,
    config::Settings,
    mailbox::{BegunTurn, Rejection, ResumePoint, TurnKind, refresh_failed},
    output_schema::OutputSchema,
    ports::{Failure, ModelError},
};

/// How often one step may make room after an overflow: by summaries, and then by halving results.
const MAX_OVERFLOWS: usize = 4;

pub struct Turn {
    pub state: TurnState,
    /// The text of the last answer.
    pub text: Text,
    pub checks: AnswerChecks,
    step: usize,
    max_steps: usize,
    was_continued: bool,
    /// Each step may compact once before its request.
    may_compact_early: bool,
    overflows: usize,
    compaction: Option<Box<RunningCompaction>>,
    recovery: Option<Box<LighterRequestSearch>>,
    retries: Retries,
    /// The context of the last failed attempt, for when a search for a lighter request ends.
    retry_context: Option<RetryContext>,
    freshness: Freshness,
    may_update_tools: bool,
    on_stale: OnStale,
    convergence_timeout: Duration,
    /// What the transition that is being made has to announce.
    warning: Option<Warning>,
}

struct RunningCompaction {
    kind: CompactionKind,
    /// The provider's error, if that is the reason.
    overflow: Option<ModelError>,
    summariser: Option<Box<Summariser>>,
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
    pub fn new(kind: &TurnKind, output: Option<OutputSchema>, settings: &Settings) -> Self {
        let manual =
            RunningCompaction { kind: CompactionKind::Manual, overflow: None, summariser: None };
        Self {
            state: TurnState::Starting,
            text: Text::default(),
            checks: AnswerChecks::new(output),
            step: 0,
            max_steps: settings.limits.turn_steps,
            was_continued: false,
            may_compact_early: true,
            overflows: 0,
            compaction: (*kind == TurnKind::Compact).then(|| manual.into()),
            recovery: None,
            retries: Retries::new(settings),
            retry_context: None,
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

            (Starting, Begun(_)) if self.compaction.is_some() => {
                self.compact(CompactionKind::Manual, None)
            }
            (Starting, Begun(begun)) => self.begin(*begun),
            (Preparing(_) | RunningTools, TurnEvent::Suspended { seen }) => {
                TurnState::Suspended { seen }
            }
            (Preparing(_), StepLimit) => end(Ok(StopReason::MaxSteps)),
            (Preparing(_), Paused(pause, context)) => self.after_pause(pause, context),
            (Preparing(_), ModelTooSmall(context)) => self
                .retries
                .after_misfit(context)
                .map_or_else(|| end(Err(unexpected_state())), BackingOff),
            (Preparing(_) | UpdatingTools, Done) => self.request(),
            (Requesting(options), Done) => Streaming { is_step: options.summary.is_none() },
            (Requesting(_), Rejected { why, is_late }) => {
                self.after_rejection(why, is_late, refresh_failure)
            }
            (Streaming { is_step: true }, Answered(reply)) => self.after_answer(reply),
            (Streaming { is_step: false }, Answered(reply)) => self.after_summary(reply),
            (Streaming { .. }, ModelFailed(error, context)) => {
                self.after_model_error(error, context)
            }
            (BackingOff(_), Done) => self.attempt(),
            (FindingSuspects(cause), Suspects(trials)) => {
                self.recovery =
                    Some(LighterRequestSearch::new(cause, trials, self.recovery.as_deref()).into());
                self.next_trial()
            }
            (Correcting { is_last: true, .. }, Done) => end(Ok(StopReason::MaxTokens)),
            (Correcting { .. }, Done) => self.next_step(),

            (Compacting(CompactionStage::Begin(_)), CompactionPlanned(summariser)) => {
                if let Some(compaction) = &mut self.compaction {
                    compaction.summariser = Some(summariser);
                }
                self.new_request()
            }
            (Compacting(_), Nothing) => self.after_compaction(false),
            (Compacting(_), Done) => self.after_compaction(true),

            (RunningTools, CallsEnded(failed)) => {
                let verdict = self.checks.calls(failed);
                self.follow(verdict).unwrap_or_else(|| self.next_step())
            }
            (RunningTools, StoppedByHook) | (Stopping { .. }, Done) => end(Ok(StopReason::EndTurn)),
            (Stopping { .. }, ContinuedByHook) => {
                self.was_continued = true;
                self.next_step()
            }
            (Retracting, Done) => end(Ok(StopReason::Refusal)),
            _ => end(Err(unexpected_state())),
        };
        if let Ended(Ok(stop)) = self.state
            && let Some(error) = self.checks.missing_output(stop)
        {
            self.state = end(Err(error));
        }
        self.warning.take()
    }

    fn begin(&mut self, BegunTurn { point, progress, text, .. }: BegunTurn) -> TurnState {
        self.step = progress.steps;
        self.text = text.clone();
        match point {
            ResumePoint::Step => self.next_step(),
            ResumePoint::Calls(_) => TurnState::RunningTools,
            ResumePoint::Answered => self.after_answer(ModelReply {
                stop: StopReason::EndTurn,
                text,
                has_calls: false,
                cut_calls: Vec::new(),
                owes_answer: false,
                has_ended_turn: false,
            }),
        }
    }

    fn next_step(&mut self) -> TurnState {
        if self.step >= self.max_steps {
            return end(Ok(StopReason::MaxSteps));
        }
        self.step += 1;
        self.may_compact_early = true;
        self.overflows = 0;
        self.new_request()
    }

    fn new_request(&mut self) -> TurnState {
        self.recovery = None;
        self.retries.reset();
        self.attempt()
    }

    /// Every attempt is prepared again, so a retry has the newest catalog too.
    fn attempt(&mut self) -> TurnState {
        self.freshness = Freshness::Unchecked;
        self.may_update_tools = true;
        let step = self.summariser().is_none().then_some(self.step);
        TurnState::Preparing(AttemptOptions {
            step,
            model: self.retries.model,
            has_alternative: self.retries.has_alternative(),
        })
    }

    fn request(&mut self) -> TurnState {
        TurnState::Requesting(RequestOptions {
            summary: self.summariser().map(Summariser::next_request),
            allow_stale: self.freshness == Freshness::Stale,
            may_compact: self.may_compact_early,
            may_update_tools: self.may_update_tools,
            trial: self.recovery.as_deref().map(LighterRequestSearch::trial).unwrap_or_default(),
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
            (Rejection::NearWindow, _) => self.compact(CompactionKind::NearWindow, None),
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
        self.text = reply.text.clone();
        match reply.stop {
            stop if reply.has_ended_turn => return end(Ok(stop)),
            StopReason::Cancelled => return end(Ok(StopReason::Cancelled)),
            StopReason::Refusal => return self.recover_from(RefusalCause::Declined),
            _ => {}
        }
        let verdict = self.checks.answer(&reply);
        self.follow(verdict).unwrap_or_else(|| match reply.stop {
            _ if reply.has_calls => TurnState::RunningTools,
            StopReason::EndTurn if reply.owes_answer => self.next_step(),
            StopReason::MaxTokens if self.checks.output.is_none() => {
                if self.text.is_blank() {
                    let message = "the model reached its cap before it said anything; raise \
                                   max_output_tokens, or lower the effort";
                    self.warning = Some(Warning::new(WarningCode::UnusableAnswer, message));
                }
                end(Ok(StopReason::MaxTokens))
            }
            _ => TurnState::Stopping { answer: self.text.clone(), again: self.was_continued },
        })
    }

    /// `None` if the turn goes on as usual.
    fn follow(&mut self, verdict: AnswerVerdict) -> Option<TurnState> {
        let (notice, message, is_last) = match verdict {
            AnswerVerdict::Usable => return None,
            AnswerVerdict::Failed(error) => return Some(end(Err(error))),
            AnswerVerdict::AskAgain(notice, message) => (notice, message, false),
            AnswerVerdict::GiveUp(notice, message) => (notice, message, true),
        };
        self.warning = Some(Warning::new(WarningCode::UnusableAnswer, message));
        Some(TurnState::Correcting { notice, is_last })
    }

    fn after_model_error(&mut self, error: ModelError, context: RetryContext) -> TurnState {
        self.retry_context = Some(context);
        let is_named = error.culprit.is_some();
        if self.summariser().is_some_and(|it| !is_named && it.recover_from(error.failure)) {
            return self.new_request();
        }
        let is_step = self.summariser().is_none();
        let cause = RefusalCause::Error(error.clone());
        let is_searching = self.recovery.as_ref().is_some_and(|it| it.persists(&cause));
        match error.failure {
            Failure::Overflow | Failure::TooLarge if !is_step => self.fail(overflow_error(&error)),
            Failure::Overflow if !is_searching => self.after_overflow(error),
            Failure::Transient { .. } | Failure::Unreachable | Failure::Permanent => {
                self.retry_or_fall_back(error, context)
            }
            _ => self.recover_from(cause),
        }
    }

    fn retry_or_fall_back(&mut self, error: ModelError, context: RetryContext) -> TurnState {
        let model = self.retries.model;
        let wait = self.retries.after_failure(&error, context);
        self.retry(wait, model, true, error.into())
    }

    fn after_pause(&mut self, pause: EndpointPause, context: RetryContext) -> TurnState {
        let should_warn = self.retries.is_first();
        let model = self.retries.model;
        let wait = self.retries.after_pause(pause.wait, context);
        let status = pause.failure.status.map(|it| format!(", HTTP {it}")).unwrap_or_default();
        let message =
            format!("the model server is failing other requests ({}{status})", pause.failure.kind);
        let error = Error::new(ErrorCode::ModelError, message).with_model_failure(pause.failure);
        self.retry(wait, model, should_warn, error)
    }

    /// `failed` is the model that `error` is about. A wait is announced only if `should_warn`.
    fn retry(
        &mut self,
        wait: Option<Duration>,
        failed: usize,
        should_warn: bool,
        error: Error,
    ) -> TurnState {
        let Some(wait) = wait else { return self.fail(error) };
        if self.retries.model != failed {
            // What one model refuses says nothing about another.
            self.recovery = None;
            let message = format!("trying another model: {error}");
            self.warning = Some(Warning::new(WarningCode::ModelFallback, message));
        } else if should_warn {
            let message = format!("trying again in {wait:.1?}: {error}");
            self.warning = Some(Warning::new(WarningCode::ModelRetry, message));
        }
        TurnState::BackingOff(wait)
    }

    fn recover_from(&mut self, cause: RefusalCause) -> TurnState {
        match &self.recovery {
            Some(recovery) if recovery.persists(&cause) => self.next_trial(),
            _ => TurnState::FindingSuspects(cause),
        }
    }

    fn next_trial(&mut self) -> TurnState {
        let Some(recovery) = &mut self.recovery else { return end(Err(unexpected_state())) };
        if recovery.advance() {
            if *recovery.cause() == RefusalCause::Declined {
                let message =
                    "the model refused; trying again without what an earlier turn left unanswered";
                self.warning = Some(Warning::new(WarningCode::ModelRetry, message));
            }
            return self.attempt();
        }
        match recovery.cause().clone() {
            RefusalCause::Declined => TurnState::Retracting,
            RefusalCause::Error(error) => match (error.failure, self.retry_context) {
                (Failure::TooLarge, _) => self.after_overflow(error),
                (Failure::Overflow, _) => self.fail(overflow_error(&error)),
                // Another model may take what this one refuses.
                (_, Some(context)) => self.retry_or_fall_back(error, context),
                (_, None) => self.fail(error.into()),
            },
        }
    }

    fn after_overflow(&mut self, error: ModelError) -> TurnState {
        self.overflows += 1;
        match self.overflows {
            1 => self.compact(CompactionKind::Overflow, Some(error)),
            ..=MAX_OVERFLOWS => self.compact(CompactionKind::HalveResults, Some(error)),
            _ if error.failure == Failure::TooLarge => self.fail(overflow_error(&error)),
            _ => TurnState::FindingSuspects(RefusalCause::Error(error)),
        }
    }

    fn compact(&mut self, kind: CompactionKind, overflow: Option<ModelError>) -> TurnState {
        self.may_compact_early = false;
        self.compaction = Some(RunningCompaction { kind, overflow, summariser: None }.into());
        TurnState::Compacting(CompactionStage::Begin(kind))
    }

    fn after_summary(&mut self, reply: ModelReply) -> TurnState {
        let Some(RunningCompaction { kind, summariser: Some(summariser), .. }) =
            self.compaction.as_deref_mut()
        else {
            return end(Err(unexpected_state()));
        };
        if reply.stop == StopReason::Cancelled {
            return end(Ok(StopReason::Cancelled));
        }
        match summariser.accept(&reply) {
            Ok(SummaryProgress::NeedsRequest) => self.new_request(),
            Ok(SummaryProgress::Complete { summary, through }) => {
                TurnState::Compacting(CompactionStage::Finish { kind: *kind, summary, through })
            }
            Err(error) => self.fail(error),
        }
    }

    fn after_compaction(&mut self, has_made_room: bool) -> TurnState {
        match self.compaction.take().map(|it| (it.kind, it.overflow)) {
            Some((CompactionKind::Manual, _)) => end(Ok(StopReason::EndTurn)),
            Some((_, Some(overflow))) if !has_made_room => self.after_overflow(overflow),
            _ => self.new_request(),
        }
    }

    /// A compaction that fails before a request does not end the turn, since the request may fit.
    fn fail(&mut self, error: Error) -> TurnState {
        if self.compaction.take().is_some_and(|it| it.kind == CompactionKind::NearWindow) {
            self.warning = Some(Warning::new(WarningCode::CompactionFailed, error.to_string()));
            return self.new_request();
        }
        end(Err(error))
    }

    fn summariser(&mut self) -> Option<&mut Summariser> {
        self.compaction.as_mut()?.summariser.as_deref_mut()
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

fn overflow_error(refusal: &ModelError) -> Error {
    let message = format!(
        "compaction cannot make the request fit the model's context window; shorten the system \
         prompt or the last message ({refusal})"
    );
    Error::new(ErrorCode::LimitExceeded, message).with_model_failure(refusal.details())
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
    use onbook_protocol::{FailureKind, MessageId, ModelFailure, Omission};
    use tokio::time::Instant;

    use super::{TurnEvent::*, TurnState::*, *};
    use crate::fixtures::{catalog_id, history, user};

    const STEP: TurnState = step(1);
    const SUMMARY: TurnState =
        Preparing(AttemptOptions { step: None, model: 0, has_alternative: false });

    const fn step(number: usize) -> TurnState {
        Preparing(AttemptOptions { step: Some(number), model: 0, has_alternative: false })
    }

    fn begin(kind: CompactionKind) -> TurnState {
        Compacting(CompactionStage::Begin(kind))
    }

    fn context(models: usize) -> RetryContext {
        RetryContext { models, now: Instant::now(), random: 0 }
    }

    fn suspects() -> TurnEvent {
        Suspects(vec![vec![Omission::Content(MessageId::at(1))]])
    }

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
        let mut turn = Turn::new(&TurnKind::Wake, None, settings);
        check(&mut turn, [(Begun(Box::default()), STEP), (Done, Requesting(options()))]);
        turn
    }

    /// Takes a turn from `Preparing` or `Requesting` through one attempt that ends with `event`.
    #[track_caller]
    fn attempt(turn: &mut Turn, event: TurnEvent) -> Option<WarningCode> {
        for _ in 0..if matches!(turn.state, Preparing(_)) { 2 } else { 1 } {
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
            trial: Vec::new(),
        }
    }

    fn stale() -> TurnState {
        Requesting(RequestOptions { allow_stale: true, ..options() })
    }

    fn reply(stop: StopReason) -> ModelReply {
        ModelReply {
            stop,
            text: "text".into(),
            has_calls: false,
            cut_calls: Vec::new(),
            owes_answer: false,
            has_ended_turn: false,
        }
    }

    fn calls() -> TurnEvent {
        Answered(ModelReply { has_calls: true, ..reply(StopReason::EndTurn) })
    }

    fn failed(failure: Failure) -> TurnEvent {
        ModelFailed(ModelError::new(failure, "no"), context(1))
    }

    fn rejected(why: Rejection) -> TurnEvent {
        Rejected { why, is_late: false }
    }

    fn planned() -> TurnEvent {
        CompactionPlanned(Summariser::new(history([user("old")]), 0, 8000, None).into())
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
            (Answered(ModelReply { owes_answer: true, ..reply(StopReason::EndTurn) }), step(2)),
            (calls(), RunningTools),
            (Answered(reply(StopReason::Refusal)), FindingSuspects(RefusalCause::Declined)),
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
            (RunningTools, TimedOut, Ending(Err(unexpected_state()))),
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
        check(&mut turn, [(TurnEvent::Suspended { seen: 7 }, TurnState::Suspended { seen: 7 })]);
        let mut begun = BegunTurn { point: ResumePoint::Calls(Vec::new()), ..BegunTurn::default() };
        begun.progress.steps = 1;
        let mut turn = Turn::new(&TurnKind::Resume, None, &settings);
        check(&mut turn, [(Begun(begun.into()), RunningTools), (CallsEnded(None), step(2))]);
        attempt(&mut turn, calls());
        check(&mut turn, [(CallsEnded(None), Ended(Ok(StopReason::MaxSteps)))]);
    }

    #[test]
    fn a_stop_hook_is_told_when_it_has_already_kept_the_turn_going() {
        let mut turn = requesting(&Settings::default());
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        check(&mut turn, [(ContinuedByHook, step(2))]);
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
        let mut turn = requesting(&Settings { model_retries: Some(1), ..proceeding() });
        check(
            &mut turn,
            [(Rejected { why: Rejection::Behind(catalog_id(2)), is_late: true }, stale())],
        );
        assert_eq!(attempt(&mut turn, transient()), Some(WarningCode::ModelRetry));
        assert_eq!(turn.state, BackingOff(Duration::from_secs(1)));
        check(&mut turn, [(Done, STEP), (Done, Requesting(options()))]);

        attempt(&mut turn, calls());
        check(&mut turn, [(CallsEnded(None), step(2))]);
        assert_eq!(attempt(&mut turn, transient()), Some(WarningCode::ModelRetry));
        check(&mut turn, [(Done, step(2))]);
        attempt(&mut turn, transient());
        assert_eq!(failure(&turn), Some(ErrorCode::ModelError));
    }

    #[test]
    fn a_pause_is_announced_once_and_a_fallback_keeps_the_rest_of_the_turn() {
        let failure = ModelFailure::new(FailureKind::RateLimit, Some(429), None);
        let paused = |seconds| {
            Paused(EndpointPause { wait: Duration::from_secs(seconds), failure }, context(2))
        };
        let on_fallback = |step| {
            Preparing(AttemptOptions { step: Some(step), model: 1, has_alternative: step == 1 })
        };
        let mut turn = Turn::new(&TurnKind::Wake, None, &Settings::default());
        let steps = [
            (Begun(Box::default()), STEP),
            (paused(1), BackingOff(Duration::from_secs(1))),
            (Done, STEP),
            (paused(1), BackingOff(Duration::from_secs(1))),
            (Done, STEP),
            (paused(30), BackingOff(Duration::ZERO)),
            (Done, on_fallback(1)),
        ];
        assert_eq!(check(&mut turn, steps), [WarningCode::ModelRetry, WarningCode::ModelFallback]);
        attempt(&mut turn, calls());
        check(&mut turn, [(CallsEnded(None), on_fallback(2))]);
    }

    #[test]
    fn a_refused_request_is_tried_without_each_suspect_before_the_turn_gives_up() {
        let error = |failure| Ending(Err(ModelError::new(failure, "no").into()));
        let cases: [(fn() -> TurnEvent, _); 4] = [
            (|| failed(Failure::BadMedia), error(Failure::BadMedia)),
            (|| failed(Failure::BadTool), error(Failure::BadTool)),
            (|| failed(Failure::TooLarge), begin(CompactionKind::Overflow)),
            (|| Answered(reply(StopReason::Refusal)), Retracting),
        ];
        for (refusal, last) in cases {
            let mut turn = requesting(&Settings::default());
            attempt(&mut turn, refusal());
            let trial = vec![Omission::Content(MessageId::at(1))];
            check(
                &mut turn,
                [(suspects(), STEP), (Done, Requesting(RequestOptions { trial, ..options() }))],
            );
            attempt(&mut turn, refusal());
            assert_eq!(turn.state, last);
        }
    }

    #[test]
    fn an_overflow_compacts_once_then_halves_results_then_tries_without_files() {
        let mut turn = requesting(&Settings::default());
        attempt(&mut turn, failed(Failure::Overflow));
        assert_eq!(turn.state, begin(CompactionKind::Overflow));
        check(&mut turn, [(planned(), SUMMARY)]);
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        assert!(matches!(turn.state, Compacting(CompactionStage::Finish { .. })));
        assert!(turn.text.is_empty());
        check(&mut turn, [(Done, STEP)]);

        attempt(&mut turn, failed(Failure::Overflow));
        let halve = || begin(CompactionKind::HalveResults);
        assert_eq!(turn.state, halve());
        let cause = RefusalCause::Error(ModelError::new(Failure::Overflow, "no"));
        check(
            &mut turn,
            [
                (Nothing, halve()),
                (Nothing, halve()),
                (Nothing, FindingSuspects(cause)),
                (suspects(), STEP),
            ],
        );
        attempt(&mut turn, failed(Failure::Overflow));
        assert_eq!(failure(&turn), Some(ErrorCode::LimitExceeded));
    }

    #[test]
    fn a_failed_summary_ends_the_turn_unless_the_request_may_still_fit() {
        let failures = || [failed(Failure::Permanent), Answered(reply(StopReason::Refusal))];
        for event in failures() {
            let mut turn = requesting(&Settings::default());
            check(
                &mut turn,
                [
                    (rejected(Rejection::NearWindow), begin(CompactionKind::NearWindow)),
                    (planned(), SUMMARY),
                ],
            );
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
        let begin = || (Begun(Box::default()), begin(CompactionKind::Manual));
        let ended = || Ended(Ok(StopReason::EndTurn));
        let mut turn = Turn::new(&TurnKind::Compact, None, &Settings::default());
        check(&mut turn, [begin(), (Nothing, ended())]);

        let mut turn = Turn::new(&TurnKind::Compact, None, &Settings::default());
        check(&mut turn, [begin(), (planned(), SUMMARY)]);
        attempt(&mut turn, Answered(reply(StopReason::EndTurn)));
        check(&mut turn, [(Done, ended())]);
    }
}
