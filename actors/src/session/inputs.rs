//! Shows a live session's open inputs to its listeners, and answers those that nobody else does.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{
    AgentId, AnswerValue, Approver, ErrorCode, Event, Input, InputAddress, InputAnswer, InputId,
    InputKind, Permission, SessionId, StoredInput,
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{actor::SessionDeps, answers};
use crate::{config::Settings, metrics::GaugeGuard, state::UnfinishedTurns};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct OpenInputs {
    deps: Weak<SessionDeps>,
    open: Vec<OpenInput>,
}

struct OpenInput {
    agent: AgentId,
    input: Arc<Input>,
    /// Listeners hold this, so it is dropped when the last of them drops the question.
    handle: Weak<InputHandle>,
    _expiry: AbortOnDropHandle<()>,
    _gauge: GaugeGuard,
}

/// What a [`Permission`] answers to.
struct InputHandle {
    deps: Weak<SessionDeps>,
    id: InputId,
    /// Answers are stored by separate tasks, so this keeps a second from overtaking the first.
    is_answered: AtomicBool,
    refuses_when_dropped: bool,
}

impl OpenInputs {
    pub fn new(deps: Weak<SessionDeps>) -> Self {
        Self { deps, open: Vec::new() }
    }

    /// Catches up with the session's state, and returns the events for its listeners. Unless the
    /// session `expects_reconnect`, a turn that is not resumable is refused a question that they all drop.
    pub fn update(
        &mut self,
        session: &SessionId,
        unfinished: &UnfinishedTurns,
        expects_reconnect: bool,
    ) -> Vec<(AgentId, Event)> {
        let has_closed = |it: &mut OpenInput| {
            unfinished.open_inputs().all(|open| open.key() != it.input.id().key())
        };
        let closed = self.open.extract_if(.., has_closed);
        let mut events =
            Vec::from_iter(closed.map(|it| (it.agent, Event::InputClosed(it.input.id().clone()))));
        for stored in unfinished.open_inputs() {
            if self.open.iter().any(|known| known.input.id().key() == stored.key()) {
                continue;
            }
            let Some(mut open) = self.open_input(session, stored) else { continue };
            let waits =
                expects_reconnect || unfinished.get(stored.turn).is_some_and(|it| it.is_resumable);
            events.extend(open.events(&self.deps, !waits));
            self.open.push(open);
        }
        events
    }

    /// The events for a listener who has just subscribed.
    pub fn events(&mut self) -> impl Iterator<Item = (AgentId, Event)> {
        self.open.iter_mut().flat_map(|open| open.events(&self.deps, false))
    }

    fn open_input(&self, session: &SessionId, stored: &StoredInput) -> Option<OpenInput> {
        let tenant = &self.deps.upgrade()?.tenant;
        let input = Arc::new(Input::new(session, stored));
        // A clock that has gone back must not lengthen the wait.
        let now_ms = tenant.runtime.clock.now().unix_ms().max(stored.created_ms);
        let left_ms = stored.expires_ms.saturating_sub(now_ms);
        let deps = self.deps.clone();
        let id = input.id().clone();
        let expiry = actix::spawn(async move {
            sleep(Duration::from_millis(left_ms.try_into().unwrap_or(0))).await;
            store_answer(deps, id, AnswerValue::TimedOut.into()).await;
        });
        let _gauge = tenant.metrics.input_opened();
        Some(OpenInput {
            agent: stored.agent,
            input,
            handle: Weak::new(),
            _expiry: AbortOnDropHandle::new(expiry),
            _gauge,
        })
    }
}

impl OpenInput {
    fn events(
        &mut self,
        deps: &Weak<SessionDeps>,
        refuses_when_dropped: bool,
    ) -> Vec<(AgentId, Event)> {
        let mut events = vec![(self.agent, Event::Input(self.input.clone()))];
        if self.input.kind == InputKind::Approval {
            let handle = self.handle.upgrade().unwrap_or_else(|| {
                let id = self.input.id().clone();
                Arc::new(InputHandle {
                    deps: deps.clone(),
                    id,
                    is_answered: false.into(),
                    refuses_when_dropped,
                })
            });
            self.handle = Arc::downgrade(&handle);
            events
                .push((self.agent, Event::Permission(Permission::new(self.input.clone(), handle))));
        }
        events
    }
}

impl InputAddress for InputHandle {
    fn answer(&self, answer: InputAnswer) {
        if let Some(deps) = self.deps.upgrade().filter(|_| !self.is_answered.swap(true, Relaxed)) {
            let storing = store_answer(self.deps.clone(), self.id.clone(), answer);
            deps.workers.run(|_| drop(actix::spawn(storing)));
        }
    }
}

impl Drop for InputHandle {
    fn drop(&mut self) {
        if self.refuses_when_dropped {
            self.answer(AnswerValue::Abandoned.into());
        }
    }
}

/// Nobody waits for this result, so it is tried again while the store is away and the input may be open.
/// An expiry has no such limit, since no other answer is taken by then.
async fn store_answer(deps: Weak<SessionDeps>, id: InputId, answer: InputAnswer) {
    let began = Instant::now();
    while let Some(deps) = deps.upgrade() {
        let Err(error) = answers::store(&deps, &id, answer.0.clone(), Approver::Admin).await else {
            return;
        };
        if error.code() != ErrorCode::StoreUnavailable {
            return;
        }
        let Settings { io_timeout, permission_timeout, .. } = *deps.tenant.settings();
        if began.elapsed() > permission_timeout && answer.0.value != AnswerValue::TimedOut {
            return tracing::warn!(tenant = %deps.tenant.id(), input = %id, "its answer was not stored: {error}");
        }
        drop(deps);
        sleep(if began.elapsed() > io_timeout { io_timeout } else { RETRY_INTERVAL }).await;
    }
}
