//! The session actor and its phases in memory: opening, open, closing and closed.

use std::{
    cell::OnceCell,
    mem,
    rc::Rc,
    sync::{Arc, Weak},
    time::Duration,
};

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, SpawnHandle, WrapFuture,
    dev::channel::channel,
};
use onbook_protocol::{AgentId, Error, Result, SessionId};
use tokio::time::Instant;

use super::{
    load::{self, LoadedSession, LogSource},
    lru::{LivePermit, SessionLru},
    open_session::{CloseMode, OpenSession},
    registry::SessionRegistry,
};
use crate::{
    agent::{Agent, AgentMessage, RefreshRequest},
    mailbox::{ClientCommand, Command, SessionAddress, SessionLink, TaskEnd},
    plugins::PluginServiceHandle,
    ports::StoreError,
    store::session_error,
    tenant::TenantDeps,
    workers::Workers,
};

/// All that it takes to start a session of one tenant.
pub struct SessionDeps {
    pub tenant: Arc<TenantDeps>,
    pub plugins: Arc<PluginServiceHandle>,
    pub registry: Arc<SessionRegistry>,
    pub lru: Arc<SessionLru>,
    pub workers: Arc<Workers>,
}

/// Sends a command to a session. If that is not in memory, it is opened from `source`, which is
/// taken. Either way the command is in the session's mailbox when this returns.
pub fn send(
    deps: &Arc<SessionDeps>,
    id: &SessionId,
    command: ClientCommand,
    source: &mut Option<LogSource>,
) {
    let mut refusal = None;
    let unsent = deps.registry.send_or_start(id, command, || {
        SessionActor::start(deps, id, source).map_err(|error| refusal = Some(error)).ok()
    });
    if let Some(command) = unsent {
        command.fail(refusal.unwrap_or_else(|| deps.tenant.closed_error()));
    }
}

struct SessionActor {
    id: SessionId,
    /// Weak, because a tenant that only closed actors refer to counts as idle.
    deps: Weak<SessionDeps>,
    registry: Arc<SessionRegistry>,
    phase: SessionPhase,
}

enum SessionPhase {
    /// Its log is being created or replayed. Clients' commands wait.
    Opening { main: Addr<Agent>, held: Vec<ClientCommand> },
    Open {
        session: Box<OpenSession>,
        permit: LivePermit,
        last_used: Instant,
        idle_timer: SpawnHandle,
    },
    /// It waits for its tasks to end. Clients' commands wait, and then go to its next actor.
    Closing { session: Box<OpenSession>, held: Vec<ClientCommand> },
    /// It has left the registry. With the cause, if it could not be opened.
    Closed(Option<Error>),
}

impl Actor for SessionActor {
    type Context = Context<Self>;
}

impl Handler<Command> for SessionActor {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        if let SessionPhase::Open { session, .. } | SessionPhase::Closing { session, .. } =
            &self.phase
            && session.log.is_lost(&session.link.tenant.store)
        {
            let cause = session_error(&self.id)(StoreError::Fenced);
            self.close(Some(cause), ctx);
        }
        match (&mut self.phase, command) {
            (
                SessionPhase::Opening { held, .. } | SessionPhase::Closing { held, .. },
                Command::Client(command),
            ) => held.push(command),
            // The replaying agent notes the refresh. The barrier's ticket is dropped, so no
            // mutation waits for a replay.
            (SessionPhase::Opening { main, .. }, Command::Converge(..)) => {
                main.do_send(AgentMessage::Refresh(RefreshRequest::default()));
            }
            (SessionPhase::Open { .. }, Command::Client(command)) => {
                self.handle_client(command, ctx)
            }
            (
                SessionPhase::Open { last_used, .. },
                command @ Command::TaskEnded(TaskEnd::Turn(..), _),
            ) => {
                *last_used = Instant::now();
                self.pass_to_session(command, ctx);
            }
            (SessionPhase::Open { .. } | SessionPhase::Closing { .. }, command) => {
                self.pass_to_session(command, ctx)
            }
            (SessionPhase::Closed(Some(cause)), Command::Client(command))
                if command.wakes_session() =>
            {
                command.fail(cause.clone());
            }
            (SessionPhase::Closed(_), Command::Client(command)) => {
                resend(&self.deps, &self.id, command)
            }
            (SessionPhase::Opening { .. } | SessionPhase::Closed(_), _) => {}
        }
    }
}

