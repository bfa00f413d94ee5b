//! The one way to the model. Every request catches up with the catalog, is reconciled with the
//! host's state, and starts at a fenced commit.

use std::{rc::Rc, sync::Arc};

use actix::Recipient;
use onbook_protocol::{
    AgentId, AgentState, Answer, Error, ErrorCode, Event, Purpose, Record, Result, SessionState,
    StopReason, SummaryRequest, Text, ToolCall, Usage, UsageUpdate, Warning, WarningCode,
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::field::Empty;

use super::{
    messages::{GetFooting, Prompt},
    patience::Patience,
    retry::Retries,
    stream::Attempt,
    window,
};
use crate::{
    calls::Dispatcher,
    log::Fence,
    ports::{DeltaStream, Failure, HookOutput, HookPayload, Model, ModelError, Request},
    realm::servers::Kit,
    scope::{Petition, Scope},
};

/// Makes the requests of one turn.
pub struct Requester {
    pub scope: Rc<Scope>,
    pub agent: AgentId,
    /// The turn's prompt, until its first request stores it.
    pub prompt: Option<Prompt>,
    /// The total of the requests so far.
    pub usage: Usage,
    footing: Recipient<GetFooting>,
    pub(super) session: Recipient<Petition>,
    cancel: CancellationToken,
    /// What the last step's request was made with, until its calls have run.
    kit: Option<Kit>,
    warned_of_model: bool,
}

#[derive(Clone, Copy)]
pub enum Ask<'a> {
    /// The next step of the conversation. If `make_room`, one near the window is not sent.
    Step {
        make_room: bool,
    },
    Summary(&'a SummaryRequest),
}

impl<'a> Ask<'a> {
    fn brief(self) -> Option<&'a SummaryRequest> {
        match self {
            Self::Step { .. } => None,
            Self::Summary(brief) => Some(brief),
        }
    }
}

pub struct Reply {
    pub stop: StopReason,
    pub answer: Option<Answer>,
}

