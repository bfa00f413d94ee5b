//! Injects seeded faults into three nodes under load, then checks the recorded history.
//!
//! `ONBOOK_FAULTS` sets the number of faults, and `ONBOOK_FAULT_SEED` the seed.

mod fault;
mod history;
mod load;
mod takeover;

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use futures_util::future::{join, join_all};

use self::{
    fault::{Fault, LEASE_MS},
    history::Write,
    load::Load,
};
use super::harness::TestCluster;
use crate::support::{
    postgres::{Server, eventually},
    turn_load::TurnLoad,
};

const NODES: usize = 3;
const CLIENTS: u64 = 4;
const FAULTS_PER_BATCH: usize = 4;

/// A trigger that records which process stores each record, and under which epoch.
const AUDIT: &str = "
    CREATE TABLE audit (session text, seq bigint, epoch bigint, writer text);
    CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO audit SELECT id, NEW.seq, epoch, current_setting('application_name')
        FROM sessions WHERE slot = NEW.slot;
        RETURN NULL;
    END $$;
    CREATE TRIGGER audited AFTER INSERT ON records FOR EACH ROW EXECUTE FUNCTION note_write();";

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |it| it.parse().unwrap())
}

async fn start_cluster(config: &str) -> (Arc<Server>, TestCluster) {
    let server = Arc::new(Server::new());
    server.start();
    let database = server.database().with(&format!("lease_ms={LEASE_MS}"));
    (server, TestCluster::start(database, NODES, config).await)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn faults_cause_no_lost_duplicated_or_stale_turns() {
    let count = setting("ONBOOK_FAULTS", 8);
    let seed = setting("ONBOOK_FAULT_SEED", 1);
    let (server, cluster) = start_cluster("permission_timeout_ms = 2000").await;
    cluster.database.execute(AUDIT).await;

    let load = Load::new(&cluster);
    let mut injected = BTreeMap::<Fault, usize>::new();
    let faults = async {
        let mut random = Rng::with_seed(seed);
        for fault in Fault::sequence(count, &mut random) {
            load.progress().await;
            fault.inject(&cluster, random.usize(..NODES), &server, &mut random).await;
            *injected.entry(fault).or_default() += 1;
        }
        load.stop();
    };
    let clients = join_all((1..=CLIENTS).map(|n| load.take_turns(seed << 8 | n)));
    join(faults, join(clients, load.change_plugins(seed << 8))).await;

    let mut history = load.finish().await;
    let sql = "SELECT session, seq, epoch, writer FROM audit ORDER BY session, seq";
    for row in cluster.database.client().await.query(sql, &[]).await.unwrap() {
        let write = Write { seq: row.get(1), epoch: row.get(2), writer: row.get(3) };
        history.writes.entry(row.get(0)).or_default().push(write);
    }
    println!("seed {seed}: {injected:?}\n{}", history.summary());
    assert_eq!(history.violations(), [], "seed {seed}");
    history.assert_checker_detects_violations();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn every_turn_ends_once_and_no_command_runs_twice_or_without_approval() {
    let count = setting("ONBOOK_FAULTS", 8);
    let seed = setting("ONBOOK_FAULT_SEED", 1);
    let (server, cluster) = start_cluster("").await;
    let mut random = Rng::with_seed(seed);
    let mut load = TurnLoad::new(&cluster.mock, seed);
    // A node refuses connections until it has the database again.
    let client =
        async |n| eventually(async || cluster.try_connect(n, &cluster.token).await.ok()).await;

    for batch in Fault::sequence(count, &mut random).chunks(FAULTS_PER_BATCH) {
        load.create_sessions(&mut client(random.usize(..NODES)).await).await;
        for fault in batch {
            load.run_briefly(&mut client(random.usize(..NODES)).await).await;
            let owner = cluster.owner(load.any_session()).await;
            let n = owner.unwrap_or_else(|| random.usize(..NODES));
            fault.inject(&cluster, n, &server, &mut random).await;
        }
        load.finish_sessions(&mut client(random.usize(..NODES)).await).await;
    }
    println!("seed {seed}, {count} faults: {}", load.check_commands(&cluster.files.project()));
}
