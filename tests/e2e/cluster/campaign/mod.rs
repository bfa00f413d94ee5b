//! Injects seeded faults into three nodes under load, then checks the recorded history.
//!
//! `ONBOOK_FAULTS` sets the number of faults, and `ONBOOK_FAULT_SEED` the seed.

mod history;
mod load;
mod takeover;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tokio::{task::spawn_blocking, time::sleep};

use self::{history::Write, load::Load};
use super::harness::TestCluster;
use crate::support::postgres::Server;

const NODES: usize = 3;
const CLIENTS: u64 = 4;
const LEASE_MS: u64 = 1000;

/// A trigger that records which process stores each record, and under which epoch.
const AUDIT: &str = "
    CREATE TABLE audit (session text, seq bigint, epoch bigint, writer text);
    CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO audit SELECT id, NEW.seq, epoch, current_setting('application_name')
        FROM sessions WHERE slot = NEW.slot;
        RETURN NULL;
    END $$;
    CREATE TRIGGER audited AFTER INSERT ON records FOR EACH ROW EXECUTE FUNCTION note_write();";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Terminate,
    Pause,
    CutFromDatabase,
    SilentDatabase,
    CutFromNodes,
    SilentToNodes,
    DatabaseCrash,
}

impl Fault {
    const ALL: [Self; 8] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::CutFromDatabase,
        Self::SilentDatabase,
        Self::CutFromNodes,
        Self::SilentToNodes,
        Self::DatabaseCrash,
    ];

    async fn inject(self, cluster: &TestCluster, server: &Arc<Server>, random: &mut fastrand::Rng) {
        let n = random.usize(..NODES);
        let node = &cluster.nodes[n];
        let server = server.clone();
        let shortest = if self == Self::Pause { LEASE_MS * 3 / 2 } else { 0 };
        let duration = Duration::from_millis(random.u64(shortest..LEASE_MS * 3));
        match self {
            Self::Kill => assert_eq!(node.end(SIGKILL).await, None),
            Self::Terminate => assert_eq!(node.end(SIGTERM).await, Some(0)),
            Self::Pause => node.signal(SIGSTOP),
            Self::CutFromDatabase => node.database_proxy.cut(),
            Self::SilentDatabase => node.database_proxy.pause(),
            Self::CutFromNodes => node.peer_proxy.cut(),
            Self::SilentToNodes => node.peer_proxy.pause(),
            Self::DatabaseCrash => {
                let restart = move || {
                    server.crash();
                    server.start();
                };
                return spawn_blocking(restart).await.unwrap();
            }
        }
        sleep(duration).await;
        node.database_proxy.heal();
        node.peer_proxy.heal();
        match node.address() {
            Some(_) => node.signal(SIGCONT),
            None => cluster.launch(n).await,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn faults_cause_no_lost_duplicated_or_stale_turns() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let count = setting("ONBOOK_FAULTS", 8);
    let seed = setting("ONBOOK_FAULT_SEED", 1);
    let server = Arc::new(Server::new());
    server.start();
    let database = server.database().with(&format!("lease_ms={LEASE_MS}"));
    let cluster = TestCluster::start(database, NODES, "permission_timeout_ms = 2000").await;
    cluster.database.execute(AUDIT).await;

    let load = Load::new(&cluster);
    let mut injected = BTreeMap::<Fault, usize>::new();
    let faults = async {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut remaining = Vec::new();
        for _ in 0..count {
            if remaining.is_empty() {
                remaining.extend(Fault::ALL);
            }
            let fault = remaining.swap_remove(random.usize(..remaining.len()));
            load.progress().await;
            fault.inject(&cluster, &server, &mut random).await;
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
