//! What can go wrong with a node or its database.

use std::{iter::repeat_with, sync::Arc, time::Duration};

use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{cluster::harness::TestCluster, support::postgres::Server};

pub const LEASE_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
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

    /// `count` faults, in which every kind comes once before any comes again.
    pub fn sequence(count: u64, random: &mut Rng) -> Vec<Self> {
        let round = || {
            let mut faults = Self::ALL;
            random.shuffle(&mut faults);
            faults
        };
        repeat_with(round).flatten().take(count as usize).collect()
    }

    /// Applies the fault to node `n`, or to the database, and returns when it has been healed.
    pub async fn inject(
        self,
        cluster: &TestCluster,
        n: usize,
        server: &Arc<Server>,
        random: &mut Rng,
    ) {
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
