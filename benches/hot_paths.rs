//! The runtime's own work on its hot paths, with the memory store and no network.
//!
//! Times are the CPU time of all the process's threads, which other work on the machine hardly
//! changes.

#![allow(clippy::unwrap_used)]

use cpu_time::ProcessTime;
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use futures_util::{StreamExt, stream};
use onbook::{
    Origin, Runtime, Session, SessionOptions, StopReason, Tenant,
    model::{Delta, DeltaStream, Model, Request},
};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The history is reverted to its original length after this many timed turns.
const TURNS_BETWEEN_REVERTS: u64 = 50;

criterion_group!(benches, turn_after_history, operations);
criterion_main!(benches);

/// Times a turn in plan mode, with the only reminder at the start of the history.
fn turn_after_history(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("turn after");
    for turns in [100, 1_000, 10_000] {
        let fixture = Fixture::start();
        let session = fixture.session();
        fixture.take_turns(&session, turns);
        group.bench_function(BenchmarkId::from_parameter(turns), |bencher| {
            bencher.iter_custom(|count| {
                let batch = |done: u64| {
                    let batch = TURNS_BETWEEN_REVERTS.min(count - done);
                    let start = ProcessTime::now();
                    fixture.take_turns(&session, batch);
                    let cpu = start.elapsed();
                    fixture.keep_turns(&session, turns);
                    cpu
                };
                (0..count).step_by(TURNS_BETWEEN_REVERTS as usize).map(batch).sum()
            });
        });
    }
}

/// Times the other common operations on a session.
fn operations(criterion: &mut Criterion) {
    let fixture = Fixture::start();
    let session = fixture.session();
    fixture.take_turns(&session, 10);
    let mut time = |name, work: &dyn Fn()| {
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let start = ProcessTime::now();
                for _ in 0..count {
                    work();
                }
                start.elapsed()
            });
        });
    };
    time("create and delete", &|| fixture.tokio.block_on(fixture.session().delete()).unwrap());
    time("fork and delete", &|| {
        fixture.tokio.block_on(async { session.fork().await?.delete().await }).unwrap();
    });
    time("transcript", &|| drop(fixture.tokio.block_on(session.transcript()).unwrap()));
}

struct Fixture {
    tenant: Tenant,
    _runtime: Runtime,
    tokio: tokio::runtime::Runtime,
    project: TempDir,
}

impl Fixture {
    fn start() -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // No history here comes near this window, so nothing is compacted.
        let builder = Runtime::builder().model(FixedAnswerModel).context_window(100_000_000);
        let runtime = tokio.block_on(builder.start()).unwrap();
        let tenant = tokio.block_on(runtime.tenant("default").open()).unwrap();
        Self { tenant, _runtime: runtime, tokio, project: TempDir::new().unwrap() }
    }

    fn session(&self) -> Session {
        let options = SessionOptions::new(self.project.path()).mode("plan");
        self.tokio.block_on(self.tenant.sessions().create(options)).unwrap()
    }

    fn take_turns(&self, session: &Session, count: u64) {
        self.tokio.block_on(async {
            for _ in 0..count {
                let turn = session.prompt("What is the next step of the plan?").await.unwrap();
                turn.finish().await.unwrap();
            }
        });
    }

    /// Reverts all but the first `count` turns.
    fn keep_turns(&self, session: &Session, count: u64) {
        self.tokio.block_on(async {
            let transcript = session.transcript().await.unwrap();
            let mut prompts = transcript.iter().filter(|message| message.origin == Origin::User);
            session.revert(prompts.nth(count as usize).unwrap().id).await.unwrap();
            session.commit_revert().await.unwrap();
        });
    }
}

/// A model that does not read the request, which leaves only the runtime's own work to measure.
struct FixedAnswerModel;

impl Model for FixedAnswerModel {
    fn name(&self) -> &str {
        "fixed-answer"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        let answer = "Read the code, then write down what has to change. ".repeat(4);
        stream::iter([Ok(Delta::Text(answer)), Ok(Delta::Stop(StopReason::EndTurn))]).boxed()
    }
}