impl SessionActor {
    fn start(
        deps: &Arc<SessionDeps>,
        id: &SessionId,
        source: &mut Option<LogSource>,
    ) -> Result<Arc<SessionAddress>> {
        let change_permit = deps.tenant.limiter.admit_change()?;
        let source = source.take().unwrap_or(LogSource::Restore);
        let (sender, mailbox) = channel::<Self>(0);
        let address =
            Arc::new(SessionAddress { id: id.clone(), mailbox: Addr::new(sender).recipient() });
        let own_address = address.clone();
        let own_deps = deps.clone();
        deps.workers.run(move |context_hook| {
            let deps = own_deps;
            let link = Rc::new(SessionLink {
                address: own_address,
                tenant: deps.tenant.clone(),
                plugins: deps.plugins.clone(),
                context_hook: context_hook.clone(),
                failure: OnceCell::new(),
            });
            let actor = Self {
                id: link.id().clone(),
                deps: Arc::downgrade(&deps),
                registry: deps.registry.clone(),
                phase: SessionPhase::Opening {
                    main: Agent::start(AgentId::MAIN, link.clone()),
                    held: Vec::new(),
                },
            };
            let lru = deps.lru.clone();
            let opening = async move {
                let _permit = change_permit;
                // Boxed, so that it takes no memory while it waits for the limiter.
                let loading = async {
                    Ok((lru.acquire().await?, Box::pin(load::load(&link, source)).await?))
                };
                (link.tenant.limiter.open(loading).await, link)
            };
            let mut ctx = Context::with_receiver(mailbox);
            ctx.spawn(
                opening
                    .into_actor(&actor)
                    .map(|(loaded, link), actor, ctx| actor.finish_opening(link, loaded, ctx)),
            );
            ctx.run(actor);
        });
        Ok(address)
    }

    fn finish_opening(
        &mut self,
        link: Rc<SessionLink>,
        loaded: Result<(LivePermit, LoadedSession)>,
        ctx: &mut Context<Self>,
    ) {
        let SessionPhase::Opening { main, held } =
            mem::replace(&mut self.phase, SessionPhase::Closed(None))
        else {
            return;
        };
        self.phase = match loaded {
            Ok((mut permit, loaded)) => {
                let idle_timer =
                    ctx.run_later(link.tenant.settings().idle_unload, Self::close_if_unused);
                let parked = self.registry.mark_open(&self.id);
                let session =
                    Box::new(OpenSession::new(link, self.deps.clone(), loaded, main, parked));
                permit.set_idle(session.is_idle(), &session.link.address);
                SessionPhase::Open { session, permit, last_used: Instant::now(), idle_timer }
            }
            Err(cause) => {
                main.do_send(AgentMessage::Stop);
                self.registry.remove(&self.id, Vec::new);
                SessionPhase::Closed(Some(cause))
            }
        };
        for command in held {
            Handler::handle(self, Command::Client(command), ctx);
        }
    }

    fn handle_client(&mut self, command: ClientCommand, ctx: &mut Context<Self>) {
        let SessionPhase::Open { session, permit, last_used, .. } = &mut self.phase else {
            return;
        };
        let link = &session.link;
        if !command.only_stops_work()
            && let Err(lease_error) = session.log.check_lease(&link.tenant.store, link.id())
        {
            return command.fail(lease_error);
        }
        match command {
            ClientCommand::Close(_) | ClientCommand::HandOver(_) => {
                self.begin_closing(Some(command), ctx)
            }
            ClientCommand::Evict(number, _reply) if permit.is_picked(number) => {
                self.begin_closing(None, ctx)
            }
            command => {
                if command.wakes_session() && !matches!(command, ClientCommand::CheckInbox(_)) {
                    *last_used = Instant::now();
                    // Leaving the LRU list and joining it again moves the session to its end.
                    permit.set_idle(false, &link.address);
                    permit.set_idle(session.is_idle(), &link.address);
                }
                self.pass_to_session(Command::Client(command), ctx);
            }
        }
    }

    fn pass_to_session(&mut self, command: Command, ctx: &mut Context<Self>) {
        let (SessionPhase::Open { session, .. } | SessionPhase::Closing { session, .. }) =
            &mut self.phase
        else {
            return;
        };
        if let Err(cause) = session.handle(command) {
            return self.close(Some(cause), ctx);
        }
        match &mut self.phase {
            SessionPhase::Open { session, .. } if session.should_hand_over() => {
                self.begin_closing(None, ctx)
            }
            SessionPhase::Open { session, permit, .. } => {
                permit.set_idle(session.is_idle(), &session.link.address)
            }
            _ => self.close_if_done(ctx),
        }
    }

