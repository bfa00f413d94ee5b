//! Kills `onbook serve` repeatedly under queues, subagents, approvals and client tools. Every turn must
//! end once, and no command may run twice or without its approval.
//!
//! `ONBOOK_KILLS` sets the number of kills, and `ONBOOK_KILL_SEED` seeds their timing.

use crate::support::{server_process::ServerProcess, turn_load::TurnLoad};

/// Each batch has new sessions, so that histories stay short.
const KILLS_PER_BATCH: u64 = 8;

#[tokio::test]
async fn every_turn_ends_once_and_no_command_runs_twice_or_without_approval() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let kills = setting("ONBOOK_KILLS", 2 * KILLS_PER_BATCH);
    let seed = setting("ONBOOK_KILL_SEED", 1);
    let mut server = ServerProcess::start("workers = 2").await;
    let token = server.admin("default").await;
    let mut client = server.connect(&token).await;
    let mut load = TurnLoad::new(&server.mock, seed);

    for _ in 0..kills.div_ceil(KILLS_PER_BATCH) {
        load.create_sessions(&mut client).await;
        for _ in 0..KILLS_PER_BATCH {
            load.run_briefly(&mut client).await;
            server.restart().await;
            client = server.connect(&token).await;
        }
        load.finish_sessions(&mut client).await;
    }
    println!("seed {seed}, {kills} kills: {}", load.check_commands(&server.files.project()));
}
