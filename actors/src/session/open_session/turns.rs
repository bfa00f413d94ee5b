//! How an open session accepts, runs, cancels and lets go of turns.

use std::{mem, sync::Arc};

use futures_util::FutureExt;
use onbook_protocol::{
    AgentId, Body, Error, ErrorCode, Event, Fingerprint, MessageId, Outcome, Result, Seq,
    StopReason, StoredTurn, TurnEnd, TurnId, TurnKey, TurnWork, Usage,
};
use tokio::sync::oneshot;

use super::{CloseMode, OpenSession, UnresumedTurns};
use crate::{
    event_channel::EventSender,
    mailbox::{
        FinishedRun, NewMessage, Reply, RunEnd, Steered, TaskEnd, TurnContext, TurnIntent,
        TurnKind, TurnOptions, TurnReceipt, TurnRequest, Write, WriteResult, unexpected_result,
    },
    session::{
        adoption::{NOT_RESUMED, report_interruption},
        message_queue::QueuedMessage,
        steering,
        turn_queue::{InputWait, QueuedTurn, with_id},
        turn_task::{self, TurnRun, handed_over},
    },
};

/// Accepting.
impl OpenSession {
    /// Takes on the turns that the log has, if this process resumes turns.
    pub(super) fn adopt_turns(&mut self) {
        let turns = Vec::from_iter(self.log.state.unfinished.in_run_order().cloned());
        if !self.link.tenant.settings().resumes_turns {
            self.unresumed_turns = turns.first().map(|_| UnresumedTurns {
                has_answer: false,
                _waiting: self.link.tenant.metrics.turn_waiting(),
            });
            return;
        }
        for stored in turns {
            let is_waiting = stored.start.is_some() && self.log.state.unfinished.is_waiting();
            let options = TurnOptions::of(&stored);
            let mut turn = QueuedTurn::new(stored.agent, Some(stored), Arc::default());
            turn.is_adopted = true;
            match options {
                Ok(options) => turn.options = options.into(),
                Err(error) => {
                    self.dismiss(turn, TurnEnd::of(Err(&error)));
                    continue;
                }
            }
            if is_waiting {
                self.announce(&mut turn);
                // Listeners must have its inputs before they hear that it waits.
                self.update_inputs();
                self.wait(turn, self.log.state.last_seq);
            } else {
                self.turns.push(turn);
            }
        }
        self.update_inputs();
    }

    pub(super) fn accept_turn(&mut self, request: Box<TurnRequest>, reply: Reply<TurnReceipt>) {
        match self.same_turn(&request) {
            Ok(Some(id)) => _ = reply.send(Ok(self.join_turn(id, request))),
            Ok(None) => match self.check_new_turn(&request) {
                Ok(()) => self.queue_turn(*request, reply),
                Err(error) => _ = reply.send(Err(error)),
            },
            Err(error) => _ = reply.send(Err(error)),
        }
    }

    /// The turn that a request repeats: the one with its key or, without a key, a resumed one with its prompt.
    fn same_turn(&mut self, request: &TurnRequest) -> Result<Option<TurnId>> {
        let Some(new) = &request.stored else { return Ok(None) };
        let mut unfinished =
            self.turns.all().filter_map(|turn| Some((turn.stored.as_ref()?, turn.is_adopted)));
        if request.intent == TurnIntent::Follow {
            return Ok(Some(new.id));
        }
        if let TurnIntent::Resume { seen } = request.intent {
            // Another caller may have resumed it since, and that run may be ending or over.
            let is_taken = unfinished.any(|(turn, _)| turn.id == new.id)
                || self.log.state.unfinished.get(new.id).is_some()
                || self.last_turn_end > seen;
            return Ok(is_taken.then_some(new.id));
        }
        let Some(key) = &new.key else {
            let same = unfinished.find(|(turn, is_adopted)| {
                *is_adopted && new.prompt_hash.is_some() && turn.prompt_hash == new.prompt_hash
            });
            return Ok(same.map(|(turn, _)| turn.id));
        };
        let hash = Fingerprint::of(key).0;
        let running = unfinished
            .find(|(turn, _)| turn.key == new.key)
            .map(|(turn, _)| (turn.id, turn.prompt_hash));
        let stored = self.log.state.turn_keys.iter().rfind(|TurnKey(key, ..)| *key == hash);
        match running.or(stored.map(|TurnKey(_, prompt, id)| (*id, Some(*prompt)))) {
            Some((id, prompt)) if prompt != new.prompt_hash => {
                let message = format!(
                    "the key {} belongs to turn {id}, which has another prompt; use a new key",
                    Error::quote(key)
                );
                Err(Error::new(ErrorCode::KeyReused, message))
            }
            same => Ok(same.map(|(id, _)| id)),
        }
    }

