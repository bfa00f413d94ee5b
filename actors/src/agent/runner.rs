//! Does the I/O of each state of a turn. What comes next is for `Turn` to decide.

use std::sync::Arc;

use onbook_protocol::{
    Hash, MessageId, OnStale, Outcome, Prune, Result, Seq, StopReason, Text, Usage, WarningCode,
};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Span, field::Empty};

use super::{
    compaction::{self, Summariser},
    prepare::{self, PendingPrompt},
    prune::{self, PruneCause},
    stream::StreamedAnswer,
    turn::{stale_request, unexpected_state},
    turn_state::{CatalogWait, CompactionStage, ModelReply, RequestOptions, TurnEvent, TurnState},
};
use crate::{
    context::{Reconcile, Reconciliation},
    hooks,
    mailbox::{
        NewRequest, NewStep, Reply, RequestContent, StartedRequest, StepError, TurnContext,
        TurnKind, Write, WriteResult, unexpected_result,
    },
    plugins::mcp::StepTools,
    ports::{Failure, HookDecision, HookOutput, HookPayload},
    prompt::RefreshKind,
    state::window,
    tools::StepCalls,
};

type Work = Result<TurnEvent, StepError>;

/// The resources that one state of a turn hands to the next.
pub struct TurnRunner {
    pub reply: Reply<Outcome>,
    /// The total of the turn's requests, its subagents' included.
    pub usage: Usage,
    pub started_plugins: Vec<Hash>,
    pub span: Span,
    cx: TurnContext,
    prompt: Option<PendingPrompt>,
    /// The last record from before the turn.
    start_seq: Seq,
    /// When the request must stop waiting for the catalog.
    deadline: Instant,
    tools: Option<StepTools>,
    reminders: Option<Arc<Reconciliation>>,
    request: Option<StartedRequest>,
    calls: Option<Box<StepCalls>>,
    has_warned_of_model: bool,
}

impl TurnRunner {
    pub fn new(
        cx: TurnContext,
        kind: TurnKind,
        started_plugins: Vec<Hash>,
        reply: Reply<Outcome>,
    ) -> Self {
        let span = tracing::info_span!(
            parent: None,
            "turn",
            tenant = %cx.link.tenant.id(),
            session = %cx.link.id(),
            agent = %cx.agent
        );
        let prompt = match kind {
            TurnKind::Prompt(body, loaded) => {
                Some(PendingPrompt { body, loaded, additions: Vec::new(), checked_by: Vec::new() })
            }
            TurnKind::Wake | TurnKind::Compact => None,
        };
        Self {
            reply,
            usage: Usage::default(),
            started_plugins,
            span,
            cx,
            prompt,
            start_seq: 0,
            deadline: Instant::now(),
            tools: None,
            reminders: None,
            request: None,
            calls: None,
            has_warned_of_model: false,
        }
    }

    /// The rarer states are boxed, so that a turn which waits for its model holds little memory.
    pub async fn perform(&mut self, state: TurnState) -> TurnEvent {
        let work = match state {
            TurnState::Starting => self.start().await,
            TurnState::Preparing { is_step } => self.prepare(is_step).await,
            TurnState::UpdatingTools => Box::pin(self.prepare_tools()).await,
            TurnState::Requesting(options) => self.request(options).await,
            TurnState::AwaitingCatalog(wait) => Box::pin(self.await_catalog(wait)).await,
            TurnState::Streaming { is_step } => self.stream(is_step).await,
            TurnState::BackingOff(wait) => {
                self.cx.unless_cancelled(sleep(wait)).await.map(|()| TurnEvent::Done)
            }
            TurnState::Pruning(cause) => Box::pin(self.prune(cause)).await,
            TurnState::Compacting(CompactionStage::Begin { is_manual }) => {
                Box::pin(self.begin_compaction(is_manual)).await
            }
            TurnState::Compacting(CompactionStage::Finish { is_manual, summary, through }) => {
                Box::pin(self.finish_compaction(is_manual, summary, through)).await
            }
            TurnState::RunningTools => Box::pin(self.run_tools()).await,
            TurnState::Waiting => Box::pin(self.wait_for_approval()).await,
            TurnState::Stopping { answer, again } => self.run_stop_hooks(&answer, again).await,
            TurnState::Retracting => {
                self.write(Write::RetractTurn { agent: self.cx.agent, after: self.start_seq }).await
            }
            TurnState::Ending(result) | TurnState::Ended(result) => {
                Box::pin(self.report_end(result)).await
            }
        };
        work.unwrap_or_else(|error| match error {
            StepError::Cancelled => TurnEvent::Cancelled,
            StepError::Failed(error) => TurnEvent::Failed(error),
        })
    }

