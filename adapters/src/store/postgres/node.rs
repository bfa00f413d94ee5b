//! This process's lease, which covers all the sessions that it owns.
//!
//! A node loses its sessions only when its row is removed, and that happens only after its lease
//! has run out on the database's clock. Until then it counts the lease on its own clock, from
//! before it asked for it, so it stops being sure no later than the others may act.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::FutureExt;
use onbook_actors::ports::{BarrierRequest, ClusterEvent, LeaseState, LeaseTerm};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    pool::{Database, Fault, Params, Pool, silence},
    schema::VERSION,
};

/// Renewals in one lease, and attempts in one lease while they fail.
const BEATS: u32 = 4;
const RETRIES: u32 = 24;

const RENEW: &str = "
    SELECT round, tenant, (extract(epoch FROM due - clock_timestamp()) * 1000)::bigint, me
    FROM renew($1, $2, $3, $4, $5) AS me LEFT JOIN asks ON node = me AND answer IS NULL";
const ASKS: &str = "
    SELECT round, tenant, (extract(epoch FROM due - clock_timestamp()) * 1000)::bigint
    FROM asks WHERE node = $1 AND answer IS NULL";

pub struct Node {
    database: Arc<Database>,
    /// A connection of its own, so that no queue delays a renewal. Notices arrive on it too.
    line: Pool,
    tenure: RwLock<Tenure>,
    pub address: Mutex<Option<String>>,
    summons: mpsc::Sender<ClusterEvent>,
    /// The rounds that have been passed on and not yet answered.
    pub answering: Mutex<BTreeSet<i64>>,
}

#[derive(Clone, Copy)]
struct Tenure {
    id: i64,
    sure_until: Instant,
}

impl Node {
    pub async fn enrol(
        database: &Arc<Database>,
        summons: mpsc::Sender<ClusterEvent>,
    ) -> Result<Self, Fault> {
        let node = Self {
            database: database.clone(),
            line: Pool::new(database, 1, true),
            tenure: Tenure { id: 0, sure_until: Instant::now() }.into(),
            address: Mutex::default(),
            summons,
            answering: Mutex::default(),
        };
        node.renew().await.map(|()| node)
    }

    pub fn id(&self) -> i64 {
        self.tenure.read().id
    }

    pub fn lease_state(&self, term: LeaseTerm) -> LeaseState {
        match *self.tenure.read() {
            Tenure { id, .. } if id.cast_unsigned() != term => LeaseState::Lost,
            Tenure { sure_until, .. } if Instant::now() < sure_until => LeaseState::Held,
            Tenure { .. } => LeaseState::Doubtful,
        }
    }

    /// Renews the lease for ever. `on_outage` runs whenever the database stays out of reach.
    pub async fn keep_alive(&self, on_outage: impl Fn()) {
        let (lease, outage) = (self.database.target.lease, &self.database.outage);
        let mut next = Instant::now() + lease / BEATS;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next) => {}
                () = self.database.asked.notified() => {
                    // A failure costs nothing but time: the next renewal finds the same.
                    if let Ok(asks) = self.query(ASKS, &[&self.id()], lease / BEATS).await {
                        self.pass_on(&asks);
                    }
                    continue;
                }
            }
            next = Instant::now() + lease / BEATS;
            let Err(cause) = self.renew().await.map_err(Fault::cause) else { continue };
            next = Instant::now() + lease / RETRIES;
            let has_lapsed = Instant::now() >= self.tenure.read().sure_until;
            if has_lapsed && outage.send_replace(Some(cause.clone())).is_none() {
                tracing::error!("the store is out of reach: {cause}");
                on_outage();
            }
        }
    }

    async fn renew(&self) -> Result<(), Fault> {
        let (lease, asked_at) = (self.database.target.lease, Instant::now());
        let lease_ms = i64::try_from(lease.as_millis()).unwrap_or(i64::MAX);
        // Random, so that a database that is restored from a backup gives no id out twice.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let (id, fresh) = (self.id(), ((high ^ low) >> 1 | 1 << 62).cast_signed());
        let address = self.address.lock().clone().map(String::into_bytes);
        let params: &Params = &[&VERSION, &id, &fresh, &lease_ms, &address];
        let rows = self.query(RENEW, params, lease / 2).await?;
        let now = rows.first().map_or(id, |row| row.get(3));
        // First, so that whoever acts on the rest finds the database usable.
        if self.database.outage.send_if_modified(|outage| outage.take().is_some()) {
            tracing::warn!("the store is within reach again");
        }
        *self.tenure.write() = Tenure { id: now, sure_until: asked_at + lease };
        if id != now && id != 0 {
            tracing::warn!("this node's lease ran out, so other nodes may have its sessions");
            // A session that misses this finds out when it is next used.
            let _ = self.summons.try_send(ClusterEvent::LeaseLost);
        }
        self.pass_on(&rows);
        Ok(())
    }

    /// Gives up every session at once.
    pub async fn leave(&self) {
        self.tenure.write().sure_until = Instant::now();
        let sql = "WITH gone AS (DELETE FROM nodes WHERE id = $1)
                   SELECT pg_notify(current_schema(), 'answered')";
        if let Err(fault) = self.query(sql, &[&self.id()], self.database.target.lease / 2).await {
            tracing::warn!("other nodes must wait for this one's lease: {}", fault.cause());
        }
    }

    /// An ask that finds the queue full is found again at the next renewal.
    fn pass_on(&self, asks: &[Row]) {
        let mut answering = self.answering.lock();
        for row in asks {
            let Some(round) = row.get::<_, Option<i64>>(0) else { continue };
            let Ok(tenant) = row.get::<_, &str>(1).parse() else { continue };
            let within = Duration::from_millis(row.get::<_, i64>(2).try_into().unwrap_or(0));
            let ask = ClusterEvent::Converge(BarrierRequest {
                round: round.cast_unsigned(),
                tenant,
                within,
            });
            if !answering.contains(&round) && self.summons.try_send(ask).is_ok() {
                answering.insert(round);
            }
        }
    }

    /// This goes ahead during an outage, since it is how an outage ends.
    async fn query(
        &self,
        sql: &str,
        params: &Params<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Fault> {
        self.line.run_until(sql, params, sleep(patience).map(|()| silence(patience))).await
    }
}
