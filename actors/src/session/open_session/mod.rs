//! A session whose log has been read: all that its actor owns, and how each command changes that.
//!
//! ```text
//! write ──> decide ──> records ──commit──> events(record), apply(record)
//!                 └──> effect, run after the commit
//! ```

mod agents;
mod inbox;
mod subscriptions;
mod turns;
mod writes;

use std::{
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::{Arc, Weak},
};

use actix::Addr;
use futures_util::FutureExt;
use onbook_protocol::{
    AgentId, CommandSummary, Error, Event, Result, Seq, Setting, Warning, WarningCode,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    actor::SessionDeps,
    inputs::OpenInputs,
    load::LoadedSession,
    log::SessionLog,
    message_queue::MessageQueue,
    relocation, settings, slash_commands,
    subscribers::Subscribers,
    turn_queue::TurnQueue,
    write_queue::{Preparation, QueuedWrite, WriteQueue},
};
use crate::{
    agent::{Agent, AgentMessage},
    convergence::Convergence,
    event_channel::EventSender,
    hooks,
    mailbox::{
        ClientCommand, Command, Reply, SessionCache, SessionLink, SessionView, TaskEnd, Write,
    },
    metrics::GaugeGuard,
    plugins::mcp::RunningServer,
    ports::HookPayload,
    prompt::{Project, project_warnings},
    state::SessionState,
};

pub struct OpenSession {
    pub link: Rc<SessionLink>,
    pub log: SessionLog,
    writes: WriteQueue,
    turns: TurnQueue,
    messages: MessageQueue,
    inputs: OpenInputs,
    /// Calls that wait for an answer after this record, while others of their step are running.
    answer_waiters: Vec<(Seq, Reply<()>)>,
    /// The queued turns whose acceptance is being stored. No turn starts meanwhile.
    accepting: u32,
    unresumed_turns: Option<UnresumedTurns>,
    /// No turn has ended after this record.
    last_turn_end: Seq,
    convergence: Convergence,
    subscribers: Subscribers,
    /// The main agent first.
    agents: Vec<(AgentId, Addr<Agent>)>,
    cache: SessionCache,
    started_project_reads: u32,
    /// Which of those reads the project in the cache is from.
    project_read: u32,
    /// Allocated when the session first uses a hook or an MCP server.
    plugin_use: Option<Box<PluginUse>>,
    /// The slash commands that listeners were last told of.
    commands: Arc<[CommandSummary]>,
    /// The tasks that it has spawned and that have not ended. A turn is one.
    tasks: usize,
    closing: Option<CloseMode>,
    _live: GaugeGuard,
}

/// What becomes of a session's turns when it leaves memory.
#[derive(Clone, Copy, PartialEq)]
pub enum CloseMode {
    Cancel,
    /// Those that are resumable stay in the log, and go on when the session returns, here or elsewhere.
    HandOver,
}

/// The log's unfinished turns, where they are left for a process that resumes turns.
struct UnresumedTurns {
    /// Whether an input has been answered, so that such a process should have the session now.
    has_answer: bool,
    /// This keeps the inbox polled.
    _waiting: GaugeGuard,
}

#[derive(Default)]
struct PluginUse {
    servers: Vec<Arc<RunningServer>>,
    /// The failures of servers that have been announced.
    server_failures: Vec<String>,
    is_session_end_due: bool,
}