    async fn start(&mut self) -> Work {
        if self.prompt.is_some()
            && self.cx.read(|view, _| view.state.staged_revert.is_some()).await?
        {
            Box::pin(self.check_prompt()).await?;
        }
        let write = Write::BeginTurn { agent: self.cx.agent, has_prompt: self.prompt.is_some() };
        self.start_seq = self.cx.link.store(write).await?;
        Ok(TurnEvent::Done)
    }

    /// A prompt commits a staged revert, which cannot be undone. So the checks that could refuse the
    /// prompt come first.
    async fn check_prompt(&mut self) -> Result<(), StepError> {
        let tenant = &self.cx.link.tenant;
        tenant.check_quota().await?;
        let limit = tenant.settings().context_window;
        let prompt = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        let size = self.cx.read(|_, agent| agent.size()).await?;
        if window::tokens(size.fixed + prompt) > limit {
            return Err(size.too_large(prompt, limit).into());
        }
        prepare::run_hooks(&self.cx, self.prompt.as_mut(), &mut self.started_plugins)
            .await
            .map(drop)
    }

    async fn prepare(&mut self, is_step: bool) -> Work {
        self.cx.unless_cancelled(self.cx.link.tenant.check_quota()).await??;
        if is_step {
            self.fit_media().await?;
            self.prepare_tools().await?;
        }
        self.reconcile().await?;
        self.deadline = self.cx.link.tenant.convergence_deadline();
        Ok(TurnEvent::Done)
    }

    async fn fit_media(&self) -> Result<()> {
        let limit = self.cx.link.tenant.settings().limits.request_bytes;
        let incoming =
            self.prompt.as_ref().map_or(0, |it| it.body.weight() + it.body.media_bytes());
        match self.cx.read(move |_, agent| prune::for_byte_limit(agent, incoming, limit)).await? {
            Some(what) => {
                self.store_prune(what, &format!("a request may have {limit} bytes")).await
            }
            None => Ok(()),
        }
    }

    async fn prepare_tools(&mut self) -> Work {
        let snapshot =
            prepare::run_hooks(&self.cx, self.prompt.as_mut(), &mut self.started_plugins).await?;
        self.tools = Some(prepare::start_servers(&self.cx, snapshot).await?);
        Ok(TurnEvent::Done)
    }

    async fn reconcile(&mut self) -> Result<(), StepError> {
        let cx = &self.cx;
        let message = cx.read(|view, agent| Reconcile {
            facts: view.reminder_facts(agent),
            caller: view.caller(agent.id),
            tenant_hooks: view.snapshot.config.hooks.clone(),
        });
        let asking = cx.link.context_hook.send(message.await?);
        let (reminders, failures) =
            cx.unless_cancelled(asking).await?.map_err(|_| cx.link.stopped())?;
        for failure in failures {
            if cx.link.tenant.settings().on_stale == OnStale::Fail {
                return Err(
                    stale_request(&failure, "send the prompt again when the hook works").into()
                );
            }
            cx.warn(WarningCode::ContextHookFailed, format!("{failure}, so it was skipped"));
        }
        self.reminders = Some(reminders.into());
        Ok(())
    }

    async fn request(&mut self, options: RequestOptions) -> Work {
        let RequestOptions { summary, allow_stale, may_compact, may_update_tools } = options;
        let is_step = summary.is_none();
        let content = match (summary, self.tools.clone()) {
            (Some(summary), _) => RequestContent::Summary(summary),
            (None, Some(tools)) => {
                let prompt =
                    self.prompt.iter().flat_map(|it| [&it.body].into_iter().chain(&it.additions));
                let prompt = prompt.cloned().collect();
                RequestContent::Step(NewStep {
                    prompt,
                    loaded: self.prompt.as_ref().and_then(|it| it.loaded.clone()),
                    tools,
                    may_compact,
                    may_update_tools,
                })
            }
            _ => return Err(unexpected_state().into()),
        };
        let request = NewRequest {
            agent: self.cx.agent,
            content,
            reminders: self.reminders.clone().ok_or_else(unexpected_state)?,
            allow_stale,
            cancel: self.cx.cancel.clone(),
        };
        let started = match self.cx.link.write(Write::StartRequest(request.into())).await? {
            WriteResult::Request(started) => started,
            WriteResult::Rejected(why) => {
                return Ok(TurnEvent::Rejected { why, is_late: Instant::now() >= self.deadline });
            }
            _ => return Err(unexpected_result().into()),
        };
        if let Some(error) = &started.model_error
            && !std::mem::replace(&mut self.has_warned_of_model, true)
        {
            self.cx.warn(
                WarningCode::ModelUnavailable,
                format!("{} answers instead: {error}", started.model),
            );
        }
        if is_step {
            self.prompt = None;
        }
        self.reminders = None;
        self.request = Some(started);
        Ok(TurnEvent::Done)
    }

