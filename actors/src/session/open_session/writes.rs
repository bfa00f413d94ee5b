//! How an open session writes its log.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use onbook_protocol::{
    AgentId, Entry, Error, ErrorCode, Event, Record, Result, TurnEnd, UsageUpdate,
};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::OpenSession;
use crate::{
    backoff::EndpointKey,
    mailbox::{Command, Rejection, Reply, StartedRequest, TaskEnd, Write, WriteResult},
    ports::{Batch, Model, StoreError, StoreResult},
    session::{
        catch_up::MAX_MISSED,
        decide::decide,
        decision::{Decision, RequestToSend, WriteEffect},
        log::invalid_record,
        revert, settings,
        write_queue::{Commit, DecidedWrite, Preparation, QueuedWrite},
    },
    state::{OutgoingRequest, apply, events},
    store::session_error,
};

impl OpenSession {
    pub(super) fn queue_write(
        &mut self,
        write: Write,
    ) -> impl Future<Output = Result<WriteResult>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.writes.push(QueuedWrite::Ready(write, reply));
        let link = self.link.clone();
        async move { link.answer(answer).await }
    }

    pub(super) fn start_next_writes(&mut self) -> Result<()> {
        while let Some(next) = self.writes.next() {
            match next {
                QueuedWrite::Ready(write, reply) => self.start_commit(write, reply)?,
                QueuedWrite::NeedsIo(preparation) => self.start_preparation(preparation),
            }
        }
        Ok(())
    }

    /// Decides a write, and those behind it that can share its commit.
    pub(super) fn start_commit(&mut self, write: Write, reply: Reply<WriteResult>) -> Result<()> {
        let link = self.link.clone();
        let store = &link.tenant.store;
        let is_alone = write.commits_alone();
        let mut is_retried = write.is_retried();
        // The store itself refuses a write whose lease has gone.
        let held = if is_retried { Ok(()) } else { self.log.check_lease(store, link.id()) };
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
            is_retried |= write.is_retried();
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
                    let store = &link.tenant.store;
                    let appending = AssertUnwindSafe(match is_retried {
                        true => store.append_with_retries(link.id(), lease, batch).left_future(),
                        false => store.append(link.id(), lease, batch).right_future(),
                    });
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

    pub(super) fn finish_commit(&mut self, result: StoreResult<()>) -> Result<()> {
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
        if let Record::TurnEnded { turn, end: TurnEnd::Stopped(stop), .. } = &entry.data {
            self.note_end(*turn, *stop);
        }
        if matches!(entry.data, Record::TurnEnded { .. }) {
            self.last_turn_end = self.log.state.last_seq + 1;
        }
        let state = &mut self.log.state;
        let events = events(self.link.id(), &state.info, state.last_seq + 1, &entry);
        apply(state, entry).map_err(invalid_record)?;
        self.update_inputs();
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
            WriteEffect::StopEndedAgents(result) => {
                self.stop_ended_agents();
                return Ok(result.unwrap_or(WriteResult::Stored(last_seq)));
            }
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
        // The host may have replaced the model's key during the commit.
        let newest = self.link.tenant.snapshot();
        let is_same = |model: &&Arc<dyn Model>| {
            model.name() == choice.model.name() && model.recipe() == choice.model.recipe()
        };
        let has_changed = !Arc::ptr_eq(&newest.config, &snapshot.config);
        let replacement =
            newest.config.models_and_fallbacks().filter(|_| has_changed).find(is_same);
        Ok(StartedRequest {
            stream: replacement.unwrap_or(&choice.model).stream(request.for_model(self.link.id())),
            size: request.size(),
            endpoint: EndpointKey::of(&*choice.model),
            price: choice.model.options().price,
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
                        Ok(_) if after == 0 => match link.tenant.store.whole_log(link.id()).await {
                            Err(error) if error.code() == ErrorCode::Damaged => Ok(None),
                            log => log.map(Some),
                        },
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

fn fail_all(writes: Vec<DecidedWrite>, error: &Error) {
    for write in writes {
        let _ = write.reply.send(Err(error.clone()));
    }
}
