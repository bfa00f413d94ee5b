//! A single-threaded runtime on a paused clock, for testing timeouts.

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
    markers::markers,
    scratch::ScratchDir,
};

pub const DEADLINE: Duration = Duration::from_secs(10);
pub const IO_TIMEOUT: Duration = Duration::from_secs(100);

pub struct PausedEnv {
    pub tenant: Tenant,
    pub faults: Faults,
    pub files: ScratchDir,
    model: RecordingModel,
}

impl PausedEnv {
    pub async fn run(on_stale: OnStale, test: impl AsyncFnOnce(&Self)) {
        let faults = Faults::default();
        let model = RecordingModel::default();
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
            test(&Self { tenant, faults, files: ScratchDir::new(), model }).await;
            runtime.shutdown().await.unwrap();
        };
        LocalSet::new().run_until(run).await;
    }

    pub async fn session(&self) -> Session {
        self.tenant.sessions().create(SessionOptions::new(self.files.project())).await.unwrap()
    }

    /// A restored session whose next refresh blocks while reading the project.
    pub async fn stalled_session(&self) -> (Session, Hold) {
        let session = self.session().await;
        session.unload().await;
        self.tenant.sessions().open(session.id()).await.unwrap();
        (session, self.faults.hold(Op::ReadProject))
    }

    pub async fn install_test_plugin(&self, version: u32) -> Report {
        self.tenant.plugins().install(self.files.test_plugin(version)).await.unwrap()
    }

    /// The markers in the system prompt of each request so far.
    pub fn request_markers(&self) -> Vec<String> {
        self.model.0.lock().clone()
    }
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

/// Waits until all other tasks are idle, which is when a paused clock advances.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// An in-process model. With a socket, the paused clock would advance during a request.
#[derive(Clone, Default)]
struct RecordingModel(Arc<Mutex<Vec<String>>>);

impl Model for RecordingModel {
    fn name(&self) -> &str {
        "recorder"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        self.0.lock().push(markers(&request.system.to_string()));
        stream::iter([Delta::Text("Done.".into()), Delta::Stop(StopReason::EndTurn)].map(Ok))
            .boxed()
    }
}
