//! The lower bounds ("floors") that `onbook bench` compares Onbook with, timed by criterion.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the program uses the rest")]
#[path = "../src/bin/onbook/bench"]
mod bench {
    pub mod lower_bounds;
    pub mod mock;
    pub mod script;
}

use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use bench::{
    lower_bounds::{ActorFanOut, HttpExchange, LowerBound, SqliteCommit},
    mock::MockServer,
    script::Pacing,
};
use criterion::{Criterion, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(benches, fan_out, commit, exchange);
criterion_main!(benches);

fn fan_out(criterion: &mut Criterion) {
    for pairs in [1_000, 10_000] {
        let mut operation = ActorFanOut::new(pairs).unwrap();
        let name = format!("actix fan-out/{pairs} pairs");
        criterion.bench_function(&name, |bencher| bencher.iter(|| operation.run().unwrap()));
    }
}

fn commit(criterion: &mut Criterion) {
    for rows in [1, 10_000] {
        criterion.bench_function(&format!("SQLite commit/{rows} rows"), |bencher| {
            // The system's temporary folder may be in memory, where a sync costs nothing.
            let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            let mut operation = SqliteCommit::new(rows, folder.path()).unwrap();
            let mut timed = |_| {
                operation.clean_up().unwrap();
                let start = Instant::now();
                operation.run().unwrap();
                start.elapsed()
            };
            bencher.iter_custom(|runs| (0..runs).map(&mut timed).sum());
        });
    }
}

fn exchange(criterion: &mut Criterion) {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let _guard = tokio.enter();
    let mock = MockServer::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = mock.address().unwrap();
    tokio.spawn(mock.serve());
    let pacing = Pacing { latency: Duration::ZERO, chunks: 8, gap: Duration::ZERO, tool_calls: 0 };
    for kib in [8, 512] {
        let mut operation = HttpExchange::new(address, kib << 10, pacing).unwrap();
        let name = format!("HTTP exchange/{kib} KiB");
        criterion.bench_function(&name, |bencher| bencher.iter(|| operation.run().unwrap()));
    }
}