    fn join_turn(&mut self, id: TurnId, request: Box<TurnRequest>) -> TurnReceipt {
        let Some(turn) = self.turns.all().find(|turn| turn.id() == Some(id)) else {
            return TurnReceipt::Known(id, request);
        };
        turn.callers.retain(|caller| !caller.is_closed());
        turn.events.retain(EventSender::is_open);
        let TurnRequest { reply, events, .. } = *request;
        turn.callers.push(reply);
        match events {
            Some(events) if turn.has_run => {
                self.subscribers.join_turn(events, self.inputs.events())
            }
            events => turn.events.extend(events),
        }
        let canceller = turn.canceller(&self.link);
        TurnReceipt::Unfinished(Some(id), canceller)
    }

    fn check_new_turn(&self, request: &TurnRequest) -> Result<()> {
        self.agent(request.agent)?;
        if !self.turns.is_idle() || request.intent != TurnIntent::New {
            self.link.tenant.check_not_draining()?;
        }
        self.turns.check_room(self.link.tenant.settings().limits.queued_prompts)?;
        let state = &self.log.state;
        let Some(start) = request.stored.as_ref().and_then(|turn| turn.start) else {
            return Ok(());
        };
        let is_free =
            self.turns.is_idle() && self.unresumed_turns.is_none() && state.staged_revert.is_none();
        if !is_free || state.failed_turn != Some((request.agent, start)) {
            let message = "the session has gone on since that turn, so it cannot be resumed; send a new prompt";
            return Err(Error::new(ErrorCode::Busy, message));
        }
        Ok(())
    }

    /// A turn that can start at once is stored with its first request. Any other is stored now.
    fn queue_turn(&mut self, request: TurnRequest, reply: Reply<TurnReceipt>) {
        self.interrupt_unresumed_turns();
        let TurnRequest { agent, stored, intent, options, events, author, reply: caller } = request;
        let is_resumed = intent != TurnIntent::New;
        let is_stored_now = is_resumed || options.is_stored_at_once || !self.turns.is_idle();
        let to_store = stored.clone().filter(|_| is_stored_now);
        let mut turn = QueuedTurn::new(agent, stored, options);
        turn.callers.push(caller);
        turn.events.extend(events);
        turn.author = author;
        turn.is_adopted = is_resumed;
        turn.is_being_stored = to_store.is_some();
        let canceller = turn.canceller(&self.link);
        let receipt = TurnReceipt::Unfinished(turn.id(), canceller);
        self.turns.push(turn);
        let Some(stored) = to_store else {
            let _ = reply.send(Ok(receipt));
            return;
        };
        let id = stored.id;
        self.accepting += 1;
        let written = self.queue_write(Write::AcceptTurn(stored.into()));
        let end = move |result: &Result<_>| TaskEnd::Accepted(id, result.as_ref().err().cloned());
        self.spawn_task(reply, end, written.map(|result| result.map(|_| receipt)));
    }

    pub(super) fn finish_accepting(&mut self, id: TurnId, failure: Option<Error>) {
        self.accepting -= 1;
        if let Some(failure) = failure {
            for turn in self.turns.take_queued(|turn| turn.id() == Some(id)) {
                turn.finish(Err(failure.clone()));
            }
        }
        if let Some(turn) = self.turns.all().find(|turn| turn.id() == Some(id)) {
            turn.is_being_stored = false;
        }
        self.dismiss_cancelled_turns();
    }

    pub(super) fn start_exclusive(&mut self) -> Result<()> {
        self.turns.start_exclusive()?;
        self.interrupt_unresumed_turns();
        Ok(())
    }
}

/// Running.
impl OpenSession {
    pub(super) fn start_next_turn(&mut self) {
        while self.accepting == 0 && !self.is_held_back() {
            let state = &self.log.state;
            let Some(turn) = self.turns.take_next(state.unfinished.last_answer) else { return };
            let has_started = turn
                .id()
                .is_some_and(|id| state.unfinished.started().is_some_and(|it| it.id == id));
            let owes_answer = state.main.owes_answer && state.staged_revert.is_none();
            if !has_started && turn.cancel.is_cancelled() {
                self.dismiss(turn, TurnEnd::Stopped(StopReason::Cancelled));
            } else if !has_started && turn.is_wake() && !owes_answer {
                self.dismiss(turn, TurnEnd::Stopped(StopReason::EndTurn));
            } else {
                return self.run_turn(turn);
            }
        }
    }

