//! A session whose log has been read: all that its actor owns, and how each command changes that.
//!
//! ```text
//! write ──> decide ──> records ──commit──> events(record), apply(record)
//!                 └──> effect, run after the commit
//! ```

use std::{panic::AssertUnwindSafe, rc::Rc, sync::Arc};

use actix::Addr;
use futures_util::FutureExt;
use onbook_protocol::{
    AgentId, Body, CommandSummary, Entry, Error, ErrorCode, Event, MessageId, Outcome, Result, Seq,
    Setting, UsageUpdate, Warning, WarningCode,
};
use tokio::sync::oneshot;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    catch_up::{self, MAX_MISSED},
    decide::decide,
    decision::{Decision, RequestToSend, WriteEffect},
    inputs::PendingInputs,
    load::LoadedSession,
    log::{SessionLog, invalid_record},
    message_queue::{MessageQueue, QueuedMessage},
    revert, settings, slash_commands,
    subscribers::Subscribers,
    tasks,
    turn_queue::TurnQueue,
    write_queue::{Commit, DecidedWrite, Preparation, QueuedWrite, WriteQueue},
};
use crate::{
    agent::{Agent, AgentBinding, AgentMessage, RefreshRequest},
    backoff::EndpointKey,
    convergence::Convergence,
    event_channel::EventSender,
    hooks,
    mailbox::{
        ClientCommand, Command, Rejection, Reply, RunRequest, SessionCache, SessionLink,
        SessionStatus, SessionView, StartedRequest, Steered, Subscription, TaskEnd, TurnContext,
        TurnKind, TurnRequest, Write, WriteResult, unexpected_result,
    },
    metrics::GaugeGuard,
    plugins::mcp::RunningServer,
    ports::{Batch, HookPayload, StoreError, StoreResult},
    prompt::{BindingCache, RefreshKind, project_warnings},
    state::{OutgoingRequest, SessionState, apply, events},
    store::session_error,
};

pub struct OpenSession {
    pub link: Rc<SessionLink>,
    pub log: SessionLog,
    writes: WriteQueue,
    turns: TurnQueue,
    messages: MessageQueue,
    inputs: PendingInputs,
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
    is_closing: bool,
    _live: GaugeGuard,
}

#[derive(Default)]
struct PluginUse {
    servers: Vec<Arc<RunningServer>>,
    /// The failures of servers that have been announced.
    server_failures: Vec<String>,
    is_session_end_due: bool,
}

/// Starting, stopping and handling commands.
impl OpenSession {
    pub fn new(
        link: Rc<SessionLink>,
        loaded: LoadedSession,
        main: Addr<Agent>,
        parked: Vec<EventSender>,
    ) -> Self {
        let LoadedSession { log, cache, warnings } = loaded;
        let mut session = Self {
            subscribers: Subscribers::new(link.id().clone(), log.state.last_seq),
            commands: link.tenant.snapshot().catalog.contributions.commands.clone(),
            _live: link.tenant.metrics.session_loaded(),
            link,
            log,
            writes: WriteQueue::default(),
            turns: TurnQueue::default(),
            messages: MessageQueue::default(),
            inputs: PendingInputs::default(),
            convergence: Convergence::IDLE,
            agents: Vec::new(),
            cache,
            started_project_reads: 0,
            project_read: 0,
            plugin_use: None,
            tasks: 0,
            is_closing: false,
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
            Command::OpenInput { agent, call, reply } => {
                let timeout = self.link.tenant.settings().permission_timeout;
                let waits = self.subscribers.expects_reconnect;
                let request =
                    self.inputs.open(&self.link.address, (agent, call, reply), timeout, waits);
                self.subscribers.publish(agent, Event::Permission(request));
            }
            Command::AnswerInput(id, answer) => self.inputs.answer(&id, answer),
            Command::RunAgent(agent, request) => match self.agent(agent) {
                Ok(address) => address.do_send(AgentMessage::Run(request)),
                Err(error) => _ = request.reply.send(Err(error)),
            },
            Command::BeginProjectRead(reply) => {
                self.started_project_reads += 1;
                let cwd = self.log.state.info.header.cwd.clone();
                let _ = reply.send(Ok((cwd, self.started_project_reads)));
            }
            Command::SetProject { project, read, replace }
                if self.cache.project.is_none() || (replace && read > self.project_read) =>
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
            Command::TaskEnded(end, _noted) => self.finish_task(end),
            Command::Crashed => return Err(self.link.stopped()),
        }
        self.start_next_turn();
        self.start_next_message();
        self.start_next_writes()?;
        self.start_round();
        Ok(())
    }

