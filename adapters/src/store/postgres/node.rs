//! This process's lease, which covers all the sessions that it owns.
//!
//! A node loses its sessions only when its row is removed, and that happens only after its lease
//! has run out on the database's clock. The node measures the lease on its own clock, from before
//! it asked for it. So it treats the lease as doubtful no later than the other nodes may act.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::FutureExt;
use onbook_actors::ports::{ClusterEvent, LeaseState, LeaseTerm, NodeRequest};
use onbook_protocol::Hash;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    pool::{ConnectionPool, Database, SqlParams, StatementError, timeout_message},
    rows::text,
    schema::VERSION,
};

/// The renewals in one lease period, and the attempts in one period while renewals fail.
const RENEWALS_PER_LEASE: u32 = 4;
const RETRIES_PER_LEASE: u32 = 24;

const RENEW: &str = "
    SELECT round, tenant, (extract(epoch FROM due - clock_timestamp()) * 1000)::bigint, proposal, me
    FROM renew($1, $2, $3, $4, $5, $6) AS me LEFT JOIN asks ON node = me AND answer IS NULL";
const OPEN_REQUESTS: &str = "
    SELECT round, tenant, (extract(epoch FROM due - clock_timestamp()) * 1000)::bigint, proposal
    FROM asks WHERE node = $1 AND answer IS NULL";

pub struct ClusterNode {
    database: Arc<Database>,
    /// A dedicated connection, so that no queue delays a renewal. Notifications arrive on it too.
    connection: ConnectionPool,
    lease: RwLock<NodeLease>,
    pub address: Mutex<Option<String>>,
    pub config: OnceLock<Hash>,
    events: mpsc::Sender<ClusterEvent>,
    /// The rounds that have been forwarded to the runtime and not yet answered.
    pub answering: Mutex<BTreeSet<i64>>,
}

#[derive(Clone, Copy)]
struct NodeLease {
    id: i64,
    valid_until: Instant,
}

impl ClusterNode {
    pub async fn register(
        database: &Arc<Database>,
        events: mpsc::Sender<ClusterEvent>,
    ) -> Result<Self, StatementError> {
        let node = Self {
            database: database.clone(),
            connection: ConnectionPool::new(database, 1, true),
            lease: NodeLease { id: 0, valid_until: Instant::now() }.into(),
            address: Mutex::default(),
            config: OnceLock::new(),
            events,
            answering: Mutex::default(),
        };
        node.renew().await?;
        Ok(node)
    }

    pub fn id(&self) -> i64 {
        self.lease.read().id
    }

    pub fn lease_state(&self, term: LeaseTerm) -> LeaseState {
        match *self.lease.read() {
            NodeLease { id, .. } if id.cast_unsigned() != term => LeaseState::Lost,
            NodeLease { valid_until, .. } if Instant::now() < valid_until => LeaseState::Held,
            NodeLease { .. } => LeaseState::Doubtful,
        }
    }

    /// Renews the lease for ever. `on_outage` runs whenever the database stays out of reach.
    pub async fn keep_alive(&self, on_outage: impl Fn()) {
        let lease = self.database.url.lease;
        let outage = &self.database.outage;
        let mut next = Instant::now() + lease / RENEWALS_PER_LEASE;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next) => {}
                () = self.database.asked.notified() => {
                    // A failure costs nothing but time: the next renewal finds the same.
                    let timeout = lease / RENEWALS_PER_LEASE;
                    let requests = self.query(OPEN_REQUESTS, &[&self.id()], timeout).await;
                    if let Ok(requests) = requests {
                        self.forward_requests(&requests);
                    }
                    continue;
                }
            }
            next = Instant::now() + lease / RENEWALS_PER_LEASE;
            let Err(cause) = self.renew().await.map_err(StatementError::cause) else { continue };
            next = Instant::now() + lease / RETRIES_PER_LEASE;
            let has_lapsed = Instant::now() >= self.lease.read().valid_until;
            if !has_lapsed {
                continue;
            }
            let earlier_cause = outage.send_replace(Some(cause.clone()));
            if earlier_cause.is_none() {
                tracing::error!("the store is out of reach: {cause}");
                on_outage();
            }
        }
    }

    async fn renew(&self) -> Result<(), StatementError> {
        let lease = self.database.url.lease;
        let asked_at = Instant::now();
        let lease_ms = i64::try_from(lease.as_millis()).unwrap_or(i64::MAX);
        // Random, so that a database that is restored from a backup gives no id out twice.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let id = self.id();
        let fresh = ((high ^ low) >> 1 | 1 << 62).cast_signed();
        let address = self.address.lock().clone().map(String::into_bytes);
        let config = self.config.get().map(Hash::as_bytes);
        let params: &SqlParams = &[&VERSION, &id, &fresh, &lease_ms, &address, &config];
        let rows = self.query(RENEW, params, lease / 2).await?;
        let current_id = rows.first().map_or(id, |row| row.get(4));
        // The outage is cleared first, so that whoever reacts to the steps below finds the database
        // usable.
        if self.database.outage.send_if_modified(|outage| outage.take().is_some()) {
            tracing::warn!("the store is within reach again");
        }
        *self.lease.write() = NodeLease { id: current_id, valid_until: asked_at + lease };
        if id != current_id && id != 0 {
            tracing::warn!("this node's lease ran out, so other nodes may have its sessions");
            // A session that misses this finds out when it is next used.
            let _ = self.events.try_send(ClusterEvent::LeaseLost);
        }
        self.forward_requests(&rows);
        Ok(())
    }

    /// Removes this node, which releases all its sessions at once.
    pub async fn leave(&self) {
        self.lease.write().valid_until = Instant::now();
        let sql = "WITH gone AS (DELETE FROM nodes WHERE id = $1)
                   SELECT pg_notify(current_schema(), 'answered')";
        if let Err(error) = self.query(sql, &[&self.id()], self.database.url.lease / 2).await {
            tracing::warn!("other nodes must wait for this one's lease: {}", error.cause());
        }
    }

    /// Forwards other nodes' new requests to the runtime. One that finds the queue full is read again at
    /// the next renewal.
    fn forward_requests(&self, requests: &[Row]) {
        let mut answering = self.answering.lock();
        for row in requests {
            let Some(round) = row.get::<_, Option<i64>>(0) else { continue };
            let Ok(tenant) = row.get::<_, &str>(1).parse() else { continue };
            let within = Duration::from_millis(row.get::<_, i64>(2).try_into().unwrap_or(0));
            let request = ClusterEvent::Asked(NodeRequest {
                round: round.cast_unsigned(),
                tenant,
                proposal: text(row, 3),
                within,
            });
            if !answering.contains(&round) && self.events.try_send(request).is_ok() {
                answering.insert(round);
            }
        }
    }

    /// Runs a statement even during an outage, since a successful renewal is what ends one.
    async fn query(
        &self,
        sql: &str,
        params: &SqlParams<'_>,
        timeout: Duration,
    ) -> Result<Vec<Row>, StatementError> {
        self.connection
            .run_until(sql, params, sleep(timeout).map(|()| timeout_message(timeout)))
            .await
    }
}