    /// Whether the next turn is for another process to run.
    fn is_held_back(&self) -> bool {
        self.turns.next().is_some_and(|turn| {
            let is_leaving = self.link.tenant.runtime.is_draining() && !turn.cancel.is_cancelled();
            self.outlives_process(turn) && (is_leaving || self.closing == Some(CloseMode::HandOver))
        })
    }

    /// Whether the session should leave memory now, so that another process can go on with its turns.
    pub fn should_hand_over(&self) -> bool {
        let has_answer = self.unresumed_turns.as_ref().is_some_and(|turns| turns.has_answer);
        self.has_no_tasks() && (has_answer || self.is_held_back())
    }

    fn outlives_process(&self, turn: &QueuedTurn) -> bool {
        turn.is_resumable() && self.is_in_log(turn)
    }

    fn is_in_log(&self, turn: &QueuedTurn) -> bool {
        turn.id().is_some_and(|id| self.log.state.unfinished.get(id).is_some())
    }

    fn run_turn(&mut self, mut turn: Box<QueuedTurn>) {
        self.interrupt_unresumed_turns();
        let unfinished = &self.log.state.unfinished;
        let stored =
            turn.stored.as_ref().map(|accepted| unfinished.get(accepted.id).unwrap_or(accepted));
        let (kind, expands_command) = match stored.map(|turn| &turn.work) {
            Some(TurnWork::Prompt { body, expands_command }) => {
                (TurnKind::Prompt(body.clone(), None), *expands_command)
            }
            Some(TurnWork::Wake) => (TurnKind::Wake, false),
            Some(TurnWork::Continue) => (TurnKind::Resume, false),
            None => (TurnKind::Compact, false),
        };
        let resumed_after =
            stored.filter(|_| turn.is_adopted || turn.has_run).map(|it| unfinished.crashes(it));
        if turn.is_adopted && !mem::replace(&mut turn.is_counted, true) {
            self.link.tenant.metrics.turn_resumed();
        }
        self.announce(&mut turn);
        self.subscribers.set_waiting(false);
        let ready = matches!(kind, TurnKind::Prompt(..)).then(|| self.messages.push_prompt());
        let cx = TurnContext {
            link: self.link.clone(),
            agent: turn.agent,
            cancel: turn.cancel.clone(),
            options: turn.options.clone(),
        };
        let id = turn.id();
        let is_durable = self.outlives_process(&turn);
        let hand_over = self.turns.set_running(turn);
        let run =
            TurnRun { cx, id, kind, expands_command, ready, resumed_after, is_durable, hand_over };
        let end = |run: &Result<FinishedRun>| {
            run.clone().map_or(TaskEnd::Plain, |run| TaskEnd::Turn(run.into()))
        };
        self.spawn_task(oneshot::channel().0, end, turn_task::run(run).map(Ok));
    }

    /// Tells listeners of a turn, the first time that it is the current one.
    fn announce(&mut self, turn: &mut QueuedTurn) {
        if !mem::replace(&mut turn.has_run, true) {
            self.subscribers.start_turn(
                turn.agent,
                mem::take(&mut turn.events),
                turn.author.clone(),
            );
        }
    }

    fn wait(&mut self, turn: Box<QueuedTurn>, seen: Seq) {
        let goes_on = self.log.state.unfinished.last_answer > seen || turn.cancel.is_cancelled();
        self.subscribers.set_waiting(!goes_on);
        self.turns
            .set_waiting(turn, InputWait { seen, _gauge: self.link.tenant.metrics.turn_waiting() });
    }

    /// An error means that the log still has the turn as unfinished.
    pub(super) fn finish_run(&mut self, FinishedRun { end, unsaved }: FinishedRun) -> Result<()> {
        self.messages.finish_prompt();
        let unsaved =
            unsaved.filter(|_| self.turns.current().is_some_and(|turn| self.is_in_log(turn)));
        if let Some(cause) =
            unsaved.clone().filter(|_| self.turns.current().is_some_and(QueuedTurn::is_resumable))
        {
            return Err(cause);
        }
        let Some(turn) = self.turns.take_current() else { return Ok(()) };
        match end {
            Ok(RunEnd::Suspended { seen, .. }) if self.is_in_log(&turn) => self.wait(turn, seen),
            Ok(RunEnd::Suspended { .. }) => {
                let result = self.stored_outcome(&turn).ok_or_else(never_runs);
                self.end_current(turn, result);
            }
            Ok(RunEnd::Finished(outcome)) => self.end_current(turn, Ok(outcome)),
            Err(error) => self.end_current(turn, Err(error)),
        }
        unsaved.map_or(Ok(()), Err)
    }

