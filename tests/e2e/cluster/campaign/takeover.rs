//! How long a dead node's session waits under the default lease. `--nocapture` shows the times.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use tokio::time::sleep;

use super::NODES;
use crate::{
    cluster::fleet::Fleet,
    support::{editor::said, postgres::Database},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_prompt_outwaits_the_default_lease_of_a_dead_owner() {
    // A stopped process is as silent as a machine that has lost its power.
    for signal in [SIGKILL, SIGSTOP] {
        let fleet = Fleet::start(Database::scratch(), NODES, "").await;
        let id = fleet.client(0).await.session().await;
        let mut far = fleet.client(1).await;
        far.prompt(&id, "Before").await;
        // At any point between two renewals.
        sleep(Duration::from_millis(fastrand::u64(..1500))).await;

        let died = Instant::now();
        match signal {
            SIGKILL => _ = fleet.nodes[0].end(signal).await,
            _ => fleet.nodes[0].signal(signal),
        }
        assert_eq!(far.ok("session/prompt", said(&id, "After")).await["stopReason"], "end_turn");
        println!("answered {:.2?} after {signal}", died.elapsed());
        assert_eq!(fleet.owner(&id).await, Some(1));
    }
}
