//! Measures failover time with the default lease. `--nocapture` shows the times.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use tokio::time::sleep;

use super::NODES;
use crate::{
    cluster::harness::TestCluster,
    support::{acp_client::prompt_params, postgres::Database},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_prompt_succeeds_after_the_default_lease_of_a_dead_owner_expires() {
    // SIGSTOP simulates a power loss: the node goes silent without closing connections.
    for signal in [SIGKILL, SIGSTOP] {
        let cluster = TestCluster::start(Database::scratch(), NODES, "").await;
        let id = cluster.client(0).await.session().await;
        let mut remote_client = cluster.client(1).await;
        remote_client.prompt(&id, "Before").await;
        // Fail at a random point between two lease renewals.
        sleep(Duration::from_millis(fastrand::u64(..1500))).await;

        let died = Instant::now();
        match signal {
            SIGKILL => _ = cluster.nodes[0].end(signal).await,
            _ => cluster.nodes[0].signal(signal),
        }
        assert_eq!(
            remote_client.ok("session/prompt", prompt_params(&id, "After")).await["stopReason"],
            "end_turn"
        );
        println!("answered {:.2?} after {signal}", died.elapsed());
        assert_eq!(cluster.owner(&id).await, Some(1));
    }
}