impl OpenSession {
    pub fn new(
        link: Rc<SessionLink>,
        deps: Weak<SessionDeps>,
        loaded: LoadedSession,
        main: Addr<Agent>,
        parked: Vec<EventSender>,
    ) -> Self {
        let LoadedSession { log, cache, warnings } = loaded;
        let mut session = Self {
            subscribers: Subscribers::new(link.id().clone(), log.state.last_seq),
            commands: link.tenant.snapshot().catalog.contributions.commands.clone(),
            _live: link.tenant.metrics.session_loaded(),
            last_turn_end: log.state.last_seq,
            link,
            log,
            writes: WriteQueue::default(),
            turns: TurnQueue::default(),
            messages: MessageQueue::default(),
            inputs: OpenInputs::new(deps),
            answer_waiters: Vec::new(),
            accepting: 0,
            unresumed_turns: None,
            convergence: Convergence::IDLE,
            agents: Vec::new(),
            cache,
            started_project_reads: 0,
            project_read: 0,
            plugin_use: None,
            tasks: 0,
            closing: None,
        };
        for sender in parked {
            // Another process may have had the session meanwhile.
            let is_current = sender.min_cursor == session.log.state.last_seq;
            session.add_subscriber(
                sender,
                if is_current { Vec::new() } else { vec![(0, Event::Reset)] },
            );
        }
        let oversized =
            warnings.iter().find(|it| it.code == WarningCode::PluginSectionsOversized).cloned();
        for warning in warnings {
            session.warn(AgentId::MAIN, warning);
        }
        session.finish_agent_replay(AgentId::MAIN, main, oversized);
        for id in Vec::from_iter(session.log.state.others.iter().map(|agent| agent.id)) {
            session.finish_agent_replay(id, Agent::start(id, session.link.clone()), None);
        }
        session.adopt_turns();
        session
    }