    fn close_if_unused(&mut self, ctx: &mut Context<Self>) {
        let SessionPhase::Open { session, last_used, idle_timer, .. } = &mut self.phase else {
            return;
        };
        let period = session.link.tenant.settings().idle_unload;
        let left = period.saturating_sub(last_used.elapsed());
        if left.is_zero() && session.is_idle() && !session.is_converging() {
            return self.begin_closing(None, ctx);
        }
        let wait = if left.is_zero() { period.max(Duration::from_millis(10)) } else { left };
        *idle_timer = ctx.run_later(wait, Self::close_if_unused);
    }

    /// `close` is the command that asks for it, whose sender waits until the session is released.
    fn begin_closing(&mut self, close: Option<ClientCommand>, ctx: &mut Context<Self>) {
        if let SessionPhase::Open { mut session, idle_timer, .. } =
            mem::replace(&mut self.phase, SessionPhase::Closed(None))
        {
            ctx.cancel_future(idle_timer);
            let is_shutdown =
                self.registry.is_closed() && !session.link.tenant.deleted.is_cancelled();
            let cancels = matches!(close, Some(ClientCommand::Close(_))) && !is_shutdown;
            session.begin_closing(if cancels { CloseMode::Cancel } else { CloseMode::HandOver });
            self.phase = SessionPhase::Closing { session, held: Vec::from_iter(close) };
            self.close_if_done(ctx);
        }
    }

    fn close_if_done(&mut self, ctx: &mut Context<Self>) {
        let SessionPhase::Closing { session, .. } = &mut self.phase else { return };
        if session.has_no_tasks() {
            session.start_session_end_hooks();
        }
        if session.has_no_tasks() {
            self.close(None, ctx);
        }
    }

    fn close(&mut self, failure: Option<Error>, ctx: &mut Context<Self>) {
        if let SessionPhase::Open { idle_timer, .. } = self.phase {
            ctx.cancel_future(idle_timer);
        }
        if let Some(releasing) = self.leave_memory(failure) {
            actix::spawn(releasing);
        }
    }

    /// Leaves the registry. The future releases the session, and then sends the held commands again.
    fn leave_memory(&mut self, failure: Option<Error>) -> Option<impl Future<Output = ()> + use<>> {
        let (mut session, held) = match mem::replace(&mut self.phase, SessionPhase::Closed(None)) {
            SessionPhase::Open { session, .. } => (session, Vec::new()),
            SessionPhase::Closing { session, held } => (session, held),
            SessionPhase::Opening { main, .. } => {
                main.do_send(AgentMessage::Stop);
                self.registry.remove(&self.id, Vec::new);
                return None;
            }
            SessionPhase::Closed(_) => return None,
        };
        self.registry.remove(&self.id, || session.stop(failure));
        // At shutdown, closing the store releases all sessions at once.
        let lease = (!self.registry.is_closed()).then_some(session.log.lease);
        let store = session.link.tenant.store.clone();
        let id = self.id.clone();
        let deps = self.deps.clone();
        Some(async move {
            if let Some(lease) = lease {
                store.release(&id, lease).await;
            }
            for command in held {
                resend(&deps, &id, command);
            }
        })
    }
}

/// Sends a command that came too late to the session's next actor, if it is one that wakes it.
fn resend(deps: &Weak<SessionDeps>, id: &SessionId, command: ClientCommand) {
    if let Some(deps) = deps.upgrade().filter(|_| command.wakes_session()) {
        send(&deps, id, command, &mut None);
    }
}

/// After a panic, the next caller in any process finds the session free and replays it. Otherwise
/// the runtime is stopping, and nothing can be spawned.
impl Drop for SessionActor {
    fn drop(&mut self) {
        let failure = match &self.phase {
            SessionPhase::Open { session, .. } | SessionPhase::Closing { session, .. }
                if std::thread::panicking() =>
            {
                Some(session.link.stopped())
            }
            _ => None,
        };
        if let Some(releasing) = self.leave_memory(failure).filter(|_| std::thread::panicking()) {
            actix::spawn(releasing);
        }
    }
}