    /// Call this before the record of a turn's end is applied.
    pub(super) fn note_end(&mut self, id: TurnId, stop: StopReason) {
        if let Some(turn) = self.turns.all().find(|turn| turn.id() == Some(id)) {
            turn.stored_end = self.log.state.unfinished.get(id).map(|it| (stop, it.progress.usage));
        }
    }

    /// A run that is handed over may not have learnt that its last commit has ended the turn.
    fn stored_outcome(&self, turn: &QueuedTurn) -> Option<Outcome> {
        let (stop, usage) = turn.stored_end?;
        let history = &self.log.state.agent(turn.agent).ok()?.transcript;
        let answer = history.iter().rfind(|message| matches!(message.body, Body::Model(_)))?;
        Some(Outcome::new(stop, answer.body.text(), usage))
    }

    fn end_current(&mut self, turn: Box<QueuedTurn>, result: Result<Outcome>) {
        let result = with_id(result, turn.id());
        let ended = Event::Ended(result.as_ref().map(|outcome| outcome.stop).map_err(Clone::clone));
        self.subscribers.end_turn(turn.agent, ended, self.log.state.last_seq);
        turn.finish(result);
    }
}

/// Ending turns early.
impl OpenSession {
    /// Cancels one turn, or all of them and the messages too. Returns those that are stored as
    /// resumable, or `None` if the one turn is not here.
    pub(super) fn cancel_turns(&mut self, only: Option<TurnId>) -> Option<Vec<TurnId>> {
        let stored = self.log.state.unfinished.turns.iter();
        let resumable = stored.filter(|it| it.is_resumable && only.is_none_or(|id| id == it.id));
        let resumable = Vec::from_iter(resumable.map(|turn| turn.id));
        let mut is_found = self.end_unresumed_turns(only, &TurnEnd::Stopped(StopReason::Cancelled));
        for turn in self.turns.all().filter(|turn| only.is_none() || turn.id() == only) {
            turn.cancel.cancel();
            is_found = true;
        }
        if only.is_none() {
            self.messages.cancel();
        }
        self.dismiss_cancelled_turns();
        (is_found || only.is_none()).then_some(resumable)
    }

    /// A turn that has started is left to its run, which closes its calls.
    pub(super) fn dismiss_cancelled_turns(&mut self) {
        let started = self.log.state.unfinished.started().map(|turn| turn.id);
        let is_due = |turn: &QueuedTurn| {
            turn.cancel.is_cancelled()
                && !turn.is_being_stored
                && (started.is_none() || turn.id() != started)
        };
        for turn in self.turns.take_queued(is_due) {
            self.dismiss(turn, TurnEnd::Stopped(StopReason::Cancelled));
        }
    }

    /// Ends a turn that is not running. Its callers are told once that is stored.
    fn dismiss(&mut self, turn: Box<QueuedTurn>, end: TurnEnd) {
        let result = end.result().map(|stop| Outcome::new(stop, String::new(), Usage::default()));
        let Some(id) = turn.id() else { return turn.finish(result) };
        let written = self.queue_write(Write::EndTurn { turn: id, end, output: None });
        let end = |stored: &Result<()>| TaskEnd::Dismissed(stored.clone().err());
        self.spawn_task(oneshot::channel().0, end, async move {
            let stored = written.await.map(drop);
            let goes_on = stored.is_err() && turn.is_resumable();
            turn.finish(if goes_on { Err(handed_over()) } else { result });
            stored
        });
    }

    /// Call this before the history changes, since those turns could not go on from it.
    fn interrupt_unresumed_turns(&mut self) {
        self.end_unresumed_turns(None, &TurnEnd::Interrupted(NOT_RESUMED.into()));
    }

    /// Ends one of the turns that were left for another process, or all. Returns whether there was any.
    fn end_unresumed_turns(&mut self, only: Option<TurnId>, end: &TurnEnd) -> bool {
        if self.unresumed_turns.is_none() {
            return false;
        }
        let turns = &self.log.state.unfinished.turns;
        let ids = turns.iter().map(|turn| turn.id);
        let ids = Vec::from_iter(ids.filter(|id| only.is_none_or(|only| only == *id)));
        if ids.len() == turns.len() {
            self.unresumed_turns = None;
        }
        for &turn in &ids {
            if let Some(warning) = report_interruption(&self.link, &self.log.state, turn, end) {
                self.warn(AgentId::MAIN, warning);
            }
            let written = self.queue_write(Write::EndTurn { turn, end: end.clone(), output: None });
            let end =
                |stored: &Result<WriteResult>| TaskEnd::Dismissed(stored.as_ref().err().cloned());
            self.spawn_task(oneshot::channel().0, end, written);
        }
        !ids.is_empty()
    }