/// Why there is no [`Reply`].
pub enum Halt {
    Cancelled,
    /// The request is near the context window, and was not sent.
    Crowded,
    /// The provider found the request too large.
    Overflow(String),
    /// The provider will not take the request as it is, but may take it with less.
    Unfit(ModelError),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Requester {
    pub fn new(
        scope: Rc<Scope>,
        agent: AgentId,
        footing: Recipient<GetFooting>,
        session: Recipient<Petition>,
        cancel: CancellationToken,
    ) -> Self {
        let (prompt, usage, kit, warned_of_model) = Default::default();
        Self { scope, agent, prompt, usage, footing, session, cancel, kit, warned_of_model }
    }

    pub fn read<T>(&self, read: impl FnOnce(&SessionState, &AgentState) -> T) -> Result<T> {
        self.scope.journal.read_agent(self.agent, read)
    }

    /// Makes one request, trying again after transient failures. Each attempt is recorded.
    pub async fn ask(&mut self, ask: Ask<'_>) -> Result<Reply, Halt> {
        let mut retries = Retries::new(self.scope.settings().model_retries);
        loop {
            let (model, stream) = self.start(ask).await?;
            let is_step = matches!(ask, Ask::Step { .. });
            let show = |event| _ = is_step.then(|| self.scope.emit(self.agent, event));
            let span = tracing::info_span!("request", %model, input_tokens = Empty, output_tokens = Empty, failed = Empty);
            let attempt = Attempt::gather(stream, self.scope.settings(), &self.cancel, show).await;
            let Usage { input, output, .. } = attempt.usage.unwrap_or_default();
            span.record("input_tokens", input).record("output_tokens", output);
            span.record("failed", attempt.end.is_err());
            drop(span);
            let end = attempt.end.clone();
            let answer = self.finish(attempt, model, is_step).await?;

            let error = match end {
                Ok(stop) => return Ok(Reply { stop, answer }),
                Err(error) => error,
            };
            let wait = match error.failure {
                Failure::Overflow => return Err(Halt::Overflow(error.message)),
                Failure::TooLarge | Failure::BadMedia | Failure::BadSeal => {
                    return Err(Halt::Unfit(error));
                }
                Failure::Transient { retry_after } => {
                    retries.next(retry_after, self.scope.realm.host.ids.random())
                }
                Failure::Permanent => None,
            };
            let wait = wait.ok_or_else(|| Error::new(ErrorCode::ModelError, &error.message))?;
            self.warn(WarningCode::ModelRetry, format!("trying again in {wait:.1?}: {error}"));
            self.unless_cancelled(sleep(wait)).await?;
        }
    }

    /// Runs an answer's calls and stores their results. `true` if a hook wants the turn to end.
    pub async fn dispatch(&mut self, calls: &[&ToolCall]) -> Result<bool> {
        let kit = &self
            .kit
            .take()
            .ok_or_else(|| Error::new(ErrorCode::Internal, "calls came from no step"))?;
        let Self { scope, agent, session, cancel, .. } = &*self;
        let (delegated, halted) = Default::default();
        let dispatcher =
            Dispatcher { scope, agent: *agent, session, cancel, kit, delegated, halted };
        let ran = dispatcher.run(calls).await;
        let Dispatcher { delegated, halted, .. } = dispatcher;
        self.usage += delegated.get();
        ran.map(|()| halted.get())
    }

    /// Runs the hooks for an event of this agent's.
    pub async fn fire(&self, payload: HookPayload<'_>) -> Result<HookOutput, Halt> {
        self.unless_cancelled(self.scope.fire(self.agent, payload)).await
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub fn warn(&self, code: WarningCode, message: String) {
        self.scope.warn(self.agent, Warning::new(code, message));
    }

    /// Tells clients how full the window is after a request that used `request`.
    pub fn report_usage(&self, request: Usage) -> Result<()> {
        let used = self.read(|_, agent| window::used(agent, 0))?;
        let update = UsageUpdate::new(request, used, self.scope.settings().context_window);
        self.scope.emit(self.agent, Event::Usage(update));
        Ok(())
    }

    /// Stores the start of a request and opens its stream, with nothing in between.
    async fn start(&mut self, ask: Ask<'_>) -> Result<(Text, DeltaStream), Halt> {
        let scope = self.scope.clone();
        let is_step = matches!(ask, Ask::Step { .. });
        self.unless_cancelled(scope.realm.admit_request()).await??;
        let mut kit = if is_step { Some(self.outfit().await?) } else { None };
        let hosts = self.consult_hosts(ask).await?;
        let deadline = self.deadline();
        let (mut patience, mut may_outfit) = (Patience::Fresh, true);
        loop {
            let mut pen = scope.journal.pen().await?;
            let footing = scope.delivered(self.footing.send(GetFooting).await)?;
            let catalog = scope.realm.catalog();
            let behind = self.is_behind(&footing, &catalog)?;
            if self.cancel.is_cancelled() {
                return Err(Halt::Cancelled);
            }
            if behind && patience != Patience::Spent {
                drop(pen);
                let known = catalog.stamp.generation;
                patience =
                    self.wait_for_refresh(footing.failure, known, patience, deadline).await?;
                continue;
            }

            if let Some(kit) = kit.as_mut().filter(|kit| !Arc::ptr_eq(&kit.catalog, &catalog)) {
                if may_outfit && (kit.catalog.runs_code() || catalog.runs_code()) {
                    drop(pen);
                    if patience != Patience::Spent && Instant::now() >= deadline {
                        patience = self.time_out()?;
                    }
                    // Even a request with a stale prompt meets the newest hooks, but only once.
                    may_outfit = patience != Patience::Spent;
                    *kit = self.outfit().await?;
                    continue;
                }
                kit.catalog = catalog.clone();
            }

            let model = self.model()?;
            let name = Text::from(model.name());
            let (purpose, mut records) = match ask {
                Ask::Step { make_room } => {
                    self.check_size(make_room)?;
                    (Purpose::Step, self.openers(&footing, behind, hosts.clone()).await?)
                }
                Ask::Summary(_) => (Purpose::Summary, Vec::new()),
            };
            let stamp = self.read(|_, agent| footing.binding_stamp(agent, &catalog))?;
            records.extend(self.read(|session, agent| self.equip(kit.as_ref()?, session, agent))?);
            let (agent, generation) = (self.agent, catalog.stamp.generation);
            records.push(Record::RequestStarted {
                agent,
                purpose,
                model: name.clone(),
                catalog: stamp,
                recipe: model.recipe(),
                brief: ask.brief().cloned().map(Box::new),
            });

            let fence = (patience != Patience::Spent).then_some(generation);
            let author = scope.audience.borrow().author();
            if let Fence::CatalogMoved =
                scope.commit_aloud(&mut pen, records, fence, author.as_ref()).await?
            {
                drop(pen);
                patience = self.wait_for_sync(generation, deadline).await?;
                continue;
            }
            if is_step {
                (self.prompt, self.kit) = (None, kit);
            }
            if agent == AgentId::MAIN {
                scope.advance_cursor();
            }
            // The process may have been paused since the commit, for long enough to lose the
            // session.
            scope.journal.check_held()?;
            return Ok((name, self.open(&*model, ask.brief())?));
        }
    }

    fn open(&self, model: &dyn Model, brief: Option<&SummaryRequest>) -> Result<DeltaStream> {
        self.read(|_, agent| {
            let summary = brief.map(|it| (it.messages(&agent.transcript), it.max_output_tokens));
            let summary = summary.as_ref().map(|(messages, cap)| (&messages[..], *cap));
            model.stream(Request::of(&self.scope.journal.id, agent, summary))
        })
    }

    /// Stores the end of a request. Only a step's answer goes into the history.
    async fn finish(
        &mut self,
        attempt: Attempt,
        model: Text,
        is_step: bool,
    ) -> Result<Option<Answer>> {
        self.scope.realm.meter.requested(attempt.usage.unwrap_or_default());
        let mut pen = self.scope.journal.pen().await?;
        let (agent, usage) = (self.agent, attempt.usage);
        let answer = attempt.answer(model.clone(), pen.next_seq());
        let end =
            Record::RequestFinished { agent, answer: answer.clone().filter(|_| is_step), usage };
        pen.commit_charged(end, &model, usage.unwrap_or_default()).await?;
        self.scope.audience.borrow_mut().end_answer();
        self.usage += usage.unwrap_or_default();
        usage.map_or(Ok(()), |usage| self.report_usage(usage))?;
        Ok(answer)
    }

    fn check_size(&self, make_room: bool) -> Result<(), Halt> {
        let window = self.scope.settings().context_window;
        let extra = self.prompt.as_ref().map_or(0, |prompt| prompt.body.weight());
        self.read(|_, agent| {
            let used = window::used(agent, extra);
            // A summary loses detail, so none is made for a request that would still not fit.
            let fixed = window::tokens(agent.weight() - agent.transcript.weight() + extra);
            if make_room && used > window::comfortable(window) && used.min(fixed) <= window {
                return Err(Halt::Crowded);
            }
            // Both are estimates. If either has hope, the provider decides.
            if used.min(window::tokens(agent.weight() + extra)) > window {
                return Err(window::does_not_fit(agent, extra, window).into());
            }
            Ok(())
        })?
    }

    /// The session's choice, else the profile's, else the tenant's. For a subagent, its profile
    /// comes first.
    fn model(&mut self) -> Result<Arc<dyn Model>> {
        let config = self.scope.realm.config();
        let wanted = self.read(|session, agent| {
            let (chosen, profile) = (session.model.clone(), agent.binding.model.clone());
            if agent.parent.is_some() { [profile, chosen] } else { [chosen, profile] }
        })?;
        let mut found = wanted.iter().flatten().map(|name| config.model_named(name)).peekable();
        let missing = found.peek().and_then(|first| first.as_ref().err()).cloned();
        let model = found.find_map(Result::ok).unwrap_or(&config.model);
        if let Some(error) = missing
            && !std::mem::replace(&mut self.warned_of_model, true)
        {
            self.warn(
                WarningCode::ModelUnavailable,
                format!("{} answers instead: {error}", model.name()),
            );
        }
        Ok(model.clone())
    }

    pub(super) async fn unless_cancelled<T>(
        &self,
        wait: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        self.cancel.run_until_cancelled(wait).await.ok_or(Halt::Cancelled)
    }
}
