//! Kills the program repeatedly under load, and checks that every acknowledged change survives.
//! Disk faults are injected before some kills.
//!
//! `ONBOOK_KILLS` sets the number of kills. `ONBOOK_KILL_SEED` seeds the faults and the clients'
//! actions, but not how they interleave.

use std::{cell::Cell, collections::BTreeMap, fs, time::Duration};

use fastrand::Rng;
use futures_util::future::{join, join_all, try_join_all};

use super::{
    admin::Admin,
    connection::{Connection, RequestFailure, RequestResult},
    disk::Fault,
    harness::Harness,
    user::User,
};
use crate::support::program::with_timeout;

const USERS: usize = 3;
/// About the number of disk operations in fifty commits.
const MAX_FAULT_DELAY: i32 = 800;
/// Longer than the program tries to store an answer.
const MAX_OUTAGE: Duration = Duration::from_secs(8);

struct Campaign<'a> {
    harness: &'a Harness,
    users: Vec<User<'a>>,
    random: Rng,
    faults: BTreeMap<String, usize>,
}

impl<'a> Campaign<'a> {
    fn new(harness: &'a Harness, seed: u64) -> Self {
        let users = (0..USERS).map(|_| User::new(harness)).collect();
        Self { harness, users, random: Rng::with_seed(seed), faults: BTreeMap::new() }
    }

    /// Starts the program, injects faults and waits until it is killed.
    async fn round(&mut self, number: u64) {
        // Round 0 is killed while creating the store, and later rounds while recovering it.
        if number.is_multiple_of(10) {
            self.count_fault("kill while starting");
            self.harness.disk.fail(Fault::Kill, self.random.i32(0..60));
            let connection = self.harness.start();
            let failure = run_until_failure(&|| true, async || self.verify(&connection).await);
            assert_process_died(&failure.await.unwrap());
            return self.wait_for_kill(connection).await;
        }

        let connection = self.harness.start();
        self.verify(&connection).await.unwrap();
        if number.is_multiple_of(3) {
            let fault = Fault::OUTAGES[(number / 3) as usize % Fault::OUTAGES.len()];
            self.count_fault(&format!("{fault:?}"));
            self.harness.disk.fail(fault, self.random.i32(0..MAX_FAULT_DELAY));
            for failure in self.run_load_in_outage(&connection).await {
                assert_outage(&failure);
            }
            if self.random.u8(..4) == 0 {
                self.count_fault("kill during an outage");
                connection.kill();
                return self.wait_for_kill(connection).await;
            }
            self.harness.disk.heal();
            self.verify(&connection).await.unwrap();
        }

        let failures = if self.random.bool() {
            self.count_fault("kill at a write or sync");
            self.harness.disk.fail(Fault::Kill, self.random.i32(0..MAX_FAULT_DELAY));
            self.run_load(&connection, &|| true).await
        } else {
            self.count_fault("kill at any moment");
            let mut progress = self.harness.progress.subscribe();
            let goal = *progress.borrow() + self.random.usize(..24);
            let pause = Duration::from_millis(self.random.u64(..5));
            let kill = async {
                progress.wait_for(|count| *count >= goal).await.unwrap();
                tokio::time::sleep(pause).await;
                connection.kill();
            };
            join(self.run_load(&connection, &|| true), with_timeout(kill)).await.0
        };
        for failure in &failures {
            assert_process_died(failure);
        }
        self.wait_for_kill(connection).await;
    }

    /// A turn whose approval cannot be stored does not fail: it waits for the disk. So the outage ends
    /// after a while even if a client is still waiting, and that client's turn must then finish.
    async fn run_load_in_outage(&mut self, connection: &Connection) -> Vec<RequestFailure> {
        let disk = &self.harness.disk;
        let is_over = Cell::new(false);
        let goes_on = || !is_over.get();
        let mut load = Box::pin(self.run_load(connection, &goes_on));
        if let Ok(failures) = tokio::time::timeout(MAX_OUTAGE, &mut load).await {
            return failures;
        }
        disk.heal();
        is_over.set(true);
        load.await
    }

    /// Runs every client until one of its requests fails, or until `goes_on` is false.
    async fn run_load(
        &mut self,
        connection: &Connection,
        goes_on: &impl Fn() -> bool,
    ) -> Vec<RequestFailure> {
        let admin = Admin(self.harness);
        let mut random = self.random.fork();
        let users = self.users.iter_mut().map(|user| {
            let mut random = self.random.fork();
            run_until_failure(goes_on, async move || {
                user.random_action(connection, &mut random).await
            })
        });
        let admin =
            run_until_failure(goes_on, async || admin.random_action(connection, &mut random).await);
        let (failures, failure) = join(join_all(users), admin).await;
        failures.into_iter().chain([failure]).flatten().collect()
    }

    async fn verify(&mut self, connection: &Connection) -> RequestResult {
        Admin(self.harness).check_state(connection).await?;
        try_join_all(self.users.iter_mut().map(|user| user.verify(connection))).await.map(drop)
    }

    async fn wait_for_kill(&self, connection: Connection) {
        connection.wait_for_kill().await;
        self.harness.disk.heal();
    }

    fn count_fault(&mut self, fault: &str) {
        *self.faults.entry(fault.to_owned()).or_default() += 1;
    }
}

async fn run_until_failure(
    goes_on: &impl Fn() -> bool,
    mut act: impl AsyncFnMut() -> RequestResult,
) -> Option<RequestFailure> {
    while goes_on() {
        if let Err(failure) = act().await {
            return Some(failure);
        }
    }
    None
}

fn assert_process_died(failure: &RequestFailure) {
    assert_eq!(*failure, RequestFailure::ProcessDied);
}

/// A request is also refused as stale if the refresh that it needs could not be stored.
fn assert_outage(failure: &RequestFailure) {
    let RequestFailure::Refused { code, message } = failure else { panic!("{failure:?}") };
    let is_clear = match code.as_str() {
        "stale-binding" => message.contains("the store"),
        code => ["store-unavailable", "file-unavailable"].contains(&code),
    };
    assert!(is_clear, "{failure:?}");
}

#[tokio::test]
async fn kills_and_outages_never_lose_or_duplicate_acknowledged_changes() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let kills = setting("ONBOOK_KILLS", 10);
    let seed = setting("ONBOOK_KILL_SEED", 1);
    let harness = Harness::new().await;
    let mut campaign = Campaign::new(&harness, seed);
    for number in 0..kills {
        campaign.round(number).await;
    }
    campaign.verify(&harness.start()).await.unwrap();

    let store = rusqlite::Connection::open(harness.program.files.home().join("onbook.db")).unwrap();
    assert_eq!(
        store.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
    println!("seed {seed}, {kills} kills: {:?}", campaign.faults);
    for (kind, [acknowledged, not]) in harness.counts.take() {
        println!("{acknowledged:6} acknowledged, {not:4} not: {kind}");
    }
}

#[tokio::test]
#[should_panic(expected = "an acknowledged change was lost")]
async fn the_campaign_detects_a_lost_commit() {
    let harness = Harness::new().await;
    let mut campaign = Campaign::new(&harness, 1);
    let connection = harness.start();
    campaign.verify(&connection).await.unwrap();
    connection.kill();
    connection.wait_for_kill().await;

    let log =
        fs::File::options().write(true).open(harness.program.files.path("home/onbook.db-wal"));
    log.and_then(|log| log.set_len(log.metadata()?.len() - 1)).unwrap();
    campaign.verify(&harness.start()).await.unwrap();
}
