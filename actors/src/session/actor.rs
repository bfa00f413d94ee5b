//! The session actor's state and its life in memory. Its operations are in the sibling modules.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Duration};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture,
};
use onbook_protocol::{AgentId, Body, CommandSummary, Error, ErrorCode, Outcome, Result};
use tokio::{
    sync::{Mutex, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{census::Seat, directory::Directory, rounds::Rounds};
use crate::{
    agent::{Agent, Stop},
    plugins::Ticket,
    ports::HookPayload,
    scope::{EventSender, Reader, Scope},
};

pub struct Session {
    pub scope: Rc<Scope>,
    /// The main agent first.
    pub agents: Vec<(AgentId, Addr<Agent>)>,
    pub rounds: Rounds<Waiter>,
    pub activity: Activity,
    pub queue: VecDeque<Job>,
    /// How often its turns have been cancelled. A message that came before a cancel wakes nothing.
    pub cancels: u32,
    /// Messages take this in the order in which they arrived, and hold it until they are stored.
    pub arrival: Arc<Mutex<()>>,
    /// Ends the hooks that steering messages wait for.
    pub vetting: Option<CancellationToken>,
    /// The commands that listeners were last told of.
    pub commands: Arc<[CommandSummary]>,
    directory: Arc<Directory<Self>>,
    life: Life,
    /// The operations that are under way.
    chores: usize,
}

/// One who waits for a round.
pub enum Waiter {
    Barrier(Ticket),
    Caller(oneshot::Sender<Result<()>>),
}

/// What has the history to itself.
pub enum Activity {
    Idle,
    Turn(CancellationToken),
    /// A revert, or the ending of an agent.
    Surgery,
}

/// A turn that waits in the queue.
pub struct Job {
    pub agent: AgentId,
    pub work: Work,
    pub cancel: CancellationToken,
    pub events: Option<EventSender>,
    pub author: Option<Reader>,
    pub outcome: Option<oneshot::Sender<Result<Outcome>>>,
}

#[derive(Clone)]
pub enum Work {
    Prompt(Body),
    /// A prompt that may start with a command.
    Typed(Body),
    Wake,
    Compact,
}

enum Life {
    Open {
        last_used: Instant,
        idle_timer: SpawnHandle,
        seat: Seat,
    },
    /// It waits for its turn and chores to end. These run once it has let go of the session.
    Closing(Vec<Box<dyn FnOnce()>>),
    /// It has left the directory, and only turns away what is still in its mailbox.
    Retired,
}

/// Something that a caller asks of a session.
pub trait Op: Clone + Send + 'static {
    type Output: Send + 'static;

    /// Whether it keeps the session from being unloaded as idle.
    const IS_USE: bool = true;
    /// Whether it may run while another node may have the session. It must then tell nothing.
    const ONLY_STOPS: bool = false;

    fn run(self, session: &mut Session, reply: Reply<Self::Output>, ctx: &mut Context<Session>);
}

pub struct Call<O: Op>(pub O, pub Reply<O::Output>);

impl<O: Op> Message for Call<O> {
    type Result = ();
}

/// `None` says that the session was leaving memory and did nothing, so the caller asks again.
pub struct Reply<T>(pub oneshot::Sender<Option<Result<T>>>);

impl<T> Reply<T> {
    pub fn send(self, result: Result<T>) {
        let _ = self.0.send(Some(result));
    }

    fn bounce(self) {
        let _ = self.0.send(None);
    }
}

impl Actor for Session {
    type Context = Context<Self>;
}

impl<O: Op> Handler<Call<O>> for Session {
    type Result = ();

    fn handle(&mut self, Call(op, reply): Call<O>, ctx: &mut Context<Self>) {
        self.settle(ctx);
        match &mut self.life {
            Life::Open { last_used, seat, .. } => {
                if !O::ONLY_STOPS
                    && let Err(doubt) = self.scope.journal.check_held()
                {
                    return reply.send(Err(doubt));
                }
                if O::IS_USE {
                    *last_used = Instant::now();
                    seat.work();
                }
                self.rest();
                op.run(self, reply, ctx);
            }
            Life::Closing(afterwards) => afterwards.push(Box::new(|| reply.bounce())),
            Life::Retired => reply.bounce(),
        }
    }
}

impl Session {
    pub fn new(
        scope: Rc<Scope>,
        directory: Arc<Directory<Self>>,
        seat: Seat,
        ctx: &mut Context<Self>,
    ) -> Self {
        let idle_timer = ctx.run_later(scope.settings().idle_unload, Self::unload_if_idle);
        Self {
            commands: scope.realm.catalog().commands().clone(),
            scope,
            agents: Vec::with_capacity(1),
            rounds: Rounds::Idle,
            activity: Activity::Idle,
            queue: VecDeque::new(),
            cancels: 0,
            arrival: Arc::default(),
            vetting: None,
            directory,
            life: Life::Open { last_used: Instant::now(), idle_timer, seat },
            chores: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.life, Life::Open { .. }) && self.scope.journal.lost().is_none()
    }

    pub fn seat(&mut self) -> Option<&mut Seat> {
        if let Life::Open { seat, .. } = &mut self.life { Some(seat) } else { None }
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.life, Life::Retired)
    }

    pub fn agent(&self, id: AgentId) -> Result<Addr<Agent>> {
        self.scope.journal.read_agent(id, |_, _| ())?;
        let found = self.agents.iter().find(|(known, _)| *known == id);
        found.map(|(_, address)| address.clone()).ok_or_else(|| {
            let message = format!("agent {id} is still starting; try again");
            Error::new(ErrorCode::Busy, message)
        })
    }

    /// Lets go of the actors whose agents have ended. Not during a round, which may be waiting for
    /// one of them: the session must be able to stop it when it leaves memory.
    pub fn forget_ended(&mut self) {
        if !self.rounds.is_idle() {
            return;
        }
        let journal = &self.scope.journal;
        self.agents.retain(|(id, _)| journal.read(|state| state.agent(*id).is_some()));
    }

    /// Runs `work` beside the mailbox, then `done` inside the actor. Chores start in the order
    /// of these calls, which is what keeps pipelined requests in order.
    pub fn chore<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Result<T>> + 'static,
        done: impl FnOnce(&mut Self, Result<T>, &mut Context<Self>) + 'static,
    ) {
        self.chores += 1;
        self.seat().into_iter().for_each(Seat::work);
        ctx.spawn(actix::spawn(work).into_actor(self).map(|joined, session, ctx| {
            session.chores -= 1;
            let result = joined.unwrap_or_else(|_| Err(session.scope.crashed()));
            session.rest();
            done(session, result, ctx);
            session.settle(ctx);
        }));
    }

    /// A chore whose result is the reply.
    pub fn answer<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        reply: Reply<T>,
        work: impl Future<Output = Result<T>> + 'static,
    ) {
        self.chore(ctx, work, |_, result, _| reply.send(result));
    }

    pub fn touch(&mut self) {
        if let Life::Open { last_used, .. } = &mut self.life {
            *last_used = Instant::now();
        }
    }

    /// Cancels the running turn and all that wait behind it.
    pub fn cancel_turns(&mut self) {
        self.cancels = self.cancels.wrapping_add(1);
        if let Activity::Turn(cancel) = &self.activity {
            cancel.cancel();
        }
        self.vetting.take().inspect(|vetting| vetting.cancel());
        self.drain_queue(&Ok(Outcome::cancelled()));
    }

    /// Begins to leave memory. `then` runs once another owner could take the session.
    pub fn close(&mut self, ctx: &mut Context<Self>, then: impl FnOnce() + 'static) {
        self.cancel_turns();
        self.change_life(Life::Closing(vec![Box::new(then)]), ctx);
        self.settle(ctx);
    }

    /// Retires the actor if its journal is lost, or if it is closing and has nothing left to do.
    pub fn settle(&mut self, ctx: &mut Context<Self>) {
        let lost = self.scope.journal.lost();
        match self.life {
            Life::Retired => return,
            Life::Closing(_)
                if self.chores == 0 && lost.is_none() && self.scope.take_farewell() =>
            {
                return self.say_farewell(ctx);
            }
            Life::Closing(_) if self.chores == 0 => {}
            _ if lost.is_some() => {}
            _ => return,
        }
        if let Some(cause) = lost {
            tracing::warn!(session = %self.scope.journal.id, "unloading: {cause}");
            self.drain_queue(&Err(cause));
        }
        self.vacate();
        let afterwards = match self.change_life(Life::Retired, ctx) {
            Life::Closing(afterwards) => afterwards,
            _ => Vec::new(),
        };
        let (scope, keep) = (self.scope.clone(), self.directory.is_closed());
        actix::spawn(async move {
            // At shutdown, closing the store gives up all sessions at once.
            if !keep {
                scope.journal.release().await;
            }
            afterwards.into_iter().for_each(|then| then());
        });
    }

    /// This is a session's last chore, so that its hooks find every turn ended.
    fn say_farewell(&mut self, ctx: &mut Context<Self>) {
        let scope = self.scope.clone();
        let farewell = async move {
            scope.fire_briefly(AgentId::MAIN, HookPayload::SessionEnd).await;
            Ok(())
        };
        self.chore(ctx, farewell, |_, _, _| {});
    }

    /// Offers its seat to others, if it has nothing to do. This comes before any answer, so that
    /// whoever gets that finds the seat on offer.
    fn rest(&mut self) {
        if let (Life::Open { seat, .. }, 0) = (&mut self.life, self.chores) {
            seat.rest(&self.directory, &self.scope.journal.id);
        }
    }

    fn unload_if_idle(&mut self, ctx: &mut Context<Self>) {
        let Life::Open { last_used, idle_timer, .. } = &mut self.life else { return };
        let period = self.scope.settings().idle_unload;
        let left = period.saturating_sub(last_used.elapsed());
        if left.is_zero() && self.chores == 0 && self.rounds.is_idle() {
            return self.close(ctx, || {});
        }
        let wait = if left.is_zero() { period.max(Duration::from_millis(10)) } else { left };
        *idle_timer = ctx.run_later(wait, Self::unload_if_idle);
    }

    fn change_life(&mut self, life: Life, ctx: &mut Context<Self>) -> Life {
        if let Life::Open { idle_timer, .. } = self.life {
            ctx.cancel_future(idle_timer);
        }
        std::mem::replace(&mut self.life, life)
    }

    fn drain_queue(&mut self, result: &Result<Outcome>) {
        for outcome in self.queue.drain(..).filter_map(|job| job.outcome) {
            let _ = outcome.send(result.clone());
        }
    }

    fn vacate(&mut self) {
        let subscribers = self
            .scope
            .audience
            .try_borrow_mut()
            .map(|mut all| all.take_subscribers(self.scope.journal.last_seq()));
        self.directory.leave(&self.scope.journal.id, subscribers.unwrap_or_default());
        self.scope.extras.try_borrow_mut().into_iter().for_each(|mut extras| *extras = None);
        self.agents.drain(..).for_each(|(_, agent)| agent.do_send(Stop));
    }
}

/// After a panic, the next caller in any process finds the session free and replays it.
impl Drop for Session {
    fn drop(&mut self) {
        if self.is_retired() {
            return;
        }
        self.vacate();
        if std::thread::panicking() && !self.directory.is_closed() {
            let scope = self.scope.clone();
            scope.crashed();
            actix::spawn(async move { scope.journal.release().await });
        }
    }
}