    async fn await_catalog(&self, wait: CatalogWait) -> Work {
        let link = &self.cx.link;
        let (CatalogWait::Sync(known) | CatalogWait::Repair(known, _)) = wait else {
            return self.await_round().await;
        };
        let syncing = timeout_at(self.deadline, link.plugins.sync_from(known));
        let synced = self.cx.unless_cancelled(syncing).await?;
        Ok(match (wait, synced) {
            (CatalogWait::Repair(..), _) if link.tenant.snapshot().catalog.id != known => {
                TurnEvent::Done
            }
            (CatalogWait::Repair(..), _) => TurnEvent::Nothing,
            (_, Ok(Err(cause))) => TurnEvent::Failed(cause),
            (_, Ok(Ok(()))) if Instant::now() < self.deadline => TurnEvent::Done,
            _ => TurnEvent::TimedOut,
        })
    }

    async fn await_round(&self) -> Work {
        let link = &self.cx.link;
        if link.tenant.settings().on_stale == OnStale::Proceed {
            // A stale request is not checked against the store, and must still have its newest hooks.
            let _ =
                self.cx.unless_cancelled(timeout_at(self.deadline, link.plugins.sync())).await?;
        }
        let round = link.converge_until(RefreshKind::Follow, self.deadline);
        let has_finished = self.cx.unless_cancelled(round).await?.is_some();
        Ok(if has_finished { TurnEvent::Done } else { TurnEvent::TimedOut })
    }

    /// Reads the answer and stores the end of the request. Only a step's answer joins the history.
    async fn stream(&mut self, is_step: bool) -> Work {
        let StartedRequest { model, stream, snapshot, .. } =
            self.request.take().ok_or_else(unexpected_state)?;
        let Self { cx, .. } = &*self;
        let tenant = &cx.link.tenant;
        let span = tracing::info_span!("request", %model, input_tokens = Empty, output_tokens = Empty, failed = Empty);
        let show = |event| {
            if is_step {
                cx.emit(event);
            }
        };
        let streamed = StreamedAnswer::read(stream, tenant.settings(), &cx.cancel, show).await;
        let usage = streamed.usage;
        let Usage { input, output, .. } = usage.unwrap_or_default();
        span.record("input_tokens", input).record("output_tokens", output);
        span.record("failed", streamed.end.is_err());
        drop(span);
        tenant.metrics.request_finished(usage.unwrap_or_default());
        self.usage += usage.unwrap_or_default();

        let end = streamed.end.clone();
        let answer = streamed.into_answer(model.clone());
        let text = answer.as_ref().map(|answer| answer.text().into()).unwrap_or_default();
        let has_calls = answer.as_ref().is_some_and(|answer| answer.calls().next().is_some());
        let write = Write::FinishRequest {
            agent: self.cx.agent,
            model,
            answer: answer.filter(|_| is_step),
            usage,
        };
        let WriteResult::Answer { calls, owes_answer } = self.cx.link.write(write).await? else {
            return Err(unexpected_result().into());
        };
        if let Some(tools) = self.tools.take().filter(|_| !calls.is_empty()) {
            self.calls = Some(
                StepCalls::new(self.cx.clone(), StepTools { snapshot, ..tools }, calls).into(),
            );
        }
        Ok(match end {
            Ok(stop) => TurnEvent::Answered(ModelReply { stop, text, has_calls, owes_answer }),
            Err(error) => {
                TurnEvent::ModelFailed { error, jitter: self.cx.link.tenant.runtime.ids.random() }
            }
        })
    }

    async fn run_tools(&mut self) -> Work {
        let mut calls = self.calls.take().ok_or_else(unexpected_state)?;
        calls.run().await?;
        if calls.is_waiting() {
            self.calls = Some(calls);
            return Ok(TurnEvent::CallsWaiting);
        }
        self.usage += calls.context.subagent_usage.get();
        if self.cx.cancel.is_cancelled() {
            return Err(StepError::Cancelled);
        }
        Ok(if calls.context.ends_turn.get() { TurnEvent::StoppedByHook } else { TurnEvent::Done })
    }