    pub(super) fn stop_turns(&mut self, how: CloseMode) {
        if how == CloseMode::Cancel {
            self.cancel_turns(None);
            return;
        }
        self.messages.cancel();
        for turn in self.turns.take_queued(|turn| !turn.is_resumable()) {
            // One that was resumed by hand can be resumed again.
            let end = match turn.stored.as_ref().and_then(|it| it.start) {
                Some(_) => TurnEnd::Interrupted(NOT_RESUMED.into()),
                None => TurnEnd::of(Err(&never_runs())),
            };
            self.dismiss(turn, end);
        }
        match self.turns.current() {
            // One that has been cancelled is about to store its end.
            Some(turn) if !turn.is_resumable() || turn.cancel.is_cancelled() => {
                turn.cancel.cancel()
            }
            _ if self.turns.hand_over() => {
                self.stop_agents();
                if self.refreshing().is_some() {
                    self.advance_round(Ok(()));
                }
            }
            _ => {}
        }
    }

    /// Tells the callers of the turns that are left what becomes of them.
    pub(super) fn leave_turns(&mut self, failure: Option<Error>) {
        let is_unnoticed = failure.is_none() && self.turns.can_unload();
        let current = self.turns.take_current();
        let queued = self.turns.take_queued(|_| true);
        let error =
            |session: &Self, turn: &QueuedTurn| match (&failure, session.outlives_process(turn)) {
                (Some(cause), true) => handed_over().context(cause),
                (None, true) => handed_over(),
                (Some(cause), false) => cause.clone(),
                // The commit that is under way may store it.
                (None, false) if turn.is_resumable() && !session.writes.is_idle() => handed_over(),
                (None, false) => never_runs(),
            };
        if let Some(turn) = current.filter(|_| !is_unnoticed) {
            let error = error(self, &turn);
            self.end_current(turn, Err(error));
        }
        for turn in queued {
            let error = error(self, &turn);
            turn.finish(Err(error));
        }
    }
}

/// Steering and synthetic messages.
impl OpenSession {
    pub(super) fn accept_message(
        &mut self,
        message: NewMessage,
        reply: Reply<(MessageId, Steered)>,
    ) {
        let joins = self
            .turns
            .current()
            .is_some_and(|turn| turn.agent == AgentId::MAIN && turn.stored.is_some());
        self.messages.push_message(
            message,
            if joins { Steered::Joined } else { Steered::Started },
            reply,
        );
    }

    pub(super) fn start_next_message(&mut self) {
        let Some(QueuedMessage { message, steered, cancel, reply }) = self.messages.next() else {
            return;
        };
        let turn = message.turn.clone();
        let written = match message.body {
            Body::User(_) => {
                steering::store_steering(self.link.clone(), message, cancel.clone()).left_future()
            }
            _ => self.queue_write(Write::AppendMessage(message, None)).right_future(),
        };
        let stored = written.map(move |result| match result? {
            WriteResult::Stored(seq) => Ok((MessageId::at(seq), steered)),
            _ => Err(unexpected_result()),
        });
        let end = move |result: &Result<_>| TaskEnd::Message {
            wakes: result.is_ok() && !cancel.is_cancelled(),
            turn,
        };
        self.spawn_task(reply, end, stored);
    }

    /// Makes sure that a stored message gets an answer, if the running turn does not give it one.
    pub(super) fn finish_message(&mut self, wakes: bool, turn: Option<Box<StoredTurn>>) {
        self.messages.finish_message();
        let Some(stored) = turn else { return };
        let turn = QueuedTurn::new(AgentId::MAIN, Some(*stored), Arc::default());
        if self.outlives_process(&turn) {
            if !wakes && self.closing != Some(CloseMode::HandOver) {
                turn.cancel.cancel();
            }
            self.turns.push(turn);
        } else if wakes && self.closing.is_none() && !self.turns.has_wake() {
            self.turns.push(turn);
        }
    }
}

fn never_runs() -> Error {
    Error::new(
        ErrorCode::ShutDown,
        "the runtime shut down before the turn began, so it will never run; send the prompt again",
    )
}