    /// Handles a command, and starts whatever can start then. An error means that the state in
    /// memory may differ from the store, so the session must be unloaded and return by replay.
    pub fn handle(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Client(command) => self.handle_client(command),
            Command::Converge(kind, waiter) => self.convergence.request(kind, waiter),
            // No agent has been refreshed yet, so this starts with the first.
            Command::RoundAdmitted => self.advance_round(Ok(())),
            Command::Refreshed(agent, _) | Command::RefreshAgain(agent)
                if self.refreshing() != Some(agent) => {}
            Command::Refreshed(agent, result) => self.finish_refresh(agent, result),
            Command::RefreshAgain(agent) => self.refresh(agent),

            Command::Write(write, reply) if self.writes.is_idle() => {
                self.start_commit(write, reply)?
            }
            Command::Write(write, reply) => self.writes.push(QueuedWrite::Ready(write, reply)),
            Command::Committed(result) => self.finish_commit(result)?,
            Command::Prepared(Ok(write), reply) => {
                self.writes.finish_preparation(Some(QueuedWrite::Ready(write, reply)));
            }
            Command::Prepared(Err(error), reply) => {
                self.writes.finish_preparation(None);
                let _ = reply.send(Err(error));
            }
            Command::CaughtUp(subscription, entries, reply) => {
                self.writes.finish_preparation(None);
                let _ =
                    reply.send(entries.map(|entries| self.finish_catch_up(subscription, entries)));
            }

            Command::Read(read) => read(Ok(&self.view(&self.log.state))),
            Command::Emit(agent, event) => self.subscribers.publish(agent, event),
            Command::TurnCancelled => self.dismiss_cancelled_turns(),
            Command::AwaitAnswer { seen, reply } => {
                self.answer_waiters.push((seen, reply));
                self.update_inputs();
            }
            Command::RunAgent(agent, request) => match self.agent(agent) {
                Ok(address) => address.do_send(AgentMessage::Run(request)),
                Err(error) => _ = request.reply.send(Err(error)),
            },
            Command::BeginProjectRead(reply) => {
                self.started_project_reads += 1;
                let header = self.log.state.info.header.clone();
                let _ = reply.send(Ok((header, self.started_project_reads)));
            }
            Command::SetProject { project, read, replace }
                if self.current_project().is_none() || (replace && read > self.project_read) =>
            {
                self.project_read = read;
                for warning in project_warnings(&self.link.tenant.snapshot().catalog, &project) {
                    self.warn(AgentId::MAIN, warning);
                }
                self.cache.project = Some(project);
            }
            Command::SetProject { .. } => {}
            Command::HooksRan => self.plugin_use.get_or_insert_default().is_session_end_due = true,
            Command::KeepServers(servers) => {
                self.plugin_use.get_or_insert_default().servers = servers
            }
            Command::ServerFailures(agent, failures) => {
                let announced = &mut self.plugin_use.get_or_insert_default().server_failures;
                let announced = std::mem::replace(announced, failures.clone());
                for failure in failures.into_iter().filter(|failure| !announced.contains(failure)) {
                    self.warn(agent, Warning::new(WarningCode::McpServerFailed, failure));
                }
            }
            Command::TaskEnded(end, _noted) => self.finish_task(end)?,
            Command::Crashed => return Err(self.link.stopped()),
        }
        self.start_next_turn();
        self.start_next_message();
        self.start_next_writes()?;
        self.start_round();
        Ok(())
    }

    /// Stops the turns, and starts no more.
    pub fn begin_closing(&mut self, how: CloseMode) {
        self.closing = Some(how);
        self.stop_turns(how);
        // The command starts whatever this has queued.
        self.link.send(Command::TurnCancelled);
        self.start_next_turn();
    }

    /// Whether no task is running. A round does not count: it must not keep a session in memory.
    pub fn has_no_tasks(&self) -> bool {
        self.tasks == 0 && self.messages.is_empty() && !self.writes.has_preparation()
    }

    /// Whether it can leave memory without anyone noticing.
    pub fn is_idle(&self) -> bool {
        self.has_no_tasks() && self.turns.can_unload()
    }

    pub fn is_converging(&self) -> bool {
        self.convergence.running().is_some()
    }

    /// Starts the `SessionEnd` hooks if they are due. They are last, so that every turn has ended.
    pub fn start_session_end_hooks(&mut self) {
        if self.plugin_use.as_mut().is_some_and(|it| std::mem::take(&mut it.is_session_end_due)) {
            let link = self.link.clone();
            self.spawn_task(oneshot::channel().0, |_| TaskEnd::Plain, async move {
                hooks::notify(&link, AgentId::MAIN, HookPayload::SessionEnd).await;
                Ok(())
            });
        }
    }

    /// Stops the agents, tells those who still wait, and returns the subscribers.
    pub fn stop(&mut self, failure: Option<Error>) -> Vec<EventSender> {
        if let Some(cause) = &failure {
            tracing::warn!(session = %self.link.id(), "unloading: {cause}");
            let _ = self.link.failure.set(cause.clone());
            self.messages.fail_all(cause);
            self.writes.fail_all(cause);
        }
        self.leave_turns(failure);
        self.stop_agents();
        self.subscribers.take(self.log.state.last_seq)
    }

    fn stop_agents(&mut self) {
        for (_, agent) in self.agents.drain(..) {
            agent.do_send(AgentMessage::Stop);
        }
    }

    fn handle_client(&mut self, command: ClientCommand) {
        let link = self.link.clone();
        match command {
            ClientCommand::QueueTurn(turn, reply) => self.accept_turn(turn, reply),
            ClientCommand::SendMessage(message, reply) => self.accept_message(message, reply),
            ClientCommand::CheckInbox(reply) => self.check_inbox(reply),
            ClientCommand::SetClientTools(tools, by, reply) => {
                let written = self.queue_write(Write::SetClientTools(tools, by));
                self.spawn_task(reply, |_| TaskEnd::Plain, written.map(|result| result.map(drop)));
            }
            ClientCommand::Configure(
                setting @ (Setting::Folders(_) | Setting::Profile(_)),
                reply,
            ) => {
                self.writes.push(QueuedWrite::NeedsIo(Preparation::Configure(setting, reply)));
            }
            ClientCommand::Configure(setting @ Setting::PluginUpdates(_), reply) => {
                let written = self.queue_write(Write::Configure(setting));
                self.spawn_task(
                    reply,
                    |_| TaskEnd::Plain,
                    settings::finish_policy_change(link, written),
                );
            }
            ClientCommand::Configure(setting, reply) => {
                let written = self.queue_write(Write::Configure(setting));
                self.spawn_task(reply, |_| TaskEnd::Plain, written.map(|result| result.map(drop)));
            }
            ClientCommand::SetUserSettings(settings, reply) => {
                let written = self.queue_write(Write::SetUserSettings(settings));
                self.spawn_task(reply, |_| TaskEnd::Plain, written.map(|result| result.map(drop)));
            }
            ClientCommand::SetUserEffort(effort, reply) => {
                let written = self.queue_write(Write::SetUserEffort(effort));
                self.spawn_task(reply, |_| TaskEnd::Plain, written.map(|result| result.map(drop)));
            }
            ClientCommand::SetContext(changes, reply) => {
                let written = self.queue_write(Write::SetContext(changes));
                self.spawn_task(reply, |_| TaskEnd::Plain, written.map(|result| result.map(drop)));
            }
            ClientCommand::ChangeFolder(change, reply) => {
                self.spawn_task(reply, |_| TaskEnd::Plain, relocation::change(link, change))
            }
            ClientCommand::Reload(reply) => {
                self.spawn_task(reply, |_| TaskEnd::Plain, settings::reload(link))
            }
            ClientCommand::Revert(action, reply) => match self.start_exclusive() {
                Ok(()) => {
                    self.writes.push(QueuedWrite::NeedsIo(Preparation::Revert(action, reply)))
                }
                Err(busy) => _ = reply.send(Err(busy)),
            },
            ClientCommand::EndAgent(agent, reply) => match self.start_exclusive() {
                Ok(()) => {
                    let written = self.queue_write(Write::EndAgent(agent));
                    self.spawn_task(
                        reply,
                        |_| TaskEnd::Exclusive,
                        written.map(|result| result.map(drop)),
                    );
                }
                Err(busy) => _ = reply.send(Err(busy)),
            },
            ClientCommand::AddAgent(new, reply) => {
                let adding = async move { link.add_agent(new, &CancellationToken::new()).await };
                self.spawn_task(reply, |_| TaskEnd::Plain, adding);
            }
            ClientCommand::HasCommand(name, reply) => {
                let looking = async move { slash_commands::exists(&link, &name).await };
                self.spawn_task(reply, |_| TaskEnd::Plain, looking);
            }
            ClientCommand::Subscribe(subscription, reply) => self.subscribe(subscription, reply),
            ClientCommand::Read(read) => read(Ok(&self.view(&self.log.state))),
            ClientCommand::Cancel(turn, reply) => _ = reply.send(Ok(self.cancel_turns(turn))),
            // The actor handles these itself.
            ClientCommand::Close(_) | ClientCommand::HandOver(_) | ClientCommand::Evict(..) => {}
        }
    }

    fn view<'a>(&'a self, state: &'a SessionState) -> SessionView<'a> {
        SessionView {
            id: self.link.id(),
            state,
            snapshot: self.link.tenant.snapshot(),
            cache: &self.cache,
            editor: self.subscribers.editor(),
            turn_author: self.subscribers.turn_author().cloned(),
            running_turn: self.turns.current().and_then(|turn| turn.stored.as_ref()),
            is_running: self.turns.current().is_some(),
            is_converging: self.is_converging(),
            now: self.link.tenant.runtime.clock.now(),
        }
    }

    fn current_project(&self) -> Option<Arc<Project>> {
        self.cache.current_project(&self.log.state.info.header, &self.link.tenant.snapshot())
    }

    fn warn(&mut self, agent: AgentId, warning: Warning) {
        self.subscribers.publish(agent, Event::Warning(warning));
    }

    /// Runs `work` beside the mailbox. Its result is the reply, which is sent only once the session
    /// has noted the task's `end`, so that the caller's next command finds the session free.
    fn spawn_task<T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        end: impl FnOnce(&Result<T>) -> TaskEnd + 'static,
        work: impl Future<Output = Result<T>> + 'static,
    ) {
        self.tasks += 1;
        let link = self.link.clone();
        actix::spawn(AssertUnwindSafe(work).catch_unwind().then(async move |result| {
            let result = result.unwrap_or_else(|_| {
                link.send(Command::Crashed);
                Err(link.stopped())
            });
            let (sender, noted) = oneshot::channel();
            link.send(Command::TaskEnded(end(&result), sender));
            let _ = noted.await;
            let _ = reply.send(result);
        }));
    }

    fn finish_task(&mut self, end: TaskEnd) -> Result<()> {
        self.tasks -= 1;
        match end {
            TaskEnd::Plain | TaskEnd::Dismissed(None) => {}
            // The log has a turn that this actor has let go of.
            TaskEnd::Dismissed(Some(cause)) => return Err(cause),
            TaskEnd::Exclusive => self.turns.finish_exclusive(),
            TaskEnd::Message { wakes, turn } => self.finish_message(wakes, turn),
            TaskEnd::Accepted(turn, failure) => self.finish_accepting(turn, failure),
            TaskEnd::InboxRead(inbox) => return self.follow_inbox(&inbox),
            TaskEnd::Turn(run) => return self.finish_run(*run),
        }
        Ok(())
    }
}