    async fn wait_for_approval(&mut self) -> Work {
        self.calls.as_mut().ok_or_else(unexpected_state)?.wait().await;
        Ok(TurnEvent::Done)
    }

    async fn prune(&self, cause: PruneCause) -> Work {
        let (failure, message) = match cause {
            PruneCause::Refused(error) => (error.failure, error.message),
            PruneCause::Overflow(message) => (Failure::Overflow, message),
        };
        let Some(what) = self.cx.read(move |_, agent| prune::after_failure(agent, failure)).await?
        else {
            return Ok(TurnEvent::Nothing);
        };
        self.store_prune(what, &message).await?;
        Ok(TurnEvent::Done)
    }

    async fn store_prune(&self, what: Prune, why: &str) -> Result<()> {
        self.cx.link.write(Write::Prune { agent: self.cx.agent, what }).await?;
        if what != Prune::Seals {
            self.cx.warn(WarningCode::ImagesDropped, format!("media became placeholders: {why}"));
        }
        Ok(())
    }

    async fn begin_compaction(&self, is_manual: bool) -> Work {
        let settings = self.cx.link.tenant.settings();
        let tail = window::weight(settings.compaction_tail.unwrap_or(settings.context_window / 8));
        let has_prompt = self.prompt.is_some();
        let older = self.cx.read(move |_, agent| {
            let cut = compaction::cut(&agent.transcript, tail, has_prompt)?;
            Some((agent.transcript[..cut].to_vec(), agent.size()))
        });
        let Some((messages, size)) = older.await? else { return Ok(TurnEvent::Nothing) };
        self.run_hooks(HookPayload::PreCompact { trigger: trigger(is_manual) }).await?;
        Ok(TurnEvent::CompactionPlanned(
            Summariser::new(messages, size, settings.context_window)?.into(),
        ))
    }

    async fn finish_compaction(
        &mut self,
        is_manual: bool,
        summary: Text,
        through: MessageId,
    ) -> Work {
        self.write(Write::Compact { agent: self.cx.agent, summary: summary.clone(), through })
            .await?;
        self.started_plugins.clear();
        self.run_hooks(HookPayload::PostCompact { trigger: trigger(is_manual), summary: &summary })
            .await?;
        if is_manual {
            // The prompt cache is gone, so this is the time to apply changes that `append` deferred.
            self.cx.unless_cancelled(self.cx.link.converge(RefreshKind::Follow)).await.map(drop)?;
        }
        Ok(TurnEvent::Done)
    }

    /// If a hook wants the turn to go on, its reason is stored for the model.
    async fn run_stop_hooks(&self, answer: &str, again: bool) -> Work {
        if !self.cx.link.tenant.snapshot().catalog.has_hooks() {
            return self.cx.unless_cancelled(async { TurnEvent::Done }).await;
        }
        let subagent = self.cx.read(|_, agent| agent.subagent_profile()).await?;
        let payload = match &subagent {
            Some(profile) => HookPayload::SubagentStop { profile, answer, again },
            None => HookPayload::Stop { answer, again },
        };
        let HookOutput { decision: HookDecision::Block(why), end_turn: None, .. } =
            self.run_hooks(payload).await?
        else {
            return Ok(TurnEvent::Done);
        };
        let text = format!("A plugin's hook says that you are not done: {why}").into();
        self.write(Write::AppendHookMessage { agent: self.cx.agent, text }).await?;
        Ok(TurnEvent::ContinuedByHook)
    }

    /// A subagent's end is part of its parent's turn, so it is not reported.
    async fn report_end(&self, result: Result<StopReason>) -> Work {
        if self.cx.read(|_, agent| agent.parent.is_none()).await? {
            let message = result.as_ref().err().map(ToString::to_string).unwrap_or_default();
            let payload = match &result {
                Ok(_) => HookPayload::Interrupt,
                Err(error) => {
                    HookPayload::StopFailure { code: error.code().as_str(), error: &message }
                }
            };
            hooks::notify(&self.cx.link, self.cx.agent, payload).await;
        }
        Ok(TurnEvent::Done)
    }

    async fn run_hooks(&self, payload: HookPayload<'_>) -> Result<HookOutput, StepError> {
        self.cx.unless_cancelled(hooks::run(&self.cx.link, self.cx.agent, payload)).await
    }

    async fn write(&self, write: Write) -> Work {
        self.cx.link.write(write).await?;
        Ok(TurnEvent::Done)
    }
}

fn trigger(is_manual: bool) -> &'static str {
    if is_manual { "manual" } else { "auto" }
}
