//! The program is killed again and again under load, and must each time come back with all that it
//! acknowledged. Before some kills, its disk fails for a while.
//!
//! `ONBOOK_KILLS` sets how many there are. `ONBOOK_KILL_SEED` chooses the faults and what the
//! clients do, but how their work interleaves is up to the machine.

use std::{collections::BTreeMap, fs, time::Duration};

use fastrand::Rng;
use futures_util::future::{join, join_all, try_join_all};

use super::{
    admin::Admin,
    disk::Fault,
    link::{Answer, Link, Unanswered},
    rig::Rig,
    user::User,
};
use crate::support::program::in_time;

const USERS: usize = 3;
/// About as many changes to the disk as fifty commits make.
const LONGEST_GRACE: i32 = 800;

struct Campaign<'a> {
    rig: &'a Rig,
    users: Vec<User<'a>>,
    random: Rng,
    faults: BTreeMap<String, usize>,
}

impl<'a> Campaign<'a> {
    fn new(rig: &'a Rig, seed: u64) -> Self {
        let users = (0..USERS).map(|_| User::new(rig)).collect();
        Self { rig, users, random: Rng::with_seed(seed), faults: BTreeMap::new() }
    }

    /// One life of the program.
    async fn round(&mut self, number: u64) {
        // The first is killed while it makes the store, and later ones while they recover it.
        if number.is_multiple_of(10) {
            self.note("kill while starting");
            self.rig.disk.fail(Fault::Kill, self.random.i32(0..60));
            let link = self.rig.start();
            assert_death(&until_unanswered(async || self.audit(&link).await).await);
            return self.bury(link).await;
        }

        let link = self.rig.start();
        self.audit(&link).await.unwrap();
        if number.is_multiple_of(3) {
            let fault = Fault::OUTAGES[(number / 3) as usize % Fault::OUTAGES.len()];
            self.note(&format!("{fault:?}"));
            self.rig.disk.fail(fault, self.random.i32(0..LONGEST_GRACE));
            for end in self.work(&link).await {
                assert_outage(&end);
            }
            if self.random.u8(..4) == 0 {
                self.note("kill during an outage");
                link.kill();
                return self.bury(link).await;
            }
            self.rig.disk.heal();
            self.audit(&link).await.unwrap();
        }

        let ends = if self.random.bool() {
            self.note("kill at a write or sync");
            self.rig.disk.fail(Fault::Kill, self.random.i32(0..LONGEST_GRACE));
            self.work(&link).await
        } else {
            self.note("kill at any moment");
            let mut progress = self.rig.progress.subscribe();
            let goal = *progress.borrow() + self.random.usize(..24);
            let pause = Duration::from_millis(self.random.u64(..5));
            let kill = async {
                progress.wait_for(|count| *count >= goal).await.unwrap();
                tokio::time::sleep(pause).await;
                link.kill();
            };
            join(self.work(&link), in_time(kill)).await.0
        };
        for end in &ends {
            assert_death(end);
        }
        self.bury(link).await;
    }

    /// Every client acts until one of its requests is not acknowledged.
    async fn work(&mut self, link: &Link) -> Vec<Unanswered> {
        let admin = Admin(self.rig);
        let mut random = self.random.fork();
        let users = self.users.iter_mut().map(|user| {
            let mut random = self.random.fork();
            until_unanswered(async move || user.act(link, &mut random).await)
        });
        let admin = until_unanswered(async || admin.act(link, &mut random).await);
        let (mut ends, end) = join(join_all(users), admin).await;
        ends.push(end);
        ends
    }

    async fn audit(&mut self, link: &Link) -> Answer {
        Admin(self.rig).look(link).await?;
        try_join_all(self.users.iter_mut().map(|user| user.audit(link))).await.map(drop)
    }

    async fn bury(&self, link: Link) {
        link.bury().await;
        self.rig.disk.heal();
    }

    fn note(&mut self, fault: &str) {
        *self.faults.entry(fault.to_owned()).or_default() += 1;
    }
}

async fn until_unanswered(mut act: impl AsyncFnMut() -> Answer) -> Unanswered {
    loop {
        if let Err(end) = act().await {
            return end;
        }
    }
}

fn assert_death(end: &Unanswered) {
    assert_eq!(*end, Unanswered::Died);
}

fn assert_outage(end: &Unanswered) {
    let is_clear = |code: &str| ["store-unavailable", "file-unavailable"].contains(&code);
    assert!(matches!(end, Unanswered::Refused { code, .. } if is_clear(code)), "{end:?}");
}

#[tokio::test]
async fn kills_and_outages_lose_nothing_acknowledged_and_double_nothing() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse::<u64>().unwrap());
    let kills = setting("ONBOOK_KILLS", 10);
    let seed = setting("ONBOOK_KILL_SEED", 1);
    let rig = Rig::new().await;
    let mut campaign = Campaign::new(&rig, seed);
    for number in 0..kills {
        campaign.round(number).await;
    }
    campaign.audit(&rig.start()).await.unwrap();

    let store = rusqlite::Connection::open(rig.program.files.home().join("onbook.db")).unwrap();
    assert_eq!(
        store.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
    println!("seed {seed}, {kills} kills: {:?}", campaign.faults);
    for (kind, [acknowledged, not]) in rig.counts.take() {
        println!("{acknowledged:6} acknowledged, {not:4} not: {kind}");
    }
}

#[tokio::test]
#[should_panic(expected = "this is not what was acknowledged")]
async fn the_campaign_notices_a_store_that_forgets_its_last_commit() {
    let rig = Rig::new().await;
    let mut campaign = Campaign::new(&rig, 1);
    let link = rig.start();
    campaign.audit(&link).await.unwrap();
    link.kill();
    link.bury().await;

    let log = fs::File::options().write(true).open(rig.program.files.path("home/onbook.db-wal"));
    log.and_then(|log| log.set_len(log.metadata()?.len() - 1)).unwrap();
    campaign.audit(&rig.start()).await.unwrap();
}
