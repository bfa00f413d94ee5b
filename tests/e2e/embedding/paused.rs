//! A runtime on the test's own thread and a paused clock, with a model that takes its time.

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
    faults::{Calls, Faults, Op},
    scratch::Scratch,
};

pub const ANSWER: Duration = Duration::from_millis(100);

pub struct Paused {
    pub runtime: Runtime,
    pub faults: Faults,
    pub options: SessionOptions,
    /// Whose each model request was.
    pub asked: Arc<Mutex<Vec<SessionId>>>,
}

impl Paused {
    pub async fn run(set: impl FnOnce(&mut Limits), test: impl AsyncFnOnce(&Self)) {
        let faults = Faults::default();
        let files = Scratch::new();
        let mut limits = Limits::default();
        set(&mut limits);
        let asked = Arc::<Mutex<_>>::default();
        let builder = Runtime::builder()
            .on_this_thread()
            .store(faults.wrap(Memory::new()))
            .files(faults.wrap(Disk::new(None, Limits::default())))
            .model(Slow(asked.clone()))
            .limits(limits);
        let run = async {
            let runtime = builder.start().await.unwrap();
            let options = SessionOptions::new(files.project());
            let paused = Self { runtime, faults, options, asked };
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

    /// Holds the next `count` such calls, and gives what releases them.
    pub fn hold(&self, calls: impl Into<Calls> + Clone, count: usize) -> impl FnOnce() {
        let holds: Vec<_> = (0..count).map(|_| self.faults.hold(calls.clone())).collect();
        move || {
            for hold in &holds {
                hold.release();
            }
        }
    }

    /// How often `op` has been called since this was last asked.
    pub fn calls(&self, op: Op) -> usize {
        self.faults.take_calls().iter().filter(|call| call.op == op).count()
    }
}

pub async fn turn(session: &Session) -> onbook::Result<()> {
    session.prompt("Hi").await?.finish().await.map(drop)
}

/// Returns once nothing else can run, which is the only time that a paused clock moves.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

struct Slow(Arc<Mutex<Vec<SessionId>>>);

impl Model for Slow {
    fn name(&self) -> &str {
        "slow"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.0.lock().push(request.session.clone());
        let answer = [Delta::Text("Done.".into()), Delta::Stop(StopReason::EndTurn)].map(Ok);
        stream::once(sleep(ANSWER)).flat_map(move |()| stream::iter(answer.clone())).boxed()
    }
}
