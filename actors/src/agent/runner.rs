//! Does the I/O of each state of a turn. What comes next is for `Turn` to decide.

use std::{rc::Rc, sync::Arc};

use onbook_protocol::{
    Body, Hash, MessageId, OnStale, Prune, Result, Seq, StopReason, Text, ToolCall, Topic, Usage,
    WarningCode,
};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Span;

use super::{
    attempt::{self, AttemptEnd},
    compaction::Summariser,
    compaction_plan::{CompactionPlan, PlanLimits},
    prepare::{self, PendingPrompt},
    recovery::RefusalCause,
    retry::RetryContext,
    suspects,
    turn::{stale_request, unexpected_state},
    turn_state::{
        AttemptOptions, CatalogWait, CompactionKind, CompactionStage, RequestOptions, TurnEvent,
        TurnState,
    },
};
use crate::{
    backoff::EndpointKey,
    context::{Reconcile, Reconciliation, reminder_for},
    hooks,
    mailbox::{
        ModelChoice, NewRequest, NewStep, NewSummary, Reply, RequestContent, ResumePoint, RunEnd,
        SessionLink, StartedRequest, StepError, TurnContext, TurnKind, Write, WriteResult,
        unexpected_result,
    },
    plugins::mcp::StepTools,
    ports::{HookDecision, HookOutput, HookPayload, Model, Remind},
    prompt::RefreshKind,
    state::{
        RequestSpec, TurnMessages,
        window::{ContextSize, Window},
    },
    tools::{CallProgress, StepCalls},
};

type Work = Result<TurnEvent, StepError>;

/// What an agent's turns have learnt that is not stored.
#[derive(Default)]
pub struct AgentMemory {
    /// The versions of plugins whose `SessionStart` hooks have run since the last compaction.
    started_plugins: Vec<Hash>,
    /// The model whose server has truncated a request, and the window that this showed.
    truncated_at: Option<(Text, u64)>,
}

/// A turn's permission to test a failing endpoint. If it is dropped before the request is sent,
/// another turn may test at once.
struct EndpointTest {
    link: Rc<SessionLink>,
    endpoint: EndpointKey,
    is_sent: bool,
}

impl Drop for EndpointTest {
    fn drop(&mut self) {
        if !self.is_sent {
            self.link.tenant.runtime.backoff.cancel_test(self.endpoint, Instant::now());
        }
    }
}

/// The resources that one state of a turn hands to the next.
pub struct TurnRunner {
    pub reply: Reply<RunEnd>,
    /// The total of the turn's requests, its subagents' included.
    pub usage: Usage,
    pub memory: AgentMemory,
    pub span: Span,
    cx: TurnContext,
    prompt: Option<PendingPrompt>,
    is_resumed: bool,
    /// The last record from before the turn.
    start_seq: Seq,
    /// When the request must stop waiting for the catalog.
    deadline: Instant,
    tools: Option<StepTools>,
    reminders: Option<Arc<Reconciliation>>,
    /// Which of the first choice and its fallbacks is in use.
    model: usize,
    /// That model's name and window.
    window: Option<(Text, Window)>,
    endpoint_test: Option<Box<EndpointTest>>,
    request: Option<Box<StartedRequest>>,
    /// The last request that the model would not take.
    refused: Option<Box<RequestSpec>>,
    /// Why that request was refused, for the warning about what is then left out.
    refusal: String,
    plan: Option<Box<CompactionPlan>>,
    calls: Option<Box<StepCalls>>,
    has_warned_of_model: bool,
}

impl TurnRunner {
    pub fn new(
        cx: TurnContext,
        kind: TurnKind,
        memory: AgentMemory,
        span: Span,
        reply: Reply<RunEnd>,
    ) -> Self {
        let is_resumed = kind == TurnKind::Resume;
        let prompt = match kind {
            TurnKind::Prompt(body, loaded) => {
                Some(PendingPrompt { body, loaded, additions: Vec::new(), checked_by: Vec::new() })
            }
            TurnKind::Wake | TurnKind::Resume | TurnKind::Compact => None,
        };
        Self {
            reply,
            usage: Usage::default(),
            memory,
            span,
            cx,
            prompt,
            is_resumed,
            start_seq: 0,
            deadline: Instant::now(),
            tools: None,
            reminders: None,
            model: 0,
            window: None,
            endpoint_test: None,
            request: None,
            refused: None,
            refusal: String::new(),
            plan: None,
            calls: None,
            has_warned_of_model: false,
        }
    }

