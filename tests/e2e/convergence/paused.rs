//! A runtime on the test's own thread, whose deadlines pass on a paused clock.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use onbook::{
    Limits, Memory, OnStale, Report, Runtime, Session, SessionOptions, StopReason, Tenant,
};
use onbook_actors::ports::{Delta, DeltaStream, Model, Request};
use onbook_adapters::Disk;
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::Instant};

use crate::support::{
    faults::{Faults, Hold, Op},
    marks::marks,
    scratch::Scratch,
};

pub const DEADLINE: Duration = Duration::from_secs(10);
pub const IO_TIMEOUT: Duration = Duration::from_secs(100);

pub struct Paused {
    pub tenant: Tenant,
    pub faults: Faults,
    pub files: Scratch,
    model: Recorder,
}

impl Paused {
    pub async fn run(on_stale: OnStale, test: impl AsyncFnOnce(&Self)) {
        let faults = Faults::default();
        let model = Recorder::default();
        let builder = Runtime::builder()
            .on_this_thread()
            .store(faults.wrap(Memory::new()))
            .files(faults.wrap(Disk::new(None, Limits::default())))
            .model(model.clone())
            .convergence_timeout(DEADLINE)
            .io_timeout(IO_TIMEOUT)
            .on_stale(on_stale);
        let run = async {
            let runtime = builder.start().await.unwrap();
            let tenant = runtime.tenant("default").open().await.unwrap();
            test(&Self { tenant, faults, files: Scratch::new(), model }).await;
            runtime.shutdown().await.unwrap();
        };
        LocalSet::new().run_until(run).await;
    }

    pub async fn session(&self) -> Session {
        self.tenant.sessions().create(SessionOptions::new(self.files.project())).await.unwrap()
    }

    /// A live session whose next refresh hangs in reading its project, as a restored one's can.
    pub async fn wedged_session(&self) -> (Session, Hold) {
        let session = self.session().await;
        session.unload().await;
        self.tenant.sessions().open(session.id()).await.unwrap();
        (session, self.faults.hold(Op::ReadProject))
    }

    pub async fn install_kit(&self, version: u32) -> Report {
        self.tenant.plugins().install(self.files.kit(version)).await.unwrap()
    }

    /// The marks in the system prompt of each request so far.
    pub fn sent(&self) -> Vec<String> {
        self.model.0.lock().clone()
    }
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

/// Returns once nothing else can run, which is the only time that a paused clock moves.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// A socket would let the clock run on while a request is under way.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Model for Recorder {
    fn name(&self) -> &str {
        "recorder"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.0.lock().push(marks(&request.system.to_string()));
        stream::iter([Delta::Text("Done.".into()), Delta::Stop(StopReason::EndTurn)].map(Ok))
            .boxed()
    }
}
