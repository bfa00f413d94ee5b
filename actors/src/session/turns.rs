//! One turn at a time: the queue, and the messages that join a turn or wake one.

use std::pin::pin;

use actix::Context;
use onbook_protocol::{
    AgentId, Body, Error, ErrorCode, Event, MessageId, Outcome, Placement, Record, Result,
    SessionState, Text,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    actor::{Activity, Job, Op, Reply, Session, Work},
    commands,
};
use crate::{
    agent::{Prompt, Run, Task, accept_prompt},
    ports::HookPayload,
    realm::shut_down,
    scope::{EventSender, Reader, Scope},
};

/// A turn that has its place in the queue. Dropping this does not cancel it.
#[derive(Debug)]
pub struct TurnHandle {
    cancel: CancellationToken,
    outcome: oneshot::Receiver<Result<Outcome>>,
}

impl TurnHandle {
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    pub async fn outcome(self) -> Result<Outcome> {
        self.outcome.await.map_err(|_| shut_down())?
    }

    /// Cancels the turn, if `signal` comes first.
    pub async fn outcome_or_cancel(self, signal: impl Future) -> Result<Outcome> {
        let cancel = self.cancel.clone();
        let mut outcome = pin!(self.outcome());
        tokio::select! {
            biased;
            outcome = &mut outcome => return outcome,
            _ = signal => cancel.cancel(),
        }
        outcome.await
    }
}

/// Where a steering message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steered {
    /// It joins the running turn at its next step.
    Joined,
    /// No turn was running, so it starts one.
    Started,
}

/// Queues a turn.
#[derive(Clone)]
pub struct Enqueue {
    pub agent: AgentId,
    pub work: Work,
    pub events: Option<EventSender>,
    pub author: Option<Reader>,
}

impl Op for Enqueue {
    type Output = TurnHandle;

    fn run(self, session: &mut Session, reply: Reply<TurnHandle>, ctx: &mut Context<Session>) {
        let limit = session.scope.settings().limits.queued_prompts;
        let queued = session.queue.iter().filter(|job| !matches!(job.work, Work::Wake)).count();
        if !matches!(session.activity, Activity::Idle) && queued >= limit {
            let message = format!("{limit} prompts are queued already; wait for a turn to end");
            return reply.send(Err(Error::new(ErrorCode::LimitExceeded, message)));
        }
        if let Err(error) = session.agent(self.agent) {
            return reply.send(Err(error));
        }
        let (cancel, (sender, outcome)) = (CancellationToken::new(), oneshot::channel());
        session.queue.push_back(Job {
            agent: self.agent,
            work: self.work,
            cancel: cancel.clone(),
            events: self.events,
            author: self.author,
            outcome: Some(sender),
        });
        reply.send(Ok(TurnHandle { cancel, outcome }));
        session.start_next(ctx);
    }
}

#[derive(Clone)]
pub struct Cancel;

impl Op for Cancel {
    type Output = ();

    const ONLY_STOPS: bool = true;

    fn run(self, session: &mut Session, reply: Reply<()>, _: &mut Context<Session>) {
        session.cancel_turns();
        reply.send(Ok(()));
    }
}

/// Stores a message for the main agent without waiting for a turn: steering or a synthetic one.
#[derive(Clone)]
pub struct Say {
    pub body: Body,
    pub wakes: bool,
    pub key: Option<Text>,
    pub author: Option<Reader>,
}

impl Say {
    /// The records to store, the last being the message, or the id that it already has.
    fn decide(self, state: &SessionState) -> Result<Vec<Record>, MessageId> {
        let Self { body, wakes, key, .. } = self;
        if let Some((_, id)) = state.keys.iter().find(|(known, _)| Some(known) == key.as_ref()) {
            return Err(*id);
        }
        // The user's word commits a staged revert. The host's goes with it, and wakes nothing.
        let commits = state.staged.is_some() && matches!(body, Body::User(_));
        let wakes = wakes && (state.staged.is_none() || commits);
        let said = Record::MessageAppended {
            agent: AgentId::MAIN,
            body,
            placement: Placement::End,
            wakes,
            key,
        };
        Ok(commits.then_some(Record::RevertCommitted).into_iter().chain([said]).collect())
    }
}

impl Op for Say {
    type Output = (MessageId, Steered);

    fn run(self, session: &mut Session, reply: Reply<Self::Output>, ctx: &mut Context<Session>) {
        let running = matches!(session.activity, Activity::Turn(_));
        let steered = if running { Steered::Joined } else { Steered::Started };
        let (scope, arrival, wakes) = (session.scope.clone(), session.arrival.clone(), self.wakes);
        let is_steering = matches!(self.body, Body::User(_));
        let vetting = is_steering.then(|| session.vetting.get_or_insert_default().clone());
        let work = async move {
            let _place = arrival.lock().await;
            let context = match vetting {
                Some(cancel) => vet(&scope, &self.body, &cancel).await?,
                None => None,
            };
            let mut pen = scope.journal.pen().await?;
            let author = self.author.clone();
            let mut records = match scope.journal.read(|state| self.decide(state)) {
                Ok(records) => records,
                Err(known) => return Ok((known, false)),
            };
            let id = MessageId::at(pen.next_seq() + records.len() as u64 - 1);
            records.extend(context.map(|body| Record::said(AgentId::MAIN, body)));
            scope.commit_aloud(&mut pen, records, None, author.as_ref()).await.map(|_| (id, wakes))
        };
        let cancels = session.cancels;
        session.chore(ctx, work, move |session, said, ctx| {
            if said.as_ref().is_ok_and(|(_, wakes)| *wakes) && session.cancels == cancels {
                session.wake(ctx);
            }
            reply.send(said.map(|(id, _)| (id, steered)));
        });
    }
}