    /// The rarer states are boxed, so that a turn which waits for its model holds little memory.
    pub async fn perform(&mut self, state: TurnState) -> TurnEvent {
        let work = match state {
            TurnState::Starting => self.start().await,
            TurnState::Preparing(options) => self.prepare(options).await,
            TurnState::UpdatingTools => Box::pin(self.prepare_tools()).await,
            TurnState::Requesting(options) => self.request(options).await,
            TurnState::AwaitingCatalog(wait) => Box::pin(self.await_catalog(wait)).await,
            TurnState::Streaming { .. } => self.stream().await,
            TurnState::BackingOff(wait) => {
                self.cx.unless_cancelled(sleep(wait)).await.map(|()| TurnEvent::Done)
            }
            TurnState::FindingSuspects(cause) => Box::pin(self.find_suspects(cause)).await,
            TurnState::Correcting { notice, .. } => {
                let body = Body::Reminder(reminder_for(Topic::Notice, notice));
                Box::pin(self.write(Write::TellModel { agent: self.cx.agent, body })).await
            }
            TurnState::Compacting(CompactionStage::Begin(kind)) => {
                Box::pin(self.begin_compaction(kind)).await
            }
            TurnState::Compacting(CompactionStage::Finish { kind, summary, through }) => {
                Box::pin(self.finish_compaction(kind, summary, through)).await
            }
            TurnState::RunningTools => Box::pin(self.run_tools()).await,
            TurnState::Suspended { .. } => Err(unexpected_state().into()),
            TurnState::Stopping { answer, again } => self.run_stop_hooks(&answer, again).await,
            TurnState::Retracting => Box::pin(self.retract()).await,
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
        let found = self
            .cx
            .read(|view, agent| (view.state.staged_revert.is_some(), view.cut_off_requests(agent)));
        let (has_staged_revert, cut_off) = found.await?;
        if self.prompt.is_some() && has_staged_revert {
            Box::pin(self.check_prompt()).await?;
        }
        for request in cut_off {
            self.cx.link.write(Write::FinishRequest(request.into())).await?;
        }
        let agent = self.cx.agent;
        let write = match self.is_resumed {
            true => Write::ContinueTurn(agent),
            false => {
                Write::BeginTurn { agent, prompt: self.prompt.as_ref().map(|it| it.body.clone()) }
            }
        };
        let WriteResult::Begun(begun) = self.cx.link.write(write).await? else {
            return Err(unexpected_result().into());
        };
        self.start_seq = begun.start;
        self.usage = begun.progress.usage;
        // The history has this prompt already, but hooks may refuse to have it answered.
        if let Some(mut prompt) = self.prompt.take_if(|_| !begun.has_prompt) {
            prepare::run_hooks(&self.cx, Some(&mut prompt), &mut self.memory.started_plugins)
                .await?;
        }
        if let ResumePoint::Calls(calls) = &begun.point {
            Box::pin(self.prepare_calls(calls.clone())).await?;
        }
        Ok(TurnEvent::Begun(begun))
    }

    /// The session may have just returned to memory, with no project read and no server running.
    async fn prepare_calls(&mut self, calls: Vec<ToolCall>) -> Result<(), StepError> {
        // If this fails, so does each call's own check.
        let _ = self.cx.unless_cancelled(self.cx.link.sync_catalog()).await?;
        self.cx.unless_cancelled(self.cx.link.project()).await??;
        let tools = prepare::start_servers(&self.cx, self.cx.link.tenant.snapshot()).await?;
        self.calls = Some(StepCalls::new(self.cx.clone(), tools, calls).into());
        Ok(())
    }

    /// A prompt commits a staged revert, which cannot be undone. So the checks that could refuse the
    /// prompt come first.
    async fn check_prompt(&mut self) -> Result<(), StepError> {
        let choice = self.choose_model().await??;
        self.check_quotas(&*choice.model).await?;
        let prompt = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        let size = self.cx.read(|_, agent| agent.size()).await?;
        ContextSize { history: 0, counted: None, ..size }.check_fits(prompt, self.window())?;
        prepare::run_hooks(&self.cx, self.prompt.as_mut(), &mut self.memory.started_plugins)
            .await
            .map(drop)
    }

    async fn prepare(&mut self, options: AttemptOptions) -> Work {
        let AttemptOptions { step, model, has_alternative } = options;
        let runtime = &self.cx.link.tenant.runtime;
        if runtime.config.settings.resumes_turns
            && runtime.is_draining()
            && step.is_some()
            && self.prompt.is_none()
            && !self.cx.cancel.is_cancelled()
        {
            return Ok(TurnEvent::Suspended { seen: Seq::MAX });
        }
        self.model = model;
        self.endpoint_test = None;
        // Bad settings may be those of a profile that a refresh is about to replace. If they are
        // not, the request itself fails.
        let choice = self.choose_model().await?;
        let usual = self.cx.link.tenant.snapshot().config.model.clone();
        let model = choice.as_ref().map_or(usual, |choice| choice.model.clone());
        if let Ok(choice) = choice {
            if step.zip(choice.settings.max_steps).is_some_and(|(step, limit)| step > limit) {
                return Ok(TurnEvent::StepLimit);
            }
            if has_alternative && step.is_some() && self.needs_compaction().await? {
                return Ok(TurnEvent::ModelTooSmall(self.retry_context(choice.candidates)));
            }
            let tenant = &self.cx.link.tenant;
            if tenant.settings().model_retries != Some(0)
                && let Some(endpoint) = EndpointKey::of(&*choice.model)
            {
                match tenant.runtime.backoff.admit(endpoint, Instant::now()) {
                    Ok(false) => {}
                    Ok(true) => {
                        let link = self.cx.link.clone();
                        self.endpoint_test =
                            Some(EndpointTest { link, endpoint, is_sent: false }.into());
                    }
                    Err(pause) => {
                        return Ok(TurnEvent::Paused(pause, self.retry_context(choice.candidates)));
                    }
                }
            }
        }
        self.cx.unless_cancelled(self.check_quotas(&*model)).await??;
        if step.is_some() {
            self.fit_media().await?;
        }
        self.prepare_tools().await?;
        self.reconcile().await?;
        self.deadline = self.cx.link.tenant.convergence_deadline();
        Ok(TurnEvent::Done)
    }

    /// Also finds the model's window.
    async fn choose_model(&mut self) -> Result<Result<ModelChoice>, StepError> {
        let settings = self.cx.options.settings;
        let index = self.model;
        let choice = self.cx.read(move |view, agent| {
            ModelChoice::new(&view.snapshot, view.state, agent, settings, index)
        });
        let choice = choice.await?;
        if let Ok(ModelChoice { model, .. }) = &choice {
            let known = self
                .cx
                .unless_cancelled(Window::of(&**model, self.cx.link.tenant.settings()))
                .await?;
            let window = match &self.memory.truncated_at {
                Some((name, tokens)) if **name == *model.name() && *tokens < known.tokens() => {
                    Window::Inferred(*tokens)
                }
                _ => known,
            };
            self.window = Some((model.name().into(), window));
        }
        Ok(choice)
    }

    async fn check_quotas(&self, model: &dyn Model) -> Result<()> {
        let tenant = &self.cx.link.tenant;
        if tenant.snapshot().config.quotas.is_empty() {
            return Ok(());
        }
        // Boxed, so that turns without a quota need no memory for this.
        Box::pin(async {
            let user = self.cx.read(|view, _| view.state.info.header.user.clone()).await?;
            tenant.check_quotas(user.as_deref(), model).await
        })
        .await
    }

    async fn needs_compaction(&self) -> Result<bool> {
        let prompt = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        let window = self.window();
        let size = self.cx.read(|_, agent| agent.size()).await?;
        Ok(size.needs_compaction(prompt, window.tokens())
            || size.check_fits(prompt, window).is_err())
    }

    fn window(&self) -> Window {
        self.window.as_ref().map(|(_, window)| *window).unwrap_or_default()
    }

    fn retry_context(&self, models: usize) -> RetryContext {
        RetryContext {
            models,
            now: Instant::now(),
            random: self.cx.link.tenant.runtime.ids.random(),
        }
    }

    /// Drops the oldest media if the request would have too many bytes. It frees half of the room,
    /// because each removal costs the prompt cache.
    async fn fit_media(&self) -> Result<()> {
        let limit = self.cx.link.tenant.settings().limits.request_bytes;
        let incoming =
            self.prompt.as_ref().map_or(0, |it| it.body.weight() + it.body.media_bytes());
        let excess = self.cx.read(move |_, agent| {
            let room = limit.saturating_sub(agent.size().weight() + incoming);
            (agent.transcript.media_bytes() > room).then_some(Prune::Media { keep: room / 2 })
        });
        if let Some(what) = excess.await? {
            self.cx.link.write(Write::Prune { agent: self.cx.agent, what }).await?;
            let message = format!("media became placeholders: a request may have {limit} bytes");
            self.cx.warn(WarningCode::ImagesDropped, message);
        }
        Ok(())
    }

    async fn prepare_tools(&mut self) -> Work {
        let snapshot =
            prepare::run_hooks(&self.cx, self.prompt.as_mut(), &mut self.memory.started_plugins)
                .await?;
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
        let RequestOptions { summary, allow_stale, may_compact, may_update_tools, trial } = options;
        let is_step = summary.is_none();
        let content = match (summary, self.tools.clone()) {
            (Some(request), Some(tools)) => {
                RequestContent::Summary(NewSummary { request, tools, may_update_tools })
            }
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
            turn_start: self.start_seq,
            content,
            reminders: self.reminders.clone().ok_or_else(unexpected_state)?,
            allow_stale,
            cancel: self.cx.cancel.clone(),
            options: self.cx.options.clone(),
            model: self.model,
            window: self.window.clone(),
            trial,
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
                format!("{} answers instead: {error}", started.spec.model),
            );
        }
        if is_step {
            self.prompt = None;
        }
        if let Some(mut test) = self.endpoint_test.take() {
            test.is_sent = true;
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

    async fn stream(&mut self) -> Work {
        let request = self.request.take().ok_or_else(unexpected_state)?;
        let spec = request.spec.clone();
        let snapshot = request.snapshot.clone();
        let candidates = request.candidates;
        let AttemptEnd { reply, calls, usage, inferred_window } =
            attempt::finish(&self.cx, *request, &self.refusal).await?;
        self.usage += usage;
        if let Some(tokens) = inferred_window {
            self.memory.truncated_at = Some((spec.model.clone(), tokens));
        }
        if let Some(tools) = self.tools.take().filter(|_| !calls.is_empty()) {
            self.calls = Some(
                StepCalls::new(self.cx.clone(), StepTools { snapshot, ..tools }, calls).into(),
            );
        }
        if !reply.as_ref().is_ok_and(|reply| reply.stop != StopReason::Refusal) {
            self.refused = Some(spec.into());
        }
        Ok(match reply {
            Ok(reply) => TurnEvent::Answered(reply),
            Err(error) => TurnEvent::ModelFailed(error, self.retry_context(candidates)),
        })
    }

    async fn run_tools(&mut self) -> Work {
        let calls = self.calls.take().ok_or_else(unexpected_state)?;
        let progress = calls.run().await?;
        self.usage += calls.context.subagent_usage.get();
        if self.cx.cancel.is_cancelled() {
            return Err(StepError::Cancelled);
        }
        if let CallProgress::Waiting { seen } = progress {
            return Ok(TurnEvent::Suspended { seen });
        }
        if calls.context.ends_turn.get() {
            return Ok(TurnEvent::StoppedByHook);
        }
        Ok(TurnEvent::CallsEnded(calls.all_failed()))
    }

    async fn find_suspects(&mut self, cause: RefusalCause) -> Work {
        let spec = self.refused.take().ok_or_else(unexpected_state)?;
        self.refusal = match &cause {
            RefusalCause::Error(error) => error.to_string(),
            RefusalCause::Declined => "the model refused to answer with it".to_owned(),
        };
        let start = self.start_seq;
        let trials = self.cx.read(move |_, agent| suspects::trials(agent, &spec, start, &cause));
        Ok(TurnEvent::Suspects(trials.await?))
    }

    async fn retract(&self) -> Work {
        let after = self.start_seq;
        let calls = self.cx.read(move |_, agent| TurnMessages::new(agent, after).describe_calls());
        if let Some(calls) = calls.await? {
            let message = format!("the model refused to go on; before that, it had called {calls}");
            self.cx.warn(WarningCode::RefusedAfterCalls, message);
        }
        self.write(Write::RetractTurn { agent: self.cx.agent, after }).await
    }

    async fn begin_compaction(&mut self, kind: CompactionKind) -> Work {
        let choice = self.choose_model().await?;
        let cap = choice.ok().and_then(|choice| choice.model.options().settings.max_output_tokens);
        // A restored session has not read its project yet, and needs it to judge the loaded skills.
        self.cx.unless_cancelled(self.cx.link.project()).await??;
        let window = self.window();
        let tail = self.cx.link.tenant.settings().compaction_tail;
        let has_new_prompt = self.prompt.is_some();
        let new_prompt = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        let turn_start =
            (!has_new_prompt && kind != CompactionKind::Manual).then_some(self.start_seq);
        let planned = self.cx.read(move |view, agent| {
            let fixed = agent.size().fixed;
            let reserved = fixed + new_prompt;
            let limits = PlanLimits::new(kind, window, tail, reserved, turn_start, has_new_prompt);
            let mut plan = CompactionPlan::new(agent, &view.loaded_skills(agent), &limits);
            if kind == CompactionKind::HalveResults && plan.summarised == 0 {
                plan = CompactionPlan::halving_results(agent);
            }
            (agent.transcript[..plan.summarised].to_vec(), fixed, plan)
        });
        let (messages, fixed, plan) = planned.await?;
        if plan.is_empty() {
            return Ok(TurnEvent::Nothing);
        }
        if messages.is_empty() {
            return self.store_compaction(plan).await;
        }
        self.plan = Some(plan.into());
        self.run_hooks(HookPayload::PreCompact { trigger: trigger(kind) }).await?;
        Ok(TurnEvent::CompactionPlanned(
            Summariser::new(messages, fixed, window.tokens(), cap).into(),
        ))
    }

    async fn finish_compaction(
        &mut self,
        kind: CompactionKind,
        summary: Text,
        through: MessageId,
    ) -> Work {
        let mut plan = self.plan.take().ok_or_else(unexpected_state)?;
        plan.changes.summary = Some((summary.clone(), through));
        self.store_compaction(*plan).await?;
        self.memory.started_plugins.clear();
        self.run_hooks(HookPayload::PostCompact { trigger: trigger(kind), summary: &summary })
            .await?;
        if kind == CompactionKind::Manual {
            // The prompt cache is gone, so this is the time to apply changes that `append` deferred.
            self.cx.unless_cancelled(self.cx.link.converge(RefreshKind::Follow)).await.map(drop)?;
        }
        Ok(TurnEvent::Done)
    }

    async fn store_compaction(&self, plan: CompactionPlan) -> Work {
        let CompactionPlan { changes: mut compaction, left_out, .. } = plan;
        let left_out = left_out.join("; ");
        if !left_out.is_empty() {
            let text =
                format!("This did not fit the context window: {left_out}. Take in less at a time.");
            // The names in it may be the model's or the project's.
            let notice = Remind::new("", text).untrusted();
            compaction.reminders.push(reminder_for(Topic::Notice, notice));
        }
        let window = self.window().tokens();
        self.write(Write::Compact { agent: self.cx.agent, compaction: compaction.into(), window })
            .await?;
        if !left_out.is_empty() {
            let message = format!("this did not fit the context window: {left_out}");
            self.cx.warn(WarningCode::ContextShortened, message);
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
        let body =
            Body::Synthetic(format!("A plugin's hook says that you are not done: {why}").into());
        self.write(Write::TellModel { agent: self.cx.agent, body }).await?;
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

fn trigger(kind: CompactionKind) -> &'static str {
    if kind == CompactionKind::Manual { "manual" } else { "auto" }
}