    /// Cancels the turns, and starts no more.
    pub fn begin_closing(&mut self) {
        self.is_closing = true;
        self.cancel_turns();
    }

    /// Whether no task is running. A round does not count: it must not keep a session in memory.
    pub fn is_idle(&self) -> bool {
        self.tasks == 0 && self.messages.is_empty() && !self.writes.has_preparation()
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

    /// Stops the agents, ends the turns if there was a `failure`, and returns the subscribers.
    pub fn stop(&mut self, failure: Option<Error>) -> Vec<EventSender> {
        if let Some(cause) = failure {
            tracing::warn!(session = %self.link.id(), "unloading: {cause}");
            let _ = self.link.failure.set(cause.clone());
            if let Some(agent) = self.turns.running() {
                self.subscribers.end_turn(
                    agent,
                    Event::Ended(Err(cause.clone())),
                    self.log.state.last_seq,
                );
            }
            self.turns.end_waiting(&Err(cause.clone()));
            self.messages.fail_all(&cause);
            self.writes.fail_all(&cause);
        }
        for (_, agent) in self.agents.drain(..) {
            agent.do_send(AgentMessage::Stop);
        }
        self.subscribers.take(self.log.state.last_seq)
    }

    fn handle_client(&mut self, command: ClientCommand) {
        let link = self.link.clone();
        match command {
            ClientCommand::QueueTurn(turn, reply) => {
                let limit = link.tenant.settings().limits.queued_prompts;
                let _ = reply.send(
                    self.agent(turn.agent).map(drop).and_then(|()| self.turns.push(turn, limit)),
                );
            }
            ClientCommand::SendMessage(message, reply) => {
                let steered =
                    if self.turns.running().is_some() { Steered::Joined } else { Steered::Started };
                self.messages.push_message(message, steered, reply);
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
            ClientCommand::Reload(reply) => {
                self.spawn_task(reply, |_| TaskEnd::Plain, settings::reload(link))
            }
            ClientCommand::Revert(action, reply) => match self.turns.start_exclusive() {
                Ok(()) => {
                    self.writes.push(QueuedWrite::NeedsIo(Preparation::Revert(action, reply)))
                }
                Err(busy) => _ = reply.send(Err(busy)),
            },
            ClientCommand::EndAgent(agent, reply) => match self.turns.start_exclusive() {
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
            ClientCommand::Cancel(reply) => {
                self.cancel_turns();
                let _ = reply.send(Ok(()));
            }
            // The actor handles these itself.
            ClientCommand::Close(_) | ClientCommand::Evict(..) => {}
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
            is_running: self.turns.running().is_some(),
            is_converging: self.is_converging(),
            now: self.link.tenant.runtime.clock.now(),
        }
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

    fn finish_task(&mut self, end: TaskEnd) {
        self.tasks -= 1;
        match end {
            TaskEnd::Plain => {}
            TaskEnd::Exclusive => self.turns.finish(),
            TaskEnd::Message { wakes } => {
                self.messages.finish_message();
                if wakes && !self.is_closing {
                    self.turns.push_wake();
                }
            }
            TaskEnd::Turn(agent, result) => {
                self.subscribers.end_turn(agent, Event::Ended(result), self.log.state.last_seq);
                self.inputs.drop_closed();
                self.messages.finish_prompt();
                self.turns.finish();
            }
        }
    }
}

/// Writing the log.
impl OpenSession {
    fn queue_write(&mut self, write: Write) -> impl Future<Output = Result<WriteResult>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.writes.push(QueuedWrite::Ready(write, reply));
        let link = self.link.clone();
        async move { link.answer(answer).await }
    }

    fn start_next_writes(&mut self) -> Result<()> {
        while let Some(next) = self.writes.next() {
            match next {
                QueuedWrite::Ready(write, reply) => self.start_commit(write, reply)?,
                QueuedWrite::NeedsIo(preparation) => self.start_preparation(preparation),
            }
        }
        Ok(())
    }

    /// Decides a write, and those behind it that can share its commit.
    fn start_commit(&mut self, write: Write, reply: Reply<WriteResult>) -> Result<()> {
        let link = self.link.clone();
        let store = &link.tenant.store;
        let is_alone = write.commits_alone();
        let held = self.log.check_lease(store, link.id());
        let mut decision = match held.and_then(|()| decide(&self.view(&self.log.state), write)) {
            Ok(decision) if !decision.records.is_empty() => decision,
            decided => {
                let _ = reply.send(decided.and_then(|it| self.run_effect(it.effect)));
                return Ok(());
            }
        };
        let catalog = decision.catalog_check;
        let charge = decision.charge.take();
        let mut entries = Vec::new();
        let mut writes = vec![DecidedWrite::new(decision, reply, store, &mut entries)];

        // Each further write is decided on a copy of the state that has the earlier ones applied.
        let mut draft = None;
        while !is_alone && let Some((write, reply)) = self.writes.next_to_share_commit() {
            let draft = draft.get_or_insert_with(|| self.log.state.clone());
            for entry in &entries[(draft.last_seq - self.log.state.last_seq) as usize..] {
                apply(draft, entry.clone()).map_err(invalid_record)?;
            }
            match decide(&self.view(draft), write) {
                Ok(decision) => {
                    writes.push(DecidedWrite::new(decision, reply, store, &mut entries))
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        }

        match self.log.batch(store, link.id(), &mut entries) {
            Ok(batch) => {
                let batch = Batch { catalog, charge, ..batch };
                let lease = self.log.lease;
                let task = actix::spawn(async move {
                    let appending =
                        AssertUnwindSafe(link.tenant.store.append(link.id(), lease, batch));
                    let panicked = |_| Err(StoreError::Uncertain("it panicked".into()));
                    let result = appending.catch_unwind().await.unwrap_or_else(panicked);
                    link.send(Command::Committed(result));
                });
                self.writes.begin_commit(Commit {
                    entries,
                    writes,
                    _task: AbortOnDropHandle::new(task),
                });
            }
            Err(error) => fail_all(writes, &error),
        }
        Ok(())
    }

    fn finish_commit(&mut self, result: StoreResult<()>) -> Result<()> {
        let Some(Commit { entries, writes, .. }) = self.writes.finish_commit() else {
            return Ok(());
        };
        match result {
            Ok(()) => {}
            Err(StoreError::CatalogMoved) => {
                for DecidedWrite { decision, reply, .. } in writes {
                    let why = Rejection::CatalogMoved(decision.catalog_check.unwrap_or_default());
                    let _ = reply.send(Ok(WriteResult::Rejected(why)));
                }
                return Ok(());
            }
            // Only after this error is it certain that nothing was stored.
            Err(error @ StoreError::Unavailable(_)) => {
                fail_all(writes, &session_error(self.link.id())(error));
                return Ok(());
            }
            Err(error) => return Err(session_error(self.link.id())(error)),
        }
        let mut entries = entries.into_iter();
        for DecidedWrite { entry_count, mut decision, reply } in writes {
            for entry in entries.by_ref().take(entry_count) {
                self.apply_entry(entry, &mut decision)?;
            }
            let _ = reply.send(self.run_effect(decision.effect));
        }
        // What is left is a snapshot.
        entries.try_for_each(|entry| apply(&mut self.log.state, entry).map_err(invalid_record))
    }

    fn apply_entry(&mut self, entry: Entry, decision: &mut Decision) -> Result<()> {
        let state = &mut self.log.state;
        let events = events(self.link.id(), &state.info, state.last_seq + 1, &entry);
        apply(state, entry).map_err(invalid_record)?;
        for (agent, delivery, mut event) in events {
            if let Event::ToolEnded(end) = &mut event {
                end.diff = decision.diff.take();
            }
            self.subscribers.deliver(agent, delivery, event, decision.author.as_ref());
        }
        Ok(())
    }

    fn run_effect(&mut self, effect: WriteEffect) -> Result<WriteResult> {
        let last_seq = self.log.state.last_seq;
        match effect {
            WriteEffect::Stored => {}
            WriteEffect::Reply(result) => return Ok(result),
            WriteEffect::StartAgent(cache, oversized) => {
                self.start_agent(AgentId::at(last_seq), cache, oversized)
            }
            WriteEffect::StartCopyOf(source) => {
                self.start_agent(AgentId::at(last_seq), self.cache.binding(source).clone(), None);
            }
            WriteEffect::StopEndedAgents => self.stop_ended_agents(),
            WriteEffect::UpdateCache(agent, cache) => {
                self.cache.set_binding(agent, cache);
                return Ok(WriteResult::Binding(self.log.state.agent(agent)?.binding.clone()));
            }
            WriteEffect::SendRequest(request) => {
                return self
                    .send_request(*request)
                    .map(|started| WriteResult::Request(started.into()));
            }
            WriteEffect::ReportUsage { agent, usage, window, result } => {
                self.subscribers.end_answer();
                if let Some((usage, window)) = usage.zip(window) {
                    let used = self.log.state.agent(agent)?.size().tokens(0);
                    let update = UsageUpdate::new(usage, used, window);
                    self.subscribers.publish(agent, Event::Usage(update));
                }
                return Ok(result);
            }
        }
        Ok(WriteResult::Stored(last_seq))
    }

    /// Opens the model's stream on exactly the state that the request's commit left.
    fn send_request(&mut self, request: RequestToSend) -> Result<StartedRequest> {
        let RequestToSend { agent, choice, spec, window, snapshot } = request;
        if spec.summary.is_none() {
            self.messages.finish_prompt();
        }
        if agent == AgentId::MAIN {
            self.subscribers.cursor = self.log.state.last_seq;
        }
        // The process may have been paused since the commit, for long enough to lose the session.
        self.log.check_lease(&self.link.tenant.store, self.link.id())?;
        let agent = self.log.state.agent(agent)?;
        let request = OutgoingRequest::new(agent, &spec);
        Ok(StartedRequest {
            stream: choice.model.stream(request.for_model(self.link.id())),
            size: request.size(),
            endpoint: EndpointKey::of(&*choice.model),
            candidates: choice.candidates,
            model_error: choice.unavailable,
            spec,
            window,
            snapshot,
        })
    }

    fn start_preparation(&mut self, preparation: Preparation) {
        let link = self.link.clone();
        let held = self.log.check_lease(&link.tenant.store, link.id());
        match preparation {
            Preparation::Configure(setting, reply) => {
                self.spawn_task(
                    reply,
                    |_| TaskEnd::Plain,
                    settings::check_and_store(link, setting),
                );
            }
            Preparation::Revert(action, reply) => {
                let caller = self.view(&self.log.state).caller(AgentId::MAIN);
                let state = held.map(|()| self.log.state.clone());
                let reverting = async move { revert::run(&link, caller, state, action).await };
                self.spawn_task(reply, |_| TaskEnd::Exclusive, reverting);
            }
            Preparation::CatchUp(subscription, reply) => {
                let after = subscription.after.unwrap_or_default();
                let missed = self.log.state.last_seq.checked_sub(after);
                self.spawn_task(reply, |_| TaskEnd::Plain, async move {
                    let entries = match held.map(|()| missed) {
                        Ok(Some(0)) => Ok(Some(Vec::new())),
                        Ok(Some(..=MAX_MISSED)) => {
                            link.tenant.store.log_after(link.id(), after).await.map(Some)
                        }
                        other => other.map(|_| None),
                    };
                    link.ask(|reply| Command::CaughtUp(subscription, entries, reply)).await
                });
            }
        }
    }
}

/// Turns and messages.
impl OpenSession {
    fn start_next_turn(&mut self) {
        let state = &self.log.state;
        let owes_answer = state.main.owes_answer && state.staged_revert.is_none();
        let Some(turn) = self.turns.start_next(owes_answer) else { return };
        let TurnRequest { agent, expands_command, events, author, run } = *turn;
        self.subscribers.start_turn(agent, events, author);
        let ready = matches!(run.kind, TurnKind::Prompt(..)).then(|| self.messages.push_prompt());
        let end = move |result: &Result<Outcome>| {
            TaskEnd::Turn(agent, result.as_ref().map(|outcome| outcome.stop).map_err(Clone::clone))
        };
        let RunRequest { kind, options, cancel, reply } = run;
        let cx = TurnContext { link: self.link.clone(), agent, cancel, options };
        self.spawn_task(reply, end, tasks::run_turn(cx, kind, expands_command, ready));
    }

    fn start_next_message(&mut self) {
        let Some(QueuedMessage { message, steered, cancel, reply }) = self.messages.next() else {
            return;
        };
        let wakes = message.wakes;
        let written = match message.body {
            Body::User(_) => {
                tasks::store_steering(self.link.clone(), message, cancel.clone()).left_future()
            }
            _ => self.queue_write(Write::AppendMessage(message, None)).right_future(),
        };
        let stored = written.map(move |result| match result? {
            WriteResult::Stored(seq) => Ok((MessageId::at(seq), steered)),
            _ => Err(unexpected_result()),
        });
        let end = move |result: &Result<_>| TaskEnd::Message {
            wakes: wakes && result.is_ok() && !cancel.is_cancelled(),
        };
        self.spawn_task(reply, end, stored);
    }

    fn cancel_turns(&mut self) {
        self.turns.cancel_all();
        self.messages.cancel();
    }
}

/// Agents and convergence.
impl OpenSession {
    fn agent(&self, id: AgentId) -> Result<&Addr<Agent>> {
        let found = self.agents.iter().find(|(known, _)| *known == id);
        found.map(|(_, address)| address).ok_or_else(|| {
            Error::new(
                ErrorCode::AgentNotFound,
                format!("session {} has no agent {id}", self.link.id()),
            )
        })
    }

    fn start_agent(&mut self, id: AgentId, cache: BindingCache, oversized: Option<Warning>) {
        self.cache.set_binding(id, cache);
        if let Some(warning) = &oversized {
            self.warn(id, warning.clone());
        }
        self.finish_agent_replay(id, Agent::start(id, self.link.clone()), oversized);
    }

    /// Gives a replaying agent its binding.
    fn finish_agent_replay(
        &mut self,
        id: AgentId,
        address: Addr<Agent>,
        oversized: Option<Warning>,
    ) {
        let Ok(agent) = self.log.state.agent(id) else { return };
        let binding =
            AgentBinding { stored: agent.binding.clone(), cache: self.cache.binding(id).clone() };
        address.do_send(AgentMessage::Replayed(binding, oversized));
        self.agents.reserve_exact(1);
        self.agents.push((id, address));
    }

    fn stop_ended_agents(&mut self) {
        let has_ended = |id: &AgentId| self.log.state.agents().all(|agent| agent.id != *id);
        for (_, agent) in self.agents.extract_if(.., |(id, _)| has_ended(id)) {
            agent.do_send(AgentMessage::Stop);
        }
        self.cache.bindings.retain(|(id, _)| !has_ended(id));
        if self.refreshing().is_some_and(|id| has_ended(&id)) {
            self.advance_round(Ok(()));
        }
    }

    fn start_round(&mut self) {
        let Some(round) = self.convergence.start() else { return };
        let link = &self.link;
        round.span = tracing::debug_span!(
            "round",
            tenant = %link.tenant.id(),
            session = %link.id(),
            generation = link.tenant.snapshot().generation()
        );
        if !link.tenant.limiter.other_tenants_are_active() {
            return self.advance_round(Ok(()));
        }
        let link = link.clone();
        actix::spawn(async move {
            link.tenant.limiter.pace().await;
            link.send(Command::RoundAdmitted);
        });
    }

    fn refreshing(&self) -> Option<AgentId> {
        self.convergence.running()?.agent
    }

    fn refresh(&self, id: AgentId) {
        let state = &self.log.state;
        let (Some(round), Ok(address), Ok(agent)) =
            (self.convergence.running(), self.agent(id), state.agent(id))
        else {
            return;
        };
        address.do_send(AgentMessage::Refresh(RefreshRequest {
            goal: self.link.tenant.snapshot().refresh_goal(state, agent, round.kind),
            parent_tools: state.lineage(id).nth(1).map(|parent| parent.binding.tools.clone()),
            project: self.cache.project.clone(),
        }));
    }

    fn finish_refresh(&mut self, agent: AgentId, result: Result<()>) {
        let is_reload = self.convergence.running().is_some_and(|it| it.kind == RefreshKind::Reload);
        if is_reload && result.is_err() {
            let mut cache = self.cache.binding(agent).clone();
            cache.note_failed_reload();
            self.cache.set_binding(agent, cache);
        }
        self.advance_round(result);
    }

    /// Refreshes the round's next agent, or ends the round. `result` is that of the agent before, and
    /// `Ok` at the start of a round.
    fn advance_round(&mut self, result: Result<()>) {
        let Some(round) = self.convergence.advance(result, self.agents.iter().map(|(id, _)| *id))
        else {
            if let Some(agent) = self.refreshing() {
                self.refresh(agent);
            }
            return;
        };
        let snapshot = self.link.tenant.snapshot();
        if let Some(plugin_use) = &mut self.plugin_use {
            plugin_use.servers.retain(|server| server.is_current(&snapshot));
        }
        let commands = &snapshot.catalog.contributions.commands;
        if !Arc::ptr_eq(&self.commands, commands) {
            self.commands = commands.clone();
            self.subscribers.publish(AgentId::MAIN, Event::Commands(commands.clone()));
        }
        drop(round.span);
        let policy = snapshot.plugin_updates(&self.log.state);
        let mut caches = self.cache.bindings.iter().map(|(_, cache)| cache);
        let result =
            round.result.map(|()| caches.find_map(|it| it.exemption(policy, &snapshot.catalog)));
        for waiter in round.waiters {
            if waiter.is_barrier() && result == Ok(None) {
                self.link.tenant.metrics.converged();
            }
            waiter.finish(result.clone());
        }
    }
}

/// Subscribers.
impl OpenSession {
    fn subscribe(&mut self, subscription: Subscription, reply: Reply<SessionStatus>) {
        match (&subscription.sender, subscription.after) {
            (Some(sender), Some(1..)) => {
                self.subscribers.unsubscribe(sender.listener());
                return self
                    .writes
                    .push(QueuedWrite::NeedsIo(Preparation::CatchUp(subscription, reply)));
            }
            (Some(sender), Some(0)) => {
                let mut missed = catch_up::visible_history(&self.log.state);
                missed.extend(self.interrupted_calls());
                self.add_subscriber(sender.clone(), missed);
            }
            (Some(sender), None) if !self.subscribers.has(sender.listener()) => {
                self.add_subscriber(sender.clone(), Vec::new());
            }
            _ => {}
        }
        let _ = reply.send(Ok(self.view(&self.log.state).status()));
    }

    fn finish_catch_up(
        &mut self,
        Subscription { sender, after }: Subscription,
        entries: Option<Vec<Entry>>,
    ) -> SessionStatus {
        let after = after.unwrap_or_default();
        let missed = entries
            .and_then(|it| catch_up::missed_events(self.link.id(), &self.log.state, after, &it));
        let is_reset = missed.is_none();
        let missed = missed
            .map_or(vec![(0, Event::Reset)], |missed| [missed, self.interrupted_calls()].concat());
        if let Some(sender) = sender {
            self.add_subscriber(sender, missed);
        }
        SessionStatus { is_reset, ..self.view(&self.log.state).status() }
    }

    fn interrupted_calls(&self) -> Vec<(Seq, Event)> {
        if self.turns.running().is_some() {
            Vec::new()
        } else {
            catch_up::interrupted_calls(&self.log.state)
        }
    }

    fn add_subscriber(&mut self, sender: EventSender, missed: Vec<(Seq, Event)>) {
        let inputs =
            self.inputs.requests().map(|(agent, request)| (agent, Event::Permission(request)));
        self.subscribers.subscribe(sender, missed, self.log.state.last_seq, inputs);
    }
}

fn fail_all(writes: Vec<DecidedWrite>, error: &Error) {
    for write in writes {
        let _ = write.reply.send(Err(error.clone()));
    }
}