/// Puts a user's steering to the hooks that see every prompt. Gives what they add.
async fn vet(scope: &Scope, body: &Body, cancel: &CancellationToken) -> Result<Option<Body>> {
    scope.hear_of_changes().await;
    let prompt = &body.text();
    tokio::select! {
        // Without hooks this is ready at once, so a cancel loses no message.
        biased;
        reaction = scope.fire(AgentId::MAIN, HookPayload::UserPromptSubmit { prompt }) => {
            accept_prompt(reaction)
        }
        () = cancel.cancelled() => {
            let message = "a cancel came before plugins' hooks had passed the message; send it again";
            Err(Error::new(ErrorCode::Busy, message))
        }
    }
}

impl Session {
    /// Makes sure that what waits for an answer gets one, if the running turn does not give it.
    fn wake(&mut self, ctx: &mut Context<Self>) {
        if self.is_open() && !self.queue.iter().any(|job| matches!(job.work, Work::Wake)) {
            let (agent, cancel) = (AgentId::MAIN, CancellationToken::new());
            self.queue.push_back(Job {
                agent,
                work: Work::Wake,
                cancel,
                events: None,
                author: None,
                outcome: None,
            });
            self.start_next(ctx);
        }
    }

    /// Starts the next job, if nothing is running.
    pub fn start_next(&mut self, ctx: &mut Context<Self>) {
        while self.is_open()
            && matches!(self.activity, Activity::Idle)
            && let Some(job) = self.queue.pop_front()
        {
            let awaited = |state: &SessionState| state.main.awaited && state.staged.is_none();
            if job.cancel.is_cancelled() {
                job.outcome.map(|outcome| outcome.send(Ok(Outcome::cancelled())));
            } else if !matches!(job.work, Work::Wake) || self.scope.journal.read(awaited) {
                self.start(job, ctx);
            }
        }
        if self.queue.is_empty() {
            self.queue = Default::default();
        }
    }

    fn start(&mut self, job: Job, ctx: &mut Context<Self>) {
        let Job { agent, work, cancel, events, author, outcome } = job;
        self.activity = Activity::Turn(cancel.clone());
        self.scope.audience.borrow_mut().start_turn(events, author);
        self.scope.tell_others(agent, Event::Started, None);
        let (scope, arrival, address) =
            (self.scope.clone(), self.arrival.clone(), self.agent(agent));
        let turn = async move {
            let _permit =
                scope.realm.admit_turn().inspect_err(|_| scope.realm.meter.turn_refused())?;
            let mut metered = scope.realm.meter.turn();
            // A message ahead may be in its hooks. A cancelled prompt is never stored.
            let place = cancel.clone().run_until_cancelled_owned(arrival.lock_owned());
            let task = match work {
                Work::Prompt(body) => Task::Prompt(Prompt::new(body, place.await)),
                Work::Typed(body) => {
                    let place = place.await;
                    Task::Prompt(Prompt::new(
                        Box::pin(commands::expand(&scope, body)).await?,
                        place,
                    ))
                }
                Work::Wake => Task::Wake,
                Work::Compact => Task::Compact,
            };
            scope.realm.share.pace().await;
            let outcome = scope.delivered(address?.send(Run { task, cancel }).await)??;
            metered.stop = Some(outcome.stop);
            Ok(outcome)
        };
        self.chore(ctx, turn, move |session, result: Result<Outcome>, ctx| {
            let ended = result.as_ref().map(|outcome| outcome.stop).map_err(Clone::clone);
            session.scope.advance_cursor();
            session.scope.emit(agent, Event::Ended(ended));
            session.scope.audience.borrow_mut().end_turn();
            outcome.map(|outcome| outcome.send(result));
            session.activity = Activity::Idle;
            session.forget_ended();
            session.touch();
            session.start_next(ctx);
        });
    }

    /// Runs `work` with the history to itself, or refuses if a turn is running.
    pub fn operate<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        reply: Reply<T>,
        work: impl Future<Output = Result<T>> + 'static,
    ) {
        if !matches!(self.activity, Activity::Idle) {
            let message = "the session is busy; wait for its turn to end, or cancel it";
            return reply.send(Err(Error::new(ErrorCode::Busy, message)));
        }
        self.activity = Activity::Surgery;
        self.chore(ctx, work, |session, result, ctx| {
            session.forget_ended();
            session.activity = Activity::Idle;
            reply.send(result);
            session.start_next(ctx);
        });
    }
}
