//! Three nodes under load go through seeded faults, and a checker reads what happened.
//!
//! `ONBOOK_FAULTS` sets how many there are, and `ONBOOK_FAULT_SEED` which.

mod history;
mod load;
mod takeover;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tokio::{task::spawn_blocking, time::sleep};

use self::{history::Write, load::Load};
use super::fleet::Fleet;
use crate::support::postgres::Server;

const NODES: usize = 3;
const CLIENTS: u64 = 4;
const LEASE_MS: u64 = 1000;

/// Has the database note who stores each record, and under which epoch.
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

    async fn strike(self, fleet: &Fleet, server: &Arc<Server>, random: &mut fastrand::Rng) {
        let n = random.usize(..NODES);
        let node = &fleet.nodes[n];
        let server = server.clone();
        let shortest = if self == Self::Pause { LEASE_MS * 3 / 2 } else { 0 };
        let a_while = Duration::from_millis(random.u64(shortest..LEASE_MS * 3));
        match self {
            Self::Kill => assert_eq!(node.end(SIGKILL).await, None),
            Self::Terminate => assert_eq!(node.end(SIGTERM).await, Some(0)),
            Self::Pause => node.signal(SIGSTOP),
            Self::CutFromDatabase => node.uplink.cut(),
            Self::SilentDatabase => node.uplink.pause(),
            Self::CutFromNodes => node.door.cut(),
            Self::SilentToNodes => node.door.pause(),
            Self::DatabaseCrash => {
                let restart = move || {
                    server.crash();
                    server.start();
                };
                return spawn_blocking(restart).await.unwrap();
            }
        }
        sleep(a_while).await;
        node.uplink.heal();
        node.door.heal();
        match node.address() {
            Some(_) => node.signal(SIGCONT),
            None => fleet.launch(n).await,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn faults_lose_no_turn_double_none_and_leave_no_request_stale() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let count = setting("ONBOOK_FAULTS", 8);
    let seed = setting("ONBOOK_FAULT_SEED", 1);
    let server = Arc::new(Server::new());
    server.start();
    let database = server.database().with(&format!("lease_ms={LEASE_MS}"));
    let fleet = Fleet::start(database, NODES, "permission_timeout_ms = 2000").await;
    fleet.database.execute(AUDIT).await;

    let load = Load::new(&fleet);
    let mut struck = BTreeMap::<Fault, usize>::new();
    let faults = async {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut deck = Vec::new();
        for _ in 0..count {
            if deck.is_empty() {
                deck.extend(Fault::ALL);
            }
            let fault = deck.swap_remove(random.usize(..deck.len()));
            load.progress().await;
            fault.strike(&fleet, &server, &mut random).await;
            *struck.entry(fault).or_default() += 1;
        }
        load.stop();
    };
    let clients = join_all((1..=CLIENTS).map(|n| load.take_turns(seed << 8 | n)));
    join(faults, join(clients, load.change_plugins(seed << 8))).await;

    let mut history = load.finish().await;
    let sql = "SELECT session, seq, epoch, writer FROM audit ORDER BY session, seq";
    for row in fleet.database.client().await.query(sql, &[]).await.unwrap() {
        let write = Write { seq: row.get(1), epoch: row.get(2), writer: row.get(3) };
        history.writes.entry(row.get(0)).or_default().push(write);
    }
    println!("seed {seed}: {struck:?}\n{}", history.summary());
    assert_eq!(history.violations(), [], "seed {seed}");
    history.assert_that_breaks_are_found();
}
