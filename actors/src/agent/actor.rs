//! The agent actor. Its I/O runs beside its mailbox, so a refresh gets through during a turn.

use std::rc::Rc;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};
use onbook_protocol::{AgentId, Error, ErrorCode, Event, Outcome, Result, StopReason, Warning};
use tracing::{Instrument, field};

use super::{
    binding::{AgentBinding, RefreshRequest, Refreshed},
    phase::Phase,
    runner::{AgentMemory, TurnRunner},
    turn::Turn,
    turn_state::TurnState,
};
use crate::spans;
use crate::{
    mailbox::{Command, RunEnd, RunRequest, SessionLink, TurnContext, refresh_failed},
    prompt::RefreshKind,
};

pub struct Agent {
    id: AgentId,
    link: Rc<SessionLink>,
    phase: Phase,
    /// Why the last refresh failed, if it did.
    refresh_failure: Option<Error>,
    /// The warnings that are raised only once while the agent is in memory.
    raised: Vec<Warning>,
    memory: AgentMemory,
    was_told_to_stop: bool,
}

pub enum AgentMessage {
    /// The agent's binding, and a warning about it that the session has already raised.
    Replayed(AgentBinding, Option<Warning>),
    /// The agent answers with `Command::Refreshed`, unless it is replaying.
    Refresh(RefreshRequest),
    Run(RunRequest),
    /// Stops at once, and drops whatever the agent is doing.
    Stop,
}

impl Message for AgentMessage {
    type Result = ();
}

impl Actor for Agent {
    type Context = Context<Self>;
}

impl Handler<AgentMessage> for Agent {
    type Result = ();

    fn handle(&mut self, message: AgentMessage, ctx: &mut Context<Self>) {
        match message {
            AgentMessage::Replayed(binding, warning) => {
                self.raised.extend(warning);
                if self.phase.finish_replay(binding) {
                    self.link.send(Command::Converge(RefreshKind::Follow, None));
                }
            }
            AgentMessage::Refresh(request) => self.refresh(request, ctx),
            AgentMessage::Run(request) => self.start_turn(request, ctx),
            AgentMessage::Stop => {
                self.was_told_to_stop = true;
                ctx.stop();
            }
        }
    }
}

impl Agent {
    pub fn start(id: AgentId, link: Rc<SessionLink>) -> Addr<Self> {
        Actor::start(Self {
            id,
            link,
            phase: Phase::START,
            refresh_failure: None,
            raised: Vec::new(),
            memory: AgentMemory::default(),
            was_told_to_stop: false,
        })
    }

    fn refresh(&mut self, request: RefreshRequest, ctx: &mut Context<Self>) {
        let Some(binding) = self.phase.begin_refresh() else { return };
        let id = self.id;
        let link = &self.link;
        let kind = request.goal.kind;
        if !binding.cache.is_behind(&request.goal, &link.tenant.snapshot().catalog) {
            return self.finish_refresh(kind, Ok(Refreshed::Unchanged));
        }
        let span = tracing::debug_span!(
            "refresh",
            tenant = %link.tenant.id(),
            session = %link.id(),
            agent = %id,
            generation = field::Empty
        );
        let work = binding.clone().refresh(link.clone(), id, request).instrument(span);
        ctx.spawn(
            work.into_actor(self).map(move |result, agent, _| agent.finish_refresh(kind, result)),
        );
    }

    fn finish_refresh(&mut self, kind: RefreshKind, result: Result<Refreshed>) {
        let Some(binding) = self.phase.binding() else { return };
        self.refresh_failure = result.as_ref().err().cloned();
        let answer = match result {
            Ok(Refreshed::Unchanged) => Ok(()),
            Ok(Refreshed::Updated(updated, oversized)) => {
                *binding = updated;
                if let Some(warning) = oversized.filter(|warning| !self.raised.contains(warning)) {
                    self.warn_once(warning);
                }
                Ok(())
            }
            Ok(Refreshed::GoalChanged) => return self.link.send(Command::RefreshAgain(self.id)),
            Err(cause) => {
                // The session does the same to the copy that forks inherit.
                if kind == RefreshKind::Reload {
                    binding.cache.note_failed_reload();
                }
                let warning = refresh_failed(&cause);
                if cause.code() != ErrorCode::ProfileNotFound {
                    self.warn(warning);
                } else if self.raised.iter().all(|raised| raised.code != warning.code) {
                    self.warn_once(warning);
                }
                Err(cause)
            }
        };
        self.link.send(Command::Refreshed(self.id, answer));
    }

    fn start_turn(
        &mut self,
        RunRequest { kind, options, cancel, caller_span, reply }: RunRequest,
        ctx: &mut Context<Self>,
    ) {
        self.phase.set_turn(Some(Turn::new(
            &kind,
            options.output.clone(),
            self.link.tenant.settings(),
        )));
        let context = TurnContext { link: self.link.clone(), agent: self.id, cancel, options };
        let profile = self.phase.binding().map_or("", |binding| &binding.stored.profile);
        let span =
            spans::turn(&caller_span, self.link.tenant.id(), self.link.id(), self.id, profile);
        let runner = TurnRunner::new(context, kind, std::mem::take(&mut self.memory), span, reply);
        self.run_state(runner.into(), ctx);
    }

    /// Does the work of the turn's state, and then gives its result to the turn.
    fn run_state(&mut self, mut runner: Box<TurnRunner>, ctx: &mut Context<Self>) {
        let Some(turn) = self.phase.turn() else { return };
        let end = match &turn.state {
            TurnState::Ended(result) => Some(result.clone().map(|stop| {
                let mut outcome = Outcome::new(stop, turn.text.to_string(), runner.usage);
                outcome.output = turn.checks.output.take().filter(|_| stop == StopReason::EndTurn);
                RunEnd::Finished(outcome)
            })),
            TurnState::Suspended { seen } => {
                Some(Ok(RunEnd::Suspended { usage: runner.usage, seen: *seen }))
            }
            _ => None,
        };
        if let Some(end) = end {
            spans::record_usage(&runner.span, runner.usage);
            if let Err(error) = &end {
                spans::record_failure(&runner.span, error.code().as_str());
            }
            self.phase.set_turn(None);
            self.memory = runner.memory;
            let _ = runner.reply.send(end);
            return;
        }
        let state = turn.state.clone();
        let span = runner.span.clone();
        let work = async move { (runner.perform(state).await, runner) };
        ctx.spawn(work.instrument(span).into_actor(self).map(|(event, runner), agent, ctx| {
            let Some(turn) = agent.phase.turn() else { return };
            if let Some(warning) = turn.advance(event, agent.refresh_failure.as_ref()) {
                agent.warn(warning);
            }
            agent.run_state(runner, ctx);
        }));
    }

    fn warn_once(&mut self, warning: Warning) {
        self.raised.push(warning.clone());
        self.warn(warning);
    }

    fn warn(&self, warning: Warning) {
        self.link.send(Command::Emit(self.id, Event::Warning(warning)));
    }
}

/// An agent that stops without being told to has panicked, and its session must return by replay.
impl Drop for Agent {
    fn drop(&mut self) {
        if !self.was_told_to_stop {
            self.link.send(Command::Crashed);
        }
    }
}
