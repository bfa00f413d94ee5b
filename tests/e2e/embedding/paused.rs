//! A single-threaded runtime on a paused clock, with a slow model.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream};
use onbook::{
    Limits, Memory, Runtime, Session, SessionId, SessionOptions, StopReason, Tenant,
    model::{Delta, DeltaStream, Model, Request},
};
use onbook_adapters::Disk;
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use crate::support::{
    faults::{CallMatcher, Faults, Op},
    scratch::ScratchDir,
};

pub const ANSWER_DELAY: Duration = Duration::from_millis(100);

pub struct PausedEnv {
    pub runtime: Runtime,
    pub faults: Faults,
    pub options: SessionOptions,
    /// The session of each model request, in order.
    pub requested_by: Arc<Mutex<Vec<SessionId>>>,
}

impl PausedEnv {
    pub async fn run(set: impl FnOnce(&mut Limits), test: impl AsyncFnOnce(&Self)) {
        let faults = Faults::default();
        let files = ScratchDir::new();
        let mut limits = Limits::default();
        set(&mut limits);
        let requested_by = Arc::<Mutex<_>>::default();
        let builder = Runtime::builder()
            .on_this_thread()
            .store(faults.wrap(Memory::new()))
            .files(faults.wrap(Disk::new(None, Limits::default())))
            .model(SlowModel(requested_by.clone()))
            .limits(limits);
        let run = async {
            let runtime = builder.start().await.unwrap();
            let options = SessionOptions::new(files.project());
            let paused = Self { runtime, faults, options, requested_by };
            test(&paused).await;
            paused.runtime.shutdown().await.unwrap();
        };
        LocalSet::new().run_until(run).await;
    }

    pub async fn tenant(&self, id: &str) -> Tenant {
        self.runtime.tenant(id).open().await.unwrap()
    }

    pub async fn create(&self, tenant: &str) -> onbook::Result<Session> {
        self.tenant(tenant).await.sessions().create(self.options.clone()).await
    }

    pub async fn sessions(&self, tenant: &str, count: usize) -> Vec<Session> {
        try_join_all((0..count).map(|_| self.create(tenant))).await.unwrap()
    }

    /// Blocks the next `count` matching calls, and returns a closure that releases them.
    pub fn hold(&self, calls: impl Into<CallMatcher> + Clone, count: usize) -> impl FnOnce() {
        let holds: Vec<_> = (0..count).map(|_| self.faults.hold(calls.clone())).collect();
        move || {
            for hold in &holds {
                hold.release();
            }
        }
    }

    /// Counts the recorded calls to `op`, and clears the record.
    pub fn calls(&self, op: Op) -> usize {
        self.faults.take_calls().iter().filter(|call| call.op == op).count()
    }
}

pub async fn turn(session: &Session) -> onbook::Result<()> {
    session.prompt("Hi").await?.finish().await.map(drop)
}

/// Waits until all other tasks are idle, which is when a paused clock advances.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

struct SlowModel(Arc<Mutex<Vec<SessionId>>>);

impl Model for SlowModel {
    fn name(&self) -> &str {
        "slow"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.0.lock().push(request.session.clone());
        let answer = [Delta::Text("Done.".into()), Delta::Stop(StopReason::EndTurn)].map(Ok);
        stream::once(sleep(ANSWER_DELAY)).flat_map(move |()| stream::iter(answer.clone())).boxed()
    }
}
